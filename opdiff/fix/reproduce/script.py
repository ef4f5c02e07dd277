"""A script that runs both sides and prints their results."""

from opdiff.checks.finding import headline, or_whole
from opdiff.checks.record import Record
from opdiff.checks.view import places, view
from opdiff.fix.reproduce.calls import Forward
from opdiff.fix.reproduce.dialects import code_dict, render
from opdiff.fix.reproduce.program import Program, SecondOrderCode, SideCode, raises

_WHOLE = 32  # larger results are printed at their worst elements only
_MOST = 4  # differences to describe, and gradients to ask for alone


def script(record: Record, forward: Forward, may_pack: bool = True) -> str:
    """Each side imports its framework itself, so the script also runs where only one is installed."""
    program, summary = Program(record, forward, may_pack), []
    for difference in or_whole(record.differences[:_MOST]):
        head = headline(record, difference)
        summary += [", ".join([head.verdict, *head.parts]), (difference or record).summary]
    views = (
        view(record, where) for where in places(record) if any(d.where == where for d in record.differences)
    )
    worst = {v.where: v.worst(8).tolist() for v in views if v.pair and v.pair[0].size > _WHOLE}
    functions = _functions(program)
    return render("script", record=record, program=program, summary=summary, functions=functions, worst=worst)


def _functions(program: Program) -> dict[str, list[str]]:
    """One for each side, and one for each gradient that ends in an error. A side that failed goes last."""
    record = program.record
    frameworks = [record.subject.framework, record.reference.framework]
    labels = frameworks if frameworks[0] != frameworks[1] else ["subject", "reference"]
    functions: dict[str, list[str]] = {}
    for side in sorted((0, 1), key=lambda side: record.runs[side].failure is not None):
        for suffix, body in _variants(program, side).items():
            if body not in functions.values():
                functions[f"run_{labels[side]}{suffix}"] = body
    return {f"run_{frameworks[0]}": body for body in functions.values()} if len(functions) == 1 else functions


def _variants(program: Program, side: int) -> dict[str, list[str]]:
    """By the suffix of the function's name. The first order is left out if only the second has a finding."""
    first, second, bodies = SideCode(program, side), SecondOrderCode(program, side), {}
    if not second.inputs or any(d.where.kind != "grad2" for d in program.record.differences):
        bodies[""] = _body(first, first.differentiable)
        bodies |= {f"_grad_{program.names[x]}": _body(first, [x]) for x in _failed_gradients(first)[:_MOST]}
    if second.inputs:
        suffix = "_twice" if bodies else ""
        bodies[suffix] = _body(second, second.differentiable)
        if second.inputs != second.differentiable:
            bodies[f"{suffix}_grad2_upstream"] = _body(second, second.inputs)
    return bodies


def _failed_gradients(side: SideCode) -> list[str]:
    """Once backward has raised, a check asks for each gradient alone. A crash may have come only then."""
    if side.run.failure and side.run.failure.phase == "backward":
        return side.differentiable
    wheres = (d.where for d in side.record.differences if d.where.kind == "grad")
    return [where.input for where in wheres if raises(side.run.get(where))]


def _body(side: SideCode, wanted: list[str]) -> list[str]:
    wheres = side.results(side.run.outputs or side.other.outputs, wanted)
    results = code_dict({where: side.readable(where) for where in wheres})
    return [*side.imports, "", *side.body(wanted), f"return {results}"]

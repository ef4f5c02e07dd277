"""The script that prints both sides' results, and the one that records a side on another machine."""

import zlib

from opdiff.checks.finding import headline, or_whole, places, view
from opdiff.checks.record import Record
from opdiff.fix.reproduce.calls import Forward
from opdiff.fix.reproduce.dialects import code_dict, render
from opdiff.fix.reproduce.program import Program, SecondOrderCode, SideCode, has_gradient, raises
from opdiff.sides.calls import PERIOD
from opdiff.sides.files import ABOUT
from opdiff.sides.recorded import FORMAT

_WHOLE = 32  # larger results are printed at their worst elements only
_MOST = 4  # differences to describe, and gradients to ask for alone


def script(record: Record, forward: Forward, may_pack: bool = True) -> str:
    """Each side imports its framework itself, so the script also runs where only one is installed."""
    program, summary = Program(record, forward, may_pack), []
    for difference in or_whole(record.differences[:_MOST]):
        head = headline(record, difference)
        summary += [", ".join([head.verdict, *head.parts]), (difference or record).summary]
    differing = {difference.where for difference in record.differences}
    views = (view(record, where) for where in places(record) if where in differing)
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


def recording_script(record: Record, forward: list[str]) -> str:
    """`record` has the call and its inputs, and need not have run. `forward` computes `out`."""
    side = SideCode(program := Program(record, ([], [])), 0)
    line = str(program.case)
    script = render(
        "record",
        program=program,
        side=side,
        leaves=side.body([]),
        forward=forward,
        floats=[name for name, x in record.inputs.items() if has_gradient(x)],
        period=PERIOD,
        entry=ABOUT,
        about={"format": FORMAT, "line": line if len(line) < 10_000 else program.case.brief(0)},
    )
    return script + _checksum_line(script.encode(errors="backslashreplace"))


def is_as_written(script: bytes) -> bool:
    """Whether nothing is lost with this file: it is empty, or a recording script that nobody has edited."""
    size = len(_checksum_line(b""))
    return not script or script[-size:] == _checksum_line(script[:-size]).encode()


def _checksum_line(script: bytes) -> str:
    checksum = zlib.crc32(script)
    return f"# `opdiff dump` replaces this file only if it is not edited. Checksum: {checksum:08x}\n"

"""A script that runs both sides and prints what they give."""

from __future__ import annotations

from opdiff.checks.finding import headline, or_whole
from opdiff.checks.record import Record
from opdiff.comparison.view import places, view
from opdiff.fix.reproduce.calls import Forward
from opdiff.fix.reproduce.dialects import indented
from opdiff.fix.reproduce.program import Program, comment, provenance, raises
from opdiff.fix.reproduce.second_order import TwiceProgram
from opdiff.keys import Key, Kind
from opdiff.sides.spelling import literal

_WHOLE = 32  # larger results are printed at their worst elements only
_MOST = 4  # differences to describe, and gradients to ask for alone

_MAIN = """\
if __name__ == "__main__":{dirt}
    np.set_printoptions(floatmode="unique")
    for run in [{functions}]:
        print(run.__name__, flush=True)
        try:
            results = run()
        except Exception as error:
            print(" ", type(error).__name__, error)
            continue
        for where, value in results.items():
            if value is None:
                print(" ", where, None)
                continue
            value = to_numpy(value)
            print(" ", where, value.dtype, value.shape, {values})"""


def script(record: Record, forward: Forward, may_pack: bool = True) -> str:
    """Each side imports its framework itself, so the script also runs where only one is installed."""
    program = Program(record, forward, may_pack)
    functions = _functions(program)
    worst = _worst(record)
    values = "value.flat[WORST[where]] if where in WORST else value.ravel()" if worst else "value.ravel()"
    lines = [*_header(record, len(functions)), *program.standard_imports((0, 1)), "", *program.constants]
    if worst:
        lines.append(f"WORST = {literal(worst)}  # the flat positions to print")
    for name, body in functions.items():
        lines += ["", "", f"def {name}():", *indented(body)]
    lines += ["", "", *program.helpers, "", ""]
    dirt = "\n    fill_new_memory()" * program.needs_filled_memory
    lines.append(_MAIN.format(dirt=dirt, functions=", ".join(functions), values=values))
    return "\n".join(lines) + "\n"


def _header(record: Record, functions: int) -> list[str]:
    lines = []
    for difference in or_whole(record.differences[:_MOST]):
        head = headline(record, difference)
        lines += [", ".join([head.verdict, *head.parts]), (difference or record).summary]
    if functions == 1:
        lines.append("Both sides run the same code: run this once with each build's Python.")
    return [comment(line) for line in lines if line] + provenance(record)


def _functions(program: Program) -> dict[str, list[str]]:
    """One for each side, and one for each gradient that ends in an error. What may be fatal goes last."""
    record = program.record
    frameworks = [build.framework for build in program.builds]
    labels = frameworks if frameworks[0] != frameworks[1] else ["subject", "reference"]
    functions: dict[str, list[str]] = {}
    for side in sorted((0, 1), key=lambda side: record.runs[side].failure is not None):
        for suffix, body in _variants(program, side).items():
            if body not in functions.values():
                functions[f"run_{labels[side]}{suffix}"] = body
    return {f"run_{frameworks[0]}": body for body in functions.values()} if len(functions) == 1 else functions


def _variants(program: Program, side: int) -> dict[str, list[str]]:
    """By the ending of the function's name. The first order is left out if only the second has a finding."""
    twice, bodies = TwiceProgram(program), {}
    if not twice.keys or any(difference.where.kind != "grad2" for difference in program.record.differences):
        bodies[""] = _body(program, side, program.differentiable(side))
        bodies |= {f"_grad_{program.names[x]}": _body(program, side, [x]) for x in _alone(program, side)}
    if twice.keys:
        ending = "_twice" if bodies else ""
        bodies[ending] = _body(twice, side, twice.differentiable(side), "grad2")
        if (every := [where.input for where in twice.keys]) != twice.differentiable(side):
            bodies[f"{ending}_grad2_upstream"] = _body(twice, side, every, "grad2")
    return bodies


def _alone(program: Program, side: int) -> list[str]:
    """Once backward has raised, a check asks for each gradient alone. A crash may have come only then."""
    run = program.record.runs[side]
    if run.failure and run.failure.phase == "backward":
        return program.differentiable(side)[:_MOST]
    wheres = (
        difference.where for difference in program.record.differences if difference.where.kind == "grad"
    )
    return [where.input for where in wheres if raises(run.values.get(where))][:_MOST]


def _body(program: Program, side: int, wanted: list[str], kind: Kind = "grad") -> list[str]:
    runs = program.record.runs
    outputs = runs[side].outputs or runs[1 - side].outputs
    wheres = [*outputs, *program.changed, *(Key.of(kind, name) for name in wanted)]
    results = ", ".join(f"{literal(where)}: {program.readable(side, where)}" for where in wheres)
    return [*program.imports(side), "", *program.body(side, wanted), f"return {{{results}}}"]


def _worst(record: Record) -> dict[str, list[int]]:
    differing = (
        view(record, where) for where in places(record) if any(d.where == where for d in record.differences)
    )
    return {v.where: v.worst(8).tolist() for v in differing if v.pair and v.pair[0].size > _WHOLE}

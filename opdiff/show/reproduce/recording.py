"""A script that runs one side on another machine, and writes a file for `Recorded.load`."""

from __future__ import annotations

from importlib import resources

import jinja2

from opdiff import dtypes
from opdiff.engine.record import Record
from opdiff.show.reproduce.program import Program, comment
from opdiff.sides.calls import PERIOD
from opdiff.sides.recorded import ABOUT, FORMAT
from opdiff.sides.spelling import literal


def recording_script(record: Record, forward: list[str]) -> str:
    """`record` has the call and its inputs, and need not have run. `forward` computes `out`."""
    assert record.case is not None
    program = Program(record, ([], []))
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["literal"] = literal
    template = resources.files(__package__).joinpath("recording.py.jinja").read_text("utf-8")
    is_short = len(line := str(record.case)) < 10_000
    return environment.from_string(template).render(
        title=comment(record.case.brief()),
        framework=record.subject.framework,
        imports=program.standard_imports([0], "argparse", "json", "platform"),
        constants=program.constants,
        leaves=program.body(0, []),
        forward=forward,
        names=program.names,
        floats=[name for name, x in record.inputs.items() if dtypes.is_inexact(x.dtype) and x.itemsize > 1],
        upstream=record.case.upstream,
        seed=record.seed,
        period=PERIOD,
        entry=ABOUT,
        about={"format": FORMAT, "line": line if is_short else record.case.brief(0)},
    )

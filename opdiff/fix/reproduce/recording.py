"""A script that runs one side on another machine, and writes a file for `Recorded.load`."""

from __future__ import annotations

import zlib
from importlib import resources

import jinja2

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.fix.reproduce.program import Program, comment
from opdiff.sides import devices
from opdiff.sides.calls import PERIOD
from opdiff.sides.files import ABOUT
from opdiff.sides.recorded import FORMAT
from opdiff.sides.spelling import literal


def recording_script(record: Record, forward: list[str]) -> str:
    """`record` has the call and its inputs, and need not have run. `forward` computes `out`."""
    assert record.case is not None
    program, framework = Program(record, ([], [])), record.subject.framework
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["literal"] = literal
    template = resources.files(__package__).joinpath("recording.py.jinja").read_text("utf-8")
    is_short = len(line := str(record.case)) < 10_000
    script = environment.from_string(template).render(
        devices=devices,
        title=comment(record.case.brief()),
        framework=framework,
        imports=program.standard_imports(
            [0],
            "argparse",
            "itertools",
            "json",
            "os",
            "platform",
            "sys",
            *(["re", "tempfile"] if framework == "torch" else []),
        ),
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
    return script + _seal(script.encode(errors="backslashreplace"))


def is_as_written(script: bytes) -> bool:
    """Whether nothing is lost with this file: it is empty, or a recording script that nobody has edited."""
    size = len(_seal(b""))
    return not script or script[-size:] == _seal(script[:-size]).encode()


def _seal(script: bytes) -> str:
    return (
        f"# `opdiff dump` replaces this file only if it is not edited. Checksum: {zlib.crc32(script):08x}\n"
    )

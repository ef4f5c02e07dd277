"""A script that runs one side on another machine, and writes a file for `Recorded.load`."""

import zlib

from opdiff.checks.record import Record
from opdiff.fix.reproduce.dialects import render
from opdiff.fix.reproduce.program import Program, SideCode, has_gradient
from opdiff.sides.calls import PERIOD
from opdiff.sides.files import ABOUT
from opdiff.sides.recorded import FORMAT


def recording_script(record: Record, forward: list[str]) -> str:
    """`record` has the call and its inputs, and need not have run. `forward` computes `out`."""
    side = SideCode(program := Program(record, ([], [])), 0)
    line = str(program.case)
    script = render(
        "record",
        program=program,
        side=side,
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

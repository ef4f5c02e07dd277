"""The files that hold calls: finding them, and reading them."""

import glob
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from opdiff.cases import msprobe
from opdiff.cases.logs import numbered_calls
from opdiff.cases.reading import MAX_LINE
from opdiff.errors import OpdiffError

STDIN = "-"
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")
_LEADING_ZEROS = re.compile(rb"\A\0{4,}")  # what rotating a log leaves at its start
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


def expand(paths: Paths) -> list[str]:
    """The files that these names and globs stand for, each once."""
    files: dict[str, str] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.path.expanduser(given)
        if os.path.isdir(path):
            if not (matches := sorted(map(str, Path(path).rglob(msprobe.INDEX)))):
                example = os.path.join(path, "*.txt")
                raise OpdiffError(f"{path} is a folder; name its files, as in '{example}'")
        elif path == STDIN or os.path.exists(path):
            matches = [path]
        elif not (matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))):
            raise OpdiffError(f"no file matches {path}")
        for match in matches:
            files.setdefault(os.path.realpath(match), match)
    return list(files.values())


def calls_of(file: str) -> Iterator[tuple[int, str]]:
    """Each call, with the number of its first line."""
    if os.path.basename(file) == msprobe.INDEX:
        yield from msprobe.calls(file)
        return
    with sys.stdin.buffer if file == STDIN else open(file, "rb") as stream:
        yield from numbered_calls(read_lines(stream, "the input" if file == STDIN else file))


def encoding_of(head: bytes, name: str) -> str:
    """The codec for a file that begins with these bytes."""
    if head.startswith(_ARCHIVES):
        raise OpdiffError(f"{name} is an archive or a spreadsheet; unpack it, or save it as plain text")
    encoding = json.detect_encoding(_LEADING_ZEROS.sub(b"", head))
    if encoding not in ("utf-16", "utf-32") and len(_CONTROL.findall(head)) > max(len(head) / 50, 2):
        raise OpdiffError(f"{name} is not a text file; give a call list or a log")
    return encoding


def read_lines(stream: Any, name: str) -> Iterator[str]:
    """The lines of a binary file or pipe. Bytes that don't decode become U+FFFD, and an overlong line is cut."""
    buffered = io.BufferedReader(stream)
    with io.TextIOWrapper(buffered, encoding_of(buffered.peek(), name), "replace") as text:
        while line := text.readline(MAX_LINE + 1):
            yield line
            while len(line) > MAX_LINE and not line.endswith("\n"):
                line = text.readline(MAX_LINE + 1)

"""The files that hold calls: finding them, and reading them."""

from __future__ import annotations

import contextlib
import glob
import os
import sys
from collections.abc import Iterable, Iterator

from opdiff.cases.logs import numbered_calls
from opdiff.cases.text import read_lines
from opdiff.errors import OpdiffError

STDIN = "-"
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def expand(paths: Paths) -> list[str]:
    """The files that these names and globs stand for, each once."""
    files: dict[str, str] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.path.expanduser(given)
        if os.path.isdir(path):
            raise OpdiffError(f"{path} is a folder; name its files, as in '{os.path.join(path, '*.txt')}'")
        if path == STDIN or os.path.exists(path):
            matches = [path]
        elif not (matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))):
            raise OpdiffError(f"no file matches {path}")
        for match in matches:
            files.setdefault(os.path.realpath(match), match)
    return list(files.values())


def calls_of(file: str) -> Iterator[tuple[int, str]]:
    with contextlib.nullcontext(sys.stdin.buffer) if file == STDIN else open(file, "rb") as stream:
        yield from numbered_calls(read_lines(stream, "the input" if file == STDIN else file))

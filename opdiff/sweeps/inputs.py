"""Which files a sweep reads, and which of their calls it wants."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from opdiff import dtypes
from opdiff.cases import stored
from opdiff.cases.case import Case
from opdiff.cases.logs import numbered_calls
from opdiff.cases.text import read_lines
from opdiff.errors import LineError, OpdiffError

STDIN = "-"
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Names = str | Iterable[str]

_API = re.compile(r"[\w.]{0,200}")


def api_of(call: str) -> str:
    match = _API.match(call)
    return match[0] if match else ""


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


def split_names(names: Names) -> tuple[str, ...]:
    """From `"a,b"`, `["a", "b"]` or a mix of the two."""
    groups = [names] if isinstance(names, str) else names
    return tuple(name.strip() for group in groups for name in group.split(",") if name.strip())


def known_names(names: Names, known: Iterable[str], kind: str) -> tuple[str, ...]:
    chosen = split_names(names)
    if unknown := set(chosen).difference(known):
        raise OpdiffError(f"{min(unknown)!r} is not a {kind}; use one of {', '.join(known)}")
    return chosen


@dataclass(frozen=True)
class Selection:
    """Calls of any of these APIs that have a tensor of any of these dtypes. Empty means all."""

    apis: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()

    @classmethod
    def of(cls, api: Names = (), dtype: Names = ()) -> Selection:
        return cls(split_names(api), known_names(dtype, dtypes.NAMES, "dtype"))

    def __contains__(self, call: str) -> bool:
        return (not self.apis or self._has_api(api_of(call))) and (not self.dtypes or self._has_dtype(call))

    def _has_api(self, api: str) -> bool:
        name = api.rpartition(".")[2]
        return any(fnmatchcase(api, pattern) or fnmatchcase(name, pattern) for pattern in self.apis)

    def _has_dtype(self, call: str) -> bool:
        if not any(dtype in call for dtype in self.dtypes):  # spares most lines the parsing
            return False
        try:
            return any(
                tensor.dtype in self.dtypes
                for tensor in Case.parse(re.sub(f'"{stored.NAME.pattern}"', "0", call)).tensors
            )
        except LineError:
            return True  # so that it is reported

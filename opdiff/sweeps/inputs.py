"""Select calls by their API and dtype."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from opdiff import dtypes
from opdiff.cases import stored
from opdiff.cases.case import Case
from opdiff.errors import LineError, OpdiffError

Names = str | Iterable[str]

_AFTER_API = re.compile(r"[^\w.]")


def api_of(call: str) -> str:
    return _AFTER_API.split(call[:200], 1)[0]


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
        if not any(dtype in call for dtype in self.dtypes):  # avoids parsing most lines
            return False
        try:
            case = Case.parse(re.sub(f'"{stored.NAME.pattern}"', "0", call))
        except LineError:
            return True  # so that it is reported
        return any(tensor.dtype in self.dtypes for tensor in case.tensors)

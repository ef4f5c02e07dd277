"""The lines of a sweep: selecting a call, reading its row of `results.jsonl`, and what is wrong with it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from opdiff import dtypes
from opdiff.cases import stored
from opdiff.cases.case import Case
from opdiff.cases.logs import FAILED_ON_GPU, needs_gpu_warning
from opdiff.errors import LineError, OpdiffError
from opdiff.keys import Key
from opdiff.ops.table import find
from opdiff.shrink.faults import SymptomKey

Names = str | Iterable[str]

_AFTER_API = re.compile(r"[^\w.]")
FAILING = ("differs", "crash", "timeout")
PASSING = ("match", "random")
UNSTABLE = "unstable"

Row = dict[str, Any]

_DIFFERENCE = dict.fromkeys(("where", "cause", "right", "summary"), str)
_NOTE = {"kind": str}
_ROW = {
    **dict.fromkeys(("case", "verdict", "summary", "file"), str),
    **dict.fromkeys(("checked", "differences", "notes"), list),
    "agreement": str | None,
    "line": int,
}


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
        return any(fnmatchcase(name, x) for x in self.apis for name in (api, api.rpartition(".")[2]))

    def _has_dtype(self, call: str) -> bool:
        if not any(dtype in call for dtype in self.dtypes):  # avoids parsing most lines
            return False
        try:
            case = Case.parse(re.sub(f'"{stored.NAME.pattern}"', "0", call))
        except LineError:
            return True  # so that it is reported
        return any(tensor.dtype in self.dtypes for tensor in case.tensors)


def parse_row(line: bytes) -> Row:
    """Raises `ValueError`, which says what is wrong with it."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("is cut off, or is not JSON") from None
    _check(row, _ROW)
    for key, types in (("differences", _DIFFERENCE), ("notes", _NOTE)):
        for part in row[key]:
            _check(part, types)
    return row


def _check(data: Any, types: Mapping[str, Any]) -> None:
    for key, kind in types.items():
        if not (isinstance(data, dict) and isinstance(data.get(key, ...), kind)):
            raise ValueError(f"lacks a valid {key!r}")


def is_unstable(row: Row) -> bool:
    return any(note["kind"] == UNSTABLE for note in row["notes"])


def gpu_warning_of(row: Row) -> str | None:
    return next((note.get("summary") for note in row["notes"] if note["kind"] == FAILED_ON_GPU), None)


def with_gpu_warning(row: Row, warning: str | None) -> Row:
    """The warning depends on the line's position in a log. The rest of the row depends only on the call."""
    notes = [note for note in row["notes"] if note["kind"] != FAILED_ON_GPU]
    if warning and needs_gpu_warning(row.get("subject", {}).get("device"), row["verdict"]):
        notes.insert(0, {"where": "out", "kind": FAILED_ON_GPU, "summary": str(warning)})
    return row | {"notes": notes}


def symptoms_of(row: Row) -> dict[SymptomKey, Row]:
    """Each with the difference that shows it. The place of a crash or a timeout is the side and the phase."""
    if row["verdict"] not in FAILING:
        return {}
    operator = operator_of(api_of(row["case"]))
    undecided = {"summary": row["summary"], "right": "undecided"}
    if not (own := [d for d in row["differences"] if not d.get("follows")] or row["differences"]):
        failure = row.get("failure", {})
        where = f"{failure.get('side', '')} {failure.get('phase', '')}".strip()
        return {SymptomKey(operator, where, row["verdict"]): undecided}
    if is_unstable(row):  # leftover memory gives a different cause each time
        return {SymptomKey(operator, "any", UNSTABLE): own[0] | undecided}
    symptoms: dict[SymptomKey, Row] = {}
    for difference in own:
        symptoms.setdefault(SymptomKey(operator, _place(difference, own), difference["cause"]), difference)
    return symptoms


def _place(difference: Row, differences: list[Row]) -> str:
    """The tensors of one list are one place. So are several outputs that differ alike, as split's would."""
    whole = Key(difference["where"]).whole
    outputs = (d for d in differences if Key(d["where"]).is_output)
    alike = {d["where"] for d in outputs if d["cause"] == difference["cause"]}
    return difference["where"] if whole == "out" and len(alike) == 1 else whole


@lru_cache(maxsize=4096)
def operator_of(api: str) -> str:
    """A method is the same operator as its function."""
    op = find(api)
    functions = (api.replace("paddle.Tensor.", home) for home in ("paddle.", "paddle.linalg."))
    return next((function for function in functions if op and function in op.names), api)

"""What is wrong with a call, as data: what shrinking keeps, and what findings are grouped and sorted by."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.judge.findings import Cause, Difference
from opdiff.keys import Key
from opdiff.sides.calls import Absent, Run

SHARED = "shared-error"
KINDS = ("crash", "timeout", *get_args(Cause), "error")
"""The most serious first."""
Inputs = Literal["ordinary", "special", "extreme"]

_ORDINARY, _EXTREME = 1e6, 1e15  # magnitudes up to these, and down to their reciprocals
_SIZES_AND_DTYPES = re.compile(r"\w*(?:float|int|complex|bool|double|half|long|short|char|byte)\w*|[^a-z]+")


@dataclass(frozen=True)
class Symptom:
    kind: str
    where: str = "out"
    right: str = "undecided"
    failures: tuple[str, ...] = ("", "")
    """For each side, why it lacks this result."""
    degenerate: bool = False
    """It involves NaN or inf, or is a missing gradient that would be zero. Such an example shows less."""
    difference: Difference | None = field(default=None, compare=False)

    @property
    def place(self) -> str:
        """The result without its index. The tensors of a list count as one, and so do the outputs."""
        return Key(self.where).whole

    @property
    def is_fatal(self) -> bool:
        return self.kind in ("crash", "timeout")

    def kept_in(self, record: Record) -> Symptom | None:
        return next(filter(self.is_kept_by, symptoms(record)), None)

    def is_kept_by(self, other: Symptom) -> bool:
        same = (self.kind, self.where, self.failures) == (other.kind, other.where, other.failures)
        return same and self.right in (other.right, "undecided") and other.degenerate <= self.degenerate


def symptoms(record: Record) -> list[Symptom]:
    """The most serious first. A gradient that only inherits an output's difference is not one."""

    def failures(where: str) -> tuple[str, ...]:
        return tuple(_failure(run, where) for run in record.runs)

    if record.verdict in ("crash", "timeout", "error"):
        return [Symptom(record.verdict, failures=failures("out"))]
    differences = [d for d in record.differences if d.cause != SHARED]  # a shared error always has its note
    own = [d for d in differences if not d.follows] or differences
    found = [Symptom(d.cause, d.where, d.right, failures(d.where), _is_degenerate(record, d), d) for d in own]
    found += [Symptom(SHARED, note.where, "neither") for note in record.notes if note.kind == SHARED]
    return sorted(found, key=seriousness)


def signature(record: Record) -> frozenset[tuple[str, str]]:
    """Equal for two calls that fail in the same results for the same causes."""
    return frozenset((symptom.where, symptom.kind) for symptom in symptoms(record))


def input_class(arrays: Sequence[Array]) -> Inputs:
    """`special` inputs are empty, or hold NaN, inf or unusual magnitudes. Zeros and ties are ordinary."""
    sizes = np.concatenate([[], *(np.abs(dtypes.widen(x) * 1.0).reshape(-1) for x in arrays)])
    spread = np.abs(np.log(sizes[np.isfinite(sizes) & (sizes > 0)])).max(initial=0)
    if spread > np.log(_EXTREME):
        return "extreme"
    is_ordinary = spread <= np.log(_ORDINARY) and np.isfinite(sizes).all() and all(x.size for x in arrays)
    return "ordinary" if is_ordinary else "special"


def seriousness(symptom: Symptom) -> tuple[bool, int]:
    """A key to sort by. What both frameworks document comes after every fault."""
    return symptom.right == "both" or symptom.kind in (SHARED, "error"), KINDS.index(symptom.kind)


def worst_index(record: Record, difference: Difference | None) -> tuple[int, ...] | None:
    """The position in its result at which a difference shows best."""
    if difference is None or difference.mask is None or not difference.mask.any():
        return None
    a, b = (run.array(difference.where) for run in record.runs)
    if a is None or b is None or not a.shape == b.shape == difference.mask.shape:
        return None
    at = np.flatnonzero(difference.mask)
    x, y = (dtypes.widen(array.reshape(-1)[at]) for array in (a, b))
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(distance(x, y) / np.fmax(np.abs(x * 1.0), np.abs(y * 1.0)), nan=2, posinf=2)
    return tuple(int(i) for i in np.unravel_index(at[gap.argmax()], a.shape))


def _is_degenerate(record: Record, difference: Difference) -> bool:
    arrays = [array for run in record.runs if (array := run.array(difference.where)) is not None]
    if difference.cause == "missing-gradient":
        return not any(array.any() for array in arrays)
    mask = difference.mask
    return mask is not None and any(not np.isfinite(x[mask]).all() for x in arrays if x.shape == mask.shape)


def _failure(run: Run, where: str) -> str:
    def gist(message: str) -> str:
        return _SIZES_AND_DTYPES.sub("", message.lower())[:60]

    if failure := run.failure:  # one fault in a kernel can end in any of several signals
        died = failure.kind in ("crash", "timeout")
        return f"{failure.kind} in {failure.phase}" if died else f"{failure.kind} {gist(failure.message)}"
    value = run.get(where)
    if isinstance(value, Absent):
        return f"raises {gist(value.message)}" if value.kind == "raises" else value.kind
    return ""

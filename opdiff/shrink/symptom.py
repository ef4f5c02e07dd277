"""What is wrong with a call, reduced to what shrinking must keep and what tells two findings apart."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.comparison.measure import distance
from opdiff.judge.findings import Cause, Difference
from opdiff.sides.calls import Absent, Run

SHARED = "shared-error"
KINDS = ("crash", "timeout", *get_args(Cause), "error")
"""The most serious first."""

_PARTICULARS = re.compile(r"\w*(?:float|int|complex|bool|double|half|long|short|char|byte)\w*|[^a-z]+")


@dataclass(frozen=True)
class Symptom:
    kind: str
    where: str = "out"
    right: str = "undecided"
    trouble: tuple[str, ...] = ("", "")
    """For each side, why it has no result here."""
    degenerate: bool = False
    """It involves NaN or inf, or is a missing gradient that would be zero: the less telling examples."""
    difference: Difference | None = field(default=None, compare=False)

    def is_kept_by(self, other: Symptom) -> bool:
        same = (self.kind, self.where, self.trouble) == (other.kind, other.where, other.trouble)
        return same and self.right in (other.right, "undecided") and other.degenerate <= self.degenerate


def symptoms(record: Record) -> list[Symptom]:
    """The most serious first. A gradient that only inherits an output's difference is not one."""

    def trouble(where: str) -> tuple[str, ...]:
        return tuple(_trouble(run, where) for run in record.runs)

    if record.verdict in ("crash", "timeout", "error"):
        return [Symptom(record.verdict, trouble=trouble("out"))]
    apart = [d for d in record.differences if d.cause != SHARED]  # a shared error always has its note
    own = [d for d in apart if not d.follows] or apart
    found = [Symptom(d.cause, d.where, d.right, trouble(d.where), _is_degenerate(record, d), d) for d in own]
    found += [Symptom(SHARED, note.where, "neither") for note in record.notes if note.kind == SHARED]
    return sorted(found, key=seriousness)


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


def _trouble(run: Run, where: str) -> str:
    if failure := run.failure:  # one fault in a kernel can end in any of several signals
        died = failure.kind in ("crash", "timeout")
        return f"{failure.kind} in {failure.phase}" if died else f"{failure.kind} {_gist(failure.message)}"
    value = run.get(where)
    if isinstance(value, Absent):
        return f"raises {_gist(value.message)}" if value.kind == "raises" else value.kind
    return ""


def _gist(message: str) -> str:
    """An error message without its sizes and dtypes."""
    return _PARTICULARS.sub("", message.lower())[:60]

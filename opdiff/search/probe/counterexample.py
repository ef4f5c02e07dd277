"""A call that shows a symptom, and how much a maintainer is likely to care about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.shrink.symptom import Symptom, seriousness

Needs = Literal["ordinary", "special", "extreme"]
_ORDINARY, EXTREME = 1e6, 1e15  # magnitudes up to these, and down to their reciprocals
UNCLEAR = ("undecided", "neither")


@dataclass(frozen=True, eq=False)
class Counterexample:
    symptom: Symptom
    record: Record
    undocumented: tuple[str, str] | None = None
    """A parameter and its dtype, if the operator's documentation lists others."""
    also: tuple[Symptom, ...] = ()
    """What the same fault does to other results, or under other causes."""

    @cached_property
    def needs(self) -> Needs:
        """`special` inputs are empty, or hold NaN, inf or unusual magnitudes. Zeros and ties are ordinary."""
        given = self.record.case.upstream if self.record.case else None
        arrays = [*self.record.inputs.values(), np.array(given or [1])]
        sizes = np.concatenate([np.abs(dtypes.widen(x) * 1.0).reshape(-1) for x in arrays])
        spread = np.abs(np.log(sizes[np.isfinite(sizes) & (sizes > 0)])).max(initial=0)
        if spread > np.log(EXTREME):
            return "extreme"
        is_plain = spread <= np.log(_ORDINARY) and np.isfinite(sizes).all() and all(x.size for x in arrays)
        return "ordinary" if is_plain else "special"

    @property
    def is_fatal(self) -> bool:
        return self.symptom.kind in ("crash", "timeout")

    @property
    def is_remote(self) -> bool:
        """Whether it is only worth a line at the end."""
        return self.needs == "extreme" and not self.is_fatal

    @property
    def rank(self) -> tuple[int, ...]:
        """A key to sort by."""
        is_no_fault, kind = seriousness(self.symptom)
        standing = not self.is_fatal, self.is_remote, is_no_fault, bool(self.undocumented)
        return *standing, get_args(Needs).index(self.needs), kind, self.symptom.right in UNCLEAR

"""What a recording holds, as plain data: the calls, and how values and gradients flowed between them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.findings import Verdict
from opdiff.keys import Key
from opdiff.recording.findings import Omission
from opdiff.recording.recorded_call import RecordedCall


class Magnitude(NamedTuple):
    """The largest finite size among an array's elements, and how many are NaN, +inf and -inf."""

    peak: float = 0.0
    nonfinite: tuple[int, int, int] = (0, 0, 0)

    @classmethod
    def of(cls, array: Array) -> Magnitude:
        if not (array.size and dtypes.is_inexact(array.dtype)):
            return cls()
        x = np.abs(array) if array.dtype.kind == "c" else array.astype("f4") if array.itemsize < 4 else array
        if np.isfinite(peak := np.maximum(x.max(), -x.min())):
            return cls(float(peak))
        nan, high, low = (int(np.count_nonzero(mask)) for mask in (np.isnan(x), x == np.inf, x == -np.inf))
        return cls(float(np.abs(x[np.isfinite(x)]).max(initial=0)), (nan, high, low))

    @property
    def is_finite(self) -> bool:
        return not any(self.nonfinite)


@dataclass(eq=False)
class Value:
    """A tensor, until it changes. `producer` and `users` are indices of steps."""

    magnitude: Magnitude
    producer: int | None
    is_scalar: bool
    is_float: bool
    is_leaf: bool | None = None
    """None unless its gradient is awaited."""
    users: list[int] = field(default_factory=list)
    gradient: Magnitude | None = None


class Step(NamedTuple):
    """One occurrence of a call."""

    call: RecordedCall
    inputs: list[Value]
    outputs: dict[Key, Value]

    @property
    def gradients(self) -> list[Magnitude]:
        return [y.gradient for y in self.outputs.values() if y.gradient]


@dataclass
class Recording:
    calls: list[RecordedCall] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    arrivals: list[Value] = field(default_factory=list)
    """The values that got a gradient, in that order."""
    omissions: dict[Omission, None] = field(default_factory=dict)
    too_large: dict[str, None] = field(default_factory=dict)
    """The lines, without values, of the calls beyond the limit."""
    shortfall: Verdict | None = None
    """Why a part of the model's work is missing."""
    used: int = 0
    """Bytes."""

    def omit(self, kind: str, api: str, reason: str, shortfall: Verdict | None = None) -> None:
        self.omissions[Omission(kind, api, reason)] = None
        self.shortfall = shortfall or self.shortfall

    def senders(self, value: Value) -> list[int]:
        """The steps that sent a gradient back to this value."""
        return [i for i in dict.fromkeys(value.users) if self.steps[i].gradients]

    def losses(self) -> list[Value]:
        """The values from which backward started."""
        return [x for x in self.arrivals if x.producer is not None and not self.senders(x)]

"""What a recording holds, as plain data: the calls, and how values and gradients flowed between them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings, home
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Verdict
from opdiff.keys import OUT, Key
from opdiff.recording.findings import Finding, Omission
from opdiff.sides.calls import ByOutput
from opdiff.sides.recorded import Recorded


@dataclass(eq=False, repr=False)
class RecordedCall:
    """An operator's call as it happened: `case` has its inputs, and the gradients that came back to it."""

    bare: Case
    layer: str
    """The path in the outermost layer."""
    line: str
    """The file and line in the user's code."""
    numbers: list[int]
    """Its places among its framework's calls; several, if it was repeated with the same values."""
    device: str
    code: str
    """The text of that line."""
    is_kept: bool = True
    """False if it was beyond the limit on memory, and so has no values."""
    upstream: dict[Key, Array] = field(default_factory=dict)
    upstream_strides: tuple[int, ...] | None = None
    has_returned: bool = False
    order: int = 1
    results: dict[Key, Array | None] | None = None
    """None unless they are kept."""
    is_replayed: bool = False
    """Whether the results have the gradients too."""

    @property
    def api(self) -> str:
        return self.bare.api

    @property
    def framework(self) -> str:
        return home(self.bare)

    @property
    def label(self) -> str:
        return f"{self.layer} {self.api.rpartition('.')[2]}".strip()

    @property
    def case(self) -> Case:
        if not (fed := {where: g for where, g in sorted(self.upstream.items()) if g.size}):
            return self.bare
        values = self.bare.with_upstream(next(iter(fed.values()))).upstream or ()
        if OUT not in fed:
            values = ByOutput(values)
            values.arrays = {where: dtypes.widen(g) for where, g in fed.items()}
        return replace(self.bare, upstream=values, upstream_strides=self.upstream_strides)

    @property
    def recorded(self) -> Recorded:
        """The results on the device that it was recorded on, as a side."""
        if self.results is None:
            raise OpdiffError("the results were not kept; use opdiff.record(results=True)")
        name, upstream = f"recorded on {self.device}", self.upstream or None
        side = Recorded(self.results, name, upstream=upstream, framework=self.framework)
        side.line = self.bare.brief(0)  # so that another shape is a finding, and no slip in a dump
        return side

    def examine(self, settings: Settings) -> Record:
        if any(isinstance(side, Recorded) for side in settings.sides):
            return examine(self.bare, settings)
        return examine(self.case, replace(settings, order=max(self.order, settings.order)))

    def finding(self, record: Record, effect: float = 0.0) -> Finding:
        return Finding.at(self.layer, "framework", record, self.line, code=self.code, effect=effect)

    def __repr__(self) -> str:
        return f"<Call {self.bare.brief(0)} in {self.layer or 'the model'} at {self.line}>"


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
    size: int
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


@dataclass
class Recording:
    calls: list[RecordedCall] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    arrivals: list[Value] = field(default_factory=list)
    """The values that got a gradient, in that order."""
    omissions: dict[Omission, None] = field(default_factory=dict)
    shortfall: Verdict | None = None
    """Why a part of the model's work is missing."""
    bytes_used: int = 0

    def omit(self, kind: str, api: str, reason: str, shortfall: Verdict | None = None) -> None:
        self.omissions[Omission(kind, api, reason)] = None
        self.shortfall = shortfall or self.shortfall

    def senders(self, value: Value) -> list[int]:
        """The steps that sent a gradient back to this value."""
        return [i for i in value.users if any(y.gradient for y in self.steps[i].outputs.values())]

"""One call that a model made, as a case and as a side."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.plan import home
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import OUT, Key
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
    is_differentiated_twice: bool = False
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
    def number(self) -> int:
        return self.numbers[0]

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
        return examine(self.case, replace(settings, order=2) if self.is_differentiated_twice else settings)

    def __repr__(self) -> str:
        return f"<Call {self.bare.brief(0)} in {self.layer or 'the model'} at {self.line}>"

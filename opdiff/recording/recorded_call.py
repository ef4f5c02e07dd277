"""One call that a model made, as a case and as a side."""

from __future__ import annotations

from dataclasses import dataclass, field

from opdiff.cases.case import Case
from opdiff.cases.writing import Store, write
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import Key
from opdiff.sides.recorded import Recorded


@dataclass(eq=False, repr=False)
class RecordedCall:
    """An operator's call as it happened: `case` has its inputs, and the gradient that came back to it."""

    bare: Case
    layer: str
    """The path in the outermost layer's `named_sublayers()`."""
    line: str
    """The file and line in the user's code."""
    numbers: list[int]
    """Its places among all calls; several, if it was repeated with the same values."""
    device: str
    upstream: dict[Key, Array] = field(default_factory=dict)
    results: dict[Key, Array | None] | None = None
    """None unless they are kept."""
    is_replayed: bool = False
    """Whether the results have the gradients too."""

    @property
    def api(self) -> str:
        return self.bare.api

    @property
    def number(self) -> int:
        return self.numbers[0]

    @property
    def case(self) -> Case:
        """A case has one upstream gradient, so with several outputs they all get the first that arrived."""
        gradient = next((g for _, g in sorted(self.upstream.items()) if g.size), None)
        return self.bare if gradient is None else self.bare.with_upstream(gradient)

    @property
    def recorded(self) -> Recorded:
        """The results on the device that it was recorded on, as a side."""
        if self.results is None:
            raise OpdiffError("the results were not kept; use opdiff.record(results=True)")
        name, upstream = f"recorded on {self.device}", self.upstream or None
        side = Recorded(self.results, name, upstream=upstream, framework="paddle")
        side.line = self.bare.brief(0)  # so that another shape is a finding, and no slip in a dump
        return side

    def examine(self, settings: Settings) -> Record:
        is_recorded = any(isinstance(side, Recorded) for side in settings.sides)
        return examine(self.bare if is_recorded else self.case, settings)

    def line_for_a_sweep(self, most: int, store: Store) -> str:
        case = self.case
        return write(case.api, case.args, case.kwargs, case.upstream, most, store)

    def __repr__(self) -> str:
        return f"<Call {self.bare.brief(0)} in {self.layer or 'the model'} at {self.line}>"

"""The order in which a probe tries things: the cheap and the likely first.

What is tried depends on the seed and on which calls the sides accept, and never on the clock.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from opdiff.cases.case import Case
from opdiff.engine.record import Record
from opdiff.ops.binding import bind
from opdiff.search import forms
from opdiff.search.options import option_variations
from opdiff.search.validity import is_elementwise
from opdiff.search.values import value_variations
from opdiff.search.variation import Trust, Variation

_WITH_SPECIAL_VALUES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "complex64")
_MIXES_FOR_EACH_OPTION, _MOST_MIXES = 8, 100


class Attempt(Protocol):
    def __call__(self, group: str, variation: Variation, case: Case, *, audit: bool = False) -> Record | None:
        """Try the varied call. Returns its record if both sides computed it."""


@dataclass
class Explorer:
    start: Case
    seed: int
    attempt: Attempt

    def run(self) -> None:
        kinds = self.accepted_dtypes()
        if kinds and forms.main_dtype(self.start) != kinds[0]:  # the line's own dtype has no kernel
            self.start = forms.retyped(kinds[0], self.start)
        values = self.values(kinds[0], thorough=True) if kinds else []
        options = self.options(kinds)
        shapes = self.accepted("shapes", forms.shape_variations(self.start))
        if mixed := self.accepted("dtypes", forms.mixed_dtypes(self.start)):
            options.append(mixed)
        for dtype in kinds[1:]:
            if dtype in _WITH_SPECIAL_VALUES:
                self.values(dtype, thorough=False)
        if not is_elementwise(bind(self.start)):
            self.long_axes(kinds)
        self.mixes(options, shapes, values, kinds)

    def accepted(self, group: str, variations: Iterator[Variation] | Sequence[Variation]) -> list[Variation]:
        return [variation for variation in variations if self.attempt(group, variation, self.start)]

    def accepted_dtypes(self) -> list[str]:
        return [v.label for v in self.accepted("dtypes", list(map(_as, forms.dtypes_for(self.start))))]

    def values(self, dtype: str, *, thorough: bool) -> list[Variation]:
        case = forms.retyped(dtype, self.start)
        variations = value_variations(case, dtype, self.seed, thorough=thorough)
        return [v for v in variations if self.attempt("values", v, case, audit=thorough)]

    def options(self, kinds: list[str]) -> list[list[Variation]]:
        """For each parameter, the values that suit the call."""
        suited = [self.accepted("options", values) for values in option_variations(self.start).values()]
        if "float64" in kinds[1:]:  # only float64 shows that a kernel keeps an argument in float32
            for variation in (v for values in suited for v in values if "." in v.label):
                self.attempt("options", variation, forms.retyped("float64", self.start))
        return [values for values in suited if values]

    def long_axes(self, kinds: list[str]) -> None:
        for n in filter(self.grows_linearly, forms.sizes_of(self.start)[:2]):
            longer = Variation("long reductions", partial(forms.lengthened, n), Trust.GUESS)
            for dtype in (dtype for dtype in kinds if dtype in ("float32", "float16")):
                self.attempt("shapes", longer, forms.retyped(dtype, self.start))

    def grows_linearly(self, n: int) -> bool:
        """Whether the results stay as small as the inputs when the axes of this size grow."""
        odd = Variation("odd lengths", partial(forms.with_size, n, forms.ODD), Trust.GUESS)
        records = self.attempt("shapes", odd, self.start), self.attempt("dtypes", _SAME, self.start)
        sizes = [sum(x.size for x in record.runs[1].outputs.values()) for record in records if record]
        return len(sizes) == 2 and sizes[0] <= 2 * max(sizes[1], 1) * math.ceil(forms.ODD / n)

    def mixes(
        self,
        options: list[list[Variation]],
        shapes: list[Variation],
        values: list[Variation],
        kinds: list[str],
    ) -> None:
        """Some faults need several things at once, such as a stride, a length and `ceil_mode`."""
        rng = np.random.default_rng(self.seed)
        wider = [_as(dtype) for dtype in kinds[1:] if dtype == "float64"]
        chances = [*((group, 0.6) for group in options), (shapes, 0.5), (wider, 0.3), (values, 0.4)]
        for _ in range(min(_MIXES_FOR_EACH_OPTION * (1 + sum(map(len, options))), _MOST_MIXES)):
            parts = [
                group[rng.integers(len(group))]
                for group, chance in chances
                if group and rng.random() < chance
            ]
            if len(parts) > 1:
                self.attempt("combinations", Variation("", partial(_in_turn, parts), Trust.GUESS), self.start)


def _as(dtype: str) -> Variation:
    return Variation(dtype, partial(forms.retyped, dtype), Trust.GUESS)


def _in_turn(variations: list[Variation], case: Case) -> Case:
    for variation in variations:
        case = variation.apply(case)
    return case


_SAME = Variation("", lambda case: case)

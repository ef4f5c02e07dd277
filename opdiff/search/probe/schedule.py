"""The order in which a probe tries things: the cheap and the likely first.

What is tried depends on the seed and on which calls the sides accept, and never on the clock.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.keys import OUT
from opdiff.ops.binding import bind
from opdiff.search.probe import forms
from opdiff.search.probe.forms import Trust, Variation, guess
from opdiff.search.probe.options import (
    Documentation,
    axis_pairs,
    key_variations,
    option_variations,
    written_result,
)
from opdiff.search.probe.values import value_variations
from opdiff.shrink import editing
from opdiff.shrink.symptom import SHARED
from opdiff.shrink.validity import is_elementwise

_WITH_SPECIAL_VALUES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "complex64")
_WITH_SCALARS = ("int64", "uint8", "float16", "float64")
_FOR_EACH_MODE = ("halves and ties", "zeros", "NaN", "empty batches")
_COMBINATIONS_FOR_EACH_OPTION, _MOST_COMBINATIONS = 10, 250
_WITH_KNOWN_FAULTS = 0.25  # the share of combinations that don't avoid what is known to differ

Options = dict[str, list[Variation]]
"""By parameter."""


class Attempt(Protocol):
    def __call__(self, group: str, variation: Variation, case: Case, *, audit: bool = False) -> Record | None:
        """Try the varied call. Returns its record if both sides computed it."""


@dataclass
class Schedule:
    start: Case
    documentation: Documentation
    seed: int
    attempt: Attempt
    differing: set[Variation] = field(default_factory=set)
    """Those that give other values by themselves, and would hide a second fault."""

    def run(self) -> None:
        dtypes = [x for x in forms.dtypes_for(self.start) if self.accepted("dtypes", [_in_dtype(x)])]
        if dtypes and forms.main_dtype(self.start) != dtypes[0]:  # the line's own dtype has no kernel
            self.start = forms.retyped(dtypes[0], self.start)
        values = self.values(dtypes[0], thorough=True) if dtypes else []
        shapes = self.accepted("shapes", forms.shape_variations(self.start))
        options = self.options(dtypes, shapes)
        self.modes_at_edges(options, [*values, *shapes])
        options["promotion"] = self.promotions(dtypes)
        gradients = self.accepted("gradients", forms.gradient_variations(self.start))
        self.accepted("options", key_variations(self.start))
        if record := self.attempt("dtypes", _SAME, self.start):
            self.accepted("options", written_result(record.runs[1].array(OUT), self.documentation))
        for dtype in dtypes[1:]:
            if dtype in _WITH_SPECIAL_VALUES:
                self.values(dtype, thorough=False)
        self.long_sums([dtype for dtype in forms.LONG_DTYPES if dtype in dtypes], options)
        self.combinations([*options.values()], shapes, gradients, values, dtypes)

    def accepted(
        self, group: str, variations: Iterable[Variation], case: Case | None = None, *, audit: bool = False
    ) -> list[Variation]:
        records = {v: self.attempt(group, v, case or self.start, audit=audit) for v in variations}
        if case in (None, self.start):
            self.differing |= {v for v, record in records.items() if record and _has_other_values(record)}
        return [variation for variation, record in records.items() if record]

    def values(self, dtype: str, *, thorough: bool) -> list[Variation]:
        case = forms.retyped(dtype, self.start)
        variations = value_variations(case, dtype, self.seed, thorough=thorough)
        return self.accepted("values", variations, case, audit=thorough)

    def options(self, dtypes: list[str], shapes: list[Variation]) -> Options:
        """For each parameter, the values that suit the call."""
        offered = option_variations(self.start, self.documentation)
        suited = {name: self.accepted("options", values) for name, values in offered.items()}
        forms_of_data = [*forms.for_modes(self.start), *(x for x in shapes if x.label == forms.RANKS)]
        for name, values in offered.items():  # some go only with another argument, or another shape
            others = [*forms_of_data, *(v for other in suited if other != name for v in suited[other][:2])]
            for value in (v for v in values if v not in suited[name] and v.is_mode):
                combined = (_combined([other, value], value.label) for other in others[:14])
                found = next((v for v in combined if self.attempt("options", v, self.start)), None)
                suited[name] += [found] if found else []
        suited["axes"] = self.accepted("options", axis_pairs(self.start))
        accepted = [v for values in suited.values() for v in values]
        fractions = [v for v in accepted if isinstance(v.value, float) and math.isfinite(v.value)]
        for dtype in (dtype for dtype in dtypes[1:] if dtype in ("float64", "int64")):  # these show a cast
            self.accepted("options", fractions, forms.retyped(dtype, self.start))
        modes = [v for v in accepted if v.is_mode]
        for dtype in (dtype for dtype in dtypes[1:] if dtype in ("complex64", "int64")):  # other kernels
            self.accepted("options", modes, forms.retyped(dtype, self.start))
        return suited

    def modes_at_edges(self, options: Options, edges: list[Variation]) -> None:
        """A mode or a flag is often another kernel, which may differ at ties, zeros, NaN and empty batches."""
        firsts = {v.label: v for v in reversed(edges) if v.label in _FOR_EACH_MODE}
        modes = [v for group in options.values() for v in group if v.is_mode]
        self.accepted("combinations", map(_combined, itertools.product(modes, firsts.values())))

    def promotions(self, dtypes: list[str]) -> list[Variation]:
        for dtype in _WITH_SCALARS if dtypes else ():  # a scalar may find a kernel where a tensor finds none
            self.accepted("dtypes", forms.scalar_operands(case := forms.retyped(dtype, self.start)), case)
        return self.accepted("dtypes", [*forms.mixed_dtypes(self.start), *forms.scalar_operands(self.start)])

    def long_sums(self, dtypes: list[str], options: Options) -> None:
        variations = list(forms.long_broadcasts(self.start))
        axes = [v for name in options if editing.is_axis(name) for v in options[name][:2]]
        reduced = []
        for n in () if is_elementwise(bind(self.start)) else forms.sizes_of(self.start)[:3]:
            if (growth := self.growth(n)) <= 2 * math.ceil(forms.ODD / n):
                longer = forms.long_axis(n)
                variations += [longer, *(_combined([axis, longer], longer.label) for axis in axes)]
                reduced += [n] if growth <= 1 else []
        for dtype in dtypes:
            self.accepted("shapes", variations, forms.retyped(dtype, self.start))
        if "float32" in dtypes:
            longest = map(forms.longest_axis, reduced[:1])
            self.accepted("shapes", longest, forms.retyped("float32", self.start))

    def growth(self, n: int) -> float:
        """By what factor the results grow when the axes of this size get an odd length."""
        odd = guess("odd lengths", forms.with_size, n, forms.ODD)
        records = self.attempt("shapes", odd, self.start), self.attempt("dtypes", _SAME, self.start)
        sizes = [sum(x.size for x in record.runs[1].outputs.values()) for record in records if record]
        return sizes[0] / max(sizes[1], 1) if len(sizes) == 2 else math.inf

    def combinations(
        self,
        options: list[list[Variation]],
        shapes: list[Variation],
        gradients: list[Variation],
        values: list[Variation],
        dtypes: list[str],
    ) -> None:
        """Some faults need several things at once, such as a stride, a length and `ceil_mode`."""
        rng = np.random.default_rng(self.seed)
        wider = [_in_dtype(dtype) for dtype in dtypes[1:] if dtype == "float64"]
        others = [_in_dtype(dtype) for dtype in dtypes[1:]]
        often = min(0.6, 3 / max(sum(map(bool, options)), 1))  # too many changes at once are seldom valid
        plain = [v for group in options for v in group if v not in self.differing]
        workaround = plain[:1] if self.accepted("dtypes", [_SAME]) and _SAME in self.differing else []
        count = _COMBINATIONS_FOR_EACH_OPTION * (2 + sum(map(len, options)))
        for _ in range(min(count, _MOST_COMBINATIONS)):
            last = [(wider, 0.3), (values, 1.0)] if rng.random() < 0.3 else [(others, 0.35)]
            chances = [(shapes, 0.3), *((x, often) for x in options), (shapes, 0.4), (gradients, 0.25), *last]
            parts = [x[rng.integers(len(x))] for x, chance in chances if x and rng.random() < chance]
            if rng.random() > _WITH_KNOWN_FAULTS:
                clean = [part for part in parts if part not in self.differing]
                parts = [*workaround, *(parts if _SAME in self.differing else clean)]
            if len(parts) > 1:
                self.attempt("combinations", _combined(parts), self.start)


def _has_other_values(record: Record) -> bool:
    return any(difference.count and difference.cause != SHARED for difference in record.differences)


def _in_dtype(dtype: str) -> Variation:
    return guess(dtype, forms.retyped, dtype)


def _combined(variations: Sequence[Variation], label: str = "") -> Variation:
    def apply(case: Case) -> Case:
        for variation in variations:
            case = variation.apply(case)
        return case

    return Variation(label, apply, Trust.GUESS, variations[-1].value if label else None)


_SAME = Variation("", lambda case: case)

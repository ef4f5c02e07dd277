"""The order in which a probe tries things: the cheap and the likely first.

What is tried depends on the seed and on which calls the sides accept, and never on the clock.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.keys import OUT
from opdiff.ops.binding import bind
from opdiff.search.probe import forms, lengths
from opdiff.search.probe.documentation import Documentation
from opdiff.search.probe.options import axis_pairs, option_variations, written_result
from opdiff.search.probe.subscripts import key_variations
from opdiff.search.probe.values import value_variations
from opdiff.search.probe.variation import Trust, Variation
from opdiff.shrink import editing
from opdiff.shrink.symptom import SHARED
from opdiff.shrink.validity import is_elementwise

_WITH_SPECIAL_VALUES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "complex64")
_WITH_SCALARS = ("int64", "uint8", "float16", "float64")
_FOR_EACH_MODE = ("halves and ties", "zeros", "NaN", "empty batches")
_MIXES_FOR_EACH_OPTION, _MOST_MIXES = 10, 250
_WITH_KNOWN_FAULTS = 0.25  # the share of mixes that don't avoid what is known to differ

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
        kinds = [v.label for v in self.accepted("dtypes", map(_as, forms.dtypes_for(self.start)))]
        if kinds and forms.main_dtype(self.start) != kinds[0]:  # the line's own dtype has no kernel
            self.start = forms.retyped(kinds[0], self.start)
        values = self.values(kinds[0], thorough=True) if kinds else []
        shapes = self.accepted("shapes", forms.shape_variations(self.start))
        options = self.options(kinds, shapes)
        self.modes_at_edges(options, [*values, *shapes])
        options["promotion"] = self.promotions(kinds)
        gradients = self.accepted("gradients", forms.gradient_variations(self.start))
        self.accepted("options", key_variations(self.start))
        if record := self.attempt("dtypes", _SAME, self.start):
            self.accepted("options", written_result(record.runs[1].array(OUT), self.documentation))
        for dtype in kinds[1:]:
            if dtype in _WITH_SPECIAL_VALUES:
                self.values(dtype, thorough=False)
        self.long_sums([dtype for dtype in lengths.DTYPES if dtype in kinds], options)
        self.mixes([*options.values()], shapes, gradients, values, kinds)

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

    def options(self, kinds: list[str], shapes: list[Variation]) -> Options:
        """For each parameter, the values that suit the call."""
        offered = option_variations(self.start, self.documentation)
        suited = {name: self.accepted("options", values) for name, values in offered.items()}
        forms_of_data = [*forms.for_modes(self.start), *(x for x in shapes if x.label == forms.RANKS)]
        for name, values in offered.items():  # some go only with another argument, or another shape
            others = [*forms_of_data, *(v for other in suited if other != name for v in suited[other][:2])]
            for value in (v for v in values if v not in suited[name] and v.is_word):
                together = (_together([other, value], value.label) for other in others[:14])
                found = next((v for v in together if self.attempt("options", v, self.start)), None)
                suited[name] += [found] if found else []
        suited["axes"] = self.accepted("options", axis_pairs(self.start))
        fractions = [v for values in suited.values() for v in values if "." in v.label]
        for dtype in (dtype for dtype in kinds[1:] if dtype in ("float64", "int64")):  # these show a cast
            self.accepted("options", fractions, forms.retyped(dtype, self.start))
        words = [v for values in suited.values() for v in values if v.is_word]
        for dtype in (dtype for dtype in kinds[1:] if dtype in ("complex64", "int64")):  # other kernels
            self.accepted("options", words, forms.retyped(dtype, self.start))
        return suited

    def modes_at_edges(self, options: Options, edges: list[Variation]) -> None:
        """A mode or a flag is often another kernel, with its own way at ties, zeros, NaN and empty batches."""
        firsts = {v.label: v for v in reversed(edges) if v.label in _FOR_EACH_MODE}
        words = [v for group in options.values() for v in group if v.is_word]
        self.accepted("combinations", map(_together, itertools.product(words, firsts.values())))

    def promotions(self, kinds: list[str]) -> list[Variation]:
        for dtype in _WITH_SCALARS if kinds else ():  # a scalar may find a kernel where a tensor finds none
            self.accepted("dtypes", forms.scalar_operands(case := forms.retyped(dtype, self.start)), case)
        return self.accepted("dtypes", [*forms.mixed_dtypes(self.start), *forms.scalar_operands(self.start)])

    def long_sums(self, kinds: list[str], options: Options) -> None:
        variations = list(lengths.long_broadcasts(self.start))
        axes = [v for name in options if editing.is_axis(name) for v in options[name][:2]]
        reduced = []
        for n in () if is_elementwise(bind(self.start)) else forms.sizes_of(self.start)[:3]:
            if (growth := self.growth(n)) <= 2 * math.ceil(forms.ODD / n):
                longer = lengths.long_axis(n)
                variations += [longer, *(_together([axis, longer], longer.label) for axis in axes)]
                reduced += [n] if growth <= 1 else []
        for dtype in kinds:
            self.accepted("shapes", variations, forms.retyped(dtype, self.start))
        if "float32" in kinds:
            self.accepted(
                "shapes", map(lengths.longest_axis, reduced[:1]), forms.retyped("float32", self.start)
            )

    def growth(self, n: int) -> float:
        """By what factor the results grow when the axes of this size get an odd length."""
        odd = Variation("odd lengths", partial(forms.with_size, n, forms.ODD), Trust.GUESS)
        records = self.attempt("shapes", odd, self.start), self.attempt("dtypes", _SAME, self.start)
        sizes = [sum(x.size for x in record.runs[1].outputs.values()) for record in records if record]
        return sizes[0] / max(sizes[1], 1) if len(sizes) == 2 else math.inf

    def mixes(
        self,
        options: list[list[Variation]],
        shapes: list[Variation],
        gradients: list[Variation],
        values: list[Variation],
        kinds: list[str],
    ) -> None:
        """Some faults need several things at once, such as a stride, a length and `ceil_mode`."""
        rng = np.random.default_rng(self.seed)
        wider = [_as(dtype) for dtype in kinds[1:] if dtype == "float64"]
        others = [_as(dtype) for dtype in kinds[1:]]
        often = min(0.6, 3 / max(sum(map(bool, options)), 1))  # too many changes at once are seldom valid
        plain = [v for group in options for v in group if v not in self.differing]
        cure = plain[:1] if self.accepted("dtypes", [_SAME]) and _SAME in self.differing else []
        for _ in range(min(_MIXES_FOR_EACH_OPTION * (2 + sum(map(len, options))), _MOST_MIXES)):
            last = [(wider, 0.3), (values, 1.0)] if rng.random() < 0.3 else [(others, 0.35)]
            chances = [(shapes, 0.3), *((x, often) for x in options), (shapes, 0.4), (gradients, 0.25), *last]
            parts = [x[rng.integers(len(x))] for x, chance in chances if x and rng.random() < chance]
            if rng.random() > _WITH_KNOWN_FAULTS:
                clean = [part for part in parts if part not in self.differing]
                parts = [*cure, *(parts if _SAME in self.differing else clean)]
            if len(parts) > 1:
                self.attempt("combinations", _together(parts), self.start)


def _has_other_values(record: Record) -> bool:
    return any(difference.count and difference.cause != SHARED for difference in record.differences)


def _as(dtype: str) -> Variation:
    return Variation(dtype, partial(forms.retyped, dtype), Trust.GUESS)


def _together(variations: Sequence[Variation], label: str = "") -> Variation:
    def apply(case: Case) -> Case:
        for variation in variations:
            case = variation.apply(case)
        return case

    return Variation(label, apply, Trust.GUESS, bool(label) and variations[-1].is_word)


_SAME = Variation("", lambda case: case)

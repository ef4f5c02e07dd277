"""Vary a call in search of differences: the cheap and the likely first.

What is tried depends on the seed and on which calls the sides accept. The clock only stops it early.
"""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError, OutOfTime
from opdiff.judge.findings import SIDES
from opdiff.ops.binding import bind
from opdiff.ops.for_torch import entry_for
from opdiff.ops.table import find, suggestion
from opdiff.search.probe import distinct, forms, options
from opdiff.search.probe.forms import Trust, Variation
from opdiff.search.probe.values import value_variations
from opdiff.shrink import editing, scale, shrinker, symptom, validity

Progress = Callable[[str, int], None]
"""Told what the probe is doing, and how many findings it has, before each step."""

BUDGET = 60.0
TIMEOUT = 10.0  # for one run: the calls are small
_LONG_TIMEOUT = 3.0  # a long axis may be merely slow, which is no finding
_MEMORY = 1 << 30  # a guessed argument may ask for a huge result
_SEARCH_SHARE = 0.7  # of the budget; the rest is kept for shrinking
_LARGEST_START = 2_000  # elements
_WITH_SPECIAL_VALUES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "complex64")
_WITH_SCALARS = ("int64", "uint8", "float16", "float64")
_FOR_EACH_MODE = ("halves and ties", "zeros", "NaN", "empty batches")
_COMBINATIONS_FOR_EACH_OPTION, _MOST_COMBINATIONS = 10, 250
_WITH_KNOWN_FAULTS = 0.25  # the share of combinations that don't avoid what is known to differ

_SAME = Variation("", [], Trust.VALID)

Variations = list[Variation]
Suited = dict[str, Variations]
"""For each parameter, the values that suit the call."""


@dataclass
class Tried:
    """One group of calls: `dtypes`, `values`, `options`, `shapes`, `gradients` or `combinations`."""

    calls: int = 0
    compared: int = 0
    labels: dict[str, bool] = field(default_factory=dict)
    """Each thing that was tried, and whether both sides ever computed it."""


def starting_case(api_or_line: str | Case) -> Case:
    """The user's call, or the table's example for a bare name."""
    if isinstance(api_or_line, Case):
        return api_or_line
    if not isinstance(api_or_line, str):
        kind = type(api_or_line).__name__
        raise OpdiffError(f'give a name such as "paddle.logit", or a line, not a {kind}')
    if "(" in (api := api_or_line.strip()):
        return Case.parse(api)
    if (op := find(api) or entry_for(api)) is None:
        hint = f"Did you mean {meant}?" if (meant := suggestion(api)) else "Give a whole line to start from."
        raise OpdiffError(f"the table has no entry for {api!r}. {hint}")
    return Case.parse(op.example_line(api))


class Search:
    """One probe. Wherever `run` stops, the attributes hold what was tried and found until then."""

    def __init__(self, api_or_line: str | Case, settings: Settings, budget: float) -> None:
        shrinker.check_budget(budget)
        self.case, self.budget = starting_case(api_or_line), budget
        self.settings = replace(settings, standard=replace(settings.standard, audit=True))
        self.start: Record | None = None
        self.tried: dict[str, Tried] = {}
        self.complete = False
        self.examples = distinct.Examples(self._examine)
        self._valid = self._base = self.case
        """A small call that is known to be valid; and that call in a dtype with a kernel, which is varied."""
        self._deadline = math.inf
        self._records: dict[Case, Record] = {}
        self._counted: set[Case] = set()
        self._differing: set[Variation] = set()
        """Those that give other values by themselves, and would hide a second fault."""

    def run(self, progress: Progress) -> None:
        self._report = lambda doing: progress(doing, len(self.examples))
        self._report("starting")
        self.start = examine(self.case, replace(self.settings, confirm=False))
        self.settings = replace(self.start.settings, confirm=True)  # with the default sides for this call
        self.case = self.start.case or self.case  # with the names of its parameters
        self._deadline = time.monotonic() + self.budget  # once the sides have started
        self.examples.dtype = forms.main_dtype(self.case)
        if is_varied := not self.start.is_random and self.start.verdict != "no-twin":
            self.examples.documentation = options.Documentation.of(self.case, self.settings)
        is_finished = False
        with contextlib.suppress(OutOfTime):
            self.examples.collect(self.start)
            if is_varied:
                self._valid = self._base = self._small()
                self._vary()
            is_finished = True
        self.examples.shrink(self.settings, self._deadline, self._report)
        self._records.clear()
        self.complete = is_finished and time.monotonic() < self._deadline

    def _small(self) -> Case:
        """A recorded call is often too large to run hundreds of times."""
        if max((x.size for x in self.case.tensors), default=0) <= 2 * _LARGEST_START:
            return self.case
        standard = replace(self.settings.standard, audit=False, diagnose=False)
        quick = replace(self.settings, confirm=False, standard=standard)
        smaller = scale.scaled_down(self.case, _LARGEST_START)
        return next((case for case in smaller if is_compared(examine(case, quick))), self.case)

    def _vary(self) -> None:
        dtypes = [x for x in forms.dtypes_for(self._base) if self._accepted("dtypes", [_in_dtype(x)])]
        if dtypes and forms.main_dtype(self._base) != dtypes[0]:  # the line's own dtype has no kernel
            self._base = forms.retyped(dtypes[0], self._base)
        values = self._values(dtypes[0], thorough=True) if dtypes else []
        shapes = self._accepted("shapes", forms.shape_variations(self._base))
        suited = self._options(dtypes, shapes)
        self._modes_at_edges(suited, [*values, *shapes])
        suited["promotion"] = self._promotions(dtypes)
        gradients = self._accepted("gradients", forms.gradient_variations(self._base))
        self._accepted("options", options.key_variations(self._base))
        if record := self._attempt("dtypes", _SAME):
            written = options.written_result(record.runs[1].array("out"), self.examples.documentation)
            self._accepted("options", written)
        for dtype in dtypes[1:]:
            if dtype in _WITH_SPECIAL_VALUES:
                self._values(dtype, thorough=False)
        self._long_sums([dtype for dtype in forms.LONG_DTYPES if dtype in dtypes], suited)
        self._combinations(suited, shapes, gradients, values, dtypes)

    def _accepted(self, group: str, variations: Iterable[Variation], dtype: str | None = None) -> Variations:
        """Try each on the call, or on the call in this dtype. Returns those that both sides computed."""
        case = forms.retyped(dtype, self._base) if dtype else self._base
        records = {v: self._attempt(group, v, case) for v in variations}
        if case == self._base:
            self._differing |= {v for v, record in records.items() if record and _has_other_values(record)}
        return [variation for variation, record in records.items() if record]

    def _values(self, dtype: str, *, thorough: bool) -> Variations:
        case = forms.retyped(dtype, self._base)
        variations = value_variations(case, dtype, self.settings.seed, thorough=thorough)
        return self._accepted("values", variations, dtype)

    def _options(self, dtypes: list[str], shapes: Variations) -> Suited:
        offered = options.option_variations(self._base, self.examples.documentation)
        suited = {name: self._accepted("options", values) for name, values in offered.items()}
        forms_of_data = [*forms.for_modes(self._base), *(x for x in shapes if x.label == forms.RANKS)]
        for name, values in offered.items():  # some go only with another argument, or another shape
            others = [*forms_of_data, *(v for other in suited if other != name for v in suited[other][:2])]
            for value in (v for v in values if v not in suited[name] and v.is_mode):
                combined = (_combined([other, value], value.label) for other in others[:14])
                found = next((v for v in combined if self._attempt("options", v)), None)
                suited[name] += [found] if found else []
        suited["axes"] = self._accepted("options", options.axis_pairs(self._base))
        accepted = [v for values in suited.values() for v in values]
        fractions = [v for v in accepted if isinstance(v.value, float) and math.isfinite(v.value)]
        for dtype in (dtype for dtype in dtypes[1:] if dtype in ("float64", "int64")):  # these show a cast
            self._accepted("options", fractions, dtype)
        modes = [v for v in accepted if v.is_mode]
        for dtype in (dtype for dtype in dtypes[1:] if dtype in ("complex64", "int64")):  # other kernels
            self._accepted("options", modes, dtype)
        return suited

    def _modes_at_edges(self, suited: Suited, edges: Variations) -> None:
        """A mode or a flag is often another kernel, which may differ at ties, zeros, NaN and empty batches."""
        firsts = {v.label: v for v in reversed(edges) if v.label in _FOR_EACH_MODE}
        modes = [v for group in suited.values() for v in group if v.is_mode]
        self._accepted("combinations", map(_combined, itertools.product(modes, firsts.values())))

    def _promotions(self, dtypes: list[str]) -> Variations:
        for dtype in _WITH_SCALARS if dtypes else ():  # a scalar may find a kernel where a tensor finds none
            self._accepted("dtypes", forms.scalar_operands(forms.retyped(dtype, self._base)), dtype)
        return self._accepted("dtypes", [*forms.mixed_dtypes(self._base), *forms.scalar_operands(self._base)])

    def _long_sums(self, dtypes: list[str], suited: Suited) -> None:
        variations = list(forms.long_broadcasts(self._base))
        axes = [v for name in suited if editing.is_axis(name) for v in suited[name][:2]]
        reduced = []
        for n in () if validity.is_elementwise(bind(self._base)) else forms.sizes_of(self._base)[:3]:
            if (growth := self._growth(n)) <= 2 * math.ceil(forms.ODD / n):
                longer = Variation("long reductions", [partial(forms.long_axis, n)])
                variations += [longer, *(_combined([axis, longer], longer.label) for axis in axes)]
                reduced += [n] if growth <= 1 else []
        for dtype in dtypes:
            self._accepted("shapes", variations, dtype)
        for n in reduced[:1] if "float32" in dtypes else ():
            longest = Variation("millions of elements", [partial(forms.longest_axis, n)])
            self._accepted("shapes", [longest], "float32")

    def _growth(self, n: int) -> float:
        """By what factor the results grow when the axes of this size get an odd length."""
        odd = Variation("odd lengths", forms.resize({n: forms.ODD}))
        records = self._attempt("shapes", odd), self._attempt("dtypes", _SAME)
        sizes = [sum(x.size for x in record.runs[1].outputs.values()) for record in records if record]
        return sizes[0] / max(sizes[1], 1) if len(sizes) == 2 else math.inf

    def _combinations(
        self, suited: Suited, shapes: Variations, gradients: Variations, values: Variations, dtypes: list[str]
    ) -> None:
        """Some faults need several things at once, such as a stride, a length and `ceil_mode`."""
        rng, groups = np.random.default_rng(self.settings.seed), suited.values()
        wider = [_in_dtype(dtype) for dtype in dtypes[1:] if dtype == "float64"]
        others = [_in_dtype(dtype) for dtype in dtypes[1:]]
        often = min(0.6, 3 / max(sum(map(bool, groups)), 1))  # too many changes at once are seldom valid
        plain = [v for group in groups for v in group if v not in self._differing]
        workaround = plain[:1] if self._accepted("dtypes", [_SAME]) and _SAME in self._differing else []
        count = _COMBINATIONS_FOR_EACH_OPTION * (2 + sum(map(len, groups)))
        for _ in range(min(count, _MOST_COMBINATIONS)):
            last = [(wider, 0.3), (values, 1.0)] if rng.random() < 0.3 else [(others, 0.35)]
            chances = [(shapes, 0.3), *((x, often) for x in groups), (shapes, 0.4), (gradients, 0.25), *last]
            parts = [x[rng.integers(len(x))] for x, chance in chances if x and rng.random() < chance]
            if rng.random() > _WITH_KNOWN_FAULTS:
                clean = [part for part in parts if part not in self._differing]
                parts = [*workaround, *(parts if _SAME in self._differing else clean)]
            if len(parts) > 1:
                self._attempt("combinations", _combined(parts))

    def _attempt(self, group: str, variation: Variation, case: Case | None = None) -> Record | None:
        """Try the varied call. Returns its record if both sides computed it."""
        if self._deadline - time.monotonic() < (1 - _SEARCH_SHARE) * self.budget:
            raise OutOfTime
        is_audited = group == "values" and case == self._base  # only the call's own dtype
        try:
            case = variation.apply(case or self._base)
            inputs = validity.drawn(case, self.settings.seed)
        except validity.Unsuitable:
            return None
        if not validity.could_occur(case, self._valid, has_twin=bool(self.start and self.start.twin)):
            return None
        tried = self.tried.setdefault(group, Tried())
        self._report(f"{group}: {variation.label}".rstrip(": "))
        has_truth = all(np.isfinite(x).all() for x in inputs.values())
        record = self._examine(case, audit=is_audited and has_truth)
        compared = is_compared(record)
        if _is_valid(record, variation.trust):
            self.examples.collect(record)
        if case not in self._counted:
            self._counted.add(case)
            tried.calls += 1
            tried.compared += compared
        if variation.label:
            tried.labels[variation.label] = tried.labels.get(variation.label) or compared
        return record if compared else None

    def _examine(self, case: Case, *, audit: bool = False) -> Record:
        if case not in self._records:
            settings = replace(
                self.settings,
                confirm=False,
                deadline=self._deadline + shrinker.GRACE,
                standard=replace(self.settings.standard, audit=audit),
                memory=min(self.settings.memory, _MEMORY),
                timeout=min(self.settings.timeout, _LONG_TIMEOUT if forms.is_long(case) else math.inf),
            )
            self._records[case] = examine(case, settings)
        return self._records[case]


def is_compared(record: Record) -> bool:
    return record.verdict in ("match", "differs") and not any(run.failure for run in record.runs)


def _has_other_values(record: Record) -> bool:
    return any(difference.count and difference.cause != symptom.SHARED for difference in record.differences)


def _in_dtype(dtype: str) -> Variation:
    return Variation(dtype, [partial(forms.retyped, dtype)])


def _combined(parts: Sequence[Variation], label: str = "") -> Variation:
    return Variation(label, [part.apply for part in parts], value=parts[-1].value if label else None)


def _is_valid(record: Record, trust: Trust) -> bool:
    """Whether the call is known to be valid, or has shown itself to be."""
    failures = [run.failure for run in record.runs]
    if trust == Trust.VALID or not any(failures):
        return True
    if all(failures):
        return False
    side = 0 if failures[0] else 1
    if record.verdict == "timeout":
        arrays = [*record.inputs.values(), *record.runs[1 - side].outputs.values()]
        return all(x.size < forms.SHORTEST for x in arrays)
    if record.verdict == "crash":
        return record.case is not None and not validity.has_unchecked_indices(bind(record.case))
    is_twin = record.twin is not None and record.settings.sides[side].framework == "torch"
    is_documented = any(difference.right == SIDES[1 - side] for difference in record.differences)
    return (trust == Trust.LIKELY or is_documented) and not is_twin

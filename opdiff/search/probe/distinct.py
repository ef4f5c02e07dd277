"""Keep and shrink one example of each fault. A fault shows with many values, and is reported once."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import explained
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.search.probe import forms, options
from opdiff.shrink.editing import as_upstream, period, with_fields, with_values
from opdiff.shrink.faults import SymptomKey, belongs_to
from opdiff.shrink.shrink import shrink
from opdiff.shrink.symptom import SHARED, Inputs, Symptom, input_class, seriousness, symptoms, worst_index
from opdiff.shrink.validity import free_inputs, is_elementwise

_UNCLEAR = ("undecided", "neither")
_SHRINK_ATTEMPTS = 40  # for each finding. A count, unlike a time, gives the same result on any machine.
_EXAMPLES = 2  # of each finding, in case the first was caused by leftover memory


@dataclass(frozen=True, eq=False)
class Counterexample:
    """A call that shows a symptom, and how much a maintainer is likely to care about it."""

    symptom: Symptom
    record: Record
    undocumented: tuple[str, str] | None = None
    """A parameter and its dtype, if the operator's documentation lists others."""
    also: tuple[Symptom, ...] = ()
    """What the same fault does to other results, or under other causes."""

    @cached_property
    def needs(self) -> Inputs:
        upstream = self.record.case.upstream if self.record.case else None
        return input_class([*self.record.inputs.values(), np.array(upstream or [1])])

    @property
    def is_extreme(self) -> bool:
        """Whether it is only worth a line at the end."""
        return self.needs == "extreme" and not self.symptom.is_fatal

    @property
    def rank(self) -> tuple[int, ...]:
        """A key to sort by."""
        is_no_fault, kind = seriousness(self.symptom)
        standing = not self.symptom.is_fatal, self.is_extreme, is_no_fault, bool(self.undocumented)
        return *standing, get_args(Inputs).index(self.needs), kind, self.symptom.right in _UNCLEAR


def key_of(symptom: Symptom, record: Record) -> SymptomKey:
    """Integer, real and complex kernels are separate code, so the same cause in each is a separate fault."""
    dtype = (record.case and forms.main_dtype(record.case)) or ""
    family = "complex" if dtype in dtypes.COMPLEX else "real" if dtypes.is_inexact(dtype) else "integer"
    is_about_values = symptom.difference is not None and symptom.difference.count > 0
    return SymptomKey(f"{family if is_about_values else ''} {symptom.failures}", symptom.place, symptom.kind)


class Examples:
    """The best examples of each symptom so far. `examine` runs the simpler calls that narrow one down."""

    def __init__(self, examine: Callable[[Case], Record]) -> None:
        self.examine = examine
        self.documentation = options.Documentation()
        self.dtype: str | None = None
        """That of the call which the probe started from."""
        self._calls: defaultdict[Case | None, dict[SymptomKey, str]] = defaultdict(dict)
        self._collecting: list[Record] = []
        self._pending: dict[tuple[SymptomKey, str], list[Counterexample]] = {}
        self._shrunk: list[Counterexample] = []

    def __len__(self) -> int:
        return len(self._pending) + len(self._shrunk)

    def distinct(self) -> list[Counterexample]:
        """One for each fault, the most important first. After an interrupt, some are not shrunk."""
        kept: list[Counterexample] = []
        waiting = [examples[0] for examples in self._pending.values()]
        for example in sorted([*self._shrunk, *waiting], key=lambda example: example.rank):
            if not any(self._makes_redundant(reported, example) for reported in kept):
                kept.append(example)
        own = {(x.symptom.kind, x.symptom.place) for x in kept}
        return [_reported(example, own) for example in kept]

    def collect(self, record: Record) -> None:
        """Keep the call if it is among the best examples of a symptom."""
        is_cycle = record in self._collecting  # the simpler cases led back to this one, so keep it
        self._collecting.append(record)
        for symptom in symptoms(record):
            key, example = key_of(symptom, record), self._example(symptom, record)
            self._calls[record.case][key] = "undecided" if symptom.right in _UNCLEAR else symptom.right
            known = self._pending.get((key, symptom.right), [])
            better = sum(x.rank <= example.rank for x in known)
            if better >= _EXAMPLES or any(x.record is record for x in known):
                continue
            if is_cycle or not (self._is_repeat(symptom, record) or self._shows_alone(symptom, record)):
                known = [*self._pending.get((key, symptom.right), []), example]  # it may have grown
                self._pending[key, symptom.right] = sorted(known, key=lambda x: x.rank)[:_EXAMPLES]
        self._collecting.pop()

    def shrink(self, settings: Settings, deadline: float, report: Callable[[str], None]) -> None:
        """Of each symptom's examples, the first that fresh workers repeat is kept."""
        for key, examples in sorted(self._pending.items(), key=lambda item: item[1][0].rank):
            seconds = max((deadline - time.monotonic()) / math.sqrt(len(self._pending)), 1e-3)
            is_redundant = any(self._makes_redundant(x, examples[0]) for x in self._shrunk)
            for example in () if is_redundant else examples:
                symptom, record = example.symptom, replace(example.record, settings=settings)
                report(f"shrinking {symptom.where}: {symptom.kind}")
                small = shrink(record, seconds, symptom=symptom, attempts=_SHRINK_ATTEMPTS)
                if small is not record or symptom.kind == "error":
                    self._shrunk.append(self._example(symptom, small))
                    break
            del self._pending[key]

    def _example(self, symptom: Symptom, record: Record) -> Counterexample:
        assert record.case is not None
        return Counterexample(symptom, record, self.documentation.undocumented(record.case))

    def _makes_redundant(self, reported: Counterexample, other: Counterexample) -> bool:
        """Whether a reader of the first finding learns nothing from the second."""
        a, b = reported.symptom, other.symptom
        is_same_place = a.place == b.place and a.failures == b.failures
        if is_same_place and b.right in _UNCLEAR and b.kind in (a.kind, "unexplained"):
            return True  # an example that the experiments left unclear is likely the same fault
        key, record = key_of(b, other.record), reported.record
        if not any(key_of(x, record) == key and x.right == b.right for x in symptoms(record)):
            return False
        is_shared = b.kind == SHARED and a.where == b.where
        return is_shared or belongs_to(key, [key_of(a, record)], self._calls.values())

    def _shows_alone(self, symptom: Symptom, record: Record) -> bool:
        """Many special values in one call hide the cause, so its elements are judged one at a time."""
        shows = False
        for case in _isolated(record, symptom):
            self.collect(single := self.examine(case))
            shows |= bool(_masks(single, symptom.where))
            if symptom.kept_in(single):
                break
        return shows

    def _is_repeat(self, symptom: Symptom, record: Record) -> bool:
        """Whether these elements only repeat a simpler finding: the output's, or that of ordinary values."""
        mask = symptom.difference.mask if symptom.difference else None
        if mask is None or record.case is None or forms.is_long(record.case):
            return False
        case = forms.retyped(self.dtype, record.case) if self.dtype else record.case
        if (case := with_fields(replace(case, upstream=None), free_inputs(case), values=None)) == record.case:
            return False
        if _covers(_masks(ordinary := self.examine(case), symptom.where), mask):
            self.collect(ordinary)
            return True
        if not Key(symptom.where).is_gradient or _masks(ordinary, "out"):
            return False
        forward = _masks(record, "out")
        return _covers(forward, mask) or any(other.shape != mask.shape for other in forward)


def _isolated(record: Record, symptom: Symptom) -> Iterator[Case]:
    """For an elementwise call: the same call filled with one of its differing elements, the worst first."""
    case, difference = record.case, symptom.difference
    worst = worst_index(record, difference)
    if case is None or worst is None or not is_elementwise(bind(case)):
        return
    assert difference is not None and difference.mask is not None
    mask = difference.mask
    arrays = [*record.inputs.values(), *record.upstream.values()]
    if any(x.shape != mask.shape for x in arrays) or all(period(x.reshape(-1)).size == 1 for x in arrays):
        return
    first, last = map(tuple, np.argwhere(mask)[[0, -1]])
    for index in dict.fromkeys([worst, first, last]):
        values = {name: np.reshape(x[index], 1) for name, x in record.inputs.items()}
        upstream = next((as_upstream(g[index]) for g in record.upstream.values()), None)
        yield replace(with_values(case, values), upstream=upstream)


def _masks(record: Record, where: str) -> list[Array]:
    return [d.mask for d in record.differences if d.where == where and d.mask is not None]


def _covers(masks: list[Array], mask: Array) -> bool:
    alike = [other for other in masks if other.shape == mask.shape]
    return bool(alike) and bool(np.logical_or.reduce([~mask, *alike]).all())


def _reported(example: Counterexample, own: set[tuple[str, str]]) -> Counterexample:
    """Its own difference comes first. It names its other symptoms whose cause and place have no finding."""
    record = example.record
    if (kept := example.symptom.kept_in(record)) and (first := kept.difference):
        others = [difference for difference in record.differences if difference is not first]
        record = replace(record, differences=[first, *others], summary=first.summary)
    also = tuple(x for x in symptoms(record) if (x.kind, x.place) not in own)
    return replace(example, record=explained(record), also=also)

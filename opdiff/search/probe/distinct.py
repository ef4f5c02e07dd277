"""Which of a probe's findings are the same. One fault shows with many values, and is reported once."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.search.probe import forms
from opdiff.shrink.editing import as_upstream, period, with_fields, with_values
from opdiff.shrink.symptom import SHARED, Inputs, Symptom, input_class, seriousness, symptoms, worst_index
from opdiff.shrink.validity import free_inputs, is_elementwise

Calls = Mapping[Hashable, set[Case | None]]
"""By a symptom's identity: the calls that show it."""

_UNCLEAR = ("undecided", "neither")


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
    def is_fatal(self) -> bool:
        return self.symptom.kind in ("crash", "timeout")

    @property
    def is_extreme(self) -> bool:
        """Whether it is only worth a line at the end."""
        return self.needs == "extreme" and not self.is_fatal

    @property
    def rank(self) -> tuple[int, ...]:
        """A key to sort by."""
        is_no_fault, kind = seriousness(self.symptom)
        standing = not self.is_fatal, self.is_extreme, is_no_fault, bool(self.undocumented)
        return *standing, get_args(Inputs).index(self.needs), kind, self.symptom.right in _UNCLEAR


def identity(symptom: Symptom, record: Record) -> Hashable:
    """Integer, real and complex kernels are separate code, so the same cause in each is a separate fault."""
    dtype = (record.case and forms.main_dtype(record.case)) or ""
    family = "complex" if dtype in dtypes.COMPLEX else "real" if dtypes.is_inexact(dtype) else "integer"
    is_about_values = symptom.difference is not None and symptom.difference.count > 0
    return symptom.kind, symptom.place, symptom.right, symptom.failures, is_about_values and family


def makes_redundant(reported: Counterexample, other: Counterexample, calls: Calls) -> bool:
    """Whether a reader of the first finding learns nothing from the second."""
    a, b = reported.symptom, other.symptom
    is_same_place = a.place == b.place and a.failures == b.failures
    if is_same_place and b.right in _UNCLEAR and b.kind in (a.kind, "unexplained"):
        return True  # an example that the experiments left unclear is likely the same fault
    theirs = identity(b, other.record)
    if theirs not in (identity(x, reported.record) for x in symptoms(reported.record)):
        return False
    together = calls[theirs] & calls[identity(a, reported.record)]  # an always missing gradient is in all
    return (b.kind in (a.kind, SHARED) and a.where == b.where) or 2 * len(together) > len(calls[theirs])


def one_for_each_fault(examples: list[Counterexample], calls: Calls) -> list[Counterexample]:
    """Ranked. Each names the other symptoms of its call that get no finding of their own."""
    kept: list[Counterexample] = []
    for example in sorted(examples, key=lambda example: example.rank):
        if not any(makes_redundant(reported, example, calls) for reported in kept):
            kept.append(example)
    own = {(x.symptom.kind, x.symptom.place) for x in kept}
    return [
        replace(x, also=tuple(s for s in symptoms(x.record) if (s.kind, s.place) not in own)) for x in kept
    ]


def ordinary(case: Case, dtype: str | None) -> Case:
    """The same shapes and arguments, with drawn values of this dtype."""
    case = replace(forms.retyped(dtype, case) if dtype else case, upstream=None)
    return with_fields(case, free_inputs(case), values=None)


def isolated(record: Record, symptom: Symptom) -> Iterator[Case]:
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


def masks(record: Record, where: str) -> list[Array]:
    return [d.mask for d in record.differences if d.where == where and d.mask is not None]


def covers(masks: list[Array], mask: Array) -> bool:
    alike = [other for other in masks if other.shape == mask.shape]
    return bool(alike) and bool(np.logical_or.reduce([~mask, *alike]).all())


def with_symptom_first(example: Counterexample) -> Counterexample:
    """The call may differ in other ways too. The one that it is an example of comes first."""
    record = example.record
    first = next((x.difference for x in symptoms(record) if example.symptom.is_kept_by(x)), None)
    if first is None:
        return example
    others = [difference for difference in record.differences if difference is not first]
    return replace(example, record=replace(record, differences=[first, *others], summary=first.summary))

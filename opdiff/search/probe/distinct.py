"""Which of a probe's findings are one and the same. One fault shows under many values, and is told once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.search.probe import forms
from opdiff.search.probe.counterexample import UNCLEAR, Counterexample
from opdiff.search.probe.values import free_inputs
from opdiff.shrink.editing import tensors, with_tensors
from opdiff.shrink.shrinker import as_upstream, period
from opdiff.shrink.symptom import SHARED, Symptom, symptoms, worst_index
from opdiff.shrink.validity import is_elementwise

Calls = Mapping[Hashable, set[Case | None]]
"""By a symptom's identity: the calls that show it."""


def identity(symptom: Symptom, record: Record) -> Hashable:
    """Integer, real and complex kernels are separate code, so the same cause in each is a separate fault."""
    dtype = (record.case and forms.main_dtype(record.case)) or ""
    family = "complex" if dtype in dtypes.COMPLEX else "real" if dtypes.is_inexact(dtype) else "integer"
    is_about_values = symptom.difference is not None and symptom.difference.count > 0
    return symptom.kind, _parameter(symptom), symptom.right, symptom.failures, is_about_values and family


def _parameter(symptom: Symptom) -> str:
    """The tensors of a list are all alike, and so are the outputs, whose numbers shift with the flags."""
    return Key(symptom.where).whole


def tells(told: Counterexample, other: Counterexample, calls: Calls) -> bool:
    """Whether a reader of the first finding learns nothing from the second."""
    a, b = told.symptom, other.symptom
    is_same_place = _parameter(a) == _parameter(b) and a.failures == b.failures
    if is_same_place and b.right in UNCLEAR and b.kind in (a.kind, "unexplained"):
        return True  # an example that the experiments left unclear is likely a blurred copy
    if (theirs := identity(b, other.record)) not in (identity(x, told.record) for x in symptoms(told.record)):
        return False
    together = calls[theirs] & calls[identity(a, told.record)]  # a gradient that is always missing is in all
    return (b.kind in (a.kind, SHARED) and a.where == b.where) or 2 * len(together) > len(calls[theirs])


def one_for_each_fault(examples: list[Counterexample], calls: Calls) -> list[Counterexample]:
    """Ranked. Each names the other symptoms of its call that get no finding of their own."""
    kept: list[Counterexample] = []
    for example in sorted(examples, key=lambda example: example.rank):
        kept += [] if any(tells(told, example, calls) for told in kept) else [example]
    own = {(x.symptom.kind, _parameter(x.symptom)) for x in kept}
    return [
        replace(x, also=tuple(s for s in symptoms(x.record) if (s.kind, _parameter(s)) not in own))
        for x in kept
    ]


def ordinary(case: Case, dtype: str | None) -> Case:
    """The same shapes and arguments, with drawn values of this dtype."""
    case = replace(forms.retyped(dtype, case) if dtype else case, upstream=None)
    specs = tensors(case)
    return with_tensors(case, {name: replace(specs[name], values=None) for name in free_inputs(case)})


def isolated(record: Record, symptom: Symptom) -> Iterator[Case]:
    """For an elementwise call: the same call filled with one of its differing elements, the worst first."""
    case, difference = record.case, symptom.difference
    worst = worst_index(record, difference)
    if case is None or worst is None or not is_elementwise(bind(case)):
        return
    assert difference is not None and difference.mask is not None
    specs, mask = tensors(case), difference.mask
    arrays = [*record.inputs.values(), *record.upstream.values()]
    if any(x.shape != mask.shape for x in arrays) or all(period(x.reshape(-1)).size == 1 for x in arrays):
        return
    first, last = map(tuple, np.argwhere(mask)[[0, -1]])
    for index in dict.fromkeys([worst, first, last]):
        filled = {k: replace(x, values=np.reshape(record.inputs[k][index], 1)) for k, x in specs.items()}
        upstream = next((as_upstream(g[index]) for g in record.upstream.values()), None)
        yield replace(with_tensors(case, filled), upstream=upstream)


def masks(record: Record, where: str) -> list[Array]:
    return [d.mask for d in record.differences if d.where == where and d.mask is not None]


def covers(masks: list[Array], mask: Array) -> bool:
    alike = [other for other in masks if other.shape == mask.shape]
    return bool(alike) and bool(np.logical_or.reduce([~mask, *alike]).all())


def leading(example: Counterexample) -> Counterexample:
    """The call may differ in other ways too. The one that it is an example of comes first."""
    record = example.record
    first = next((x.difference for x in symptoms(record) if example.symptom.is_kept_by(x)), None)
    if first is None:
        return example
    others = [difference for difference in record.differences if difference is not first]
    return replace(example, record=replace(record, differences=[first, *others], summary=first.summary))

"""Reduce a call to the simplest one with the same symptom.

Simpler means, in this order: fewer elements, fewer axes, fewer arguments, rounder numbers. Every step
is run and judged again, since a result can depend on the length of a vector. A step counts only if
the same result differs for the same cause with the same side right, or the same side dies in the same
phase; and only if the inputs that were valid still are.
"""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError, OutOfTime
from opdiff.shrink import steps
from opdiff.shrink.editing import as_upstream, tensors, with_fields, with_values
from opdiff.shrink.shrinker import Shrinker
from opdiff.shrink.symptom import Symptom, symptoms

_LONGEST = 1000  # values that a line should carry for one tensor
_LARGE = 10_000  # elements; trying such a call at its full size is slow, so it is cut down first
GRACE = 15.0  # seconds past the budget, to finish judging a call. Only a slow kernel needs as many.
_GRACE_IF_LARGE = 2.0
_STEPS = (
    steps.simplify_upstream,
    steps.keep_one_element,
    steps.drop_arguments,
    steps.drop_list_items,
    steps.drop_attributes,
    steps.flatten,
    steps.shorten_axes,
    steps.drop_axes,
    steps.lower_integers,
    steps.simplify_values,
)


def shrink(
    record: Record, budget: float = 30.0, *, symptom: Symptom | None = None, attempts: float = math.inf
) -> Record:
    """The simplest case found within `budget` seconds. It keeps `symptom`, by default the most serious.

    A record with nothing wrong in it comes back as it is.
    """
    check_budget(budget)
    record.settings.require_live()
    symptom = symptom or next(iter(symptoms(record)), None)
    if symptom is None or symptom.kind == "error" or record.case is None:
        return record
    shrinker = Shrinker(record, symptom, budget, attempts)
    with contextlib.suppress(OutOfTime):
        if _is_large(record):
            steps.keep_one_element(shrinker)
            steps.shorten_axes(shrinker)
        before = None
        while before is not shrinker.record:
            before = shrinker.record
            for step in _STEPS:
                step(shrinker)
    if symptom.kind == "timeout":  # to repeat it would cost as much again
        return replace(shrinker.record, settings=record.settings)
    for candidate in reversed(shrinker.accepted):  # a fault that reads leftover memory can come and go
        grace = _GRACE_IF_LARGE if _is_large(candidate) else GRACE
        deadline = max(shrinker.deadline, time.monotonic() + grace)
        for case in _reproducers(candidate):
            try:
                final = examine(case, replace(record.settings, deadline=deadline))
            except OutOfTime:
                final = candidate
            if symptom.kept_in(final):
                scaled = [note for note in record.notes if note.kind == "scaled" and note not in final.notes]
                return replace(final, settings=record.settings, notes=[*final.notes, *scaled])
    return record


def _is_large(record: Record) -> bool:
    return any(x.size > _LARGE for x in (*record.inputs.values(), *record.runs[1].outputs.values()))


def check_budget(budget: float) -> None:
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise OpdiffError(f"the budget must be a positive number of seconds, not {budget!r}")


def _reproducers(record: Record) -> Iterator[Case]:
    """Lines that should give this record again, the best first: short, and needing no seed."""
    assert record.case is not None
    case = with_values(record.case, record.inputs)
    long = [name for name, x in tensors(case).items() if x.values is not None and x.values.size > _LONGEST]
    upstream = next(iter(record.upstream.values()), None)
    has_gradient = any(dtypes.is_inexact(x.dtype) for x in case.tensors)
    for variant in dict.fromkeys([with_fields(case, long, values=None), case]):
        if case.upstream is None and has_gradient and upstream is not None and 0 < upstream.size <= _LONGEST:
            yield replace(variant, upstream=as_upstream(upstream))
        yield variant

"""The state of a shrink: the simplest case so far, and the test that a simpler one has to pass."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.dtypes import Array, number_text
from opdiff.errors import OutOfTime
from opdiff.ops.binding import bind
from opdiff.shrink.backward import could_occur
from opdiff.shrink.editing import tensors, with_tensors
from opdiff.shrink.symptom import SHARED, Symptom, symptoms, worst_index
from opdiff.shrink.validity import Unsuitable, drawn, is_elementwise, is_opaque, out_of_range

_LEAST_TIMEOUT = 5.0


class Shrinker:
    case: Case
    """The simplest so far. It spells out its values, but for those that a recipe must draw anew."""
    record: Record
    focus: tuple[int, ...] | None
    """Where in its result the difference shows best."""

    def __init__(self, record: Record, symptom: Symptom, budget: float, attempts: float) -> None:
        assert record.case is not None
        self.symptom, self.deadline, self.attempts = symptom, time.monotonic() + budget, attempts
        standard = replace(record.settings.standard, audit=symptom.kind == SHARED)
        self.settings = replace(record.settings, confirm=False, standard=standard, deadline=self.deadline)
        self.exempt = out_of_range(bind(record.case), record.inputs)  # the user's own, and maybe the point
        self.start = record.case
        self.accepted: list[Record] = []
        self.seen: set[int] = set()
        self.was_refused = False
        """Whether the last attempt was no valid call, so that other values won't help."""
        self._accept(record, symptom)

    def attempt(self, case: Case) -> bool:
        """Move to this case if it has the same symptom."""
        self.was_refused = False
        if (key := hash(case)) in self.seen:
            return False
        self.seen.add(key)
        if not could_occur(case, self.start, has_twin=bool(self.record.twin)):
            self.was_refused = True
            return False
        left = self.deadline - time.monotonic()
        if self.attempts < 1 or left <= (self.settings.timeout if self.symptom.kind == "timeout" else 0):
            raise OutOfTime
        self.attempts -= 1
        timeout = min(self.settings.timeout, max(left, _LEAST_TIMEOUT))
        try:
            record = examine(self._within_range(case), replace(self.settings, timeout=timeout))
        except Unsuitable:
            self.was_refused = True
            return False
        if kept := self.kept_in(record):
            self._accept(record, kept)
        else:
            self.was_refused = not record.checked and not any(self.symptom.failures)
        return kept is not None

    def first(self, cases: Iterable[Case]) -> bool:
        """Move to the first of these that has the same symptom."""
        return any(self.attempt(case) for case in cases)

    def kept_in(self, record: Record) -> Symptom | None:
        return next(filter(self.symptom.is_kept_by, symptoms(record)), None)

    @property
    def result_shape(self) -> tuple[int, ...]:
        arrays = [run.array(self.symptom.where) for run in self.record.runs]
        return next((array.shape for array in arrays if array is not None), ())

    def _accept(self, record: Record, symptom: Symptom) -> None:
        assert record.case is not None
        binding = bind(record.case)
        fixed = [name for name in binding.inputs if is_elementwise(binding) or not is_opaque(binding, name)]
        self.case = spelt_out(record, fixed)
        self.record, self.focus = record, worst_index(record, symptom.difference)
        self.accepted = [*self.accepted[-3:], record]
        self.seen.add(hash(self.case))

    def _within_range(self, case: Case) -> Case:
        """Indices that no longer fit are drawn anew. Raises `Unsuitable` if none can fit."""
        binding = bind(case)
        if not (binding.op and binding.op.recipes) or binding.misfit:
            return case
        if broken := out_of_range(binding, drawn(case, self.settings.seed)) - self.exempt:
            case = with_tensors(case, {k: replace(binding.inputs[k].spec, values=None) for k in broken})
            drawn(case, self.settings.seed)
        return case


def spelt_out(record: Record, names: Iterable[str]) -> Case:
    """The record's case, with the values that these inputs had."""
    assert record.case is not None
    specs = tensors(record.case)
    return with_tensors(record.case, {name: holding(specs[name], record.inputs[name]) for name in names})


def holding(spec: TensorSpec, array: Array) -> TensorSpec:
    return replace(spec, values=period(array.reshape(-1)) if array.size else None)


def as_upstream(values: Array) -> tuple[complex, ...]:
    """Python numbers with no more digits than the dtype needs."""
    kind = complex if np.iscomplexobj(values) else float
    return tuple(kind(number_text(value)) for value in np.ravel(values))


def period(values: Array) -> Array:
    """The shortest start, of up to 16 values, that repeats to give them all."""
    for n in range(1, min(values.size, 17)):
        if values[n : n + 64].tobytes() == values[:-n][:64].tobytes() and (
            values[n:].tobytes() == values[:-n].tobytes() and (n == 1 or values.size >= 2 * n)
        ):
            return values[:n]
    return values

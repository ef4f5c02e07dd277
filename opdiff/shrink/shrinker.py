"""The state of a shrink: the simplest case so far, and the test that a simpler one has to pass."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError, OutOfTime
from opdiff.ops.binding import bind
from opdiff.shrink.editing import as_upstream, tensors, with_fields, with_values
from opdiff.shrink.symptom import SHARED, Symptom, worst_index
from opdiff.shrink.validity import Unsuitable, could_occur, drawn, is_elementwise, is_opaque, out_of_range

_LEAST_TIMEOUT = 5.0
_LONGEST = 1000  # values that a line should carry for one tensor
_LARGE = 10_000  # elements
GRACE = 15.0  # seconds past the budget, to finish judging a call. Only a slow kernel needs as many.
_GRACE_IF_LARGE = 2.0


class Shrinker:
    case: Case
    """The simplest so far. It has explicit values, except those that a recipe must draw again."""
    record: Record
    focus: tuple[int, ...] | None
    """Where in its result the difference shows best."""

    def __init__(self, record: Record, symptom: Symptom, budget: float, attempts: float) -> None:
        assert record.case is not None
        self.symptom, self.deadline, self.attempts = symptom, time.monotonic() + budget, attempts
        standard = replace(record.settings.standard, audit=symptom.kind == SHARED)
        self.settings = replace(record.settings, confirm=False, standard=standard, deadline=self.deadline)
        self.exempt = out_of_range(bind(record.case), record.inputs)  # the user may mean these
        self.start, self.original = record.case, record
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
        self.was_refused = True  # until it has shown itself valid
        if not could_occur(case, self.start, has_twin=bool(self.record.twin)):
            return False
        left = self.deadline - time.monotonic()
        if self.attempts < 1 or left <= (self.settings.timeout if self.symptom.kind == "timeout" else 0):
            raise OutOfTime
        self.attempts -= 1
        timeout = min(self.settings.timeout, max(left, _LEAST_TIMEOUT))
        try:
            record = examine(self._within_range(case), replace(self.settings, timeout=timeout))
        except Unsuitable:
            return False
        if kept := self.symptom.kept_in(record):
            self._accept(record, kept)
        self.was_refused = not (kept or record.checked or any(self.symptom.failures))
        return kept is not None

    def first(self, cases: Iterable[Case]) -> bool:
        """Move to the first of these that has the same symptom."""
        return any(self.attempt(case) for case in cases)

    def confirmed(self) -> Record:
        """The simplest case that fresh workers repeat, or else the original."""
        settings = self.original.settings
        if self.symptom.kind == "timeout":  # to repeat it would cost as much again
            return replace(self.record, settings=settings)
        for candidate in reversed(self.accepted):  # a fault that reads leftover memory can come and go
            grace = _GRACE_IF_LARGE if is_large(candidate) else GRACE
            deadline = max(self.deadline, time.monotonic() + grace)
            for case in _reproducers(candidate):
                try:
                    final = examine(case, replace(settings, deadline=deadline))
                except OutOfTime:
                    final = candidate
                if self.symptom.kept_in(final):
                    scaled = [x for x in self.original.notes if x.kind == "scaled" and x not in final.notes]
                    return replace(final, settings=settings, notes=[*final.notes, *scaled])
        return self.original

    @property
    def result_shape(self) -> tuple[int, ...]:
        arrays = [run.array(self.symptom.where) for run in self.record.runs]
        return next((array.shape for array in arrays if array is not None), ())

    def _accept(self, record: Record, symptom: Symptom) -> None:
        assert record.case is not None
        binding = bind(record.case)
        fixed = [name for name in binding.inputs if is_elementwise(binding) or not is_opaque(binding, name)]
        self.case = with_values(record.case, {name: record.inputs[name] for name in fixed})
        self.record, self.focus = record, worst_index(record, symptom.difference)
        self.accepted = [*self.accepted[-3:], record]
        self.seen.add(hash(self.case))

    def _within_range(self, case: Case) -> Case:
        """Indices that no longer fit are drawn again. Raises `Unsuitable` if none can fit."""
        binding = bind(case)
        if not (binding.op and binding.op.recipes) or binding.misfit:
            return case
        if broken := out_of_range(binding, drawn(case, self.settings.seed)) - self.exempt:
            case = with_fields(case, broken, values=None)
            drawn(case, self.settings.seed)
        return case


def repeated(candidates: Callable[[Case], Iterable[Case]]) -> Callable[[Shrinker], None]:
    """A step that moves to the first candidate with the symptom, until none has it."""

    def step(shrinker: Shrinker) -> None:
        while shrinker.first(candidates(shrinker.case)):
            pass

    return step


def is_large(record: Record) -> bool:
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

"""Search an operator for differences, and shrink one example of each."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.planning import settled
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError, OutOfTime
from opdiff.judge.findings import SIDES
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.ops.for_torch import entry_for
from opdiff.ops.table import find, suggestion
from opdiff.search.probe import distinct, forms
from opdiff.search.probe.distinct import Counterexample
from opdiff.search.probe.forms import Trust, Variation
from opdiff.search.probe.options import Documentation
from opdiff.search.probe.schedule import Schedule
from opdiff.shrink.scale import scaled_down
from opdiff.shrink.shrink import GRACE, check_budget, shrink
from opdiff.shrink.symptom import Symptom, symptoms
from opdiff.shrink.validity import Unsuitable, could_occur, drawn, has_unchecked_indices

Progress = Callable[[str, int], None]
"""Told what the probe is doing, and how many findings it has, before each step."""

BUDGET = 60.0
TIMEOUT = 10.0  # for one run: the calls are small
_LONG_TIMEOUT = 3.0  # a long axis may be merely slow, which is no finding
_MEMORY = 1 << 30  # a guessed argument may ask for a huge result
_SEARCH_SHARE = 0.7  # of the budget; the rest is kept for shrinking
_SHRINK_ATTEMPTS = 40  # for each finding. A count, unlike a time, gives the same result on any machine.
_EXAMPLES = 2  # of each finding, in case the first was caused by leftover memory
_LARGEST_START = 2_000  # elements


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
        check_budget(budget)
        self.case, self.budget = starting_case(api_or_line), budget
        settings = settled(self.case, settings)
        self.settings = replace(settings, standard=replace(settings.standard, audit=True))
        self.start: Record | None = None
        self.tried: dict[str, Tried] = {}
        self.complete = False
        self._varied = self.case
        self._documentation = Documentation()
        self._deadline = math.inf
        self._progress: Progress = lambda doing, found: None
        self._records: dict[Case, Record] = {}
        self._counted: set[Case] = set()
        self._collecting: list[Record] = []
        self._calls: defaultdict[Hashable, set[Case | None]] = defaultdict(set)
        """By a symptom's identity: the calls that show it."""
        self._pending: dict[Hashable, list[Counterexample]] = {}
        self._shrunk: list[Counterexample] = []

    @property
    def examples(self) -> list[Counterexample]:
        """One for each finding, the most important first. After an interrupt, some are not shrunk."""
        waiting = [distinct.with_symptom_first(examples[0]) for examples in self._pending.values()]
        return distinct.one_for_each_fault([*self._shrunk, *waiting], self._calls)

    def run(self, progress: Progress) -> None:
        self._progress = progress
        progress("starting", 0)
        self.start = examine(self.case, replace(self.settings, confirm=False))
        self.case = self.start.case or self.case  # with the names of its parameters
        self._deadline = time.monotonic() + self.budget  # once the sides have started
        if is_varied := not self.start.is_random and self.start.verdict != "no-twin":
            self._documentation = Documentation.of(self.case, self.settings)
        is_finished = False
        with contextlib.suppress(OutOfTime):
            self._collect(self.start)
            if is_varied:
                self._varied = self._small()
                Schedule(self._varied, self._documentation, self.settings.seed, self._attempt).run()
            is_finished = True
        self._shrink_all()
        self._records.clear()
        self.complete = is_finished and self._left > 0

    @property
    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _report(self, doing: str) -> None:
        self._progress(doing, len(self._pending) + len(self._shrunk))

    def _small(self) -> Case:
        """A recorded call is often too large to run hundreds of times."""
        if max((x.size for x in self.case.tensors), default=0) <= 2 * _LARGEST_START:
            return self.case
        standard = replace(self.settings.standard, audit=False, diagnose=False)
        quick = replace(self.settings, confirm=False, standard=standard)
        smaller = scaled_down(self.case, _LARGEST_START)
        return next((case for case in smaller if is_compared(examine(case, quick))), self.case)

    def _attempt(self, group: str, variation: Variation, case: Case, *, audit: bool = False) -> Record | None:
        if self._left < (1 - _SEARCH_SHARE) * self.budget:
            raise OutOfTime
        try:
            case = variation.apply(case)
            inputs = drawn(case, self.settings.seed)
        except Unsuitable:
            return None
        if not could_occur(case, self._varied, has_twin=bool(self.start and self.start.twin)):
            return None
        tried = self.tried.setdefault(group, Tried())
        self._report(f"{group}: {variation.label}".rstrip(": "))
        has_truth = all(np.isfinite(x).all() for x in inputs.values())
        record = self._examine(case, audit=audit and has_truth)
        compared = is_compared(record)
        if _is_valid(record, variation.trust):
            self._collect(record)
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
                deadline=self._deadline + GRACE,
                standard=replace(self.settings.standard, audit=audit),
                memory=min(self.settings.memory, _MEMORY),
                timeout=min(self.settings.timeout, _LONG_TIMEOUT if _is_long(case) else math.inf),
            )
            self._records[case] = examine(case, settings)
        return self._records[case]

    def _example(self, symptom: Symptom, record: Record) -> Counterexample:
        assert record.case is not None
        return Counterexample(symptom, record, self._documentation.undocumented(record.case))

    def _collect(self, record: Record) -> None:
        """Keep the call if it is among the best examples of a symptom."""
        is_cycle = record in self._collecting  # the simpler cases led back to this one, so keep it
        self._collecting.append(record)
        for symptom in symptoms(record):
            identity, example = distinct.identity(symptom, record), self._example(symptom, record)
            self._calls[identity].add(record.case)
            known = self._pending.get(identity, [])
            better = sum(x.rank <= example.rank for x in known)
            if better >= _EXAMPLES or any(x.record is record for x in known):
                continue
            if is_cycle or not (self._is_repeat(symptom, record) or self._shows_alone(symptom, record)):
                known = self._pending.get(identity, [])
                self._pending[identity] = sorted([*known, example], key=lambda x: x.rank)[:_EXAMPLES]
        self._collecting.pop()

    def _shows_alone(self, symptom: Symptom, record: Record) -> bool:
        """Many special values in one call hide the cause, so its elements are judged one at a time."""
        shows = False
        for case in distinct.isolated(record, symptom):
            self._collect(single := self._examine(case))
            shows |= bool(distinct.masks(single, symptom.where))
            if any(map(symptom.is_kept_by, symptoms(single))):
                break
        return shows

    def _is_repeat(self, symptom: Symptom, record: Record) -> bool:
        """Whether these elements only repeat a simpler finding: the output's, or that of ordinary values."""
        mask = symptom.difference.mask if symptom.difference else None
        if mask is None or record.case is None or _is_long(record.case):
            return False
        if (case := distinct.ordinary(record.case, forms.main_dtype(self.case))) == record.case:
            return False
        plain = self._examine(case)
        if distinct.covers(distinct.masks(plain, symptom.where), mask):
            self._collect(plain)
            return True
        if not Key(symptom.where).is_gradient or distinct.masks(plain, "out"):
            return False
        forward = distinct.masks(record, "out")
        return distinct.covers(forward, mask) or any(other.shape != mask.shape for other in forward)

    def _shrink_all(self) -> None:
        for identity in sorted(self._pending, key=lambda identity: self._pending[identity][0].rank):
            examples = self._pending[identity]
            if not any(distinct.makes_redundant(x, examples[0], self._calls) for x in self._shrunk):
                self._shrunk += self._smallest(examples, self._left / math.sqrt(len(self._pending)))
            del self._pending[identity]

    def _smallest(self, examples: list[Counterexample], seconds: float) -> list[Counterexample]:
        """The first that fresh workers repeat, if any."""
        for example in examples:
            symptom, record = example.symptom, replace(example.record, settings=self.settings)
            self._report(f"shrinking {symptom.where}: {symptom.kind}")
            small = shrink(record, max(seconds, 1e-3), symptom=symptom, attempts=_SHRINK_ATTEMPTS)
            if small is not record or symptom.kind == "error":
                return [distinct.with_symptom_first(self._example(symptom, small))]
        return []


def is_compared(record: Record) -> bool:
    return record.verdict in ("match", "differs") and not any(run.failure for run in record.runs)


def _is_long(case: Case) -> bool:
    return any(x.size >= forms.SHORTEST for x in case.tensors)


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
        return record.case is not None and not has_unchecked_indices(bind(record.case))
    is_twin = record.twin is not None and record.settings.sides[side].framework == "torch"
    is_documented = any(difference.right == SIDES[1 - side] for difference in record.differences)
    return (trust == Trust.LIKELY or is_documented) and not is_twin

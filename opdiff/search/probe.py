"""Search an operator for differences, and shrink one example of each."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from opdiff.cases.case import Case
from opdiff.engine.examine import examine
from opdiff.engine.record import Record
from opdiff.engine.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.ops.table import find, suggestion
from opdiff.search import distinct, forms
from opdiff.search.explore import Explorer
from opdiff.search.finding import SHARED, Finding, findings
from opdiff.search.scale import scaled_down
from opdiff.search.shrink import check_budget, shrink
from opdiff.search.shrinker import Spent
from opdiff.search.validity import Unsuitable, drawn, has_unchecked_indices
from opdiff.search.variation import Trust, Variation

Progress = Callable[[str, int], None]
"""Told what the probe is doing, and how many findings it has, before each step."""

BUDGET = 60.0
TIMEOUT = 10.0  # for one run: the calls are small
_SEARCH_SHARE = 0.7  # of the budget; the rest is kept for shrinking
_SHRINK_ATTEMPTS = 40  # for each finding. A count, unlike a time, gives the same result on any machine.
_EXAMPLES = 2  # of each finding, in case the first was the work of leftover memory
_LARGEST_START = 2_000  # elements


class Example(NamedTuple):
    finding: Finding
    record: Record


@dataclass
class Tried:
    """One group of calls: `dtypes`, `values`, `options`, `shapes` or `combinations`."""

    calls: int = 0
    compared: int = 0
    labels: dict[str, bool] = field(default_factory=dict)
    """Each thing that was tried, and whether both sides ever computed it."""


@dataclass(eq=False, repr=False)
class Search:
    """What a probe found, and what it tried."""

    start: Record
    examples: list[Example]
    tried: dict[str, Tried]
    complete: bool
    """False if the budget ran out first."""

    @property
    def verdicts(self) -> set[str]:
        """Those of the findings; `match` if anything was compared; or else what stopped the first call."""
        compared = _is_compared(self.start) or any(tried.compared for tried in self.tried.values())
        return {"match" if compared else self.start.verdict, *(record.verdict for _, record in self.examples)}


def starting_case(api_or_line: str | Case) -> Case:
    """The user's call, or the table's example for a bare name."""
    if isinstance(api_or_line, Case):
        return api_or_line
    if not isinstance(api_or_line, str):
        raise OpdiffError(
            f'give a name such as "paddle.logit", or a line, not a {type(api_or_line).__name__}'
        )
    if "(" in (api := api_or_line.strip()):
        return Case.parse(api)
    if (op := find(api)) is None:
        hint = f"Did you mean {meant}?" if (meant := suggestion(api)) else "Give a whole line to start from."
        raise OpdiffError(f"the table has no entry for {api!r}. {hint}")
    return Case.parse(op.example_line(api))


def probe(api_or_line: str | Case, settings: Settings, budget: float, progress: Progress) -> Search:
    check_budget(budget)
    case = starting_case(api_or_line)
    settings = replace(settings, standard=replace(settings.standard, audit=True))
    progress("starting", 0)
    start = examine(case, replace(settings, confirm=False))
    prober = _Prober(settings, budget, progress, forms.main_dtype(case))  # once the sides have started
    prober.note(start)
    complete = False
    with contextlib.suppress(Spent):
        if start.verdict not in ("random", "no-twin"):
            Explorer(_small(case, settings), settings.seed, prober.attempt).run()
        complete = True
    found = prober.shrunk()
    return Search(start, found, prober.tried, complete and prober.left > 0)


def _small(case: Case, settings: Settings) -> Case:
    """A recorded call is often too large to run hundreds of times."""
    if max((x.size for x in case.tensors), default=0) <= 2 * _LARGEST_START:
        return case
    smaller = list(scaled_down(case, _LARGEST_START))
    quick = replace(settings, confirm=False, standard=replace(settings.standard, audit=False, diagnose=False))
    return next((candidate for candidate in smaller if _is_compared(examine(candidate, quick))), case)


class _Prober:
    def __init__(self, settings: Settings, budget: float, progress: Progress, dtype: str | None) -> None:
        self.settings, self.budget, self.progress = settings, budget, progress
        self.deadline = time.monotonic() + budget
        self.tried: dict[str, Tried] = {}
        self.noting: list[Record] = []
        self.seen: set[Case] = set()
        self.examples: dict[Hashable, list[Example]] = {}
        self.records: dict[Case, Record] = {}
        self.dtype = dtype

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def attempt(self, group: str, variation: Variation, case: Case, *, audit: bool = False) -> Record | None:
        if self.left < (1 - _SEARCH_SHARE) * self.budget:
            raise Spent
        try:
            case = variation.apply(case)
            inputs = drawn(case, self.settings.seed)
        except Unsuitable:
            return None
        tried = self.tried.setdefault(group, Tried())
        self.progress(f"{group}: {variation.label}".rstrip(": "), len(self.examples))
        has_truth = all(np.isfinite(x).all() for x in inputs.values())
        record = self.examine(case, audit=audit and has_truth)
        compared = _is_compared(record)
        if _counts(record, variation.trust):
            self.note(record)
        if case not in self.seen:
            self.seen.add(case)
            tried.calls += 1
            tried.compared += compared
        if variation.label:
            tried.labels[variation.label] = tried.labels.get(variation.label) or compared
        return record if compared else None

    def note(self, record: Record) -> None:
        is_circling = record in self.noting  # the plainer cases have led back here, so this one stands
        self.noting.append(record)
        for finding in findings(record):
            identity = distinct.identity(finding, record)
            known = [example.record for example in self.examples.get(identity, [])]
            if len(known) >= _EXAMPLES or record in known:
                continue
            if is_circling or not (self.is_echo(finding, record) or self.shows_alone(finding, record)):
                self.examples.setdefault(identity, []).append(Example(finding, record))
        self.noting.pop()

    def shows_alone(self, finding: Finding, record: Record) -> bool:
        """Many special values in one call blur the cause, so its elements are judged one at a time."""
        shows = False
        for case in distinct.isolated(record, finding):
            self.note(single := self.examine(case))
            shows |= bool(distinct.masks(single, finding.where))
            if any(map(finding.is_kept_by, findings(single))):
                break
        return shows

    def is_echo(self, finding: Finding, record: Record) -> bool:
        """Whether these elements only repeat a plainer finding: the output's, or that of ordinary values."""
        mask = finding.difference.mask if finding.difference else None
        if (
            mask is None
            or record.case is None
            or (case := distinct.ordinary(record.case, self.dtype)) == record.case
        ):
            return False
        plain = self.examine(case)
        if distinct.covers(distinct.masks(plain, finding.where), mask):
            self.note(plain)
            return True
        if not Key(finding.where).is_gradient or distinct.masks(plain, "out"):
            return False
        forward = distinct.masks(record, "out")
        return distinct.covers(forward, mask) or any(other.shape != mask.shape for other in forward)

    def examine(self, case: Case, *, audit: bool = False) -> Record:
        if case not in self.records:
            standard = replace(self.settings.standard, audit=audit)
            self.records[case] = examine(case, replace(self.settings, confirm=False, standard=standard))
        return self.records[case]

    def shrunk(self) -> list[Example]:
        """One small example of each finding."""
        pending = sorted(self.examples.items(), key=lambda item: distinct.rank(item[1][0].finding))
        shown: dict[Hashable, Finding] = {}
        results = []
        for i, (identity, examples) in enumerate(pending):
            if identity in shown or distinct.adds_nothing(examples[0].finding, list(shown.values())):
                continue
            if example := self.smallest(examples, self.left / math.sqrt(len(pending) - i)):
                finding, record = example
                alike = [f for f in findings(record) if f.kind in (finding.kind, SHARED)]
                shown |= {distinct.identity(f, record): f for f in alike}
                results.append(example)
        return results

    def smallest(self, examples: list[Example], seconds: float) -> Example | None:
        """None if fresh workers repeat none of them."""
        for finding, record in examples:
            self.progress(f"shrinking {finding.where}: {finding.kind}", len(self.examples))
            record = replace(record, settings=self.settings)
            small = shrink(record, max(seconds, 1e-3), finding=finding, attempts=_SHRINK_ATTEMPTS)
            if small is not record or finding.kind == "error":
                return Example(finding, distinct.leading_with(finding, small))
        return None


def _is_compared(record: Record) -> bool:
    return record.verdict in ("match", "differs") and not any(run.failure for run in record.runs)


def _counts(record: Record, trust: Trust) -> bool:
    """Whether the call is known to be valid, or has shown itself to be."""
    failures = [run.failure for run in record.runs]
    if trust == Trust.VALID or not any(failures):
        return True
    if all(failures):
        return False
    side = 0 if failures[0] else 1
    if record.verdict == "timeout":  # a long axis may be merely slow
        return all(x.size < forms.LONG for x in record.inputs.values())
    if record.verdict == "crash":
        return record.case is not None and not has_unchecked_indices(bind(record.case))
    is_twin = record.twin is not None and record.settings.sides[side].framework == "torch"
    return trust == Trust.LIKELY and not is_twin

"""Search an operator for differences, and shrink one example of each."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.engine.examine import examine
from opdiff.engine.record import Record
from opdiff.engine.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.table import find, suggestion
from opdiff.search import forms
from opdiff.search.explore import Explorer
from opdiff.search.finding import Finding, findings, seriousness
from opdiff.search.scale import scaled_down
from opdiff.search.shrink import check_budget, shrink
from opdiff.search.shrinker import Spent
from opdiff.search.variation import Trust, Variation

Progress = Callable[[str, int], None]
"""Told what the probe is doing, and how many findings it has, before each step."""

BUDGET = 60.0
TIMEOUT = 10.0  # for one run: the calls are small
_SEARCH_SHARE = 0.7  # of the budget; the rest is kept for shrinking
_SHRINK_ATTEMPTS = 40  # for each finding. A count, unlike a time, gives the same result on any machine.
_LARGEST_START = 2_000  # elements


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
    findings: list[Record]
    tried: dict[str, Tried]
    complete: bool
    """False if the budget ran out first."""

    @property
    def verdicts(self) -> set[str]:
        """Those of the findings; `match` if anything was compared; or else what stopped the first call."""
        compared = _is_compared(self.start) or any(tried.compared for tried in self.tried.values())
        return {"match" if compared else self.start.verdict, *(record.verdict for record in self.findings)}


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
    prober = _Prober(settings, budget, progress)  # the clock starts once the sides have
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
    def __init__(self, settings: Settings, budget: float, progress: Progress) -> None:
        self.settings, self.budget, self.progress = settings, budget, progress
        self.deadline = time.monotonic() + budget
        self.tried: dict[str, Tried] = {}
        self.examples: dict[Hashable, tuple[Finding, Record]] = {}
        self.outcomes: dict[Case, Record | None] = {}

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def attempt(self, group: str, variation: Variation, case: Case, *, audit: bool = False) -> Record | None:
        if self.left < (1 - _SEARCH_SHARE) * self.budget:
            raise Spent
        try:
            case = variation.apply(case)
            draw_inputs(bind(case), self.settings.seed)
        except Exception:  # the recipes have no values for such a call, so it is no valid one
            return None
        tried = self.tried.setdefault(group, Tried())
        if case not in self.outcomes:
            self.progress(f"{group}: {variation.label}".rstrip(": "), len(self.examples))
            standard = replace(self.settings.standard, audit=audit)
            record = examine(case, replace(self.settings, confirm=False, standard=standard))
            if _counts(record, variation.trust):
                self.note(record)
            self.outcomes[case] = record if _is_compared(record) else None
            tried.calls += 1
            tried.compared += _is_compared(record)
        if variation.label:
            tried.labels[variation.label] = tried.labels.get(variation.label) or bool(self.outcomes[case])
        return self.outcomes[case]

    def note(self, record: Record) -> None:
        for finding in findings(record):
            self.examples.setdefault(_identity(finding, record), (finding, record))

    def shrunk(self) -> list[Record]:
        """One small example of each finding. One that fresh workers don't repeat is dropped."""
        pending = sorted(self.examples.items(), key=lambda item: _rank(item[1][0]))
        shown: dict[Hashable, Finding] = {}
        results = []
        for i, (identity, (finding, record)) in enumerate(pending):
            if identity in shown or _adds_nothing(finding, list(shown.values())):
                continue
            self.progress(f"shrinking {finding.where}: {finding.kind}", len(self.examples))
            share = max(self.left / math.sqrt(len(pending) - i), 1e-3)
            example = replace(record, settings=self.settings)
            small = shrink(example, share, finding=finding, attempts=_SHRINK_ATTEMPTS)
            if small is not example or finding.kind == "error":
                shown |= {_identity(f, small): f for f in findings(small) if f.kind == finding.kind}
                results.append(_leading_with(finding, small))
        return results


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
    if record.verdict in ("crash", "timeout"):
        return True
    is_twin = record.twin is not None and record.settings.sides[side].framework == "torch"
    return trust == Trust.LIKELY and not is_twin


def _identity(finding: Finding, record: Record) -> Hashable:
    """Integer, real and complex kernels are separate code, so the same cause in each is a separate fault."""
    dtype = (record.case and forms.main_dtype(record.case)) or ""
    family = "complex" if dtype in dtypes.COMPLEX else "real" if dtypes.is_inexact(dtype) else "integer"
    is_about_values = finding.difference is not None and finding.difference.count > 0
    return finding.kind, _parameter(finding), finding.right, finding.trouble, is_about_values and family


def _parameter(finding: Finding) -> str:
    """The tensors of a list are all alike."""
    return re.sub(r"\[\d+\]", "", finding.where) if finding.where.startswith("grad") else finding.where


def _rank(finding: Finding) -> tuple[object, ...]:
    return *seriousness(finding), finding.right == "undecided"


def _adds_nothing(finding: Finding, shown: list[Finding]) -> bool:
    """An example that no experiment settled is likely a blurred copy of one that has been."""
    here = [f for f in shown if _parameter(f) == _parameter(finding) and f.trouble == finding.trouble]
    return finding.right == "undecided" and any(finding.kind == f.kind for f in here)


def _leading_with(finding: Finding, record: Record) -> Record:
    """The small case may differ in other ways too. The one that it was shrunk for comes first."""
    first = next((f.difference for f in findings(record) if finding.is_kept_by(f)), None)
    if first is None:
        return record
    others = [difference for difference in record.differences if difference is not first]
    return replace(record, differences=[first, *others], summary=first.summary)

"""A list of calls as a catalogue of findings, with the builds that each affects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby
from typing import TYPE_CHECKING

import numpy as np

from opdiff.cases.files import Paths, calls_of, expand
from opdiff.checks import finding
from opdiff.checks.examine import explained
from opdiff.checks.finding import shown_names
from opdiff.checks.record import Record, side_names
from opdiff.checks.settings import TIMEOUT
from opdiff.comparison.plots import style
from opdiff.errors import OpdiffError
from opdiff.judge.findings import SIDES
from opdiff.results.result import Results
from opdiff.search.history import build_settings, examine_builds, footer, labels
from opdiff.shrink.faults import SymptomKey, faults
from opdiff.shrink.symptom import KINDS, Symptom, symptoms
from opdiff.text.blocks import Block, Fold, Heading, Table, clipped
from opdiff.text.colours import AGREES, INK, REFERENCE, SUBJECT
from opdiff.text.html import framed, rendered, unframed
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar, without_traceback

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Row = Sequence[Record]
"""One call on each build, oldest first."""
_COLOURS = {"reference": REFERENCE, "subject": SUBJECT, "both": AGREES, "neither": INK}


@dataclass(frozen=True)
class Entry:
    """One fault of one call."""

    row: Row
    affected: tuple[bool, ...]
    record: Record
    """From the newest build that is affected, as are the rest."""
    lead: Symptom
    api: str
    places: list[str]

    def cells(self) -> tuple[str, str, str, str]:
        """The operator, the results that differ, who is right, and the builds affected."""
        difference = self.lead.difference
        who = who_is_right(frameworks(self.row))[self.lead.right] if difference else ""
        if difference and shown_names(self.record) != self.record.names:
            who = finding.headline(self.record, difference).parts[-1]
        builds = compress(labels(self.row), self.affected)
        return self.api, clipped(", ".join(self.places), 60), who, ", ".join(builds)


def entries(rows: Sequence[Row]) -> list[Entry]:
    """By cause, the most serious first.

    A finding that many calls share, such as a gradient that the operator never gives, is listed once.
    A call that has no other is listed all the same, since one cause can stand for several faults.
    """
    kept: list[Entry] = []
    listed: set[Hashable] = set()
    for row in rows:
        found = list(_entries_of(row))
        keys = [{(x.api, x.lead.kind, where, x.affected) for where in x.places or ["out"]} for x in found]
        kept += [entry for entry, own in zip(found, keys, strict=True) if own - listed] or found[:1]
        listed.update(*keys)
    return sorted(kept, key=lambda entry: (KINDS.index(entry.lead.kind), entry.api, entry.places))


def _entries_of(row: Row) -> Iterator[Entry]:
    """Entries are listed under their cause, so a fault with several causes has one for each."""
    api = row[0].case.api if row[0].case else ""
    found = [symptoms(record) for record in row]
    for cause in dict.fromkeys(x.kind for each in reversed(found) for x in each):
        calls = [{SymptomKey(api, x.where, cause): x.right for x in xs if x.kind == cause} for xs in found]
        for fault in faults(calls):
            shown = [[x for x in each if (api, x.where, x.kind) in fault] for each in found]
            newest = max(build for build, each in enumerate(shown) if each)
            lead = min(shown[newest], key=lambda x: x.right == "undecided")
            places = list(dict.fromkeys(x.where for x in shown[newest] if x.difference))
            yield Entry(row, tuple(map(bool, shown)), row[newest], lead, api, places)


def line_of(row: Row) -> str:
    return finding.line(row[0].case) if row[0].case else row[0].summary


def frameworks(row: Row) -> tuple[str, str]:
    """The names of the sides, in an entry that covers several builds."""
    return side_names(row[-1].subject.framework, row[-1].reference.framework)


def who_is_right(names: Sequence[str]) -> dict[str, str]:
    """The text for each value of `right`."""
    sides = {side: say("{side} is right", side=name) for side, name in zip(SIDES, names, strict=True)}
    return sides | {
        "both": say("both are right"),
        "neither": say("neither is right"),
        "undecided": say("undecided"),
    }


@without_traceback()
def catalogue(
    paths: Paths,
    sides: Sequence[str] = ("paddle",),
    reference: str = "torch",
    seed: int = 0,
    *,
    timeout: float = TIMEOUT,
    progress: bool = True,
) -> Catalogue:
    """Run a list of small, known cases on these builds, oldest first, and sort the findings by cause.

    Unlike `check` and `sweep`, it doesn't repeat each difference in fresh workers.
    """
    by_name = {x.subject.name: x for x in build_settings(sides, reference, seed, timeout=timeout)}
    builds = [replace(settings, confirm=False) for settings in by_name.values()]
    files = expand(paths)
    if not (calls := list(dict.fromkeys(call for file in files for _, call in calls_of(file)))):
        raise OpdiffError(f"there is no call in {', '.join(files) or 'an empty list of files'}")
    rows = []
    with progress_bar(progress, iterable=calls, unit=" calls") as each:
        for call in each:
            row = examine_builds(call, builds)
            newest = next((record for record in reversed(row) if record.differences), None)
            rows.append([explained(record) if record is newest else record for record in row])
    return Catalogue(rows)


class Catalogue(Results):
    """A Result for each finding, from the newest build that has it. The most serious cause comes first."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows, self._entries = rows, entries(rows)
        super().__init__([entry.record for entry in self._entries])
        self._by_cause = {kind: list(group) for kind, group in groupby(self._entries, lambda x: x.lead.kind)}
        self._clean_rows = [row for row in rows if not any(map(symptoms, row))]

    @property
    def without_findings(self) -> list[str]:
        """The calls on which no build differs, crashes or hangs."""
        return [row[0].to_dict()["case"] for row in self._clean_rows]

    def to_frame(self) -> pd.DataFrame:
        """A row for each finding. Each side has a column, which says whether that build is affected."""
        import pandas as pd

        sides = [record.settings.subject.name for record in self._rows[0]]
        body = [
            (e.api, ", ".join(e.places), e.lead.kind, e.lead.right, *e.affected, str(e.record.case))
            for e in self._entries
        ]
        return pd.DataFrame(body, columns=["api", "where", "cause", "right", *sides, "case"])

    def plot(self) -> Figure:
        """A bar for each cause, divided by who is right."""
        kinds = [kind for kind, _ in Counter(entry.lead.kind for entry in self._entries).most_common()]
        counts = Counter((entry.lead.kind, entry.lead.right) for entry in self._entries)
        title = f"{len(self)} findings in {len(self._rows)} calls, by cause and by who is right"
        figure = style.figure(title, height=1.5 + 0.22 * len(kinds))
        axes, left = figure.subplots(), np.zeros(len(kinds))
        for right, label in who_is_right(frameworks(self._rows[0])).items():
            if (widths := np.array([counts[kind, right] for kind in kinds])).any():
                bars = axes.barh(kinds, widths, left=left, color=_COLOURS.get(right, "#B6BDC4"), label=label)
                left += widths
        axes.set(xticks=[], xlim=(0, 1.08 * left.max(initial=1)), ylim=(max(len(kinds), 1) - 0.5, -0.5))
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        if kinds:
            axes.bar_label(bars, [f"{total:.0f}" for total in left], padding=3, size=9)
            figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=9)
        return figure

    def _blocks(self) -> list[Block]:
        header = say("operator"), say("result"), "", say("Builds")
        folds = [
            Fold(f"{kind} ({len(group)})", [Table(header, [x.cells() for x in group], words=range(4))])
            for kind, group in self._by_cause.items()
        ]
        return [self._total(), self._counts(), *folds, *self._footer()]

    def _repr_html_(self) -> str:
        values = {"by_cause": self._by_cause, "labels": labels(self._rows[0]), "line_of": line_of}
        found = rendered("search/catalogue.html", **values)
        below = unframed([Fold(say("Findings by build"), [self._counts()]), *self._footer()])
        return framed(unframed([self._total()]) + found + below)

    def _total(self) -> Heading:
        counts = {"count": len(self), "operators": len({entry.api for entry in self._entries})}
        return Heading(say("Findings: {count}. Operators: {operators}.", **counts))

    def _counts(self) -> Table:
        """How many findings of each cause each build has."""
        builds = labels(self._rows[0])
        body = [
            (kind, str(len(group)), *(str(sum(x.affected[i] for x in group)) for i in range(len(builds))))
            for kind, group in {**self._by_cause, say("all"): self._entries}.items()
        ]
        return Table((say("cause"), say("any build"), *builds), body, words=(0,))

    def _footer(self) -> list[Block]:
        first = self._rows[0]
        body = [(line_of(row), *(say(record.verdict) for record in row)) for row in self._clean_rows]
        table = Table((say("call"), *labels(first)), body, words=range(len(first) + 1))
        fold = Fold(say("Calls without a finding: {count}", count=len(body)), [table])
        return [fold, footer(first[0])] if body else [footer(first[0])]

"""One finding of a catalogue, and how it is shown in a table and on a page."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

from opdiff.checks import finding
from opdiff.checks.record import Record, side_names
from opdiff.checks.view import shown_names
from opdiff.judge.findings import SIDES
from opdiff.search.history import labels
from opdiff.shrink.symptom import KINDS, Symptom, symptoms
from opdiff.text.blocks import clipped
from opdiff.text.phrases import say

Row = Sequence[Record]
"""One call on each build, oldest first."""


@dataclass(frozen=True)
class Entry:
    """One finding of one call. Results that share their cause, and the side that is right, count as one."""

    row: Row
    affected: tuple[bool, ...]
    record: Record
    """From the newest build that is affected, as are the symptoms."""
    symptoms: Sequence[Symptom]

    @property
    def api(self) -> str:
        return self.record.case.api if self.record.case else ""

    @property
    def kind(self) -> str:
        return self.symptoms[0].kind

    @property
    def right(self) -> str:
        return self.symptoms[0].right

    @property
    def places(self) -> list[str]:
        return list(dict.fromkeys(x.where for x in self.symptoms if x.difference))

    def cells(self) -> tuple[str, str, str, str]:
        """The operator, the results that differ, who is right, and the builds affected."""
        difference = self.symptoms[0].difference
        who = who_is_right(frameworks(self.row))[self.right] if difference else ""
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
        keys = [{(x.api, x.kind, symptom.where, x.affected) for symptom in x.symptoms} for x in found]
        kept += [entry for entry, own in zip(found, keys, strict=True) if own - listed] or found[:1]
        listed.update(*keys)
    return sorted(kept, key=lambda entry: (KINDS.index(entry.kind), entry.api, entry.places))


def _entries_of(row: Row) -> Iterator[Entry]:
    """The newest build's symptoms come first, and it is that build which says who is right."""
    found = [symptoms(record) for record in row]
    places: dict[tuple[str, str], set[str]] = {}
    rights: dict[tuple[str, str], str] = {}
    for symptom in (symptom for each in reversed(found) for symptom in each):
        right = rights.setdefault((symptom.kind, symptom.where), symptom.right)
        places.setdefault((symptom.kind, right), set()).add(symptom.where)
    for (kind, _), wheres in places.items():
        alike = [[f for f in each if f.kind == kind and f.where in wheres] for each in found]
        newest = max(build for build, each in enumerate(alike) if each)
        yield Entry(row, tuple(map(bool, alike)), row[newest], alike[newest])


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

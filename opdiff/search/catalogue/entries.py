"""Many calls on several builds, sorted into findings: which of them does each build have?"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from opdiff.checks.record import Record
from opdiff.shrink.symptom import KINDS, Symptom, symptoms

Row = Sequence[Record]
"""One call on each build, oldest first."""


@dataclass(frozen=True)
class Entry:
    """One finding of one call. Results that share their cause, and the side that is right, count as one."""

    row: Row
    affected: tuple[bool, ...]
    record: Record
    """From the newest build that is affected, as are the findings."""
    findings: Sequence[Symptom]

    @property
    def api(self) -> str:
        return self.record.case.api if self.record.case else ""

    @property
    def kind(self) -> str:
        return self.findings[0].kind

    @property
    def right(self) -> str:
        return self.findings[0].right

    @property
    def places(self) -> list[str]:
        return list(dict.fromkeys(finding.where for finding in self.findings if finding.difference))


def entries(rows: Sequence[Row]) -> list[Entry]:
    """By cause, the most serious first.

    A finding that many calls share, such as a gradient that the operator never gives, is listed once.
    A call that has no other is listed all the same, since one cause can stand for several faults.
    """
    kept: list[Entry] = []
    told: set[Hashable] = set()
    for row in rows:
        found = list(_entries_of(row))
        kept += [entry for entry in found if _keys(entry) - told] or found[:1]
        told.update(*map(_keys, found))
    return sorted(kept, key=lambda entry: (KINDS.index(entry.kind), entry.api, entry.places))


def without_findings(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if not any(map(symptoms, row))]


def _entries_of(row: Row) -> Iterator[Entry]:
    """The newest build's findings come first, and it is that build which says who is right."""
    found = [symptoms(record) for record in row]
    places: dict[tuple[str, str], set[str]] = {}
    rights: dict[tuple[str, str], str] = {}
    for finding in (finding for each in reversed(found) for finding in each):
        right = rights.setdefault((finding.kind, finding.where), finding.right)
        places.setdefault((finding.kind, right), set()).add(finding.where)
    for (kind, _), wheres in places.items():
        alike = [[f for f in each if f.kind == kind and f.where in wheres] for each in found]
        newest = max(build for build, each in enumerate(alike) if each)
        yield Entry(row, tuple(map(bool, alike)), row[newest], alike[newest])


def _keys(entry: Entry) -> set[Hashable]:
    return {(entry.api, entry.kind, finding.where, entry.affected) for finding in entry.findings}

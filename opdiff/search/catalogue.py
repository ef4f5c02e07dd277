"""Many calls on several builds, sorted into findings: which of them does each build have?"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from opdiff.engine.record import Record
from opdiff.search.finding import KINDS, Finding, findings

Row = Sequence[Record]
"""One call on each build, oldest first."""


@dataclass(frozen=True)
class Entry:
    """One finding of one call. All the results that differ for the same cause count as one."""

    row: Row
    affected: tuple[bool, ...]
    record: Record
    """From the newest build that is affected, as are the findings."""
    findings: Sequence[Finding]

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
    """By cause, the most serious first. Each call has an entry for its main finding.

    Its other findings, such as a gradient that the operator never gives, are listed only once.
    """
    found = [each for row in rows if (each := list(_entries_of(row)))]
    kept = [main for main, *_ in found]
    told = {key for entry in kept for key in _keys(entry)}
    for entry in (entry for _, *others in found for entry in others):
        if _keys(entry) - told:
            kept.append(entry)
            told |= _keys(entry)
    return sorted(kept, key=lambda entry: (KINDS.index(entry.kind), entry.api, entry.places))


def without_findings(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if not any(map(findings, row))]


def _entries_of(row: Row) -> Iterator[Entry]:
    """The newest build's findings come first."""
    found = [findings(record) for record in row]
    for kind in dict.fromkeys(finding.kind for each in reversed(found) for finding in each):
        alike = [[finding for finding in each if finding.kind == kind] for each in found]
        newest = max(build for build, each in enumerate(alike) if each)
        yield Entry(row, tuple(map(bool, alike)), row[newest], alike[newest])


def _keys(entry: Entry) -> set[Hashable]:
    return {(entry.api, entry.kind, finding.where, entry.affected) for finding in entry.findings}

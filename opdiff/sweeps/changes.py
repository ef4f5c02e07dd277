"""What changed between two sweeps, call by call."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.judge.findings import SIDES
from opdiff.shrink.faults import SymptomKey
from opdiff.sweeps import files, groups, journal, views
from opdiff.sweeps.files import Manifest
from opdiff.sweeps.rows import FAILING, PASSING, Row, api_of, is_unstable, symptoms_of
from opdiff.text.blocks import Block, Headline, Text
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

_CHANGES = "new", "fixed", "remaining", "unchecked"
_NEEDED = "case", "verdict", "summary", "checked", "differences", "notes", "failure", "file", "line"
_SCHEMA = "CREATE TABLE earlier (call TEXT PRIMARY KEY, row TEXT, met INTEGER) WITHOUT ROWID;"


@dataclass(repr=False)
class Changes(Viewable):
    """Each list counts lines, so a finding can be partly fixed and partly remain."""

    before: Manifest
    after: Manifest
    new: list[groups.Group]
    """Failures that the baseline doesn't have for that call."""
    fixed: list[groups.Group]
    """Failures of the baseline whose result is now compared, and agrees."""
    remaining: list[groups.Group]
    unchecked: list[groups.Group]
    """Calls that the baseline compared, and this sweep lacks or could not compare."""

    def _blocks(self) -> list[Block]:
        sides = {"before": views.sides(self.before), "after": views.sides(self.after)}
        verdict = say("differs") if self.new else say("nothing new")
        blocks: list[Block] = [
            Headline(verdict, [say("{fixed} fixed, {new} new, {remaining} remain", **self._counts())]),
            Text(say("Before: {before}. After: {after}.", **sides)),
        ]
        old, now = self.before.signature, self.after.signature
        if others := [name for name in now if name not in SIDES and old.get(name, now[name]) != now[name]]:
            blocks.append(Text(say("The two sweeps also differ in {settings}.", settings=", ".join(others))))
        titles = say("New"), say("Fixed"), say("No longer compared"), say("Remaining")
        for title, found in zip(titles, (self.new, self.fixed, self.unchecked, self.remaining), strict=True):
            if found:
                blocks += [Headline(title), *views.table(found, self.after.names, is_change=True)]
        return blocks

    def _what_was_checked(self, before: object) -> Iterator[str]:
        """Sentences for a pull request."""
        counts = self._counts() | {"side": self.after.names[0]}
        if self.fixed and not (self.remaining or self.new or self.unchecked):
            yield say("On {side}, all {fixed} failing lines now match, and none is new.", **counts)
        else:
            yield say("Failing lines on {side}: {fixed} fixed, {remaining} remaining, {new} new.", **counts)
        if self.unchecked:
            yield say("Lines that were compared before, and now are not: {count}.", count=counts["unchecked"])

    def _counts(self) -> dict[str, str]:
        """The number of lines with each kind of change."""
        return {change: f"{sum(group.count for group in getattr(self, change)):,}" for change in _CHANGES}


def compare_sweeps(before: Path, after: Path) -> Changes:
    """Calls are matched by their text, not their position."""
    earlier, later = Manifest.read_finished(before), Manifest.read_finished(after)
    if earlier.options.order > later.options.order:  # its second-order failures would look fixed
        raise OpdiffError(f"the baseline in {before} has second derivatives; sweep with --order 2 too")
    changes = {change: groups.Grouping() for change in _CHANGES}
    for old, now in _pairs(before, after):
        was, is_now = (symptoms_of(row) if row else {} for row in (old, now))
        if now and is_now:
            known = {s: d for s, d in is_now.items() if old and _was_known(s, old, now, earlier, later)}
            changes["remaining"].add(now, known)
            changes["new"].add(now, {s: d for s, d in is_now.items() if s not in known})
        if old and now and now["verdict"] in FAILING + PASSING:
            changes["fixed"].add(old, {s: d for s, d in was.items() if s not in is_now and _agrees(now, d)})
        elif old:
            reason = SymptomKey(api_of(old["case"]), "", now["verdict"] if now else "absent")
            summary = now["summary"] if now else ""
            changes["unchecked"].add(old, {reason: {"summary": summary, "right": "undecided"}})
    return Changes(earlier, later, **{change: grouping.groups() for change, grouping in changes.items()})


def _pairs(before: Path, after: Path) -> Iterator[tuple[Row | None, Row | None]]:
    """Each row with the baseline's row for its call, and then the baseline's failures that have none."""
    with closing(journal.scratch_database(_SCHEMA)) as index:
        index.executemany(
            "INSERT OR IGNORE INTO earlier VALUES (?, ?, ?)",
            (
                (row["case"], json.dumps({k: row[k] for k in _NEEDED if k in row}), row["verdict"] in PASSING)
                for row in files.read_rows(before)
                if row["verdict"] in FAILING + PASSING
            ),
        )
        for row in files.read_rows(after):
            found = index.execute("SELECT row, met FROM earlier WHERE call = ?", [row["case"]]).fetchone()
            if found and not found[1]:
                index.execute("UPDATE earlier SET met = 1 WHERE call = ?", [row["case"]])
            yield found and json.loads(found[0]), row
        for (text,) in index.execute("SELECT row FROM earlier WHERE NOT met"):
            yield json.loads(text), None


def _was_known(symptom: SymptomKey, old: Row, now: Row, earlier: Manifest, later: Manifest) -> bool:
    if not (was := symptoms_of(old)):
        return False
    if symptom in was or is_unstable(old) or is_unstable(now):
        return True
    changed = {name for name, value in later.signature.items() if earlier.signature.get(name) != value}
    if "opdiff" in changed and changed.isdisjoint(SIDES):
        return True  # only a change in the framework counts as new
    has_other_causes = not changed.isdisjoint({"opdiff", "diagnose"})
    has_same_verdict = old["verdict"] == now["verdict"]
    return has_other_causes and has_same_verdict and not _agrees(old, symptoms_of(now)[symptom])


def _agrees(row: Row, difference: Row) -> bool:
    """Whether this row has the difference's result, without any difference in it."""
    where = difference.get("where")
    is_clean = where in row["checked"] and all(d["where"] != where for d in row["differences"])
    return row["verdict"] in PASSING or is_clean

"""What became of a sweep's failures: in a later sweep, or when they are run again with other seeds."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.judge.findings import SIDES
from opdiff.shrink.faults import SymptomKey
from opdiff.sides.named import without_home
from opdiff.sweeps import files, groups, jobs, journal, views
from opdiff.sweeps.executor.placement import Placement
from opdiff.sweeps.files import Manifest
from opdiff.sweeps.options import Options
from opdiff.sweeps.rows import FAILING, PASSING, Row, api_of, is_unstable, symptoms_of
from opdiff.text.blocks import Block, Headline, Table, Text, clipped
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

SEEDS = 5
_SHOWN = 20
_OUTCOMES = say("sometimes"), say("no longer"), say("not compared"), say("always")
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
    if earlier.signature.get("opdiff") == later.signature.get("opdiff"):
        return False
    # Another version of opdiff may name other causes. Only a change in the framework counts as new.
    is_same_build = all(earlier.signature[side] == later.signature[side] for side in SIDES)
    return is_same_build or (old["verdict"] == now["verdict"] and not _agrees(old, symptoms_of(now)[symptom]))


def _agrees(row: Row, difference: Row) -> bool:
    """Whether this row has the difference's result, without any difference in it."""
    where = difference.get("where")
    is_clean = where in row["checked"] and all(d["where"] != where for d in row["differences"])
    return row["verdict"] in PASSING or is_clean


@dataclass(repr=False)
class Retest(Viewable):
    """Iterating gives the rows of `retest.jsonl`, one for each distinct failing call."""

    path: Path
    options: Options
    seeds: range

    def __iter__(self) -> Iterator[Row]:
        with open(self.path, "rb") as file:
            yield from map(json.loads, file)

    @property
    def counts(self) -> dict[str, int]:
        """The number of calls that fail `always`, `sometimes` or `no longer`, or are now `not compared`."""
        return dict(Counter(row["fails"] for row in self).most_common())

    def _blocks(self) -> list[Block]:
        counts = self.counts
        if not counts:
            return [Text(say("The sweep has no failures to retest."))]
        sides = {"subject": self.options.subject, "reference": self.options.reference}
        seeds = {"first": self.seeds[0], "last": self.seeds[-1]}
        blocks: list[Block] = [
            Headline(say("retest"), views.counted(counts)),
            Text(say("{subject} against {reference}, with seeds {first} to {last}.", **sides, **seeds)),
        ]
        rows = [
            (fails, ", ".join(map(str, row["failing_seeds"])), clipped(row["case"], views.LONGEST_CALL))
            for fails in _OUTCOMES
            for row in islice((row for row in self if row["fails"] == fails), _SHOWN)
        ]
        blocks.append(Table([say("fails"), say("with seeds"), say("call")], rows, words=(0, 1, 2)))
        return [*blocks, Text(say("Every call is in {path}.", path=self.path), quiet=True)]


def retest(folder: Path, options: Options, count: int, placement: Placement, progress: bool) -> Retest:
    """The sweep's own results stay as they are, so the sides may be other builds."""
    if not (isinstance(count, int) and 1 <= count <= 1000):
        raise OpdiffError(f"the number of seeds must be from 1 to 1000, not {count!r}")
    seeds = range(options.seed, options.seed + count)
    sides = {"subject": without_home(options.subject), "reference": without_home(options.reference)}
    with files.locked(folder):
        failures: dict[str, Row] = {}
        for row in files.read_rows(folder):
            if row["verdict"] in FAILING:
                failures.setdefault(row["case"], {key: row[key] for key in ("case", "file", "line")})
        verdicts = {call: dict.fromkeys(seeds, "") for call in failures}
        if total := len(failures) * count:
            tasks = ({"case": call, "seed": seed} for call in failures for seed in seeds)
            with placement.started(replace(options, folders=(folder,)), total) as executor:
                for answer in executor.run(jobs.RETEST, tasks, total, progress):
                    verdicts[answer["case"]][answer["seed"]] = answer["verdict"]
        rows = ({"format": files.FORMAT} | failures[x] | sides | _outcome(verdicts[x]) for x in failures)
        write_whole(folder / files.RETEST, "".join(f"{json.dumps(row)}\n" for row in rows))
    return Retest(folder / files.RETEST, options, seeds)


def _outcome(verdicts: dict[int, str]) -> Row:
    failing = [seed for seed, verdict in verdicts.items() if verdict in FAILING]
    if failing:
        fails = "always" if len(failing) == len(verdicts) else "sometimes"
    else:
        fails = "no longer" if all(verdict in PASSING for verdict in verdicts.values()) else "not compared"
    return {"fails": fails, "failing_seeds": failing, "verdicts": verdicts}

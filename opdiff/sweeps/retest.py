"""Run a sweep's failures again, to tell the dependable ones from those that need luck."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from opdiff.durable import replacing
from opdiff.errors import OpdiffError
from opdiff.sides.named import without_home
from opdiff.sweeps import folder as files
from opdiff.sweeps import jobs, views
from opdiff.sweeps.executor import Placement
from opdiff.sweeps.journal import scratch_database
from opdiff.sweeps.options import Options
from opdiff.sweeps.rows import FAILING, PASSING, Row
from opdiff.text.blocks import Block, Headline, Table, Text, clipped
from opdiff.text.phrases import say
from opdiff.text.progress import stage_bar
from opdiff.text.viewable import Viewable

SEEDS = 5
_SHOWN = 20
_SCHEMA = "CREATE TABLE failures (call TEXT UNIQUE, file TEXT, line INTEGER, verdicts TEXT);"


@dataclass(repr=False)
class Retest(Viewable):
    """Iterating gives the rows of `retest.jsonl`, one for each distinct failing call."""

    path: Path
    options: Options
    seeds: range

    @property
    def terms(self) -> Options:
        """`options`, by the name that 0.1.0 gave them."""
        return self.options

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
            Headline("retest", [f"{count:,} {fails}" for fails, count in counts.items()]),
            Text(say("{subject} against {reference}, with seeds {first} to {last}.", **sides, **seeds)),
        ]
        rows = [
            (fails, ", ".join(map(str, row["failing_seeds"])), clipped(row["case"], views.LONGEST_CALL))
            for fails in ("sometimes", "no longer", "not compared", "always")
            for row in islice((row for row in self if row["fails"] == fails), _SHOWN)
        ]
        blocks.append(Table([say("fails"), say("with seeds"), say("call")], rows, words=(0, 1, 2)))
        return [*blocks, Text(say("Every call is in {path}.", path=self.path), quiet=True)]


def retest(folder: Path, options: Options, count: int, placement: Placement, progress: bool) -> Retest:
    """The sweep's own results stay as they are, so the sides may be other builds."""
    if not (isinstance(count, int) and 1 <= count <= 1000):
        raise OpdiffError(f"the number of seeds must be from 1 to 1000, not {count!r}")
    seeds = range(options.seed, options.seed + count)
    with files.locked(folder), closing(scratch_database(_SCHEMA)) as index:
        failures = (row for row in files.read_rows(folder) if row["verdict"] in FAILING)
        total = index.executemany(
            "INSERT OR IGNORE INTO failures VALUES (?, ?, ?, NULL)",
            ((row["case"], json.dumps(row["file"]), row["line"]) for row in failures),
        ).rowcount
        if total > 0:
            items = ((call, seeds) for (call,) in index.execute("SELECT call FROM failures"))
            with (
                closing(placement.start(replace(options, folders=(folder,)), total * count)) as executor,
                stage_bar("retesting", total, shown=progress) as shown,
            ):
                for batch in executor.map(jobs.RETEST, items, total):
                    answers = [(json.dumps(verdicts), call) for call, verdicts in batch]
                    index.executemany("UPDATE failures SET verdicts = ? WHERE call = ?", answers)
                    shown.update(len(batch))
        with replacing(folder / files.RETEST) as file:
            for call, name, line, verdicts in index.execute("SELECT * FROM failures ORDER BY rowid"):
                row = {"format": files.FORMAT, "case": call, "file": json.loads(name), "line": line}
                row |= {
                    "subject": without_home(options.subject),
                    "reference": without_home(options.reference),
                }
                file.write(json.dumps(row | _outcome(json.loads(verdicts))).encode() + b"\n")
    return Retest(folder / files.RETEST, options, seeds)


def _outcome(verdicts: dict[str, str]) -> Row:
    failing = [int(seed) for seed, verdict in verdicts.items() if verdict in FAILING]
    if failing:
        fails = "always" if len(failing) == len(verdicts) else "sometimes"
    else:
        fails = "no longer" if all(verdict in PASSING for verdict in verdicts.values()) else "not compared"
    return {"fails": fails, "failing_seeds": failing, "verdicts": verdicts}

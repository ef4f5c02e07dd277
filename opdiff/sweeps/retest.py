"""Run a sweep's failures again, to see which fail with every seed."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.sides.named import without_home
from opdiff.sweeps import files, jobs, views
from opdiff.sweeps.executor.placement import Placement
from opdiff.sweeps.options import Options
from opdiff.sweeps.rows import FAILING, PASSING, Row
from opdiff.text.blocks import Block, Headline, Table, Text, clipped
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

SEEDS = 5
_SHOWN = 20
_OUTCOMES = say("sometimes"), say("no longer"), say("not compared"), say("always")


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

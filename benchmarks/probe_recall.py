"""How many known differences a probe finds from the API's name alone.

`python benchmarks/probe_recall.py FILE...`. A `.jsonl` file has labelled cases, each of which is probed on the
releases on which it differs. Any other file is a call list: its lines are checked on `--subject`, and each
distinct operator, place and cause among them is a case. A case is found if a Result has its cause in its place.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import opdiff
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.keys import Key
from opdiff.ops.table import find
from opdiff.shrink.symptom import symptoms
from opdiff.sides import pool

seconds: list[float] = []


class Known(NamedTuple):
    line: str
    side: str
    where: str
    """A bare `out` or `grad` stands for any output or any gradient."""
    causes: frozenset[str]

    @property
    def api(self) -> str:
        return self.line.partition("(")[0]


@cache
def side_of(release: str) -> str:
    """The installed Paddle if it is this release, or else an environment."""
    [installed] = pool.builds(Settings.of().subject)
    return "paddle" if installed.version == release else f"paddle@{release}"


def labelled(path: Path, newest: bool) -> Iterator[Known]:
    for case in map(json.loads, path.read_text().splitlines()):
        for release in case["differs_on"][-1:] if newest else case["differs_on"]:
            yield Known(case["line"], side_of(release), case["where"], frozenset(case["causes"]))


def listed(path: Path, side: str) -> Iterator[Known]:
    seen = set()
    for line in path.read_text().splitlines():
        if not line.strip() or line.startswith("#") or not (op := find(line.partition("(")[0])):
            continue
        for symptom in symptoms(opdiff.check(line, side)):
            key = op, Key(symptom.where).whole, symptom.kind
            if key not in seen and symptom.kind not in ("timeout", "error"):
                seen.add(key)
                yield Known(line, side, key[1], frozenset([symptom.kind]))


def places(result: Record) -> list[tuple[str, str]]:
    return [(d.where, d.cause) for d in result.differences] or [("out", result.verdict)]


@cache
def probed(api: str, side: str, seed: int) -> list[tuple[str, str]]:
    pool.builds(*Settings.of(side).sides)
    start = time.perf_counter()
    found = opdiff.probe(api, side, seed=seed, progress=False)
    seconds.append(time.perf_counter() - start)
    return [place for result in found for place in places(result)]


def outcome(known: Known, seed: int) -> str:
    here = re.compile(rf"{re.escape(known.where)}($|[:[])")
    causes = {cause for where, cause in probed(known.api, known.side, seed) if here.match(where)}
    word = "found" if causes & known.causes else "OTHER CAUSE" if causes else "MISSED"
    if word != "found":
        wanted, got = (", ".join(sorted(names)) for names in (known.causes, causes))
        print(f"{word} on {known.side}: {known.where} {wanted}; got [{got}]\n    {known.line}", flush=True)
    return word


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--subject", default="paddle", help="for call lists")
    parser.add_argument("--api", default="", metavar="REGEX", help="only the APIs that match")
    parser.add_argument("--newest", action="store_true", help="one release for each labelled case")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    for path in args.files:
        cases = labelled(path, args.newest) if path.suffix == ".jsonl" else listed(path, args.subject)
        words = [outcome(known, args.seed) for known in list(cases) if re.search(args.api, known.api)]
        print(
            f"{path.name}: {words.count('found')} of {len(words)} found with their cause, "
            f"and {words.count('OTHER CAUSE')} more in their place with another",
            flush=True,
        )
    if seconds:
        print(
            f"{len(seconds)} probes: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s"
        )


if __name__ == "__main__":
    main()

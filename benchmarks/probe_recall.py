"""How many known differences a probe finds from the API's name alone.

`python benchmarks/probe_recall.py CASES.jsonl`. Each case is probed on every release on which it differs,
and is found if a Result has one of its causes in the same place.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import time
from functools import cache
from pathlib import Path
from typing import Any

import opdiff
from opdiff.api.search import Probe
from opdiff.engine.settings import Settings
from opdiff.sides import pool

seconds: list[float] = []


@cache
def side_of(release: str) -> str:
    """The installed Paddle if it is this release, or else an environment. Either is started here."""
    [installed] = pool.builds(Settings.of().subject)
    side = "paddle" if installed.version == release else f"paddle@{release}"
    pool.builds(*Settings.of(side).sides)
    return side


@cache
def probed(api: str, release: str, seed: int) -> Probe:
    side, start = side_of(release), time.perf_counter()
    found = opdiff.probe(api, side, seed=seed, progress=False)
    seconds.append(time.perf_counter() - start)
    return found


def causes_at(found: Probe, where: str) -> set[str]:
    """A bare `out` or `grad` stands for any output or any gradient."""
    differences = [difference for result in found for difference in result.differences]
    return {d.cause for d in differences if re.match(rf"{re.escape(where)}($|[:[])", d.where)}


def is_found(case: dict[str, Any], release: str, seed: int) -> bool:
    causes = causes_at(probed(case["line"].partition("(")[0], release, seed), case["where"])
    found = bool(causes & set(case["causes"]))
    print(
        f"{'found' if found else 'MISSED':6} {case['id']:28} {release}  {', '.join(sorted(causes))}",
        flush=True,
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--id", default="", metavar="REGEX", help="only the cases that match")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    cases = [json.loads(line) for line in args.file.read_text().splitlines()]
    outcomes: dict[str, list[bool]] = {"core": [], "other": []}
    for case in (case for case in cases if re.search(args.id, case["id"])):
        group = "core" if case["id"].startswith("core-") else "other"
        outcomes[group] += [is_found(case, release, args.seed) for release in case["differs_on"]]
    for group, found in outcomes.items():
        print(f"{group}: {sum(found)} of {len(found)} found with their cause")
    if seconds:
        print(
            f"{len(seconds)} probes: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s"
        )


if __name__ == "__main__":
    main()

"""Score the judge on calls with a known answer: `python benchmarks/known_answers.py CASES.jsonl`."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import opdiff

RELEASES = {"3.0.0": "paddle@3.0.0", "3.3.1": "paddle"}


def score(row: dict[str, Any], release: str, result: opdiff.Result) -> list[str]:
    here = re.compile(re.escape(row["where"]) + r"($|[\[:])")
    found = [d for d in result.differences if here.match(d.where)]
    if release not in row["differs_on"]:
        if found or result.verdict not in ("match", "differs", "no-kernel"):
            return ["FALSE ALARM"]
        shared = any(note.kind == "shared-error" and here.match(note.where) for note in result.notes)
        if row.get("right") == "neither":
            return ["quiet", "shared error noted" if shared else "SHARED ERROR MISSED"]
        return ["quiet"]
    if not found:
        return ["MISSED"]
    rights = {d.right for d in found} - {"undecided"}
    cause = "cause right" if all(d.cause in row["causes"] for d in found) else "CAUSE WRONG"
    return [
        "found",
        cause,
        "UNDECIDED" if not rights else "side right" if rights == {row["right"]} else "SIDE WRONG",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    rows = [json.loads(line) for line in parser.parse_args().cases.read_text().splitlines()]
    counts: Counter[str] = Counter()
    for release, side in RELEASES.items():
        for row in rows:
            result = opdiff.check(row["line"], side, audit=True)
            counts.update(marks := score(row, release, result))
            if misses := [mark for mark in marks if mark.isupper()]:
                print(f"{row['id']} on {release}: {', '.join(misses)}\n{result}\n")
    for mark, count in counts.most_common():
        print(f"{count:4} {mark.lower()}")


if __name__ == "__main__":
    main()

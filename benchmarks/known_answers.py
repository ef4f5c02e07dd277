"""Score the judge on calls with a known answer: `python benchmarks/known_answers.py CASES.jsonl`."""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import opdiff
from opdiff.keys import Key

RELEASES = {"3.0.0": "paddle@3.0.0", "3.3.1": "paddle"}


def score(row: dict[str, Any], release: str, result: opdiff.Result) -> list[str]:
    """Marks in capitals are failures. Every difference at the row's place must have its cause and side."""

    def is_here(where: str) -> bool:
        return row["where"] in (where, Key(where).kind) or where.startswith(row["where"] + "[")

    here = [d for d in result.differences if is_here(d.where)]
    found = [d for d in here if d.cause != "shared-error"]
    if release not in row["differs_on"]:
        if found or result.verdict not in ("match", "differs", "no-kernel", "random"):
            return ["FALSE ALARM"]
        if row.get("right") == "neither":
            return ["quiet", "shared error found" if here else "SHARED ERROR MISSED"]
        return ["FALSE ALARM" if here else "quiet"]
    if not found:
        is_told = any(note.kind == "converted" and is_here(note.where) for note in result.notes)
        return ["told as the twin's conversion" if is_told and row["right"] == "both" else "MISSED"]
    causes = {d.cause for d in found} - set(row["causes"])
    rights = {d.right for d in found} - {row["right"], row.get("also_right")}
    return [
        "found",
        "cause right" if not causes else "UNEXPLAINED" if causes == {"unexplained"} else "CAUSE FALSE",
        "side right" if not rights else "UNDECIDED" if rights == {"undecided"} else "SIDE WRONG",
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

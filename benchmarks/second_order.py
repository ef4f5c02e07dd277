"""Score `order=2` on calls with a known answer: `python benchmarks/second_order.py tests/second_order.jsonl`.

A row's `kind` says what Paddle does on the releases in `differs_on`: it `raises`, its second derivative is
`missing`, or it is `wrong`. On the others it `agrees`. A run is as labelled if its kind and side are.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import opdiff

RELEASES = {"3.0.0": "paddle@3.0.0", "3.3.1": "paddle"}


def seen(result: opdiff.Result) -> tuple[str, str]:
    """The kind and the side of the first difference in a second derivative."""
    for difference in (d for d in result.differences if d.where.kind == "grad2"):
        kind = {"raises": "raises", "missing-gradient": "missing"}.get(difference.cause, "wrong")
        return "agrees" if difference.cause == "shared-error" else kind, difference.right
    if not any(where.startswith("grad2") for where in result.checked):
        return result.verdict, "undecided"
    return "agrees", "both"


def labelled(row: dict[str, Any], release: str) -> tuple[str, str]:
    if release in row["differs_on"] or not row["differs_on"]:
        return row["kind"], row["right"]
    return "agrees", "both"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    rows = [json.loads(line) for line in parser.parse_args().cases.read_text().splitlines()]
    good = 0
    for release, side in RELEASES.items():
        for row in rows:
            result = opdiff.check(row["line"], side, audit=True, order=2)
            good += (is_good := seen(result) == labelled(row, release))
            if not is_good:
                print(f"{row['id']} on {release}: {seen(result)}, not {labelled(row, release)}")
    print(f"{good} of {len(rows) * len(RELEASES)} runs come out as labelled")


if __name__ == "__main__":
    main()

"""How much of a call file the operator table covers: `python benchmarks/table_coverage.py FILE`."""

from __future__ import annotations

import argparse
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings


def outcome(record: Record) -> str:
    """The verdict, but a side raising in forward compares no results and counts apart."""
    raised = record.verdict == "differs" and any(run.failure for run in record.runs)
    return "raises" if raised else record.verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--subject", default="paddle")
    parser.add_argument("--api", default="", metavar="REGEX", help="only the APIs that match")
    parser.add_argument(
        "--show", default="", metavar="OUTCOMES", help="print these lines: differs,raises,..."
    )
    parser.add_argument("--most", type=int, default=3, help="lines to print for each API and finding")
    args = parser.parse_args()

    settings = replace(Settings.of(args.subject, timeout=10), confirm=False)
    counts: Counter[str] = Counter()
    shown: Counter[object] = Counter()
    compared = set()
    for line in args.file.read_text().splitlines():
        if not re.search(args.api, api := line.partition("(")[0]):
            continue
        record = examine(line, settings)
        counts[kind := outcome(record)] += 1
        if kind in ("match", "differs"):
            compared.add(api)
        finding = api, kind, *((d.where, d.cause, d.right) for d in record.differences)
        shown[finding] += 1
        if kind in args.show.split(",") and shown[finding] <= args.most:
            details = [f"{d.where} · {d.cause} · {d.right}: {d.summary}" for d in record.differences]
            print(f"{kind}: {line}", *(details or [record.summary]), sep="\n    ")

    total = sum(counts.values()) or 1
    for kind, count in [("compared", counts["match"] + counts["differs"]), *counts.most_common()]:
        print(f"{kind:>10} {count:7} {count / total:7.2%}")
    print(f"{len(compared)} APIs have a compared line")


if __name__ == "__main__":
    main()

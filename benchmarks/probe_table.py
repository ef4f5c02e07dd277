"""Probe every API in the table: `python benchmarks/probe_table.py [--shard 1/4] [--out findings.txt]`.

Counts the findings by kind, and fails if any is an `error`. The findings can be written as a call list.
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import opdiff
from opdiff.checks.settings import Settings
from opdiff.ops.table import entries
from opdiff.sides import pool


def shard(text: str) -> slice:
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise ValueError(text)
    return slice(index - 1, None, count)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subject", default="paddle")
    parser.add_argument("--api", default="", metavar="REGEX", help="only the APIs that match")
    parser.add_argument(
        "--shard", type=shard, default="1/1", metavar="I/N", help="every Nth API, from the Ith"
    )
    parser.add_argument("--out", type=Path, help="write the findings here, as a call list")
    args = parser.parse_args()

    pool.builds(*Settings.of(args.subject).sides)
    kinds: Counter[str] = Counter()
    seconds, lines, unfinished, uncompared = [], [], [], []
    for api in [api for api in sorted(entries()) if re.search(args.api, api)][args.shard]:
        start = time.perf_counter()
        found = opdiff.probe(api, args.subject, progress=False)
        if found.verdicts != {"random"}:
            seconds.append(time.perf_counter() - start)
            unfinished += [api] * (not found.complete)
            uncompared += [api] * ("match" not in found.verdicts)
        print(f"{api}: {len(found)} in {time.perf_counter() - start:.1f} s", file=sys.stderr)
        for finding, result in zip(found.to_dict()["findings"], found, strict=True):
            kinds[finding["kind"]] += 1
            lines += [f"# {' · '.join(filter(None, finding.values()))}", str(result.case)]
            if result.verdict == "error":
                print(f"error: {result.case}\n    {result.summary}")
        if args.out:
            args.out.write_text("".join(f"{line}\n" for line in lines))

    for kind, count in kinds.most_common():
        print(f"{kind:>18} {count:6}")
    print(
        f"{len(seconds)} APIs probed, {kinds['error']} errors, median {statistics.median(seconds or [0]):.1f} s"
    )
    print(f"out of budget: {', '.join(unfinished) or 'none'}")
    print(f"nothing compared: {', '.join(uncompared) or 'none'}")
    return 1 if kinds["error"] else 0


if __name__ == "__main__":
    sys.exit(main())

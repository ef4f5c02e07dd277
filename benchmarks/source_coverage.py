"""For how many APIs the kernels are named and quoted: `python benchmarks/source_coverage.py FILE`.

Each API counts once, by the first of its lines that is compared.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.fix.source.source import Source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--subject", default="paddle")
    parser.add_argument("--dump", type=Path, metavar="FILE", help="write each line's kernels as JSON")
    args = parser.parse_args()

    settings = replace(Settings.of(args.subject, timeout=10, diagnose=False), confirm=False)
    counts: Counter[str] = Counter()
    found = {}
    for _, lines in groupby(sorted(args.file.read_text().splitlines()), lambda line: line.partition("(")[0]):
        records = (examine(line, settings) for line in lines)
        if (record := next((record for record in records if record.checked), None)) is None:
            continue
        source = Source(record)
        found[str(record.case)] = source.to_dict()
        counts["compared"] += 1
        counts["kernels named on both sides"] += bool(source.subject and source.reference)
        counts["Paddle's source quoted"] += any(kernel.main for kernel in source.subject)
        counts["  in C++"] += any(kernel.main and kernel.kind == "kernel" for kernel in source.subject)
        counts["torch's derivative quoted"] += any(kernel.main for kernel in source.reference)
    for what, count in counts.items():
        print(f"{what:30}{count:5}{count / counts['compared']:8.1%}")
    if args.dump:
        args.dump.write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()

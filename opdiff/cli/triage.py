"""`opdiff triage DIR --cause CAUSE --from A.txt --to B.txt`"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from opdiff.sweeps import load_sweep
from opdiff.sweeps.triage import Criteria, triage
from opdiff.text.blocks import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the --out of a sweep")
    add("--from", dest="source", required=True, type=Path, metavar="FILE", help="a call list")
    add("--to", dest="destination", required=True, type=Path, metavar="FILE", help="the list to add to")
    add("--cause", action="append", default=[], metavar="NAMES", help="such as missing-gradient")
    add("--verdict", action="append", default=[], metavar="NAMES", help="such as crash,timeout")
    add("--api", action="append", default=[], metavar="NAMES", help="such as logit,'*.linalg.*'")
    add("--copy", action="store_true", help="leave the lines in the first list too")
    add("--dry-run", action="store_true", help="print the lines, and change nothing")


def run(args: argparse.Namespace) -> int:
    criteria, sweep = Criteria.of(args.cause, args.verdict, args.api), load_sweep(args.folder)
    if not sweep.finished:
        print(f"opdiff: the sweep in {args.folder} is unfinished; unchecked lines stay", file=sys.stderr)
    transfer = triage(sweep, criteria, args.source, args.destination, copy=args.copy, dry_run=args.dry_run)
    count = len(transfer.taken)
    if args.dry_run:
        sys.stdout.writelines(f"{printable(line)}\n" for line in transfer.taken)
    verb = (
        ("would copy" if args.copy else "would move") if args.dry_run else "copied" if args.copy else "moved"
    )
    there = f" ({count - transfer.added:,} there already)" if transfer.added < count else ""
    summary = f"{verb} {count:,} line{'s' * (count != 1)} from {args.source} to {args.destination}{there}"
    print(summary, file=sys.stderr if args.dry_run else sys.stdout)
    return 0

"""`opdiff triage DIR --cause CAUSE --from A.txt --to B.txt`"""

import argparse
import sys
from pathlib import Path

from opdiff.cli import common
from opdiff.sweeps.outcome import load_sweep
from opdiff.sweeps.triage import criteria, triage
from opdiff.text.blocks import printable
from opdiff.text.phrases import say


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
    common.add_options(parser, "lang")


def run(args: argparse.Namespace) -> int:
    is_wanted, sweep = criteria(args.cause, args.verdict, args.api), load_sweep(args.folder)
    if not sweep.finished:
        common.tell(say("The sweep is unfinished, so the lines that it has not checked stay."), args)
    taken, added = triage(filter(is_wanted, sweep), args.source, args.destination, args.copy, args.dry_run)
    facts = {"source": args.source, "destination": args.destination, "count": f"{len(taken):,}"}
    if args.copy:
        summary = say("Lines copied from {source} to {destination}: {count}", **facts)
    else:
        summary = say("Lines moved from {source} to {destination}: {count}", **facts)
    if added < len(taken):
        summary = say("{summary} ({count} there already)", summary=summary, count=f"{len(taken) - added:,}")
    if args.dry_run:
        sys.stdout.writelines(f"{printable(line)}\n" for line in taken)
        common.tell(say("Dry run, so nothing was changed. {summary}", summary=summary), args)
    else:
        print(common.in_language(summary, args))
    return 0

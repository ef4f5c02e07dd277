"""`opdiff history LINE SIDE...`"""

from __future__ import annotations

import argparse
import json

from opdiff.cli import common
from opdiff.search.search import History, Probe, history


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("line", metavar="LINE", help="the call")
    parser.add_argument("sides", nargs="+", metavar="SIDE", help="the builds, oldest first")
    common.add_run_options(parser, subject=False)
    common.add_standard_options(parser)
    common.add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    common.load_twins(args.twins)
    options = {"order": args.order, "timeout": args.timeout, **common.standard_options(args)}
    sides = [*args.sides, common.with_patch(args.sides[-1], args)] if args.patch else args.sides
    builds = history(args.line, sides, args.reference, args.seed, **options)
    print_outcome(builds, args)
    return common.exit_status(result.verdict for result in builds)


def print_outcome(outcome: History | Probe, args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(outcome.to_dict(), allow_nan=False))
    else:
        print(outcome.to_markdown(args.lang).rstrip() if args.markdown else outcome)

"""`opdiff history LINE SIDE...`"""

import argparse

from opdiff.cli import common
from opdiff.search.history import history


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("line", metavar="LINE", help="the call")
    parser.add_argument("sides", nargs="+", metavar="SIDE", help="the builds, oldest first")
    common.add_options(parser, *common.RUN, "patch", "twins", *common.STANDARD)
    common.add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    sides = [*args.sides, common.with_patch(args.sides[-1], args)] if args.patch else args.sides
    builds = history(args.line, sides, **common.keywords(args, *common.RUN, *common.STANDARD))
    common.show(builds, args)
    return common.exit_status(result.verdict for result in builds)

"""`opdiff probe API`"""

from __future__ import annotations

import argparse

from opdiff.cli import common
from opdiff.cli.history import print_outcome
from opdiff.search.probe.search import BUDGET, TIMEOUT
from opdiff.search.search import probe


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("api", metavar="API_OR_LINE", help="such as paddle.logit, or a call to start from")
    parser.add_argument(
        "--budget",
        type=float,
        default=BUDGET,
        metavar="SECONDS",
        help=f"for the whole probe; default: {BUDGET:g}",
    )
    common.add_run_options(parser)
    common.add_output_options(parser)
    parser.set_defaults(timeout=TIMEOUT)


def run(args: argparse.Namespace) -> int:
    common.load_twins(args.twins)
    found = probe(
        args.api,
        common.with_patch(args.subject, args),
        args.reference,
        args.seed,
        budget=args.budget,
        timeout=args.timeout,
        order=args.order,
    )
    print_outcome(found, args)
    return 130 if found.interrupted else common.exit_status(found.verdicts)

"""`opdiff probe API`"""

import argparse

from opdiff.cli import common
from opdiff.search.probe.probe import probe
from opdiff.search.probe.search import BUDGET, TIMEOUT


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("api", metavar="API_OR_LINE", help="such as paddle.logit, or a call to start from")
    add("--budget", type=float, default=BUDGET, metavar="SECONDS", help=f"in total; default: {BUDGET:g}")
    common.add_options(parser, "subject", *common.RUN, "patch", "twins")
    common.add_output_options(parser)
    parser.set_defaults(timeout=TIMEOUT)


def run(args: argparse.Namespace) -> int:
    subject = common.with_patch(args.subject, args)
    found = probe(args.api, subject, **common.keywords(args, *common.RUN, "budget"))
    common.show(found, args)
    return 130 if found.interrupted else common.exit_status(found.verdicts)

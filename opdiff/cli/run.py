"""opdiff run SCRIPT [ARGS]"""

import argparse
from pathlib import Path

from opdiff.cli import common
from opdiff.errors import OpdiffError
from opdiff.recording.calls import MEMORY, Calls
from opdiff.recording.script import record_script


def configure(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # or a script's own `--t` would be refused as ambiguous
    add = parser.add_argument
    add("script", type=Path, metavar="SCRIPT", help="it is run as Python would run it")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own")
    common.add_options(parser, "subject", *common.RUN, "twins", "patch", *common.STANDARD)
    parser.set_defaults(subject=None, reference=None)
    add("--memory", type=float, default=MEMORY, metavar="BYTES", help="the most that the copies may take")
    common.add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.script.is_file():
        raise OpdiffError(f"there is no script at {args.script}")
    calls = Calls(args.memory)
    stdout = 2 if args.json or args.markdown else None  # so that ours has only the findings
    calls._recording = record_script([str(args.script), *args.arguments], int(args.memory), stdout)
    subject = common.with_patch(args.subject or "paddle", args) if args.patch else args.subject
    findings = calls.check(subject, **common.keywords(args, *common.RUN, *common.STANDARD))
    common.show(findings, args)
    return 1 if findings.verdict == "non-finite" else common.exit_status([findings.verdict])

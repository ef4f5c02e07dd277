"""opdiff dump LINE"""

import argparse
import sys
from pathlib import Path

from opdiff.cases.case import Case
from opdiff.checks.examine import estimate
from opdiff.checks.plan import Plan
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings, home
from opdiff.cli import common
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce import calls
from opdiff.fix.reproduce.script import is_as_written, recording_script
from opdiff.ops.drawing import draw_inputs
from opdiff.sides.calls import Build, Failure, Run
from opdiff.sides.side import PACKAGES


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("line", metavar="LINE", help="a call")
    parser.add_argument("--script", type=Path, default="record.py", metavar="FILE", help="default: record.py")
    parser.add_argument("--framework", choices=PACKAGES, help="default: the line's; torch runs its twin")
    common.add_options(parser, "seed", "twins")


def run(args: argparse.Namespace) -> int:
    if args.script.is_file() and not is_as_written(args.script.read_bytes()):
        raise OpdiffError(
            f"{args.script} has text that `opdiff dump` did not write; remove it, or name another file with --script"
        )
    case = Case.parse(args.line)
    record = _record_of_inputs(case, args.framework or home(case), args.seed)
    write_whole(args.script, recording_script(record, calls.forward(record)[0]))
    print(args.script)
    advice = f"On the other machine: python {args.script.name}; then here: opdiff check dump.npz"
    print(advice, file=sys.stderr)
    return 0


def _record_of_inputs(case: Case, framework: str, seed: int) -> Record:
    """A record with inputs and no verdict. Only a twin is run, to learn the torch calls that it makes."""
    settings = Settings.of(framework, framework, seed)
    if estimate(case) > settings.memory:
        raise OpdiffError("the call is too large to be judged on this machine; make its tensors smaller")
    plan = Plan(case, settings)
    if plan.binding.op is None:
        raise OpdiffError(f"the table has no entry for {case.api}, so a dump of it could not be judged")
    inputs, not_run = draw_inputs(plan.binding, seed), Run(failure=Failure("no-kernel", "setup", ""))
    runs = plan.run(inputs) if plan.twin_source else (not_run, not_run)
    build = Build(framework, framework, "", "unknown", recorded=True)
    return Record(plan.case, settings, build, build, "no-kernel", "", inputs=inputs, runs=runs)

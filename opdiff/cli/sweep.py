"""`opdiff sweep FILE... --out DIR`"""

import argparse
import sys
from pathlib import Path
from typing import Any

from opdiff.cases.files import STDIN
from opdiff.cli import common
from opdiff.errors import OpdiffError
from opdiff.sides.shipping import PREFIX
from opdiff.sweeps.files import FINDINGS, MANIFEST, RESULTS, Manifest, Mismatch
from opdiff.sweeps.options import MEMORY
from opdiff.sweeps.outcome import Sweep, load_sweep
from opdiff.sweeps.retest import SEEDS
from opdiff.sweeps.rows import FAILING
from opdiff.sweeps.sweep import sweep
from opdiff.text.phrases import say

_PLACEMENT = "workers", "gpus", "scheduler"
_AS_VERDICT = {"always": "differs", "sometimes": "differs", "no longer": "match", "not compared": "error"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="call lists, logs or globs; - is standard input")
    add("--out", required=True, type=Path, metavar="DIR", help="the folder to write, or to resume")
    add("--api", action="append", default=[], metavar="NAMES", help="only these, such as logit,'*.linalg.*'")
    add("--dtype", action="append", default=[], metavar="NAMES", help="only calls with such a tensor")
    common.add_options(parser, "subject", *common.RUN, "patch", "twins", *common.STANDARD, "lang")
    parser.set_defaults(subject=None, reference=None)  # so that a retest can default to the sweep's own
    add("--memory", type=float, default=MEMORY, metavar="GB", help=f"for each call; default: {MEMORY:g}")
    add("--scale-down", action="store_true", help="make large calls smaller first")
    add("--no-diagnosis", action="store_true", help="only compare: no causes, confirmation or shrinking")

    add = parser.add_argument_group("where it runs").add_argument
    add("--workers", type=int, metavar="N", help="default: one for each core")
    add("--gpus", metavar="IDS", help="a worker for each, such as 0,2-3")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster")

    afterwards = parser.add_argument_group("afterwards")
    either = afterwards.add_mutually_exclusive_group().add_argument
    either("--baseline", type=Path, metavar="DIR", help="print the changes, and fail only on new failures")
    either("--retest", action="store_true", help="run the failures again, with several seeds")
    add = afterwards.add_argument
    add("--seeds", type=int, default=SEEDS, metavar="N", help=f"for --retest; default: {SEEDS}")
    add("--csv", type=Path, metavar="FILE", help="export the results")
    add("--junit", type=Path, metavar="FILE", help="export the results as JUnit XML")
    add("--no-report", action="store_true", help="don't write DIR/report.html")


def run(args: argparse.Namespace) -> int:
    if args.baseline:  # checked first, since the sweep may take hours
        Manifest.read_finished((baseline := load_sweep(args.baseline)).folder)
        if baseline.folder.resolve() == args.out.resolve():
            raise OpdiffError("--baseline and --out are the same folder; sweep into a new one")
    try:
        result = _sweep(args)
    except KeyboardInterrupt:
        common.tell(say("opdiff: the results so far are kept, and the same command resumes"), args)
        raise
    if args.csv:
        result.to_csv(args.csv)
    if args.junit:
        result.to_junit(args.junit)
    if args.retest:
        retest = result.retest(args.seeds, **_sides(args), **common.keywords(args, *_PLACEMENT))
        common.show(retest, args)
        return common.exit_status([_AS_VERDICT[fails] for fails in retest.counts] or result.counts)
    if args.baseline:
        return _show_changes(baseline, result, args.lang)
    common.show(result, args)
    written = ", ".join(name for name in ("report.html", FINDINGS, RESULTS) if (args.out / name).exists())
    common.tell(say("Everything is in {folder}: {files}", folder=args.out, files=written), args)
    return common.exit_status(result.counts)


def _show_changes(baseline: Sweep, result: Sweep, lang: str) -> int:
    """Failures and errors that the baseline has too don't count for the exit status."""
    changes = result.since(baseline)
    print(changes.to_markdown(lang), end="")
    verdicts = {"match" if verdict in FAILING else verdict for verdict in result.counts}
    if result.counts.get("error", 0) <= baseline.counts.get("error", 0):
        verdicts.discard("error")
    return 1 if changes.new else common.exit_status(verdicts)


def _sweep(args: argparse.Namespace) -> Sweep:
    has_use = args.retest or args.baseline or args.csv or args.junit
    if not args.files and has_use and (args.out / MANIFEST).exists() and Manifest.read(args.out).finished:
        return load_sweep(args.out)
    if not args.files and sys.stdin.isatty():
        raise OpdiffError("name the call lists or logs to sweep, or pipe them in")
    try:
        return sweep(
            args.files or [STDIN],
            args.out,
            **_sides(args),
            **common.keywords(args, "seed", "order", "api", "dtype", "timeout", "memory", "scale_down"),
            **common.keywords(args, *common.STANDARD, *_PLACEMENT),
            diagnose=not args.no_diagnosis,
            report=not args.no_report,
        )
    except Mismatch:
        if not args.retest:
            raise
        return load_sweep(args.out)  # a retest adds nothing to the results, so it may try another build


def _sides(args: argparse.Namespace) -> dict[str, Any]:
    named = {side: name for side in ("subject", "reference") if (name := getattr(args, side)) is not None}
    if args.patch:
        is_retest = args.retest and (args.out / MANIFEST).exists()  # which patches the sweep's own subject
        default = Manifest.read(args.out).options.subject.removeprefix(PREFIX) if is_retest else "paddle"
        named["subject"] = common.with_patch(args.subject or default, args)
    return named

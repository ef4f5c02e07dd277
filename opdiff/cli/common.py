"""Options and conventions that several commands share."""

from __future__ import annotations

import argparse
import runpy
from collections.abc import Iterable
from typing import Any

from opdiff.checks.settings import TIMEOUT
from opdiff.errors import OpdiffError
from opdiff.fix.patched import patched


def add_run_options(parser: argparse.ArgumentParser, *, subject: bool = True) -> None:
    if subject:
        parser.add_argument("--subject", default="paddle", metavar="SIDE", help="default: paddle")
    parser.add_argument("--reference", default="torch", metavar="SIDE", help="default: torch")
    parser.add_argument("--seed", type=int, default=0, help="for the values that the line doesn't give")
    parser.add_argument("--order", type=int, choices=(1, 2), default=1, help="2 adds second derivatives")
    parser.add_argument("--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help="for each run")
    parser.add_argument(
        "--patch", metavar="FILE", help="Python that stands in for some of the subject's APIs"
    )
    parser.add_argument(
        "--twins", action="append", default=[], metavar="FILE", help="a Python file of your twins"
    )


def add_standard_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rtol", type=float, help="a relative tolerance, in place of the judge")
    parser.add_argument("--atol", type=float, help="an absolute tolerance, in place of the judge")
    parser.add_argument("--bitwise", action="store_true", help="demand bit-identical results")
    parser.add_argument("--audit", action="store_true", help="also look for errors that both sides share")


def standard_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("rtol", "atol", "bitwise", "audit")}


def add_output_options(parser: argparse.ArgumentParser) -> None:
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print JSON")
    output.add_argument("--markdown", action="store_true", help="print text for a pull request")
    parser.add_argument("--lang", choices=("en", "zh"), default="en", help="of the Markdown")


def with_patch(side: Any, args: argparse.Namespace) -> Any:
    return patched(side, args.patch) if args.patch else side


def load_twins(paths: Iterable[str]) -> None:
    for path in paths:
        try:
            runpy.run_path(path)
        except Exception as error:
            raise OpdiffError(f"the twins in {path} did not load: {type(error).__name__}: {error}") from None


def exit_status(verdicts: Iterable[str]) -> int:
    seen = set(verdicts)
    if seen & {"differs", "crash", "timeout"}:
        return 1
    return 2 if "error" in seen or not seen & {"match", "random"} else 0

"""Options, output and exit statuses that several commands share."""

import argparse
import json
import sys
from collections.abc import Iterable
from typing import Any

from opdiff.checks.settings import TIMEOUT
from opdiff.fix.patched import patched
from opdiff.sweeps.rows import FAILING, PASSING
from opdiff.text.blocks import Text
from opdiff.text.phrases import LANGUAGES
from opdiff.text.terminal import as_text

_OPTIONS: dict[str, dict[str, Any]] = {
    "subject": {"default": "paddle", "metavar": "SIDE", "help": "default: paddle"},
    "reference": {"default": "torch", "metavar": "SIDE", "help": "default: torch"},
    "seed": {"type": int, "default": 0, "help": "for the values that the line doesn't give"},
    "order": {"type": int, "choices": (1, 2), "default": 1, "help": "2 adds second derivatives"},
    "timeout": {"type": float, "default": TIMEOUT, "metavar": "SECONDS", "help": "for each run"},
    "patch": {"metavar": "FILE", "help": "a Python file that replaces some of the subject's APIs"},
    "twins": {"action": "append", "default": [], "metavar": "FILE", "help": "a Python file of your twins"},
    "rtol": {"type": float, "help": "a relative tolerance, instead of the judge"},
    "atol": {"type": float, "help": "an absolute tolerance, instead of the judge"},
    "bitwise": {"action": "store_true", "help": "require bit-identical results"},
    "audit": {"action": "store_true", "help": "also look for errors that both sides share"},
    "lang": {"choices": LANGUAGES, "default": "en", "help": "the language of the output; zh is Chinese"},
}
RUN = "reference", "seed", "order", "timeout"
STANDARD = "rtol", "atol", "bitwise", "audit"


def add_options(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **_OPTIONS[name])


def add_output_options(parser: argparse.ArgumentParser) -> None:
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print JSON")
    output.add_argument("--markdown", action="store_true", help="print text for a pull request")
    add_options(parser, "lang")


def keywords(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def with_patch(side: Any, args: argparse.Namespace) -> Any:
    return patched(side, args.patch) if args.patch else side


def show(outcome: Any, args: argparse.Namespace) -> None:
    """Print a probe, a history or a sweep in the format and language that the options ask for."""
    if getattr(args, "json", False):
        print(json.dumps(outcome.to_dict(), allow_nan=False))
    elif getattr(args, "markdown", False):
        print(outcome.to_markdown(args.lang).rstrip())
    else:
        print(as_text(outcome._blocks(), args.lang))


def in_language(sentence: str, args: argparse.Namespace) -> str:
    return as_text([Text(sentence)], args.lang)


def tell(sentence: str, args: argparse.Namespace) -> None:
    """On stderr, so that stdout has only the result."""
    print(in_language(sentence, args), file=sys.stderr)


def exit_status(verdicts: Iterable[str]) -> int:
    seen = set(verdicts)
    if seen.intersection(FAILING):
        return 1
    return 2 if "error" in seen or seen.isdisjoint(PASSING) else 0

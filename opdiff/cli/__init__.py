"""The command line. Each command is a module with `configure(parser)` and `run(args) -> exit status`."""

import argparse
import importlib
import os
import runpy
import sys
from collections.abc import Iterable, Sequence

from opdiff.errors import OpdiffError
from opdiff.version import __version__

COMMANDS = {
    "check": "compare one call on two sides, and find the cause of a difference",
    "run": "run a Python script, and check each operator call that it makes",
    "dump": "write a script that records a call on another machine, for check",
    "probe": "search an operator for differences, from its name alone",
    "history": "show one call across several builds",
    "sweep": "check every call in lists or logs, and group the failures by cause",
    "triage": "move the lines of a sweep between list files, by outcome",
    "report": "run notebooks from their configs into HTML reports",
    "new": "write an investigation notebook and its config for a call",
    "env": "add, list or remove environments with other builds",
    "doctor": "list the sides, and what to do about any problem",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="opdiff", description="Why do a Paddle and a torch operator differ, and which one is right?"
    )
    parser.add_argument("--version", action="version", version=f"opdiff {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")
        if argv and argv[0] == name:  # only the chosen command pays for its imports
            module = importlib.import_module(f"opdiff.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        load_twins(getattr(args, "twins", ()))
        return args.run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OpdiffError, OSError) as error:
        print(f"opdiff: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("opdiff: interrupted", file=sys.stderr)
        return 130


def load_twins(paths: Iterable[str]) -> None:
    for path in paths:
        try:
            runpy.run_path(path)
        except Exception as error:
            raise OpdiffError(f"the twins in {path} did not load: {type(error).__name__}: {error}") from None

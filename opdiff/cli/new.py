"""`opdiff new`"""

from __future__ import annotations

import argparse
import os
import sys

from opdiff.checks.settings import Settings
from opdiff.configs import project_root
from opdiff.notebook.reports.scaffold import scaffold
from opdiff.search.probe.search import starting_case


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("line", metavar="LINE", help="a call, or an API's name for the table's example of it")
    parser.add_argument("--name", help="of the files; default: the operator's, numbered if it is taken")
    parser.add_argument("--subject", default="paddle", metavar="SIDE", help="default: paddle")
    parser.add_argument("--reference", default="torch", metavar="SIDE", help="default: torch")
    parser.add_argument("--seed", type=int, default=0, help="for the values that the line doesn't give")


def run(args: argparse.Namespace) -> int:
    case = starting_case(args.line)
    settings = {"subject": args.subject, "reference": args.reference, "seed": args.seed}
    Settings.of(**settings)  # a misspelt side is better heard of now
    notebook, config = scaffold(case, settings, project_root(), args.name)
    print(os.path.relpath(notebook), os.path.relpath(config), sep="\n")
    print(f"Open the notebook in JupyterLab, or run: opdiff report {config.stem}", file=sys.stderr)
    return 0

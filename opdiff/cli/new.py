"""`opdiff new`"""

import argparse
import os

from opdiff.checks.settings import Settings
from opdiff.cli import common
from opdiff.configs import project_root
from opdiff.notebook.reports.scaffold import scaffold
from opdiff.search.probe.search import starting_case
from opdiff.text.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("line", metavar="LINE", help="a call, or an API's name for the table's example of it")
    parser.add_argument("--name", help="of the files; default: the operator's, numbered if it is taken")
    common.add_options(parser, "subject", "reference", "seed", "lang")


def run(args: argparse.Namespace) -> int:
    case = starting_case(args.line)
    settings = common.keywords(args, "subject", "reference", "seed")
    Settings.of(**settings)  # reports a misspelt side before any file is written
    notebook, config = scaffold(case, settings, project_root(), args.name)
    print(os.path.relpath(notebook), os.path.relpath(config), sep="\n")
    common.tell(say("Open the notebook in JupyterLab, or run: opdiff report {name}", name=config.stem), args)
    return 0

"""Run a notebook's cells in this process. That starts no kernel, and shares the sides."""

import atexit
import contextlib
import os
import sys
from pathlib import Path
from unittest.mock import patch

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from opdiff.errors import NothingCompared

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


@contextlib.contextmanager
def session():
    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell.instance(config=config)
    folder = os.getcwd()
    os.chdir(NOTEBOOKS)
    try:
        with patch.dict(os.environ, OPDIFF_HEADLESS="1"), patch.object(shell, "showtraceback"):
            yield shell
    finally:
        os.chdir(folder)
        shell.cleanup()
        atexit.unregister(shell.atexit_operations)
        InteractiveShell.clear_instance()


def outputs_of(shell, name, parameters, past_errors=False, shown=False):
    """Run every cell, as Run All does, or `past_errors` as Shift+Enter does. Only a `shown` run renders pictures."""
    shell.ast_node_interactivity = "last_expr" if shown else "none"
    shell.display_formatter.active_types = ["text/plain", *["text/html", "image/png"] * shown]
    with capture_output() as captured, contextlib.suppress(NothingCompared):
        shell.display_trap.hook = sys.displayhook  # or a cell's last value would not be captured
        for cell in cells(NOTEBOOKS / f"{name}.ipynb", "code"):
            outcome = shell.run_cell(cell.source, store_history=True)
            if not past_errors:
                outcome.raise_error()
            if "parameters" in cell.metadata.get("tags", ()):
                assert parameters.keys() <= shell.user_ns.keys()
                shell.user_ns.update(parameters)
    return captured


def run_all(shell, name, **parameters):
    """Each claim that was shown, as its text and whether it held."""
    outputs = outputs_of(shell, name, parameters).outputs
    shown = [out.metadata["opdiff-claim"] for out in outputs if "opdiff-claim" in out.metadata]
    return {claim["text"]: claim["holds"] for claim in shown}


def claims_of(name, **parameters):
    with session() as shell:
        return run_all(shell, name, **parameters)

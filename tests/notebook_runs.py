"""Run a notebook's cells in this process. That starts no kernel, shares the sides, and renders no picture."""

import atexit
import contextlib
import os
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
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"ast_node_interactivity": "none"})
    shell = InteractiveShell.instance(config=config)
    shell.display_formatter.active_types = ["text/plain"]
    try:
        with patch.dict(os.environ, OPDIFF_HEADLESS="1"), patch.object(shell, "showtraceback"):
            yield shell
    finally:
        shell.cleanup()
        atexit.unregister(shell.atexit_operations)
        InteractiveShell.clear_instance()


def run_all(shell, name, past_errors=False, **parameters):
    """Each claim that was shown, as its text and whether it held."""
    with capture_output() as captured, contextlib.suppress(NothingCompared):
        for cell in cells(NOTEBOOKS / f"{name}.ipynb", "code"):
            outcome = shell.run_cell(cell.source)
            if not past_errors:
                outcome.raise_error()
            if "parameters" in cell.metadata.get("tags", ()):
                assert parameters.keys() <= shell.user_ns.keys()
                shell.user_ns.update(parameters)
    shown = [out.metadata["opdiff-claim"] for out in captured.outputs if "opdiff-claim" in out.metadata]
    return {claim["text"]: claim["holds"] for claim in shown}


def claims_of(name, **parameters):
    with session() as shell:
        return run_all(shell, name, **parameters)

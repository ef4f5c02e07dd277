"""Keep a notebook from going on with the last run's results after one of its cells has stopped."""

import ast
import symtable
from contextlib import suppress
from functools import cache
from typing import Any

from IPython.core.error import InputRejected
from IPython.core.getipython import get_ipython

from opdiff.errors import OpdiffError


class StaleResult(OpdiffError, InputRejected):
    """A cell reads a variable that another cell failed to renew."""


def guard_later_cells() -> None:
    if shell := get_ipython():
        _Guard(shell)


@cache  # one for each shell
class _Guard:
    """No variable is deleted. A cell that is refused has stopped too, so its own variables become stale."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._stale = shell, set[str]()
        shell.ast_transformers.append(self)
        shell.events.register("post_run_cell", self._after_cell)

    def visit(self, cell: ast.AST) -> ast.AST:
        names = [node for node in ast.walk(cell) if isinstance(node, ast.Name)]
        own = {x.id for x in names if isinstance(x.ctx, ast.Store)}
        own |= {x.arg for x in ast.walk(cell) if isinstance(x, ast.arg)}
        own |= {x.name for x in ast.walk(cell) if isinstance(x, ast.FunctionDef | ast.ClassDef)}
        if stale := self._stale.intersection(x.id for x in names) - own:
            raise StaleResult(
                f"this cell was not run, because the cell that sets {', '.join(sorted(stale))} stopped early. "
                "Correct that cell or the parameters, and run from there."
            )
        return cell

    def _after_cell(self, outcome: Any) -> None:
        """A mistake in new code leaves earlier results as they are."""
        source, error = outcome.info.raw_cell, outcome.error_before_exec or outcome.error_in_exec
        is_rerun = self._shell.history_manager.input_hist_raw.count(source.rstrip("\n")) > 1
        with suppress(SyntaxError):
            if error is None:
                self._stale -= _assigned(self._shell.transform_cell(source))
            elif is_rerun or isinstance(error, OpdiffError):
                self._stale |= _assigned(self._shell.transform_cell(source))


def _assigned(code: str) -> set[str]:
    return {x.get_name() for x in symtable.symtable(code, "cell", "exec").get_symbols() if x.is_assigned()}

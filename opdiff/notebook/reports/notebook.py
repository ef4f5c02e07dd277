"""Read a notebook, and check the parameters for it. papermill only warns about wrong ones."""

from __future__ import annotations

import ast
import copy
import os
import re
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from opdiff.configs import check_names
from opdiff.errors import OpdiffError

_HEADING = re.compile(r"^ {0,3}#{1,6}[ \t]+(.+?)[ \t#]*$", re.MULTILINE)
_KINDS = {
    bool: "true or false",
    int | float: "a number",
    str: "text",
    list | tuple: "a list",
    dict: "a mapping",
}


def read_notebook(path: Path) -> NotebookNode:
    try:
        notebook = nbformat.reads(path.read_text("utf-8-sig"), as_version=4)
    except OSError as error:
        raise OpdiffError(f"{path}: {error.strerror}") from None
    except Exception as error:  # nbformat raises many kinds for a file that is something else
        raise OpdiffError(f"{path} is not a notebook: {str(error)[:100]}") from None
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


def split_title(notebook: NotebookNode) -> tuple[str | None, list[NotebookNode]]:
    """The text of the first heading, and a copy of the cells without it."""
    cells = copy.deepcopy(notebook.cells)
    for cell in cells:
        if cell.cell_type == "markdown" and (match := _HEADING.search(cell.source)):
            cell.source = _HEADING.sub("", cell.source, count=1)
            return match[1], cells
    return None, cells


def checked_parameters(notebook: NotebookNode, parameters: dict[str, Any], place: str) -> dict[str, Any]:
    """The parameters as papermill can pass them. Raises if one would be ignored or misread."""
    if not parameters:
        return {}
    defaults = _defaults(notebook, place)
    check_names(parameters, defaults, place, "parameter")
    for name, default in defaults.items():
        if name in parameters:
            _check_kind(parameters[name], default, f"{place}: {name}")
        elif used := parameters.keys() & {x.id for x in ast.walk(default) if isinstance(x, ast.Name)}:
            raise OpdiffError(
                f"{place}: the parameters cell derives {name} from {min(used)}, so {name} would keep "
                "its old value; compute it in the next cell"
            )
    return {name: _plain(value, f"{place}: {name}") for name, value in parameters.items()}


def _defaults(notebook: NotebookNode, place: str) -> dict[str, ast.expr]:
    cell = next((cell for cell in notebook.cells if tagged(cell, "parameters")), None)
    if cell is None:
        raise OpdiffError(
            f"{place}: the notebook takes no parameters; tag the cell that sets them `parameters`"
        )
    try:
        statements = ast.parse(re.sub(r"(?m)^[%!].*", "", cell.source)).body
    except SyntaxError as error:
        raise OpdiffError(f"{place}: line {error.lineno} of the parameters cell: {error.msg}") from None
    defaults: dict[str, ast.expr] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                defaults |= _assigned(target, statement.value)
    return defaults


def _assigned(target: ast.expr, value: ast.expr) -> dict[str, ast.expr]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        pairs = zip(target.elts, value.elts, strict=False)
        return {name: part for pair in pairs for name, part in _assigned(*pair).items()}
    return {target.id: value} if isinstance(target, ast.Name) else {}


def _check_kind(value: Any, default: ast.expr, place: str) -> None:
    try:
        expected = _kind(ast.literal_eval(default))
    except ValueError:
        return
    if expected and (found := _kind(value)) and found != expected:
        advice = "; put it in quotes" if expected == "text" else ""
        raise OpdiffError(f"{place} must be {expected}, like {ast.unparse(default)}, not {value!r}{advice}")


def _kind(value: Any) -> str | None:
    return next((name for kind, name in _KINDS.items() if isinstance(value, kind)), None)


def _plain(value: Any, place: str) -> Any:
    """papermill would pass anything else, a tuple included, as a string."""
    if isinstance(value, list | tuple):
        return [_plain(item, place) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, place) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    if not isinstance(value, str | int | float | None):
        raise OpdiffError(f"{place} can't be passed to a notebook: it is a {type(value).__name__}")
    return value

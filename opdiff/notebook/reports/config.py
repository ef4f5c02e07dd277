"""A report's config: a notebook, and parameters that are checked here, since papermill only warns."""

import ast
import copy
import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from opdiff.configs import SIDES_FILES, as_mapping, check_names, hint, project_root, read_config
from opdiff.errors import OpdiffError

CELL_LIMIT = 900.0
_KEYS = ("format", "notebook", "parameters", "title", "timeout")
_HEADING = re.compile(r"^ {0,3}#{1,6}[ \t]+(.+?)[ \t#]*$", re.MULTILINE)
_KINDS = {bool: "true or false", int | float: "a number", str: "text", list: "a list", dict: "a mapping"}


@dataclass(frozen=True)
class Config:
    name: str
    """What the report's files are called."""
    notebook: Path
    parameters: dict[str, Any] = field(default_factory=dict)
    title: str | None = None
    timeout: float = CELL_LIMIT
    """Seconds for one cell."""
    command: str | None = None
    """What makes the report again."""
    cwd: Path | None = None
    """Where the notebook runs, if not in its own folder."""


def load_configs(arguments: Sequence[str]) -> list[Config]:
    """Every config is read before any runs, so that one message names all that are wrong."""
    folder = project_root() / "configs"
    paths = [path for argument in arguments for path in _named(argument, folder)] or _inside(folder)
    paths = [path for path in paths if path.name not in SIDES_FILES] or paths  # as from configs/*.yaml
    configs: dict[str, Config] = {}
    problems = []
    for path in dict.fromkeys(Path(os.path.relpath(path)) for path in paths):
        try:
            if path.stem in configs or path.stem == "index":
                raise OpdiffError(f"{path} would overwrite another {path.stem}.html; rename it")
            configs[path.stem] = load_config(path)
        except OpdiffError as error:
            problems.append(str(error))
    if problems:
        raise OpdiffError("\n".join(problems))
    return list(configs.values())


def load_config(path: Path) -> Config:
    if path.name in SIDES_FILES:
        raise OpdiffError(f"{path} names sides, and is not a report's config")
    root = project_root(path.absolute().parent)
    command = shlex.join(["opdiff", "report", os.path.relpath(path, root)])
    if path.suffix == ".ipynb":
        read_notebook(path)
        return Config(path.stem, path, command=command)
    data = read_config(path)
    check_names(data, _KEYS, str(path))
    if not isinstance(data.get("notebook"), str):
        raise OpdiffError(f"{path} must name its notebook, as in `notebook: notebooks/{path.stem}.ipynb`")
    if not isinstance(title := data.get("title"), str | None):
        raise OpdiffError(f"{path}: title must be text; put it in quotes")
    timeout = data.get("timeout", CELL_LIMIT)
    if type(timeout) not in (int, float) or not 0 < timeout < math.inf:
        raise OpdiffError(f"{path}: timeout must be a positive number of seconds, not {timeout!r}")
    notebook = _notebook(data["notebook"], path, root)
    cells = read_notebook(notebook).cells
    if parameters := as_mapping(data.get("parameters"), f"{path}: parameters"):
        _check_parameters(parameters, _defaults(cells, str(path)), str(path))
    parameters = {name: _plain(value, f"{path}: {name}") for name, value in parameters.items()}
    return Config(path.stem, notebook, parameters, title, timeout, command)


def _named(argument: str, folder: Path) -> list[Path]:
    """A file, a folder of configs, or the bare name of a config in the project."""
    for path in (Path(argument), folder.parent / argument, folder / argument, folder / f"{argument}.yaml"):
        if path.exists():
            return _inside(path) if path.is_dir() else [path]
    known = [path.stem for path in folder.glob("*.y*ml") if path.name not in SIDES_FILES]
    advice = f"; {hint(Path(argument).stem, sorted(known))}" if known else ""
    raise OpdiffError(f"there is no config {argument}{advice}")


def _inside(folder: Path) -> list[Path]:
    paths = sorted([*folder.glob("*.yaml"), *folder.glob("*.yml")])
    if found := [path for path in paths if path.name not in SIDES_FILES and not path.name.startswith(".")]:
        return found
    raise OpdiffError(f"there are no report configs in {folder}; write one with: opdiff new LINE")


def _notebook(name: str, config: Path, root: Path) -> Path:
    spelt = Path(os.path.expanduser(name.replace("\\", "/")))
    for folder in (root, config.parent, root / "notebooks"):
        if os.path.isfile(folder / spelt):
            return folder / spelt
    known = sorted(f"notebooks/{path.name}" for path in (root / "notebooks").glob("*.ipynb"))
    raise OpdiffError(f"{config}: there is no notebook {name}" + (f"; {hint(name, known)}" if known else ""))


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.reads(path.read_text("utf-8-sig"), as_version=4)
    except OSError as error:
        raise OpdiffError(f"{path}: {error.strerror}") from None
    except Exception as error:  # nbformat raises many kinds for a file that is something else
        raise OpdiffError(f"{path} is not a notebook: {str(error)[:100]}") from None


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


def _check_parameters(parameters: dict[str, Any], defaults: dict[str, ast.expr], place: str) -> None:
    """Raises if one would be ignored or misread."""
    check_names(parameters, defaults, place, "parameter")
    for name, default in defaults.items():
        if name in parameters:
            _check_kind(parameters[name], default, f"{place}: {name}")
        elif used := parameters.keys() & {x.id for x in ast.walk(default) if isinstance(x, ast.Name)}:
            raise OpdiffError(
                f"{place}: the parameters cell derives {name} from {min(used)}, so {name} would keep "
                "its old value; compute it in the next cell"
            )


def _defaults(cells: list[NotebookNode], place: str) -> dict[str, ast.expr]:
    if not (cell := next((cell for cell in cells if tagged(cell, "parameters")), None)):
        raise OpdiffError(f"{place}: the notebook takes no parameters; tag its cell of defaults `parameters`")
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
        return {name: x for part in map(_assigned, target.elts, value.elts) for name, x in part.items()}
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
    value = list(value) if isinstance(value, tuple) else value
    return next((name for kind, name in _KINDS.items() if isinstance(value, kind)), None)


def _plain(value: Any, place: str) -> Any:
    """papermill would pass anything else, a tuple included, as a string."""
    if isinstance(value, list | tuple):
        return [_plain(item, place) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, place) for key, item in value.items()}
    if not isinstance(value, str | int | float | None):
        raise OpdiffError(f"{place} can't be passed to a notebook: it has a {type(value).__name__}")
    return value

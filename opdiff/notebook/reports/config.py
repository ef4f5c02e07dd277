"""A report's config: a notebook and its parameters."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opdiff.configs import SIDES_FILES, as_mapping, check_names, hint, project_root, read_config
from opdiff.errors import OpdiffError
from opdiff.notebook.reports.notebook import checked_parameters, read_notebook

CELL_LIMIT = 900.0
_KEYS = ("format", "notebook", "parameters", "title", "timeout")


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
    given = as_mapping(data.get("parameters"), f"{path}: parameters")
    parameters = checked_parameters(read_notebook(notebook), given, str(path))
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

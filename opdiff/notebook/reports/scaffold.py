"""Write a first investigation of any call: a notebook and its config."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path
from typing import Any

import nbformat
from ruamel.yaml import YAML

from opdiff.cases.case import Case
from opdiff.configs import FORMAT
from opdiff.durable import replacing, write_whole
from opdiff.errors import OpdiffError
from opdiff.notebook.reports.first_notebook import first_notebook

_RESERVED = ("index", "sides")


def scaffold(case: Case, settings: dict[str, Any], root: Path, name: str | None = None) -> tuple[Path, Path]:
    """The paths of the new notebook and config. `settings` holds `subject`, `reference` and `seed`."""
    name = _given_name(name, root) if name is not None else _free_name(case.api, root)
    notebook, config = _paths(name, root)[:2]
    described = {"format": FORMAT, "notebook": f"notebooks/{name}.ipynb", "parameters": settings}
    for path in (notebook, config):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(notebook, nbformat.writes(first_notebook(case, settings)) + "\n")
    with replacing(config) as file:
        YAML().dump(described, file)
    return notebook, config


def _paths(name: str, root: Path) -> list[Path]:
    return [
        root / path for path in (f"notebooks/{name}.ipynb", f"configs/{name}.yaml", f"configs/{name}.yml")
    ]


def _given_name(name: str, root: Path) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,79}", name) or name in _RESERVED:
        raise OpdiffError(
            f"{name!r} can't name a report; use letters, digits, - and _, but not index or sides"
        )
    if taken := next(filter(os.path.lexists, _paths(name, root)), None):
        raise OpdiffError(f"{os.path.relpath(taken)} exists already; choose another --name")
    return name


def _free_name(api: str, root: Path) -> str:
    stem = api.rpartition(".")[2].strip("_")[:70]
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(x for x in names if x not in _RESERVED and not any(map(os.path.lexists, _paths(x, root))))

"""Write a first investigation of any call: a notebook and its config."""

import itertools
import os
import re
from pathlib import Path
from typing import Any

import jinja2
import nbformat
import numpy as np
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from ruamel.yaml import YAML

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.configs import FORMAT
from opdiff.durable import replacing, write_whole
from opdiff.errors import OpdiffError
from opdiff.ops.table import find

_RESERVED = ("index", "sides")
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_FACTORS = np.geomspace(1 / 16, 16, 17)


def scaffold(case: Case, settings: dict[str, Any], root: Path, name: str | None = None) -> tuple[Path, Path]:
    """The paths of the new notebook and config. `settings` holds `subject`, `reference` and `seed`."""
    name = _name(name, case.api, root)
    notebook, config = _paths(name, root)[:2]
    described = {"format": FORMAT, "notebook": f"notebooks/{name}.ipynb", "parameters": settings}
    for path in (notebook, config):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(notebook, nbformat.writes(_notebook(case, settings)) + "\n")
    with replacing(config) as file:
        YAML().dump(described, file)
    return notebook, config


def _paths(name: str, root: Path) -> list[Path]:
    return [root / f"notebooks/{name}.ipynb", root / f"configs/{name}.yaml", root / f"configs/{name}.yml"]


def _name(given: str | None, api: str, root: Path) -> str:
    """By default the operator's, numbered if it is taken."""
    if given is None:
        stem = api.rpartition(".")[2].strip("_")[:70]
        names = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
        return next(x for x in names if x not in _RESERVED and not any(map(os.path.lexists, _paths(x, root))))
    if not re.fullmatch(r"\w[\w.-]{0,79}", given) or given in _RESERVED:
        raise OpdiffError(
            f"{given!r} can't name a report; use letters, digits, - and _, but not index or sides"
        )
    if taken := next(filter(os.path.lexists, _paths(given, root)), None):
        raise OpdiffError(f"{os.path.relpath(taken)} exists already; choose another --name")
    return given


def _notebook(case: Case, settings: dict[str, Any]) -> nbformat.NotebookNode:
    lines = {"line": str(case)} | ({"ramp": str(ramp)} if (ramp := _ramp(case)) else {})
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), trim_blocks=True)
    text = templates.get_template("first_notebook.md.jinja").render(api=case.api, parameters=lines | settings)
    parts = zip(itertools.cycle([new_markdown_cell, new_code_cell]), re.split(r"(?m)^```.*$", text))
    cells = [new_cell(source.strip()) for new_cell, source in parts if source.strip()]
    cells[1].metadata.tags = ["parameters"]
    return new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


def _ramp(case: Case) -> Case | None:
    """For an elementwise call on one given value: the same call on multiples of that value, to plot."""
    op, tensors = find(case.api), case.tensors
    if not (op and op.facts.elementwise and tensors and all(x.size == 1 for x in tensors)):
        return None
    if (first := tensors[0]).values is None or not dtypes.is_inexact(first.dtype):
        return None
    with np.errstate(all="ignore"):
        values = dtypes.cast(dtypes.widen(first.values).reshape(-1) * _FACTORS, first.dtype)
    scaled = TensorSpec((values.size,), first.dtype, values)
    return case.map(lambda leaf: scaled if leaf is first else leaf)

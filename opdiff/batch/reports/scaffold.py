"""Write a first investigation of any call: a notebook and its config."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from ruamel.yaml import YAML

from opdiff.cases.case import Case
from opdiff.configs import FORMAT
from opdiff.durable import replacing, write_whole
from opdiff.errors import OpdiffError

_RESERVED = ("index", "sides")
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}

# A heading, what the reader should look for, and the code.
_SECTIONS = [
    (
        "The answer",
        "Both sides get the same input bits and the same upstream gradient. Every output and gradient is "
        "compared, and a referee tells rounding from faults.",
        """\
import opdiff

result = opdiff.check(line, subject, reference, seed, audit=True)
if result.verdict == "too-large":
    result = opdiff.check(line, subject, reference, seed, audit=True, scale_down=True)
result""",
    ),
    (
        "The picture",
        "Differences that gather at one end of the inputs' range, or in one row, point at their cause.",
        "result.plot()",
    ),
    (
        "The smallest example",
        "Shrinking drops elements and simplifies values for as long as the same difference remains.",
        """\
failed = result.verdict in ("differs", "crash", "timeout")
smallest = result.shrink() if failed else result
display(smallest) if failed else print(f"The verdict is {result.verdict}, so there is nothing to shrink.")""",
    ),
    (
        "How far it goes",
        "A probe varies the call: its dtype, shapes and options, and the values at which kernels tend to fail. "
        "It keeps one small example of each distinct finding.",
        "opdiff.probe(line, subject=subject, reference=reference, seed=seed, budget=probe_seconds)",
    ),
    (
        "Other builds",
        "The same call on other releases, or on a build with the fix, shows where the behaviour changed.",
        """\
if other_builds:
    display(opdiff.history(smallest.case, [*other_builds, subject], reference=reference, seed=seed))
else:
    print("None was named. Run `opdiff env add paddle@3.0.0`, and add it to other_builds.")""",
    ),
    (
        "Text for the pull request",
        "`smallest.to_test()` gives a regression test to go with it.",
        "opdiff.publish(smallest)",
    ),
]


def scaffold(case: Case, settings: dict[str, Any], root: Path, name: str | None = None) -> tuple[Path, Path]:
    """The paths of the new notebook and config. `settings` holds `subject`, `reference` and `seed`."""
    name = _given_name(name, root) if name is not None else _free_name(case.api, root)
    notebook, config = _paths(name, root)[:2]
    described = {"format": FORMAT, "notebook": f"notebooks/{name}.ipynb", "parameters": settings}
    for path in (notebook, config):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(notebook, nbformat.writes(_notebook(case, settings)) + "\n")
    with replacing(config) as file:
        YAML().dump(described, file)
    return notebook, config


def _notebook(case: Case, settings: dict[str, Any]) -> nbformat.NotebookNode:
    parameters = {"line": str(case), **settings, "other_builds": [], "probe_seconds": 20}
    assignments = "\n".join(f"{key} = {value!r}" for key, value in parameters.items())
    cells = [
        new_markdown_cell(f"# Do the two sides agree on `{case.api}`, and if not, why?"),
        new_code_cell(assignments, metadata={"tags": ["parameters"]}),
    ]
    for heading, guide, code in _SECTIONS:
        cells += [new_markdown_cell(f"## {heading}\n\n{guide}"), new_code_cell(code)]
    return new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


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

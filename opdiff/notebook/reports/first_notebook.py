"""The cells of a first investigation of any call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import nbformat
import numpy as np
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.ops.table import find

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_FACTORS = np.geomspace(1 / 16, 16, 17)

Section = tuple[str, ...]
"""A heading, what the reader should look for, and the code cells."""

_ANSWER = (
    "The answer",
    "Both sides get the same input bits and the same upstream gradient. Every output and gradient is "
    "compared, and the judge tells rounding from faults.",
    """\
from textwrap import fill

import opdiff

result = opdiff.check(line, subject, reference, seed, audit=True)
if result.verdict == "too-large":
    result = opdiff.check(line, subject, reference, seed, audit=True, scale_down=True)
failed = result.verdict in ("differs", "crash", "timeout")
result""",
)
_LOOK_FOR = "Differences that gather at one end of the inputs' range, or in one row, point at their cause."
_PICTURE = (
    "The picture",
    f"This is the call as it was given. {_LOOK_FOR} A single number, such as a loss, gives way to a gradient.",
    """\
places = [*(d.where for d in result.differences), *result.checked]
arrays = [where for where in places if all(x is not None and x.size > 1 for x in result.values(where))]
is_one_number = result.checked and (measured := result.compare()) and measured.size == 1
result.plot(arrays[0] if is_one_number and arrays else None)""",
)
_RAMP = (
    "The picture",
    f"One element makes no picture, so here it runs from a sixteenth of its value to 16 times it. {_LOOK_FOR}",
    "opdiff.check(ramp, subject, reference, seed).plot()",
)
_SMALLEST = (
    "The smallest example",
    "Shrinking drops elements and simplifies values for as long as the same difference remains.",
    """\
smallest = result.shrink() if failed else result
display(smallest) if failed else print(f"The verdict is {result.verdict}, so there is nothing to shrink.")""",
)
_WHY = (
    "Why it happens",
    "First what the experiments showed, and then the kernels that ran, with their source. For the kernels that "
    "Paddle's wheel has no source for, set `checkout` to a clone of its repository.",
    """\
for difference in result.differences:
    print(fill(" ".join([f"{difference.where}: {difference.summary}", *difference.evidence]), 100))
if failed or result.checked:
    display(result.source(checkout))""",
)
_HYPOTHESES = (
    "Which formula does each side compute?",
    "Write the candidates in numpy, and see which one each side reproduces bit for bit. A formula names what it "
    "needs: the call's parameters, `out`, and `g` for the upstream gradient.",
    """\
formulas = {
    # "-g * (y * y)": lambda g, out: -g * (out * out),
}
result.hypotheses(formulas) if formulas else print("No formula has been tried yet.")""",
)
_EXTENT = (
    "How far it goes",
    "A probe varies the call: its dtype, shapes and options, and the values at which kernels tend to fail. "
    "It keeps one small example of each distinct finding.",
    "opdiff.probe(line, subject=subject, reference=reference, seed=seed, budget=probe_seconds)",
)
_BUILDS = (
    "Other builds",
    "The same call on other releases, or on a build with the fix, shows where the behaviour changed.",
    """\
if other_builds:
    display(opdiff.history(smallest.case, [*other_builds, subject], reference=reference, seed=seed))
else:
    print("None was named. Run `opdiff env add paddle@3.0.0`, and add it to other_builds.")""",
)
_TEXT = (
    "Text for the pull request",
    "Fill in what is marked TODO. `smallest.to_test()` gives a regression test to go with it.",
    "opdiff.publish(smallest, smallest.to_pull_request(after, checked, checkout=checkout) if failed else None)",
)


def first_notebook(case: Case, settings: dict[str, Any]) -> nbformat.NotebookNode:
    """`settings` holds `subject`, `reference` and `seed`."""
    lines = {"line": str(case)} | ({"ramp": str(ramp)} if (ramp := _ramp(case)) else {})
    options: dict[str, Any] = {"checkout": None, "try_patch": False, "other_builds": [], "probe_seconds": 20}
    assignments = "\n".join(f"{key} = {value!r}" for key, value in (lines | settings | options).items())
    picture = _RAMP if ramp else _PICTURE
    sections = _ANSWER, picture, _SMALLEST, _WHY, _HYPOTHESES, _EXTENT, _patch(case.api), _BUILDS, _TEXT
    cells = [
        new_markdown_cell(f"# Do the two sides agree on `{case.api}`, and if not, why?"),
        new_code_cell(assignments, metadata={"tags": ["parameters"]}),
        *(cell for section in sections for cell in _cells(section)),
    ]
    return new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


def _cells(section: Section) -> Iterator[nbformat.NotebookNode]:
    heading, guide, *code = section
    yield new_markdown_cell(f"## {heading}\n\n{guide}")
    yield from map(new_code_cell, code)


def _patch(api: str) -> Section:
    return (
        "Try a fix",
        "Write the new formula in `fix`, and set `try_patch`. It stands in for the API with no rebuild, and a probe "
        "looks for what it breaks. For a backward of your own, apply a `PyLayer` in it.",
        f"""\
def fix(*args, **kwargs):
    import {api.partition(".")[0]}

    return {api}(*args, **kwargs)  # in here, this is still the built kernel""",
        f"""\
after, checked = None, []
if try_patch:
    patch = opdiff.patched(subject, {{"{api}": fix}})
    after = smallest.rerun(patch)
    checked = [opdiff.probe(line, patch, reference, seed, budget=probe_seconds)]
    display(after, *checked)
else:
    print("No fix has been tried yet.")""",
    )


def _ramp(case: Case) -> Case | None:
    """An elementwise call on one given value, with that value scaled down and up."""
    op, tensors = find(case.api), case.tensors
    if not (op and op.facts.elementwise and tensors and all(x.size == 1 for x in tensors)):
        return None
    if (first := tensors[0]).values is None or not dtypes.is_inexact(first.dtype):
        return None
    with np.errstate(all="ignore"):
        values = dtypes.cast(dtypes.widen(first.values).reshape(-1) * _FACTORS, first.dtype)
    scaled = TensorSpec((values.size,), first.dtype, values)
    return case.map(lambda leaf: scaled if leaf is first else leaf)

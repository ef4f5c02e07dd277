"""The formula of one of torch's backward nodes, from the `derivatives.yaml` in its wheel."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

from opdiff.fix.source.kernels import Quote, line_of

_WHEEL_PATH = "torchgen/packaged/autograd/derivatives.yaml"
_REPOSITORY_PATH = "tools/autograd/derivatives.yaml"
_ENTRY = re.compile(r"^- name: ((\w+)[\w.]*)\((.*)\) ->.*\n(?: .*\n)*", re.MULTILINE)
_FORMULA = re.compile(r"^( +)([\w, ]+):.*\n(?:\1 .*\n)*", re.MULTILINE)


@cache
def derivatives(package: Path, commit: str) -> dict[str, Quote]:
    """By node. torch calls the second entry for `sum` `SumBackward1`."""
    path = package.parent / _WHEEL_PATH
    text = path.read_text("utf-8") if path.exists() else ""
    quotes, counts = {}, Counter[str]()
    for entry in _ENTRY.finditer(text):
        node = f"{entry[2].title().replace('_', '')}Backward".replace("ForwardBackward", "Backward")
        quotes[f"{node}{counts[node]}"] = Quote(
            entry[1], _REPOSITORY_PATH, line_of(entry), _backward_only(entry)
        )
        counts[node] += 1
    return quotes


def _backward_only(entry: re.Match[str]) -> str:
    """The formulas named after outputs are for forward mode, and some are for nested tensors. Neither ran."""
    kept = {*re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", entry[3]), "output_differentiability"}
    text = re.sub(r"^    (?!Default)\w+:\n(?:      .*\n)*", "", entry[0], flags=re.MULTILINE)
    head, default, formulas = text.rpartition("Default:\n")
    formulas = _FORMULA.sub(lambda found: found[0] * (found[2].partition(",")[0] in kept), formulas)
    return (head + default + formulas).rstrip()

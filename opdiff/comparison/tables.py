"""Elements and measurements, as tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick, ulps
from opdiff.comparison.view import View
from opdiff.dtypes import Array, number_text
from opdiff.errors import OpdiffError
from opdiff.text.blocks import Block, Table, Text
from opdiff.text.phrases import say

if TYPE_CHECKING:
    import pandas as pd

ROWS = 8
_MOST_BESIDE = 6


def elements(view: View, most: int = ROWS, results: dict[str, list[str]] | None = None) -> list[Block]:
    """The worst elements, each with its inputs and, where it is known, the true value. `results` replaces the two sides."""
    at = view.worst(most)
    if not at.size:
        return []
    columns = [(name, _texts(pick(x, at))) for name, x in list(view.beside.items())[:_MOST_BESIDE]]
    if view.shape or view.origin:
        columns.insert(0, (say("index"), [str([*view.origin, *index]) for index in _indices(view, at)]))
    sides = () if results else (len(columns), len(columns) + 1)
    own = (["None"] * at.size if x is None else _texts(pick(x, at)) for x in view.results)
    columns += results.items() if results else zip(view.names, own, strict=True)
    if view.truth is not None and (truth := np.ma.asarray(pick(view.truth, at))).count():
        columns.append((say("true value"), ["" if x is np.ma.masked else _true_text(x, view) for x in truth]))
    header, cells = zip(*columns, strict=True)
    table = Table(header, list(zip(*cells, strict=True)), sides)
    count = view.suspects.size or int(np.prod(view.shape))
    if count == at.size:
        return [table]
    if view.suspects.size:
        note = say("The worst {shown} of {count}.", shown=at.size, count=f"{count:,}")
    else:
        note = say("The first {shown} of {count}.", shown=at.size, count=f"{count:,}")
    return [table, Text(note, quiet=True)]


def _indices(view: View, at: Array) -> list[list[int]]:
    return np.transpose(np.unravel_index(at, view.shape)).tolist() if view.shape else [[]]


def _texts(values: Array) -> list[str]:
    return [number_text(value) for value in values]


def _true_text(value: Any, view: View) -> str:
    """To a few more digits than the results hold."""
    narrow = all(result is None or dtypes.eps(result.dtype) > 1e-10 for result in view.results)
    return f"{value:.9g}" if narrow and isinstance(value, float | complex) else number_text(value)


def preview(array: Array, most: int = ROWS) -> str:
    """The first values, flat."""
    return f"[{', '.join(_texts(array.flat[:most]))}{', …' if array.size > most else ''}]"


def kind_of(array: Array) -> str:
    return f"{dtypes.name_of(array.dtype)} {list(array.shape)}"


def forms(view: View) -> Table:
    """Each side's dtype and shape: for results that don't line up."""
    rows = [
        (name, "None", "") if result is None else (name, kind_of(result), preview(result))
        for name, result in zip(view.names, view.results, strict=True)
    ]
    return Table((say("side"), view.where, say("values")), rows, words=(0, 1, 2))


def share(part: int, whole: int) -> str:
    """A percentage that reads 0 or 100 only if it is."""
    if part in (whole, 0):
        return "100%" if part == whole else "0%"
    percent = 100 * part / whole
    return "< 0.1%" if percent < 0.1 else "> 99.9%" if percent > 99.9 else f"{percent:.1f}%"


def frame(view: View) -> pd.DataFrame:
    """Every element of a result, as a row."""
    import pandas as pd

    if not view.lines_up:
        forms = " and ".join(kind_of(result) for result in view.results if result is not None)
        raise OpdiffError(f"the elements of {view.where} don't pair up, since it is {forms}; use values()")
    size = int(np.prod(view.shape))
    columns: dict[str, Any] = dict(view.beside)
    for name, result in zip(view.names, view.results, strict=True):
        columns[name] = np.full(size, None) if result is None else result
    if view.truth is not None:
        columns["truth"] = np.ma.filled(view.truth * 1.0, np.nan)
    if view.pair:
        columns |= {"abs": distance(*view.pair), "ulp": ulps(*map(np.ravel, view.pair))}
    columns["differs"] = view.mask if view.mask is not None else np.full(size, not view.pair)
    axes = [range(n) for n in view.shape]
    index = pd.MultiIndex.from_product(axes, names=[f"i{n}" for n in range(len(axes))]) if axes[1:] else None
    return pd.DataFrame({name: _for_pandas(np.ravel(x)) for name, x in columns.items()}, index)


def _for_pandas(values: Array) -> Array:
    return values.astype(np.float32) if dtypes.eps(values.dtype) > dtypes.eps("float32") else values


def short(value: Any) -> str:
    """A number for a label."""
    return f"{value:.4g}".replace("nan", "NaN").replace("e+", "e")

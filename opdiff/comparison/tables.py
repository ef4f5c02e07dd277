"""One result on both sides, lined up with its inputs. Plots and the tables of elements are made from this."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import BLOCK, differing_bits, distance, pick, same_bits, ulps
from opdiff.dtypes import Array, number_text
from opdiff.errors import OpdiffError
from opdiff.keys import Key
from opdiff.text.blocks import Block, Table, Text
from opdiff.text.phrases import say

if TYPE_CHECKING:
    import pandas as pd

ROWS = 8
_MOST_BESIDE = 6


@dataclass(frozen=True, eq=False)
class View:
    where: Key
    names: tuple[str, str]
    results: tuple[Array | None, Array | None]
    mask: Array | None = None
    """True at the elements that the judge found to differ."""
    truth: Array | None = None
    beside: dict[str, Array] = field(default_factory=dict)
    """The inputs, and for a gradient the output and the upstream gradient, in the result's shape."""
    origin: tuple[int, ...] = ()
    """The leading indices that `sliced` has fixed."""

    @property
    def shape(self) -> tuple[int, ...]:
        return next((result.shape for result in self.results if result is not None), ())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def pair(self) -> tuple[Array, Array] | None:
        """Both results, if they can be compared element by element."""
        a, b = self.results
        return None if a is None or b is None or a.shape != b.shape else (a, b)

    @property
    def lines_up(self) -> bool:
        """False if both sides have the result, but in different shapes."""
        return len({result.shape for result in self.results if result is not None}) < 2

    @property
    def label(self) -> str:
        return f"{self.where}[{', '.join(map(str, self.origin))}]" if self.origin else self.where

    @property
    def is_matrix(self) -> bool:
        return sum(n > 1 for n in self.shape) > 1

    @property
    def extent(self) -> str:
        """How many elements are suspects."""
        count = self.suspects.size
        return "the only element" if count == self.size == 1 else f"{count:,} of {self.size:,} elements"

    @cached_property
    def suspects(self) -> Array:
        """The flat positions of the differing elements; if the judge found none, of those with other bits."""
        if self.mask is not None:
            return np.flatnonzero(self.mask)
        batches = differing_bits(*self.pair) if self.pair else ()
        return np.concatenate([np.empty(0, np.intp), *(at[~same_bits(a, b)] for at, a, b in batches)])

    def worst(self, most: int) -> Array:
        """The flat positions of the suspects with the largest differences, in order; or else the first ones."""
        if not (self.pair and self.suspects.size):
            return np.arange(min(most, self.size))
        best = self.suspects[:0]
        for start in range(0, self.suspects.size, BLOCK):
            at = np.concatenate([best, self.suspects[start : start + BLOCK]])
            best = at[_largest(distance(*(pick(result, at) for result in self.pair)), most)]
        return best

    def sliced(self, index: int | Sequence[int]) -> View:
        """The part at these leading indices."""
        if not (index := [int(index)] if isinstance(index, int | np.integer) else index):
            return self
        results = [result for result in self.results if result is not None]
        for shape in (result.shape for result in results):
            if len(index) > len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=False)):
                raise OpdiffError(f"{self.where} has the shape {list(shape)}, and no part at {list(index)}")

        key: Any = (*index, ...)  # with the ellipsis, a single element is still an array

        def part(array: Array | None) -> Any:
            return None if array is None else array[key]

        return replace(
            self,
            results=(part(self.results[0]), part(self.results[1])),
            mask=part(self.mask),
            truth=part(self.truth),
            beside={name: part(array) for name, array in self.beside.items()},
            origin=(*self.origin, *index),
        )


def _largest(values: Array, most: int) -> Array:
    """Where the largest values are; of equals, the first."""
    if values.size <= most:
        return np.arange(values.size)
    bar = np.partition(values, -most)[-most]
    above = np.flatnonzero(values > bar)
    return np.union1d(above, np.flatnonzero(values == bar)[: most - above.size])


def elements(view: View, most: int = ROWS, results: dict[str, list[str]] | None = None) -> list[Block]:
    """The worst elements, each with its inputs and, where it is known, the true value. `results` replaces the two sides."""
    at = view.worst(most)
    if not at.size:
        return []
    columns = [(name, _texts(pick(x, at))) for name, x in list(view.beside.items())[:_MOST_BESIDE]]
    if view.shape or view.origin:
        indices = np.transpose(np.unravel_index(at, view.shape)).tolist() if view.shape else [[]]
        columns.insert(0, (say("index"), [str([*view.origin, *index]) for index in indices]))
    sides = () if results else (len(columns), len(columns) + 1)
    own = (["None"] * at.size if x is None else _texts(pick(x, at)) for x in view.results)
    columns += results.items() if results else zip(view.names, own, strict=True)
    if view.truth is not None and (truth := np.ma.asarray(pick(view.truth, at))).count():
        columns.append((say("true value"), ["" if x is np.ma.masked else _true_text(x, view) for x in truth]))
    header, cells = zip(*columns, strict=True)
    table = Table(header, list(zip(*cells, strict=True)), sides)
    count = view.suspects.size or view.size
    if count == at.size:
        return [table]
    if view.suspects.size:
        note = say("The worst {shown} of {count}.", shown=at.size, count=f"{count:,}")
    else:
        note = say("The first {shown} of {count}.", shown=at.size, count=f"{count:,}")
    return [table, Text(note, quiet=True)]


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
    columns: dict[str, Any] = dict(view.beside)
    for name, result in zip(view.names, view.results, strict=True):
        columns[name] = np.full(view.size, None) if result is None else result
    if view.truth is not None:
        columns["truth"] = np.ma.filled(view.truth * 1.0, np.nan)
    if view.pair:
        columns |= {"abs": distance(*view.pair), "ulp": ulps(*map(np.ravel, view.pair))}
    columns["differs"] = view.mask if view.mask is not None else np.full(view.size, not view.pair)
    axes = [range(n) for n in view.shape]
    index = pd.MultiIndex.from_product(axes, names=[f"i{n}" for n in range(len(axes))]) if axes[1:] else None
    halves = {
        k: x.astype(np.float32) for k, x in columns.items() if dtypes.eps(x.dtype) > dtypes.eps("float32")
    }
    return pd.DataFrame({name: np.ravel(x) for name, x in (columns | halves).items()}, index)


def short(value: Any) -> str:
    """A number for a label."""
    return f"{value:.4g}".replace("nan", "NaN").replace("e+", "e")

"""Compare two arrays, or two dicts of them, with no framework and no verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison import measure as measuring
from opdiff.comparison.many import Row, overview_blocks
from opdiff.comparison.tables import comparison_blocks, kind_of
from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError
from opdiff.nests import Content, Place
from opdiff.text.blocks import Block, Text
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Arrays = dict[str, Array | None]


class Comparison(Viewable, measuring.Measurements):
    """The mismatches, the bit-identical share, the largest errors, the classes and the worst elements."""

    names: tuple[str, str] = ("a", "b")
    label = "value"

    def _blocks(self) -> list[Block]:
        return [*comparison_blocks(self, self.names), *_uint16_warning(self)]

    @classmethod
    def _of(cls, measured: measuring.Measurements, names: tuple[str, str], label: str) -> Comparison:
        comparison = cls(**{field.name: getattr(measured, field.name) for field in fields(measured)})
        comparison.names, comparison.label = names, label
        return comparison

    def plot(
        self, kind: str | None = None, *, against: Any = None, index: int | Sequence[int] = ()
    ) -> Figure:
        """The plot that fits the arrays, or this `kind`: `values`, `heatmap` or `ulp`.

        `against` is an input for the x axis: an array, or `{"x": array}`. `index` fixes the leading axes.
        """
        from opdiff.comparison.plots.arrays import plot_arrays  # matplotlib is slow to import

        given = against if isinstance(against, Mapping) else {} if against is None else {"input": against}
        inputs = {str(name): to_numpy(x) for name, x in given.items()}
        index = [index] if isinstance(index, int) else index
        return plot_arrays(self, self.names, self.label, kind, inputs, index)


class Comparisons(Viewable, Mapping[str, Comparison]):
    """A `Comparison` for each name that both dicts have in one shape."""

    def __init__(self, rows: dict[str, Row], names: tuple[str, str]) -> None:
        self._rows, self.names = rows, names
        self._compared = {name: row for name, row in rows.items() if isinstance(row, Comparison)}

    @property
    def differing(self) -> list[str]:
        """The names with a mismatch, and those that are missing, None or of another shape on one side."""
        return [name for name, row in self._rows.items() if isinstance(row, str) or row.mismatches]

    def plot(self) -> Figure:
        """The error of each pair of arrays, in the order of the dicts."""
        from opdiff.comparison.plots.arrays import plot_overview

        return plot_overview(self._rows)

    def _blocks(self) -> list[Block]:
        return [*overview_blocks(self._rows), *_uint16_warning(*self.values())]

    def __getitem__(self, name: str) -> Comparison:
        return self._compared[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._compared)

    def __len__(self) -> int:
        return len(self._compared)


def compare_all(
    first: Content, second: Content, names: tuple[str, str], rtol: float, atol: float, worst: int
) -> Comparison | Comparisons:
    """Pair the arrays by their names, and measure each pair."""

    def measured(x: Any, y: Any, label: str) -> Comparison:
        x, y = _as_numbers(x, y)
        if (rtol or atol) and x.dtype == y.dtype == "uint16":
            raise OpdiffError(
                "uint16 may be integers or Paddle's bfloat16, and a tolerance needs to know which; "
                "pass the tensors, view the arrays as ml_dtypes.bfloat16, or cast them to int32"
            )
        return Comparison._of(measuring.compare(x, y, rtol=rtol, atol=atol, worst=worst), names, label)

    def row(key: str) -> Row:
        x, y = a.get(key), b.get(key)
        if x is None or y is None or x.shape != y.shape:
            return f"{names[0]}: {_form(a, key)}, {names[1]}: {_form(b, key)}"
        try:
            return measured(x, y, key)
        except OpdiffError as error:
            raise OpdiffError(f"{key}: {error}") from None

    a, b = _named(first), _named(second)
    a, b = _unstacked(a, b), _unstacked(b, a)
    if (list(a) == [""]) != (list(b) == [""]):
        raise OpdiffError("compare takes two arrays or two dicts, not one of each")
    if list(a) == [""]:
        return measured(np.asarray(a[""]), np.asarray(b[""]), "value")
    keys = [key for key in a | b if a.get(key) is not None or b.get(key) is not None]
    return Comparisons({key: row(key) for key in keys}, names)


def _form(arrays: Arrays, key: str) -> str:
    return kind_of(x) if (x := arrays.get(key)) is not None else "None" if key in arrays else "missing"


def _named(found: Content) -> Arrays:
    """Each array under a name of its own, such as `fc.weight` or `hidden[1]`; a lone one under the empty name."""
    found = list(_stacked(found))
    names, uses = {}, Counter[str]()
    for i in sorted(range(len(found)), key=lambda i: str(found[i][0])):  # whatever the order of a dict
        parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in found[i][0])
        name = "".join(parts).removeprefix(".")
        while uses[name]:  # a layer that ran twice, or "a.b" beside {"a": {"b": ...}}
            uses[name] += 1
            name += f"#{uses[name]}"
        names[i], uses[name] = name, 1
    return {names[i]: array for i, (_, array) in enumerate(found)}


def _stacked(found: Content) -> Iterator[tuple[Place, Array | None]]:
    """A list of arrays of one shape and dtype is one array."""

    def list_of(place: Place) -> Place:
        return list_of(place[:-1]) if place and isinstance(place[-1], int) else place

    with_dicts = {place[:i] for place, _ in found for i in range(len(list_of(place)))}
    for stem, group in groupby(found, lambda item: list_of(item[0])):
        places, arrays = zip(*group, strict=True)
        grid = tuple(int(i) + 1 for i in places[-1][len(stem) :])
        is_whole = grid and stem not in with_dicts and list(places) == [stem + i for i in np.ndindex(grid)]
        forms = {None if x is None else (x.shape, x.dtype) for x in arrays}
        if is_whole and len(forms) == 1 and None not in forms:
            yield stem, np.stack(arrays).reshape(grid + arrays[0].shape)
        else:
            yield from zip(places, arrays, strict=True)


def _unstacked(arrays: Arrays, other: Arrays) -> Arrays:
    """Where the other side's list could not be stacked, its items are compared one by one."""
    result: Arrays = {}
    for name, x in arrays.items():
        if x is not None and x.ndim and f"{name}[0]" in other and f"{name}[0]" not in arrays:
            result |= {f"{name}[{i}]": x[i, ...] for i in range(len(x))}
        else:
            result[name] = x
    return result


def _as_numbers(a: Any, b: Any) -> list[Any]:
    """Beside floats, uint16 is bfloat16 as Paddle's `numpy()` returns it. Raw bytes are how numpy saves that."""
    bits = ("uint16", "void16") if any(map(dtypes.is_inexact, (a.dtype, b.dtype))) else ("void16",)
    return [x.view(dtypes.numpy_dtype("bfloat16")) if x.dtype.name in bits else x for x in (a, b)]


def _uint16_warning(*comparisons: Comparison) -> list[Block]:
    text = say(
        "uint16 was compared as integers. If it is Paddle's bfloat16, pass the tensors, or view the arrays as ml_dtypes.bfloat16."
    )
    return [Text(text)] if any(c.a.dtype.name == "uint16" for c in comparisons) else []

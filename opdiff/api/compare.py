"""Compare two arrays, or two dicts of them, with no framework and no verdict."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from opdiff import dtypes
from opdiff.cases.foreign import to_numpy
from opdiff.errors import OpdiffError
from opdiff.judge import compare as measuring
from opdiff.phrases import say
from opdiff.show.blocks import Block, Text
from opdiff.show.comparisons import Row, overview_blocks
from opdiff.show.tables import comparison_blocks, kind_of
from opdiff.show.viewable import Viewable
from opdiff.sides.files import named_arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison(Viewable, measuring.Measurements):
    """The mismatches, the bit-identical share, the largest errors, the classes and the worst elements."""

    names: tuple[str, str] = ("a", "b")
    label = "value"

    def _blocks(self) -> list[Block]:
        return [*comparison_blocks(self, self.names), *_doubt(self)]

    @classmethod
    def _of(
        cls, measured: measuring.Measurements, names: tuple[str, str] = names, label: str = label
    ) -> Comparison:
        comparison = cls(**{field.name: getattr(measured, field.name) for field in fields(measured)})
        comparison.names, comparison.label = names, label
        return comparison

    def plot(
        self, kind: str | None = None, *, against: Any = None, index: int | Sequence[int] = ()
    ) -> Figure:
        """The picture that fits, or this `kind`: `values`, `heatmap` or `ulp`.

        `against` is an input for the x axis: an array, or `{"x": array}`. `index` fixes the leading axes.
        """
        from opdiff.show.plots.arrays import plot_arrays  # matplotlib is slow to import

        given = against if isinstance(against, Mapping) else {} if against is None else {"input": against}
        inputs = {str(name): to_numpy(x) for name, x in given.items()}
        return plot_arrays(
            self, self.names, self.label, kind, inputs, [index] if isinstance(index, int) else index
        )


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
        """How far apart each pair of arrays is, in the order of the dicts."""
        from opdiff.show.plots.arrays import plot_overview

        return plot_overview(self._rows)

    def _blocks(self) -> list[Block]:
        return [*overview_blocks(self._rows), *_doubt(*self.values())]

    def __getitem__(self, name: str) -> Comparison:
        return self._compared[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._compared)

    def __len__(self) -> int:
        return len(self._compared)


def compare(
    a: Any,
    b: Any,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    worst: int = 10,
    names: tuple[str, str] = ("a", "b"),
) -> Any:
    """Compare two numpy, Paddle or torch arrays of one shape, or two dicts of them. `b` is the reference.

    A file stands for its arrays, as in `Recorded.load`.
    An element is a mismatch if |a - b| > atol + rtol * |b|. `worst` is how many of them are kept.
    """
    if isinstance(names, str) or len(set(names)) != 2:
        raise OpdiffError(f'names must be two different words, such as ("paddle", "torch"), not {names!r}')

    def measured(x: Any, y: Any, label: str) -> Comparison:
        x, y = _as_numbers(x, y)
        return Comparison._of(measuring.compare(x, y, rtol=rtol, atol=atol, worst=worst), names, label)

    def row(key: Any) -> Row:
        pair = [None if side.get(key) is None else to_numpy(side[key]) for side in (a, b)]
        if pair[0] is None or pair[1] is None or pair[0].shape != pair[1].shape:
            forms = (
                kind_of(x) if x is not None else "None" if key in side else "missing"
                for x, side in zip(pair, (a, b), strict=True)
            )
            return ", ".join(f"{name}: {form}" for name, form in zip(names, forms, strict=True))
        try:
            return measured(pair[0], pair[1], str(key))
        except OpdiffError as error:
            raise OpdiffError(f"{key}: {error}") from None

    a, b = _named(a), _named(b)
    if isinstance(a, Mapping) != isinstance(b, Mapping):
        raise OpdiffError("compare takes two arrays or two dicts, not one of each")
    if not isinstance(a, Mapping):
        return measured(to_numpy(a), to_numpy(b), "value")
    keys = [key for key in {**a, **b} if a.get(key) is not None or b.get(key) is not None]
    return Comparisons({str(key): row(key) for key in keys}, names)


def _named(value: Any) -> Any:
    """One array, or a flat dict for a file, nested dicts, `named_parameters()` or arrays of several shapes."""
    if isinstance(value, str | os.PathLike):
        arrays = named_arrays(value, "")
        return arrays.get("", arrays)
    value = list(value) if isinstance(value, Iterator) else value
    if isinstance(value, list | tuple) and value:
        if all(isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) for item in value):
            return dict(value)
        shapes = {tuple(getattr(item, "shape", ())) for item in value}
        if len(shapes) > 1:
            return {f"[{i}]": item for i, item in enumerate(value)}
    if not isinstance(value, Mapping):
        return value
    flat: dict[Any, Any] = {}
    for key, item in value.items():
        inner = _named(item) if isinstance(item, Mapping | list | tuple) else item
        flat |= {f"{key}.{k}": x for k, x in inner.items()} if isinstance(inner, Mapping) else {key: inner}
    return flat


def _as_numbers(a: Any, b: Any) -> list[Any]:
    """Beside floats, uint16 is bfloat16 as Paddle hands it over. Raw bytes are how numpy saves that."""
    bits = ("uint16", "void16") if any(map(dtypes.is_inexact, (a.dtype, b.dtype))) else ("void16",)
    return [x.view(dtypes.numpy_dtype("bfloat16")) if x.dtype.name in bits else x for x in (a, b)]


def _doubt(*comparisons: Comparison) -> list[Block]:
    text = say(
        "uint16 was compared as integers. If it is Paddle's bfloat16, pass the tensors, or view the arrays as ml_dtypes.bfloat16."
    )
    return [Text(text)] if any(c.a.dtype.name == "uint16" for c in comparisons) else []

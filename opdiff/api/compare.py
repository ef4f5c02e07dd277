"""Compare two arrays, or two dicts of them, with no framework and no verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from opdiff.cases.foreign import to_numpy
from opdiff.errors import OpdiffError
from opdiff.judge import compare as measuring
from opdiff.show.blocks import Block
from opdiff.show.comparisons import Row, overview_blocks
from opdiff.show.tables import comparison_blocks, kind_of
from opdiff.show.viewable import Viewable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison(Viewable, measuring.Measurements):
    """The mismatches, the bit-identical share, the largest errors, the classes and the worst elements."""

    names: tuple[str, str] = ("a", "b")
    label = "value"

    def _blocks(self) -> list[Block]:
        return comparison_blocks(self, self.names)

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
        return overview_blocks(self._rows)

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

    An element is a mismatch if |a - b| > atol + rtol * |b|. `worst` is how many of them are kept.
    """
    if isinstance(names, str) or len(set(names)) != 2:
        raise OpdiffError(f'names must be two different words, such as ("paddle", "torch"), not {names!r}')

    def measured(x: Any, y: Any, label: str) -> Comparison:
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

    if isinstance(a, Mapping) != isinstance(b, Mapping):
        raise OpdiffError("compare takes two arrays or two dicts, not one of each")
    if not isinstance(a, Mapping):
        return measured(a, b, "value")
    keys = [key for key in {**a, **b} if a.get(key) is not None or b.get(key) is not None]
    return Comparisons({str(key): row(key) for key in keys}, names)

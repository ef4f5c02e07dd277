"""Choose the few elements of a large result that a plot needs, without hiding a mismatch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from opdiff.comparison.measure import BLOCK
from opdiff.dtypes import Array

FEW = 3_000
_CELLS = 240, 120  # across and up: a cell is smaller than a marker
_DECADES = 3  # values that span more than this get a logarithmic axis

Series = Callable[[Array], Array]
"""Gives the float64 values at some flat positions."""


@dataclass(frozen=True)
class Scale:
    """An axis from `low` to `high`. With a `knee`, it is logarithmic beyond that distance from zero."""

    low: float
    high: float
    knee: float | None = None

    @classmethod
    def fitting(cls, values: Array) -> Scale:
        finite = values[np.isfinite(values)]
        sizes = np.abs(finite[finite != 0])
        if not sizes.size:
            return cls(0.0, 0.0)
        small = float(np.quantile(sizes, 0.02, method="lower"))
        knee = max(10 ** np.floor(np.log10(small)), sizes.max() * 1e-250, 1e-300)
        is_wide = np.log10(sizes.max()) - np.log10(small) > _DECADES
        return cls(float(finite.min()), float(finite.max()), float(knee) if is_wide else None)

    @np.errstate(all="ignore")
    def cells(self, values: Array, count: int) -> Array:
        """Which of `count` steps each value falls in. -inf, +inf and NaN get one more each."""
        at, low, high = (
            np.arcsinh(x / self.knee) if self.knee else x / 2 for x in (values, self.low, self.high)
        )
        steps = np.clip((at - low) * (count / ((high - low) or 1)), 0, count - 1)
        if not (finite := np.isfinite(values)).all():
            steps = np.where(finite, steps, count + (values > 0) + 2 * np.isnan(values))
        return np.nan_to_num(steps).astype(np.intp)


def chunks(at: Array) -> Iterator[Array]:
    return (at[start : start + BLOCK] for start in range(0, at.size, BLOCK))


def spread(size: int) -> Array:
    """All positions, or a seeded sample: a regular step could hit the same column in every row."""
    return np.arange(size) if size <= FEW else np.unique(np.random.default_rng(0).integers(0, size, FEW))


def downsample(at: Array, x_of: Series, ys_of: list[Series]) -> Array:
    """One position for each spot that any of the series would cover on the plot."""
    if at.size <= FEW:
        return at
    x_scale, *y_scales = (_scale(series, at) for series in (x_of, *ys_of))
    grids = np.full((len(ys_of), _CELLS[0] + 3, _CELLS[1] + 3), -1)
    for piece in chunks(at):
        columns = x_scale.cells(x_of(piece), _CELLS[0])
        for grid, series, scale in zip(grids, ys_of, y_scales, strict=True):
            grid[columns, scale.cells(series(piece), _CELLS[1])] = piece
    return np.unique(grids[grids >= 0])


def _scale(series: Series, at: Array) -> Scale:
    """Fitted to a sample and to the extremes."""
    values = [series(at[spread(at.size)])]
    for piece in map(series, chunks(at)):
        if (finite := piece[np.isfinite(piece)]).size:
            values.append(np.array([finite.min(), finite.max()]))
    return Scale.fitting(np.concatenate(values))


def pooled(shape: tuple[int, int], most: int, suspects: Array, error_of: Series) -> Array:
    """A matrix of flat positions, at most `most` each way. Each stands for a block, as its worst element."""
    steps = [-(-n // most) for n in shape]
    rows, columns = (np.arange(0, n, step) for n, step in zip(shape, steps, strict=True))
    chosen = (rows[:, None] * shape[1] + columns).reshape(-1)
    worst = np.full(chosen.size, -1.0)
    for piece in chunks(suspects):
        row, column = np.divmod(piece, shape[1])
        cells, bad = row // steps[0] * columns.size + column // steps[1], error_of(piece)
        np.maximum.at(worst, cells, bad)
        leads = bad == worst[cells]
        chosen[cells[leads]] = piece[leads]
    return chosen.reshape(rows.size, columns.size)

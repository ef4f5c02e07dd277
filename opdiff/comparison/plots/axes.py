"""What the plots share: real values from any dtype, axes that suit them, and the few elements of a large result to draw."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import FixedLocator, NullLocator

from opdiff import dtypes
from opdiff.comparison.measure import BLOCK, distance, pick
from opdiff.comparison.tables import View
from opdiff.dtypes import Array
from opdiff.text.colours import MUTED

Part = Callable[[Array], Array]
_LARGEST = 1e300  # matplotlib overflows when it pads an axis that reaches further
FEW = 3_000
_CELLS = 240, 120  # across and up: a cell is smaller than a marker
_DECADES = 3  # values that span more than this get a logarithmic axis

Series = Callable[[Array], Array]
"""Gives the float64 values at some flat positions."""


def part_of(view: View) -> tuple[Part, str]:
    """Of complex results, the part that differs more, and a label that says which."""
    if not any(result is not None and np.iscomplexobj(result) for result in view.results):
        return np.real, view.label
    if view.pair and view.suspects.size:
        a, b = (pick(result, view.worst(1)) for result in view.pair)
        if distance(a.imag, b.imag) > distance(a.real, b.real):
            return np.imag, f"{view.label}, imaginary part"
    return np.real, f"{view.label}, real part"


def series(array: Array, part: Part = np.real) -> Series:
    def values(at: Array) -> Array:
        picked = dtypes.cast(part(dtypes.widen(pick(array, at))), "float64")
        return picked if array.itemsize < 8 else _clipped(picked)

    return values


def differences(pair: tuple[Array, Array]) -> Series:
    return lambda at: _clipped(distance(pick(pair[0], at), pick(pair[1], at)))


def _clipped(values: Array) -> Array:
    return np.where(np.isinf(values), values, np.clip(values, -_LARGEST, _LARGEST))


def fit(axes: Any, which: str, values: Array, ticks: int = 6) -> None:
    """Make the `x` or `y` axis logarithmic if the values need it."""
    scale = Scale.fitting(values)
    if scale.knee is None:
        if which == "y":  # without zero in sight, a gap in the last digit would fill the plot
            axes.axhline(0, color=MUTED, linewidth=0.5, alpha=0.5, zorder=0)
            axes.update_datalim([(0, 0)], updatex=False)
            axes.autoscale_view()
        return
    axis, set_scale = getattr(axes, f"{which}axis"), getattr(axes, f"set_{which}scale")
    if scale.low > 0 and scale.high / scale.low < 1e250:
        set_scale("log")
        axis.get_major_locator().set_params(numticks=ticks + 1)
        return
    step, ticked = powers(scale.low, scale.high, scale.knee, ticks)
    set_scale("symlog", linthresh=scale.knee, linscale=step)
    axis.set(major_locator=FixedLocator(ticked), minor_locator=NullLocator())


def powers(low: float, high: float, knee: float, most: int) -> tuple[int, list[float]]:
    """For a symmetric logarithmic axis: the decades between ticks, and the ticks. matplotlib's own crowd around 0."""
    reach = sum(np.log10(max(end, knee)) - np.log10(knee) for end in (-low, high))
    step = max(1, int(np.ceil(reach / (most - 1))))
    exponents = np.arange(np.log10(knee), 308, step).round()
    return step, sorted(x for x in [0, *10**exponents, *-(10**exponents)] if low <= x <= high)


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
        numbers = values, self.low, self.high
        at, low, high = (np.arcsinh(x / self.knee) if self.knee else x / 2 for x in numbers)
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
    """One position for each spot that any of the series would cover on the plot, so that no mismatch is hidden."""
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

"""Both sides and their difference as matrices. Higher ranks stack their leading axes as rows."""

from typing import Any

import numpy as np
from matplotlib import colors
from matplotlib.figure import Figure

from opdiff.comparison.measure import pick
from opdiff.comparison.plots import style
from opdiff.comparison.plots.axes import Scale, differences, part_of, pooled, powers, series
from opdiff.comparison.tables import View, short
from opdiff.dtypes import Array

_CELLS = 96  # each way, so that one cell is still a few pixels


def heatmap(view: View, title: str) -> Figure:
    assert view.pair is not None
    axes_kept = [axis for axis, n in enumerate(view.shape) if n > 1]
    columns = view.shape[axes_kept[-1]] if axes_kept else 1
    axes_kept = [axis + len(view.origin) for axis in axes_kept]  # as numbered before slicing
    shape = view.pair[0].size // columns, columns
    at = pooled(shape, _CELLS, view.suspects, differences(view.pair))
    part, _ = part_of(view)
    a, b = (series(result, part)(at) for result in view.pair)
    differs = np.zeros(at.shape, bool) if view.mask is None else pick(view.mask, at)
    gap = differences(view.pair)(at)
    gap = np.where(np.isinf(gap) & (np.isnan(a) | np.isnan(b)), np.nan, gap)
    gap_title = "|difference|"
    if view.mask is not None and gap[~differs].any():  # beside a fault, rounding would only distract
        gap, gap_title = np.where(differs, gap, 0), "|difference| beyond rounding"

    figure = style.figure(title, width=9, height=4.3)
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    norm = _norm(np.concatenate([a, b]))
    for axes, matrix, name, colour in zip(panels, (a, b), view.names, style.SIDE_INKS, strict=False):
        image = _draw(axes, matrix, shape, "viridis", norm)
        axes.set_title(name, color=colour, size=10, weight="bold", parse_math=False)
    _scale_bar(figure, image, panels[:2])
    image = _draw(panels[2], gap, shape, "Reds", _norm(np.append(gap, 0)))
    panels[2].set_title(gap_title, size=10)
    if gap[np.isfinite(gap)].any():
        _scale_bar(figure, image, panels[2:])
    if not _has_room(shape) and 0 < differs.sum() <= style.MOST_RINGS:
        panels[2].plot(*_centres(differs, shape), label="differs", **style.RING)

    rows = ", ".join(map(str, axes_kept[:-1]))
    panels[0].set_ylabel(f"axes {rows}, stacked" if axes_kept[2:] else f"axis {rows}" if rows else "")
    note = "; each cell shows the worst element of its block" if at.shape != shape else ""
    panels[1].set_xlabel(f"axis {axes_kept[-1]}{note}" if axes_kept else "")
    style.add_legend(figure)
    return figure


def _has_room(shape: tuple[int, int]) -> bool:
    """For a number in each cell."""
    return shape[0] <= 12 and shape[1] <= 5


def _norm(values: Array) -> Any:
    scale = Scale.fitting(values)
    if scale.knee is None:
        return colors.Normalize(scale.low, scale.high if scale.high > scale.low else scale.low + 1)
    return colors.SymLogNorm(scale.knee, linscale=2, vmin=scale.low, vmax=scale.high)


def _scale_bar(figure: Figure, image: Any, panels: Any) -> None:
    bar = figure.colorbar(image, ax=panels, shrink=0.85, pad=0.06 / len(panels))
    bar.ax.tick_params(labelsize=8)
    if isinstance(norm := image.norm, colors.SymLogNorm):
        low, high = image.get_clim()
        bar.set_ticks(powers(low, high, norm.linthresh, 6)[1])
        bar.minorticks_off()


def _draw(axes: Any, matrix: Array, shape: tuple[int, int], colours: str, norm: Any) -> Any:
    extent = -0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5
    look = {"cmap": colours, "norm": norm, "aspect": "auto", "interpolation": "nearest", "extent": extent}
    image = axes.imshow(np.ma.masked_invalid(matrix), **look)
    axes.set_facecolor("#D0D7DE")
    axes.locator_params(integer=True, nbins=5, min_n_ticks=1)
    if _has_room(shape):
        size = 10 if shape[1] <= 3 else 7.5
        for (row, column), value in np.ndenumerate(matrix):
            is_dark = np.isfinite(value) and np.dot(image.to_rgba(value)[:3], (0.3, 0.6, 0.1)) < 0.5
            ink = "white" if is_dark else style.INK
            axes.text(column, row, short(value), ha="center", va="center", size=size, color=ink)
        return image
    for mark, mask in style.non_finite(matrix):
        look = {"markersize": 6 if mask.sum() < 200 else 2, "color": "#CC3399", "mew": 0, "clip_on": False}
        axes.plot(*_centres(mask, shape), mark.marker, label=mark.label, **look)
    return image


def _centres(cells: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """The x and y of the middle of each cell that is true."""
    y, x = ((at + 0.5) * n / m - 0.5 for at, n, m in zip(np.nonzero(cells), shape, cells.shape, strict=True))
    return x, y

"""Where two sides part, over a grid of two inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.checks.view import choose, view
from opdiff.comparison.measure import ulps
from opdiff.comparison.plots import style
from opdiff.comparison.view import View
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError

_NEAR = 8  # a map shows what the values do, even where the judge finds that too small to matter

# What can become of an element, in the order of `_outcomes`. {0} and {1} are the sides.
_OUTCOMES = {
    f"at most {_NEAR} ULP apart": "#E3F1EC",
    "both are inf or NaN": "#C9CED6",
    "only {0} is inf or NaN": style.SUBJECT,
    "only {1} is inf or NaN": style.REFERENCE,
    "only {0} is 0": "#8CC0DE",
    "only {1} is 0": "#F5D48A",
    "further apart": style.DIFFERS,
}
_ALIKE = 2  # outcomes in which the sides don't part


def regions(records: Mapping[str, Record], x: str, y: str, where: str | None) -> Figure:
    first = next(iter(records.values()))
    views = {label: view(record, choose(record, where)) for label, record in records.items()}
    outcomes = {label: _outcomes(seen) for label, seen in views.items()}
    counts = np.bincount(np.concatenate([*outcomes.values()], axis=None), minlength=len(_OUTCOMES))
    labels = [text.format(*first.names).replace("$", r"\$") for text in _OUTCOMES]
    colours = list(_OUTCOMES.values())

    partings = counts[_ALIKE:]
    commonest = labels[_ALIKE + partings.argmax()]
    message = f"where the sides part. Most often: {commonest}" if partings.any() else "the sides never part"
    rows, columns = -(-len(views) // 2), min(len(views), 2)
    figure = style.figure(f"{next(iter(views.values())).where}: {message}", height=1.1 + 2.8 * rows)
    for n, (label, seen) in enumerate(views.items(), 1):
        axes = figure.add_subplot(rows, columns, n)
        _draw(axes, seen, outcomes[label], x, y, ListedColormap(colours))
        axes.set_title(label, size=10, loc="left", parse_math=False)
    patches = [Patch(color=colours[code], label=labels[code]) for code in np.flatnonzero(counts)]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def _outcomes(seen: View) -> Array:
    if seen.pair is None:
        raise OpdiffError(f"a map needs {seen.where} from both sides, in one shape")
    a, b = map(dtypes.widen, seen.pair)
    lost_a, lost_b = ~np.isfinite(a), ~np.isfinite(b)
    differs = ulps(*map(np.ravel, seen.pair)).reshape(a.shape) > _NEAR
    tests = [lost_a & lost_b & ~differs, lost_a > lost_b, lost_b > lost_a]
    tests += [differs & (a == 0), differs & (b == 0), differs]
    return np.select(tests, range(1, len(_OUTCOMES)))


def _draw(axes: Any, seen: View, codes: Array, x: str, y: str, colours: ListedColormap) -> None:
    (xs, across), (ys, up) = _axis(axes.xaxis, seen, x), _axis(axes.yaxis, seen, y)
    if min(xs.size, ys.size) < 2 or xs.size * ys.size > codes.size:
        raise OpdiffError(f"{x} and {y} don't form a grid; make them with numpy.meshgrid")
    grid = np.ma.masked_all((ys.size, xs.size))
    grid[up, across] = codes.ravel()
    axes.pcolormesh(xs, ys, grid, cmap=colours, vmin=-0.5, vmax=colours.N - 0.5, rasterized=True)


def _axis(axis: Any, seen: View, name: str) -> tuple[Array, Array]:
    """The places along one axis, and which of them each element has."""
    if name not in seen.beside:
        raise OpdiffError(f"{seen.where} can't be mapped over {name!r}; choose from {', '.join(seen.beside)}")
    places, which = np.unique(dtypes.cast(seen.beside[name].real.ravel(), "float64"), return_inverse=True)
    if not np.isfinite(places).all():
        raise OpdiffError(f"{name} holds inf or NaN, which have no place on a map")
    axis.set_label_text(name, parse_math=False)
    if places.size and 0 < places[0] < places[-1] / 1e3:  # matplotlib's log axes can't span float64
        axis.get_major_locator().set_params(integer=True, nbins=6)
        axis.set_major_formatter(lambda exponent, _: f"1e{exponent:.0f}" if exponent else "1")
        return np.log10(places), which
    return places, which

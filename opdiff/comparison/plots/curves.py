"""Columns of numbers against one of them, in the look of the other plots."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from opdiff.comparison.plots import style
from opdiff.comparison.plots.axes import fit
from opdiff.dtypes import Array

_OTHERS = (style.INK, "--"), (style.AGREES, "-"), ("#CC79A7", "-."), (style.MUTED, ":")
_MARKED = 40  # up to this many points each get a mark


def curves(title: str, columns: Mapping[str, Array], y_label: str, sides: Sequence[str]) -> Figure:
    (x_label, x), *lines = columns.items()
    everything = np.concatenate([y for _, y in lines])
    lanes = [mark for mark, _ in style.non_finite(everything)]
    heights = [0.32 * len(lanes), 2.6] if lanes else [2.6]
    figure = style.figure(title, height=1.2 + sum(heights))
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    top, axes = panels[0], panels[-1]

    for (name, y), look in zip(lines, _looks([name for name, _ in lines], sides), strict=True):
        crowded = {"marker": None} if x.size > _MARKED else {}
        axes.plot(x, np.where(np.isfinite(y), y, np.nan), label=name.replace("$", r"\$"), **look | crowded)
        for mark, mask in style.non_finite(y):
            marked = {"marker": mark.marker, "linestyle": "none", "markersize": look.get("markersize", 5) + 2}
            top.plot(x[mask], np.full(mask.sum(), lanes.index(mark)), **look | marked)
    if lanes:
        style.label_lanes(top, lanes)

    fit(axes, "x", x)
    fit(axes, "y", everything)
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    style.add_legend(figure, 4)
    return figure


def _looks(names: list[str], sides: Sequence[str]) -> Iterator[dict[str, Any]]:
    others, dot = cycle(_OTHERS), None if sides else "."  # a dot would hide the subject's
    for name in names:
        if name in sides[:2]:
            side = list(sides).index(name)
            yield style.SIDE_MARKS[side] | {"linestyle": "-", "linewidth": (1.4, 2.6)[side]}
        else:
            colour, dashes = next(others)
            yield {"color": colour, "linestyle": dashes, "linewidth": 1.2, "marker": dot, "zorder": 4}

"""Columns of numbers against one of them, in the look of the other plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from opdiff.dtypes import Array
from opdiff.show import style
from opdiff.show.plots.axes import fit

_OTHERS = (style.INK, "--"), (style.AGREES, "-"), ("#CC79A7", "-."), (style.MUTED, ":")
_MARKED = 40  # up to this many points each get a mark
_EDGES = {"-inf": 0.02, "+inf": 0.98, "NaN": 0.93}  # heights within the axes


def curves(title: str, columns: Mapping[str, Array], y_label: str, sides: Sequence[str]) -> Figure:
    (x_label, x), *lines = columns.items()
    figure = style.figure(title, height=3.8)
    axes, others = figure.subplots(), cycle(_OTHERS)
    dot = None if sides else "."  # it would hide the subject's
    for name, y in lines:
        if name in sides[:2]:
            side = list(sides).index(name)
            look = style.SIDE_MARKS[side] | {"linestyle": "-", "linewidth": (1.4, 2.6)[side]}
        else:
            colour, dashes = next(others)
            look = {"color": colour, "linestyle": dashes, "linewidth": 1.2, "marker": dot, "zorder": 4}
        _draw(axes, x, y, name.replace("$", r"\$"), look)
    fit(axes, "x", x)
    fit(axes, "y", np.concatenate([y for _, y in lines]))
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def _draw(axes: Any, x: Array, y: Array, name: str, look: dict[str, Any]) -> None:
    marks = {} if x.size <= _MARKED else {"marker": None}
    axes.plot(x, np.where(np.isfinite(y), y, np.nan), label=name, **look | marks)
    for mark, mask in style.non_finite(y):
        at_edge = {"marker": mark.marker, "linestyle": "none", "transform": axes.get_xaxis_transform()}
        at_edge["markersize"] = max(look.get("markersize", 0), 6)
        axes.plot(
            x[mask], np.full(mask.sum(), _EDGES[mark.label]), label=f"{name}: {mark.label}", **look | at_edge
        )

"""The look that all plots share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opdiff.dtypes import Array
from opdiff.text.colours import AGREES, DIFFERS, INK, MUTED, REFERENCE, SUBJECT, verdict_colour  # noqa: F401

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIDE_COLOURS = SUBJECT, REFERENCE
SIDE_INKS = SUBJECT, "#9A6A00"  # for text on white, where the orange is too faint
LANE = "#F3F4F6"

# A dot inside a ring, so that neither side hides the other where they agree. For `Axes.plot`.
_DOT: dict[str, Any] = {"marker": "o", "linestyle": "none"}
SIDE_MARKS: tuple[dict[str, Any], ...] = (
    _DOT | {"color": SUBJECT, "markersize": 4.5, "zorder": 3},
    _DOT | {"color": REFERENCE, "markersize": 9, "fillstyle": "none", "mew": 1.4},
)

# Around the few differing elements among many.
RING: dict[str, Any] = SIDE_MARKS[1] | {"color": DIFFERS, "markersize": 11, "mew": 1, "clip_on": False}
MOST_RINGS = 40


class Mark(NamedTuple):
    """How a value that has no place on an axis is drawn."""

    label: str
    marker: str


NON_FINITE = Mark("-inf", "v"), Mark("+inf", "^"), Mark("NaN", "X")


def non_finite(values: Array) -> Iterator[tuple[Mark, Array]]:
    """Each mark that these real values need, and where."""
    for mark, mask in zip(NON_FINITE, (values == -np.inf, values == np.inf, np.isnan(values)), strict=True):
        if mask.any():
            yield mark, mask


def figure(title: str, width: float = 7.5, height: float = 4.2) -> Figure:
    """An empty figure whose title is its message. It needs no display, and a notebook shows it once."""
    from opdiff.comparison.plots.canvas import Canvas  # matplotlib is slow to import

    return Canvas(title, width, height)


def label_lanes(axes: Any, lanes: list[Mark]) -> None:
    """Make these axes a strip with one row for each kind of non-finite value."""
    axes.set_yticks(range(len(lanes)), [mark.label for mark in lanes])
    axes.set(ylim=(-0.6, len(lanes) - 0.4), facecolor=LANE)
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(which="both", bottom=False)


def add_legend(figure: Figure, columns: int = 5) -> None:
    """Below the plots, with each label once."""
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    if labelled := [line for label, line in lines.items() if not label.startswith("_")]:
        figure.legend(handles=labelled, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)

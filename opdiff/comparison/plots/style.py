"""The look that all plots share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.text.colours import AGREES, DIFFERS, INK, MUTED, REFERENCE, SUBJECT, verdict_colour  # noqa: F401

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIDE_COLOURS = SUBJECT, REFERENCE
SIDE_INKS = SUBJECT, "#9A6A00"  # for text on white, where the orange is too faint

# A dot inside a ring, so that neither side hides the other where they agree. For `Axes.plot`.
SIDE_MARKS: tuple[dict[str, Any], dict[str, Any]] = (
    {"color": SUBJECT, "marker": "o", "markersize": 4.5, "linestyle": "none", "zorder": 3},
    {
        "color": REFERENCE,
        "marker": "o",
        "markersize": 9,
        "linestyle": "none",
        "fillstyle": "none",
        "mew": 1.4,
    },
)

# Around the few differing elements in a crowd.
RING: dict[str, Any] = SIDE_MARKS[1] | {"color": DIFFERS, "markersize": 11, "mew": 1, "clip_on": False}
MOST_RINGS = 40


@dataclass(frozen=True)
class Mark:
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
    from opdiff.comparison.plots.canvas import (
        Canvas,  # matplotlib is slow to import, and most commands draw nothing
    )

    return Canvas(title, width, height, ink=INK, frame=MUTED)

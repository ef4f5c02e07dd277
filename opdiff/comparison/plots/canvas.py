"""A figure that stays out of pyplot, which would show it a second time and keep it alive."""

from __future__ import annotations

import io
import textwrap
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from opdiff.text.colours import INK, MUTED

_CHARACTERS_PER_INCH = 11


class Canvas(Figure):
    def __init__(self, title: str, width: float, height: float) -> None:
        super().__init__((width, height), dpi=110, facecolor="white", layout="constrained")
        FigureCanvasAgg(self)
        columns = int(width * _CHARACTERS_PER_INCH)
        lines = [textwrap.fill(line, columns, max_lines=3, placeholder=" …") for line in title.splitlines()]
        self.suptitle("\n".join(lines), x=0.015, ha="left", size=11, color=INK, parse_math=False)

    def add_subplot(self, *args: Any, **kwargs: Any) -> Any:
        axes = super().add_subplot(*args, **kwargs)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(MUTED)
        axes.tick_params(which="both", color=MUTED, labelsize=9)
        return axes

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()

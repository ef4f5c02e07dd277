"""A figure that stays out of pyplot, which would show it a second time and keep it alive."""

from __future__ import annotations

import base64
import io
import os
import textwrap
from functools import partial
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from opdiff.text.colours import INK, MUTED

_CHARACTERS_PER_INCH = 11
_PHONE = 4.6  # inches


class Canvas(Figure):
    def __init__(self, title: str, width: float, height: float) -> None:
        super().__init__((width, height), dpi=110, facecolor="white", layout="constrained")
        FigureCanvasAgg(self)
        self._title = title
        self._fit(width, height)

    def _fit(self, width: float, height: float) -> None:
        self.set_size_inches(width, height)
        fill = partial(textwrap.fill, width=int(width * _CHARACTERS_PER_INCH), placeholder=" …")
        lines = [fill(line, max_lines=3 if width > _PHONE else 5) for line in self._title.splitlines()]
        self.suptitle("\n".join(lines), x=0.015, ha="left", size=11, color=INK, parse_math=False)

    def add_subplot(self, *args: Any, **kwargs: Any) -> Any:
        axes = super().add_subplot(*args, **kwargs)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(MUTED)
        axes.tick_params(which="both", color=MUTED, labelsize=9)
        axes.xaxis.label.set_wrap(True)
        return axes

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()

    def _repr_mimebundle_(self, **_: Any) -> Any:
        """A report also gets the figure laid out for a phone. Scaled down, its text would be too small."""
        if not os.environ.get("OPDIFF_HEADLESS"):
            return None
        wide, (width, height) = self._repr_png_(), self.get_size_inches()
        legends, self.legends = self.legends, []
        for legend in legends:
            labels = [text.get_text() for text in legend.texts]
            ncols = 1 if max(map(len, labels), default=0) > 30 else 2
            self.legend(legend.legend_handles, labels, loc="outside lower center", ncols=ncols, frameon=False, fontsize=9)
        self._fit(_PHONE, height + 0.5)
        narrow = base64.b64encode(self._repr_png_()).decode()
        self.legends = legends
        self._fit(width, height)
        return {"image/png": wide}, {"image/png": {"narrow": narrow}}

"""A figure that stays out of pyplot, which would show it a second time and keep it alive."""

import io
import os
from base64 import b64encode
from copy import deepcopy
from textwrap import fill
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from opdiff.text.colours import INK, MUTED

_CHARACTERS_PER_INCH = 11
_LEGEND: dict[str, Any] = {"loc": "outside lower center", "ncols": 2, "frameon": False, "fontsize": 9}


class Canvas(Figure):
    def __init__(self, title: str, width: float, height: float) -> None:
        super().__init__((width, height), dpi=110, facecolor="white", layout="constrained")
        FigureCanvasAgg(self)
        self._title = title
        self._write_title(3)

    def _write_title(self, most: int) -> None:
        columns = int(self.get_figwidth() * _CHARACTERS_PER_INCH)
        lines = [fill(line, columns, max_lines=most, placeholder=" …") for line in self._title.splitlines()]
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
        narrow = deepcopy(self)
        narrow.set_size_inches(0.6 * self.get_figwidth(), self.get_figheight() + 0.5)
        narrow._write_title(5)
        for axes in narrow.axes:
            axes.tick_params("x", labelrotation=60 if len(axes.get_xticks()) > 8 else 0)
        if narrow.legends:
            labels = [text.get_text() for text in narrow.legends[-1].texts]
            narrow.legend(list(filter(None, narrow.legends.pop().legend_handles)), labels, **_LEGEND)
        return {"image/png": self._repr_png_()}, {"narrow": b64encode(narrow._repr_png_()).decode()}

"""Widgets for walking around a result in JupyterLab."""

from __future__ import annotations

import base64
from collections.abc import Callable
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.checks import plots
from opdiff.checks.finding import choose, footer, headline, places, view
from opdiff.checks.record import Record
from opdiff.comparison import tables
from opdiff.errors import OpdiffError
from opdiff.text.blocks import Block, Headline, Text
from opdiff.text.html import as_html
from opdiff.text.phrases import say

_DTYPES = ("float64", "float32", "float16", "bfloat16")


class StaticView:
    """What the explorer shows at first. Widgets need a live kernel, which a report's reader doesn't have."""

    def __init__(self, result: Record) -> None:
        self.result = result

    def __repr__(self) -> str:
        return repr(self.result)

    def _repr_html_(self) -> str:
        return _page(self.result, choose(self.result, None) if places(self.result) else None, None, ())


class LiveView(widgets.VBox):
    """`result` is the last that ran. It is shown only while it has the chosen dtype, seed and sides."""

    def __init__(self, result: Record, again: Callable[..., Record]) -> None:
        self.original = self.result = result
        self._again = again
        self._is_adjusting = False
        self._problem: str | None = None
        tensors = result.case.tensors if result.case else []
        self._dtype = next((x.dtype for x in tensors if x.dtype in dtypes.FLOATS), None)
        self.where = _control(widgets.Dropdown, "result")
        self.kind = _control(widgets.Dropdown, "plot", options=[("best", ""), *((k, k) for k in plots.KINDS)])
        self.depth = _control(widgets.Dropdown, "slice")
        self.sliders = _row()
        choices = list(dict.fromkeys([self._dtype or "as given", *_DTYPES]))
        self.dtype = _control(widgets.Dropdown, "dtype", options=choices, disabled=self._dtype is None)
        self.seed = _control(widgets.BoundedIntText, "seed", max=max(2**53, result.seed), value=result.seed)
        self.subject, self.reference = (
            _control(widgets.Text, role, value=build.name, continuous_update=False)
            for role, build in (("subject", result.subject), ("reference", result.reference))
        )
        self.status, self.page = widgets.HTML(), widgets.HTML()
        reruns = self.dtype, self.seed, self.subject, self.reference
        rows = [_row(self.where, self.kind, self.depth), self.sliders, _row(*reruns)]
        super().__init__([*rows, self.status, self.page])

        for control in reruns:
            control.observe(self._rerun, "value")
        for control in (self.where, self.depth):
            control.observe(self._adjust, "value")
        self.kind.observe(self._draw, "value")
        self._adjust()

    def _rerun(self, _: object) -> None:
        original, self._problem = self.original, "The call did not finish."
        self.status.value = as_html([Text("Running …", quiet=True)])
        try:
            typed = zip((self.subject, self.reference), (original.subject, original.reference), strict=True)
            named = (box.value.strip() if box.value != build.name else None for box, build in typed)
            settings = replace(original.settings.on_sides(*named), seed=self.seed.value)
            is_retyped = self._dtype and self.dtype.value != self._dtype
            self.result = self._again(settings, self._retyped if is_retyped else None)
            self._problem = None
        except OpdiffError as error:
            self._problem = f"Nothing ran: {error}"
        except KeyboardInterrupt:
            self._problem = "Interrupted. Change a control to run the call again."
        finally:
            self._adjust()

    def _retyped(self, leaf: Any) -> Any:
        if not (isinstance(leaf, TensorSpec) and leaf.dtype == self._dtype):
            return leaf
        new = self.dtype.value
        return replace(leaf, dtype=new, values=None if leaf.values is None else dtypes.cast(leaf.values, new))

    def _adjust(self, _: object = None) -> None:
        """Fit the controls to the result, keeping the choices that still make sense."""
        if self._is_adjusting:
            return
        self._is_adjusting = True
        try:
            known = places(self.result)
            _offer(self.where, [(w, w) for w in known], choose(self.result, None) if known else None)
            seen = view(self.result, self.where.value) if known else None
            shape = seen.shape if seen and 0 not in seen.shape else ()
            depths = [(f"[{', '.join('ijklmnopq'[:n])}, …]", n) for n in range(1, min(len(shape), 9))]
            _offer(self.depth, [("whole", 0), *depths], 0)
            sizes = shape[: self.depth.value]
            if seen and [slider.max + 1 for slider in self.sliders.children] != list(sizes):
                worst = np.unravel_index(seen.worst(1)[0], shape) if sizes else ()
                self.sliders.children = [self._slider(axis, n, worst[axis]) for axis, n in enumerate(sizes)]
        finally:
            self._is_adjusting = False
        self._draw()

    def _slider(self, axis: int, size: int, start: int) -> widgets.IntSlider:
        slider = widgets.IntSlider(start, max=size - 1, description=f"axis {axis}", continuous_update=False)
        slider.observe(self._draw, "value")
        return slider

    def _draw(self, _: object = None) -> None:
        index = tuple(slider.value for slider in self.sliders.children) if self.where.value else ()
        self.status.value = as_html([Text(self._problem)]) if self._problem else ""
        where, kind = self.where.value, self.kind.value or None
        self.page.value = "" if self._problem else _page(self.result, where, kind, index)


def _control(kind: Any, label: str, **options: Any) -> Any:
    return kind(description=label, style={"description_width": "5em"}, layout={"width": "15.5em"}, **options)


def _row(*children: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(children, layout={"flex_flow": "row wrap"})


def _offer(dropdown: widgets.Dropdown, options: list[tuple[str, Any]], default: Any) -> None:
    chosen = dropdown.value
    dropdown.options = options
    dropdown.value = chosen if chosen in dict(options).values() else default
    dropdown.disabled = len(options) < 2


def _page(result: Record, where: str | None, kind: str | None, index: tuple[int, ...]) -> str:
    """The verdict stays, even if the plot or the slice can't be made."""
    picture = ""
    below: list[Block] = []
    try:
        if where:
            seen = view(result, where).sliced(index)
            below = tables.elements(seen) if seen.lines_up else [tables.forms(seen)]
        picture = _image(plots.plot(result, where, kind, None, index))
    except OpdiffError as error:
        below.insert(0, Text(f"No plot: {error}", quiet=True))
    return as_html(_verdict(result, where)) + picture + as_html([*below, *footer(result)])


def _verdict(result: Record, where: str | None) -> list[Block]:
    """That of the chosen result, with a pointer to any others that differ."""
    if not where or result.verdict not in ("match", "differs"):
        return [headline(result, next(iter(result.differences), None)), Text(result.summary)]
    blocks: list[Block] = []
    for difference in (d for d in result.differences if d.where == where):
        blocks += [headline(result, difference), Text(difference.summary)]
    if not blocks and where not in result.checked:
        blocks.append(Headline("not compared", [where]))
    elif not blocks:
        measured = result.compare(where)
        is_identical = measured and measured.identical == measured.size
        parts = ["bit-identical"] if is_identical else headline(result).parts
        blocks.append(Headline(say("match"), [where, *parts]))
    if others := dict.fromkeys(d.where for d in result.differences if d.where != where):
        blocks.append(Text(f"Other results differ: {', '.join(others)}."))
    return blocks


def _image(figure: Any) -> str:
    picture = base64.b64encode(figure._repr_png_()).decode()
    return f'<img style="max-width:100%" alt="{escape(figure.get_suptitle())}" src="data:image/png;base64,{picture}">'

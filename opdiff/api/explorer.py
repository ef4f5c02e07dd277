"""Widgets for walking around a result in JupyterLab."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np

from opdiff import dtypes
from opdiff.api.rerun import case_with_its_inputs, settings_for
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.engine.examine import examine
from opdiff.engine.record import Record
from opdiff.errors import OpdiffError
from opdiff.show import plots, tables
from opdiff.show.blocks import Block, Text
from opdiff.show.finding import footer, headline, or_whole
from opdiff.show.html import as_html
from opdiff.show.view import choose, places, view

_DTYPES = ("float64", "float32", "float16", "bfloat16")


def explorer(result: Record, as_result: Callable[[Record], Record]) -> LiveView | StaticView:
    """Widgets need a live kernel, which a report's reader doesn't have."""
    return StaticView(result) if os.environ.get("OPDIFF_HEADLESS") == "1" else LiveView(result, as_result)


class StaticView:
    """What the explorer shows at first."""

    def __init__(self, result: Record) -> None:
        self.result = result

    def __repr__(self) -> str:
        return repr(self.result)

    def _repr_html_(self) -> str:
        return _page(self.result, choose(self.result, None) if places(self.result) else None, None, ())


class LiveView(widgets.VBox):
    """`result` is the one on show, which follows the dtype, the seed and the sides."""

    def __init__(self, result: Record, as_result: Callable[[Record], Record]) -> None:
        self.original = self.result = result
        self._as_result = as_result
        self._is_adjusting = False
        self._dtype = _main_dtype(result.case)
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
        original = self.original
        self.status.value = as_html([Text("Running …", quiet=True)])
        try:
            typed = zip((self.subject, self.reference), (original.subject, original.reference), strict=True)
            named = (box.value.strip() if box.value != build.name else None for box, build in typed)
            settings = replace(settings_for(original, *named), seed=self.seed.value)
            case = case_with_its_inputs(original) if settings.seed == original.seed else original.case
            if isinstance(case, Case) and self._dtype and self.dtype.value != self._dtype:
                case = _retyped(case, self._dtype, self.dtype.value)
            self.result = self._as_result(examine(case or "", settings))
        except OpdiffError as error:
            self.status.value = as_html([Text(f"{error}. The last result is still shown.")])
        else:
            self._adjust()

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
        try:
            self.page.value, self.status.value = (
                _page(self.result, self.where.value, self.kind.value or None, index),
                "",
            )
        except OpdiffError as error:
            self.page.value, self.status.value = "", as_html([Text(str(error))])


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
    differences = [d for d in result.differences if d.where == where] or result.differences[:1]
    above: list[Block] = []
    for difference in or_whole(differences):
        above += [headline(result, difference), Text((difference or result).summary)]
    below: list[Block] = []
    if where:
        seen = view(result, where).sliced(index)
        below = tables.elements(seen) if seen.lines_up else [tables.forms(seen)]
    figure: Any = plots.plot(result, where, kind, index=index)
    picture = base64.b64encode(figure._repr_png_()).decode()
    image = f'<img style="max-width:100%" alt="{escape(figure.get_suptitle())}" src="data:image/png;base64,{picture}">'
    return as_html(above) + image + as_html([*below, *footer(result)])


def _main_dtype(case: Case | None) -> str | None:
    return next((x.dtype for x in case.tensors if x.dtype in dtypes.FLOATS), None) if case else None


def _retyped(case: Case, old: str, new: str) -> Case:
    def change(leaf: Any) -> Any:
        if not (isinstance(leaf, TensorSpec) and leaf.dtype == old):
            return leaf
        return replace(leaf, dtype=new, values=None if leaf.values is None else dtypes.cast(leaf.values, new))

    return case.map(change)

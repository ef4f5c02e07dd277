"""An accuracy map, as a short table and as a picture."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff import dtypes
from opdiff.checks import finding
from opdiff.comparison import tables
from opdiff.dtypes import Array, number_text
from opdiff.search.accuracy.measure import Accuracy, Curve
from opdiff.text import style
from opdiff.text.blocks import Block, Code, Headline, Table, Text
from opdiff.text.phrases import say

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FLOOR, _CEILING = 0.1, 1e18  # of the plot, in ULP
_COLUMNS = 700
_KNEE = 1.5  # decades either side of 1, beyond which the axis is squeezed


def accuracy_blocks(accuracy: Accuracy) -> list[Block]:
    header = say("result"), say("side"), say("within 1 ULP"), say("max ULP"), say("at {x}", x=accuracy.varied)
    rows = [_row(accuracy, curve) for curve in accuracy.curves]
    facts = {"count": f"{accuracy.x.size:,}", "dtype": dtypes.name_of(accuracy.x.dtype), "x": accuracy.varied}
    if accuracy.is_exhaustive:
        extent = say("{x} takes all {count} finite values of {dtype}.", **facts)
    else:
        extent = say("{x} takes {count} values from the whole range of {dtype}.", **facts)
    subject, reference = map(finding.describe, accuracy.builds)
    return [
        Headline(
            say(
                "{api} in {dtype}: the error against the true value",
                api=accuracy.case.api,
                dtype=facts["dtype"],
            )
        ),
        Table((*header, say("wrong NaN or inf")), rows, words=(0, 1)),
        *map(Text, accuracy.remarks),
        Code(accuracy.case.brief()),
        Text(extent, quiet=True),
        Text(
            say("{subject} and {reference}, against mpmath.", subject=subject, reference=reference),
            quiet=True,
        ),
    ]


def _row(accuracy: Accuracy, curve: Curve) -> tuple[str, ...]:
    known, worst = curve.errors[~np.isnan(curve.errors)], curve.worst
    return (
        curve.where,
        accuracy.names[curve.side],
        tables.share(int((known <= 1).sum()), known.size) if known.size else "",
        *(("", "") if worst is None else (f"{curve.errors[worst]:.3g}", number_text(accuracy.x[worst]))),
        f"{np.isinf(known).sum():,}",
    )


def plot_accuracy(accuracy: Accuracy) -> Figure:
    wheres = list(dict.fromkeys(curve.where for curve in accuracy.curves))
    figure = style.figure(_message(accuracy), 8.5, 1.2 + 2.3 * len(wheres))
    panels = figure.subplots(len(wheres), sharex=True, squeeze=False)[:, 0]
    scale = _Scale(accuracy.x)
    for axes, where in zip(panels, wheres, strict=True):
        _panel(axes, accuracy, [curve for curve in accuracy.curves if curve.where == where], scale)
        axes.set_ylabel(f"{where}, error in ULP", parse_math=False)
    panels[-1].set_xticks(*scale.ticks())
    panels[-1].set_xlabel(accuracy.varied, parse_math=False)
    legend = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        legend.values(), legend.keys(), loc="outside lower center", ncols=2, frameon=False, markerscale=2
    )
    return figure


def _message(accuracy: Accuracy) -> str:
    def severity(curve: Curve) -> tuple[float, float]:
        return np.isinf(curve.errors).sum(), 0 if curve.worst is None else curve.errors[curve.worst]

    curve = max(accuracy.curves, key=severity)
    wrong, worst = severity(curve)
    start = f"{accuracy.case.api} in {dtypes.name_of(accuracy.x.dtype)}: "
    if not wrong and worst <= 1:
        return start + "every result is within 1 ULP of the true value"
    whose = f"{accuracy.names[curve.side]}'s {curve.where}"
    return start + (
        f"{whose} is wrongly NaN or inf at {wrong:,} values"
        if wrong
        else f"{whose} is up to {worst:.3g} ULP off"
    )


def _panel(axes: Any, accuracy: Accuracy, curves: list[Curve], scale: _Scale) -> None:
    position = scale(dtypes.widen(accuracy.x))
    column = np.round((position - position[0]) / np.ptp(position) * _COLUMNS)
    top = min(max(10.0, *(c.errors[c.worst] for c in curves if c.worst is not None), 0), _CEILING)
    lane = (top / _FLOOR) ** 0.08
    for curve in curves:
        name, colour = accuracy.names[curve.side], style.SIDE_COLOURS[curve.side]
        at = _worst_in_each(column, np.where(np.isfinite(curve.errors), curve.errors, np.nan))
        errors = np.clip(curve.errors[at], _FLOOR, _CEILING)
        size = 2 + 2.5 * curve.side  # a small dot on a large one, so that neither hides the other
        axes.plot(position[at], errors, "o", color=colour, ms=size, mew=0, zorder=3 - curve.side, label=name)
        if (at := _worst_in_each(column, np.where(np.isinf(curve.errors), 1, np.nan))).size:
            height = np.full(at.size, top * lane ** (2 - curve.side))
            axes.plot(position[at], height, "x", color=colour, ms=4, label=f"{name}: wrong NaN or inf")
    axes.axhline(1, color=style.MUTED, linewidth=0.7, linestyle=":")
    axes.set(yscale="log", ylim=(_FLOOR / lane**0.5, top * lane**3))


def _worst_in_each(column: Array, errors: Array) -> Array:
    """Thousands of values share a pixel, and the worst of them stands for all."""
    known = np.flatnonzero(~np.isnan(errors))
    order = known[np.argsort(-errors[known], kind="stable")]
    return order[np.unique(column[order], return_index=True)[1]]


class _Scale:
    """An axis for every float of both signs: logarithmic, and stretched where the size is near 1."""

    def __init__(self, x: Array) -> None:
        info = dtypes.finfo(x.dtype)
        self.lowest, self.highest = np.log10(float(info.smallest_subnormal)), np.log10(float(info.max))

    def __call__(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            decades = np.maximum(np.log10(np.abs(x)), self.lowest)
        return np.sign(x) * (np.arcsinh(decades / _KNEE) - np.arcsinh(self.lowest / _KNEE) + 0.1)

    def ticks(self) -> tuple[Array, list[str]]:
        far = int(self.highest * 0.6) // 5 * 5
        decades = [-far, -8, -2, 0, 2, 6, far] if far > 6 else [-6, -4, -2, 0, 2, 4]
        labels = [f"1e{n}" if n else "1" for n in decades]
        sizes = 10.0 ** np.array(decades)
        values = np.concatenate([-sizes[:0:-1], [0], sizes[1:]])
        return self(values), [*(f"−{label}" for label in labels[:0:-1]), "0", *labels[1:]]

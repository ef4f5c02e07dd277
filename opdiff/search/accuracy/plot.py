"""The panels of an accuracy map: errors in ULP, over every float of both signs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.plots import style
from opdiff.dtypes import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FLOOR, _CEILING = 0.1, 1e18  # of the plot, in ULP
_COLUMNS = 700
_KNEE = 1.5  # decades either side of 1, beyond which the axis is squeezed


class Curve(NamedTuple):
    """The errors of one result on one side."""

    where: str
    side: int
    name: str
    errors: Array
    """In units in the last place of the true value. NaN where there is no true value, and inf where
    the side gives NaN or an infinity that it shouldn't, or a number in place of an overflow."""

    @property
    def worst(self) -> int | None:
        """The position of the largest finite error."""
        finite = np.isfinite(self.errors)
        return int(np.where(finite, self.errors, -1).argmax()) if finite.any() else None


def plot_curves(title: str, varied: str, x: Array, curves: list[Curve]) -> Figure:
    wheres = list(dict.fromkeys(curve.where for curve in curves))
    figure = style.figure(f"{title}: {_worst_result(curves)}", 8.5, 1.2 + 2.3 * len(wheres))
    panels = figure.subplots(len(wheres), sharex=True, squeeze=False)[:, 0]
    legend: dict[str, Any] = {}
    for axes, where in zip(panels, wheres, strict=True):
        _panel(axes, _position(dtypes.widen(x), x.dtype), [c for c in curves if c.where == where])
        axes.set_ylabel(f"{where}, error in ULP", parse_math=False)
        legend |= {line.get_label(): line for line in axes.get_legend_handles_labels()[0]}
    panels[-1].set_xticks(*_ticks(x.dtype))
    panels[-1].set_xlabel(varied, parse_math=False)
    figure.legend(handles=legend.values(), loc="outside lower center", ncols=2, frameon=False, markerscale=2)
    return figure


def _worst_result(curves: list[Curve]) -> str:
    def severity(curve: Curve) -> tuple[float, float]:
        return np.isinf(curve.errors).sum(), 0 if curve.worst is None else curve.errors[curve.worst]

    curve = max(curves, key=severity)
    wrong, worst = severity(curve)
    if wrong:
        return f"{curve.name}'s {curve.where} is wrongly NaN or inf at {wrong:,} values"
    if worst > 1:
        return f"{curve.name}'s {curve.where} has errors of up to {worst:.3g} ULP"
    return "every result is within 1 ULP of the true value"


def _panel(axes: Any, position: Array, curves: list[Curve]) -> None:
    column = np.round((position - position[0]) / np.ptp(position) * _COLUMNS)
    top = min(max(10.0, *(c.errors[c.worst] for c in curves if c.worst is not None), 0), _CEILING)
    lane = (top / _FLOOR) ** 0.08
    for curve in curves:
        name, colour = curve.name, style.SIDE_COLOURS[curve.side]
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


def _position(x: Array, dtype: np.dtype[Any]) -> Array:
    """Where a value lies on the axis, which is logarithmic, and stretched where the size is near 1."""
    lowest = np.log10(float(dtypes.finfo(dtype).smallest_subnormal))
    with np.errstate(divide="ignore"):
        decades = np.maximum(np.log10(np.abs(x)), lowest)
    return np.sign(x) * (np.arcsinh(decades / _KNEE) - np.arcsinh(lowest / _KNEE) + 0.1)


def _ticks(dtype: np.dtype[Any]) -> tuple[Array, list[str]]:
    far = int(np.log10(float(dtypes.finfo(dtype).max)) * 0.6) // 5 * 5
    decades = [-far, -8, -2, 0, 2, 6, far] if far > 6 else [-6, -4, -2, 0, 2, 4]
    labels = [f"1e{n}" if n else "1" for n in decades]
    sizes = 10.0 ** np.array(decades)
    values = np.concatenate([-sizes[:0:-1], [0], sizes[1:]])
    return _position(values, dtype), [*(f"−{label}" for label in labels[:0:-1]), "0", *labels[1:]]

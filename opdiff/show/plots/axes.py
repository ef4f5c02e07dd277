"""What the plots share: real values from any dtype, and axes that suit them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.compare import distance
from opdiff.show.plots.thinning import Scale, Series
from opdiff.show.style import MUTED
from opdiff.show.view import View, pick

Part = Callable[[Array], Array]
_ROOM = 1e300  # matplotlib overflows when it pads an axis that reaches further


def part_of(view: View) -> tuple[Part, str]:
    """Of complex results, the part that differs more, and a label that says which."""
    if not any(np.iscomplexobj(result) for result in view.results):
        return np.real, view.label
    if view.pair and view.suspects.size:
        a, b = (pick(result, view.worst(1)) for result in view.pair)
        if distance(a.imag, b.imag) > distance(a.real, b.real):
            return np.imag, f"{view.label}, imaginary part"
    return np.real, f"{view.label}, real part"


def series(array: Array, part: Part = np.real) -> Series:
    def values(at: Array) -> Array:
        picked = dtypes.cast(part(dtypes.widen(pick(array, at))), "float64")
        return picked if array.itemsize < 8 else _within_reach(picked)

    return values


def gaps(pair: tuple[Array, Array]) -> Series:
    return lambda at: _within_reach(distance(pick(pair[0], at), pick(pair[1], at)))


def _within_reach(values: Array) -> Array:
    return np.where(np.isinf(values), values, np.clip(values, -_ROOM, _ROOM))


def fit(axes: Any, which: str, values: Array) -> None:
    """Make the `x` or `y` axis logarithmic if the values need it."""
    scale = Scale.fitting(values)
    if scale.knee is None:
        if which == "y":  # without zero in sight, a gap in the last digit would fill the plot
            axes.axhline(0, color=MUTED, linewidth=0.5, alpha=0.5, zorder=0)
            axes.update_datalim([(0, 0)], updatex=False)
            axes.autoscale_view()
        return
    set_scale = getattr(axes, f"set_{which}scale")
    if scale.low > 0 and scale.high / scale.low < 1e250:
        set_scale("log")
    else:
        decades = np.log10(max(-scale.low, scale.high)) - np.log10(scale.knee)
        set_scale("symlog", linthresh=scale.knee, linscale=max(1, decades / 6))
    getattr(axes, f"{which}axis").get_major_locator().set_params(numticks=7)


def short(value: Any) -> str:
    """A number for a label."""
    return f"{value:.4g}".replace("nan", "NaN").replace("e+", "e")

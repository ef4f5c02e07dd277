"""What the plots share: real values from any dtype, and axes that suit them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.ticker import FixedLocator, NullLocator

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick
from opdiff.comparison.plots.thinning import Scale, Series
from opdiff.comparison.view import View
from opdiff.dtypes import Array
from opdiff.text.colours import MUTED

Part = Callable[[Array], Array]
_LARGEST = 1e300  # matplotlib overflows when it pads an axis that reaches further


def part_of(view: View) -> tuple[Part, str]:
    """Of complex results, the part that differs more, and a label that says which."""
    if not any(result is not None and np.iscomplexobj(result) for result in view.results):
        return np.real, view.label
    if view.pair and view.suspects.size:
        a, b = (pick(result, view.worst(1)) for result in view.pair)
        if distance(a.imag, b.imag) > distance(a.real, b.real):
            return np.imag, f"{view.label}, imaginary part"
    return np.real, f"{view.label}, real part"


def series(array: Array, part: Part = np.real) -> Series:
    def values(at: Array) -> Array:
        picked = dtypes.cast(part(dtypes.widen(pick(array, at))), "float64")
        return picked if array.itemsize < 8 else _clipped(picked)

    return values


def differences(pair: tuple[Array, Array]) -> Series:
    return lambda at: _clipped(distance(pick(pair[0], at), pick(pair[1], at)))


def _clipped(values: Array) -> Array:
    return np.where(np.isinf(values), values, np.clip(values, -_LARGEST, _LARGEST))


def fit(axes: Any, which: str, values: Array, ticks: int = 6) -> None:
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
        getattr(axes, f"{which}axis").get_major_locator().set_params(numticks=ticks + 1)
        return
    step = _decades_per_tick(scale, ticks)
    set_scale("symlog", linthresh=scale.knee, linscale=step)
    getattr(axes, f"{which}axis").set_major_locator(FixedLocator(powers(scale, ticks)))
    getattr(axes, f"{which}axis").set_minor_locator(NullLocator())


def powers(scale: Scale, most: int) -> list[float]:
    """Ticks for a symmetric logarithmic axis. matplotlib's own crowd around zero."""
    assert scale.knee is not None
    exponents = np.arange(np.log10(scale.knee), 308, _decades_per_tick(scale, most)).round()
    return sorted(x for x in [0, *10**exponents, *-(10**exponents)] if scale.low <= x <= scale.high)


def _decades_per_tick(scale: Scale, ticks: int) -> int:
    assert scale.knee is not None
    reach = (np.log10(max(end, scale.knee)) - np.log10(scale.knee) for end in (-scale.low, scale.high))
    return max(1, int(np.ceil(sum(reach) / (ticks - 1))))


def short(value: Any) -> str:
    """A number for a label."""
    return f"{value:.4g}".replace("nan", "NaN").replace("e+", "e")


def extent(count: int, size: int) -> str:
    return "the only element" if count == size == 1 else f"{count:,} of {size:,} elements"

"""A histogram of the differences in ULP."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from opdiff.comparison.measure import pick, ulps, unlike_bits
from opdiff.comparison.plots import style
from opdiff.comparison.tables import share
from opdiff.comparison.view import View

# The most steps that each bar of the histogram holds. The last is for pairs that aren't both finite.
_BARS = {
    "0": 0, "1": 1, "2": 2, "3–4": 4, "5–16": 16, "≤ 100": 100, "≤ 1e3": 1e3, "≤ 1e4": 1e4,
    "≤ 1e6": 1e6, "> 1e6": 1e300, "inf or\nNaN": np.inf,
}  # fmt: skip


def ulp_histogram(view: View) -> Figure:
    assert view.pair is not None
    counts, largest = np.zeros((2, len(_BARS)), np.int64), 0.0
    for at, a, b in unlike_bits(*view.pair):
        steps = ulps(a, b)
        differs = 0 if view.mask is None else pick(view.mask, at)
        bars = np.searchsorted(list(_BARS.values()), steps) + len(_BARS) * differs
        counts += np.bincount(bars, minlength=counts.size).reshape(counts.shape)
        largest = max(largest, steps.max())
    size = view.pair[0].size
    counts[0, 0] += size - counts.sum()
    totals = counts.sum(axis=0)

    title = f"{view.label}: {share(totals[0], size)} of the elements are equal"
    if largest:
        far = f"the rest are at most {largest:,.0f} ULP apart"
        title += f", and {far if np.isfinite(largest) else f'{totals[-1]:,} differ by inf or NaN'}"
    figure = style.figure(title, height=3.4)
    axes = figure.subplots()
    axes.bar(list(_BARS), counts[0], color=style.MUTED, log=True, label="agree")
    tops = axes.bar(list(_BARS), counts[1], bottom=counts[0], color=style.DIFFERS, label="differ")
    axes.bar_label(tops, [f"{n:,}" if n else "" for n in totals], size=8, padding=2)
    axes.set(ylim=(0.5, totals.max() * 4), ylabel="elements")
    axes.set_xlabel("difference in ULP (steps between representable values)")
    if counts[1].any():
        axes.legend(frameon=False, fontsize=9)
    return figure

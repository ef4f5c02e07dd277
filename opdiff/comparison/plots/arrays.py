"""Pictures of arrays that were compared without a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from opdiff.comparison import many as comparisons
from opdiff.comparison.measure import Measurements, distance, pick
from opdiff.comparison.plots import style
from opdiff.comparison.plots.axes import extent, short
from opdiff.comparison.plots.heatmap import heatmap
from opdiff.comparison.plots.histogram import ulp_histogram
from opdiff.comparison.plots.values import values
from opdiff.comparison.view import View
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import Key

_KINDS = ("values", "heatmap", "ulp")
_GRADES = (
    (style.AGREES, "o", "agrees"),
    (style.MUTED, "s", "last digits only"),
    (style.DIFFERS, "D", "differs"),
)
_LONGEST_NAME = 44


@np.errstate(all="ignore")
def plot_arrays(
    c: Measurements,
    names: tuple[str, str],
    label: str,
    kind: str | None,
    inputs: Mapping[str, Array],
    index: Sequence[int],
) -> Figure:
    if kind not in (None, *_KINDS):
        raise OpdiffError(
            f"there is no plot of the kind {kind!r} for two arrays; there are {', '.join(_KINDS)}"
        )
    beside = {name: _lined_up(name, x, c.a.shape) for name, x in inputs.items()}
    seen = View(Key(label), names, (c.a, c.b), c.mask, beside=beside).sliced(index)
    if 0 in seen.shape:
        raise OpdiffError("the arrays are empty, so there is nothing to plot")
    if kind == "ulp":
        return ulp_histogram(seen)
    if kind == "heatmap" or (kind is None and not inputs and sum(n > 1 for n in seen.shape) > 1):
        return heatmap(seen, _title(seen, c))
    return values(seen, _title(seen, c), next(iter(inputs), "index"))


def _lined_up(name: str, x: Array, shape: tuple[int, ...]) -> Array:
    if x.dtype.kind in "OSU":
        raise OpdiffError('against takes an array, or one with its name, as in against={"x": x}')
    try:
        return np.broadcast_to(x, shape)
    except ValueError:
        raise OpdiffError(f"{name} is {list(x.shape)}, which doesn't broadcast to {list(shape)}") from None


def _title(seen: View, c: Measurements) -> str:
    assert seen.pair is not None
    sides = ("" if seen.label == "value" else f"{seen.label}: ") + " and ".join(seen.names)
    limit = f" rtol={c.rtol:g}, atol={c.atol:g}" if c.rtol or c.atol else ""
    if not seen.suspects.size:
        return f"{sides} {f'agree within{limit}' if limit else 'are equal'}"
    (gap,) = distance(*(pick(x, seen.worst(1)) for x in seen.pair))
    count = extent(seen.suspects.size, seen.pair[0].size)
    amount = f"by up to {short(gap)}" if np.isfinite(gap) else "at worst by inf or NaN"
    return f"{sides} differ{limit and f' beyond{limit}'} in {count}, {amount}"


def plot_overview(rows: Mapping[str, comparisons.Row]) -> Figure:
    """A row for each pair. Those that are equal, and those that no number describes, get lanes of their own."""
    if not rows:
        raise OpdiffError("the dicts hold no arrays, so there is nothing to plot")
    found = comparisons.gaps(rows)
    shown = comparisons.worst(found)
    rest = f"\nThe worst {len(shown)} are shown, in their order." if len(shown) < len(found) else ""
    figure = style.figure(comparisons.message(found) + rest, width=8.5, height=1.7 + 0.22 * len(shown))
    equal, apart, unlike = figure.subplots(1, 3, sharey=True, width_ratios=[1, 9, 1.3])
    for row, gap in enumerate(shown):
        colour, marker, label = _GRADES[gap.grade]
        axes, x = (equal, 0) if not gap.size else (apart, gap.size) if np.isfinite(gap.size) else (unlike, 0)
        if isinstance(gap.row, str):
            place = {"transform": apart.get_yaxis_transform(), "ha": "right", "va": "center"}
            apart.text(
                1, row, gap.row, size=8.5, color=colour, backgroundcolor="white", parse_math=False, **place
            )
        else:
            axes.plot(x, row, marker, color=colour, markersize=5.5, label=label)
    sizes = [gap.size for gap in shown if 0 < gap.size < np.inf]
    apart.set(
        xscale="log", xlim=(min(sizes, default=1e-7) / 10, 4), xlabel="largest difference / largest value"
    )
    names = [gap.name if len(gap.name) <= _LONGEST_NAME else f"…{gap.name[-_LONGEST_NAME:]}" for gap in shown]
    equal.set_yticks(range(len(shown)), names, parse_math=False)
    equal.set_ylim(len(shown) - 0.4, -0.6)
    for text, gap in zip(equal.get_yticklabels(), shown, strict=True):
        text.set_color(style.DIFFERS if gap.grade == 2 else style.INK)
    for axes, tick in ((equal, "equal"), (unlike, "inf or NaN")):
        axes.set(xticks=[0], xticklabels=[tick], xlim=(-1, 1), facecolor=(style.MUTED, 0.08))
    for axes in (equal, apart, unlike):
        axes.grid(axis="y", color=style.MUTED, alpha=0.15)
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
    if marks := {line.get_label(): line for axes in figure.axes for line in axes.lines}:
        figure.legend(handles=marks.values(), loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure

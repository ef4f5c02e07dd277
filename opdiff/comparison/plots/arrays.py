"""Pictures of arrays that were compared without a call."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from opdiff.comparison import many
from opdiff.comparison.measure import Measurements, distance, pick
from opdiff.comparison.plots import style
from opdiff.comparison.plots.axes import extent, short
from opdiff.comparison.plots.heatmap import heatmap
from opdiff.comparison.plots.values import ulp_histogram, values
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
_REMARK = {"size": 8.5, "backgroundcolor": "white", "ha": "right", "va": "center", "parse_math": False}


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
        kinds = ", ".join(_KINDS)
        raise OpdiffError(f"there is no plot of the kind {kind!r} for two arrays; there are {kinds}")
    beside = {name: _broadcast(name, x, c.a.shape) for name, x in inputs.items()}
    view = View(Key(label), names, (c.a, c.b), c.mask, beside=beside).sliced(index)
    if 0 in view.shape:
        raise OpdiffError("the arrays are empty, so there is nothing to plot")
    if kind == "ulp":
        return ulp_histogram(view)
    if kind == "heatmap" or (kind is None and not inputs and sum(n > 1 for n in view.shape) > 1):
        return heatmap(view, _title(view, c))
    return values(view, _title(view, c), next(iter(inputs), "index"))


def _broadcast(name: str, x: Array, shape: tuple[int, ...]) -> Array:
    if x.dtype.kind in "OSU":
        raise OpdiffError('against takes an array, or one with its name, as in against={"x": x}')
    try:
        return np.broadcast_to(x, shape)
    except ValueError:
        raise OpdiffError(f"{name} is {list(x.shape)}, which doesn't broadcast to {list(shape)}") from None


def _title(view: View, c: Measurements) -> str:
    assert view.pair is not None
    sides = ("" if view.label == "value" else f"{view.label}: ") + " and ".join(view.names)
    limit = f" rtol={c.rtol:g}, atol={c.atol:g}" if c.rtol or c.atol else ""
    if not view.suspects.size:
        return f"{sides} {f'agree within{limit}' if limit else 'are equal'}"
    (error,) = distance(*(pick(x, view.worst(1)) for x in view.pair))
    count = extent(view.suspects.size, view.pair[0].size)
    amount = f"by up to {short(error)}" if np.isfinite(error) else "at worst by inf or NaN"
    return f"{sides} differ{limit and f' beyond{limit}'} in {count}, {amount}"


def plot_overview(rows: Mapping[str, many.Row]) -> Figure:
    """A row for each pair. Equal pairs have their own column, and so do those with an infinite error."""
    if not rows:
        raise OpdiffError("the dicts hold no arrays, so there is nothing to plot")
    found = [many.pair_error(*item) for item in rows.items()]
    shown = many.worst(found)
    rest = f"\nThe worst {len(shown)} are shown, in their order." if len(shown) < len(found) else ""
    figure = style.figure(many.message(found) + rest, width=8.5, height=1.7 + 0.22 * len(shown))
    equal, finite, not_finite = figure.subplots(1, 3, sharey=True, width_ratios=[1, 9, 1.3])
    for row, error in enumerate(shown):
        colour, marker, label = _GRADES[error.grade]
        look = {"color": colour, "markersize": 5.5, "label": label}
        if isinstance(error.row, str):
            finite.text(1, row, error.row, color=colour, transform=finite.get_yaxis_transform(), **_REMARK)
        elif 0 < error.size < np.inf:
            finite.plot(error.size, row, marker, **look)
        else:
            (not_finite if error.size else equal).plot(0, row, marker, **look)
    sizes = [error.size for error in shown if 0 < error.size < np.inf]
    finite.set(xscale="log", xlim=(min(sizes, default=1e-7) / 10, 4))
    finite.set_xlabel("largest difference / largest value")
    names = [x.name if len(x.name) <= _LONGEST_NAME else f"…{x.name[-_LONGEST_NAME:]}" for x in shown]
    equal.set_yticks(range(len(shown)), names, parse_math=False)
    equal.set_ylim(len(shown) - 0.4, -0.6)
    for text, error in zip(equal.get_yticklabels(), shown, strict=True):
        text.set_color(style.DIFFERS if error.grade == many.DIFFERS else style.INK)
    for axes, tick in ((equal, "equal"), (not_finite, "inf or NaN")):
        axes.set(xticks=[0], xticklabels=[tick], xlim=(-1, 1), facecolor=(style.MUTED, 0.08))
    for axes in (equal, finite, not_finite):
        axes.grid(axis="y", color=style.MUTED, alpha=0.15)
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
    style.add_legend(figure)
    return figure

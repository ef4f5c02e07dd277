"""Values against an input or the position: both sides with their difference, or any curves. Or a histogram in ULP."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from opdiff.comparison.measure import differing_bits, pick, ulps
from opdiff.comparison.plots import style
from opdiff.comparison.plots.axes import Series, differences, downsample, fit, part_of, series, spread
from opdiff.comparison.plots.heatmap import heatmap
from opdiff.comparison.tables import View, kind_of, share, short
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError

_LABELLED = 10  # up to this many elements each get a tick of their own
_MANY = 200

Points = tuple[Array, Array]
# The most steps that each bar of the histogram holds. The last is for pairs that aren't both finite.
_BARS = {
    "0": 0, "1": 1, "2": 2, "3–4": 4, "5–16": 16, "≤ 100": 100, "≤ 1e3": 1e3, "≤ 1e4": 1e4,
    "≤ 1e6": 1e6, "> 1e6": 1e300, "inf or\nNaN": np.inf,
}  # fmt: skip
_OTHERS = (style.INK, "--"), (style.AGREES, "-"), ("#CC79A7", "-."), (style.MUTED, ":")
_MARKED = 40  # up to this many points each get a mark


@np.errstate(all="ignore")
def draw(view: View, kind: str, title: str, against: str) -> Figure:
    """`kind` is `values`, `heatmap` or `ulp`."""
    if kind == "values":
        return _values(view, title, against)
    if view.pair is None or not view.pair[0].size:
        forms = " and ".join("None" if result is None else kind_of(result) for result in view.results)
        raise OpdiffError(
            f'{kind} needs elements that pair up, but {view.where} is {forms}; try kind="values"'
        )
    return heatmap(view, title) if kind == "heatmap" else _ulp_histogram(view)


def _values(view: View, title: str, against: str) -> Figure:
    if against != "index" and against not in view.beside:
        choices = ", ".join(["index", *view.beside])
        raise OpdiffError(f"{view.where} can't be plotted against {against!r}; choose from {choices}")
    part, label = part_of(view)
    sides = {i: series(result, part) for i, result in enumerate(view.results) if result is not None}
    sizes = [0 if result is None else result.size for result in view.results]
    is_few = max(sizes) <= _LABELLED
    x_of, x_label = _x_axis(view, "index" if is_few else against)

    gaps = [differences(view.pair)] if view.pair else []
    suspects = downsample(view.suspects, x_of, [*sides.values(), *gaps])
    shown = {i: np.union1d(spread(sizes[i]), suspects) for i in sides}
    points = {i: (x_of(at), sides[i](at)) for i, at in shown.items()}

    everything = np.concatenate([y for _, y in points.values()])
    has_gap = bool(view.pair and suspects.size and not is_few)  # a few values are written out instead
    figure, panels, lanes = _layout(title, everything, 1.4, values=2.4, gap=1.2 * has_gap)

    for i, side_points in points.items():
        _draw_side(panels, lanes, side_points, i, view.names[i])
        if view.mask is not None and suspects.size <= style.MOST_RINGS and sizes[i] > _MANY:
            panels["values"].plot(x_of(suspects), sides[i](suspects), **style.RING)
    for i in {0, 1} - points.keys():
        panels["values"].plot([], [], label=f"{view.names[i]}: None", **style.SIDE_MARKS[i])
    _draw_truth(panels["values"], view, x_of, suspects, part)
    fit(panels["values"], "y", everything)
    panels["values"].set_ylabel(label, parse_math=False)
    if has_gap:
        _draw_gap(panels["gap"], view, x_of, shown[0])

    bottom = list(panels.values())[-1]
    if is_few:
        x_label = _label_each(view, list(panels.values()), max(sizes), against)
        _write_values(panels["values"], points)
    elif x_label in view.beside:
        fit(bottom, "x", np.concatenate([x for x, _ in points.values()]))
    bottom.set_xlabel(x_label, parse_math=False)
    style.add_legend(figure)
    return figure


def _layout(title: str, ys: Array, margin: float, **heights: float) -> tuple[Figure, Any, list[style.Mark]]:
    """Panels of these heights with one x axis. Above them is a lane for each kind of non-finite value."""
    lanes = [mark for mark, _ in style.non_finite(ys)]
    heights = {name: height for name, height in ({"lanes": 0.32 * len(lanes)} | heights).items() if height}
    figure = style.figure(title, height=margin + sum(heights.values()))
    layout: list[Any] = [[name] for name in heights]
    panels = figure.subplot_mosaic(layout, sharex=True, height_ratios=list(heights.values()))
    if lanes:
        style.label_lanes(panels["lanes"], lanes)
    return figure, panels, lanes


def _x_axis(view: View, against: str) -> tuple[Series, str]:
    """An input can be the axis unless it would hide a mismatch at an inf or a NaN, or never varies."""
    if against != "index":
        x = series(view.beside[against])
        sample = x(spread(view.beside[against].size))
        if np.isfinite(x(view.suspects)).all() and np.unique(sample).size > 1:
            return x, against
    return (lambda at: at.astype(np.float64)), _index_label(view)


def _index_label(view: View) -> str:
    axes = [str(len(view.origin) + axis) for axis in range(len(view.shape))]
    if not (view.origin and axes):
        return "flat index" if axes[1:] else "index"
    return f"flat index over axes {', '.join(axes)}" if axes[1:] else f"index along axis {axes[0]}"


def _draw_side(panels: dict[Any, Any], lanes: list[style.Mark], points: Points, side: int, name: str) -> None:
    x, y = points
    look = dict(style.SIDE_MARKS[side])
    if x.size > _MANY:
        look |= {"markersize": look["markersize"] * 0.55, "mew": 0.8 * side, "rasterized": True}
    panels["values"].plot(x[np.isfinite(y)], y[np.isfinite(y)], label=name.replace("$", r"\$"), **look)
    for mark, mask in style.non_finite(y):
        look |= {"marker": mark.marker, "markersize": (6, 11)[side], "mew": side}
        panels["lanes"].plot(x[mask], np.full(mask.sum(), lanes.index(mark)), **look)


def _draw_truth(axes: Any, view: View, x_of: Series, at: Array, part: Any) -> None:
    if view.truth is None:
        return
    at = at[~pick(np.ma.getmaskarray(view.truth), at)]
    truth = series(np.ma.getdata(view.truth), part)(at)
    if np.isfinite(truth).any():
        size = 18 if view.size <= _LABELLED else 6 if at.size < _MANY else 3
        axes.plot(x_of(at), truth, "_", color=style.INK, markersize=size, zorder=4, label="true value")


def _draw_gap(axes: Any, view: View, x_of: Series, at: Array) -> None:
    assert view.pair is not None
    x, gap = x_of(at), differences(view.pair)(at)
    differs = np.zeros(at.size, bool) if view.mask is None else pick(view.mask, at)
    finite, size = np.isfinite(gap), 5 if at.size < _MANY or differs.sum() < 20 else 2.5
    axes.plot(x[finite & ~differs], gap[finite & ~differs], ".", color=style.MUTED, markersize=size)
    if (mask := finite & differs).any():
        axes.plot(x[mask], gap[mask], "D", color=style.DIFFERS, markersize=size, mew=0, label="differs")
    if not finite.all():  # in a lane of their own, above the axis
        axes.fill_between([0, 1], 1.04, 1.24, transform=axes.transAxes, clip_on=False, color=style.LANE)
        axes.text(-0.012, 1.14, "inf", transform=axes.transAxes, ha="right", va="center", size=9)
        on_top = {"transform": axes.get_xaxis_transform(), "clip_on": False, "color": style.DIFFERS}
        axes.plot(x[~finite], np.full((~finite).sum(), 1.14), "^", label="differs by inf or NaN", **on_top)
        axes.yaxis.set_major_formatter("{x:.3g}")  # the usual one puts its exponent where the lane is
    fit(axes, "y", gap, ticks=4)
    if not gap[finite].any():
        axes.set(ylim=(-0.2, 1), yticks=[0])
    axes.set_ylabel("|difference|")


def _write_values(axes: Any, points: dict[int, Points]) -> None:
    """The subject's above its mark and the reference's below, with the digits that tell them apart."""
    a, b = (points[side][1] if side in points else np.empty(0) for side in (0, 1))
    for side, (_, ys) in points.items():
        for at, y in enumerate(ys):
            other = (b, a)[side][at : at + 1]
            if not np.isfinite(y) or (side and y in other):
                continue
            texts = (f"{y:.{n}g}" for n in range(4, 18) if all(f"{y:.{n}g}" != f"{o:.{n}g}" for o in other))
            place = {"xytext": (0, (8, -16)[side]), "textcoords": "offset points", "ha": "center"}
            axes.annotate(next(texts, short(y)), (at, y), size=8, color=style.SIDE_INKS[side], **place)
    axes.margins(y=0.15)


def _label_each(view: View, panels: Sequence[Any], size: int, against: str) -> str:
    """Give every element a tick that names its input, and shade those that differ."""
    at = np.arange(size)
    name = against if against in view.beside else next(iter(view.beside), None)
    labels = [short(x) for x in pick(view.beside[name], at).astype(complex).real] if name else list(at)
    panels[-1].set_xticks(at, labels)
    panels[-1].set_xlim(-0.6, size - 0.4)
    for axes in panels:
        for position in view.suspects if view.mask is not None else ():
            axes.axvspan(position - 0.45, position + 0.45, color=style.DIFFERS, alpha=0.07, linewidth=0)
    return f"{name} at each element" if name else _index_label(view)


def _ulp_histogram(view: View) -> Figure:
    assert view.pair is not None
    counts, largest = np.zeros((2, len(_BARS)), np.int64), 0.0
    for at, a, b in differing_bits(*view.pair):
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


def curves(title: str, columns: Mapping[str, Array], y_label: str, sides: Sequence[str]) -> Figure:
    """Columns of numbers against the first of them."""
    (x_label, x), *lines = columns.items()
    everything = np.concatenate([y for _, y in lines])
    figure, panels, lanes = _layout(title, everything, 1.2, values=2.6)
    axes, others = panels["values"], cycle(_OTHERS)
    dot = None if sides else "."  # a dot would hide the subject's
    for name, y in lines:
        if name in sides[:2]:
            side = list(sides).index(name)
            look: dict[str, Any] = style.SIDE_MARKS[side] | {"linestyle": "-", "linewidth": (1.4, 2.6)[side]}
        else:
            colour, dashes = next(others)
            look = {"color": colour, "linestyle": dashes, "linewidth": 1.2, "marker": dot, "zorder": 4}
        crowded = {"marker": None} if x.size > _MARKED else {}
        axes.plot(x, np.where(np.isfinite(y), y, np.nan), label=name.replace("$", r"\$"), **look | crowded)
        for mark, mask in style.non_finite(y):
            marked = {"marker": mark.marker, "linestyle": "none", "markersize": look.get("markersize", 5) + 2}
            panels["lanes"].plot(x[mask], np.full(mask.sum(), lanes.index(mark)), **look | marked)
    fit(axes, "x", x)
    fit(axes, "y", everything)
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    style.add_legend(figure, 4)
    return figure

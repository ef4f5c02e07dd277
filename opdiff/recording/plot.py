"""Plots along a model's depth: of its errors, and of the size of its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from opdiff.comparison.plots import style
from opdiff.recording.findings import OPTIMIZER, Finding, Point, place
from opdiff.recording.graph import Recording
from opdiff.recording.nonfinite import NonFinite

_MOST_LABELS = 48
_DOT: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linestyle": "none", "clip_on": False}
_OWN = _DOT | {"color": style.INK, "label": "own error, on equal inputs"}
_BLAMED = _DOT | {"color": style.DIFFERS, "markersize": 7, "zorder": 4, "label": "own error beyond rounding"}
_UNLIKE = _BLAMED | {"marker": "X", "markersize": 9, "label": "missing, or of another shape or class"}
_ACCUMULATED = {"color": style.MUTED, "linewidth": 1.4, "label": "accumulated: the whole models"}
_BAND = {"color": style.AGREES, "alpha": 0.13, "linewidth": 0, "label": "what rounding explains"}


def depth_plot(points: Sequence[Point], found: Sequence[Finding]) -> Figure:
    sizes = [x for p in points for x in (*p.own, *p.accumulated, *p.rounding) if x and np.isfinite(x)]
    floor = min(p.rounding[0] for p in points)
    low, high = floor / 300, max(max(sizes), floor * 30) * 5
    figure = style.figure(_title(found), 9, 6.2)
    panels: Any = figure.subplots(2, sharex=True, sharey=True)
    x, beyond = np.arange(len(points)), np.zeros(len(points), bool)
    for back, axes in enumerate(panels):
        rows = [(p.own[back], p.accumulated[back], p.rounding[back]) for p in points]
        own, accumulated, rounding = np.array(rows, float).T
        axes.stairs(np.minimum(rounding, high), np.arange(len(x) + 1) - 0.5, baseline=low, fill=True, **_BAND)
        if (known := ~np.isnan(accumulated)).any():
            axes.plot(x[known], accumulated[known].clip(low, high), **_ACCUMULATED)
        apart, unlike = own > rounding, np.isinf(own)
        beyond |= apart
        for chosen, mark in ((~apart, _OWN), (apart & ~unlike, _BLAMED), (unlike, _UNLIKE)):
            if chosen.any():
                axes.plot(x[chosen], own[chosen].clip(low, high), **mark)
        axes.set(yscale="log", ylim=(low, high), xlim=(-0.5, len(x) - 0.5))
        axes.set_ylabel(f"{'backward' if back else 'forward'}: relative error", size=9)
        ticks = [t for t in axes.get_yticks() if low * 4 < t <= high]
        axes.set_yticks([low, *ticks], [f"≤{low:.0e}", *(f"{t:.0e}" for t in ticks)])
        axes.minorticks_off()
    _label_points(panels[1], [place(p.label) for p in points], list(x[beyond]))
    marks = {mark.get_label(): mark for axes in panels for mark in (*axes.lines, *axes.patches)}
    figure.legend(handles=marks.values(), loc="outside lower center", ncols=3, frameon=False, fontsize=8.5)
    return figure


def _title(found: Sequence[Finding]) -> str:
    chosen = [x for x in found if not any(d.right == "both" for d in x.differences)] or found
    places = list(dict.fromkeys(place(x.path) for x in chosen if x.path != OPTIMIZER))
    if not places:
        return "Every layer agrees but for rounding" + ("; the optimizers differ" if found else "")
    more = f" and {len(places) - 3} more" if places[3:] else ""
    return f"The difference arises in {', '.join(places[:3])}{more}"


def magnitude_plot(recording: Recording, born: NonFinite | None) -> Figure:
    steps = recording.steps
    points = [(x.call, y.magnitude) for x in steps for y in x.outputs.values() if y.is_float]
    turn = len(points)
    for value in recording.arrivals:
        if value.gradient and (senders := recording.senders(value)):
            points.append((steps[min(senders)].call, value.gradient))
    title = born and f"The first harmful value is born in the {born.phase} of {born.label}"
    figure = style.figure(title or "No NaN or inf reaches the loss or a gradient", 9, 5.4)
    lanes, axes = figure.subplots(2, sharex=True, height_ratios=(1, 5))
    x, peaks = np.arange(len(points)), np.array([size.peak or np.nan for _, size in points])
    axes.semilogy(x[:turn], peaks[:turn], "o-", color=style.INK, ms=3.5, label="forward: outputs")
    axes.semilogy(x[turn:], peaks[turn:], "s-", color=style.MUTED, ms=3.5, label="backward: gradients")
    axes.set_ylabel("largest finite magnitude")
    for row, mark in enumerate(style.NON_FINITE):
        at = [i for i, (_, size) in enumerate(points) if size.nonfinite[2 - row]]
        lanes.plot(at, [row] * len(at), mark.marker, color=style.DIFFERS, markersize=5)
    style.label_lanes(lanes, list(style.NON_FINITE))
    phase = x[turn:] if born and born.phase == "backward" else x[:turn]
    births = [i for i in phase if born and points[i][0] is born.path[0] and not points[i][1].is_finite][:1]
    for panel in (lanes, axes) if births else ():
        panel.axvline(births[0], color=style.DIFFERS, linewidth=1, label="where it is born")
    _label_points(axes, [call.label for call, _ in points], births)
    style.add_legend(figure)
    return figure


def _label_points(axes: Any, labels: list[str], marked: list[int]) -> None:
    """Name the marked points in red, and as many others as fit between them."""
    shown, step = marked[:: len(marked) // _MOST_LABELS + 1], len(labels) // _MOST_LABELS + 1
    shown += [i for i in range(0, len(labels), step) if all(abs(i - j) >= step for j in shown)]
    axes.set_xticks(shown, [labels[i][-32:] for i in shown], rotation=90, size=7.5, parse_math=False)
    for label, i in zip(axes.get_xticklabels(), shown, strict=True):
        label.set_color(style.DIFFERS if i in marked else style.INK)

"""The errors along a model's depth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from opdiff.comparison.plots import style
from opdiff.recording.findings import OPTIMIZER, Finding, Point, place

_MOST_LABELS = 48
_BAND: dict[str, Any] = {"color": style.AGREES, "alpha": 0.13, "linewidth": 0}
_ACCUMULATED: dict[str, Any] = {"color": style.MUTED, "linewidth": 1.4}
_OWN: dict[str, Any] = {
    "color": style.INK,
    "marker": "o",
    "markersize": 3.5,
    "linestyle": "none",
    "clip_on": False,
}
_BLAMED = _OWN | {"color": style.DIFFERS, "markersize": 7, "zorder": 4}
_UNLIKE = _BLAMED | {"marker": "X", "markersize": 9}


def depth_plot(points: Sequence[Point], found: Sequence[Finding]) -> Figure:
    sizes = [x for p in points for x in (*p.own, *p.accumulated, *p.rounding) if x and np.isfinite(x)]
    floor = min(p.rounding[0] for p in points)
    low, high = floor / 300, max(max(sizes), floor * 30) * 5
    figure = style.figure(_title(found), 9, 6.2)
    panels = figure.subplots(2, sharex=True, sharey=True)
    x = np.arange(len(points))
    beyond = np.zeros(len(points), bool)
    marks = {}
    for back, axes in enumerate(panels):
        own, accumulated, rounding = (
            np.array([getattr(p, what)[back] for p in points], float)
            for what in ("own", "accumulated", "rounding")
        )
        axes.stairs(np.minimum(rounding, high), np.arange(len(x) + 1) - 0.5, baseline=low, fill=True, **_BAND)
        known = ~np.isnan(accumulated)
        if known.any():
            axes.plot(x[known], accumulated[known].clip(low, high), **_ACCUMULATED)
            marks["accumulated: the whole models"] = _ACCUMULATED
        apart, unlike = own > rounding, np.isinf(own)
        beyond |= apart
        for label, chosen, mark in (
            ("own error, on equal inputs", ~apart, _OWN),
            ("own error beyond rounding", apart & ~unlike, _BLAMED),
            ("missing, or of another shape or class", unlike, _UNLIKE),
        ):
            if chosen.any():
                axes.plot(x[chosen], own[chosen].clip(low, high), **mark)
                marks[label] = mark
        axes.set(yscale="log", ylim=(low, high), xlim=(-0.5, len(x) - 0.5))
        axes.set_ylabel(f"{'backward' if back else 'forward'}: relative error", size=9)
        ticks = [t for t in axes.get_yticks() if low * 4 < t <= high]
        axes.set_yticks([low, *ticks], [f"≤{low:.0e}", *(f"{t:.0e}" for t in ticks)])
        axes.minorticks_off()
    step = -(-len(x) // _MOST_LABELS)
    shown = list(x[beyond][:: -(-max(beyond.sum(), 1) // _MOST_LABELS)])
    shown += [i for i in x[::step] if all(abs(i - j) >= step for j in shown)]
    labels = [place(points[i].label)[-32:] for i in shown]
    panels[1].set_xticks(shown, labels, rotation=90, size=7.5, parse_math=False)
    for label, i in zip(panels[1].get_xticklabels(), shown, strict=True):
        label.set_color(style.DIFFERS if beyond[i] else style.INK)
    handles: list[Any] = [Line2D([], [], label=label, **mark) for label, mark in marks.items()]
    handles.append(Patch(label="what rounding explains", **_BAND))
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, fontsize=8.5)
    return figure


def _title(found: Sequence[Finding]) -> str:
    chosen = [x for x in found if not any(d.right == "both" for d in x.differences)] or found
    places = list(dict.fromkeys(place(x.path) for x in chosen if x.path != OPTIMIZER))
    if not places:
        return "Every layer agrees but for rounding" + ("; the optimizers differ" if found else "")
    more = f" and {len(places) - 3} more" if places[3:] else ""
    return f"The difference arises in {', '.join(places[:3])}{more}"

"""The size of values along a recorded step, forward and then backward."""

import numpy as np
from matplotlib.figure import Figure

from opdiff.comparison.plots import style
from opdiff.recording.graph import Recording
from opdiff.recording.nonfinite import NonFinite

_MOST_LABELS = 48


def magnitude_plot(recording: Recording, born: NonFinite | None) -> Figure:
    steps = recording.steps
    points = [(x.call, y.magnitude) for x in steps for y in x.outputs.values() if y.is_float]
    turn = len(points)
    points += [
        (steps[min(recording.senders(x))].call, x.gradient)
        for x in recording.arrivals
        if x.gradient and recording.senders(x)
    ]
    title = born and f"The first harmful value is born in the {born.phase} of {born.label}"
    figure = style.figure(title or "No NaN or inf reaches the loss or a gradient", 9, 5.4)
    lanes, axes = figure.subplots(2, sharex=True, height_ratios=(1, 5))
    x, peaks = np.arange(len(points)), np.array([size.peak or np.nan for _, size in points])
    axes.semilogy(x[:turn], peaks[:turn], "o-", color=style.INK, markersize=3.5, label="forward: outputs")
    axes.semilogy(
        x[turn:], peaks[turn:], "s-", color=style.MUTED, markersize=3.5, label="backward: gradients"
    )
    axes.set_ylabel("largest finite magnitude")
    for row, mark in enumerate(style.NON_FINITE):
        at = [i for i, (_, size) in enumerate(points) if size.nonfinite[2 - row]]
        lanes.plot(at, [row] * len(at), mark.marker, color=style.DIFFERS, markersize=5)
    style.label_lanes(lanes, list(style.NON_FINITE))
    phase = x[turn:] if born and born.phase == "backward" else x[:turn]
    births = [i for i in phase if born and points[i][0] is born.path[0] and not points[i][1].is_finite][:1]
    for panel in (lanes, axes) if births else ():
        panel.axvline(births[0], color=style.DIFFERS, linewidth=1, label="where it is born")
    step = -(-len(x) // _MOST_LABELS)
    shown = [*births, *(i for i in x[::step] if all(abs(i - j) >= step for j in births))]
    axes.set_xticks(shown, [points[i][0].label[-32:] for i in shown], rotation=90, size=7.5, parse_math=False)
    style.add_legend(figure)
    return figure

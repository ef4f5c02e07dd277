"""Plots that count or list, instead of showing elements."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from opdiff.checks.finding import describe, headline
from opdiff.checks.record import Record
from opdiff.comparison.plots import style
from opdiff.comparison.tables import kind_of
from opdiff.errors import OpdiffError
from opdiff.sides.calls import Absent, Run
from opdiff.text.blocks import clipped, printable

_MOST_ROWS = 12
_PLAIN = {"ha": "center", "va": "center", "size": 9.5, "parse_math": False}


def gradients(record: Record) -> Figure:
    """Which inputs get a gradient on which side. None, zero and an error are different things."""
    wheres = list(dict.fromkeys(w for run in record.runs for w in run.values if w.is_gradient))
    if not wheres:
        raise OpdiffError("no gradient was asked for: the call has no floating input, or it did not run")
    lacking = [[run.array(where) is None for run in record.runs] for where in wheres]
    lopsided = {
        where: pair.index(False)
        for where, pair in zip(wheres, lacking, strict=True)
        if sum(pair) == 1 and (where.kind == "grad" or not _is_zero(record, where))
    }
    claims = [
        f"Only {name} gives {what} {', '.join(names[:_MOST_ROWS])}"
        for side, name in enumerate(record.names)
        for kind, what in (("grad", "a gradient for"), ("grad2", "a second derivative by"))
        if (names := [where.input for where in lopsided if lopsided[where] == side and where.kind == kind])
    ]
    if len(wheres) > _MOST_ROWS:
        wheres = sorted(wheres, key=lambda where: where not in lopsided)[:_MOST_ROWS]
    title = "\n".join(claims) or "Both sides give gradients for the same inputs"
    figure = style.figure(title, height=1.1 + 0.55 * len(wheres))
    axes = _grid(figure, record, wheres)
    for row, where in enumerate(wheres):
        for side, run in enumerate(record.runs):
            alarm = where in lopsided and lopsided[where] != side
            _cell(axes, side, row, _gradient_text(run, where), run.array(where) is not None, alarm)
    return figure


def _is_zero(record: Record, where: str) -> bool:
    """For a second derivative, None is one way of saying so."""
    return where in record.checked and all(difference.where != where for difference in record.differences)


def _gradient_text(run: Run, where: str) -> str:
    if (gradient := run.array(where)) is not None:
        return "gradient" if gradient.astype(bool).any() or not gradient.size else "gradient, all zero"
    absent = run.get(where)
    words = {"none": "None", "refused": "refused with an error", "raises": "backward raises"}
    return words.get(absent.kind, "no kernel") if isinstance(absent, Absent) else "did not run"


def summary(record: Record) -> Figure:
    """The verdict, and what became of the call on each side: for records with no elements to draw."""
    head = headline(record, next(iter(record.differences), None))
    text = clipped(printable(record.summary.partition("\n")[0]), 160)
    has_run = any(run.failure or run.values for run in record.runs)
    figure = style.figure(
        f"{' · '.join([head.verdict, *head.parts])}\n{text}", height=2.3 if has_run else 1.1
    )
    if has_run:
        axes = _grid(figure, record, [""])
        for side, run in enumerate(record.runs):
            _cell(axes, side, 0, _outcome_text(run), not run.failure, bool(run.failure))
    return figure


def _outcome_text(run: Run) -> str:
    if failure := run.failure:
        message = textwrap.fill(
            printable(failure.signal or failure.message), 42, max_lines=5, placeholder=" …"
        )
        return f"{failure.kind} in {failure.phase}\n{message}"
    return "\n".join(f"{where}: {kind_of(x)}" for where, x in list(run.outputs.items())[:4]) or "no output"


def _grid(figure: Figure, record: Record, rows: Sequence[str]) -> Any:
    axes = figure.subplots()
    axes.set(xlim=(-0.5, 1.5), ylim=(len(rows) - 0.5, -0.5))
    builds = [clipped(describe(build), 40) for build in (record.subject, record.reference)]
    axes.set_xticks([0, 1], builds, weight="bold", parse_math=False)
    axes.set_yticks(range(len(rows)), rows, parse_math=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=10)
    axes.spines[:].set_visible(False)
    return axes


def _cell(axes: Any, side: int, row: int, text: str, is_filled: bool, alarm: bool) -> None:
    fill = (style.SIDE_COLOURS[side], 0.25) if is_filled else "white"
    edge = style.DIFFERS if alarm else "none" if is_filled else style.MUTED
    axes.bar(side, 0.86, 0.96, row - 0.43, color=fill, edgecolor=edge, linestyle="--")
    axes.text(side, row, text, color=style.DIFFERS if alarm else style.INK, **_PLAIN)

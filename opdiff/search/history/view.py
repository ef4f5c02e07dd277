"""One call across builds: a table, the before and after of a fix, and a picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from opdiff.checks import finding
from opdiff.checks.record import Record
from opdiff.comparison import tables
from opdiff.comparison.view import pick, places, view
from opdiff.dtypes import number_text
from opdiff.keys import Key
from opdiff.search.history.builds import causes, labels, spans, story
from opdiff.text import style
from opdiff.text.blocks import Block, Code, Fold, Headline, Table, Text
from opdiff.text.phrases import say

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_RESULTS = 3
_MOST_ROWS = 8


def history_blocks(records: Sequence[Record]) -> list[Block]:
    first, names = records[0], labels(records)
    if first.case is None:
        return finding.statement(first)
    rows = [
        (name, say(record.verdict), ", ".join(causes(record)), _outcome(record))
        for name, record in zip(names, records, strict=True)
    ]
    blocks: list[Block] = [
        Headline(say("{api}: {story}", api=first.case.api, story=story(records))),
        Table((say("build"), say("verdict"), say("cause"), ""), rows, words=range(4)),
    ]
    for run in spans(records):
        if (record := records[run[0]]).verdict != "match":
            blocks.append(Text(say("On {build}: {text}", build=names[run[0]], text=record.summary)))
    differing = {d.where: record for record in reversed(records) for d in record.differences}
    for where, record in list(differing.items())[:_MOST_RESULTS]:
        blocks += _values(records, record, where)
    versions = [
        (name, finding.describe(r.subject), r.subject.commit[:12])
        for name, r in zip(names, records, strict=True)
    ]
    facts = {"reference": finding.describe(first.reference), "seed": first.seed}
    return [
        *blocks,
        Code(finding.line(first.case)),
        Text(say("Each build against {reference}, seed {seed}.", **facts), quiet=True),
        Fold(say("Builds"), [Table((say("build"), say("version"), say("commit")), versions, words=range(3))]),
    ]


def _outcome(record: Record) -> str:
    """Who is right, or how closely the sides agree."""
    first = next((d for d in record.differences if not d.follows), None)
    return next(reversed(finding.headline(record, first).parts), "")


def _values(records: Sequence[Record], differing: Record, where: str) -> list[Block]:
    """The elements that differ on one build, as every build computes them."""
    if where not in places(differing):
        return []
    seen = view(differing, where)
    if not (at := seen.worst(_MOST_ROWS)).size:
        return []

    def cells(record: Record, side: int) -> list[str]:
        run = record.runs[side]
        if (array := run.array(where)) is None:
            kind = getattr(run.failure or run.get(where), "kind", "none")
            return ["None" if kind == "none" else kind] * at.size
        if array.shape != seen.shape:
            return [tables.kind_of(array)] * at.size
        return [number_text(value) for value in pick(array, at)]

    indices = [str([int(i) for i in np.unravel_index(flat, seen.shape)]) for flat in at]
    columns = [(where, indices)]
    columns += [(name, [number_text(v) for v in pick(x, at)]) for name, x in list(seen.beside.items())[:3]]
    columns += [(name, cells(record, 0)) for name, record in zip(labels(records), records, strict=True)]
    header, body = zip(*columns, (differing.names[1], cells(differing, 1)), strict=True)
    return [Table(header, list(zip(*body, strict=True)), words=(0,))]


def plot_history(records: Sequence[Record]) -> Figure:
    """A row for each result and a column for each build, with a line wherever the behaviour changes."""
    wheres = list(dict.fromkeys(w for r in records for w in (*(d.where for d in r.differences), *r.checked)))
    wheres = sorted(wheres[:_MOST_ROWS], key=lambda where: (Key(where).is_gradient, where)) or ["out"]
    title = f"{records[0].case.api}: {story(records)}" if records[0].case else story(records)
    figure = style.figure(title, max(7.5, 1.5 + 1.5 * len(records)), 1.3 + 0.65 * len(wheres))
    axes = figure.subplots()
    for column, record in enumerate(records):
        for row, where in enumerate(wheres):
            text, colour = _cell(record, where)
            axes.barh(row, 0.92, 0.86, column - 0.46, color=colour, alpha=0.16, linewidth=0)
            axes.text(column, row, text, color=colour, ha="center", va="center", size=9)
    for run in spans(records)[1:]:
        axes.axvline(run[0] - 0.5, color=style.INK, linewidth=1.2, linestyle="--")
    axes.set_xticks(range(len(records)), labels(records), parse_math=False)
    axes.set_yticks(range(len(wheres)), wheres, parse_math=False)
    axes.set(xlim=(-0.5, len(records) - 0.5), ylim=(len(wheres) - 0.5, -0.5))
    axes.set_xlabel(f"against {finding.describe(records[0].reference)}", color=style.MUTED, parse_math=False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


def _cell(record: Record, where: str) -> tuple[str, str]:
    if found := [d for d in record.differences if d.where == where]:
        comparison, count = record.compare(where), sum(d.count for d in found)
        extent = [f"{count:,} of {comparison.size:,}"] if comparison and count else []
        return "\n".join([found[0].cause, *extent]), style.DIFFERS
    if where in record.checked and not record.is_random:
        comparison = record.compare(where)
        return "bit-identical" if comparison and comparison.identical_share == 1 else "matches", style.AGREES
    if record.verdict in ("match", "differs"):
        return "not compared", style.MUTED
    return record.verdict, style.verdict_colour(record.verdict)

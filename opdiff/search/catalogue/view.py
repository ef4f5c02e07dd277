"""A catalogue of findings: a table by cause, a page to browse, and a picture."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from opdiff.checks import finding
from opdiff.comparison.view import shown_names
from opdiff.search.catalogue.entries import Entry, Row, without_findings
from opdiff.search.history.builds import labels
from opdiff.text import style
from opdiff.text.blocks import Block, Code, Fold, Heading, Table, Text, clipped, printable
from opdiff.text.html import framed, unframed
from opdiff.text.phrases import say

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {
    "reference": style.REFERENCE,
    "subject": style.SUBJECT,
    "both": style.AGREES,
    "neither": style.INK,
    "undecided": "#B6BDC4",
}

_CSS = f"""
.opdiff .od-search {{ box-sizing: border-box; width: 100%; margin: .5em 0; padding: .4em .7em; font: inherit;
  color: inherit; background: #8881; border: 1px solid #888; border-radius: 4px; }}
.opdiff.opdiff .od-cause > summary {{ padding: .25em 0; font-weight: 600; opacity: 1; }}
.opdiff.opdiff .od-entry {{ margin: 0 0 0 1em; border-bottom: 1px solid #8884; }}
.opdiff.opdiff .od-entry > summary {{ display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 .6em;
  padding: .2em .3em; opacity: 1; font-size: .92em; }}
.opdiff .od-entry > summary:hover, .opdiff .od-entry[open] > summary {{ background: #8882; }}
.opdiff .od-entry > div {{ padding: .1em .3em .4em 1em; }}
.opdiff .od-call {{ flex: 1 1 19em; }}
.opdiff .od-right {{ flex: 0 0 11.5em; padding-left: .4em; border-left: 4px solid; }}
.opdiff .od-build {{ padding: 0 .5em; border-radius: 1em; white-space: nowrap; }}
.opdiff .od-affected {{ background: {style.DIFFERS}; color: #fff; }}
.opdiff .od-spared {{ opacity: .55; text-decoration: line-through; }}
"""

_SEARCH = """
const words = this.value.toLowerCase().split(' ').filter(Boolean);
let hits = 0;
for (const cause of this.parentNode.querySelectorAll('.od-cause')) {
  let shown = 0;
  for (const entry of cause.querySelectorAll('.od-entry')) {
    entry.hidden = !words.every(word => entry.dataset.words.includes(word));
    shown += !entry.hidden;
  }
  cause.querySelector('.od-count').textContent = shown;
  cause.hidden = !shown;
  cause.open = words.length > 0;
  hits += shown;
}
this.nextElementSibling.textContent = !words.length ? '' : hits ? `${hits} found.` : 'No finding has these words.';
"""


def catalogue_blocks(rows: Sequence[Row], entries: Sequence[Entry]) -> list[Block]:
    header = say("operator"), say("result"), "", say("Builds")
    folds = [
        Fold(f"{kind} ({len(group)})", [Table(header, [_cells(entry) for entry in group], words=range(4))])
        for kind, group in _by_cause(entries).items()
    ]
    return [_total(entries), _counts(rows[0], entries), *folds, *_footer(rows)]


def catalogue_html(rows: Sequence[Row], entries: Sequence[Entry]) -> str:
    search = (
        '<input class="od-search" type="search" aria-label="Search the findings" '
        f'placeholder="Search: an operator, a dtype, a cause, a build" oninput="{escape(_SEARCH)}">'
        '<div class="od-quiet" role="status"></div>'
    )
    causes = "".join(
        f'<details class="od-cause"><summary>{kind} (<span class="od-count">{len(group)}</span>)</summary>'
        f"{''.join(map(_entry_html, group))}</details>"
        for kind, group in _by_cause(entries).items()
    )
    below = [Fold(say("Findings by build"), [_counts(rows[0], entries)]), *_footer(rows)]
    return framed(f"<style>{_CSS}</style>{unframed([_total(entries)])}{search}{causes}{unframed(below)}")


def _total(entries: Sequence[Entry]) -> Heading:
    operators = {entry.api for entry in entries}
    return Heading(
        say("Findings: {count}. Operators: {operators}.", count=len(entries), operators=len(operators))
    )


def _by_cause(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    return {kind: list(group) for kind, group in groupby(entries, lambda entry: entry.kind)}


def _counts(row: Row, entries: Sequence[Entry]) -> Table:
    """How many findings of each cause each build has."""
    groups = {**_by_cause(entries), say("all"): list(entries)}
    body = [
        (kind, str(len(group)), *(str(sum(e.affected[build] for e in group)) for build in range(len(row))))
        for kind, group in groups.items()
    ]
    return Table((say("cause"), say("any build"), *labels(row)), body, words=(0,))


def _footer(rows: Sequence[Row]) -> list[Block]:
    blocks: list[Block] = []
    if quiet := without_findings(rows):
        outcomes = [(_line(row), *(say(record.verdict) for record in row)) for row in quiet]
        table = Table((say("call"), *labels(rows[0])), outcomes, words=range(len(rows[0]) + 1))
        blocks.append(Fold(say("Calls without a finding: {count}", count=len(quiet)), [table]))
    facts = {"reference": finding.describe(rows[0][0].reference), "seed": rows[0][0].seed}
    return [*blocks, Text(say("Each build against {reference}, seed {seed}.", **facts), quiet=True)]


def _line(row: Row) -> str:
    return finding.line(row[0].case) if row[0].case else row[0].summary


def _cells(entry: Entry) -> tuple[str, str, str, str]:
    """The operator, the results that differ, who is right, and the builds affected."""
    difference = entry.findings[0].difference
    who = _who(entry.row)[entry.right] if difference else ""
    if difference and shown_names(entry.record) != entry.record.names:
        who = finding.headline(entry.record, difference).parts[-1]
    builds = [name for name, has_it in zip(labels(entry.row), entry.affected, strict=True) if has_it]
    return entry.api, clipped(", ".join(entry.places), 60), who, ", ".join(builds)


def _who(row: Row) -> dict[str, str]:
    """The sides go by their frameworks, since an entry speaks of several builds."""
    names = row[-1].subject.framework, row[-1].reference.framework
    subject, reference = names if names[0] != names[1] else ("subject", "reference")
    return {
        "reference": say("{side} is right", side=reference),
        "subject": say("{side} is right", side=subject),
        "both": say("both are right"),
        "neither": say("neither is right"),
        "undecided": say("undecided"),
    }


def _entry_html(entry: Entry) -> str:
    cells = _cells(entry)
    api, places, who, _ = (escape(printable(cell)) for cell in cells)
    home, dot, name = api.removeprefix("paddle.").rpartition(".")
    builds = "".join(
        f'<span class="od-build {"od-affected" if has_it else "od-spared"}">{escape(label)}</span>'
        for label, has_it in zip(labels(entry.row), entry.affected, strict=True)
    )
    words = escape(" ".join([entry.kind, *cells, _line(entry.row)]).lower())
    colour = _COLOURS[entry.right] if who else "transparent"
    return (
        f'<details class="od-entry" data-words="{words}"><summary>'
        f'<span class="od-call">{home}{dot}<b>{name}</b> <span class="od-quiet">{places}</span></span>'
        f'<span class="od-right" style="border-color: {colour}">{who}</span>{builds}'
        f"</summary><div>{unframed(_evidence(entry))}</div></details>"
    )


def _evidence(entry: Entry) -> list[Block]:
    first = entry.findings[0].difference
    blocks: list[Block] = [Code(_line(entry.row)), Text(first.summary if first else entry.record.summary)]
    if first and first.evidence:
        blocks.append(Text(" ".join(first.evidence), quiet=True))
    for name, record, has_it in zip(labels(entry.row), entry.row, entry.affected, strict=True):
        if not has_it:
            blocks.append(Text(say("On {build}: {text}", build=name, text=record.summary), quiet=True))
    return blocks


def plot_catalogue(rows: Sequence[Row], entries: Sequence[Entry]) -> Figure:
    """A bar for each cause, divided by who is right."""
    kinds = [kind for kind, _ in Counter(entry.kind for entry in entries).most_common()]
    counts = Counter((entry.kind, entry.right) for entry in entries)
    title = f"{len(entries)} findings in {len(rows)} calls, by cause and by who is right"
    figure = style.figure(title, height=1.5 + 0.22 * len(kinds))
    axes, left = figure.subplots(), np.zeros(len(kinds))
    for right, label in _who(rows[0]).items():
        if (widths := np.array([counts[kind, right] for kind in kinds])).any():
            axes.barh(kinds, widths, left=left, color=_COLOURS[right], label=label)
            left += widths
    for place, total in enumerate(left):
        axes.annotate(f"{total:.0f}", (total, place), (3, 0), textcoords="offset points", va="center", size=9)
    axes.set(xticks=[], xlim=(0, 1.08 * left.max(initial=1)), ylim=(max(len(kinds), 1) - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if entries:
        figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return figure

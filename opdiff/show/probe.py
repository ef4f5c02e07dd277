"""What a probe found, and what it tried."""

from __future__ import annotations

from opdiff.phrases import say
from opdiff.search.finding import SHARED
from opdiff.search.probe import Example, Search, Tried
from opdiff.show import finding
from opdiff.show.blocks import Block, Code, Fold, Headline, Text


def probe_blocks(search: Search) -> list[Block]:
    start = search.start
    assert start.case is not None
    if not search.examples and "match" not in search.verdicts:
        return [*finding.statement(start), *finding.footer(start)]
    calls = max(1, sum(tried.calls for tried in search.tried.values()))
    found = {0: say("no findings"), 1: say("1 finding")}.get(count := len(search.examples))
    found = found or say("{count} findings", count=count)
    sides = {"subject": finding.describe(start.subject), "reference": finding.describe(start.reference)}
    unfinished = say("The budget ran out before the probe had finished. A larger one may find more.")
    return [
        Headline(say("{api}: {found} in {calls} calls", api=start.case.api, found=found, calls=calls)),
        *([] if search.complete else [Text(unfinished)]),
        *(block for example in search.examples for block in _example(example)),
        Text(say("What was tried, starting from this call:")),
        Code(finding.line(start.case)),
        *(Text(_tried(group, tried), quiet=True) for group, tried in search.tried.items()),
        Text(say("{subject} against {reference}, seed {seed}.", **sides, seed=start.seed), quiet=True),
    ]


def _example(example: Example) -> list[Block]:
    """The finding in a sentence and a line, with the evidence folded."""
    record, where = example.record, example.finding.where
    assert record.case is not None
    line = Code(finding.line(record.case))
    if example.finding.kind == SHARED:
        note = next(note for note in record.notes if (note.kind, note.where) == (SHARED, where))
        return [Headline(SHARED, [where, say("neither is right")]), Text(note.summary), line]
    headline, summary, *evidence = finding.statement(record)
    return [headline, summary, line, *([Fold(say("Evidence"), evidence)] if evidence else [])]


def _tried(group: str, tried: Tried) -> str:
    title = {
        "dtypes": say("Dtypes"),
        "values": say("Values"),
        "options": say("Arguments"),
        "shapes": say("Shapes"),
        "combinations": say("Random combinations of these"),
    }[group]
    counts = {"compared": tried.compared, "calls": tried.calls}
    text = say("{group}, {compared} of {calls} calls compared", group=title, **counts)
    if accepted := [label for label, was_compared in tried.labels.items() if was_compared]:
        text = say("{text}: {items}", text=text, items=", ".join(accepted))
    if refused := [label for label in tried.labels if label not in accepted]:
        text = say("{text}; refused by a side: {items}", text=text, items=", ".join(refused))
    return say("{text}.", text=text)

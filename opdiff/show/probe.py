"""What a probe found, and what it tried."""

from __future__ import annotations

from opdiff.engine.record import Record
from opdiff.phrases import say
from opdiff.search.probe import Search, Tried
from opdiff.show import finding
from opdiff.show.blocks import Block, Code, Fold, Headline, Text


def probe_blocks(search: Search) -> list[Block]:
    start = search.start
    assert start.case is not None
    if not search.findings and not any(tried.compared for tried in search.tried.values()):
        return [*finding.statement(start), *finding.footer(start)]
    calls = 1 + sum(tried.calls for tried in search.tried.values())
    facts = {"api": start.case.api, "count": len(search.findings), "calls": calls}
    title = say("{api}: findings: {count}, calls tried: {calls}", **facts)
    blocks: list[Block] = [Headline(title)]
    if not search.complete:
        blocks.append(
            Text(say("The budget ran out before the probe had finished. A larger one may find more."))
        )
    for record in search.findings:
        blocks += _one(record)
    rows = [_tried(group, tried) for group, tried in search.tried.items()]
    subject, reference = finding.describe(start.subject), finding.describe(start.reference)
    return [
        *blocks,
        Text(say("What was tried, starting from this call:")),
        Code(finding.line(start.case)),
        *(Text(row, quiet=True) for row in rows),
        Text(
            say(
                "{subject} against {reference}, seed {seed}.",
                subject=subject,
                reference=reference,
                seed=start.seed,
            ),
            quiet=True,
        ),
    ]


def _one(record: Record) -> list[Block]:
    """The finding in a sentence and a line, with the evidence folded."""
    assert record.case is not None
    shared = next((note for note in record.notes if note.kind == "shared-error"), None)
    if record.differences or shared is None:
        head = finding.headline(record, next(iter(record.differences), None))
        summary = record.summary
    else:
        head, summary = (
            Headline(say(record.verdict), [shared.where, shared.kind, say("neither is right")]),
            shared.summary,
        )
    evidence = [Fold(say("Evidence"), finding.statement(record)[2:])] if record.differences else []
    return [head, Text(summary), Code(finding.line(record.case)), *evidence]


def _tried(group: str, tried: Tried) -> str:
    titles = {
        "dtypes": say("Dtypes"),
        "values": say("Values"),
        "options": say("Arguments"),
        "shapes": say("Shapes"),
        "combinations": say("Random combinations of these"),
    }
    text = say(
        "{group}, {compared} of {calls} calls compared",
        group=titles[group],
        compared=tried.compared,
        calls=tried.calls,
    )
    accepted, refused = (
        [label for label, was in tried.labels.items() if was == wanted] for wanted in (True, False)
    )
    if accepted:
        text = say("{text}: {items}", text=text, items=", ".join(accepted))
    if refused:
        text = say("{text}; refused by a side: {items}", text=text, items=", ".join(refused))
    return say("{text}.", text=text)

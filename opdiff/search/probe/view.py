"""What a probe found, and what it tried."""

from __future__ import annotations

from collections.abc import Iterator

from opdiff.checks import finding
from opdiff.search.probe.counterexample import Counterexample
from opdiff.search.probe.search import Search, Tried
from opdiff.shrink.symptom import SHARED, Symptom
from opdiff.text.blocks import Block, Code, Fold, Headline, Text
from opdiff.text.phrases import say


def probe_blocks(search: Search) -> list[Block]:
    start, examples = search.start, search.examples
    if start is None:
        return [Text(say("The probe was interrupted before its first call had run."))]
    if not examples and "match" not in search.verdicts:
        return [*finding.statement(start), *finding.footer(start)]
    calls = max(1, sum(tried.calls for tried in search.tried.values()))
    found = {0: say("no findings"), 1: say("1 finding")}.get(len(examples))
    found = found or say("{count} findings", count=len(examples))
    sides = {"subject": finding.describe(start.subject), "reference": finding.describe(start.reference)}
    unfinished = say("The budget ran out before the probe had finished. A larger one may find more.")
    if search.interrupted:
        unfinished = say("The probe was interrupted, so a finding may be neither shrunk nor repeated.")
    return [
        Headline(say("{api}: {found} in {calls} calls", api=search.case.api, found=found, calls=calls)),
        *([] if search.complete else [Text(unfinished)]),
        *(block for example in examples if not example.is_remote for block in _example(example)),
        *_remote([example for example in examples if example.is_remote]),
        Text(say("What was tried, starting from this call:")),
        Code(finding.line(search.case)),
        *(Text(_tried(group, tried), quiet=True) for group, tried in search.tried.items()),
        Text(say("{subject} against {reference}, seed {seed}.", **sides, seed=start.seed), quiet=True),
    ]


def _example(example: Counterexample) -> list[Block]:
    """The finding in a sentence and a line, with the evidence folded."""
    record, where = example.record, example.symptom.where
    assert record.case is not None
    line = Code(finding.line(record.case))
    if example.symptom.kind == SHARED:
        note = next(note for note in record.notes if (note.kind, note.where) == (SHARED, where))
        return [
            Headline(SHARED, [where, say("neither is right")]),
            Text(note.summary),
            *_remarks(example),
            line,
        ]
    headline, summary, *evidence = finding.statement(record)
    return [
        headline,
        summary,
        *_remarks(example),
        line,
        *([Fold(say("Evidence"), evidence)] if evidence else []),
    ]


def _remarks(example: Counterexample) -> Iterator[Block]:
    if example.also:
        yield Text(say("With it: {others}.", others=", ".join(dict.fromkeys(map(_name, example.also)))))
    if example.undocumented:
        name, dtype = example.undocumented
        yield Text(say("The documentation doesn't list {dtype} for {name}.", dtype=dtype, name=name))


def _remote(examples: list[Counterexample]) -> list[Block]:
    if not examples:
        return []
    names = ", ".join(dict.fromkeys(_name(example.symptom) for example in examples))
    return [
        Headline(say("Only at magnitudes beyond 1e±15")),
        Text(say("At the end of the list: {names}.", names=names)),
        Fold(
            say("These findings"),
            [block for example in examples for block in _example(example) if not isinstance(block, Fold)],
        ),
    ]


def _name(symptom: Symptom) -> str:
    return f"{symptom.where} {symptom.kind}"


def _tried(group: str, tried: Tried) -> str:
    title = {
        "dtypes": say("Dtypes"),
        "values": say("Values"),
        "options": say("Arguments"),
        "shapes": say("Shapes"),
        "gradients": say("Gradients asked for"),
        "combinations": say("Random combinations of these"),
    }[group]
    counts = {"compared": tried.compared, "calls": tried.calls}
    text = say("{group}, {compared} of {calls} calls compared", group=title, **counts)
    if accepted := [label for label, was_compared in tried.labels.items() if was_compared]:
        text = say("{text}: {items}", text=text, items=", ".join(accepted))
    if refused := [label for label in tried.labels if label not in accepted]:
        text = say("{text}; refused by a side: {items}", text=text, items=", ".join(refused))
    return say("{text}.", text=text)

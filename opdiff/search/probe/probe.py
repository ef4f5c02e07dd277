"""Probe an operator for differences, and show what was found and what was tried."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

from opdiff.cases.case import Case
from opdiff.checks import finding
from opdiff.checks.examine import examine
from opdiff.checks.record import FORMAT, Record
from opdiff.checks.settings import Settings
from opdiff.results.result import Results, case_with_its_inputs
from opdiff.search.probe import forms
from opdiff.search.probe.distinct import Counterexample
from opdiff.search.probe.search import BUDGET, TIMEOUT, Search, Tried, is_compared
from opdiff.shrink.symptom import SHARED, Symptom, symptoms
from opdiff.text.blocks import Block, Code, Fold, Headline, Text
from opdiff.text.phrases import joined, say
from opdiff.text.progress import progress_bar, until_interrupted, without_traceback


@without_traceback()
def probe(
    api_or_line: str | Case,
    subject: str = "paddle",
    reference: str = "torch",
    seed: int = 0,
    *,
    order: int = 1,
    budget: float = BUDGET,
    timeout: float = TIMEOUT,
    progress: bool = True,
) -> Probe:
    """Search an operator for differences: special values, dtypes, shapes and optional arguments.

    It starts from the table's example, or from your line. `budget` is seconds for the whole probe,
    and `timeout` for each run. Errors that both sides share are reported too. `order=2` adds second derivatives.
    An interrupt ends the probe, which then returns what it has found.
    """
    settings = Settings.of(subject, reference, seed, timeout=timeout, order=order)
    settings.require_live()
    search = Search(api_or_line, settings, budget)
    layout = "{elapsed} {n} calls{postfix} · {desc}"
    with until_interrupted() as ending, progress_bar(progress, bar_format=layout) as bar:

        def show(doing: str, found: int) -> None:
            bar.set_description_str(doing, refresh=False)
            bar.set_postfix_str(f"{found} found", refresh=False)
            bar.update()

        search.run(show)
    return Probe(search, interrupted=ending.interrupted)


class Probe(Results):
    """A shrunk Result for each distinct finding, the most important first."""

    def __init__(self, search: Search, *, interrupted: bool) -> None:
        self._case, self._start, self._tried = search.case, search.start, search.tried
        self._examples = search.examples.distinct()
        super().__init__([example.record for example in self._examples])
        self.interrupted = interrupted
        self.complete = search.complete
        """False if the budget ran out first, or the probe was interrupted."""

    @property
    def verdicts(self) -> set[str]:
        """Those of the findings; `match` if anything was compared; or else what stopped the first call."""
        if self._start is None:
            return set()
        compared = is_compared(self._start) or any(tried.compared for tried in self._tried.values())
        found = {x.record.verdict for x in self._examples if x.symptom.kind != SHARED}
        return {"match" if compared else self._start.verdict, *found}

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "start": self._start and self._start.to_dict(),
            "complete": self.complete,
            "tried": {group: asdict(tried) for group, tried in self._tried.items()},
            "findings": [
                {
                    "kind": x.symptom.kind,
                    "where": x.symptom.where,
                    "right": x.symptom.right,
                    "needs": x.needs,
                    "undocumented_dtype": x.undocumented and x.undocumented[1],
                }
                for x in self._examples
            ],
            "results": [result.to_dict() for result in self],
        }

    def _what_was_checked(self, before: Record) -> Iterator[str]:
        """Each finding is run again on the side from `before` the change, to see whether the change caused it."""
        if self._start is None:
            return
        found = [example.record for example in self._examples if example.symptom.kind != SHARED]
        facts = {"count": sum(tried.compared for tried in self._tried.values()), "side": self._start.names[0]}
        yield say(
            "On {side}, {count} variations of the call were compared. Differences found: {found}.",
            **facts,
            found=len(found),
        )
        old_side, new, known = before.settings.on_sides().subject, [], []
        for record in found:
            earlier = examine(case_with_its_inputs(record), replace(record.settings, subject=old_side))
            facts = {"call": str(record.case), "summary": record.summary}
            if {x.place for x in symptoms(record)} <= {x.place for x in symptoms(earlier)}:
                known.append(say("Differed before the change too: {call}: {summary}", **facts))
            else:
                new.append(say("New with this change: {call}: {summary}", **facts))
        yield from [*new, *known][: max(3, len(new))]
        if not self.complete:
            yield say("That search was stopped before it had finished.")

    def _blocks(self) -> list[Block]:
        start, examples = self._start, self._examples
        if start is None:
            return [Text(say("The probe was interrupted before its first call had run."))]
        if not examples and "match" not in self.verdicts:
            return [*finding.statement(start), *finding.footer(start)]
        calls = max(1, sum(tried.calls for tried in self._tried.values()))
        found = {0: say("no findings"), 1: say("1 finding")}.get(len(examples))
        found = found or say("{count} findings", count=len(examples))
        sides = {"subject": finding.describe(start.subject), "reference": finding.describe(start.reference)}
        unfinished = say("The budget ran out before the probe had finished. A larger one may find more.")
        if self.interrupted:
            unfinished = say("The probe was interrupted, so some findings may not be shrunk or confirmed.")
        return [
            Headline(say("{api}: {found} in {calls} calls", api=self._case.api, found=found, calls=calls)),
            *([] if self.complete else [Text(unfinished)]),
            *(block for example in examples if not example.is_extreme for block in _example(example)),
            *_extreme_findings([example for example in examples if example.is_extreme]),
            Text(say("What was tried, starting from this call:")),
            Code(finding.line(self._case)),
            *(Text(_tried(group, tried), quiet=True) for group, tried in self._tried.items()),
            Text(say("{subject} against {reference}, seed {seed}.", **sides, seed=start.seed), quiet=True),
        ]


def _example(example: Counterexample) -> list[Block]:
    """The finding in a sentence and a line, with the evidence folded."""
    record, where = example.record, example.symptom.where
    assert record.case is not None
    if example.symptom.kind == SHARED:
        note = next(note for note in record.notes if (note.kind, note.where) == (SHARED, where))
        blocks: list[Block] = [Headline(SHARED, [where, say("neither is right")]), Text(note.summary)]
    else:
        blocks = finding.statement(record)
    count = 2 + any(difference.mechanism for difference in record.differences[:1])
    blocks, evidence = blocks[:count], blocks[count:]
    if example.also:
        blocks.append(Text(say("The same fault also shows as: {others}.", others=_names(example.also))))
    if example.undocumented:
        name, dtype = example.undocumented
        blocks.append(Text(say("The documentation doesn't list {dtype} for {name}.", dtype=dtype, name=name)))
    blocks.append(Code(finding.line(record.case)))
    return [*blocks, Fold(say("Evidence"), evidence)] if evidence else blocks


def _extreme_findings(examples: list[Counterexample]) -> list[Block]:
    if not examples:
        return []
    shown = [block for example in examples for block in _example(example) if not isinstance(block, Fold)]
    return [
        Headline(say("Only at magnitudes beyond 1e±15")),
        Text(say("At the end of the list: {names}.", names=_names(x.symptom for x in examples))),
        Fold(say("These findings"), shown),
    ]


def _names(found: Iterable[Symptom]) -> str:
    return ", ".join(dict.fromkeys(f"{x.where} {x.kind}" for x in found))


def _tried(group: str, tried: Tried) -> str:
    title = {
        "dtypes": say("Dtypes"),
        "values": say("Values"),
        "options": say("Arguments"),
        "shapes": say("Shapes"),
        "gradients": say("Requested gradients"),
        "combinations": say("Random combinations of these"),
    }[group]
    counts = {"compared": tried.compared, "calls": tried.calls}
    text = say("{group}, {compared} of {calls} calls compared", group=title, **counts)
    labels = {
        label if label in forms.DTYPES else say("{variation}", variation=label): was_compared
        for label, was_compared in tried.labels.items()
    }
    if accepted := [label for label in labels if labels[label]]:
        text = say("{text}: {items}", text=text, items=joined(accepted))
    if refused := [label for label in labels if not labels[label]]:
        text = say("{text}; refused by a side: {items}", text=text, items=joined(refused))
    return say("{text}.", text=text)

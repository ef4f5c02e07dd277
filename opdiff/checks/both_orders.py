"""Add the judgement of the second derivatives to that of the call, under the names that users know."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from opdiff.checks.plan import Plan
from opdiff.checks.second_order import Runs, SecondOrder
from opdiff.errors import NoTwin, OpdiffError
from opdiff.judge.findings import SIDES, Difference, Judgement, Note
from opdiff.judge.trial import Arrays
from opdiff.keys import OUT, Key
from opdiff.sides.calls import Absent, Run
from opdiff.text.phrases import say

Decide = Callable[[SecondOrder, Arrays], tuple[Judgement, Runs]]


def add_second_order(plan: Plan, inputs: Arrays, first: Judgement, runs: Runs, decide: Decide) -> Judgement:
    """The result's `runs` have the second derivatives too."""
    if plan.recorded:
        raise OpdiffError("order=2 runs both sides again, so neither can be a recorded one")
    if first.verdict not in ("match", "differs") or any(run.failure for run in runs):
        return first
    stage = SecondOrder(plan, inputs, runs)
    if plan.calls[0].sparse and stage.directions and first.verdict == "match":
        raise NoTwin("sparse tensors are made from dense ones here, by a step that has no second derivative")
    if plan.calls[0].sparse or not (stage.directions and stage.fed):
        text = say("No second derivative was compared, since the sides have no first one in common.")
        return replace(first, notes=[*first.notes, Note(OUT, "no-gradient", text)])
    second, _ = decide(stage, stage.inputs)
    if any(run.failure for run in stage.given):
        summary = say("At order 2: {text}", text=second.summary)
        return replace(second, summary=summary, runs=_joined(runs, stage.given, []))
    with_graph = _only_with_graph(first, second, stage)
    second = _of_second_derivatives(second, stage)
    if with_graph and stage.first.facts.equivalence:  # each side has differentiated its own choice
        refusals, with_graph = [d for d in second.differences if _is_refusal(d, stage)], []
        if not (refusals or first.differences):
            raise NoTwin("the sides chose different valid results, whose second derivatives differ for that")
        second = replace(second, differences=refusals, checked=[d.where for d in refusals])
    both = replace(
        first if second.agreement == "bit-identical" else second,
        checked=first.checked + second.checked,
        differences=first.differences + with_graph + second.differences,
        notes=first.notes + second.notes,
        runs=_joined(first.runs or runs, stage.given, [d.where for d in with_graph]),
    )
    if both.differences:
        return replace(both, verdict="differs", summary=both.differences[0].summary, agreement=None)
    if not second.checked:
        summary = say("Neither side can differentiate the call twice.")
        return replace(both, verdict="rejected", summary=summary, agreement=None)
    return both


def _joined(first: Runs, second: list[Run], replaced: list[Key]) -> Runs:
    def joined(run: Run, later: Run) -> Run:
        new = {where: x for where, x in later.values.items() if where.kind == "grad2" or where in replaced}
        return later if later.failure else replace(run, values=run.values | new)

    return joined(first[0], second[0]), joined(first[1], second[1])


def _only_with_graph(first: Judgement, second: Judgement, stage: SecondOrder) -> list[Difference]:
    """Backward may take other kernels when it builds a graph."""
    known = {difference.where for difference in first.differences}
    evidence = say("This gradient differs only when it is computed with create_graph=True.")
    return [
        replace(d, where=where, evidence=(*d.evidence, evidence))
        for d in second.differences
        if (where := stage.gradient(d.where)) and where not in known
    ]


def _of_second_derivatives(second: Judgement, stage: SecondOrder) -> Judgement:
    """One exception takes several of them with it. It is told once, where the other side has values."""
    differences = [_reworded(d, stage) for d in second.differences if d.where.kind == "grad2"]
    refusals = [d for d in differences if _is_refusal(d, stage)]
    refusals.sort(key=lambda d: all(run.array(d.where) is None for run in stage.given))
    repeats = [d.where for d in refusals[1:]]
    notes = [note for note in second.notes if not stage.gradient(note.where)]
    return replace(
        second,
        checked=[where for where in second.checked if not stage.gradient(where) and where not in repeats],
        differences=[d for d in differences if d.where not in repeats],
        notes=list({note.summary: note for note in reversed(notes)}.values())[::-1],
    )


def _is_refusal(difference: Difference, stage: SecondOrder) -> bool:
    states = (run.get(difference.where) for run in stage.given)
    return any(isinstance(state, Absent) and state.kind != "none" for state in states)


def _reworded(difference: Difference, stage: SecondOrder) -> Difference:
    """The judge speaks of gradients, and has seen zeros where a side gave None."""
    difference = replace(difference, follows=difference.follows and stage.gradient(difference.follows))
    for side, run in enumerate(stage.given):
        if not isinstance(absent := run.get(difference.where), Absent):
            continue
        names = {"side": stage.first.names[side], "other": stage.first.names[1 - side]}
        if absent.kind != "none":
            summary = say(
                "{other} differentiates the call twice, and {side} raises {message}",
                **names,
                message=absent.message,
            )
            evidence = difference.evidence
            if difference.cause == "raises" and difference.right == SIDES[1 - side]:
                evidence = evidence[1:]  # the rule that backward may not raise, which is for order 1 only
            return replace(difference, summary=summary, evidence=evidence)
        if not _is_refusal(difference, stage) and difference.cause != "shared-error":
            summary = say(
                "{side} gives no second derivative by {name}, and that of {other} is not zero.",
                **names,
                name=difference.where.input,
            )
            return replace(difference, cause="missing-gradient", summary=summary, rule=None)
    return difference

"""Finish a difference: apply the documented conventions, and say in one sentence what differs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdiff.dtypes import Array, number_text
from opdiff.judge.compare import distance, same_bits
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import Difference
from opdiff.judge.rules import find_rule
from opdiff.judge.trial import Trial
from opdiff.judge.truth import aligned
from opdiff.ops.facts import Convention, evaluate
from opdiff.phrases import say


def describe(dispute: Dispute, difference: Difference) -> Difference:
    """For a difference in values."""
    mask, cause = difference.mask, difference.cause
    assert mask is not None
    at_a_point = cause in ("subgradient", "singular-gradient")
    is_erratic = cause in ("rounding", "unexplained") or (cause == "precision-loss" and difference.count < 4)
    rule = None if is_erratic else find_rule(dispute, mask, at_a_point)
    extent = say("{count} of {size} elements", count=f"{difference.count:,}", size=f"{mask.size:,}")
    if mask.all():
        few = {1: say("the only element"), 2: say("both elements")}
        extent = few.get(mask.size) or say("all {size} elements", size=f"{mask.size:,}")
    elif rule:
        extent = say("{extent}: exactly where {rule}", extent=extent, rule=rule)
    summary = _values(dispute, mask, extent)
    if difference.follows:
        summary = say(
            "{summary} This follows from the difference in {where}.",
            summary=summary,
            where=difference.follows,
        )
    return replace(difference, summary=summary, rule=rule)


def _values(dispute: Dispute, mask: Array, extent: str) -> str:
    a, b = (result[mask] for result in dispute.results)
    worst = int(np.argmax(distance(a, b)))
    facts = {
        "a": dispute.trial.names[0],
        "b": dispute.trial.names[1],
        "a_value": number_text(a[worst]).replace("nan", "NaN"),
        "b_value": number_text(b[worst]).replace("nan", "NaN"),
        "extent": extent,
    }
    if same_bits(a, a[:1]).all() and same_bits(b, b[:1]).all():
        return say("{a} gives {a_value} where {b} gives {b_value}, in {extent}.", **facts)
    return say(
        "{a} and {b} differ in {extent}. At worst {a} gives {a_value} where {b} gives {b_value}.", **facts
    )


def by_convention(trial: Trial, difference: Difference) -> Difference:
    """Both sides are right if each does what it documents."""
    for convention in trial.facts.conventions:
        if difference.cause in convention.causes and _covers(trial, convention, difference):
            cited = say("Both document their choice: {convention}", convention=convention.text)
            return replace(difference, right="both", evidence=(*difference.evidence, cited), truth=None)
    return difference


def _covers(trial: Trial, convention: Convention, difference: Difference) -> bool:
    if convention.where is None:
        return True
    try:
        covered = np.asarray(evaluate(convention.where, trial.arguments(trial.inputs | trial.floats)), bool)
    except (ValueError, IndexError, TypeError):  # the call may be invalid on the side that raised
        return False
    at_element = None if difference.mask is None else aligned(covered, difference.mask.shape)
    return bool(covered.all() if at_element is None else at_element[difference.mask].all())

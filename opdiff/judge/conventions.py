"""Where the frameworks document different things, each side is held to its own documentation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opdiff.comparison.measure import distance, pick
from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.findings import Cause
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import aligned
from opdiff.judge.thresholds import VANISHES
from opdiff.judge.trial import Trial
from opdiff.ops.facts import Convention, evaluate
from opdiff.text.phrases import say


def in_force(trial: Trial, cause: Cause) -> Iterator[tuple[Convention, Array]]:
    """The conventions that concern this call, each with the elements that it covers."""
    for convention in (x for x in trial.facts.conventions if cause in x.causes):
        try:
            arguments = trial.arguments(trial.inputs | trial.floats)
            covered = np.asarray(convention.where is None or evaluate(convention.where, arguments), bool)
        except (ValueError, IndexError, TypeError):  # the call may be invalid on the side that raised
            continue
        if covered.any():
            yield convention, covered


def as_documented(pair: ResultPair, mask: Array, cause: Cause) -> tuple[list[bool], str] | None:
    """Which sides give what they document at these rows, and a sentence on it. None if no convention applies."""
    trial, rows = pair.trial, np.flatnonzero(mask)
    for convention, covered in in_force(trial, cause):
        at_element = aligned(covered, pair.run_shape)
        if not (covered if at_element is None else pick(at_element, pair.run_at[rows])).all():
            continue
        meets: dict[str, list[bool]] = {}
        for framework, formula in convention.formulas.items():
            if (values := truth.defined_rows(pair, formula)) is not None:
                known = truth.Truth(framework, rows, values[rows])
                meets[framework] = [_meets(pair, known, side) for side in (0, 1)]
        # One build of a framework may have moved on to the other's convention.
        is_one_framework = trial.frameworks[0] == trial.frameworks[1]
        good = [
            any(met[side] for framework, met in meets.items() if is_one_framework or framework == own)
            for side, own in enumerate(trial.frameworks)
        ]
        if all(good):
            return good, cite(convention)
        if any(good):
            facts = {"side": trial.names[good.index(False)], "convention": convention.text}
            return good, say("The result of {side} does not follow its documentation. {convention}", **facts)
    return None


def _meets(pair: ResultPair, known: truth.Truth, side: int) -> bool:
    """Within rounding, or by an error that is nothing beside the difference in question."""
    gap = np.nan_to_num(pair.gap[known.rows], posinf=0)
    is_nothing = distance(pair.values[side][known.rows], known.values) < VANISHES * gap
    return bool((is_nothing | (truth.errors(pair, known)[side] <= 1)).all())


def excuse(trial: Trial, cause: Cause) -> str | None:
    """For a refusal or a dtype, which has no values to be held to."""
    return next((cite(convention) for convention, covered in in_force(trial, cause) if covered.all()), None)


def cite(convention: Convention) -> str:
    return say("Both document their choice: {convention}", convention=convention.text)

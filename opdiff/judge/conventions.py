"""Where the sides may rightly differ: they document different conventions, or the result is not unique.

Each side is then held to its own documentation, or the results are judged by what defines them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick
from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.findings import Cause
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import aligned
from opdiff.judge.thresholds import VANISHES
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.keys import Key
from opdiff.ops.facts import Convention, Equivalence, Facts, Formula, evaluate
from opdiff.sides.calls import Failure, Run
from opdiff.text.phrases import say

_BROKEN = (IndexError, ValueError, np.linalg.LinAlgError)  # an index out of range, say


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
            text = "The result of {side} does not follow its documentation. {convention}"
            return good, trial.say(text, good.index(False), convention=convention.text)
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


def canonical_trial(trial: Trial, equivalence: Equivalence) -> Trial | None:
    """The same trial with canonical outputs, and gradients that don't depend on a side's choice.

    None if a side's outputs are too broken to have a canonical form.
    """

    def ask(formula: Formula, run: Run, inputs: Arrays, **extra: object) -> Arrays:
        widened = {name: dtypes.widen(x) for name, x in inputs.items()}
        outputs = [dtypes.widen(x) for x in run.outputs.values()]
        answers = evaluate(formula, trial.arguments(widened), outputs=outputs, **extra)
        return {k: np.asarray(x) for k, x in zip(run.outputs, answers, strict=False) if x is not None}

    def neutral(run: Run, inputs: Arrays, upstream: Arrays) -> Arrays:
        if equivalence.upstream is None:
            return upstream
        return ask(equivalence.upstream, run, inputs, seeded=[upstream.get(where) for where in run.outputs])

    def canonical(run: Run, side: int, rerun: Rerun) -> Run:
        if run.failure:
            return run
        try:
            forms = ask(equivalence.canonical, run, rerun.inputs)
            if equivalence.upstream and rerun.upstream:
                upstream = neutral(run, rerun.inputs, rerun.upstream)
                run = trial.execute(replace(rerun, upstream=upstream, sides=(side,)))[0]
                run.upstream = upstream
        except _BROKEN as error:
            return Run(failure=Failure("error", "forward", str(error)))
        precision = max((x.dtype for x in run.outputs.values()), key=dtypes.eps, default=np.dtype(bool))
        return replace(run, values=run.values | {Key(k): _rounded(x, precision) for k, x in forms.items()})

    def execute(rerun: Rerun) -> list[Run]:
        runs = zip(rerun.sides, trial.execute(rerun), strict=True)
        return [canonical(run, side, rerun) for side, run in runs]

    @cache
    def plain(side: int) -> Trial:
        (wide,) = trial.rerun(backward=False, sides=(side,), wide=True)
        run = trial.runs[side] if wide.failure else wide
        return replace(trial, fed=lambda: neutral(run, trial.inputs, trial.upstream))

    a, b = (canonical(run, side, Rerun(trial.inputs, trial.upstream)) for side, run in enumerate(trial.runs))
    if a.failure or b.failure:
        return None
    return replace(trial, runs=(a, b), facts=Facts(), execute=execute, plain=plain)


def _rounded(form: Array, precision: np.dtype) -> Array:
    """A canonical form is computed in float64, but is only as precise as the outputs that it came from."""
    if not dtypes.is_inexact(form.dtype) or dtypes.eps(precision) < 1e-10:
        return form
    if np.iscomplexobj(form):
        return dtypes.cast(form, "complex64")
    return dtypes.cast(form, "float32" if precision.kind == "c" else precision)

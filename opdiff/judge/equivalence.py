"""Judge results that are not unique by what defines them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.keys import Key
from opdiff.ops.facts import Equivalence, Facts, Formula, evaluate
from opdiff.sides.calls import Failure, Run

_BROKEN = (IndexError, ValueError, np.linalg.LinAlgError)  # an index out of range, say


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

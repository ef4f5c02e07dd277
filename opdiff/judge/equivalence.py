"""Judge results that are not unique by what defines them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.ops.facts import Equivalence, Facts, Formula, evaluate
from opdiff.sides.calls import Failure, Run


def canonical_trial(trial: Trial, equivalence: Equivalence) -> Trial | None:
    """The same trial, with each output replaced by its canonical form, and gradients that don't depend on
    the choice. None if a side's outputs are too broken to have such a form."""

    def ask(formula: Formula, run: Run, inputs: Arrays, **extra: object) -> list[Array | None]:
        widened = {name: dtypes.widen(x) for name, x in inputs.items()}
        outputs = [dtypes.widen(x) for x in run.outputs.values()]
        return list(evaluate(formula, trial.arguments(widened), outputs=outputs, **extra))

    def canonical(run: Run, side: int, rerun: Rerun) -> Run:
        if run.failure:
            return run
        try:
            forms = ask(equivalence.canonical, run, rerun.inputs)
            if equivalence.upstream and rerun.upstream:
                seeded = [rerun.upstream.get(where) for where in run.outputs]
                fed = zip(
                    run.outputs, ask(equivalence.upstream, run, rerun.inputs, seeded=seeded), strict=True
                )
                upstream = {where: np.asarray(g) for where, g in fed if g is not None}
                run = trial.execute(replace(rerun, upstream=upstream, sides=(side,)))[0]
        except (IndexError, ValueError, np.linalg.LinAlgError) as error:  # an index out of range, say
            return Run(failure=Failure("error", "forward", str(error)))
        precision = max((x.dtype for x in run.outputs.values()), key=dtypes.eps, default=np.dtype(bool))
        outputs = {
            k: _rounded(np.asarray(form), precision) for k, form in zip(run.outputs, forms, strict=False)
        }
        return Run(run.values | outputs, run.failure)

    def execute(rerun: Rerun) -> list[Run]:
        return [
            canonical(run, side, rerun) for side, run in zip(rerun.sides, trial.execute(rerun), strict=True)
        ]

    a, b = (canonical(run, side, Rerun(trial.inputs, trial.upstream)) for side, run in enumerate(trial.runs))
    return None if a.failure or b.failure else replace(trial, runs=(a, b), facts=Facts(), execute=execute)


def _rounded(form: Array, precision: np.dtype) -> Array:
    """A canonical form is computed in float64, but is only as precise as the outputs that it came from."""
    if not dtypes.is_inexact(form.dtype) or dtypes.eps(precision) < 1e-10:
        return form
    if np.iscomplexobj(form):
        return dtypes.cast(form, "complex64")
    return dtypes.cast(form, "float32" if precision.kind == "c" else precision)

"""Second derivatives. To the judge they are plain gradients, of a function that returns the first ones.

With L = sum(upstream * out), that function takes the inputs and the upstream gradient, and its outputs
are dL/dx for each input. Backward feeds each of them a seeded direction v.
"""

from __future__ import annotations

import inspect
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.plan import Plan
from opdiff.checks.record import directions_of
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.keys import OUT, Key
from opdiff.ops.facts import Facts, Formula, evaluate, needs
from opdiff.sides.calls import Absent, Run
from opdiff.sides.messages import Packed

Runs = tuple[Run, Run]


class SecondOrder:
    """Stands in for the plan, once both sides have given their first gradients."""

    def __init__(self, plan: Plan, inputs: Arrays, runs: Runs) -> None:
        self.plan, self.settings, self.first = plan, plan.settings, plan.trial(inputs, runs)
        self.directions = directions_of(plan.settings.seed, runs)
        self.outputs = {name: Key(f"dL/d{name}") for name in self.directions}
        upstream = plan.upstream(runs)
        self.fed = [Key(where) for where in upstream if _is_alike(*(run.array(where) for run in runs))]
        if taken := inputs.keys() & {where.upstream_name for where in self.fed}:
            raise OpdiffError(f"at order 2, {min(taken)} names the upstream gradient; rename your parameter")
        self.inputs = inputs | {where.upstream_name: upstream[where] for where in self.fed}
        self.given: list[Run] = []
        """Each side's results under their real names, with None for a derivative that it left out."""

    def run(self, inputs: Arrays) -> Runs:
        self.given = self._run(Rerun(inputs, self._seeded()))
        subject, reference = map(self._as_function, self.given)
        return subject, reference

    def trial(self, inputs: Arrays, runs: Runs) -> Trial:
        return replace(
            self.first,
            inputs=inputs,
            runs=runs,
            facts=self._facts(),
            execute=lambda rerun: [self._as_function(run, rerun) for run in self._run(rerun)],
            arguments=lambda arrays: {**self.first.arguments(arrays), "upstream": arrays.get("upstream")},
            fed=self._seeded,
        )

    def gradient(self, output: str) -> Key | None:
        """`grad:x` for `dL/dx`."""
        return next((Key.of("grad", name) for name, own in self.outputs.items() if own == output), None)

    def _seeded(self) -> Arrays:
        return {self.outputs[name]: v for name, v in self.directions.items()}

    def _run(self, rerun: Rerun) -> list[Run]:
        directions = None
        if rerun.upstream is not None:
            given = {
                name: rerun.upstream.get(self.outputs[name], 0 * v) for name, v in self.directions.items()
            }
            directions = {name: Packed.of(dtypes.widen(v)) for name, v in given.items()}
        plan = copy(self.plan)
        plan.calls = [
            replace(x, differentiate=tuple(self.outputs), directions=directions) for x in plan.calls
        ]
        inputs = {name: rerun.inputs[name] for name in self.first.inputs}
        upstream: Arrays = {where: rerun.inputs[where.upstream_name] for where in self.fed}
        return plan.execute(replace(rerun, inputs=inputs, upstream=upstream))

    def _as_function(self, run: Run, rerun: Rerun | None = None) -> Run:
        """A framework may say that a derivative is zero by giving none."""
        values: dict[Key, Array | Absent] = {}
        for where, value in sorted(run.values.items(), key=lambda item: item[0].kind):
            if where.is_gradient and isinstance(value, Absent) and value.kind == "none":
                shape = (rerun.inputs if rerun else self.inputs)[where.input].shape
                dtype = dtypes.name_of(self.inputs[where.input].dtype)
                value = dtypes.cast(np.zeros(shape), rerun.dtype(dtype) if rerun else dtype)
            if where.is_gradient:
                values[self.outputs[where.input] if where.kind == "grad" else where] = value
        return Run(values, run.failure)

    def _facts(self) -> Facts:
        """The table describes the call's outputs. Only what follows from that for its gradients is kept."""
        facts, arrays = self.first.facts, self.inputs.values()
        if not facts.elementwise or len({x.shape for x in arrays}) > 1:
            return Facts()
        (name, *others), exact = self.outputs, facts.exact
        is_one_real = not others and self.fed == [OUT] and not any(map(np.iscomplexobj, arrays))
        has_formula = exact and is_one_real and name in needs(exact)
        return Facts(
            elementwise=True, exact=_gradient_formula(exact, name) if exact and has_formula else None
        )


def _gradient_formula(exact: Formula, name: str) -> Formula:
    import mpmath as mp  # slow to import

    def formula(upstream: Any, *values: Any) -> Any:
        point = dict(zip(needs(exact), values, strict=True))
        return upstream * mp.diff(lambda x: evaluate(exact, point | {name: x}), point[name])

    parameters = [
        inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in ("upstream", *needs(exact))
    ]
    vars(formula)["__signature__"] = inspect.Signature(parameters)
    return formula


def _is_alike(a: Array | None, b: Array | None) -> bool:
    return a is not None and b is not None and a.shape == b.shape and dtypes.is_inexact(a.dtype)

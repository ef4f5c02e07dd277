"""Second derivatives. To the judge they are plain gradients, of a function that returns the first ones.

With L = sum(upstream * out), that function takes the inputs and the upstream gradient, and its outputs
are dL/dx for each input. Backward feeds each of them a seeded direction v.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.engine.plan import Plan
from opdiff.engine.record import directions_of
from opdiff.errors import NoTwin, OpdiffError
from opdiff.judge.findings import Difference, Judgement, Note
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.keys import OUT, Key
from opdiff.ops.facts import Facts, Formula, evaluate, needs
from opdiff.phrases import say
from opdiff.sides.calls import Absent, Run
from opdiff.sides.wire import Packed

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
        upstream = {where: rerun.inputs[where.upstream_name] for where in self.fed}
        return plan.execute(replace(rerun, inputs=inputs, upstream={**upstream}))

    def _as_function(self, run: Run, rerun: Rerun | None = None) -> Run:
        """A framework may say that a derivative is zero by giving none."""
        values: dict[Key, Array | Absent] = {}
        for where, value in sorted(run.values.items(), key=lambda item: item[0].kind):
            if where.is_gradient and isinstance(value, Absent) and value.kind == "none":
                shape = (rerun.inputs if rerun else self.inputs)[where.input].shape
                dtype = dtypes.name_of(self.inputs[where.input].dtype)
                value = dtypes.cast(np.zeros(shape), dtypes.widest(dtype) if rerun and rerun.wide else dtype)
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


def add_second_order(
    plan: Plan,
    inputs: Arrays,
    first: Judgement,
    runs: Runs,
    decide: Callable[[SecondOrder, Arrays], tuple[Judgement, Runs]],
) -> tuple[Judgement, Runs]:
    """The judgement and the runs of the first order, with the second derivatives added."""
    if plan.recorded:
        raise OpdiffError("order=2 runs both sides again, so neither can be a recorded one")
    if first.verdict not in ("match", "differs") or any(run.failure for run in runs):
        return first, runs
    stage = SecondOrder(plan, inputs, runs)
    if plan.calls[0].sparse and stage.directions and first.verdict == "match":
        raise NoTwin("sparse tensors are made from dense ones here, by a step that has no second derivative")
    if plan.calls[0].sparse or not (stage.directions and stage.fed):
        text = say("No second derivative was compared, since the sides have no first one in common.")
        return replace(first, notes=[*first.notes, Note(OUT, "no-gradient", text)]), runs
    second, _ = decide(stage, stage.inputs)
    pairs = list(zip(runs, stage.given, strict=True))
    for run, later in pairs:
        run.values |= {where: value for where, value in later.values.items() if where.kind == "grad2"}
    if any(run.failure for run in stage.given):
        subject, reference = (later if later.failure else run for run, later in pairs)
        return replace(second, summary=say("At order 2: {text}", text=second.summary)), (subject, reference)
    return _merged(first, second, stage, runs), runs


def _merged(first: Judgement, second: Judgement, stage: SecondOrder, runs: Runs) -> Judgement:
    gradients = {output: Key.of("grad", name) for name, output in stage.outputs.items()}
    known = {difference.where for difference in first.differences}
    differences = [_reworded(d, stage, gradients) for d in second.differences if d.where not in gradients]
    checked = [where for where in second.checked if where not in gradients]
    notes = [note for note in second.notes if note.where not in gradients]
    with_graph = [d for d in second.differences if d.where in gradients and gradients[d.where] not in known]
    if with_graph and stage.first.facts.equivalence:  # each side has differentiated its own choice
        differences = [d for d in differences if any(_raised(run, d.where) for run in runs)]
        if not differences and not known:
            raise NoTwin(
                "the sides chose different valid results, whose second derivatives can't be compared"
            )
        checked = [d.where for d in differences]
    elif with_graph:
        evidence = say("This gradient differs only when it is computed with create_graph=True.")
        differences[:0] = [
            replace(d, where=gradients[d.where], evidence=(*d.evidence, evidence)) for d in with_graph
        ]
        for run, later in zip(runs, stage.given, strict=True):
            run.values |= {gradients[d.where]: later.values[gradients[d.where]] for d in with_graph}
    repeats = _repeated_refusals(differences, runs)
    differences = [*first.differences, *(d for d in differences if d.where not in repeats)]
    both = {
        "checked": [*first.checked, *(where for where in checked if where not in repeats)],
        "notes": [*first.notes, *{(note.kind, note.summary): note for note in notes[::-1]}.values()],
    }
    if differences:
        return Judgement("differs", differences[0].summary, differences=differences, **both)
    if not checked:
        return Judgement("rejected", say("Neither side can differentiate the call twice."), **both)
    return replace(first if second.agreement == "bit-identical" else second, **both)


def _reworded(difference: Difference, stage: SecondOrder, gradients: dict[Key, Key]) -> Difference:
    difference = replace(difference, follows=difference.follows and gradients.get(Key(difference.follows)))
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
            return replace(difference, summary=summary)
        if not any(_raised(other, difference.where) for other in stage.given):
            summary = say(
                "{side} gives no second derivative by {name}, and that of {other} is not zero.",
                **names,
                name=difference.where.input,
            )
            return replace(difference, cause="missing-gradient", summary=summary, rule=None)
    return difference


def _raised(run: Run, where: Key) -> bool:
    return isinstance(absent := run.get(where), Absent) and absent.kind != "none"


def _repeated_refusals(differences: Iterable[Difference], runs: Runs) -> set[Key]:
    """One exception takes all second derivatives with it. It is told once, where the side is clearest."""
    refusals = [d for d in differences if any(_raised(run, d.where) for run in runs)]
    return {d.where for d in sorted(refusals, key=lambda d: d.right == "undecided")[1:]}

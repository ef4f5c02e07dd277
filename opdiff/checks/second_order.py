"""Second derivatives. To the judge they are plain gradients, of a function that returns the first ones.

With L = sum(upstream * out), that function takes the inputs and the upstream gradient, and its outputs
are dL/dx for each input. Backward feeds each of them a seeded direction v.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.plan import Plan
from opdiff.checks.record import directions_of
from opdiff.dtypes import Array
from opdiff.errors import NoTwin, OpdiffError
from opdiff.judge.findings import SIDES, Difference, Judgement, Note
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.keys import OUT, Key
from opdiff.ops.facts import Facts, Formula, evaluate, needs
from opdiff.sides.calls import Absent, Run
from opdiff.sides.messages import Packed
from opdiff.text.phrases import say

Runs = tuple[Run, Run]
Decide = Callable[["SecondOrder"], tuple[Judgement, Runs]]


def add_second_order(plan: Plan, first: Judgement, runs: Runs, decide: Decide) -> Judgement:
    """Add the judgement of the second derivatives to `first`, and their values to its runs."""
    if plan.recorded:
        raise OpdiffError("order=2 runs both sides again, so neither can be a recorded one")
    if first.verdict not in ("match", "differs") or any(run.failure for run in runs):
        return first
    stage = SecondOrder(plan, plan.inputs, runs)
    if plan.calls[0].sparse and stage.directions and first.verdict == "match":
        raise NoTwin(say("sparse tensors are made from dense ones, by a step that has no second derivative"))
    if plan.calls[0].sparse or not (stage.directions and stage.fed):
        text = say("No second derivative was compared, since the sides have no first one in common.")
        return replace(first, notes=[*first.notes, Note(OUT, "no-gradient", text)])
    second, _ = decide(stage)
    if any(run.failure for run in stage.given):
        summary = say("At order 2: {text}", text=second.summary)
        return replace(second, summary=summary, runs=_joined(runs, stage.given, []))
    with_graph = _only_with_graph(first, second, stage)
    second = _of_second_derivatives(second, stage)
    if with_graph and stage.first.facts.equivalence:  # each side has differentiated its own choice
        refusals, with_graph = [d for d in second.differences if _is_refusal(d, stage)], []
        if not (refusals or first.differences):
            raise NoTwin(say("the sides chose different valid results, so their second derivatives differ"))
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
    """One exception loses several derivatives. It is reported once, where the other side has values."""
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
    """The judge's text is about first gradients, and it saw zeros where a side gave None."""
    difference = replace(difference, follows=difference.follows and stage.gradient(difference.follows))
    for side, run in enumerate(stage.given):
        if not isinstance(absent := run.get(difference.where), Absent):
            continue
        facts = {"side": stage.first.names[side], "other": stage.first.names[1 - side]}
        facts |= {"name": difference.where.input, "message": absent.message}
        if absent.kind != "none":
            summary = say("{other} differentiates the call twice, and {side} raises {message}", **facts)
            evidence = difference.evidence
            if difference.cause == "raises" and difference.right == SIDES[1 - side]:
                evidence = evidence[1:]  # the rule that backward may not raise, which is for order 1 only
            return replace(difference, summary=summary, evidence=evidence)
        if not _is_refusal(difference, stage) and difference.cause != "shared-error":
            text = say(
                "{side} gives no second derivative by {name}, and that of {other} is not zero.", **facts
            )
            return replace(difference, cause="missing-gradient", summary=text, rule=None)
    return difference


class SecondOrder:
    """Stands in for the plan, once both sides have given their first gradients."""

    def __init__(self, plan: Plan, inputs: Arrays, runs: Runs) -> None:
        self.plan, self.settings, self.first = plan, plan.settings, plan.trial(inputs, runs)
        self.directions = directions_of(plan.settings.seed, runs)
        self.outputs = {name: Key(f"dL/d{name}") for name in self.directions}
        upstream = plan.upstream(runs)
        a, b = (run.outputs for run in runs)
        alike = [k for k in a.keys() & b.keys() if a[k].shape == b[k].shape and dtypes.is_inexact(a[k].dtype)]
        self.fed = [Key(where) for where in upstream if where in alike]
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
            given = {k: rerun.upstream.get(self.outputs[k], 0 * v) for k, v in self.directions.items()}
            directions = {name: Packed.of(dtypes.widen(v)) for name, v in given.items()}
        plan, names = copy(self.plan), tuple(self.outputs)
        plan.calls = [replace(call, differentiate=names, directions=directions) for call in plan.calls]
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
        formula = _gradient_formula(exact, name) if exact and is_one_real and name in needs(exact) else None
        return Facts(elementwise=True, exact=formula)


def _gradient_formula(exact: Formula, name: str) -> Formula:
    import mpmath as mp  # slow to import

    def formula(upstream: Any, *values: Any) -> Any:
        point = dict(zip(needs(exact), values, strict=True))
        return upstream * mp.diff(lambda x: evaluate(exact, point | {name: x}), point[name])

    parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in ("upstream", *needs(exact))]
    vars(formula)["__signature__"] = Signature(parameters)
    return formula

"""The verdict when a side has no results."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.judge import conventions
from opdiff.judge.findings import SIDES, Difference, Judgement, Right
from opdiff.judge.sizes import is_near
from opdiff.judge.trial import Arrays, Trial
from opdiff.judge.truth import defined
from opdiff.keys import OUT, Key
from opdiff.sides.calls import FILL_BYTES, Failure, Run
from opdiff.text.phrases import say


def judge_failure(trial: Trial, diagnose: bool) -> Judgement | None:
    failures = [(trial.names[i], run.failure) for i, run in enumerate(trial.runs) if run.failure]
    kinds = {failure.kind: (name, failure) for name, failure in reversed(failures)}
    if not failures:
        return None
    for kind in ("crash", "timeout", "too-large", "no-kernel", "no-twin"):
        if kind in kinds:
            return Judgement(kind, describe_failure(*kinds[kind]))
    if len(failures) == 2 and "raises" in kinds:  # a twin may trip over a call that is invalid anyway
        first, second = (describe_failure(*failure) for failure in failures)
        return Judgement("rejected", say("Neither side accepts the call. {a} {b}", a=first, b=second))
    if "error" in kinds:
        return Judgement("error", describe_failure(*kinds["error"]))
    difference = _one_side_raises(trial, int(trial.runs[0].failure is None), diagnose)
    return Judgement("differs", difference.summary, differences=[difference])


def _one_side_raises(trial: Trial, side: int, diagnose: bool) -> Difference:
    """A refusal is usually a choice, so it takes evidence to call it right or wrong."""
    failure = trial.runs[side].failure
    assert failure is not None
    names = {"side": trial.names[side], "other": trial.names[1 - side], "message": failure.message}
    summary = say("{other} computes a result, and {side} raises {message}", **names)
    if diagnose and (found := _weigh_refusal(trial, side, names)):
        return Difference(OUT, "raises", found[0], summary, found[1:])
    return Difference(OUT, "raises", "undecided", summary)


def _weigh_refusal(trial: Trial, side: int, names: dict[str, str]) -> tuple[Right, str] | None:
    other, outputs = 1 - side, trial.runs[1 - side].outputs

    def again(side: int, changed: Arrays | None = None, **options: Any) -> Run:
        return trial.rerun(changed, backward=False, sides=(side,), **options)[0]

    refilled = again(other, fill_byte=FILL_BYTES[1])
    has_died = refilled.failure is not None and refilled.failure.kind == "crash"
    is_stable = all(is_near(x, outputs[k]) for k, x in refilled.outputs.items() if k in outputs)
    if not trial.facts.random and (has_died or not is_stable):
        text = say("The result of {other} is garbage: it depends on what the memory held before.", **names)
        return SIDES[side], text
    if excuse := conventions.excuse(trial, "raises"):
        return "both", excuse
    expected = defined(trial, trial.facts.definition)
    if not all(key in outputs and is_near(outputs[Key(key)], x) for key, x in expected.items()):
        return None
    filled = {name: np.ones([n or 1 for n in x.shape]) for name, x in trial.inputs.items() if not x.size}
    is_mixed = trial.facts.elementwise and len({x.dtype for x in trial.inputs.values()}) > 1
    if side not in trial.twins and trial.holds(trial.facts.documented):
        text = say("The documentation of {side} allows this form of the call.", **names)
    elif expected and names["message"].startswith("SystemError"):
        text = say(
            "That is an internal error, not a deliberate refusal, and the result of {other} matches the definition.",
            **names,
        )
    elif trial.is_strided and not again(side, contiguous=True).failure:
        text = say("{side} accepts the same values in contiguous tensors.", **names)
    elif filled and expected and not again(side, filled).failure:
        text = say(
            "{side} accepts the call when no tensor is empty, and the result of {other} matches the definition.",
            **names,
        )
    elif is_mixed and "Type promotion only support" in names["message"]:
        return "both", say(
            "{side} documents which dtypes it promotes, and these are not among them.", **names
        )
    else:
        return None
    return SIDES[other], text


def describe_failure(side: str, failure: Failure) -> str:
    facts = {"side": side, "phase": failure.phase, "message": failure.message, "signal": failure.signal}
    match failure.kind:
        case "crash":
            output = f" {failure.message}" if failure.message else ""
            return say("{side} died in {phase} ({signal}).{output}", **facts, output=output)
        case "timeout":
            return say("{side} hung in {phase}: {message}.", **facts)
        case "too-large":
            return say("{side} ran out of memory in {phase}: {message}", **facts)
        case "no-kernel":
            return say("{side} has no kernel for this call: {message}", **facts)
        case "no-twin":
            return say("There is no twin for this call: {message}", **facts)
        case "error":
            return say(
                "opdiff failed while running {side}, which is not the framework's fault: {message}", **facts
            )
    return say("{side} raises {message}", **facts)

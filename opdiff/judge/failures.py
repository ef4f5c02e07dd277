"""The verdict when a side has no results."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdiff.judge.findings import SIDES, Difference, Judgement
from opdiff.judge.noise import is_near
from opdiff.judge.trial import Trial
from opdiff.judge.truth import defined
from opdiff.phrases import say
from opdiff.sides.calls import Failure


def judge_failure(trial: Trial) -> Judgement | None:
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
    difference = _one_side_raises(trial, computes=int(trial.runs[0].failure is not None))
    return Judgement("differs", difference.summary, differences=[difference])


def _one_side_raises(trial: Trial, computes: int) -> Difference:
    """A refusal is usually a choice. But an empty tensor is no reason for one if the result is defined."""
    failure, outputs = trial.runs[1 - computes].failure, trial.runs[computes].outputs
    assert failure is not None
    names = {"side": trial.names[1 - computes], "other": trial.names[computes]}
    summary = say("{other} computes a result, and {side} raises {message}", **names, message=failure.message)
    difference = Difference("out", "raises", "undecided", summary)
    if all(x.size for x in trial.inputs.values()) or not (expected := defined(trial)):
        return difference
    if not all(where in outputs and is_near(outputs[where], x) for where, x in expected.items()):
        return difference
    filled = {name: np.ones([n or 1 for n in x.shape]) for name, x in trial.inputs.items() if not x.size}
    if trial.rerun(filled, backward=False, sides=(1 - computes,))[0].failure:
        return difference
    evidence = say(
        "{side} accepts the call once no tensor is empty, and the result of {other} is what the definition gives.",
        **names,
    )
    return replace(difference, right=SIDES[computes], evidence=(evidence,))


def describe_failure(side: str, failure: Failure) -> str:
    facts = {"side": side, "phase": failure.phase, "message": failure.message}
    match failure.kind:
        case "crash":
            last_words = f" {failure.message}" if failure.message else ""
            return say(
                "{side} died in {phase} ({signal}).{output}",
                **facts,
                signal=failure.signal,
                output=last_words,
            )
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

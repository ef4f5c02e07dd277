"""The verdict when a side has no results."""

from __future__ import annotations

from opdiff.judge.findings import Difference, Judgement
from opdiff.judge.trial import Trial
from opdiff.phrases import say
from opdiff.sides.calls import Failure


def judge_failure(trial: Trial) -> Judgement | None:
    failures = [(trial.names[i], run.failure) for i, run in enumerate(trial.runs) if run.failure]
    kinds = {failure.kind: (name, failure) for name, failure in reversed(failures)}
    if not failures:
        return None
    for kind in ("crash", "timeout", "too-large", "no-kernel", "no-twin"):
        if kind in kinds:
            return Judgement(kind, describe(*kinds[kind]))
    if len(failures) == 2 and "raises" in kinds:  # a twin may trip over a call that is invalid anyway
        first, second = (describe(*failure) for failure in failures)
        return Judgement("rejected", say("Neither side accepts the call. {a} {b}", a=first, b=second))
    if "error" in kinds:
        return Judgement("error", describe(*kinds["error"]))
    text = describe(*kinds["raises"])
    return Judgement("differs", text, differences=[Difference("out", "raises", "undecided", text)])


def describe(side: str, failure: Failure) -> str:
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

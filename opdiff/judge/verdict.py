"""From two runs to a verdict."""

from __future__ import annotations

from typing import get_args

from opdiff.judge.failures import judge_failure
from opdiff.judge.findings import Agreement, Judgement, Verdict
from opdiff.judge.hearing import Hearing
from opdiff.judge.standard import Standard
from opdiff.judge.trial import Trial
from opdiff.judge.wording import by_convention
from opdiff.ops.facts import evaluate
from opdiff.phrases import say


def judge(trial: Trial, standard: Standard) -> Judgement:
    result = judge_failure(trial) or _judge_results(trial, standard)
    result.differences = [by_convention(trial, difference) for difference in result.differences]
    return result


def _judge_results(trial: Trial, standard: Standard) -> Judgement:
    random = trial.facts.random
    is_random = bool(evaluate(random, trial.arguments(trial.inputs)) if callable(random) else random)
    hearing = Hearing(trial, standard)
    hearing.hear_all(values=not is_random)

    def conclude(verdict: Verdict, summary: str, agreement: Agreement | None = None) -> Judgement:
        return Judgement(verdict, summary, agreement, hearing.checked, hearing.differences, hearing.notes)

    if hearing.differences:
        return conclude("differs", hearing.differences[0].summary)
    if lacking := [note for note in hearing.notes if note.kind == "no-kernel"]:  # a gradient went uncompared
        return conclude("no-kernel", lacking[0].summary)
    if is_random:
        return conclude("random", say("The values are random or left unset. Shapes and dtypes agree."))
    agreement = max(hearing.agreements, key=get_args(Agreement).index)
    return conclude("match", _how_they_agree(agreement, trial, standard), agreement)


def _how_they_agree(agreement: Agreement, trial: Trial, standard: Standard) -> str:
    match agreement:
        case "equivalent" if equivalence := trial.facts.equivalence:
            return say("The results are equivalent: they differ only in {reason}.", reason=equivalence.reason)
        case "tolerance":
            limits = {"rtol": standard.rtol or 0, "atol": standard.atol or 0}
            return say("The results agree within rtol={rtol} and atol={atol}.", **limits)
        case "bit-identical":
            return say("The results are bit-identical.")
    return say("The results differ by rounding only.")

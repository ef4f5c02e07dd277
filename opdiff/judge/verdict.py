"""Give the verdict on two runs."""

from __future__ import annotations

import warnings
from typing import get_args

import numpy as np

from opdiff.judge.failures import judge_failure
from opdiff.judge.findings import Agreement, Judgement, Note, Verdict
from opdiff.judge.results import ResultChecker
from opdiff.judge.standard import Standard
from opdiff.judge.trial import Trial
from opdiff.text.phrases import say

_UNCOMPARED: tuple[Verdict, ...] = ("no-kernel", "ill-conditioned")
"""Kinds of notes about a result that went uncompared, and so rule out a match."""


def judge(trial: Trial, standard: Standard) -> Judgement:
    # Experiments meet NaN and empty arrays on purpose.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return judge_failure(trial, standard.diagnose) or _judge_results(trial, standard)
        finally:
            trial.memo.clear()  # it and its pairs form a cycle, which would keep large arrays alive


def _judge_results(trial: Trial, standard: Standard) -> Judgement:
    is_random = trial.holds(trial.facts.random)
    found = ResultChecker(trial, standard)
    found.check_all(values=not is_random)

    def conclude(verdict: Verdict, summary: str, agreement: Agreement | None = None) -> Judgement:
        return Judgement(
            verdict, summary, agreement, found.checked, found.differences, found.notes, found.runs
        )

    if found.differences:
        return conclude("differs", found.differences[0].summary)
    for verdict in _UNCOMPARED:
        if note := next((note for note in found.notes if note.kind == verdict), None):
            if verdict == "ill-conditioned":  # the summary says it all
                found.notes.remove(note)
            return conclude(verdict, note.summary)
    if not found.checked:
        return conclude("no-twin", say("Neither side returns a tensor or a number, so nothing was compared."))
    if is_random:
        return conclude("random", say("The values are random or uninitialised. Shapes and dtypes agree."))
    agreement = max(found.agreements, key=get_args(Agreement).index)
    arrays = {key: x for key in found.checked if (x := trial.runs[0].array(key)) is not None}
    all_nan = [key for key, x in arrays.items() if x.size and np.isnan(x.flat[0]) and np.isnan(x).all()]
    if all(key in all_nan or not x.size for key, x in arrays.items()):
        vacuous = say("Both sides give only NaN, so no number was compared.")
        empty = say("The results are empty, so only shapes and dtypes were compared.")
        return conclude("match", vacuous if all_nan else empty, agreement)
    found.notes += [
        Note(key, "only-nan", say("Both sides give only NaN, so no number was compared.")) for key in all_nan
    ]
    return conclude("match", _how_they_agree(agreement, trial, standard), agreement)


def _how_they_agree(agreement: Agreement, trial: Trial, standard: Standard) -> str:
    match agreement:
        case "equivalent" if equivalence := trial.facts.equivalence:
            return say("The results are equivalent: they differ only in {reason}.", reason=equivalence.reason)
        case "tolerance":
            limits = {"rtol": standard.rtol or 0, "atol": standard.atol or 0}
            return say("The results agree within rtol={rtol} and atol={atol}.", **limits)
        case "signed-zero":
            return say("The results are equal, but some zeros have the other sign.")
        case "bit-identical":
            return say("The results are bit-identical.")
    return say("The results differ by rounding only.")

"""Try the guesses, the simplest first."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opdiff.errors import OutOfTime
from opdiff.judge.findings import SIDES, Difference
from opdiff.judge.trial import Trial
from opdiff.mechanisms.fault import MISFIT, Family, Fault, Guess, Vary
from opdiff.text.phrases import say

_FAMILIES: tuple[Family, ...] = ()
_NO_FORMULA = ("rounding", "signed-zero", "dtype", "raises", "shared-error")
_MOST = 4  # differences of one call


def with_mechanisms(
    trial: Trial, differences: list[Difference], vary: Vary | None = None
) -> list[Difference]:
    """The same differences, each with its mechanism if one is found. Without `vary`, no argument is changed."""
    found = list(differences)
    with np.errstate(all="ignore"), warnings.catch_warnings(), suppress(OutOfTime):
        warnings.simplefilter("ignore")
        for i, difference in enumerate(differences[:_MOST]):
            is_told = any(d.mechanism and d.where == difference.follows for d in found)
            if not is_told and (guess := _search(trial, difference, differences, vary)):
                facts = {"mechanism_kind": guess.kind, "constant": guess.constant}
                found[i] = replace(difference, mechanism=guess.sentence, **facts)  # type: ignore[arg-type]
    return found


def _search(
    trial: Trial, difference: Difference, others: list[Difference], vary: Vary | None
) -> Guess | None:
    if difference.cause in _NO_FORMULA:
        return None
    if difference.cause == "missing-gradient":
        return _held_constant(trial, difference)
    masks = [d.mask for d in others if d.where == difference.where and d is not difference]
    foreign = np.any([mask for mask in masks if mask is not None], axis=0)
    faults = []
    for side in (side for side in (0, 1) if difference.right != SIDES[side]):
        with suppress(*MISFIT):
            faults.append(Fault(trial, difference, side, foreign, vary))
    for family in _FAMILIES:
        for fault in (fault for fault in faults if fault.mask.any()):
            with suppress(*MISFIT):
                if guess := next(filter(fault.confirms, family(fault)), None):
                    return guess
    return None


def _held_constant(trial: Trial, difference: Difference) -> Guess | None:
    """The side's output follows the input, and yet its backward leaves the input out."""
    name = difference.where.input
    lacking = [i for i, run in enumerate(trial.runs) if run.array(difference.where) is None]
    if difference.refused or len(lacking) != 1 or name not in trial.floats:
        return None
    side = lacking[0]
    if side not in trial.recorded:
        (run,) = trial.rerun({name: trial.floats[name] * 0.75 + 0.125}, sides=(side,))
        is_unmoved = all(np.array_equal(y, run.array(k)) for k, y in trial.runs[side].outputs.items())  # type: ignore[arg-type]
        if run.failure or run.array(difference.where) is not None or is_unmoved:
            return None
    sentence = say(
        "{side} treats {name} as a constant in backward: the output depends on it, but no gradient flows back to it.",
        side=trial.names[side],
        name=name,
    )
    return Guess("constant-input", sentence, None)

"""Try the guesses, the simplest first."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge.findings import SIDES, Difference
from opdiff.judge.sizes import spread
from opdiff.judge.trial import Trial
from opdiff.mechanisms import changes, factors, fills, formulas, sums
from opdiff.mechanisms.fault import MISFIT, Fault, Guess, Vary
from opdiff.mechanisms.wording import SENTENCES
from opdiff.text.phrases import say

Family = Callable[[Fault], Iterator[Guess]]

_CHANGES: list[Family] = [factors.factor, changes.other_argument, changes.fixed_change]
_CONSTANTS: list[Family] = [factors.guarded_denominator, changes.fitted_change]
_FORMULAS: list[Family] = [sums.difference_of_squares, formulas.other_formula]
_PLAIN: list[Family] = [factors.factor, fills.fill, *_CHANGES[1:], sums.overwrite, *_CONSTANTS]
_ALL: list[Family] = [*_PLAIN, factors.stray_array, sums.narrow_sum, *_FORMULAS, fills.no_effect]
_BY_CAUSE: dict[str, list[Family]] = {
    **{cause: [] for cause in ("rounding", "signed-zero", "dtype", "raises", "shared-error")},
    "shape": [changes.other_argument, changes.fixed_change],
    "unset-memory": [fills.fill],
    "inf-propagation": [sums.narrow_sum, *_FORMULAS, *_PLAIN],
    "precision-loss": [sums.narrow_sum, *_CHANGES, *_FORMULAS, fills.fill, *_CONSTANTS],
}
_MOST = 4  # differences of one call
_KEPT = 1021  # elements of a large elementwise call that differ, and as many that agree


def with_mechanisms(trial: Trial, found: list[Difference], vary: Vary | None = None) -> list[Difference]:
    """The same differences, each with its mechanism if it has one. Without `vary`, no argument is changed."""
    found = list(found)
    # A mechanism is optional: a search that fails or runs out of time must not lose the differences.
    with np.errstate(all="ignore"), warnings.catch_warnings(), suppress(Exception):
        warnings.simplefilter("ignore")
        for i, old in enumerate(found[:_MOST]):
            # A dump may have enough elements only in the gradient.
            is_told = any((d.mechanism or not trial.recorded) and d.where == old.follows for d in found)
            if not is_told and (x := _search(trial, old, found, vary)):
                found[i] = replace(old, mechanism=x.sentence, mechanism_kind=x.kind, constant=x.constant)
    return found


def _search(trial: Trial, own: Difference, others: list[Difference], vary: Vary | None) -> Guess | None:
    if own.cause == "missing-gradient":
        return _held_constant(trial, own)
    families = [factors.factor] if trial.holds(trial.facts.random) else _BY_CAUSE.get(own.cause, _ALL)
    masks = [d.mask for d in others if d.where == own.where and d is not own and d.mask is not None]
    foreign = np.any(masks, axis=0)
    shapes = [y.shape for y in trial.runs[0].outputs.values() if y.size > 4 * _KEPT]
    if trial.facts.elementwise and own.mask is not None and shapes == [own.mask.shape]:
        trial, own, foreign = *_cut_down(trial, own, own.mask, foreign), np.False_

    @cache
    def fault(side: int, may_widen: bool) -> Fault:
        return Fault(trial, own, side, foreign, vary, may_widen)

    def survivor(family: Family, side: int) -> Guess | None:
        with suppress(*MISFIT):
            # A threshold may depend on the dtype, and a run in float64 wouldn't show that.
            if (x := fault(side, family is not fills.fill)).mask.any():
                return next(filter(x.confirms, family(x)), None)
        return None

    sides = [side for side in (0, 1) if own.right != SIDES[side]]
    # If either side may be wrong, the reference's fixed values are often just what the operator is to give.
    for family, side in sorted(product(families, sides), key=lambda x: x == (fills.fill, sides[0] + 1)):
        if not (guess := survivor(family, side)):
            continue
        if family is factors.factor and len(families) > 1 and (why := survivor(changes.other_argument, side)):
            both = say("{first} {second}", first=why.sentence, second=guess.sentence)
            return why if why.kind == "narrow" else why._replace(sentence=both)
        return guess
    return None


def _cut_down(trial: Trial, own: Difference, mask: Array, foreign: Any) -> tuple[Trial, Difference]:
    """Some elements that differ and some that don't. They are shuffled, so that no guess is about positions."""
    groups = np.flatnonzero(mask), np.flatnonzero(~mask & ~foreign)
    at = np.random.default_rng(0).permutation(np.concatenate([x[spread(x.size, _KEPT)] for x in groups]))
    return trial.at(mask.shape, at), replace(own, mask=mask.flat[at])


def _held_constant(trial: Trial, difference: Difference) -> Guess | None:
    """The side's output follows the input, and yet its backward leaves the input out."""
    where, name = difference.where, difference.where.input
    lacking = [i for i, run in enumerate(trial.runs) if run.array(where) is None]
    if difference.refused or len(lacking) != 1 or name not in trial.floats:
        return None
    if (side := lacking[0]) not in trial.recorded:
        (run,) = trial.rerun({name: trial.floats[name] * 0.75 + 0.125}, sides=(side,))
        stays = all(np.array_equal(y, trial.runs[side].outputs[k]) for k, y in run.outputs.items())
        if stays or run.array(where) is not None:
            return None
    key = "constant-input"
    return Guess(key, say(SENTENCES[key], side=trial.names[side], name=name), None, None)

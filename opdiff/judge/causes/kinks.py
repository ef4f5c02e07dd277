"""Gradients that differ at one special point, and agree all around it: ties, kinks and 0/0.

The valid gradients at a kink are the mixtures of the gradients right beside it.
"""

import itertools
from typing import NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.judge import interventions as do
from opdiff.judge.findings import who_is_right
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import magnitude, typical
from opdiff.judge.thresholds import GROSS, MARGIN, NUDGE, OFF_POLE, VANISHES
from opdiff.judge.trial import Trial, per_trial
from opdiff.sides.calls import Run

_DIRECTIONS, _MANY_DIRECTIONS = range(6), 32


class Around(NamedTuple):
    """The gradients on which the sides agree beside the point."""

    low: Array
    high: Array
    size: Array
    only: str | None
    """The one input that was moved, if the others had to stay."""


def singular_gradient(seen: Observations) -> Evidence:
    one_is_finite = np.isfinite(seen.before[0]) != np.isfinite(seen.before[1])
    if not seen.float64_keeps or not seen.most(one_is_finite) or not (found := _bounded(seen)):
        return None
    evidence = "The inputs are finite, and very close to them both sides give the same finite gradient. 0/0 or 0·inf occurs only at this exact point."
    return evidence if seen.truth else _by_validity(seen, evidence, found[0])


def subgradient(seen: Observations) -> Evidence:
    """A jump stays as the step shrinks. The change of a smooth gradient shrinks with it."""
    if not (seen.pair.key.is_gradient and seen.is_finite):
        return None
    is_worth_it = not (seen.pair.trial.is_large and seen.float64_cures) or _changes_across(seen)
    wide = _around(seen, NUDGE) if is_worth_it else None
    if not wide or not (wide.high - wide.low > VANISHES * wide.size).any() or not (found := _bounded(seen)):
        return None
    around, closer = found
    height = closer.high - closer.low
    jumps = (height > (around.high - around.low) / 2) & (height > VANISHES * around.size)
    gap = seen.pair.gap[seen.mask].max() if seen.pair.tolerance.mixes else seen.pair.gap
    jumps &= height > gap * GROSS**2
    if not seen.pair.tolerance.mixes:
        holds = seen.most(jumps)
    else:  # among many tied elements, some never come out on top
        holds = jumps.any() if seen.float64_keeps else np.mean(jumps[seen.mask]) > 1 / 4
    if not holds or seen.truth_at_smaller_ties:  # inputs that large make a smooth step look like a jump
        return None
    evidence = (
        "This is a tie or a kink: the gradient jumps at these inputs, and very close to them the sides agree."
    )
    return _by_validity(seen, evidence, around)


def _changes_across(seen: Observations) -> bool:
    """A cheaper first look: one pair of opposite directions crosses a tie or a kink."""
    up, down = (seen.pair.both(do.nudge, NUDGE, direction, None, wide=True) for direction in (2, 3))
    return not (up and down) or bool((distance(up[1], down[1]) > VANISHES * magnitude(up[1], down[1])).any())


def is_pole(seen: Observations) -> bool:
    return not seen.is_finite and all(_around(seen, x) for x in (OFF_POLE, NUDGE)) and not _bounded(seen)


def _bounded(seen: Observations) -> tuple[Around, Around] | None:
    """The gradients around the point and closer still, if the sides agree on both and they stay bounded.

    Beside a matrix of low rank only some elements do. It is enough if a side gives their limit.
    """
    step = NUDGE if seen.is_finite else OFF_POLE
    around = _around(seen, step)
    if not around or not (closer := _around(seen, step * GROSS**2)):
        return None
    stays, mixes = ~(closer.size > 2 * around.size), seen.pair.tolerance.mixes
    misses = np.fmin(*(np.abs(values.real - closer.low) for values in seen.before))
    has_limit = mixes and not seen.is_finite and (stays & (misses < VANISHES * closer.size))[seen.mask].any()
    return (around, closer) if has_limit or seen.most(stays | ((around.size == 0) & mixes)) else None


def _around(seen: Observations, step: float) -> Around | None:
    """Another input, such as a label of ±1, may only mean something at its very values."""
    if not seen.pair.key.is_gradient:
        return None
    found = _nudged(seen, step, None)
    return found or (_nudged(seen, step, seen.pair.key.input) if len(seen.pair.trial.floats) > 1 else None)


def _nudged(seen: Observations, step: float, only: str | None) -> Around | None:
    """None unless the sides agree there, far better than at the point, wherever both are defined."""
    pair, found = seen.pair, []
    for direction in _DIRECTIONS:
        if values := pair.both(do.nudge, step, direction, only, wide=True):
            sizes, defined = magnitude(*values), np.isfinite(values[0]) & np.isfinite(values[1])
            close = VANISHES * np.minimum(pair.gap, np.maximum(sizes, typical(sizes)))
            agrees = distance(*values) <= np.maximum(close, VANISHES**3 * np.minimum(pair.gap, 1))
            if not seen.most(agrees | ~defined):
                return None
            found.append(np.where(defined & agrees, values[1], np.nan))
    if not found or not seen.most(np.asarray(np.isfinite(found).any(axis=0))):
        return None
    real = np.real(found)
    return Around(np.fmin.reduce(real), np.fmax.reduce(real), np.fmax.reduce(np.abs(found)), only)


def _by_validity(seen: Observations, evidence: str, around: Around) -> Support:
    pair = seen.pair
    slack = max(VANISHES, MARGIN * pair.tolerance.eps)
    low, high = around.low - slack * around.size, around.high + slack * around.size
    strays = not all(seen.most((low <= x.real) & (x.real <= high)) for x in pair.values)
    if pair.tolerance.mixes and strays and not _has_two_pieces(seen, around, slack):
        # A few directions show only part of each element's range.
        low, high = (sign * 2 * np.nanmax(around.size) for sign in (-1, 1))
    remarks, valid = [], []
    for side in (0, 1):
        chosen = pair.values[side].real
        is_inside = seen.most((low <= chosen) & (chosen <= high))
        ratio = _wrong_sum_ratio(seen, side, slack) if is_inside else None
        valid.append(is_inside and ratio is None)
        if not is_inside:
            text = "The gradient of {side} is outside the range of those at nearby points."
        elif ratio is not None:
            text = "The gradient of {side} is invalid: the gradients have the same sum at all nearby points, and its sum is {ratio} times that."
        else:
            text = "The gradient of {side} is valid: it lies between those at nearby points."
        remarks.append(pair.trial.say(text, side, ratio=f"{ratio or 0:.3g}"))
    right = who_is_right(valid, "undecided" if pair.tolerance.mixes else "neither")
    return Support(pair.trial.say(evidence), right, tuple(remarks))


def _has_two_pieces(seen: Observations, around: Around, slack: float) -> bool:
    """In many directions the gradient is always one of two, each about half the time. Then its range is known."""
    at_high = []
    for direction in range(_MANY_DIRECTIONS):
        if not (values := seen.pair.both(do.nudge, NUDGE, direction, around.only, wide=True)):
            return False
        low, high = (np.abs(values[1].real - x) <= slack * around.size for x in (around.low, around.high))
        if not seen.most(low != high):
            return False
        at_high.append(high)
    return seen.most(np.abs(np.mean(at_high, axis=0) - 0.5) < GROSS)


def _wrong_sum_ratio(seen: Observations, side: int, slack: float) -> float | None:
    """If all nearby gradients have one sum, as when they share out a maximum, so must every mixture.

    For a maximum of magnitudes, that is the sum with each input's sign. Whatever the signs come from,
    mixing can only lower the sum of the absolute values.
    """
    trial, name = seen.pair.trial, seen.pair.key.input
    totals = [_totals(trial, trial.runs[side]), *_totals_nearby(trial)]
    common = [other for other in trial.floats if all(other in x for x in totals)]
    for column, names in itertools.product(range(3), ([name], common) if name in common else ()):
        sums = np.array([sum(x[other] for other in names) for x in totals])
        (own, *nearby), scale = sums[:, column], sums[1, 2]
        surplus = abs(own - nearby[0]) if column < 2 else own - nearby[0]
        if np.ptp(nearby) <= VANISHES * GROSS * scale and surplus > slack * scale > 0:
            return float(own / nearby[0])
    return None


@per_trial
def _totals_nearby(trial: Trial) -> list[dict[str, Array]]:
    changes = (do.nudge(trial, NUDGE, direction) or {} for direction in _DIRECTIONS)
    return [_totals(trial, trial.rerun(**change, wide=True)[1]) for change in changes]


def _totals(trial: Trial, run: Run) -> dict[str, Array]:
    """For each input, the sum of its gradient: plain, with the input's signs, and in absolute values."""
    found = {}
    for key in (key for key in run.values if key.is_gradient):
        if (gradient := run.array(key)) is not None and gradient.shape == trial.floats[key.input].shape:
            terms, signs = dtypes.widen(gradient).real, np.sign(trial.floats[key.input].real)
            found[key.input] = np.array([terms.sum(), (terms * signs).sum(), np.abs(terms).sum()])
    return found

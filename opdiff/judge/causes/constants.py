"""Numbers that the call didn't ask for: clamps, epsilons, thresholds, and zeros at selected positions."""

import numpy as np

from opdiff.comparison.measure import distance
from opdiff.judge import interventions as do
from opdiff.judge import truth
from opdiff.judge.findings import SIDES
from opdiff.judge.observations import Evidence, Observations
from opdiff.judge.sizes import magnitude
from opdiff.judge.thresholds import GROSS, LARGE, MARGIN, VANISHES


def masked_output(seen: Observations) -> Evidence:
    pair, trial = seen.pair, seen.pair.trial
    zeroed = [side for side in (0, 1) if not seen.before[side][seen.mask].any()]
    if pair.key.is_gradient or not zeroed or trial.facts.elementwise or not seen.float64_keeps:
        return None
    if (side := zeroed[0]) == seen.side_wrong_only_in_float64:
        return None
    for sign in (1, -1):
        after = seen.after(do.redraw, sign)
        if after is None or after[side][seen.mask].any() or not after[1 - side][seen.mask].any():
            return None
        if len(trial.floats) == len(trial.inputs) and not after[side].any():
            return None  # all zeros, and nothing that could have selected them
    text = "With other values in the floating-point inputs, {side} still gives exactly 0 at these positions, so an index, a mask or an argument selects them."
    return seen.support(text, side)


def hidden_constant(seen: Observations) -> Evidence:
    if not seen.pair.tolerance.eps and (found := _absolute_tolerance(seen)):
        return found
    if seen.is_at_a_point:
        return None
    return _clamp(seen) or adds_constant(seen) or _threshold(seen) or fixed_threshold(seen)


def _is_true(seen: Observations, side: int) -> bool:
    """A bound or a threshold that the true result has too is one that the call asked for."""
    return seen.truth is not None and truth.weigh(seen.pair, seen.truth, seen.before) == SIDES[side]


def _clamp(seen: Observations) -> Evidence:
    """Beyond some size, one side stops following its inputs."""
    grown = seen.pair.tolerance.eps and seen.after(do.rescale, 1 + GROSS)
    if not grown or seen.cures(do.rescale, 1 + GROSS):
        return None
    lowering = (do.moderate, "large") if seen.moderation in ("large", "both") else (do.rescale, 1 / LARGE)
    moves = [distance(new, old) / magnitude(old) for new, old in zip(grown, seen.before, strict=True)]
    for side in (0, 1):
        own, other = seen.before[side], seen.before[1 - side]
        has_underflowed = (other == 0) & (np.abs(own) < VANISHES**6)  # no rounding leaves so little
        stays = (moves[side] < GROSS / 2) & ((MARGIN * moves[side] < moves[1 - side]) | has_underflowed)
        if not (seen.most(stays) and seen.resizing_cures(*lowering)) or _is_true(seen, side):
            continue
        lowered = seen.after(*lowering)  # a side that stays then too never followed its inputs
        if lowered and seen.most(distance(lowered[side], own) > GROSS * magnitude(own)):
            text = "{side} clamps: its result does not change when the inputs grow by 6%, and the sides agree once the large inputs are reduced."
            return seen.support(text, side)
    return None


def adds_constant(seen: Observations) -> Evidence:
    """A constant that is added matters more as the inputs shrink, in step with them or with their squares."""

    def relative_gap(factor: float) -> float:
        values = seen.before if factor == 1 else seen.after(do.rescale, factor)
        return float(np.median((distance(*values) / magnitude(*values))[seen.mask])) if values else np.nan

    if not seen.pair.tolerance.eps or not 0 < (here := relative_gap(1)) < GROSS:
        return None
    if not relative_gap(2.0) < here * 3 / 4:  # spares the other runs
        return None
    powers = [np.log(np.divide(here, relative_gap(x))) / np.log(x) for x in (0.5, 2.0, MARGIN)]
    if not any(np.allclose(powers, power, atol=2 * GROSS) for power in (1, 2)):
        return None
    return (
        "One side adds a constant: the relative error grows as the inputs shrink, and shrinks as they grow."
    )


def _threshold(seen: Observations) -> Evidence:
    """The sides differ in a whole neighbourhood of 0 or 1, and not through rounding."""
    if seen.moderation not in ("tiny", "edges") or seen.changes_sign:
        return None
    return "One side has an epsilon or a threshold near 0 or 1: the difference remains after a tiny change of the inputs, and disappears when they move well away from 0 and 1."


def fixed_threshold(seen: Observations) -> Evidence:
    """One side's result only scales with the inputs, and the other side agrees with it only at other scales.

    A small difference is not enough: two formulas for gelu also agree on large inputs.
    """
    if not seen.pair.tolerance.eps or not seen.most(distance(*seen.before) > GROSS * magnitude(*seen.before)):
        return None
    for factor in (LARGE, 1 / LARGE):
        if not seen.resizing_cures(do.rescale, factor) or not (after := seen.after(do.rescale, factor)):
            continue
        between = seen.after(do.rescale, factor**0.25) or after
        for side in (0, 1):
            powers = [np.log(np.abs(x[side] / seen.before[side])) / np.log(factor) for x in (after, between)]
            whole = np.round(powers[0][seen.worst_row])
            if seen.most(np.abs(powers[0] - whole) + np.abs(4 * powers[1] - whole) < VANISHES / GROSS):
                return _only_scales(seen, side, factor)
    return None


def _absolute_tolerance(seen: Observations) -> Evidence:
    """A comparison of close numbers. A power of two keeps ties, so only a constant can make it matter."""
    factor = VANISHES**-4
    up, down = seen.after(do.rescale, factor), seen.after(do.rescale, VANISHES)
    side = seen.unmoved_side(do.rescale, factor)
    if not (up and down) or side is None or not seen.cures(do.rescale, factor):
        return None
    return _only_scales(seen, side, factor) if seen.most(down[side] == up[side]) else None


def _only_scales(seen: Observations, side: int, factor: float) -> Evidence:
    text = "With all inputs multiplied by {factor}, the sides agree and the result of {side} only scales, so the other side has a fixed threshold."
    return None if _is_true(seen, 1 - side) else seen.support(text, side, factor=f"{factor:g}")

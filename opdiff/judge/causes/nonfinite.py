"""NaN and infinity, brought in by the inputs or made on the way; and -0, which division and branch cuts tell from +0."""

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick, same_bits
from opdiff.dtypes import Array
from opdiff.judge import interventions as do
from opdiff.judge import truth
from opdiff.judge.findings import SIDES, Right, who_is_right
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import largest
from opdiff.judge.thresholds import BESIDE_ZERO, EPS32, EXTREME, GROSS, LARGE, NUDGE


def nan_propagation(seen: Observations) -> Evidence:
    if seen.cures(do.replace_nan):
        evidence = "With ordinary numbers in place of the NaN inputs, the sides agree on these elements."
    elif _true_value_needs(seen, do.replace_nan):
        evidence = "Only one side is NaN at these elements, and the true values depend on a NaN input."
    else:
        return None
    if seen.truth or (side := _keeps_nan(seen)) is None:
        return evidence
    why = "The result depends on the number that replaces the NaN, so it should be NaN."
    return seen.support(evidence, side, SIDES[side], why)


def inf_propagation(seen: Observations) -> Evidence:
    if seen.cures(do.replace_inf):
        return "With ordinary numbers in place of the infinite inputs, the sides agree on these elements."
    if _true_value_needs(seen, do.replace_inf):
        return "One side is not finite at these elements, and the true values depend on an infinite input."
    if not seen.pair.tolerance.eps:
        return None
    if not _leaves_range(seen):
        return _long_product(seen)
    if seen.float64_cures:
        return "An intermediate value leaves the range of {dtype}: the difference depends on the size of the inputs, and in float64 the sides agree."
    return "The inputs are finite, and the sides agree once the extreme values are made moderate."


def _leaves_range(seen: Observations) -> bool:
    """It shows as inf or NaN, or as any wrong number once something has been divided by inf or clipped."""
    pair, trial = seen.pair, seen.pair.trial
    top, size = float(dtypes.finfo(pair.tolerance.dtype).max), largest(trial.floats.values())
    may_overflow = size * pair.tolerance.terms**0.5 >= top**0.25  # in a product of two sums of squares
    if trial.recorded and not seen.in_float64:
        has_inf = any(np.isinf(values[seen.mask]).all() for values in pair.values)
        return may_overflow and has_inf and seen.float64_cures
    if may_overflow and (seen.float64_cures or top > 1 / EPS32):
        # Just small enough for the dtype is still beyond any clamp, and large enough to swamp a small term.
        has_overflowed = not seen.is_finite or any(d.cause == "inf-propagation" for d in seen.forward)
        root = 1 / 8 if has_overflowed else 1 / 4
        safe = 2.0 ** np.floor(np.log2(min(top**root / (size * pair.tolerance.terms**0.5), GROSS)))
        is_cured = seen.resizing_cures(do.scale_down, safe)
        if is_cured and seen.most(pair.cured(pair.values, pair.both(do.scale_down, safe))):
            return not seen.is_finite or not seen.is_at_a_point
    if seen.is_finite or (seen.float64_cures and not (pair.wide and seen.most(np.isfinite(pair.wide[0])))):
        return False
    is_extreme = seen.moderation in ("large", "tiny", "both")
    if not seen.float64_cures:
        return is_extreme and not seen.is_at_a_point
    return is_extreme or seen.resizing_cures(do.moderate_others)


def _long_product(seen: Observations) -> Evidence:
    """Many moderate factors overflow one way and underflow the other. A wrong formula would not fail both ways."""
    pair, tolerance = seen.pair, seen.pair.tolerance
    power = 2 * np.finfo(float).maxexp / dtypes.finfo(tolerance.dtype).maxexp
    runs = (pair.both(do.raise_to, way * power, wide=True) for way in (1, -1))
    fails = (values and seen.most(np.isinf(distance(*values))) for values in runs)
    may_be_one = tolerance.mixes and not seen.is_finite and all(fails)
    if not (may_be_one and seen.resizing_cures(do.raise_to, 1 / tolerance.terms)):
        return None
    return "A product of many values leaves the range of {dtype}: the sides agree on inputs close to 1, and float64 fails too on inputs further from 1."


def nan_fill(seen: Observations) -> Evidence:
    pair, trial = seen.pair, seen.pair.trial
    side = seen.only_side(np.isnan(a) & ~np.isnan(b) for a, b in (seen.before, seen.before[::-1]))
    if side is None or (pair.key.is_gradient and not seen.most(_output_is_nan(seen, side))):
        return None
    names, constant = {"nan": trial.names[side], "constant": trial.names[1 - side]}, seen.before[1 - side]
    if moved := seen.after(do.nudge, GROSS / 4, 0):
        back = seen.after(do.nudge, GROSS / 4, 1) or moved  # one way may lead into the domain
        stays = [np.isnan(x[side]) & same_bits(x[1 - side], constant) for x in (moved, back)]
        if not seen.most(stays[0] | stays[1]):
            return None
        text = "After a small change of the inputs, {nan} still gives NaN and {constant} still gives the same constant."
    elif pair.wide and seen.most(np.isnan(pair.wide[side])) and np.unique(constant[seen.mask]).size == 1:
        text = "In float64 the result is NaN too, and {constant} gives a constant at these elements."
    else:
        return None
    defined = truth.defined_rows(pair, trial.facts.definition)
    if defined is not None and seen.most(np.isnan(defined)):
        why = "The definition also gives NaN at these elements."
    elif pair.key.is_gradient and seen.most(_output_is_nan(seen, 1 - side)):
        why = (
            "At these elements the output is NaN on both sides, so no gradient exists. A constant hides that."
        )
    else:
        return seen.support(text, side, None, **names)
    return seen.support(text, side, SIDES[side], why, **names)


def _true_value_needs(seen: Observations, intervention: do.Intervention) -> bool:
    """For a side that can't run again: float64 shows that the special inputs reach these elements."""
    pair = seen.pair
    if not (pair.trial.recorded and seen.float64_cures and pair.wide) or seen.is_finite:
        return False
    after = pair.both(intervention, wide=True)
    return after is not None and seen.most(~same_bits(after[1], pair.wide[1]))


def _keeps_nan(seen: Observations) -> int | None:
    """By default a result that depends on a NaN is NaN. One that doesn't, like pow(1, NaN), need not be."""
    nans = [np.isnan(values[seen.mask]) for values in seen.before]
    side = int(nans[1].all())
    if seen.pair.trial.facts.drops_nan or not nans[side].all() or nans[1 - side].any():
        return None
    if seen.pair.key.is_gradient and not seen.most(_output_is_nan(seen, side)):
        return None  # a finite output may well have a finite gradient
    results = [values[1 - side] for x in truth.STAND_INS if (values := seen.after(do.replace_nan, x))]
    varies = [~same_bits(x, results[0]) for x in results]
    return side if varies and seen.most(np.any(varies, axis=0)) else None


def _output_is_nan(seen: Observations, side: int) -> Array:
    """For each row of a gradient, whether an output that it may feed is NaN."""
    pair = seen.pair
    outputs = list(pair.trial.runs[side].outputs.values())
    if pair.trial.facts.elementwise and [x.shape for x in outputs] == [pair.run_shape]:
        return np.isnan(pick(outputs[0], pair.run_at))
    return np.full(pair.at.shape, any(np.isnan(x).any() for x in outputs))


def signed_zero(seen: Observations) -> Evidence:
    if seen.cures(do.move_zeros, 0.0) and seen.cures(do.move_zeros, BESIDE_ZERO):
        text = "With +0 or a tiny negative number in place of the inputs that are -0, the sides agree."
    elif _divides_by_zero(seen):
        text = "The sides give opposite infinities, in float64 too, and agree wherever they are finite: they divide by zeros of opposite sign."
    else:
        return None
    return by_limit(seen, text)


def by_limit(seen: Observations, evidence: str, otherwise: Right | None = None) -> Support:
    """A zero stands for the tiny numbers of its sign. That decides between results that differ only in sign."""
    pair, undecided = seen.pair, seen.support(evidence, right=otherwise)
    has_limit = pair.key.is_output and pair.tolerance.eps and not pair.tolerance.mixes
    if not (has_limit and (limits := pair.both(do.move_zeros, BESIDE_ZERO, wide=True))):
        return undecided
    a, b, limit, other = (np.stack([x.real, x.imag])[:, seen.mask] for x in (*pair.values, *limits))
    flipped = np.signbit(a) != np.signbit(b)
    is_known = (limit * np.sign(other) > 0) & ((a == 0) == (np.abs(limit) < NUDGE))
    if not (flipped.any() and is_known[flipped].all() and np.allclose(np.abs(a), np.abs(b), NUDGE, 0)):
        return undecided
    right = who_is_right([bool((np.signbit(x) == np.signbit(limit))[flipped].all()) for x in (a, b)])
    why = "With tiny numbers of the same sign in place of the zeros, both sides give the same sign, so that sign is correct."
    return seen.support(evidence, 0, right, *([why] if right != "undecided" else []))


def _divides_by_zero(seen: Observations) -> bool:
    """An infinity from moderate inputs, whose sign is open: it lasts, or lies at a pole where the sign changes."""
    pair, (a, b) = seen.pair, seen.before
    if not (pair.key.is_output and seen.most(np.isinf(a)) and seen.most(a == -b) and seen.float64_keeps):
        return False
    floats = pair.trial.floats.values()
    if largest(floats) > EXTREME or not all(np.isfinite(x).all() for x in floats):
        return False
    up, down = (seen.after(do.nudge, NUDGE, direction) for direction in (0, 1))
    if not (up and down and seen.most(np.isinf(up[0]) | np.isinf(down[0]) | (up[0].real * down[0].real < 0))):
        return False
    others = [up, down, seen.after(do.redraw), *(seen.after(do.rescale, x) for x in (LARGE, 1 / LARGE))]
    agree = [pair.cured(seen.before, x)[seen.mask & np.isfinite(x).all(axis=0)] for x in others if x]
    return any(x.size for x in agree) and all(x.all() for x in agree)

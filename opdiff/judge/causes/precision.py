"""Digits that a number type loses, and the signs that tell this from a wrong kernel."""

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.judge import interventions as do
from opdiff.judge.causes.constants import adds_constant, fixed_threshold
from opdiff.judge.causes.storage import side_that_casts_scalars
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import magnitude, smallest
from opdiff.judge.thresholds import ACCURATE, ENOUGH, EPS32, EPS64, GROSS, HAIR, MARGIN, MOST, NUDGE, VANISHES


def precision_loss(seen: Observations) -> Evidence:
    """That float64 cures a difference is not enough: it cures a broken kernel too."""
    if not seen.pair.tolerance.eps:
        return _integer_from_float(seen) or _flipped_comparison(seen)
    stored_narrower = _uses_tf32, _scalars_in_float32, _as_good_as_float32
    noise = _shrinks_with_eps, _long_sum, _cancellation, _fewer_terms, _random_sign
    small_terms_lost = _absorption, _underflow, _cancels_against_one, _cancels_against_float32
    signs = *stored_narrower, *noise, *small_terms_lost, _flipped_comparison
    return next(filter(None, (sign(seen) for sign in signs)), None)


def _uses_tf32(seen: Observations) -> Evidence:
    """Rounding the inputs must predict one side's very errors. Not all: a bias is added unrounded, and so on."""
    pair = seen.pair
    if pair.tolerance.dtype != "float32" or not pair.tolerance.mixes or not seen.float64_cures:
        return None
    error = np.median(pair.relative_gap(pair.values)[seen.mask])
    if pair.wide is None or error > MARGIN * 2.0**-do.TF32_BITS:
        return None
    rows = np.isfinite(pair.gap) & np.isfinite(pair.wide[1])
    errors = [np.sum((own - pair.wide[1])[rows] ** 2) for own in pair.values]
    side = int(errors[1] > errors[0])
    at_most = 1 / 2 if np.unique(pair.values[side]).size >= ENOUGH**2 else VANISHES  # few may fit by chance
    for mode in ("even", "away", "truncate"):
        predicted = pair.each(do.round_to_tf32, mode, wide=True)[1]
        if predicted is None or not errors[side]:
            return None
        if (left := np.sum((pair.values[side] - predicted)[rows] ** 2) / errors[side]) <= at_most:
            text = "{side} computes in TF32: cutting the inputs to its 10 bits of fraction predicts {share} of the squared error. Turn TF32 off to get float32's accuracy."
            return seen.support(text, side, share=f"{1 - left:.0%}")
    return None


def _shrinks_with_eps(seen: Observations) -> Evidence:
    pair = seen.pair
    if not seen.float64_cures or pair.wide is None:
        return None
    true = magnitude(*pair.wide)
    # Dividing by what has cancelled gives any number or none, yet loses no more than all of a true value.
    is_noise = true <= VANISHES**2 * pair.predicted_noise
    error = np.where(np.isfinite(pair.gap) & is_noise, pair.gap, np.fmin(pair.gap, true))
    loses_digits = pair.predicted_noise > ACCURATE * pair.tolerance.eps * true
    if not seen.most((error <= MARGIN * pair.predicted_noise) & loses_digits & (error > 0)) or seen.factor:
        return None
    if seen.factor == 0 and not seen.most(error * pair.tolerance.terms**0.5 <= MARGIN * pair.predicted_noise):
        return None  # the noise of a long sum leaves no exact zeros; only cancellation does
    text = "Digits are lost in {dtype}: in float64 the error shrinks by the ratio of the two precisions, and the sides agree."
    return seen.support(text, dtype=pair.coarsest)


def _long_sum(seen: Observations) -> Evidence:
    """Terms of one sign make a sum drift one way, by up to their number of roundings; others make it wander."""
    pair, tolerance = seen.pair, seen.pair.tolerance
    is_long = tolerance.terms > MARGIN * tolerance.limit**0.5
    if not seen.float64_cures or pair.wide is None or not is_long or seen.factor is not None:
        return None
    (a, b), true = pair.values, magnitude(*pair.wide)
    is_one_way = seen.most(np.abs(a) < np.abs(b)) or seen.most(np.abs(a) > np.abs(b))
    drifts = is_one_way & (a.real * b.real > 0) & (pair.gap <= tolerance.terms * tolerance.eps * true)
    wanders = pair.gap <= tolerance.terms**0.5 * tolerance.eps * (true + pair.measure_sensitivity())
    if not seen.most(drifts | (wanders & (not seen.is_smooth))) or not _has_many_terms(seen):
        return None
    return "A sum of {terms} terms in {dtype} can have an error of this size."


def _cancellation(seen: Observations) -> Evidence:
    pair, tolerance = seen.pair, seen.pair.tolerance
    if not seen.float64_cures or seen.factor:
        return None
    terms = pair.measure_sensitivity()
    is_small = np.maximum(*map(np.abs, pair.values)) < VANISHES * terms
    if not seen.most(is_small & (pair.gap <= tolerance.allowed(terms))) or not seen.cures(do.redraw, 1, True):
        return None
    return "Large terms cancel, and the error has the size of their rounding error in {dtype}. In float64 and on ordinary inputs the sides agree."


def _has_many_terms(seen: Observations) -> bool:
    """Shapes only suggest a long sum. A real one moves whichever few of the inputs do, and a copy doesn't."""
    pair = seen.pair
    share = min(ENOUGH / pair.tolerance.terms**0.5, 1 / 4)
    runs = [pair.both(do.jitter, NUDGE, draw, share, wide=True) for draw in range(1, ENOUGH)]
    moves = [distance(x[1], pair.wide[1]) > 0 for x in runs if x and pair.wide]
    return bool(moves) and bool(np.mean(moves, axis=0)[seen.mask].mean() >= MOST)


def _fewer_terms(seen: Observations) -> Evidence:
    """An accumulator that truncates has a steady error, like a wrong formula. But it needs many terms."""
    pair, tolerance = seen.pair, seen.pair.tolerance
    if not seen.float64_cures or pair.wide is None or tolerance.terms <= 2 * ENOUGH:
        return None
    after = seen.after(do.thin_out, ENOUGH / tolerance.terms / ACCURATE, pair.key.is_gradient)
    if not after or not (rows := seen.mask & (np.fmax(*np.abs(after)) > tolerance.quantum / VANISHES)).any():
        return None
    left = pair.excess(after, conditioned=False)[rows]
    if np.median(left) > 1 or left.max() > MARGIN:
        return None
    at_worst = tolerance.terms * tolerance.eps * (magnitude(*pair.wide) + pair.measure_sensitivity())
    if not seen.most(pair.gap <= at_worst):
        return None
    return "A sum of {terms} terms in {dtype} can have an error of this size, and with most terms set to 0 the sides agree."


def _random_sign(seen: Observations) -> Evidence:
    if seen.nondeterministic_side is not None or seen.moderation == "edges" or not seen.changes_sign:
        return None
    if seen.float64_cures and seen.is_smooth:  # an error that swings with the function, as between poles
        return None
    if seen.moderation:
        return "The error shrinks as the inputs are made moderate, and its sign changes between nearby inputs, so it comes from rounding."
    return "The sign of the error changes between nearby inputs, so it comes from rounding."


def _cancels_against_one(seen: Observations) -> Evidence:
    """Where extreme inputs decide, a threshold would look the same, and only the error's signs can tell."""
    if seen.moderation or not seen.cancels_against_one(EPS64 if seen.in_float64 else seen.pair.tolerance.eps):
        return None
    if fixed_threshold(seen):  # a function that merely scales has no 1 in it
        return None
    return "The results are tiny, and differ by at most the rounding error of a number near 1. On ordinary inputs the sides agree."


def _cancels_against_float32(seen: Observations) -> Evidence:
    """Cancellation against a float32 constant remains in float64. Unlike a threshold's, its error changes there."""
    pair = seen.pair
    if not seen.in_float64 or pair.tolerance.eps != EPS32 or not seen.cancels_against_one(EPS32):
        return None
    narrow, wide = (a - b for a, b in (pair.values, seen.before))
    if not seen.most(np.abs(wide - narrow) > np.abs(narrow) / 4):
        return None
    return "A constant is stored in float32: the results are tiny and differ by at most the rounding error of a number near 1, and float64 gives a different error of the same size."


def _underflow(seen: Observations) -> Evidence:
    """Just large enough for their squares, the inputs are still far below any epsilon."""
    pair = seen.pair
    least = float(dtypes.finfo(pair.tolerance.dtype).tiny) ** 0.5 / smallest(pair.trial.floats.values())
    if seen.in_float64 or least < 1 or seen.moderation not in ("tiny", "both"):
        return None
    if not seen.resizing_cures(do.rescale, 2.0 ** np.ceil(np.log2(least / GROSS))):
        return None
    return "The squares of some inputs underflow in {dtype}. With the inputs scaled up just enough, the sides agree."


def _scalars_in_float32(seen: Observations) -> Evidence:
    if seen.pair.tolerance.eps >= EPS32 or (side := side_that_casts_scalars(seen, "float32")) is None:
        return None
    text = "{side} stores the scalar arguments in float32: when they are rounded to float32, its result does not change and the sides agree."
    return seen.blame(side, text)


def _as_good_as_float32(seen: Observations) -> Evidence:
    """A float64 result with a constant, a position or an intermediate in float32.

    The error must be far less than that of one term too few, which is as small in a long sum.
    """
    pair, tolerance = seen.pair, seen.pair.tolerance
    error = pair.excess(pair.values)[seen.mask].max() * tolerance.limit * tolerance.eps
    at_most = min(ACCURATE * EPS32 * tolerance.terms, 1 / (MARGIN * tolerance.terms))
    if tolerance.eps >= EPS32 or not error <= at_most:
        return None
    signs = np.sign((pair.values[0] - pair.values[1]).real * pair.values[1].real)[seen.mask]
    if error > MARGIN * EPS32 and abs(signs.mean()) > MOST:  # rounded positions err both ways
        return None
    if adds_constant(seen) or (seen.moderation and not seen.factor):
        return None
    text = "The results are float64, but have only the accuracy of float32: the relative error is {error}."
    return seen.support(text, error=f"{error:.1g}")


def _integer_from_float(seen: Observations) -> Evidence:
    pair = seen.pair
    for dtype, eps in (("float64", EPS64), ("float32", EPS32)):
        fits = [dtypes.cast(values, dtype).astype(values.dtype) == values for values in pair.values]
        if seen.most((pair.gap <= MARGIN * eps * magnitude(*pair.values)) & (fits[0] | fits[1])):
            text = "The integers are too large for {dtype} and differ only in the digits that it drops. One side's result is exactly a {dtype} value."
            return seen.support(text, dtype=dtype)
    return None


def _flipped_comparison(seen: Observations) -> Evidence:
    """The inputs lie within rounding of a jump, and not on it. Unlike a slope, a jump isn't halved with the step."""
    pair = seen.pair
    if not seen.float64_cures or (base := pair.wide) is None:
        return None

    def moves(step: float) -> Array:
        moved = [pair.both(do.nudge, step, direction, wide=True) for direction in range(ENOUGH)]
        return np.max([np.zeros(pair.gap.shape), *(distance(x[1], base[1]) for x in moved if x)], axis=0)

    step = 2 * ACCURATE * dtypes.eps(pair.coarsest)
    near = moves(step)
    if not seen.most(near >= pair.gap / 2) or seen.most(moves(HAIR) >= pair.gap / 2):
        return None
    is_steep = step * pair.measure_sensitivity() >= pair.gap / MARGIN
    if seen.most(is_steep | (np.abs(2 * moves(step / 2) / near - 1) < GROSS)):
        return None
    evidence = "Rounding changes the outcome of a comparison: the result jumps within one rounding error of these inputs, and in float64 the sides agree."
    return seen.support(evidence, right=None if pair.trial.facts.elementwise else "undecided")


def _absorption(seen: Observations) -> Evidence:
    """A small term that is added to a large one is lost, as in (x + 1) - x."""
    pair, ratio = seen.pair, dtypes.eps(seen.pair.coarsest) / EPS64
    if known := seen.truth_at_smaller_ties:
        text = "A small term is lost when it is added to equal inputs this large, in float64 too."
        return Support(pair.trial.say(text), "reference", truth=known)
    if not seen.float64_cures or seen.moderation != "large":
        return None
    larger = pair.both(do.rescale, ratio, wide=True)
    if not larger or not seen.most(np.isfinite(distance(*larger)) & (pair.relative_gap(larger) > GROSS)):
        return None
    return "A small term is lost when it is added to a large one: the sides agree on smaller inputs, and float64 fails in the same way on larger ones."

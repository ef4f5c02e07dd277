"""What a number type does to a result: lost digits, or a kernel of its own that is wrong."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.judge import interventions as do
from opdiff.judge.causes.constants import adds_constant, has_a_scale
from opdiff.judge.causes.conversion import side_that_casts_scalars
from opdiff.judge.causes.support import Support
from opdiff.judge.findings import SIDES
from opdiff.judge.observations import Observations
from opdiff.judge.sizes import largest, magnitude, smallest
from opdiff.judge.thresholds import (
    ACCURATE,
    ENOUGH,
    EPS32,
    EPS64,
    GROSS,
    HAIR,
    MARGIN,
    MOST,
    NUDGE,
    SMALL,
    TF32_BITS,
    VANISHES,
)
from opdiff.text.phrases import say


def precision_loss(seen: Observations) -> Support | None:
    """That float64 cures a difference is not enough: it cures a broken kernel too."""
    if not seen.pair.tolerance.eps:
        return _integer_from_float(seen) or _tipped(seen)
    signs = (
        _tf32,
        _scalars_in_float32,
        _as_good_as_float32,
        _shrinks_with_eps,
        _long_sum,
        _cancels,
        _fewer_terms,
        _erratic,
        _swamped,
        _underflow,
        _beside_one,
        _beside_a_float32,
        _tipped,
    )
    return next(filter(None, (sign(seen) for sign in signs)), None)


def _tf32(seen: Observations) -> Support | None:
    """Rounding the inputs must predict one side's very errors. Not all: a bias is added unrounded, and so on."""
    pair = seen.pair
    if pair.tolerance.dtype != "float32" or not pair.tolerance.mixes or not seen.float64_cures:
        return None
    if pair.wide is None or np.median(pair.relative_gap(pair.values)[seen.mask]) > MARGIN * 2.0**-TF32_BITS:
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
            evidence = say(
                "{side} computes in TF32: cutting the inputs to its 10 bits of fraction predicts {share} of the squared error. Turn TF32 off to get float32's accuracy.",
                side=pair.trial.names[side],
                share=f"{1 - left:.0%}",
            )
            return Support(evidence)
    return None


def _shrinks_with_eps(seen: Observations) -> Support | None:
    pair = seen.pair
    if not seen.float64_cures or pair.wide is None:
        return None
    true = magnitude(*pair.wide)
    # Dividing by what has cancelled gives any number or none, yet loses no more than all of a true value.
    is_noise = true <= VANISHES**2 * pair.predicted_noise
    error = np.where(np.isfinite(pair.gap) & is_noise, pair.gap, np.fmin(pair.gap, true))
    loses_digits = (
        pair.predicted_noise > ACCURATE * pair.tolerance.eps * true
    )  # any kernel has a rounding or two
    if not seen.most((error <= MARGIN * pair.predicted_noise) & loses_digits & (error > 0)) or seen.factor:
        return None
    if seen.factor == 0 and not seen.most(error * pair.tolerance.terms**0.5 <= MARGIN * pair.predicted_noise):
        return None  # the noise of a long sum leaves no exact zeros; only cancellation does
    evidence = say(
        "In float64 the sides agree, but for an error that is smaller by just the ratio of the precisions: digits are lost in {dtype}.",
        dtype=pair.coarsest,
    )
    return Support(evidence)


def _long_sum(seen: Observations) -> Support | None:
    """Terms of one sign make a sum drift one way, by up to their number of roundings; others make it wander."""
    pair, tolerance = seen.pair, seen.pair.tolerance
    if not seen.float64_cures or pair.wide is None or tolerance.terms <= MARGIN * tolerance.limit**0.5:
        return None
    if seen.factor is not None:
        return None
    (a, b), true = pair.values, magnitude(*pair.wide)
    is_one_way = seen.most(np.abs(a) < np.abs(b)) or seen.most(np.abs(a) > np.abs(b))
    drifts = is_one_way & (a.real * b.real > 0) & (pair.gap <= tolerance.terms * tolerance.eps * true)
    wanders = pair.gap <= tolerance.terms**0.5 * tolerance.eps * (true + pair.measure_sensitivity())
    if not seen.most(drifts | (wanders & (not seen.is_smooth))) or not _has_many_terms(seen):
        return None
    evidence = say(
        "The error is of a size that adding up {terms} terms in {dtype} can reach.",
        terms=f"{tolerance.terms:,.0f}",
        dtype=tolerance.dtype,
    )
    return Support(evidence)


def _cancels(seen: Observations) -> Support | None:
    pair, tolerance = seen.pair, seen.pair.tolerance
    if not seen.float64_cures or seen.factor:
        return None
    terms = pair.measure_sensitivity()
    is_small = np.maximum(*map(np.abs, pair.values)) < VANISHES * terms
    if not seen.most(is_small & (pair.gap <= tolerance.allowed(terms))) or not seen.cures(do.redraw, 1, True):
        return None
    evidence = say(
        "Large terms cancel, and the error is of the size of their rounding in {dtype}. In float64 and on ordinary inputs the sides agree.",
        dtype=tolerance.dtype,
    )
    return Support(evidence)


def _has_many_terms(seen: Observations) -> bool:
    """Shapes only suggest a long sum. A real one moves whichever few of the inputs do, and a copy doesn't."""
    pair = seen.pair
    share = min(ENOUGH / pair.tolerance.terms**0.5, 1 / 4)
    runs = [pair.both(do.jitter, NUDGE, draw, share, wide=True) for draw in range(1, ENOUGH)]
    moves = [distance(x[1], pair.wide[1]) > 0 for x in runs if x and pair.wide]
    return bool(moves) and bool(np.mean(moves, axis=0)[seen.mask].mean() >= MOST)


def _fewer_terms(seen: Observations) -> Support | None:
    """An accumulator that truncates has a steady error, like a wrong formula. But it needs many terms."""
    pair, tolerance = seen.pair, seen.pair.tolerance
    if not seen.float64_cures or pair.wide is None or tolerance.terms <= 2 * ENOUGH:
        return None
    after = seen.after(do.thin_out, ENOUGH / tolerance.terms / ACCURATE, pair.key.is_gradient)
    if (
        after is None
        or not (rows := seen.mask & (np.fmax(*map(np.abs, after)) > tolerance.quantum / VANISHES)).any()
    ):
        return None
    left = pair.excess(after, conditioned=False)[rows]
    if np.median(left) > 1 or left.max() > MARGIN:
        return None
    at_worst = tolerance.terms * tolerance.eps * (magnitude(*pair.wide) + pair.measure_sensitivity())
    if not seen.most(pair.gap <= at_worst):
        return None
    evidence = say(
        "With most terms set to 0 the sides agree, and the error is one that adding up {terms} terms in {dtype} can reach.",
        terms=f"{tolerance.terms:,.0f}",
        dtype=tolerance.dtype,
    )
    return Support(evidence)


def _erratic(seen: Observations) -> Support | None:
    if seen.erratic_side is not None or seen.moderation == "edges" or not seen.changes_sign:
        return None
    if seen.float64_cures and seen.is_smooth:  # an error that swings with the function, as between poles
        return None
    if seen.moderation:
        return Support(
            say(
                "As the inputs are made moderate the error fades, and changes sign from one input to the next: it is rounding."
            )
        )
    return Support(say("The error changes sign from one input to the next, as only rounding does."))


def _beside_one(seen: Observations) -> Support | None:
    """Where extreme inputs decide, a threshold would look the same, and only the error's signs can tell."""
    if seen.moderation or not seen.is_beside_one(EPS64 if seen.in_float64 else seen.pair.tolerance.eps):
        return None
    if has_a_scale(seen):  # a function that merely scales has no 1 in it
        return None
    evidence = say(
        "The results are tiny, and differ by no more than the rounding of a number near 1. On ordinary inputs the sides agree."
    )
    return Support(evidence)


def _beside_a_float32(seen: Observations) -> Support | None:
    """float64 cures no cancellation against a constant in float32. But unlike a threshold's, its error is another one."""
    pair = seen.pair
    if not seen.in_float64 or pair.tolerance.eps != EPS32 or not seen.is_beside_one(EPS32):
        return None
    narrow, wide = (a - b for a, b in (pair.values, seen.before))
    if not seen.most(np.abs(wide - narrow) > np.abs(narrow) / 4):
        return None
    evidence = say(
        "The results are tiny, and differ by no more than the rounding of a number near 1. In float64 the error is another, of the same size: a constant is held in float32."
    )
    return Support(evidence)


def _underflow(seen: Observations) -> Support | None:
    """Just large enough for their squares, the inputs are still far below any epsilon."""
    pair = seen.pair
    least = float(dtypes.finfo(pair.tolerance.dtype).tiny) ** 0.5 / smallest(pair.trial.floats.values())
    if seen.in_float64 or least < 1 or seen.moderation not in ("tiny", "both"):
        return None
    if not seen.resizing_cures(do.rescale, 2.0 ** np.ceil(np.log2(least / GROSS))):
        return None
    evidence = say(
        "The squares of some inputs underflow {dtype}. With the inputs scaled up just enough, the sides agree.",
        dtype=pair.tolerance.dtype,
    )
    return Support(evidence)


def _scalars_in_float32(seen: Observations) -> Support | None:
    if seen.pair.tolerance.eps >= EPS32 or (side := side_that_casts_scalars(seen, "float32")) is None:
        return None
    evidence = say(
        "With the scalar arguments rounded to float32, the sides agree, and the result of {side} doesn't change at all: it holds them in float32.",
        side=seen.pair.trial.names[side],
    )
    return Support(evidence, SIDES[1 - side])


def _as_good_as_float32(seen: Observations) -> Support | None:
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
    evidence = say(
        "The results are float64, but agree only as far as float32 would: to {error} of their size.",
        error=f"{error:.1g}",
    )
    return Support(evidence)


def _integer_from_float(seen: Observations) -> Support | None:
    pair = seen.pair
    for dtype, eps in (("float64", EPS64), ("float32", EPS32)):
        fits = [dtypes.cast(values, dtype).astype(values.dtype) == values for values in pair.values]
        if seen.most((pair.gap <= MARGIN * eps * magnitude(*pair.values)) & (fits[0] | fits[1])):
            evidence = say(
                "The integers are too large for {dtype}, differ only in the digits that it drops, and one side's is exactly a value of {dtype}.",
                dtype=dtype,
            )
            return Support(evidence)
    return None


def _tipped(seen: Observations) -> Support | None:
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
    evidence = say(
        "In float64 the sides agree, and the result jumps within one rounding of these inputs: rounding tips a comparison."
    )
    return Support(evidence, None if pair.trial.facts.elementwise else "undecided")


def _swamped(seen: Observations) -> Support | None:
    """What is added to a large number is lost, as in (x + 1) - x."""
    pair, ratio = seen.pair, dtypes.eps(seen.pair.coarsest) / EPS64
    if not seen.float64_cures or seen.moderation != "large":
        return None
    larger = pair.both(do.rescale, ratio, wide=True)
    if not larger or not seen.most(np.isfinite(distance(*larger)) & (pair.relative_gap(larger) > GROSS)):
        return None
    return Support(
        say(
            "Moderate inputs cure it, and float64 fails alike once the inputs grow by the ratio of the precisions."
        )
    )


def dtype_kernel(seen: Observations) -> Support | None:
    """A recorded side has no float64 kernel to show for itself."""
    pair = seen.pair
    if pair.trial.recorded or seen.erratic_side is not None or _tf32(seen):
        return None
    if not seen.float64_cures:
        return _only_float64(seen)
    if seen.resizing_cures(do.moderate_others):  # the call isn't ordinary, whatever its floating inputs are
        return None
    if seen.factor is not None:
        how = say("the results keep a fixed ratio when the inputs change")
    elif not seen.cures(do.redraw, 1, True) and (
        seen.is_smooth or not seen.is_finite or not pair.tolerance.eps
    ):
        how = say("the error is steady from one input to the next, and ordinary inputs show it too")
    elif not seen.moderation and seen.is_at_a_point and not seen.changes_sign:
        how = say("the error lies at these very values, and the least change of them cures it")
    elif _is_beyond_any_rounding(seen):
        how = say(
            "a steady error leaves no digit, though no input or result is extreme and float64 loses none"
        )
    else:
        return None
    evidence = say(
        "In float64 the sides agree, but this is no rounding: {how}. Only the kernel for {dtype} is off.",
        how=how,
        dtype=pair.coarsest,
    )
    return Support(evidence)


def _is_beyond_any_rounding(seen: Observations) -> bool:
    pair = seen.pair
    numbers = [*pair.trial.floats.values(), *(values[seen.mask] for values in pair.values)]
    if not (
        pair.tolerance.eps and seen.is_finite and SMALL < smallest(numbers) <= largest(numbers) < 1 / SMALL
    ):
        return False
    is_gross = (pair.relative_gap(pair.values) > 1) & (pair.predicted_noise < VANISHES * pair.gap)
    return seen.most(is_gross) and seen.is_smooth


def _only_float64(seen: Observations) -> Support | None:
    if (side := seen.side_off_only_in_float64) is None:
        return None
    evidence = say(
        "On the same inputs both sides agree in float32, and so does {other} in float64. Only the float64 kernel of {side} is off.",
        side=seen.pair.trial.names[side],
        other=seen.pair.trial.names[1 - side],
    )
    return Support(evidence, None if seen.truth else SIDES[1 - side])

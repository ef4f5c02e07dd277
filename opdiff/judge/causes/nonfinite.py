"""NaN and infinity: brought in by the inputs, or made on the way."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick, same_bits
from opdiff.dtypes import Array
from opdiff.judge import interventions as do
from opdiff.judge import truth
from opdiff.judge.findings import SIDES
from opdiff.judge.interventions import Intervention
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import largest
from opdiff.judge.thresholds import EPS32, GROSS, LARGE
from opdiff.text.phrases import say


def nan_propagation(seen: Observations) -> Evidence:
    if seen.cures(do.replace_nan):
        evidence = say("With ordinary numbers in place of the NaN inputs, the sides agree on these elements.")
    elif _true_value_needs(seen, do.replace_nan):
        evidence = say("Only one side is NaN at these elements, and the true values depend on a NaN input.")
    else:
        return None
    if seen.truth or (side := _keeps_nan(seen)) is None:
        return evidence
    why = say("The result depends on the number that replaces the NaN, so it should be NaN.")
    return Support(evidence, SIDES[side], (why,))


def inf_propagation(seen: Observations) -> Evidence:
    if seen.cures(do.replace_inf):
        return say(
            "With ordinary numbers in place of the infinite inputs, the sides agree on these elements."
        )
    if _true_value_needs(seen, do.replace_inf):
        return say(
            "One side is not finite at these elements, and the true values depend on an infinite input."
        )
    pair = seen.pair
    if not pair.tolerance.eps or not _leaves_range(seen):
        return None
    if seen.float64_cures:
        return say(
            "An intermediate value leaves the range of {dtype}: the difference depends on the size of the inputs, and in float64 the sides agree.",
            dtype=pair.tolerance.dtype,
        )
    return say("The inputs are finite, and the sides agree once the extreme values are made moderate.")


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
        if seen.resizing_cures(do.scale_down, safe) and seen.most(
            pair.cured(pair.values, pair.both(do.scale_down, safe))
        ):
            return not seen.is_finite or not seen.is_at_a_point
    if seen.is_finite:
        return False
    if not seen.float64_cures:
        return seen.moderation in ("large", "tiny", "both") and not seen.is_at_a_point
    if pair.wide is None or not seen.most(np.isfinite(pair.wide[0])):
        return False
    return (
        seen.moderation in ("large", "tiny", "both")
        or (not trial.facts.elementwise and _scale_matters(seen) and seen.resizing_cures(do.redraw))
        or seen.resizing_cures(do.moderate_others)
    )


def _scale_matters(seen: Observations) -> bool:
    """A power of two moves every intermediate within the range, and changes nothing about what cancels."""
    runs = (seen.after(do.rescale, factor) for factor in (1 / 2, 2.0, 1 / LARGE, LARGE))
    return any(values and seen.most(np.isfinite(distance(*values))) for values in runs)


def nan_fill(seen: Observations) -> Evidence:
    pair, trial = seen.pair, seen.pair.trial
    sides = [
        side for side in (0, 1) if seen.most(np.isnan(seen.before[side]) & ~np.isnan(seen.before[1 - side]))
    ]
    if not sides or (pair.key.is_gradient and not seen.most(_output_is_nan(seen, sides[0]))):
        return None
    side, names = sides[0], {"nan": trial.names[sides[0]], "constant": trial.names[1 - sides[0]]}
    if moved := seen.after(do.nudge, GROSS / 4, 0):
        back = seen.after(do.nudge, GROSS / 4, 1) or moved  # one way may lead into the domain
        stays = [np.isnan(x[side]) & same_bits(x[1 - side], seen.before[1 - side]) for x in (moved, back)]
        if not seen.most(stays[0] | stays[1]):
            return None
        evidence = say(
            "After a small change of the inputs, {nan} still gives NaN and {constant} still gives the same constant.",
            **names,
        )
    elif (
        pair.wide
        and seen.most(np.isnan(pair.wide[side]))
        and np.unique(seen.before[1 - side][seen.mask]).size == 1
    ):
        evidence = say(
            "In float64 the result is NaN too, and {constant} gives a constant at these elements.", **names
        )
    else:
        return None
    defined = truth.defined_rows(pair, trial.facts.definition)
    if defined is not None and seen.most(np.isnan(defined)):
        return Support(evidence, SIDES[side], (say("The definition also gives NaN at these elements."),))
    if not (pair.key.is_gradient and seen.most(_output_is_nan(seen, 1 - side))):
        return evidence
    why = say(
        "At these elements the output is NaN on both sides, so no gradient exists. A constant hides that."
    )
    return Support(evidence, SIDES[side], (why,))


def _true_value_needs(seen: Observations, intervention: Intervention) -> bool:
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
    return (
        side if results and seen.most(np.any([~same_bits(x, results[0]) for x in results], axis=0)) else None
    )


def _output_is_nan(seen: Observations, side: int) -> Array:
    """For each row of a gradient, whether an output that it may feed is NaN."""
    pair = seen.pair
    outputs = list(pair.trial.runs[side].outputs.values())
    if pair.trial.facts.elementwise and [x.shape for x in outputs] == [pair.run_shape]:
        return np.isnan(pick(outputs[0], pair.run_at))
    return np.full(pair.at.shape, any(np.isnan(x).any() for x in outputs))

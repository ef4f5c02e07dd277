"""The sides compute different functions, in all dtypes or in one; or a gradient isn't that of its function."""

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import is_identical
from opdiff.judge import interventions as do
from opdiff.judge import truth
from opdiff.judge.derivatives import adjoint, unread_triangle
from opdiff.judge.findings import SIDES, who_is_right
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import largest, magnitude, smallest
from opdiff.judge.thresholds import EPS32, EXTREME, GROSS, MARGIN, SMALL, VANISHES
from opdiff.text.phrases import say


def forward_formula(seen: Observations) -> Evidence:
    pair = seen.pair
    if pair.key.is_gradient or seen.nondeterministic_side is not None:
        return None
    for side in (0, 1) if pair.key.kind == "after" else ():
        if is_identical(pair.results[side], pair.trial.inputs[pair.key.input]):
            return seen.support("{other} writes to this input, and {side} leaves it as it was.", side)
    rounding = GROSS * magnitude(*pair.values) * bool(pair.tolerance.eps)
    if not pair.trial.floats and seen.most(pair.gap > rounding):
        return "The inputs are exact, and the results differ by more than any rounding."
    if not _is_not_rounding(seen):
        return None
    if pair.can_widen:
        return "The results differ in float64 too, so it isn't rounding."
    return "The inputs are float64, and the results differ by far more than its rounding."


def gradient_formula(seen: Observations) -> Evidence:
    """A gradient is checked against its own side's forward, never against the other side's."""
    pair, names = seen.pair, seen.pair.trial.names
    if not pair.key.is_gradient or not (_is_not_rounding(seen) or seen.nondeterministic_side is not None):
        return None
    consistent = [seen.matches_own_forward(side) for side in (0, 1)]
    if False not in consistent and _differ_only_in_split(seen):
        evidence = "The gradients have the same symmetric part. They differ only in how it is split between the two triangles."
        return seen.support(evidence, right="both" if all(consistent) else "undecided")
    known = seen.truth if seen.is_beyond_forward else None
    if known and (right := truth.weigh(pair, known, seen.before)) != "undecided":
        consistent = [own if own is not None else SIDES[side] == right for side, own in enumerate(consistent)]
    if False not in consistent:
        return None
    wrong = [side for side in (0, 1) if consistent[side] is False]
    named = " / ".join(names[i] for i in wrong)
    evidence = say("The gradient of {side} is not the derivative of its output.", side=named)
    own = truth.from_forward(pair, seen.mask, wrong[0])
    blamed = {difference.right for difference in seen.lasting} if not seen.is_beyond_forward else set()
    if blamed:  # the derivative of a doubtful output can show a fault, but is not a true value
        good = [x and not blamed & {SIDES[1 - side], "neither"} for side, x in enumerate(consistent)]
        is_settled = None not in consistent and not pair.trial.is_strided
        right = who_is_right([bool(x) for x in good], "neither" if is_settled else "undecided")
        if len({unread_triangle(pair.trial, side, pair.key.input) is None for side in (0, 1)}) > 1:
            right = "undecided" if "undecided" in blamed else right  # they don't even read the same input
        remarks = (truth.quote(pair, own, wrong[0]),) if own and blamed != {SIDES[wrong[0]]} else ()
        return Support(evidence, right, remarks, seen.truth)
    if known is None or np.any(known.bound):  # not exact, so quote the forward that shows the fault
        known = own or known
    if None in consistent and known and not seen.lasting:  # one output has one derivative, for both sides
        consistent = [SIDES[side] == truth.weigh(pair, known, seen.before) for side in (0, 1)]
    both_miss = len(wrong) == 2 and known is not None and known.is_sure
    right = who_is_right([bool(x) for x in consistent], "neither" if both_miss else "undecided")
    return Support(evidence, right, truth=known)


def _is_not_rounding(seen: Observations) -> bool:
    """float64 keeps the difference, and no singularity, extreme input or constant held in float32 can be why."""
    floats = seen.pair.trial.floats.values()
    is_extreme = max(largest(floats), 1 / smallest(floats)) > EXTREME
    if not seen.float64_keeps or seen.is_singular:
        return False
    if is_extreme and seen.moderation and not seen.is_at_a_point:
        return False
    return not (seen.pair.tolerance.eps and seen.cancels_against_one(EPS32 / MARGIN))


def _differ_only_in_split(seen: Observations) -> bool:
    """Where a forward reads one triangle of a matrix, only the symmetric part of its gradient is defined."""
    pair = seen.pair
    if all(unread_triangle(pair.trial, side, pair.key.input) is None for side in (0, 1)):
        return False
    a, b = (gradient + adjoint(gradient) for gradient in map(dtypes.widen, pair.results))
    return bool(np.abs(a - b).max() <= pair.gap.max() * VANISHES / GROSS)


def dtype_kernel(seen: Observations) -> Evidence:
    """A recorded side has no float64 kernel to show for itself."""
    pair, is_float = seen.pair, bool(seen.pair.tolerance.eps)
    if pair.trial.recorded or seen.nondeterministic_side is not None:
        return None
    if not seen.float64_cures:
        return _only_float64(seen)
    if seen.resizing_cures(do.moderate_others):  # the call isn't ordinary, whatever its floating inputs are
        return None
    if seen.factor is not None:
        how = say("the results keep a fixed ratio when the inputs change")
    elif not seen.cures(do.redraw, 1, True) and (seen.is_smooth or not (seen.is_finite and is_float)):
        how = say("nearby inputs have the same error, and ordinary inputs have it too")
    elif not seen.moderation and seen.is_at_a_point and not seen.changes_sign:
        how = say("the error occurs only at these exact values, and the smallest change removes it")
    elif is_float and seen.is_finite and _is_beyond_any_rounding(seen):
        how = say("no digit is correct on these or nearby inputs, although no input or result is extreme")
    else:
        return None
    text = "Only the {dtype} kernel is wrong. In float64 the sides agree, and this is not rounding: {how}."
    return seen.support(text, how=how, dtype=pair.coarsest)


def _is_beyond_any_rounding(seen: Observations) -> bool:
    pair = seen.pair
    numbers = [*pair.trial.floats.values(), *(values[seen.mask] for values in pair.values)]
    if not SMALL < smallest(numbers) <= largest(numbers) < 1 / SMALL:
        return False
    is_gross = (pair.relative_gap(pair.values) > 1) & (pair.predicted_noise < VANISHES * pair.gap)
    return seen.most(is_gross) and seen.is_smooth


def _only_float64(seen: Observations) -> Evidence:
    if (side := seen.side_wrong_only_in_float64) is None:
        return None
    text = "Only the float64 kernel of {side} is wrong: on the same inputs, both sides in float32 and {other} in float64 agree."
    return seen.support(text, side) if seen.truth else seen.blame(side, text)

"""The sides compute different functions, or one's gradient isn't its function's."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import is_identical
from opdiff.judge import truth
from opdiff.judge.derivatives import adjoint, unread_triangle
from opdiff.judge.findings import SIDES, who_is_right
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import largest, magnitude, smallest
from opdiff.judge.thresholds import EPS32, EXTREME, GROSS, MARGIN, VANISHES
from opdiff.text.phrases import say


def forward_formula(seen: Observations) -> Evidence:
    pair = seen.pair
    if pair.key.is_gradient or seen.nondeterministic_side is not None:
        return None
    for side, name in enumerate(pair.trial.names) if pair.key.kind == "after" else ():
        if is_identical(pair.results[side], pair.trial.inputs[pair.key.input]):
            other = pair.trial.names[1 - side]
            return say(
                "{other} writes to this input, and {side} leaves it as it was.", side=name, other=other
            )
    if not pair.trial.floats and seen.most(
        pair.gap > GROSS * magnitude(*pair.values) * bool(pair.tolerance.eps)
    ):
        return say("The inputs are exact, and the results differ by more than any rounding.")
    if not _is_not_rounding(seen):
        return None
    if pair.can_widen:
        return say("The results differ in float64 too, so it isn't rounding.")
    return say("The inputs are float64, and the results differ by far more than its rounding.")


def gradient_formula(seen: Observations) -> Evidence:
    """A gradient is checked against its own side's forward, never against the other side's."""
    pair, names = seen.pair, seen.pair.trial.names
    if not pair.key.is_gradient or not (_is_not_rounding(seen) or seen.nondeterministic_side is not None):
        return None
    consistent = [seen.matches_own_forward(side) for side in (0, 1)]
    if False not in consistent and _differ_only_in_split(seen):
        evidence = say(
            "The gradients have the same symmetric part. They differ only in how it is split between the two triangles."
        )
        return Support(evidence, "both" if all(consistent) else "undecided")
    known = seen.truth if seen.is_beyond_forward else None
    if known and (right := truth.weigh(pair, known, seen.before)) != "undecided":
        consistent = [own if own is not None else SIDES[side] == right for side, own in enumerate(consistent)]
    if False not in consistent:
        return None
    wrong = [side for side in (0, 1) if consistent[side] is False]
    evidence = say(
        "The gradient of {side} is not the derivative of its output.",
        side=" / ".join(names[i] for i in wrong),
    )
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
    is_reliable = known is not None and known.is_reliable
    right = who_is_right(
        [bool(x) for x in consistent], "neither" if len(wrong) == 2 and is_reliable else "undecided"
    )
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

"""The sides compute different functions, or one's gradient isn't its function's."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise, truth
from opdiff.judge.causes.claim import Claim, ordinary
from opdiff.judge.compare import distance
from opdiff.judge.derivatives import adjoint, is_hermitian
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import SIDES
from opdiff.judge.truth import Opinion
from opdiff.phrases import say


def unrepeatable(dispute: Dispute, mask: Array) -> Claim | None:
    """Memory that a kernel never set seems cured by any change, so it must be ruled out first."""
    dispute.again(dispute.trial.changed(ordinary))  # leaves other values behind
    if (again := dispute.again({})) is None:
        return None
    for side, name in enumerate(dispute.trial.names):
        if (distance(again[side], dispute.values[side]) > dispute.limit * dispute.floor)[mask].any():
            evidence = say(
                "On the same inputs, {side} gives other values each time: they are unset memory, or random.",
                side=name,
            )
            known = truth.weigh(dispute, found) if (found := truth.from_forward(dispute, mask)) else Opinion()
            return Claim(
                "unexplained" if known.right == "undecided" else "gradient-formula", mask, (evidence,), known
            )
    return None


def layout(dispute: Dispute, mask: Array) -> Claim | None:
    """A kernel that misreads strides. Runs in float64 are contiguous, and so would seem to cure it."""
    if not dispute.trial.is_strided:
        return None
    mask = mask & (dispute.gap > 2.0**-8 * noise.magnitude(*dispute.values))  # or it is the order of a sum
    if not (mask := mask & dispute.agree(dispute.again({}, contiguous=True))).any():
        return None
    evidence = say("With the same values in contiguous tensors, the sides agree: the layout decides.")
    return Claim("gradient-formula" if dispute.input_name else "forward-formula", mask, (evidence,))


def forward_formula(dispute: Dispute, mask: Array) -> Claim | None:
    if dispute.input_name:
        return None
    if dispute.wide is None:
        if dispute.trial.floats or not (dispute.gap > noise.magnitude(*dispute.values) / 16)[mask].all():
            return None
        evidence = say("The inputs are exact, and the outputs have not one digit in common.")
    elif not dtypes.is_inexact(dispute.dtype):
        if _agree_in_float64(dispute, mask):
            evidence = say(
                "With the inputs in float64 the sides agree: rounding tips a comparison or a conversion."
            )
            return Claim("precision-loss", mask, (evidence,), Opinion())
        evidence = say("The results are exact, and differ.")
    elif dispute.is_narrow:
        evidence = say("The outputs differ in float64 too, so it isn't rounding.")
    else:
        evidence = say("The outputs are float64, and differ by far more than its rounding.")
    return Claim("forward-formula", mask, (evidence,))


def gradient_formula(dispute: Dispute, mask: Array) -> Claim | None:
    if not dispute.input_name:
        return None
    known = truth.opinion(dispute, mask)
    if known.right == "undecided":
        return None
    may_read_a_triangle = known.right == "neither" or is_hermitian(dispute.trial.floats[dispute.input_name])
    if may_read_a_triangle and _agree_on_symmetric_part(dispute):
        evidence = say(
            "The gradients have the same symmetric part: the sides only share it out differently between the two triangles."
        )
        return Claim("gradient-formula", mask, (evidence,), Opinion("undecided", known.evidence))
    wrong = [name for name, side in zip(dispute.trial.names, SIDES, strict=True) if side != known.right]
    evidence = say("The gradient of {side} is not the derivative of the output.", side=" / ".join(wrong))
    return Claim("gradient-formula", mask, (evidence,), known)


def _agree_on_symmetric_part(dispute: Dispute) -> bool:
    """A function of a symmetric matrix may read one triangle, so its derivative by one element is moot."""
    if len(dispute.shape) < 2 or not dispute.shape[-1] == dispute.shape[-2] > 1:
        return False
    a, b = (gradient + adjoint(gradient) for gradient in dispute.values)
    return bool(np.abs(a - b).max() <= dispute.gap.max() / 100)


def _agree_in_float64(dispute: Dispute, mask: Array) -> bool:
    if not any(dtypes.eps(x.dtype) > 1e-10 for x in dispute.trial.inputs.values()):
        return False
    return bool(dispute.agree(dispute.pair(dispute.trial.wide))[mask].all())

"""The last resorts: the sides compute different functions, or one's gradient isn't its function's."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.causes.claim import Claim
from opdiff.judge.dispute import Dispute
from opdiff.judge.truth import Opinion
from opdiff.phrases import say


def forward_formula(dispute: Dispute, mask: Array) -> Claim | None:
    if dispute.input_name or dispute.wide is None:
        return None
    if not dtypes.is_inexact(dispute.dtype):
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
    if _agree_on_symmetric_part(dispute):
        evidence = say(
            "The input is symmetric, and the gradients have the same symmetric part: the sides only share it out differently between the two triangles."
        )
        return Claim("gradient-formula", mask, (evidence,), Opinion("undecided", known.evidence))
    evidence = say("The gradient of a side is not the derivative of the output.")
    return Claim("gradient-formula", mask, (evidence,), known)


def is_symmetric(x: Array) -> bool:
    return x.ndim >= 2 and x.shape[-1] == x.shape[-2] > 1 and np.array_equal(x, _adjoint(x))


def _adjoint(x: Array) -> Array:
    return np.swapaxes(x, -1, -2).conj()


def _agree_on_symmetric_part(dispute: Dispute) -> bool:
    """A function of a symmetric matrix may read one triangle, so its derivative by one element is moot."""
    assert dispute.input_name
    if not is_symmetric(dispute.trial.floats[dispute.input_name]):
        return False
    a, b = (gradient + _adjoint(gradient) for gradient in dispute.values)
    return bool(np.abs(a - b).max() <= 1e-3 * np.abs(b).max())


def _agree_in_float64(dispute: Dispute, mask: Array) -> bool:
    if not any(dtypes.eps(x.dtype) > 1e-10 for x in dispute.trial.inputs.values()):
        return False
    return bool(dispute.agree(dispute.pair(dispute.trial.wide))[mask].all())

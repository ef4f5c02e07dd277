"""Lost digits: cancellation, a narrow accumulator, a constant or an integer held in a narrower type."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise, truth
from opdiff.judge.causes.claim import Claim, lifted, ordinary
from opdiff.judge.compare import distance, same_bits
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import SIDES
from opdiff.phrases import say

_EPS32, _EPS64 = 2.0**-23, 2.0**-52


def cured_by_float64(dispute: Dispute, mask: Array) -> Claim | None:
    if not (mask := mask & dispute.agree_when_wide).any():
        return None
    evidence = say(
        "In float64 the sides agree, so they compute the same function, and digits are lost in {dtype}.",
        dtype=dispute.dtype,
    )
    return Claim("precision-loss", mask, (evidence,))


def cancellation(dispute: Dispute, mask: Array) -> Claim | None:
    """Even float64 can't hold 1 + 1e-20: the error is one rounding of an ordinary number, on a tiny result."""
    trial = dispute.trial
    if dispute.wide is None or not dtypes.is_inexact(dispute.dtype):
        return None
    scale = noise.largest(trial.upstream.values()) if dispute.input_name else 1.0
    mask = mask & (distance(*dispute.wide) <= 64 * _EPS64 * scale)
    smaller = noise.magnitude(*dispute.wide)  # what cancellation leaves is 0, or some multiple of eps
    mask = mask & ((smaller == 0) | (smaller >= _EPS64 * scale / 2**12))
    if mask.any() and (moved := dispute.again(trial.changed(lambda x: x * (1 - 1 / 16)), wide=True)):
        follows = ~same_bits(moved[0], dispute.wide[0]) | ~same_bits(moved[1], dispute.wide[1])
        mask = mask & (follows | (smaller > 0) | (dispute.gap >= _EPS64 * scale / 2**12))  # or it is a floor
    mask = mask & (dispute.wide[0].real * np.sign(dispute.wide[1].real) >= 0)
    if not mask.any() or not dispute.cured_by(trial.changed(ordinary))[mask].all():
        return None
    evidence = say(
        "The results are tiny, and differ by no more than the rounding of a number near 1. "
        "On ordinary inputs the sides agree."
    )
    return Claim("precision-loss", mask, (evidence,))


def underflow(dispute: Dispute, mask: Array) -> Claim | None:
    """Inputs so small that no wider type is left to try."""
    trial = dispute.trial
    raised = trial.changed(lambda x: np.where((np.abs(x) < noise.UNDERFLOWS) & (x != 0), lifted(x), x))
    if not dtypes.is_inexact(dispute.dtype) or not (mask := mask & dispute.cured_by(raised)).any():
        return None
    evidence = say(
        "Some inputs are so small that their squares underflow even float64. With those raised, the sides agree."
    )
    return Claim("precision-loss", mask, (evidence,))


def narrow_scalar(dispute: Dispute, mask: Array) -> Claim | None:
    """A float64 result whose scalar arguments went through float32."""
    if dispute.is_narrow or not dtypes.is_inexact(dispute.dtype):
        return None
    rounded = dispute.again({}, scalars=lambda v: float(np.float32(v)) if isinstance(v, float) else v)
    if rounded is None or not dispute.agree(rounded)[mask].all():
        return None
    unmoved = [bool(same_bits(rounded[i], dispute.values[i])[mask].all()) for i in (0, 1)]
    if unmoved[0] == unmoved[1]:
        return None
    evidence = say(
        "With the scalar arguments rounded to float32, the sides agree, and the result of {side} "
        "doesn't change at all: it holds them in float32.",
        side=dispute.trial.names[unmoved.index(True)],
    )
    known = replace(truth.opinion(dispute, mask), right=SIDES[unmoved.index(False)])
    return Claim("precision-loss", mask, (evidence,), known)


def float32_accuracy(dispute: Dispute, mask: Array) -> Claim | None:
    """A float64 result that is only as good as a float32 one."""
    if dispute.is_narrow or not dtypes.is_inexact(dispute.dtype):
        return None
    error = (dispute.gap / dispute.floor)[mask].max() * _EPS64
    if not error <= 64 * _EPS32:
        return None
    evidence = say(
        "The results are float64, but agree only as far as float32 would: to {error} of their size.",
        error=f"{error:.1g}",
    )
    return Claim("precision-loss", mask, (evidence,))


def integer_through_float(dispute: Dispute, mask: Array) -> Claim | None:
    if dtypes.is_inexact(dispute.dtype):
        return None
    sizes = noise.magnitude(*dispute.values)
    for dtype, eps in (("float64", _EPS64), ("float32", _EPS32)):
        fits = [dtypes.cast(values, dtype).astype(values.dtype) == values for values in dispute.values]
        if (found := mask & (dispute.gap <= 4 * eps * sizes) & (fits[0] | fits[1])).any():
            evidence = say(
                "The integers are too large for {dtype}, differ only in the digits that it drops, "
                "and one side's is exactly a value of {dtype}.",
                dtype=dtype,
            )
            return Claim("precision-loss", found, (evidence,))
    return None

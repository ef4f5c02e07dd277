"""What losses and softmaxes share: reductions, and recipes for probabilities and labels."""

from __future__ import annotations

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.inputs import Draw, Within
from opdiff.ops.late import Tensor


def reduced(loss: Tensor, reduction: str | None) -> Tensor:
    """Reduce a tensor or an array of losses."""
    if reduction not in ("mean", "sum", "none", None):
        raise NoTwin(f"there is no reduction {reduction!r}")
    return loss.mean() if reduction == "mean" else loss.sum() if reduction == "sum" else loss


def np_log_softmax(x: Array, axis: int) -> Array:
    """Accurate also where one class dominates, since the largest term never enters the sum."""
    shifted = x - x.max(axis, keepdims=True)
    others = np.exp(shifted)
    np.put_along_axis(others, x.argmax(axis, keepdims=True), 0, axis)
    return shifted - np.log1p(others.sum(axis, keepdims=True))


Probability = Within(0, 1)
Weight = Within(0.25, 2)


def distribution(draw: Draw, axis: int = -1) -> Array:
    """Probabilities that sum to 1 along an axis."""
    values = draw.rng.uniform(0.05, 1, draw.shape)
    return values / values.sum(axis, keepdims=True) if -values.ndim <= axis < values.ndim else values


def signs(draw: Draw) -> Array:
    """Labels that are 1 or -1."""
    return draw.plant(np.array(draw.rng.choice([-1, 1], draw.shape)), [1, -1])

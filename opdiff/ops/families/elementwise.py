"""Functions of one element."""

from __future__ import annotations

from opdiff.ops.inputs import Between
from opdiff.ops.late import Tensor, mp, torch
from opdiff.ops.table import twin


@twin("paddle.reciprocal", exact=lambda x: 1 / x)
def reciprocal(x: Tensor) -> Tensor:
    return torch.reciprocal(x)


@twin("paddle.logit", x=Between(0, 1), exact=lambda x: mp.log(x / (1 - x)))
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    return torch.logit(x, eps)

"""Linear layers and distances between vectors."""

from __future__ import annotations

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.facts import Convention
from opdiff.ops.families.common.examples import tensors
from opdiff.ops.families.common.lanes import extended, rounded
from opdiff.ops.late import F, Tensor
from opdiff.ops.table import twin


@twin(
    "paddle.nn.functional.linear",
    definition=lambda x, weight, bias: x @ weight + (0 if bias is None else bias),
    example=tensors([2, 4], [4, 3], [3]),
)
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]):
        return F.linear(x, weight.T, bias)
    return x @ weight if bias is None else x @ weight + bias  # Paddle's also broadcasts


@twin("paddle.nn.functional.bilinear", example=tensors([2, 3], [2, 4], [5, 3, 4], [1, 5]))
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    return F.bilinear(x1, x2, weight, None if bias is None else bias.flatten())


def _has_small_norm(x1: Array, x2: Array, axis: int, eps: float) -> Array:
    return np.minimum(*(np.linalg.norm(x, axis=axis) for x in np.broadcast_arrays(x1, x2))) < eps


def _cosine(x1: Array, x2: Array, axis: int, eps: float) -> Array | None:
    if _has_small_norm(x1, x2, axis, eps).any():
        return None
    first, second = (extended(x) for x in np.broadcast_arrays(x1, x2))
    return rounded((first * second).sum(axis) / np.sqrt((first**2).sum(axis) * (second**2).sum(axis)))


_FLOORED_NORMS = Convention(
    "torch documents that it floors each norm at eps; Paddle promises only to avoid a division by zero.",
    ("hidden-constant", "forward-formula"),
    _has_small_norm,
)


@twin("paddle.nn.functional.cosine_similarity", definition=_cosine, conventions=(_FLOORED_NORMS,))
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    return F.cosine_similarity(x1, x2, axis, eps)


@twin(
    "paddle.nn.functional.pairwise_distance",
    definition=lambda x, y, p, epsilon, keepdim: np.linalg.norm(x - y + epsilon, p, -1, keepdim),
)
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return F.pairwise_distance(x, y, p, epsilon, keepdim)

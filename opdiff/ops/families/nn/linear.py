"""Linear layers and distances between vectors."""

from __future__ import annotations

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.facts import Convention
from opdiff.ops.families.common.lanes import extended, rounded
from opdiff.ops.families.common.rows import functional, tensors
from opdiff.ops.late import F, Tensor


@functional(
    definition=lambda x, weight, bias: x @ weight + (0 if bias is None else bias),
    example=tensors([2, 4], [4, 3], [3]),
)
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]):
        return F.linear(x, weight.T, bias)
    return x @ weight if bias is None else x @ weight + bias  # Paddle's also broadcasts


@functional(
    definition=lambda x1, x2, weight, bias: (
        np.einsum("ni,oij,nj->no", x1, weight, x2) + (0 if bias is None else bias)
    ),
    example=tensors([2, 3], [2, 4], [5, 3, 4], [1, 5]),
)
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    return F.bilinear(x1, x2, weight, None if bias is None else bias.flatten())


def _has_small_norm(x1: Array, x2: Array, axis: int, eps: float) -> Array:
    return np.minimum(*(np.linalg.norm(x, axis=axis) for x in np.broadcast_arrays(x1, x2))) < eps


def _floored(x1: Array, x2: Array, axis: int, each: float = 0, both: float = 0) -> Array:
    """The cosine, with a floor under each norm and one under their product."""
    first, second = (extended(x) for x in np.broadcast_arrays(x1, x2))
    a, b = (np.maximum(np.sqrt((x**2).sum(axis)), each) for x in (first, second))
    return rounded((first * second).sum(axis) / np.maximum(a * b, both))


def _cosine(x1: Array, x2: Array, axis: int, eps: float) -> Array | None:
    return None if _has_small_norm(x1, x2, axis, eps).any() else _floored(x1, x2, axis)


_FLOORED_NORMS = Convention(
    "torch documents that it floors each norm at eps; Paddle promises only to avoid a division by zero.",
    ("hidden-constant", "forward-formula"),
    _has_small_norm,
    {
        "paddle": lambda x1, x2, axis, eps: _floored(x1, x2, axis, both=eps),
        "torch": lambda x1, x2, axis, eps: _floored(x1, x2, axis, each=eps),
    },
)


@functional(definition=_cosine, conventions=(_FLOORED_NORMS,))
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    return F.cosine_similarity(x1, x2, axis, eps)


@functional(definition=lambda x, y, p, epsilon, keepdim: np.linalg.norm(x - y + epsilon, p, -1, keepdim))
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return F.pairwise_distance(x, y, p, epsilon, keepdim)

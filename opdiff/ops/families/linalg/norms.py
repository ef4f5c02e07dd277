"""Norms and distances."""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_axes, as_dtype, as_ints
from opdiff.ops.facts import Convention
from opdiff.ops.families.common.lanes import extended, has_plain_axes, numpy_axes, rounded
from opdiff.ops.families.common.operands import is_plain_float
from opdiff.ops.families.common.rows import definition_of, entry, linalg
from opdiff.ops.families.linalg._matrices import MATRIX_ORDERS
from opdiff.ops.late import Tensor, torch


def _vector_norm(x: Array, p: float, axis: Any = None, keepdim: bool = False) -> Array:
    size, axes = abs(extended(x)), numpy_axes(axis, x)
    if p == 0:
        return rounded(np.sum(size != 0, axes, float, keepdims=keepdim))
    if np.isinf(p):
        extreme = size.max(axes, keepdims=keepdim, initial=0) if p > 0 else size.min(axes, keepdims=keepdim)
        return rounded(extreme)
    return rounded(np.sum(size**p, axes, keepdims=keepdim) ** (1 / np.longdouble(p)))


def _matrix_norm(x: Array, p: Any, axis: Any, keepdim: bool) -> Array:
    return _vector_norm(x, 2, axis, keepdim) if p == "fro" else np.linalg.norm(x, p, tuple(axis), keepdim)


def _is_of_matrix(p: Any, axis: Any) -> bool:
    """Two axes make a matrix. Without any, only the nuclear norm is not that of the flattened tensor."""
    return p == "nuc" or (p is not None and isinstance(axis, list | tuple) and len(axis) == 2)


def _norm(x: Array, p: Any, axis: Any, keepdim: bool) -> Array:
    if _is_of_matrix(p, axis):
        return _matrix_norm(x, p, range(x.ndim) if axis is None else axis, keepdim)
    return _vector_norm(x, 2 if p in (None, "fro") else p, axis, keepdim)


def _is_plain(x: Array, axis: Any, keepdim: Any) -> bool:
    return is_plain_float(x) and x.ndim > 0 and has_plain_axes(x, axis, keepdim) and np.size(axis) > 0


def _has_vector_norm(x: Array, p: Any, axis: Any, keepdim: Any, dtype: Any) -> bool:
    return _is_plain(x, axis, keepdim) and type(p) in (int, float) and dtype is None


def _has_matrix_norm(x: Array, p: Any, axis: Any, keepdim: Any) -> bool:
    return _is_plain(x, axis, keepdim) and np.size(axis) == 2 and np.isscalar(p) and p in MATRIX_ORDERS


def _has_norm(x: Array, p: Any, axis: Any, keepdim: Any, dtype: Any) -> bool:
    p = 2 if p is None else p
    is_vector = _has_vector_norm(x, p, axis, keepdim, dtype) and np.size(axis) == 1
    return is_vector or (_has_matrix_norm(x, p, axis, keepdim) and dtype is None)


@linalg(definition=_vector_norm, documented=_has_vector_norm)
def vector_norm(
    x: Tensor, p: float = 2.0, axis: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    dim = None if axis is None else as_ints(axis)
    return torch.linalg.vector_norm(x.to(as_dtype(dtype, x.dtype)), p, dim, keepdim)


@linalg(definition=_matrix_norm, documented=_has_matrix_norm)
def matrix_norm(x: Tensor, p: Any = "fro", axis: Any = (-2, -1), keepdim: bool = False) -> Tensor:
    return torch.linalg.matrix_norm(x, p, as_ints(axis), keepdim)


@entry("linalg.norm norm", definition=_norm, documented=_has_norm)
def norm(x: Tensor, p: Any = None, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = x.to(as_dtype(dtype, x.dtype))
    if _is_of_matrix(p, axis):
        return torch.linalg.matrix_norm(x, p, as_axes(axis, x), keepdim)
    return vector_norm(x, 2 if p in (None, "fro") else p, axis, keepdim)


@entry(definition=lambda x, y, p: _vector_norm(x - y, p))
def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    return torch.dist(x, y, p)


@definition_of("cdist")
def _distances(
    x: Array, y: Array, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Array | None:
    if x.size * y.shape[-2] > 1 << 24:  # the differences would take too much memory
        return None
    return _vector_norm(x[..., :, None, :] - y[..., None, :, :], p, -1)


@definition_of("pdist nn.functional.pdist", example='Tensor([4, 3],"float32")')
def _pairwise(x: Array, p: float = 2.0) -> Array | None:
    square = _distances(x, x, p)
    return None if square is None else square[np.triu_indices(len(x), 1)]


@definition_of("renorm", example='Tensor([4, 3],"float32"), 2.0, 0, 1.5')
def _renormed(x: Array, p: float, axis: int, max_norm: float) -> Array:
    norms = _vector_norm(x[None], p, [i for i in range(x.ndim + 1) if i != axis % x.ndim + 1], True)[0]
    return np.where(norms > max_norm, x * (max_norm / norms), x)


def _has_small_norm(x1: Array, x2: Array, axis: int, eps: float) -> Array:
    return np.minimum(*(np.linalg.norm(x, axis=axis) for x in np.broadcast_arrays(x1, x2))) < eps


def _floored(x1: Array, x2: Array, axis: int, each: float = 0, both: float = 0) -> Array:
    """The cosine, with a floor under each norm and one under their product."""
    first, second = (extended(x) for x in np.broadcast_arrays(x1, x2))
    a, b = (np.maximum(np.sqrt((x**2).sum(axis)), each) for x in (first, second))
    return rounded((first * second).sum(axis) / np.maximum(a * b, both))


_FLOORED_NORMS = Convention(
    "torch documents that it floors each norm at eps; Paddle promises only to avoid a division by zero.",
    ("hidden-constant", "forward-formula"),
    _has_small_norm,
    {
        "paddle": lambda x1, x2, axis, eps: _floored(x1, x2, axis, both=eps),
        "torch": lambda x1, x2, axis, eps: _floored(x1, x2, axis, each=eps),
    },
)


@definition_of("nn.functional.cosine_similarity", conventions=(_FLOORED_NORMS,))
def _cosine(x1: Array, x2: Array, axis: int = 1, eps: float = 1e-8) -> Array | None:
    return None if _has_small_norm(x1, x2, axis, eps).any() else _floored(x1, x2, axis)


@definition_of("nn.functional.pairwise_distance")
def _distance(x: Array, y: Array, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False) -> Array:
    return np.linalg.norm(x - y + epsilon, p, -1, keepdim)

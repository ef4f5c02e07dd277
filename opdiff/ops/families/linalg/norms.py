"""Norms and distances."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_axes, as_dtype, as_ints
from opdiff.ops.families.common.lanes import extended, has_plain_axes, numpy_axes, rounded
from opdiff.ops.families.common.operands import is_plain_float
from opdiff.ops.families.common.rows import entry, linalg
from opdiff.ops.families.linalg._matrices import MATRIX_ORDERS
from opdiff.ops.late import Tensor, torch


def _vector_norm(x: Array, p: float, axis: Any = None, keepdim: bool = False) -> Array:
    size, axes = abs(extended(x)), numpy_axes(axis, x)
    if p == 0:
        return rounded(np.sum(size != 0, axes, float, keepdims=keepdim))
    if np.isinf(p):
        return rounded(
            size.max(axes, keepdims=keepdim, initial=0) if p > 0 else size.min(axes, keepdims=keepdim)
        )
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


def _distances(x: Array, y: Array, p: float) -> Array | None:
    if x.size * y.shape[-2] > 1 << 24:  # the differences would take too much memory
        return None
    return _vector_norm(x[..., :, None, :] - y[..., None, :, :], p, -1)


@entry(definition=_distances)
def cdist(
    x: Tensor, y: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    return torch.cdist(x, y, p, compute_mode)


def _pairwise(x: Array, p: float) -> Array | None:
    square = _distances(x, x, p)
    return None if square is None else square[np.triu_indices(len(x), 1)]


@entry("pdist nn.functional.pdist", definition=_pairwise, example='Tensor([4, 3],"float32")')
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    return torch.pdist(x, p)


def _renormed(x: Array, p: float, axis: int, max_norm: float) -> Array:
    norms = _vector_norm(x[None], p, [i for i in range(x.ndim + 1) if i != axis % x.ndim + 1], True)[0]
    return np.where(norms > max_norm, x * (max_norm / norms), x)


@entry(definition=_renormed, example='Tensor([4, 3],"float32"), 2.0, 0, 1.5')
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    return torch.renorm(x, p, axis, max_norm)

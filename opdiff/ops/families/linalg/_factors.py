"""Equivalences for matrix factorisations, whose vectors are free in sign, phase, order or basis.

A factor's canonical form is the list of the conditions that define it, each as one plus its relative
residual: valid factors all give ones, and rounding shows as rounding of one, not as noise around zero.

Outputs that agree are not looked at again, so a condition that ties two of them goes with both.

Each upstream is the gradient of a loss that is the same for all valid factors.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.linalg._matrices import adjoint


def _conditions(*residuals: Array) -> Array:
    return 1 + np.concatenate([residual.ravel() for residual in residuals])


def _relative(residual: Array, x: Array) -> Array:
    """In units of a bound on each matrix's norm, which is what a factorisation's error grows with."""
    size = np.hypot.reduce(abs(x), (-2, -1), keepdims=True, initial=0)
    return residual / np.where(size > 0, size, 1)


def _not_orthonormal(columns: Array) -> Array:
    return adjoint(columns) @ columns - np.eye(columns.shape[-1])


def _weights(values: Array) -> Array:
    """A weight for each vector. Equal values get equal weights, since their vectors may be mixed."""
    return _relative(values[..., None, :], values[..., None, :])


def _svd(x: Array, outputs: list[Array]) -> list[Array]:
    u, s, vh = outputs
    k = s.shape[-1]
    residual = _relative(u[..., :k] * s[..., None, :] @ vh[..., :k, :] - x, x)
    return [
        _conditions(_not_orthonormal(u), residual),
        s,
        _conditions(_not_orthonormal(adjoint(vh)), residual),
    ]


def _svd_upstream(outputs: list[Array], seeded: list[Array]) -> list[Array]:
    """Of <G, U diag(weights) Vh>, beside the usual gradient for the singular values."""
    u, s, vh = outputs
    k, weights = s.shape[-1], _weights(s)
    left, right = seeded[0][..., :k], seeded[2][..., :k, :]  # G is their product
    for_u, for_vh = np.zeros_like(u), np.zeros_like(vh)
    for_u[..., :k] = left @ (right @ adjoint(vh[..., :k, :])) * weights
    for_vh[..., :k, :] = adjoint(u[..., :k] * weights) @ left @ right
    return [for_u, seeded[1], for_vh]


SVD = Equivalence("the signs, or the basis, of the singular vectors", _svd, _svd_upstream)


def _not_eigenpairs(x: Array, values: Array, vectors: Array) -> Array:
    return _relative(x @ vectors - vectors * values[..., None, :], x)


def _for_eigenvectors(values: Array, vectors: Array, g: Array) -> Array:
    """Of <G, V diag(weights) V^H>."""
    return (g + adjoint(g)) @ vectors * _weights(values.real)


def _eigh(x: Array, UPLO: str, outputs: list[Array]) -> list[Array]:
    values, vectors = outputs
    read = np.tril(x, -1) if UPLO == "L" else np.triu(x, 1)
    x = read + adjoint(read) + np.where(np.eye(x.shape[-1], dtype=bool), x.real, 0)
    return [values, _conditions(_not_orthonormal(vectors), _not_eigenpairs(x, values, vectors))]


EIGH = Equivalence(
    "the signs, or the basis, of the eigenvectors",
    _eigh,
    lambda outputs, seeded: [seeded[0], _for_eigenvectors(outputs[0], outputs[1], seeded[1])],
)


def _spectral_order(values: Array) -> Array:
    """Along a slanted line: by real part alone, rounding would decide the order of a conjugate pair."""
    return np.argsort(values.real + values.imag / np.e)


def _eig(x: Array, outputs: list[Array]) -> list[Array]:
    values, order = outputs[0], _spectral_order(outputs[0])
    if len(outputs) == 1:
        return [np.take_along_axis(values, order, -1)]
    residual = _not_eigenpairs(x, values, outputs[1])
    paired = values * (1 + abs(residual).max(-2, initial=0))
    return [
        np.take_along_axis(paired, order, -1),
        _conditions(np.linalg.norm(outputs[1], axis=-2) - 1, residual),
    ]


def _eig_upstream(outputs: list[Array], seeded: list[Array]) -> list[Array]:
    by_rank = np.take_along_axis(seeded[0], np.argsort(_spectral_order(outputs[0])), -1)
    return [by_rank] if len(outputs) == 1 else [by_rank, _for_eigenvectors(outputs[0], outputs[1], seeded[1])]


EIG = Equivalence("the order of the eigenvalues, or the phases of their vectors", _eig, _eig_upstream)


def _qr(x: Array, outputs: list[Array]) -> list[Array]:
    *q, r = outputs
    below = _relative(np.tril(r, -1), x)
    if not q:
        r, x = _relative(r, x), _relative(x, x)
        return [_conditions(below, adjoint(r) @ r - adjoint(x) @ x)]
    residual = _relative(q[0] @ r - x, x)
    return [_conditions(_not_orthonormal(q[0]), residual), _conditions(below, residual)]


def _qr_upstream(outputs: list[Array], seeded: list[Array]) -> list[Array]:
    """The usual gradient, for the factors with a positive diagonal. Columns that complete Q get none."""
    r = outputs[-1]
    signs = np.zeros(r.shape[:-1])
    signs[..., : min(r.shape[-2:])] = np.sign(np.diagonal(r, 0, -2, -1).real)
    return [*(g * signs[..., None, :] for g in seeded[:-1]), seeded[-1] * signs[..., None]]


QR = Equivalence("the signs of the rows of R and the columns of Q", _qr, _qr_upstream)


def _unpacked(packed: Array) -> tuple[Array, Array]:
    m, n = packed.shape[-2:]
    k = min(m, n)
    return np.tril(packed[..., :k], -1) + np.eye(m, k), np.triu(packed[..., :k, :])


def _swapped(x: Array, pivots: Array) -> Array:
    """The rows of `x` in the order that the pivots give them."""
    x = x.copy()
    for *batch, row in np.ndindex(pivots.shape):
        other = (pivots[(*batch, row)] - 1) % x.shape[-2]
        x[(*batch, [row, other])] = x[(*batch, [other, row])]
    return x


def _lu(x: Array, outputs: list[Array]) -> list[Array]:
    packed, pivots, *infos = outputs
    lower, upper = _unpacked(packed)
    largest = np.sqrt(2) if np.iscomplexobj(x) else 1  # LAPACK picks complex pivots by |re| + |im|
    poor_pivots = np.maximum(abs(lower) - largest, 0)
    out_of_range = (pivots < 1) | (pivots > x.shape[-2])
    residual = _relative(lower @ upper - _swapped(x, pivots), x)
    return [_conditions(residual, poor_pivots), _conditions(residual, out_of_range), *infos]


def _lu_upstream(outputs: list[Array], seeded: list[Any]) -> list[Any]:
    """Of <G, P L U>."""
    lower, upper = _unpacked(outputs[0])
    g, k = _swapped(seeded[0], outputs[1]), lower.shape[-1]
    packed = np.zeros_like(g)
    packed[..., :k] += np.tril(g @ adjoint(upper), -1)
    packed[..., :k, :] += np.triu(adjoint(lower) @ g)
    return [packed, *seeded[1:]]


LU = Equivalence("the choice among equally large pivots", _lu, _lu_upstream)

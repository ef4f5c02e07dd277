"""Factorisations of matrices, and the operators that take factors.

The vectors of a factorisation are free in sign, phase, order or basis, so each has an equivalence.
A factor's canonical form is the list of the conditions that define it, each as one plus its relative
residual: valid factors all give ones, and rounding shows as rounding of one, not as noise around zero.
Outputs that agree are not looked at again, so a condition that ties two of them goes with both.
Each upstream is the gradient of a loss that is the same for all valid factors.
"""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.common.rows import definition_of, direct, drawn_with, linalg, plain, tensors
from opdiff.ops.families.linalg import _matrices as matrices
from opdiff.ops.families.linalg._matrices import ON_SQUARE, ON_TALL, SQUARE, TALL, adjoint, well_conditioned
from opdiff.ops.inputs import Between, usually
from opdiff.ops.late import Tensor, torch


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
    left, right = (_conditions(_not_orthonormal(vectors), residual) for vectors in (u, adjoint(vh)))
    return [left, s, right]


def _svd_upstream(outputs: list[Array], seeded: list[Array]) -> list[Array]:
    """Of <G, U diag(weights) Vh>, beside the usual gradient for the singular values."""
    u, s, vh = outputs
    k, weights = s.shape[-1], _weights(s)
    left, right = seeded[0][..., :k], seeded[2][..., :k, :]  # G is their product
    for_u, for_vh = np.zeros_like(u), np.zeros_like(vh)
    for_u[..., :k] = left @ (right @ adjoint(vh[..., :k, :])) * weights
    for_vh[..., :k, :] = adjoint(u[..., :k] * weights) @ left @ right
    return [for_u, seeded[1], for_vh]


_SVD = Equivalence("the signs, or the basis, of the singular vectors", _svd, _svd_upstream)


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


_EIGH = Equivalence(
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
    lengths = np.linalg.norm(outputs[1], axis=-2)
    return [np.take_along_axis(paired, order, -1), _conditions(lengths - 1, residual)]


def _eig_upstream(outputs: list[Array], seeded: list[Array]) -> list[Array]:
    by_rank = np.take_along_axis(seeded[0], np.argsort(_spectral_order(outputs[0])), -1)
    return [by_rank] if len(outputs) == 1 else [by_rank, _for_eigenvectors(outputs[0], outputs[1], seeded[1])]


_EIG = Equivalence("the order of the eigenvalues, or the phases of their vectors", _eig, _eig_upstream)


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


_QR = Equivalence("the signs of the rows of R and the columns of Q", _qr, _qr_upstream)


def _unpacked(packed: Array) -> tuple[Array, Array]:
    m, n = packed.shape[-2:]
    k = min(m, n)
    return np.tril(packed[..., :k], -1) + np.eye(m, k), np.triu(packed[..., :k, :])


def _swapped(x: Array, pivots: Array) -> Array:
    """The rows of `x` in the order that the pivots give them."""
    x = x.copy()
    for *batch, k in np.ndindex(pivots.shape):
        other = (pivots[(*batch, k)] - 1) % x.shape[-2]
        x[(*batch, [k, other])] = x[(*batch, [other, k])]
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


_LU = Equivalence("the choice among equally large pivots", _lu, _lu_upstream)


# The entries

_ON_HERMITIAN: dict[str, Any] = {"x": matrices.hermitian, "example": SQUARE}
_LOW_RANK: dict[str, Any] = ON_TALL | {"random": True, "same_distribution": False, "example": f"{TALL}, q=2"}


direct("linalg.svdvals", lambda x: np.linalg.svd(x, compute_uv=False), **ON_TALL)
direct("linalg.eigvalsh eigvalsh", lambda x, UPLO="L": np.linalg.eigvalsh(x, UPLO), **_ON_HERMITIAN)
plain("linalg.eigh", lambda x, UPLO="L": ..., equivalence=_EIGH, **_ON_HERMITIAN)
plain("linalg.eig", lambda x: ..., equivalence=_EIG, **ON_SQUARE)
plain("linalg.eigvals", lambda x: ..., equivalence=_EIG, **ON_SQUARE)
plain("linalg.svd", lambda x, full_matrices=False: ..., equivalence=_SVD, **ON_TALL)
plain("linalg.pca_lowrank", lambda x, q=None, center=True, niter=2: ..., "pca_lowrank", **_LOW_RANK)


@linalg(**_LOW_RANK)
def svd_lowrank(x: Tensor, q: int | None = None, niter: int = 2, M: Tensor = None) -> Any:
    return torch.svd_lowrank(x, min(6, *x.shape[-2:]) if q is None else q, niter, M)


@linalg(x=matrices.independent_columns, equivalence=_QR, example=TALL)
def qr(x: Tensor, mode: str = "reduced") -> Any:
    q, r = torch.linalg.qr(x, mode)
    return r if mode == "r" else (q, r)


def _reflection(x: Array, tau: Array) -> Array:
    """The square product of the Householder reflectors that lie below the diagonal of `x`."""
    product = identity = np.eye(x.shape[-2])
    vectors = np.tril(x, -1) + np.eye(*x.shape[-2:])
    for k in range(tau.shape[-1]):
        vector = vectors[..., k, None]
        product = product @ (identity - tau[..., k, None, None] * vector @ adjoint(vector))
    return np.broadcast_to(product, (*x.shape[:-2], *identity.shape))


_REFLECTORS: dict[str, Any] = {"x": usually(well_conditioned), "tau": Between(0, 1)}


@definition_of("linalg.householder_product", example=f"{TALL}, {tensors([3])}", **_REFLECTORS)
def _householder_product(x: Array, tau: Array) -> dict[str, Array]:
    return {"out": _reflection(x, tau)[..., : x.shape[-1]], "after:x": x}


@definition_of("linalg.ormqr", "ormqr", example=f"{SQUARE}, {tensors([4])}, {TALL}", **_REFLECTORS)
def _ormqr(x: Array, tau: Array, y: Array, left: bool = True, transpose: bool = False) -> dict[str, Array]:
    q = adjoint(_reflection(x, tau)) if transpose else _reflection(x, tau)
    return {"out": q @ y if left else y @ q, "after:x": x}


@definition_of("linalg.cholesky cholesky", keywords="upper", x=matrices.positive_definite, example=SQUARE)
def _cholesky(x: Array, upper: bool = False) -> Array:
    return adjoint(np.linalg.cholesky(adjoint(x))) if upper else np.linalg.cholesky(x)


@linalg(x=matrices.independent_columns, equivalence=_LU, example=SQUARE)
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    packed, pivots, infos = torch.linalg.lu_factor_ex(x, pivot=pivot)
    return (packed, pivots, infos) if get_infos else (packed, pivots)


@linalg(example=f'{SQUARE}, Tensor([4],"int32")')
@drawn_with(y=lambda draw: matrices.row_swaps(draw, max((1, 1, *draw.specs["x"].shape)[-2], 1)))
def lu_unpack(x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True) -> Any:
    if not (unpack_ludata and unpack_pivots):
        raise NoTwin("Paddle leaves the factors that are not unpacked undefined")
    return torch.lu_unpack(x, y)

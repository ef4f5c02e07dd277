"""Factorisations of matrices, and the operators that take factors."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.families.common.recipes import usually
from opdiff.ops.families.common.rows import definition_of, direct, linalg, row, tensors
from opdiff.ops.families.linalg import _factors as factors
from opdiff.ops.families.linalg._matrices import (
    ON_SQUARE,
    ON_TALL,
    SQUARE,
    TALL,
    adjoint,
    hermitian,
    independent_columns,
    positive_definite,
    row_swaps,
    well_conditioned,
)
from opdiff.ops.inputs import Between
from opdiff.ops.late import Tensor, torch


@linalg(equivalence=factors.SVD, **ON_TALL)
def svd(x: Tensor, full_matrices: bool = False) -> Any:
    return torch.linalg.svd(x, full_matrices)


@linalg(x=well_conditioned, random=True, same_distribution=False, example=f"{TALL}, q=2")
def svd_lowrank(x: Tensor, q: int | None = None, niter: int = 2, M: Tensor = None) -> Any:
    return torch.svd_lowrank(x, min(6, *x.shape[-2:]) if q is None else q, niter, M)


@linalg(x=well_conditioned, random=True, same_distribution=False, example=f"{TALL}, q=2")
def pca_lowrank(x: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    return torch.pca_lowrank(x, q, center, niter)


_ON_HERMITIAN: dict[str, Any] = {"x": hermitian, "example": SQUARE}

direct("linalg.svdvals", lambda x: np.linalg.svd(x, compute_uv=False), **ON_TALL)
direct("linalg.eigvalsh eigvalsh", lambda x, UPLO="L": np.linalg.eigvalsh(x, UPLO), **_ON_HERMITIAN)
row("linalg.eigh", lambda x, UPLO="L": torch.linalg.eigh(x, UPLO), equivalence=factors.EIGH, **_ON_HERMITIAN)
row("linalg.eig", lambda x: torch.linalg.eig(x), equivalence=factors.EIG, **ON_SQUARE)
row("linalg.eigvals", lambda x: torch.linalg.eigvals(x), equivalence=factors.EIG, **ON_SQUARE)


@linalg(x=independent_columns, equivalence=factors.QR, example=TALL)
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
def _reflected(
    x: Array, tau: Array, y: Array, left: bool = True, transpose: bool = False
) -> dict[str, Array]:
    q = adjoint(_reflection(x, tau)) if transpose else _reflection(x, tau)
    return {"out": q @ y if left else y @ q, "after:x": x}


@definition_of("linalg.cholesky cholesky", keywords="upper", x=positive_definite, example=SQUARE)
def _cholesky(x: Array, upper: bool = False) -> Array:
    return adjoint(np.linalg.cholesky(adjoint(x))) if upper else np.linalg.cholesky(x)


@linalg(x=independent_columns, equivalence=factors.LU, example=SQUARE)
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    packed, pivots, infos = torch.linalg.lu_factor_ex(x, pivot=pivot)
    return (packed, pivots, infos) if get_infos else (packed, pivots)


@linalg(
    y=lambda draw: row_swaps(draw, max((1, 1, *draw.specs["x"].shape)[-2], 1)),
    example=f'{SQUARE}, Tensor([4],"int32")',
)
def lu_unpack(x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True) -> Any:
    if not (unpack_ludata and unpack_pivots):
        raise NoTwin("Paddle leaves the factors that are not unpacked undefined")
    return torch.lu_unpack(x, y)

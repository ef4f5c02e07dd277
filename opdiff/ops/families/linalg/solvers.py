"""Inverses, determinants, ranks and linear systems."""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.families.common.lanes import extended, rounded
from opdiff.ops.families.common.operands import is_plain_float, on_cpu
from opdiff.ops.families.common.rows import defined_as, definition_of, direct, drawn_with, entry, linalg
from opdiff.ops.families.linalg import _matrices as matrices
from opdiff.ops.families.linalg._matrices import MATRIX_ORDERS, SQUARE, TALL, adjoint, well_conditioned
from opdiff.ops.inputs import Draw, Within, usually
from opdiff.ops.late import Tensor, torch

_SYSTEM, _REVERSED = f"{SQUARE}, {TALL}", f"{TALL}, {SQUARE}"

direct("linalg.inv inverse", lambda x: np.linalg.inv(x), **matrices.ON_SQUARE)
direct("linalg.det", lambda x: np.linalg.det(x), x=usually(well_conditioned), example=SQUARE)


@linalg(x=well_conditioned, like=np.linalg.matrix_power, example=f"{SQUARE}, 3")
def matrix_power(x: Tensor, n: int) -> Tensor:
    return torch.linalg.matrix_power(x, n)


@linalg(definition=lambda x: np.stack(np.linalg.slogdet(x)), **matrices.ON_SQUARE)
def slogdet(x: Tensor) -> Tensor:
    return torch.stack(torch.linalg.slogdet(x))


@linalg(x=matrices.hermitian_if_said, rcond=Within(0, 1e-3), like=np.linalg.pinv, example=TALL)
def pinv(x: Tensor, rcond: Any = 1e-15, hermitian: bool = False) -> Tensor:
    return torch.linalg.pinv(x, rtol=rcond, hermitian=hermitian)


@definition_of("linalg.matrix_exp", x=usually(well_conditioned), example=SQUARE)
def _exponential(x: Array) -> Array | None:
    """Taylor's series of a small enough fraction of x, squared back."""
    halvings = int(np.log2(abs(x).sum(-1).max(initial=1))) + 3
    if halvings > 16:  # each squaring doubles the error
        return None
    total = eye = np.eye(x.shape[-1])
    for k in range(14, 0, -1):
        total = eye + extended(x) @ total / (k * 2.0**halvings)
    return rounded(np.linalg.matrix_power(total, 2**halvings))


def _has_condition(x: Array, p: Any) -> bool:
    """Any matrix has one by its singular values; the other norms need an inverse."""
    if not (is_plain_float(x) and x.ndim > 1 and np.isfinite(x).all() and p in (None, *MATRIX_ORDERS)):
        return False
    return p in (None, 2, -2) or (x.shape[-1] == x.shape[-2] and bool(np.all(np.linalg.cond(x) < 1e5)))


@linalg(documented=_has_condition, like=np.linalg.cond, **matrices.ON_SQUARE)
def cond(x: Tensor, p: Any = None) -> Tensor:
    return torch.linalg.cond(x, p)


def _deficient(draw: Draw) -> Array:
    """The last row and column are zero: any other loss of rank would be blurred by rounding."""
    x = matrices.hermitian_if_said(draw)
    if x.ndim > 1 and min(x.shape[-2:]) > 2:
        x[..., -1, :] = x[..., :, -1] = 0
    return x


def _rank(x: Array, tol: Any, hermitian: bool, atol: Any, rtol: Any) -> Array | None:
    """Only if no singular value is within float32's rounding of the limit. By default, zeros never count."""
    values = np.linalg.svd(x, compute_uv=False, hermitian=hermitian)
    given = [np.expand_dims(0 if t is None else t, -1) for t in (atol if tol is None else tol, rtol)]
    largest = values[..., :1]
    excess, blur = values - np.maximum(given[0], given[1] * largest), 1e-6 * max(x.shape[-2:]) * largest
    is_zero = (values <= 1e-16 * largest) & (tol is atol is rtol is None)
    return (excess > blur).sum(-1) if np.all((abs(excess) > blur) | is_zero) else None


@linalg(x=_deficient, tol=Within(0.1, 1.5), atol=Within(0.1, 1.5), rtol=Within(0.1, 0.7), example=TALL)
@defined_as(_rank)
def matrix_rank(
    x: Tensor, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None
) -> Tensor:
    if tol is not None:
        atol, rtol = tol, 0.0
    if torch.is_tensor(atol) or torch.is_tensor(rtol):  # then torch wants both to be
        atol, rtol = (None if t is None else torch.as_tensor(t, device=x.device) for t in (atol, rtol))
    return torch.linalg.matrix_rank(x, atol=atol, rtol=rtol, hermitian=hermitian)


@definition_of("linalg.solve", keywords="left", x=well_conditioned, example=_SYSTEM)
def _solution(x: Array, y: Array, left: bool = True) -> Array | None:
    if 1 < y.ndim < x.ndim or (y.ndim == 1 and not left):  # it may be a batch of vectors, or one matrix
        return None
    return np.linalg.solve(x, y) if left else adjoint(np.linalg.solve(adjoint(x), adjoint(y)))


def _triangular_solution(x: Array, y: Array, upper: bool, transpose: bool, unitriangular: bool) -> Array:
    x = np.triu(x) if upper else np.tril(x)
    x = np.where(np.eye(x.shape[-1], dtype=bool), 1, x) if unitriangular else x
    return np.linalg.solve(x.swapaxes(-1, -2) if transpose else x, y)


@linalg(definition=_triangular_solution, x=matrices.strong_diagonal, example=_SYSTEM)
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    x = x.mT if transpose else x
    return torch.linalg.solve_triangular(x, y, upper=upper != transpose, unitriangular=unitriangular)


@definition_of("linalg.cholesky_solve", "cholesky_solve", y=matrices.cholesky_factor, example=_REVERSED)
def _cholesky_solution(x: Array, y: Array, upper: bool = False) -> Array:
    lower = adjoint(np.triu(y)) if upper else np.tril(y)
    return np.linalg.solve(adjoint(lower), np.linalg.solve(lower, x))


@definition_of("linalg.cholesky_inverse", "cholesky_inverse", x=matrices.cholesky_factor, example=SQUARE)
def _cholesky_inverse(x: Array, upper: bool = False) -> Array | None:
    is_triangular = not (np.tril(x, -1) if upper else np.triu(x, 1)).any()
    return _cholesky_solution(np.eye(x.shape[-1]), x, upper) if is_triangular and x.ndim == 2 else None


def _lu_solved(b: Array, lu: Array, pivots: Array, trans: str) -> Array:
    x = (np.tril(lu, -1) + np.eye(lu.shape[-1])) @ np.triu(lu)
    for *batch, k in reversed(list(np.ndindex(lu.shape[:-1]))):
        rows = [k, np.broadcast_to(pivots, lu.shape[:-1])[(*batch, k)] - 1]
        x[tuple(batch)][rows] = x[tuple(batch)][rows[::-1]]
    return np.linalg.solve({"N": x, "T": x.swapaxes(-1, -2), "C": adjoint(x)}[trans], b)


@linalg(definition=_lu_solved, lu=matrices.strong_diagonal, example=f'{_REVERSED}, Tensor([4],"int32")')
@drawn_with(pivots=lambda draw: matrices.row_swaps(draw, draw.shape[-1] if draw.shape else 1))
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N") -> Tensor:
    lu = lu.conj() if trans == "T" else lu  # the adjoint of the conjugate is the transpose
    return torch.linalg.lu_solve(lu, pivots, b, adjoint=trans != "N")


@linalg(x=well_conditioned, example=f'{TALL}, {TALL}, driver="gelsd"')
def lstsq(x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None) -> Any:
    if driver not in (None, "gels"):  # CUDA has no other
        return on_cpu(torch.linalg.lstsq, x, y, rcond, driver=driver)
    return torch.linalg.lstsq(x, y, rcond, driver=driver)


@entry("_C_ops.lstsq", x=well_conditioned, forward_only=True, example=f'{TALL}, {TALL}, 1e-07, "gelsd"')
def lstsq_kernel(x: Tensor, y: Tensor, rcond: float, driver: str) -> Any:
    """It leaves out what its driver doesn't compute."""
    return lstsq(x, y, rcond, driver)[: {"gels": 2, "gelsy": 3}.get(driver, 4)]

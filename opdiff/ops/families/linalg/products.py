"""Products of vectors, matrices and tensors, and the linear layers."""

import re
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_ints
from opdiff.ops.families.common.operands import in_one_dtype, other_dtype
from opdiff.ops.families.common.rows import defined_as, definition_of, direct, entry, functional, row, tensors
from opdiff.ops.inputs import Draw
from opdiff.ops.late import F, Tensor, torch


def _sum_of_products(x: Array, y: Array, axis: int) -> Array:
    return np.multiply(x, y, dtype=np.result_type(x, y, np.int64)).sum(axis)


def _transposed(x: Tensor, wanted: bool) -> Tensor:
    """A vector is never transposed."""
    return x.swapaxes(-1, -2) if wanted and x.ndim > 1 else x


@entry("matmul linalg.matmul Tensor.__matmul__", example=tensors([3, 4], [4, 5]))
@defined_as(documented=lambda x, y: x.dtype == y.dtype and x.dtype.kind == "f" and bool(x.size and y.size))
@defined_as(lambda x, y, transpose_x, transpose_y: _transposed(x, transpose_x) @ _transposed(y, transpose_y))
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    if x.is_complex() or y.is_complex():
        x, y = in_one_dtype(x, y)
    return torch.matmul(_transposed(x, transpose_x), _transposed(y, transpose_y))


row("Tensor.__rmatmul__", lambda x, y: y @ x, definition=lambda x, y: y @ x, example=tensors([4, 5], [3, 4]))
direct("bmm", lambda x, y: x @ y, example=tensors([2, 3, 4], [2, 4, 5]))
direct("mv", lambda x, vec: x @ vec, example=tensors([3, 4], [4]))
direct("inner", lambda x, y: np.inner(x, y))
row("kron", lambda x, y: torch.kron(x.contiguous(), y.contiguous()), like=np.kron)
row("outer ger", lambda x, y: torch.outer(x.flatten(), y.flatten()), like=np.outer, example=tensors([3], [4]))
# Unlike torch.mm, Paddle's takes any rank.
direct("mm", lambda input, mat2: input @ mat2, "matmul", example=tensors([3, 4], [4, 5]))


@definition_of("addmm", keywords="beta alpha", example=tensors([3, 5], [3, 4], [4, 5]))
@definition_of("baddbmm", keywords="beta alpha", example=tensors([2, 3, 5], [2, 3, 4], [2, 4, 5]))
def _scaled_sum(input: Array, x: Array, y: Array, beta: float = 1.0, alpha: float = 1.0) -> Array | None:
    """A factor of zero may or may not hide a NaN, so that case has no definition."""
    return beta * input + alpha * (x @ y) if alpha and beta else None


@entry(definition=lambda x, y: _sum_of_products(x, y, -1), example=tensors([8], [8]))
def dot(x: Tensor, y: Tensor) -> Tensor:
    return torch.dot(x, y) if x.ndim == 1 else torch.sum(x * y, -1, dtype=torch.result_type(x, y))


@entry("vecdot linalg.vecdot", definition=lambda x, y, axis: _sum_of_products(x.conj(), y, axis))
def vecdot(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    x, y = in_one_dtype(x, y)
    if not (x.is_floating_point() or x.is_complex()):  # which torch.linalg.vecdot asks for
        return torch.sum(x * y, axis)
    return torch.linalg.vecdot(x, y, dim=axis)


def _cross_axis(x: Tensor, axis: int | None) -> int:
    """Paddle's default of 9 stands for the first axis of length 3."""
    return next((i for i, n in enumerate(x.shape) if n == 3), -1) if axis is None or axis == 9 else axis


@entry("cross linalg.cross", example=tensors([4, 3], [4, 3]))
@defined_as(lambda x, y, axis: np.cross(x, y, axis=_cross_axis(x, axis)))
def cross(x: Tensor, y: Tensor, axis: int | None = 9) -> Tensor:
    return torch.linalg.cross(x, y, dim=_cross_axis(x, axis))


@entry(**other_dtype(lambda x, offset, axis1, axis2: np.trace(x, offset, axis1, axis2)))
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return torch.diagonal(x, offset, axis1, axis2).sum(-1)


@entry("linalg.multi_dot", like=np.linalg.multi_dot, example=f"list[{tensors([3, 4], [4, 5], [5, 2])},]")
def multi_dot(x: list[Tensor]) -> Tensor:
    return torch.linalg.multi_dot(x)


def _has_no_diagonal(equation: str, operands: tuple[Array, ...]) -> bool:
    """Paddle documents broadcasting, and no label twice in one operand."""
    terms = re.findall(r"[a-z]+", re.sub(r"[.\s]", "", equation.lower()))
    are_floats = all(x.dtype.kind == "f" and x.size for x in operands)
    return are_floats and all(len(set(term)) == len(term) for term in terms)


@entry(documented=_has_no_diagonal, example=f'"ij,jk->ik", {tensors([3, 4], [4, 5])}')
@defined_as(lambda equation, operands: np.einsum(equation, *operands, optimize=len(operands) > 2))
def einsum(equation: str, *operands: Tensor) -> Tensor:
    return torch.einsum(equation, *operands)


def _contractible(draw: Draw) -> Array:
    """Axes of equal length: shared by both tensors if `axes` is one flat tensor, else a row for each."""
    x, y = draw.specs["x"].shape, draw.specs["y"].shape
    if not draw.path and len(draw.shape) < 2:
        return np.resize([i for i, (m, n) in enumerate(zip(x, y, strict=False)) if m == n], draw.shape)
    pairs: dict[int, int] = {}
    for i, length in enumerate(x):
        free = [j for j, n in enumerate(y) if n == length and j not in pairs.values()]
        pairs |= {i: free[0]} if free else {}
    rows = [np.resize(list(axes), draw.shape[-1:]) for axes in (pairs, pairs.values())]
    return rows[draw.path[0] % 2] if draw.path else np.resize(rows, draw.shape)


@entry(axes=_contractible, example=tensors([2, 3, 4], [3, 4, 5]))
@defined_as(lambda x, y, axes: np.tensordot(x, y, axes) if isinstance(axes, int) else None)
def tensordot(x: Tensor, y: Tensor, axes: Any = 2) -> Tensor:
    axes = axes.tolist() if torch.is_tensor(axes) else axes
    if isinstance(axes, int):
        return torch.tensordot(x, y, axes)
    lists = [axes] if not axes or isinstance(axes[0], int) else axes
    of_x, of_y = as_ints(lists[0]), as_ints(lists[1]) if len(lists) > 1 else []
    # The shorter list is completed from the longer.
    return torch.tensordot(x, y, (of_x + of_y[len(of_x) :], of_y + of_x[len(of_y) :]))


@functional(example=tensors([2, 4], [4, 3], [3]))
@defined_as(lambda x, weight, bias: x @ weight + (0 if bias is None else bias))
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]):
        return F.linear(x, weight.T, bias)
    return x @ weight if bias is None else x @ weight + bias  # Paddle's also broadcasts


@functional(example=tensors([2, 3], [2, 4], [5, 3, 4], [1, 5]))
@defined_as(
    lambda x1, x2, weight, bias: np.einsum("ni,oij,nj->no", x1, weight, x2) + (0 if bias is None else bias)
)
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    return F.bilinear(x1, x2, weight, None if bias is None else bias.flatten())

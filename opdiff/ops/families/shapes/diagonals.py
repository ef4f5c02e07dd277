"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_dtype
from opdiff.ops.families.common.operands import other_dtype
from opdiff.ops.families.common.rows import direct, entry, method
from opdiff.ops.late import Tensor, torch

_VECTOR = 'Tensor([3],"float32")'
_MATRIX = 'Tensor([3, 4],"float32")'

direct("diagonal linalg.diagonal", lambda x, offset=0, axis1=0, axis2=1: np.diagonal(x, offset, axis1, axis2))
direct("diagflat", lambda x, offset=0: np.diagflat(x, offset))
direct("tril", lambda x, diagonal=0: np.tril(x, diagonal) if x.ndim > 1 else None)
direct("triu", lambda x, diagonal=0: np.triu(x, diagonal) if x.ndim > 1 else None)


@entry(
    definition=lambda x, offset, padding_value: np.where(
        np.diag(np.ones(x.shape), offset), np.diag(x, offset), x.dtype.type(padding_value)
    ),
    example=f"{_VECTOR}, 1",
)
def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    if x.ndim != 1 or not padding_value:
        return torch.diag(x, offset)
    size = len(x) + abs(offset)
    return torch.diagonal_scatter(x.new_full((size, size), padding_value), x, offset)


@entry("diag_embed nn.functional.diag_embed")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return torch.diag_embed(torch.as_tensor(input), offset, dim1, dim2)


@entry(example=f"{_MATRIX}, {_VECTOR}")
def diagonal_scatter(x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return torch.diagonal_scatter(x, y, offset, axis1, axis2)


@method(example=f"{_MATRIX}, {_VECTOR}")
def fill_diagonal_tensor(x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return torch.diagonal_scatter(x, y.squeeze(0) if y.ndim == x.ndim else y, offset, dim1, dim2)


@method(example=f"{_MATRIX}, 0.5")
def fill_diagonal_(x: Tensor, value: float, offset: int = 0, wrap: bool = False) -> Tensor:
    if not offset:
        return x.fill_diagonal_(value, wrap)
    if x.ndim != 2 or x.size(0) > x.size(1):
        raise NoTwin("torch has no offset, and only in a square or wide matrix is its meaning documented")
    x.diagonal(offset).fill_(value)
    return x


@entry(definition=lambda row, col, offset: np.stack(np.tril_indices(row, offset, col)), example="3, 4")
def tril_indices(row: int, col: int | None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    return torch.tril_indices(row, row if col is None else col, offset, dtype=as_dtype(dtype))


@entry(definition=lambda row, col, offset: np.stack(np.triu_indices(row, offset, col)), example="3, 4")
def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    return torch.triu_indices(row, row if col is None else col, offset, dtype=as_dtype(dtype))


def _powers(x: Array, n: int | None, increasing: bool) -> Array:
    return np.vander(x, n, increasing)


@entry(definition=_powers, conventions=other_dtype(_powers), example=_VECTOR)
def vander(x: Tensor, n: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1 or (len(x) if n is None else n) < 2:
        return torch.vander(x, n, increasing)
    powers = torch.linalg.vander(x, N=n)  # the backward of torch.vander raises
    return powers if increasing else powers.flip(-1)

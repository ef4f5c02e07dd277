"""Running totals, differences and integrals along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_dtype
from opdiff.ops.families.common.lanes import along, extended, near_one, rounded, some_axes
from opdiff.ops.families.common.recipes import usually
from opdiff.ops.families.common.rows import entry
from opdiff.ops.families.reductions._ties import RUNNING
from opdiff.ops.inputs import ascending
from opdiff.ops.late import Tensor, torch

_ROWS = 'Tensor([3, 8],"float32"), 1'


def _scanned(step: np.ufunc, x: Array, axis: Any) -> Array:
    x, axis = along(x, axis)
    return rounded(step.accumulate(np.atleast_1d(x), axis)).reshape(x.shape)


@entry(
    axis=some_axes,
    definition=lambda x, axis, dtype: _scanned(np.add, extended(x, dtype), axis),
    example=_ROWS,
)
def cumsum(x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    return torch.cumsum(*along(x, axis), dtype=as_dtype(dtype))


@entry(
    x=near_one, definition=lambda x, dim, dtype: _scanned(np.multiply, extended(x, dtype), dim), example=_ROWS
)
def cumprod(x: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    return torch.cumprod(*along(x, dim), dtype=as_dtype(dtype))


@entry(definition=lambda x, axis: _scanned(np.logaddexp, extended(x, "float64"), axis), example=_ROWS)
def logcumsumexp(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    dtype = as_dtype(dtype, torch.result_type(x, 1.0))
    return torch.logcumsumexp(*along(x.to(dtype), axis))


def _running_extreme(name: str, step: np.ufunc) -> None:
    def definition(x: Array, axis: Any) -> tuple[Array, Array]:
        x, axis = along(x, axis)
        values = _scanned(step, x, axis)
        positions = np.indices(x.shape)[axis]
        return values, _scanned(np.maximum, np.where((x == values) | (x != x), positions, 0), axis)

    @entry(name, definition=definition, equivalence=RUNNING, example=_ROWS)
    def extreme(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
        values, indices = getattr(torch, name)(*along(x, axis))
        return values, indices.to(as_dtype(dtype))


_running_extreme("cummax", np.maximum)
_running_extreme("cummin", np.minimum)


def _differences(x: Array, n: int, axis: int, prepend: Array | None, append: Array | None) -> Array:
    return np.diff(np.concatenate([part for part in (prepend, x, append) if part is not None], axis), n, axis)


@entry(definition=_differences)
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Tensor = None, append: Tensor = None) -> Tensor:
    return torch.diff(x, n, axis, prepend, append)


def _trapezoids(y: Array, x: Array | None, dx: Any, axis: int) -> Array:
    """The area of each trapezoid, along the last axis."""
    y = np.moveaxis(extended(y), axis, -1)
    if x is not None:
        dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return (y[..., 1:] + y[..., :-1]) / 2 * (1 if dx is None else dx)


def _integrate(rule: Any, y: Tensor, x: Tensor, dx: Any, axis: int) -> Tensor:
    if torch.is_tensor(dx):  # torch takes only a number, and the integral is linear in it
        return rule(y, dim=axis) * dx.reshape(())
    spacing = {name: value for name, value in (("x", x), ("dx", dx)) if value is not None}
    return rule(y, dim=axis, **spacing)


@entry(x=usually(ascending), definition=lambda y, x, dx, axis: rounded(_trapezoids(y, x, dx, axis).sum(-1)))
def trapezoid(y: Tensor, x: Tensor = None, dx: Any = None, axis: int = -1) -> Tensor:
    return _integrate(torch.trapezoid, y, x, dx, axis)


@entry(
    x=usually(ascending),
    definition=lambda y, x, dx, axis: rounded(np.moveaxis(_trapezoids(y, x, dx, axis).cumsum(-1), -1, axis)),
)
def cumulative_trapezoid(y: Tensor, x: Tensor = None, dx: Any = None, axis: int = -1) -> Tensor:
    return _integrate(torch.cumulative_trapezoid, y, x, dx, axis)

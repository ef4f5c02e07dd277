"""Sums, products, extremes and moments over axes, whole and running."""

from functools import partial
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_axes, as_dtype
from opdiff.ops.facts import Formula
from opdiff.ops.families.common import lanes
from opdiff.ops.families.common.lanes import along, extended, has_plain_axes, rounded, some_axes
from opdiff.ops.families.common.operands import other_dtype
from opdiff.ops.families.common.rows import defined_as, definition_of, entry, for_each, row
from opdiff.ops.families.reductions._ties import RUNNING
from opdiff.ops.inputs import Draw, Recipe, anything, ascending, repeating, usually, with_nan
from opdiff.ops.late import Tensor, torch

_ROWS = 'Tensor([3, 8],"float32"), axis=1'
_reduction = partial(entry, documented=has_plain_axes, axis=some_axes, example=_ROWS)


def _plain(names: str, name: str, definition: Any, example: str = _ROWS, **data: Any) -> None:
    """A reduction whose only options are `axis` and `keepdim`."""

    def call(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
        return getattr(torch, name)(x, as_axes(axis, x), bool(keepdim))

    source = f"torch.{name}(x, axis, keepdim)"
    row(names, call, source, axis=some_axes, definition=lanes.reduction(definition), example=example, **data)


def _typed(function: Any) -> Formula:
    """The definition of a reduction that first casts to `dtype`."""
    return lambda x, axis, keepdim, dtype: lanes.reduced(function, extended(x, dtype), axis, keepdim)


def _mostly(truth: bool) -> Recipe:
    """About half of the lanes hold an exception, so that `all` and `any` give both answers."""

    def recipe(draw: Draw) -> Array:
        axes = lanes.numpy_axes(draw.args["axis"], values := anything(draw))
        lane = np.prod([n for i, n in enumerate(draw.shape) if not axes or {i, i - values.ndim} & {*axes}])
        exception = draw.rng.random(draw.shape) > 0.5 ** (1 / lane)
        return np.where(exception == truth, 0, np.where(values == 0, 1, values))

    return usually(recipe)


def _log_sum_exp(x: Array, **options: Any) -> Array:
    return np.logaddexp.reduce(x * np.longdouble(1), initial=-np.inf, **options)


_plain("max", "amax", np.max, documented=has_plain_axes)  # torch.max would return an index too
_plain("min", "amin", np.min, documented=has_plain_axes)
_plain("amax", "amax", np.max, documented=has_plain_axes)
_plain("amin", "amin", np.min, documented=has_plain_axes)
_plain("logsumexp special.logsumexp", "logsumexp", _log_sum_exp, documented=has_plain_axes)
_plain("nanmean", "nanmean", np.nanmean, x=with_nan, drops_nan=True)
_plain("all", "all", np.all, 'Tensor([8, 3],"bool"), axis=1', x=_mostly(True))
_plain("any", "any", np.any, 'Tensor([8, 3],"bool"), axis=1', x=_mostly(False))


@_reduction("sum", **other_dtype(_typed(np.sum)))
def sum_(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: Any = False) -> Tensor:
    if isinstance(dtype, bool):  # Paddle also takes these two in torch's order
        dtype, keepdim = keepdim or None, dtype
    return torch.sum(x, as_axes(axis, x), bool(keepdim), dtype=as_dtype(dtype))


@_reduction(x=with_nan, definition=_typed(np.nansum), drops_nan=True)
def nansum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    return torch.nansum(x, as_axes(axis, x), bool(keepdim), dtype=as_dtype(dtype))


@_reduction(definition=_typed(np.mean))
def mean(x: Tensor, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return torch.mean(x, as_axes(axis, x), bool(keepdim), dtype=as_dtype(dtype))


@_reduction(x=lanes.near_one, **other_dtype(_typed(np.prod)))
def prod(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return lanes.over_axes(lambda *lane: torch.prod(*lane, dtype=as_dtype(dtype)), x, axis, keepdim)


@entry(x=repeating, axis=some_axes, definition=lanes.reduction(np.count_nonzero), example=_ROWS)
def count_nonzero(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    axes = as_axes(axis, x)
    counts = torch.count_nonzero(x, axes)
    kept = [1 if i in axes or i - x.ndim in axes else n for i, n in enumerate(x.shape)]
    return counts.reshape(kept) if keepdim else counts


def _spread(kind: Any, x: Array, axis: Any, keepdim: bool, unbiased: bool | None, correction: float) -> Array:
    return lanes.reduced(kind, x, axis, keepdim, ddof=correction if unbiased is None else int(unbiased))


@_reduction(definition=partial(_spread, np.var))
def var(
    x: Tensor, axis: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float = 1
) -> Tensor:
    correction = correction if unbiased is None else int(unbiased)
    return torch.var(x, as_axes(axis, x), correction=correction, keepdim=bool(keepdim))


@_reduction(definition=partial(_spread, np.std, correction=1))
def std(x: Tensor, axis: Any = None, unbiased: bool | None = True, keepdim: bool = False) -> Tensor:
    return torch.std(x, as_axes(axis, x), correction=int(unbiased is None or unbiased), keepdim=bool(keepdim))


def _summed_to(x: Array, target: Array) -> Array:
    shape = (1,) * (x.ndim - target.ndim) + target.shape
    return x.sum(tuple(axis for axis, n in enumerate(shape) if n == 1)).reshape(target.shape)


@entry(definition=_summed_to, example='Tensor([2, 3, 4],"float32"), Tensor([3, 1],"float32")')
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    return x.sum_to_size(target.shape)


# Running totals, differences and integrals along one axis

_SCANNED = 'Tensor([3, 8],"float32"), 1'


def _scanned(step: np.ufunc, x: Array, axis: Any) -> Array:
    x, axis = along(x, axis)
    return rounded(step.accumulate(np.atleast_1d(x), axis)).reshape(x.shape)


@entry(axis=some_axes, example=_SCANNED)
@defined_as(lambda x, axis, dtype: _scanned(np.add, extended(x, dtype), axis))
def cumsum(x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    return torch.cumsum(*along(x, axis), dtype=as_dtype(dtype))


@entry(x=lanes.near_one, example=_SCANNED)
@defined_as(lambda x, dim, dtype: _scanned(np.multiply, extended(x, dtype), dim))
def cumprod(x: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    return torch.cumprod(*along(x, dim), dtype=as_dtype(dtype))


@entry(definition=lambda x, axis: _scanned(np.logaddexp, extended(x, "float64"), axis), example=_SCANNED)
def logcumsumexp(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    dtype = as_dtype(dtype, torch.result_type(x, 1.0))
    return torch.logcumsumexp(*along(x.to(dtype), axis))


@for_each("cummax", "cummin")
def _running_extreme(name: str) -> None:
    def definition(x: Array, axis: Any) -> tuple[Array, Array]:
        x, axis = along(x, axis)
        values = _scanned(np.maximum if name == "cummax" else np.minimum, x, axis)
        positions = np.indices(x.shape)[axis]
        return values, _scanned(np.maximum, np.where((x == values) | (x != x), positions, 0), axis)

    @entry(name, definition=definition, equivalence=RUNNING, example=_SCANNED)
    def extreme(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
        values, indices = getattr(torch, name)(*along(x, axis))
        return values, indices.to(as_dtype(dtype))


@definition_of("diff")
def _differences(
    x: Array, n: int = 1, axis: int = -1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    return np.diff(np.concatenate([part for part in (prepend, x, append) if part is not None], axis), n, axis)


@for_each("trapezoid", "cumulative_trapezoid")
def _integral(name: str) -> None:
    def definition(y: Array, x: Array | None, dx: Any, axis: int) -> Array:
        y = np.moveaxis(extended(y), axis, -1)
        if x is not None:
            dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
        areas = (y[..., 1:] + y[..., :-1]) / 2 * (1 if dx is None else dx)
        return rounded(areas.sum(-1) if name == "trapezoid" else np.moveaxis(areas.cumsum(-1), -1, axis))

    @entry(name, x=usually(ascending), definition=definition)
    def integral(y: Tensor, x: Tensor = None, dx: Any = None, axis: int = -1) -> Tensor:
        if torch.is_tensor(dx):  # torch takes only a number, and the integral is linear in it
            return getattr(torch, name)(y, dim=axis) * dx.reshape(())
        spacing = {key: value for key, value in (("x", x), ("dx", dx)) if value is not None}
        return getattr(torch, name)(y, dim=axis, **spacing)

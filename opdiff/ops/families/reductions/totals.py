"""Sums, products, extremes and moments over axes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_axes, as_dtype
from opdiff.ops.facts import Formula
from opdiff.ops.families.common.lanes import (
    extended,
    has_plain_axes,
    near_one,
    numpy_axes,
    over_axes,
    reduced,
    reduction,
    some_axes,
)
from opdiff.ops.families.common.operands import other_dtype
from opdiff.ops.families.common.recipes import repeating, usually, with_nan
from opdiff.ops.families.common.rows import entry, row
from opdiff.ops.inputs import Draw, Recipe, anything
from opdiff.ops.late import Tensor, torch

_ROWS = 'Tensor([3, 8],"float32"), axis=1'
_reduction = partial(entry, documented=has_plain_axes, axis=some_axes, example=_ROWS)


def _plain(names: str, name: str, definition: Any, example: str = _ROWS, **data: Any) -> None:
    """A reduction whose only options are `axis` and `keepdim`."""

    def call(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
        return getattr(torch, name)(x, as_axes(axis, x), bool(keepdim))

    source = f"torch.{name}(x, axis, keepdim)"
    row(names, call, source, axis=some_axes, definition=reduction(definition), example=example, **data)


def _typed(function: Any) -> Formula:
    """The definition of a reduction that first casts to `dtype`."""
    return lambda x, axis, keepdim, dtype: reduced(function, extended(x, dtype), axis, keepdim)


def _mostly(truth: bool) -> Recipe:
    """About half of the lanes hold an exception, so that `all` and `any` give both answers."""

    def recipe(draw: Draw) -> Array:
        axes = numpy_axes(draw.args["axis"], values := anything(draw))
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


@_reduction("sum", conventions=other_dtype(_typed(np.sum)), definition=_typed(np.sum))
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


@_reduction(conventions=other_dtype(_typed(np.prod)), x=near_one, definition=_typed(np.prod))
def prod(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return over_axes(lambda *lanes: torch.prod(*lanes, dtype=as_dtype(dtype)), x, axis, keepdim)


@entry(x=repeating, axis=some_axes, definition=reduction(np.count_nonzero), example=_ROWS)
def count_nonzero(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    axes = as_axes(axis, x)
    counts = torch.count_nonzero(x, axes)
    kept = [1 if i in axes or i - x.ndim in axes else n for i, n in enumerate(x.shape)]
    return counts.reshape(kept) if keepdim else counts


def _variance(x: Array, axis: Any, keepdim: bool, unbiased: bool | None, correction: float) -> Array:
    return reduced(np.var, x, axis, keepdim, ddof=correction if unbiased is None else int(unbiased))


@_reduction(definition=_variance)
def var(
    x: Tensor, axis: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float = 1
) -> Tensor:
    correction = correction if unbiased is None else int(unbiased)
    return torch.var(x, as_axes(axis, x), correction=correction, keepdim=bool(keepdim))


def _deviation(x: Array, axis: Any, keepdim: bool, unbiased: bool | None) -> Array:
    return reduced(np.std, x, axis, keepdim, ddof=int(unbiased is None or unbiased))


@_reduction(definition=_deviation)
def std(x: Tensor, axis: Any = None, unbiased: bool | None = True, keepdim: bool = False) -> Tensor:
    return torch.std(x, as_axes(axis, x), correction=int(unbiased is None or unbiased), keepdim=bool(keepdim))


def _summed_to(x: Array, target: Array) -> Array:
    shape = (1,) * (x.ndim - target.ndim) + target.shape
    return x.sum(tuple(axis for axis, n in enumerate(shape) if n == 1)).reshape(target.shape)


@entry(definition=_summed_to, example='Tensor([2, 3, 4],"float32"), Tensor([3, 1],"float32")')
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    return x.sum_to_size(target.shape)

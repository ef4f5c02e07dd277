"""What reductions, scans and sorts share. A *lane* is the elements that one result is computed from."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_axes
from opdiff.ops.facts import Formula
from opdiff.ops.inputs import Draw, anything, usually
from opdiff.ops.late import Tensor, torch

# For twins


def along(x: Tensor, axis: Any) -> tuple[Tensor, int]:
    """The tensor (or array) and axis of an operator that flattens when it is given no axis."""
    if isinstance(axis, str):
        raise NoTwin("an axis is a number")
    axis = axis.tolist() if hasattr(axis, "tolist") else axis
    return (x.reshape(-1), 0) if axis is None else (x, int(np.ravel(axis)[0]))


def over_axes(reduce: Callable[[Tensor, int, bool], Tensor], x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    """Reduce several axes with a torch function that takes only one. It may put new axes in front."""
    axes = as_axes(axis, x)
    if len(axes) == 1 or x.ndim == 0:
        return reduce(x, axes[0] if axes else 0, bool(keepdim))
    result = reduce(torch.movedim(x, axes, list(range(-len(axes), 0))).flatten(-len(axes)), -1, False)
    for dim in sorted(dim % x.ndim - x.ndim for dim in axes)[::-1] if keepdim else ():
        result = result.unsqueeze(dim)
    return result


# For definitions


def numpy_axes(axis: Any, x: Array) -> tuple[int, ...] | None:
    """Paddle's forms of `axis`, as numpy takes them."""
    items = axis if isinstance(axis, list | tuple) else [] if axis is None else [axis]
    return (tuple(int(n) for item in items for n in np.ravel(item)) if x.ndim else ()) or None


def extended(x: Array, dtype: Any = None) -> Array:
    """`x` as the `dtype` argument reads it, with more digits and range than float64 where there are any."""
    if dtype is not None:
        x = dtypes.cast(x, dtypes.widest(getattr(dtype, "name", dtype)))
    return x.astype(np.result_type(x, np.longdouble)) if x.dtype.kind in "fc" else x


def rounded(result: Any) -> Array:
    """Back from `extended`."""
    result = np.asarray(result)
    return dtypes.cast(result, {"f": "float64", "c": "complex128"}.get(result.dtype.kind, result.dtype))


def reduced(function: Callable[..., Any], x: Array, axis: Any, keepdim: Any, **options: Any) -> Array:
    return rounded(function(extended(x), axis=numpy_axes(axis, x), keepdims=bool(keepdim), **options))


def reduction(function: Callable[..., Any]) -> Formula:
    """The definition of an operator that is this numpy reduction."""
    return lambda x, axis, keepdim: reduced(function, x, axis, keepdim)


def has_plain_axes(x: Array, axis: Any, keepdim: Any) -> bool:
    """The form that every reduction documents: real numbers, and no axis, one, or a list of them."""
    axes = axis if isinstance(axis, list | tuple) else [] if axis is None else [axis]
    is_real = dtypes.name_of(x.dtype) in dtypes.FLOATS and x.size > 0
    return is_real and isinstance(keepdim, bool) and all(type(n) is int for n in axes)


# Recipes


def some_axes(draw: Draw) -> Array:
    """For an `axis` that is a tensor, or a list with tensors in it: no axis of `x` comes twice."""
    rank, given = max(len(draw.specs["x"].shape), 1), draw.specs["axis"]
    if dtypes.is_inexact(draw.dtype):
        return np.zeros(draw.shape)  # the only whole number that stays whole when the judge jitters it
    if not draw.path:
        return np.resize(draw.rng.permutation(rank), draw.shape)
    free = sorted(set(range(rank)) - {item % rank for item in given if isinstance(item, int)})
    used = sum(math.prod(item.shape) for item in given[: draw.path[0]] if not isinstance(item, int))
    return np.resize(free[used:], draw.shape)


@usually
def near_one(draw: Draw) -> Array:
    """Values whose product neither vanishes nor overflows, however many there are."""
    if not dtypes.is_inexact(draw.dtype):
        return draw.plant(np.where(draw.uniform(0, 2) > 0, 1, -1), [2, 3, 2, 5])
    size = np.exp(draw.rng.uniform(-1, 1, draw.shape) * min(0.7, 3 / math.sqrt(draw.size)))
    turn = anything(draw)
    return size * turn / abs(turn)

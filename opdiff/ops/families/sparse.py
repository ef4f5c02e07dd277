"""`paddle.sparse`, through dense equivalents.

A line writes plain tensors. Paddle gets each sparse argument in COO form, and the twin gets it dense,
with zeros where nothing is stored. Only stored elements have a gradient, which is what `_stored` says,
and the formulas cover only stored elements.
"""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_axes, as_dtype
from opdiff.ops.facts import Formula
from opdiff.ops.families.common.rows import FLOAT32, below, defined_as, row, tensors
from opdiff.ops.families.nn._layouts import is_channels_last, padded, variant
from opdiff.ops.families.nn.convolutions import geometry
from opdiff.ops.families.nn.pooling import max_pool
from opdiff.ops.families.shapes.reshaping import reshape
from opdiff.ops.families.shapes.subscripts import slice_
from opdiff.ops.inputs import Draw, Recipe, Within, anything, nonzero, with_zeros
from opdiff.ops.late import F, Tensor, torch
from opdiff.ops.table import find

_MATRICES = 'Tensor([2, 4],"float32"), Tensor([4, 3],"float32")'
_VOLUME = 'Tensor([1, 3, 4, 4, 2],"float32")'


def _stored(x: Tensor) -> Tensor:
    return torch.where(x != 0, x, 0)


def _of(arguments: str) -> dict[str, Any]:
    """These arguments are sparse in every axis."""
    return {"sparse": dict.fromkeys(arguments.split(), 0), **dict.fromkeys(arguments.split(), with_zeros)}


_sparse = partial(below, "paddle.sparse", **_of("x"))
_row = partial(row, sparse={"x": 0}, x=with_zeros)


# Functions that keep a zero


def _unary(name: str, function: str = "", inputs: Recipe = anything) -> None:
    def call(x: Tensor) -> Tensor:
        return getattr(F if function else torch, function or name)(_stored(x))

    def exact(x: Any) -> Any:
        dense = find(f"paddle.{name}")
        return dense.facts.exact(x) if x and dense and dense.facts.exact else None

    source = f"{f'F.{function}' if function else f'torch.{name}'}(torch.where(x != 0, x, 0))"
    row(f"sparse.{name}", call, source, exact=exact, sparse={"x": 0}, x=partial(with_zeros, recipe=inputs))


for _name in "abs neg square expm1 deg2rad rad2deg isnan sin tan atan sinh tanh asinh".split():
    _unary(_name)
for _name in ("asin", "atanh", "log1p"):
    _unary(_name, inputs=Within(-0.95, 0.95))
_unary("sqrt", inputs=Within(0.1, 4))
_unary("nn.functional.relu", "relu")
_unary("nn.functional.relu6", "relu6", Within(-8, 8))


@_sparse("nn.functional.leaky_relu")
@defined_as(exact=lambda x, negative_slope: x * (1 if x > 0 else negative_slope) if x else None)
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return F.leaky_relu(_stored(x), negative_slope)


@_sparse("pow", x=partial(with_zeros, recipe=Within(0.1, 4)), example=f"{FLOAT32}, 2.0")
@defined_as(exact=lambda x, factor: x**factor if x else None)
def pow_(x: Tensor, factor: float) -> Tensor:
    return torch.where(x != 0, torch.pow(_stored(x), factor), 0)


@_sparse("cast", example=f'{FLOAT32}, "int32", "float64"')
def cast(x: Tensor, index_dtype: Any = None, value_dtype: Any = None) -> Tensor:
    return _stored(x).to(as_dtype(value_dtype, x.dtype))  # the dense equivalent has no indices


@_sparse("nn.functional.softmax")
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    absent = x == 0
    left_out = absent & ~absent.all(axis, keepdim=True)  # a lane of nothing but -inf would give NaN
    return torch.softmax(x.masked_fill(left_out, -math.inf), axis).masked_fill(absent, 0)


# Arithmetic


def _binary(name: str, formula: Formula, divisor: Recipe = with_zeros) -> None:
    def call(x: Tensor, y: Any) -> Tensor:
        if not torch.is_tensor(y):
            return getattr(torch, name)(_stored(x), y)
        if x.shape != y.shape:
            raise NoTwin("with two shapes, y must be a dense bias, and a line can't say that it is")
        if name == "divide" and not (x.is_floating_point() or x.is_complex()):
            raise NoTwin("Paddle doesn't document how a quotient of sparse integers is rounded")
        return getattr(torch, name)(_stored(x), _stored(y))

    def exact(x: Any, y: Any) -> Any:
        return formula(x, y) if x and y else None

    source = f"torch.{name}(torch.where(x != 0, x, 0), torch.where(y != 0, y, 0))"
    row(f"sparse.{name}", call, source, exact=exact, sparse={"x": 0, "y": 0}, x=with_zeros, y=divisor)


_binary("add", operator.add)
_binary("subtract", operator.sub)
_binary("multiply", operator.mul)
_binary("divide", operator.truediv, nonzero)


@_sparse("sum")
def sum_(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    total = _stored(x).sum(as_axes(axis, x), keepdim, dtype=as_dtype(dtype))
    return torch.atleast_1d(total)  # a sparse tensor has at least one axis


@_sparse("matmul", example=_MATRICES)
def _product(x: Tensor, y: Tensor) -> Tensor:
    """Only stored elements are multiplied, so an absent one makes no NaN of an inf."""
    if x.ndim < 2 or (*x.shape[:-2], x.size(-1)) != y.shape[:-1]:
        return _stored(x) @ y
    *batch, rows, columns = at = x.nonzero(as_tuple=True)
    terms = x[at].unsqueeze(-1) * y[(*batch, columns)]
    return terms.new_zeros(*x.shape[:-1], y.size(-1)).index_put((*batch, rows), terms, accumulate=True)


_row("sparse.mv", lambda x, vec: _product(x, vec.unsqueeze(-1)).squeeze(-1), example=tensors([2, 4], [4]))


@_sparse("addmm", example=f'Tensor([2, 3],"float32"), {_MATRICES}')
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    return beta * input + alpha * _product(x, y)


@_sparse("pca_lowrank", random=True, same_distribution=False)
def pca_lowrank(x: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    return torch.pca_lowrank(_stored(x), q, center, niter)


# Layout

_row("sparse.reshape", lambda x, shape: reshape(_stored(x), shape), example=f"{FLOAT32}, list[4,2,]")
_row("sparse.transpose", lambda x, perm: _stored(x).permute(perm), example=f"{FLOAT32}, list[1,0,]")
_row("sparse.coalesce Tensor.coalesce", lambda x: _stored(x))
_row("Tensor.is_coalesced", lambda x: x.to_sparse().is_coalesced())
row("sparse.is_same_shape", lambda x, y: x.shape == y.shape, **_of("x y"))
row("sparse.mask_as", lambda x, mask: torch.where(mask != 0, x, 0), **_of("mask"))


@_sparse("slice", example=f"{FLOAT32}, list[1,], list[1,], list[3,]")
def sparse_slice(x: Tensor, axes: Any, starts: Any, ends: Any) -> Tensor:
    return slice_(_stored(x), axes, starts, ends)


# Windows. Channels come last and are dense: a site stores all of its channels or none.


def _some_sites(draw: Draw) -> Array:
    return anything(draw) * (draw.rng.random((*draw.shape[:-1], 1)) < 0.6)


_ON_SITES: dict[str, Any] = {"sparse": {"x": 1}, "x": _some_sites}


def _sites(x: Tensor) -> Tensor:
    return (x != 0).any(-1, keepdim=True)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    only: Tensor = None,
) -> Tensor:
    """Only stored sites are read. An output site exists if its window holds one, and `only` allows it."""
    if groups != 1 or not is_channels_last(data_format):
        raise NoTwin("a sparse convolution has one group, and its channels last")
    kernel = weight.movedim((-1, -2), (0, 1))  # Paddle's sparse kernels have their channels last
    strides, dilations, extents, pairs = geometry(x, kernel, stride, padding, dilation, data_format)
    rows, taps = x.flatten(0, -2), weight.flatten(0, -3)
    sites = torch.where(_sites(x)[..., 0], torch.arange(len(rows)).reshape(x.shape[:-1]), -1)
    windows = padded(sites, pairs, -1)
    for axis, (extent, step, gap) in enumerate(zip(extents, strides, dilations, strict=True), start=1):
        windows = windows.unfold(axis, extent, step)[..., ::gap]
    shape, read = windows.shape[: x.ndim - 1], windows.flatten(x.ndim - 1).flatten(0, -2)
    is_read = read >= 0 if only is None else (read >= 0) & only.reshape(-1, 1)
    site, tap = is_read.nonzero(as_tuple=True)
    terms = torch.einsum("ni,nio->no", rows[read[site, tap]], taps[tap])
    out = terms.new_zeros(len(read), weight.size(-1)).index_add(0, site, terms)
    out = out if bias is None else torch.where(is_read.any(-1, keepdim=True), out + bias, 0)
    return out.unflatten(0, shape)


def subm_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    key: str | None = None,
) -> Tensor:
    """The output has the input's sites, with the kernel centred on each, so padding has no effect."""
    if np.any(np.append(stride, dilation) != 1) or not math.prod(weight.shape[:-2]) % 2:
        raise NoTwin("Paddle doesn't document where a strided, dilated or even submanifold kernel lies")
    return conv(x, weight, bias, 1, "SAME", 1, groups, data_format, _sites(x))


def _convolutions(rank: int, layout: str, example: str) -> None:
    order = "x weight bias stride padding dilation groups data_format"
    defaults, data = {"data_format": layout}, {"example": example, **_ON_SITES}
    variant(f"sparse.nn.functional.conv{rank}d", conv, order, defaults, **data)
    variant(f"sparse.nn.functional.subm_conv{rank}d", subm_conv, "", defaults, **data)


_convolutions(2, "NHWC", tensors([1, 4, 4, 2], [3, 3, 2, 3]))
_convolutions(3, "NDHWC", f"{_VOLUME}, {tensors([1, 3, 3, 2, 3])}")


@_sparse("nn.functional.max_pool3d", example=f"{_VOLUME}, 2", **_ON_SITES)
def sparse_max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
) -> Tensor:
    settings = kernel_size, stride, padding, False, ceil_mode, data_format
    is_reached = max_pool(_sites(x).to(x.dtype), *settings) > 0
    return torch.where(is_reached, max_pool(torch.where(_sites(x), x, -math.inf), *settings), 0)

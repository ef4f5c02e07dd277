"""Pooling to a given size, and unpooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.common.examples import tensors
from opdiff.ops.families.nn._layouts import channels_first, in_format, spatial_sizes
from opdiff.ops.families.nn._windows import (
    TIES,
    adaptive_spans,
    average,
    fractional_spans,
    largest,
    output_sizes,
    with_indices,
    without_ties,
)
from opdiff.ops.inputs import Draw, Within
from opdiff.ops.late import F, Tensor, torch
from opdiff.ops.table import twin

_SHAPES = [1, 2, 7], [1, 2, 5, 7], [1, 1, 5, 5, 5]
_1D, _2D, _3D = (f"{tensors(shape)}, 3" for shape in _SHAPES)


def _averages(x: Array, output_size: Any, data_format: str) -> Array:
    x = channels_first(x, data_format)
    return in_format(average(x, adaptive_spans(x.shape[2:], output_size)), data_format)


def _avg_pool(pool: Any, x: Tensor, output_size: Any, data_format: str) -> Tensor:
    sizes = output_sizes(output_size, spatial_sizes(x, data_format))
    return in_format(pool(channels_first(x, data_format), sizes), data_format)


@twin(
    "paddle.nn.functional.adaptive_avg_pool1d",
    "paddle.adaptive_avg_pool1d",
    definition=lambda x, output_size: _averages(x, output_size, "NCL"),
    example=_1D,
)
def adaptive_avg_pool1d(x: Tensor, output_size: Any) -> Tensor:
    return F.adaptive_avg_pool1d(x, output_size)


@twin("paddle.nn.functional.adaptive_avg_pool2d", output_size=Within(1, 4), definition=_averages, example=_2D)
def adaptive_avg_pool2d(x: Tensor, output_size: Any, data_format: str = "NCHW") -> Tensor:
    return _avg_pool(F.adaptive_avg_pool2d, x, output_size, data_format)


@twin("paddle.nn.functional.adaptive_avg_pool3d", output_size=Within(1, 4), definition=_averages, example=_3D)
def adaptive_avg_pool3d(x: Tensor, output_size: Any, data_format: str = "NCDHW") -> Tensor:
    return _avg_pool(F.adaptive_avg_pool3d, x, output_size, data_format)


def _maxima(x: Array, output_size: Any, return_mask: bool) -> Any:
    values = largest(x, adaptive_spans(x.shape[2:], output_size))
    return (values, None) if return_mask else values


_MAXIMA: dict[str, Any] = {
    "definition": _maxima,
    "equivalence": Equivalence(
        TIES,
        lambda x, output_size, outputs: without_ties(x, adaptive_spans(x.shape[2:], output_size), outputs),
    ),
}


@twin("paddle.nn.functional.adaptive_max_pool1d", **_MAXIMA, example=_1D)
def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return with_indices(F.adaptive_max_pool1d(x, output_size, return_indices=return_mask))


@twin("paddle.nn.functional.adaptive_max_pool2d", **_MAXIMA, example=_2D)
def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return with_indices(F.adaptive_max_pool2d(x, output_size, return_indices=return_mask))


@twin("paddle.nn.functional.adaptive_max_pool3d", **_MAXIMA, example=_3D)
def adaptive_max_pool3d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return with_indices(F.adaptive_max_pool3d(x, output_size, return_indices=return_mask))


def _fractional(
    pool: Any, x: Tensor, output_size: Any, kernel_size: Any, u: float | None, return_mask: bool
) -> Any:
    sizes = output_sizes(output_size, x.shape[2:])
    if kernel_size is not None:
        samples = None if u is None else x.new_full((*x.shape[:2], len(sizes)), u)
        return with_indices(pool(x, kernel_size, sizes, return_indices=return_mask, _random_samples=samples))
    if return_mask:
        raise NoTwin("torch gives the indices of fractional pooling only with a kernel_size")
    for axis, count in enumerate(sizes, start=2):  # torch's windows all have one size
        spans = fractional_spans(x.shape[axis], count, 1 / math.e if u is None else u)
        x = torch.stack([x.narrow(axis, start, stop - start).max(axis).values for start, stop in spans], axis)
    return x


@twin(
    "paddle.nn.functional.fractional_max_pool2d",
    random=lambda random_u: random_u is None,
    same_distribution=False,  # the frameworks place their random windows by different rules
    example=f"{_2D}, 2, 0.3",
)
def fractional_max_pool2d(
    x: Tensor,
    output_size: Any,
    kernel_size: Any = None,
    random_u: float | None = None,
    return_mask: bool = False,
) -> Any:
    return _fractional(F.fractional_max_pool2d, x, output_size, kernel_size, random_u, return_mask)


@twin(
    "paddle.nn.functional.fractional_max_pool3d",
    random=lambda random_u: random_u is None,
    same_distribution=False,  # the frameworks place their random windows by different rules
    example=f"{_3D}, 2, 0.3",
)
def fractional_max_pool3d(
    x: Tensor,
    output_size: Any,
    kernel_size: Any = None,
    random_u: float | None = None,
    return_mask: bool = False,
) -> Any:
    return _fractional(F.fractional_max_pool3d, x, output_size, kernel_size, random_u, return_mask)


# Unpooling


def _unpooled_sizes(draw: Draw) -> list[int]:
    """Of the result's spatial axes, unless `output_size` says otherwise."""
    sizes, kernel = draw.specs["x"].shape[2:], draw.args["kernel_size"]
    settings = (
        np.resize(n, len(sizes)) for n in (kernel, draw.args["stride"] or kernel, draw.args["padding"])
    )
    return [(n - 1) * s + k - 2 * p for n, k, s, p in zip(sizes, *settings, strict=True)]


def _output_size(draw: Draw) -> Array:
    """For tensors among the sizes, which may begin with the batch and the channels."""
    shape = [*draw.specs["x"].shape[:2], *_unpooled_sizes(draw)]
    last = len(draw.specs["output_size"]) - draw.path[0] if draw.path else draw.size
    return np.resize(shape[-last:], draw.shape)


def _positions(draw: Draw) -> Array:
    """Distinct within each channel, since two values for one position would race."""
    sizes = _unpooled_sizes(draw)
    if (given := draw.args["output_size"]) is not None:
        sizes = [int(np.ravel(n)[0]) for n in given][-len(sizes) :]
    room, count = max(math.prod(sizes), 1), math.prod(draw.shape[2:])
    return np.array([np.resize(draw.rng.permutation(room), count) for _ in range(draw.size // count)])


def _unpool(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    data_format: str,
    output_size: Any,
) -> Tensor:
    unpool = getattr(F, f"max_unpool{len(spatial_sizes(x, data_format))}d")
    x, indices = channels_first(x, data_format), channels_first(indices.long(), data_format)
    sizes = None if output_size is None else as_ints(output_size)
    return in_format(unpool(x, indices, kernel_size, stride, padding, sizes), data_format)


def _pooled(*shape: int) -> str:
    return f"{tensors([*shape])}, {tensors([*shape], dtype='int32')}, 2"


@twin(
    "paddle.nn.functional.max_unpool1d",
    indices=_positions,
    output_size=_output_size,
    example=_pooled(1, 2, 4),
)
def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCL",
    output_size: Any = None,
) -> Tensor:
    return _unpool(x, indices, kernel_size, stride, padding, data_format, output_size)


@twin(
    "paddle.nn.functional.max_unpool2d",
    indices=_positions,
    output_size=_output_size,
    example=_pooled(1, 2, 2, 3),
)
def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCHW",
    output_size: Any = None,
) -> Tensor:
    return _unpool(x, indices, kernel_size, stride, padding, data_format, output_size)


@twin(
    "paddle.nn.functional.max_unpool3d",
    indices=_positions,
    output_size=_output_size,
    example=_pooled(1, 2, 2, 2, 2),
)
def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCDHW",
    output_size: Any = None,
) -> Tensor:
    return _unpool(x, indices, kernel_size, stride, padding, data_format, output_size)

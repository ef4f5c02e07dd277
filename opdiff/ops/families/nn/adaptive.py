"""Pooling to a given size, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.common.rows import defined_as, entry, for_each, functional, tensors
from opdiff.ops.families.nn import _layouts as layouts
from opdiff.ops.families.nn._layouts import LAYOUTS, channels_first, in_format, in_layout
from opdiff.ops.families.nn.pooling import TIES, Spans, average, largest, with_indices, without_ties
from opdiff.ops.inputs import Draw, Within
from opdiff.ops.late import F, Tensor, torch

_EXAMPLES = {len(x) - 2: f"{tensors(x)}, 3" for x in ([1, 2, 7], [1, 2, 5, 7], [1, 1, 5, 5, 5])}


def output_sizes(output_size: Any, sizes: Sequence[int]) -> list[int]:
    """None keeps an axis as it is."""
    if isinstance(output_size, list | tuple) and len(output_size) == len(sizes):
        output_size = [size if n is None else n for n, size in zip(output_size, sizes, strict=True)]
    return layouts.per_axis(output_size, len(sizes))


def adaptive_spans(sizes: Sequence[int], output_size: Any) -> Spans:
    axes = zip(sizes, output_sizes(output_size, sizes), strict=True)
    return [[(i * size // n, -(-(i + 1) * size // n)) for i in range(n)] for size, n in axes]


def fractional_spans(size: int, count: int, u: float) -> list[tuple[int, int]]:
    """Graham's disjoint windows, by the formula in Paddle's documentation."""
    if not 0 < count <= size:
        raise NoTwin(f"{size} elements can't be split into {count} windows")
    edges = [(i + u) * size / count for i in range(count + 1)]
    if any(abs(edge - round(edge)) < 1e-6 * size for edge in edges):
        raise NoTwin("with this random_u, rounding decides where a window ends")
    return list(pairwise(min(math.ceil(edge - 1), size) for edge in edges))


def _averages(x: Array, output_size: Any, data_format: str) -> Array:
    x = channels_first(x, data_format)
    return in_format(average(x, adaptive_spans(x.shape[2:], output_size)), data_format)


@entry("nn.functional.adaptive_avg_pool1d adaptive_avg_pool1d", example=_EXAMPLES[1])
@defined_as(lambda x, output_size: _averages(x, output_size, "NCL"))
def adaptive_avg_pool1d(x: Tensor, output_size: Any) -> Tensor:
    return F.adaptive_avg_pool1d(x, output_size)


@for_each(2, 3)
def _average(rank: int) -> None:
    name = f"adaptive_avg_pool{rank}d"

    @functional(name, output_size=Within(1, 4), definition=_averages, example=_EXAMPLES[rank])
    def adaptive_avg_pool(x: Tensor, output_size: Any, data_format: str = LAYOUTS[rank]) -> Tensor:
        sizes = output_sizes(output_size, layouts.spatial_sizes(x, data_format))
        return in_layout(data_format, getattr(F, name), x, sizes)


def _maxima(x: Array, output_size: Any, return_mask: bool) -> Any:
    values = largest(x, adaptive_spans(x.shape[2:], output_size))
    return (values, None) if return_mask else values


_ANY_MAXIMUM = Equivalence(
    TIES, lambda x, output_size, outputs: without_ties(x, adaptive_spans(x.shape[2:], output_size), outputs)
)


@for_each(1, 2, 3)
def _maximum(rank: int) -> None:
    name = f"adaptive_max_pool{rank}d"

    @functional(name, definition=_maxima, equivalence=_ANY_MAXIMUM, example=_EXAMPLES[rank])
    def adaptive_max_pool(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
        return with_indices(getattr(F, name)(x, output_size, return_indices=return_mask))


@for_each(2, 3)
def _fractional(rank: int) -> None:
    @functional(
        name := f"fractional_max_pool{rank}d",
        random=lambda random_u: random_u is None,
        same_distribution=False,  # the frameworks place their random windows by different rules
        example=f"{_EXAMPLES[rank]}, 2, 0.3",
    )
    def fractional_max_pool(
        x: Tensor,
        output_size: Any,
        kernel_size: Any = None,
        random_u: float | None = None,
        return_mask: bool = False,
    ) -> Any:
        pool, sizes = getattr(F, name), output_sizes(output_size, x.shape[2:])
        if kernel_size is not None:
            u = None if random_u is None else x.new_full((*x.shape[:2], len(sizes)), random_u)
            return with_indices(pool(x, kernel_size, sizes, return_indices=return_mask, _random_samples=u))
        if return_mask:
            raise NoTwin("torch gives the indices of fractional pooling only with a kernel_size")
        for axis, count in enumerate(sizes, start=2):  # torch's windows all have one size
            spans = fractional_spans(x.shape[axis], count, 1 / math.e if random_u is None else random_u)
            windows = (x.narrow(axis, start, stop - start) for start, stop in spans)
            x = torch.stack([window.max(axis).values for window in windows], axis)
        return x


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


@for_each([1, 2, 4], [1, 2, 2, 3], [1, 2, 2, 2, 2])
def _unpooling(shape: list[int]) -> None:
    rank, example = len(shape) - 2, f"{tensors(shape)}, {tensors(shape, dtype='int32')}, 2"

    @functional(f"max_unpool{rank}d", indices=_positions, output_size=_output_size, example=example)
    def max_unpool(
        x: Tensor,
        indices: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        data_format: str = LAYOUTS[rank],
        output_size: Any = None,
    ) -> Tensor:
        unpool = getattr(F, f"max_unpool{len(layouts.spatial_sizes(x, data_format))}d")
        indices = channels_first(indices.long(), data_format)
        sizes = None if output_size is None else as_ints(output_size)
        return in_layout(data_format, unpool, x, indices, kernel_size, stride, padding, sizes)

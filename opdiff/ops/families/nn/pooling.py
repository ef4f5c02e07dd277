"""Pooling with sliding windows or to a given size, and unpooling."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.facts import Equivalence, evaluate
from opdiff.ops.families.common.rows import Call, defined_as, entry, for_each, functional, tensors
from opdiff.ops.families.nn import _layouts as layouts
from opdiff.ops.families.nn._layouts import Pairs, channels_first, for_ranks, in_format, in_layout, padded
from opdiff.ops.inputs import Draw, Positive, Within
from opdiff.ops.late import F, Tensor, torch

_EXAMPLES = {len(x) - 2: f"{tensors(x)}, 2" for x in ([1, 2, 6], [1, 2, 4, 6], [1, 2, 4, 4, 4])}
_TIES = "the indices of tied maxima"

Spans = list[list[tuple[int, int]]]
"""For each spatial axis, where each window starts and stops. Padding lies below 0 and beyond the size."""


def _misses(sizes: Sequence[int], spans: Spans) -> bool:
    """Whether any window lies wholly in the padding."""
    return any(stop <= 0 or start >= n for n, each in zip(sizes, spans, strict=True) for start, stop in each)


def pooled(x: Array, spans: Spans, reduce: Callable[..., Array], per_width: bool = False) -> Array:
    """Pool one axis after the other with a numpy reduction. `per_width` divides by the width, with padding."""
    if _misses(x.shape[2:], spans):
        raise ValueError("a window that covers no element has no value")
    for axis, windows in enumerate(spans, start=2):
        rows = np.moveaxis(x, axis, -1)
        results = [(reduce(rows[..., max(start, 0) : stop], -1), stop - start) for start, stop in windows]
        x = np.stack([result / width if per_width else result for result, width in results], axis)
    return x


def _with_indices(result: Any) -> Any:
    """The result of a torch pooling, with any indices in the int32 that Paddle's pooling returns."""
    return (result[0], result[1].int()) if isinstance(result, tuple) else result


def without_ties(x: Array, spans: Spans, outputs: list[Array]) -> list[Array]:
    """Replace by -1 each index that points at its own window's result."""
    if len(outputs) < 2 or outputs[1].shape[2:] != tuple(map(len, spans)) or not x.size:
        return outputs
    values, indices = outputs
    inside = np.clip(indices, 0, math.prod(x.shape[2:]) - 1)
    picked = np.take_along_axis(x.reshape(*x.shape[:2], -1), inside.reshape(*x.shape[:2], -1), -1)
    valid = (inside == indices) & np.isclose(picked.reshape(values.shape), values, 0, 0, equal_nan=True)
    for axis, position in enumerate(np.unravel_index(inside, x.shape[2:])):
        start, stop = np.array(spans[axis]).T.reshape(2, -1, *[1] * (len(spans) - axis - 1))
        valid &= (start <= position) & (position < stop)
    return [values, np.where(valid, -1, np.where(indices < 0, indices - 1, indices))]


class Sliding:
    """Windows of one size, at even steps."""

    def __init__(
        self, x: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, data_format: str
    ) -> None:
        self.sizes, self.ceil_mode = layouts.spatial_sizes(x, data_format), ceil_mode
        if ceil_mode and str(padding).upper() == "VALID":
            raise NoTwin('padding="VALID" and ceil_mode exclude each other')
        self.kernel = layouts.per_axis(kernel_size, len(self.sizes))
        self.stride = self.kernel if stride is None else layouts.per_axis(stride, len(self.sizes))
        self.pairs = layouts.padding_pairs(padding, self.sizes, self.kernel, self.stride, data_format)

    @property
    def torch_padding(self) -> list[int] | None:
        """None where torch's pooling can't pad: unevenly, or by more than half a window."""
        fits = all(2 * before <= k for (before, _), k in zip(self.pairs, self.kernel, strict=True))
        return layouts.symmetric(self.pairs) if fits else None

    @property
    def spans(self) -> Spans:
        return list(map(self._spans, self.sizes, self.kernel, self.stride, self.pairs))

    def _spans(self, size: int, kernel: int, stride: int, pair: tuple[int, int]) -> list[tuple[int, int]]:
        end = size + pair[1]
        starts = list(range(-pair[0], end - kernel + (stride if self.ceil_mode else 1), max(stride, 1)))
        if self.ceil_mode and starts and starts[-1] >= size:
            starts.pop()  # rounding up adds no window that starts beyond the input
        return [(start, min(start + kernel, end)) for start in starts]

    @property
    def reach(self) -> Pairs:
        """The padding with which every window fits whole, and no other does."""
        axes = zip(self.sizes, self.kernel, self.pairs, self.spans, strict=True)
        return [(before, spans[-1][0] + k - n if spans else after) for n, k, (before, after), spans in axes]


def _is_documented(x: Array, kernel_size: Any, stride: Any, padding: Any) -> bool:
    return layouts.has_documented_windows(x, padding, kernel_size, stride)


def _over_windows(x: Array, call: Call, reduce: Callable[..., Array], per_width: bool = False) -> Array:
    return in_layout(call.data_format, pooled, x, evaluate(Sliding, vars(call)).spans, reduce, per_width)


# Maximum


def _is_documented_maximum(x: Array, return_mask: bool, call: Call) -> bool:
    """Indices exist only with the channels first."""
    is_refused = return_mask and layouts.is_channels_last(call.data_format)
    return _is_documented(x, call.kernel_size, call.stride, call.padding) and not is_refused


def _maxima(x: Array, return_mask: bool, call: Call) -> Any:
    values = _over_windows(x, call, np.max)
    return (values, None) if return_mask else values


def _any_maximum(x: Array, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, outputs: Any) -> Any:
    if len(outputs) < 2:
        return outputs
    layout = "NCDHW"[: x.ndim]  # indices exist only with the channels first
    return without_ties(x, Sliding(x, kernel_size, stride, padding, ceil_mode, layout).spans, outputs)


@for_ranks(
    "nn.functional.max_pool{0}d",
    _EXAMPLES,
    {1: "x kernel_size stride padding return_mask ceil_mode"},
    documented=_is_documented_maximum,
    definition=_maxima,
    equivalence=Equivalence(_TIES, _any_maximum),
)
def max_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    windows = Sliding(x, kernel_size, stride, padding, ceil_mode, data_format)
    pool, x = getattr(F, f"max_pool{len(windows.sizes)}d"), channels_first(x, data_format)
    if (even := windows.torch_padding) is not None:
        result = pool(x, windows.kernel, windows.stride, even, 1, ceil_mode, return_mask)
    elif _misses(windows.sizes, windows.spans):
        raise NoTwin("a window that covers only padding has no maximum")
    else:
        x = padded(x, windows.reach, -math.inf)
        result = pool(x, windows.kernel, windows.stride, 0, 1, False, return_mask)
    if not return_mask:
        return in_format(result, data_format)
    values, indices = result
    if even is None:  # count positions in the input, without its padding
        positions = torch.arange(math.prod(windows.sizes)).reshape(windows.sizes)
        indices = padded(positions, windows.reach, -1).take(indices)
    return _with_indices((in_format(values, data_format), in_format(indices, data_format)))


# Average


def _averages(x: Array, exclusive: bool, divisor_override: float | None, call: Call) -> Array:
    if divisor_override:
        return _over_windows(x, call, np.sum) / divisor_override
    return _over_windows(x, call, np.mean) if exclusive else _over_windows(x, call, np.sum, per_width=True)


_ORDERS = {1: "x kernel_size stride padding exclusive ceil_mode"}


@for_ranks("nn.functional.avg_pool{0}d", _EXAMPLES, _ORDERS, documented=_is_documented, definition=_averages)
def avg_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    windows = Sliding(x, kernel_size, stride, padding, ceil_mode, data_format)
    pool, x = getattr(F, f"avg_pool{len(windows.sizes)}d"), channels_first(x, data_format)
    if divisor_override is not None and divisor_override % 1:
        raise NoTwin("torch's divisor_override is a whole number")
    override = {} if divisor_override is None else {"divisor_override": int(divisor_override)}
    if (even := windows.torch_padding) is not None:
        result = pool(x, windows.kernel, windows.stride, even, ceil_mode, not exclusive, **override)
        return in_format(result, data_format)
    result = pool(padded(x, windows.reach), windows.kernel, windows.stride, **override)
    if not override:  # divide by the share of each window that counts
        counted = padded(x.new_ones(1, 1, *windows.sizes), windows.pairs, 0 if exclusive else 1)
        beyond = [(0, far - near) for (_, near), (_, far) in zip(windows.pairs, windows.reach, strict=True)]
        result = result / pool(padded(counted, beyond), windows.kernel, windows.stride)
    return in_format(result, data_format)


# Norm


def _norms(x: Array, norm_type: float, call: Call) -> Array | None:
    if math.isnan(norm_type) or (x < 0).any():
        return None
    if math.isinf(norm_type):  # the limit: the largest element, or the smallest
        return _over_windows(x, call, np.max if norm_type > 0 else np.min)
    return _over_windows(x**norm_type, call, np.sum) ** (1 / norm_type)


@for_each(1, 2)
def _norm(rank: int) -> None:
    name, example = f"lp_pool{rank}d", f"{_EXAMPLES[rank]}, 2"

    @functional(name, x=Positive, documented=_is_documented, definition=_norms, example=example)
    def lp_pool(
        x: Tensor,
        norm_type: float,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        data_format: str = layouts.LAYOUTS[rank],
    ) -> Tensor:
        windows = Sliding(x, kernel_size, stride, padding, ceil_mode, data_format)
        x = channels_first(x, data_format)
        if any(map(any, windows.pairs)):  # torch's has no padding
            if norm_type < 0:
                raise NoTwin("zero padding is not neutral for a negative norm_type")
            x, ceil_mode = padded(x, windows.reach), False
        kernel = windows.kernel if len(windows.kernel) > 1 else windows.kernel[0]
        return in_format(getattr(F, name)(x, norm_type, kernel, windows.stride, ceil_mode), data_format)


# To a given size

_ADAPTIVE = {len(x) - 2: f"{tensors(x)}, 3" for x in ([1, 2, 7], [1, 2, 5, 7], [1, 1, 5, 5, 5])}


def _output_sizes(output_size: Any, sizes: Sequence[int]) -> list[int]:
    """None keeps an axis as it is."""
    if isinstance(output_size, list | tuple) and len(output_size) == len(sizes):
        output_size = [size if n is None else n for n, size in zip(output_size, sizes, strict=True)]
    return layouts.per_axis(output_size, len(sizes))


def adaptive_spans(sizes: Sequence[int], output_size: Any) -> Spans:
    axes = zip(sizes, _output_sizes(output_size, sizes), strict=True)
    return [[(i * size // n, -(-(i + 1) * size // n)) for i in range(n)] for size, n in axes]


def fractional_spans(size: int, count: int, u: float) -> list[tuple[int, int]]:
    """Graham's disjoint windows, by the formula in Paddle's documentation."""
    if not 0 < count <= size:
        raise NoTwin(f"{size} elements can't be split into {count} windows")
    edges = [(i + u) * size / count for i in range(count + 1)]
    if any(abs(edge - round(edge)) < 1e-6 * size for edge in edges):
        raise NoTwin("with this random_u, rounding decides where a window ends")
    return list(pairwise(min(math.ceil(edge - 1), size) for edge in edges))


def adaptive_averages(x: Array, output_size: Any, data_format: str) -> Array:
    x = channels_first(x, data_format)
    return in_format(pooled(x, adaptive_spans(x.shape[2:], output_size), np.mean), data_format)


@entry("nn.functional.adaptive_avg_pool1d adaptive_avg_pool1d", example=_ADAPTIVE[1])
@defined_as(lambda x, output_size: adaptive_averages(x, output_size, "NCL"))
def adaptive_avg_pool1d(x: Tensor, output_size: Any) -> Tensor:
    return F.adaptive_avg_pool1d(x, output_size)


@for_each(2, 3)
def _adaptive_average(rank: int) -> None:
    name = f"adaptive_avg_pool{rank}d"

    @functional(name, output_size=Within(1, 4), definition=adaptive_averages, example=_ADAPTIVE[rank])
    def adaptive_avg_pool(x: Tensor, output_size: Any, data_format: str = layouts.LAYOUTS[rank]) -> Tensor:
        sizes = _output_sizes(output_size, layouts.spatial_sizes(x, data_format))
        return in_layout(data_format, getattr(F, name), x, sizes)


def _adaptive_maxima(x: Array, output_size: Any, return_mask: bool) -> Any:
    values = pooled(x, adaptive_spans(x.shape[2:], output_size), np.max)
    return (values, None) if return_mask else values


_ANY_MAXIMUM = Equivalence(
    _TIES, lambda x, output_size, outputs: without_ties(x, adaptive_spans(x.shape[2:], output_size), outputs)
)


@for_each(1, 2, 3)
def _adaptive_maximum(rank: int) -> None:
    name = f"adaptive_max_pool{rank}d"

    @functional(name, definition=_adaptive_maxima, equivalence=_ANY_MAXIMUM, example=_ADAPTIVE[rank])
    def adaptive_max_pool(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
        return _with_indices(getattr(F, name)(x, output_size, return_indices=return_mask))


@for_each(2, 3)
def _fractional(rank: int) -> None:
    @functional(name := f"fractional_max_pool{rank}d", example=f"{_ADAPTIVE[rank]}, 2, 0.3")
    @defined_as(random=lambda random_u: random_u is None)
    @defined_as(same_distribution=False)  # the frameworks place their random windows by different rules
    def fractional_max_pool(
        x: Tensor,
        output_size: Any,
        kernel_size: Any = None,
        random_u: float | None = None,
        return_mask: bool = False,
    ) -> Any:
        pool, sizes = getattr(F, name), _output_sizes(output_size, x.shape[2:])
        if kernel_size is not None:
            u = None if random_u is None else x.new_full((*x.shape[:2], len(sizes)), random_u)
            return _with_indices(pool(x, kernel_size, sizes, return_indices=return_mask, _random_samples=u))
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


_POOLED = [1, 2, 4], [1, 2, 2, 3], [1, 2, 2, 2, 2]
_INDEXED = {len(x) - 2: f"{tensors(x)}, {tensors(x, dtype='int32')}, 2" for x in _POOLED}


@for_ranks("nn.functional.max_unpool{0}d", _INDEXED, indices=_positions, output_size=_output_size)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCHW",
    output_size: Any = None,
) -> Tensor:
    unpool = getattr(F, f"max_unpool{len(layouts.spatial_sizes(x, data_format))}d")
    indices = channels_first(indices.long(), data_format)
    sizes = None if output_size is None else as_ints(output_size)
    return in_layout(data_format, unpool, x, indices, kernel_size, stride, padding, sizes)

"""Convolutions, their transposes, and the patches that they are made of."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.facts import evaluate
from opdiff.ops.families.common.operands import is_plain_float
from opdiff.ops.families.common.rows import Call, functional, tensors
from opdiff.ops.families.nn import _layouts as layouts
from opdiff.ops.families.nn._layouts import Pairs, channels_first, for_ranks, in_format, padded, per_axis
from opdiff.ops.inputs import Draw
from opdiff.ops.late import F, Tensor

_EXAMPLES = {
    1: tensors([2, 2, 6], [2, 2, 3], [2]),
    2: tensors([1, 2, 4, 5], [2, 2, 3, 3], [2]),
    3: tensors([1, 2, 3, 3, 4], [2, 2, 2, 2, 2], [2]),
}


def geometry(
    x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, data_format: str
) -> tuple[list[int], list[int], list[int], Pairs]:
    """For each spatial axis: the stride, the dilation, the extent of the dilated kernel, and the padding."""
    sizes = layouts.spatial_sizes(x, data_format)
    if len(weight.shape) != len(x.shape):
        raise NoTwin("the input and the weight have different numbers of axes")
    strides, dilations = per_axis(stride, len(sizes)), per_axis(dilation, len(sizes))
    extents = [d * (k - 1) + 1 for k, d in zip(weight.shape[2:], dilations, strict=True)]
    return strides, dilations, extents, layouts.padding_pairs(padding, sizes, extents, strides, data_format)


def _per_channel(bias: Tensor, channels: int) -> Tensor:
    """Paddle broadcasts a bias of one element."""
    return bias.reshape(1).expand(channels) if bias is not None and bias.numel() == 1 < channels else bias


def _correlation(x: Array, weight: Array, bias: Any, groups: int, data_format: str, call: Call) -> Array:
    strides, dilations, extents, pairs = evaluate(geometry, vars(call))
    x = np.pad(channels_first(x, data_format), [(0, 0), (0, 0), *pairs])
    patches: Any = sliding_window_view(x, extents, tuple(range(2, x.ndim)))
    patches = patches[(..., *(slice(None, None, step) for step in strides + dilations))]
    kernel = "ijk"[: len(pairs)]
    pieces = zip(np.split(patches, groups, 1), np.split(weight, groups), strict=True)
    result = np.concatenate([np.einsum(f"nc...{kernel},oc{kernel}->n...o", *piece) for piece in pieces], -1)
    return in_format(np.moveaxis(result if bias is None else result + bias, -1, 1), data_format)


def _is_documented(x: Array, weight: Array, bias: Any, stride: Any, padding: Any, dilation: Any) -> bool:
    fits = weight.size > 0 and (bias is None or bias.shape == weight.shape[:1])
    return fits and layouts.has_documented_windows(x, padding, stride, dilation)


@for_ranks("nn.functional.conv{0}d conv{0}d", _EXAMPLES, definition=_correlation, documented=_is_documented)
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    strides, dilations, _, pairs = geometry(x, weight, stride, padding, dilation, data_format)
    convolve, x = getattr(F, f"conv{len(pairs)}d"), channels_first(x, data_format)
    if (even := layouts.symmetric(pairs)) is None:
        x = padded(x, pairs)
    bias = _per_channel(bias, weight.size(0))
    return in_format(convolve(x, weight, bias, strides, even or 0, dilations, groups), data_format)


# Transposed


def _least_sizes(
    x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, data_format: str
) -> list[int]:
    """The size of the result without `output_padding`."""
    strides, _, extents, pairs = geometry(x, weight, stride, padding, dilation, data_format)
    axes = zip(layouts.spatial_sizes(x, data_format), strides, extents, pairs, strict=True)
    return [(size - 1) * step + extent - sum(pair) for size, step, extent, pair in axes]


def _largest(draw: Draw) -> Array:
    """The largest `output_size` that the stride allows."""
    try:
        least = evaluate(_least_sizes, draw.specs)
    except NoTwin:  # the twin will say why
        return np.ones(draw.shape)
    sizes = np.add(least, per_axis(draw.args["stride"], len(least))) - 1
    return np.resize(np.roll(sizes, -sum(draw.path)), draw.shape)


def _spread(x: Array, weight: Array, bias: Any, groups: int, data_format: str, call: Call) -> Array | None:
    """Each element adds its multiple of the kernel to the result, and the padding is cut off."""
    if str(call.padding).upper() == "SAME":  # documented only for convolutions that are not transposed
        return None
    strides, dilations, _, pairs = evaluate(geometry, vars(call))
    least = evaluate(_least_sizes, vars(call))
    size, extra = call.output_size, layouts.numbers(call.output_padding)
    sizes = np.add(least, extra) if size is None else per_axis(size, len(least))
    x = np.moveaxis(channels_first(x, data_format), 1, -1)
    pieces = list(zip(np.split(x, groups, -1), np.split(weight, groups), strict=True))
    total: Any = np.zeros((len(x), *np.maximum(sizes, least) + np.sum(pairs, 1), weight.shape[1] * groups))
    for tap in np.ndindex(weight.shape[2:]):
        axes = zip(np.multiply(tap, dilations), x.shape[1:-1], strides, strict=True)
        places = (..., *(slice(start, start + n * step, step) for start, n, step in axes), slice(None))
        total[places] += np.concatenate([part @ kernel[(..., *tap)] for part, kernel in pieces], -1)
    kept: Any = (slice(before, before + n) for (before, _), n in zip(pairs, sizes, strict=True))
    return in_format(np.moveaxis(total if bias is None else total + bias, -1, 1)[(..., *kept)], data_format)


def _cropped(x: Tensor, pairs: Pairs) -> Tensor:
    return padded(x, [(-before, -after) for before, after in pairs])


_GROUPS_FIRST = "x weight bias stride padding output_padding groups dilation output_size data_format"
_ORDERS = {1: _GROUPS_FIRST, 3: _GROUPS_FIRST}


@for_ranks("nn.functional.conv{0}d_transpose", _EXAMPLES, _ORDERS, output_size=_largest, definition=_spread)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
) -> Tensor:
    strides, dilations, _, pairs = geometry(x, weight, stride, padding, dilation, data_format)
    extra = per_axis(output_padding, len(pairs))
    if output_size is not None:
        if any(extra):
            raise NoTwin("output_size and output_padding exclude each other")
        least = _least_sizes(x, weight, stride, padding, dilation, data_format)
        extra = [size - n for size, n in zip(per_axis(output_size, len(pairs)), least, strict=True)]
    conv, even = getattr(F, f"conv_transpose{len(pairs)}d"), layouts.symmetric(pairs)
    bias = _per_channel(bias, weight.size(1) * groups)
    result = conv(channels_first(x, data_format), weight, bias, strides, even or 0, extra, groups, dilations)
    return in_format(result if even else _cropped(result, pairs), data_format)


# Patches


def _borders(paddings: Any) -> Pairs:
    """Unlike elsewhere, four numbers mean top, left, bottom, right."""
    sides = as_ints(paddings)
    top, left, bottom, right = sides if len(sides) == 4 else per_axis(sides, 2) * 2
    return [(top, bottom), (left, right)]


def _has_four_borders(x: Array, paddings: Any) -> bool:
    is_four = isinstance(paddings, list | tuple) and len(paddings) == 4
    return is_plain_float(x) and x.ndim == 3 and is_four and all(type(n) is int and n >= 0 for n in paddings)


@functional(example=f"{tensors([1, 2, 3, 4])}, 2")
def unfold(x: Tensor, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1) -> Tensor:
    even = layouts.symmetric(pairs := _borders(paddings))
    return F.unfold(x if even else padded(x, pairs), kernel_sizes, dilations, even or 0, strides)


@functional(documented=_has_four_borders, example=f"{tensors([1, 8, 6])}, list[3, 4], 2")
def fold(
    x: Tensor, output_sizes: Any, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1
) -> Tensor:
    if even := layouts.symmetric(pairs := _borders(paddings)):
        return F.fold(x, output_sizes, kernel_sizes, dilations, even, strides)
    sizes = [size + sum(pair) for size, pair in zip(per_axis(output_sizes, 2), pairs, strict=True)]
    return _cropped(F.fold(x, sizes, kernel_sizes, dilations, 0, strides), pairs)

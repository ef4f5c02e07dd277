"""Pooling with sliding windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.common.examples import tensors
from opdiff.ops.families.nn._layouts import (
    channels_first,
    has_documented_windows,
    in_format,
    is_channels_last,
    padded,
)
from opdiff.ops.families.nn._windows import (
    TIES,
    Sliding,
    average,
    largest,
    pooled,
    with_indices,
    without_ties,
)
from opdiff.ops.inputs import Positive
from opdiff.ops.late import F, Tensor, torch
from opdiff.ops.table import twin

_1D, _2D, _3D = (f"{tensors(shape)}, 2" for shape in ([1, 2, 6], [1, 2, 4, 6], [1, 2, 4, 4, 4]))


def _is_documented(x: Array, kernel_size: Any, stride: Any, padding: Any) -> bool:
    return has_documented_windows(x, padding, kernel_size, stride)


def _is_documented_maximum(
    x: Array, kernel_size: Any, stride: Any, padding: Any, return_mask: bool, data_format: str
) -> bool:
    """Indices exist only with the channels first."""
    return _is_documented(x, kernel_size, stride, padding) and not (
        return_mask and is_channels_last(data_format)
    )


# Maximum


def _max_pool(x: Tensor, windows: Sliding, return_mask: bool, data_format: str) -> Any:
    pool, x = getattr(F, f"max_pool{len(windows.sizes)}d"), channels_first(x, data_format)
    if (padding := windows.torch_padding) is not None:
        result = pool(x, windows.kernel, windows.stride, padding, 1, windows.ceil_mode, return_mask)
    elif windows.miss_the_input:
        raise NoTwin("a window that covers only padding has no maximum")
    else:
        result = pool(
            padded(x, windows.reach, -math.inf), windows.kernel, windows.stride, 0, 1, False, return_mask
        )
    if not return_mask:
        return in_format(result, data_format)
    values, indices = result
    if padding is None:  # count positions in the input, without its padding
        positions = torch.arange(math.prod(windows.sizes)).reshape(windows.sizes)
        indices = padded(positions, windows.reach, -1).take(indices)
    return with_indices((in_format(values, data_format), in_format(indices, data_format)))


def _maxima(
    x: Array,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    return_mask: bool,
    ceil_mode: bool,
    data_format: str,
) -> Any:
    spans = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format).spans
    values = in_format(largest(channels_first(x, data_format), spans), data_format)
    return (values, None) if return_mask else values


def _any_maximum(x: Array, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, outputs: Any) -> Any:
    if len(outputs) < 2:
        return outputs
    layout = "NCDHW"[: x.ndim]  # indices exist only with the channels first
    return without_ties(x, Sliding.over(x, kernel_size, stride, padding, ceil_mode, layout).spans, outputs)


_ANY_MAXIMUM = Equivalence(TIES, _any_maximum)


@twin(
    "paddle.nn.functional.max_pool1d",
    documented=_is_documented,
    definition=lambda x, kernel_size, stride, padding, return_mask, ceil_mode: _maxima(
        x, kernel_size, stride, padding, return_mask, ceil_mode, "NCL"
    ),
    equivalence=_ANY_MAXIMUM,
    example=_1D,
)
def max_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:
    return _max_pool(x, Sliding.over(x, kernel_size, stride, padding, ceil_mode, "NCL"), return_mask, "NCL")


@twin(
    "paddle.nn.functional.max_pool2d",
    documented=_is_documented_maximum,
    definition=_maxima,
    equivalence=_ANY_MAXIMUM,
    example=_2D,
)
def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _max_pool(x, windows, return_mask, data_format)


@twin(
    "paddle.nn.functional.max_pool3d",
    documented=_is_documented_maximum,
    definition=_maxima,
    equivalence=_ANY_MAXIMUM,
    example=_3D,
)
def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
) -> Any:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _max_pool(x, windows, return_mask, data_format)


# Average


def _avg_pool(
    x: Tensor, windows: Sliding, exclusive: bool, divisor: float | None, data_format: str
) -> Tensor:
    pool, x = getattr(F, f"avg_pool{len(windows.sizes)}d"), channels_first(x, data_format)
    if divisor is not None and divisor % 1:
        raise NoTwin("torch's divisor_override is a whole number")
    override = {} if divisor is None else {"divisor_override": int(divisor)}
    if (padding := windows.torch_padding) is not None:
        result = pool(
            x, windows.kernel, windows.stride, padding, windows.ceil_mode, not exclusive, **override
        )
        return in_format(result, data_format)
    result = pool(padded(x, windows.reach), windows.kernel, windows.stride, **override)
    if not override:  # divide by the share of each window that counts
        counted = padded(x.new_ones(1, 1, *windows.sizes), windows.pairs, 0 if exclusive else 1)
        beyond = [(0, far - near) for (_, near), (_, far) in zip(windows.pairs, windows.reach, strict=True)]
        result = result / pool(padded(counted, beyond), windows.kernel, windows.stride)
    return in_format(result, data_format)


def _averages(
    x: Array,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    exclusive: bool,
    divisor_override: float | None,
    data_format: str,
) -> Array:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
    x = channels_first(x, data_format)
    if divisor_override:
        return (
            in_format(pooled(x, windows.spans, lambda window, _: window.sum(-1)), data_format)
            / divisor_override
        )
    return in_format(average(x, windows.spans, exclusive), data_format)


@twin(
    "paddle.nn.functional.avg_pool1d",
    documented=_is_documented,
    definition=lambda x, kernel_size, stride, padding, ceil_mode, exclusive: _averages(
        x, kernel_size, stride, padding, ceil_mode, exclusive, None, "NCL"
    ),
    example=_1D,
)
def avg_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    return _avg_pool(
        x, Sliding.over(x, kernel_size, stride, padding, ceil_mode, "NCL"), exclusive, None, "NCL"
    )


@twin("paddle.nn.functional.avg_pool2d", documented=_is_documented, definition=_averages, example=_2D)
def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _avg_pool(x, windows, exclusive, divisor_override, data_format)


@twin("paddle.nn.functional.avg_pool3d", documented=_is_documented, definition=_averages, example=_3D)
def avg_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _avg_pool(x, windows, exclusive, divisor_override, data_format)


# Norm


def _lp_pool(pool: Any, x: Tensor, norm_type: float, windows: Sliding, data_format: str) -> Tensor:
    x, ceil_mode = channels_first(x, data_format), windows.ceil_mode
    if any(map(any, windows.pairs)):  # torch's has no padding
        if norm_type < 0:
            raise NoTwin("zero padding is not neutral for a negative norm_type")
        x, ceil_mode = padded(x, windows.reach), False
    kernel = windows.kernel if len(windows.kernel) > 1 else windows.kernel[0]
    return in_format(pool(x, norm_type, kernel, windows.stride, ceil_mode), data_format)


def _norms(
    x: Array, norm_type: float, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, data_format: str
) -> Array | None:
    if math.isnan(norm_type) or (x < 0).any():
        return None
    spans = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format).spans
    if math.isinf(norm_type):  # the limit: the largest element, or the smallest
        extreme = np.max if norm_type > 0 else np.min
        limits = pooled(channels_first(x, data_format), spans, lambda window, _: extreme(window, -1))
        return in_format(limits, data_format)
    sums = pooled(channels_first(x, data_format) ** norm_type, spans, lambda window, _: window.sum(-1))
    return in_format(sums ** (1 / norm_type), data_format)


@twin(
    "paddle.nn.functional.lp_pool1d",
    documented=_is_documented,
    x=Positive,
    definition=_norms,
    example=f"{_1D}, 2",
)
def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
) -> Tensor:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _lp_pool(F.lp_pool1d, x, norm_type, windows, data_format)


@twin(
    "paddle.nn.functional.lp_pool2d",
    documented=_is_documented,
    x=Positive,
    definition=_norms,
    example=f"{_2D}, 2",
)
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _lp_pool(F.lp_pool2d, x, norm_type, windows, data_format)

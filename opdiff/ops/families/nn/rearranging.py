"""Operators of `nn.functional` that pad images and move their pixels, channels and frames."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_ints, as_number
from opdiff.ops.families.common.positions import Ints
from opdiff.ops.families.common.rows import defined_as, functional
from opdiff.ops.families.nn._layouts import in_layout, is_channels_last, numbers
from opdiff.ops.inputs import Draw, Within
from opdiff.ops.late import F, Tensor, torch

_IMAGES = 'Tensor([2, 4, 4, 6],"float32")'


def _pad_widths(draw: Draw) -> Any:
    """Reflecting and wrapping need more of the image than they add."""
    shape = draw.specs["x"].shape
    spatial = shape[1:-1] if is_channels_last(draw.specs["data_format"] or "NC") else shape[2:]
    most = 2 if draw.specs["mode"] in ("constant", "replicate") else min([3, *spatial]) - 1
    return Within(0, most)(draw)


def _numpy_pad(x: Array, pad: Ints, mode: str, value: Any, data_format: Any, pad_from_left_axis: bool) -> Any:
    pairs = np.reshape(numbers(pad), (-1, 2)).tolist()
    is_spatial = len(pairs) == x.ndim - 2
    if not is_spatial and (mode != "constant" or isinstance(pad, np.ndarray)):
        return None
    pairs = pairs if len(pairs) == x.ndim and pad_from_left_axis else pairs[::-1]
    pairs += [[0, 0]] if is_spatial and is_channels_last(data_format or "NC") else []
    how: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, [[0, 0]] * (x.ndim - len(pairs)) + pairs, how, **options)


@functional(pad=_pad_widths, definition=_numpy_pad, example=f'{_IMAGES}, list[1,2,0,1,], "reflect"')
def pad(
    x: Tensor,
    pad: Ints,
    mode: str = "constant",
    value: Any = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Tensor:
    widths, value = as_ints(pad), as_number(value) if mode == "constant" else None
    if torch.is_tensor(pad) and not widths:
        return x.clone()
    if mode != "constant" or len(widths) == 2 * (x.ndim - 2):
        return in_layout(data_format or "NC", F.pad, x, widths, mode, value)
    if len(widths) == 2 * x.ndim and pad_from_left_axis:  # torch always starts from the last axis
        widths = [n for axis in reversed(range(x.ndim)) for n in widths[2 * axis : 2 * axis + 2]]
    return F.pad(x, widths, mode, value)


@functional(padding=Within(0, 2), example=f"{_IMAGES}, list[1,2,0,1,]")
def zeropad2d(x: Tensor, padding: Ints, data_format: str = "NCHW") -> Tensor:
    return in_layout(data_format, F.pad, x, as_ints(padding))


def _numpy_shuffle(x: Array, up: int, down: int, data_format: str) -> Array:
    """Channels become blocks of up × up pixels, and blocks of down × down pixels become channels."""
    n, c, h, w = (x := x.transpose(0, 3, 1, 2) if data_format == "NHWC" else x).shape
    c, h, w = c // up**2, h // down, w // down
    blocks = x.reshape(n, c, up, up, h, down, w, down).transpose(0, 1, 5, 7, 4, 2, 6, 3)
    out = blocks.reshape(n, c * down**2, h * up, w * up)
    return out.transpose(0, 2, 3, 1) if data_format == "NHWC" else out


@functional(example=f"{_IMAGES}, 2")
@defined_as(lambda x, upscale_factor, data_format: _numpy_shuffle(x, upscale_factor, 1, data_format))
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW") -> Tensor:
    return in_layout(data_format, F.pixel_shuffle, x, upscale_factor)


@functional(example=f"{_IMAGES}, 2")
@defined_as(lambda x, downscale_factor, data_format: _numpy_shuffle(x, 1, downscale_factor, data_format))
def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW") -> Tensor:
    return in_layout(data_format, F.pixel_unshuffle, x, downscale_factor)


@functional(example=f"{_IMAGES}, 2")
def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW") -> Tensor:
    return in_layout(data_format, F.channel_shuffle, x, groups)


@functional(example=f"{_IMAGES}, 2")
def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Tensor:
    def shifted(x: Tensor) -> Tensor:
        frames = F.pad(x.unflatten(0, (-1, seg_num)), (0, 0, 0, 0, 0, 0, 1, 1))
        first, second = int(x.size(1) * shift_ratio), int(x.size(1) * 2 * shift_ratio)
        parts = frames[:, :-2, :first], frames[:, 2:, first:second], frames[:, 1:-1, second:]
        return torch.cat(parts, 2).flatten(0, 1)

    return in_layout(data_format, shifted, x)

"""Images: resizing, sampling on grids, padding and rearranging."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints, as_number
from opdiff.ops.families.common.operands import is_plain_float
from opdiff.ops.families.common.rows import Call, defined_as, definition_of, functional, tensors
from opdiff.ops.families.nn import _layouts as layouts
from opdiff.ops.families.nn._layouts import channels_first, in_format, in_layout, numbers, per_axis, variant
from opdiff.ops.families.nn.pooling import adaptive_averages
from opdiff.ops.inputs import Between, Draw, Within
from opdiff.ops.late import F, Ints, Tensor, torch

_LINEAR = {"linear": 1, "bilinear": 2, "trilinear": 3}
_LAYOUTS = {3: "NCW", 4: "NCHW", 5: "NCDHW"}


def _layout(x: Any, data_format: str | None) -> str:
    return data_format or _LAYOUTS.get(x.ndim, "NCHW")


def _targets(
    sizes: Sequence[int], size: Any, scale_factor: Any, recompute: bool | None
) -> list[tuple[int, float]]:
    """For each axis: its new size, and the distance in the input between two neighbours of the result."""
    if size is not None:
        return [(new, old / max(new, 1)) for old, new in zip(sizes, per_axis(size, len(sizes)), strict=True)]
    scales = np.resize(numbers(scale_factor), len(sizes)).tolist()
    new = [math.floor(old * scale) for old, scale in zip(sizes, scales, strict=True)]
    if recompute:
        return _targets(sizes, new, None, None)
    return [(n, 1 / s) for n, s in zip(new, scales, strict=True)]


def _cubic(distance: Array) -> Array:
    """Keys' kernel, with the a = -0.75 of both frameworks."""
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


def _is_area_by_scale(x: Array, size: Any, scale_factor: Any, call: Call) -> bool:
    by_scale = isinstance(scale_factor, float | list | tuple) and size is call.recompute_scale_factor is None
    return call.mode == "area" and by_scale and not call.align_corners and is_plain_float(x)


def _interpolated(x: Array, call: Call, recompute_scale_factor: bool | None, antialias: bool) -> Array | None:
    mode, aligned, layout = call.mode.lower(), call.align_corners, _layout(x, call.data_format)
    cubic = mode == "bicubic"
    if mode == "area" and not (antialias or aligned) and x.dtype.kind == "f":
        targets = _targets(channels_first(x, layout).shape[2:], call.size, call.scale_factor, None)
        return adaptive_averages(x, [count for count, _ in targets], layout)
    if antialias or not (cubic or mode in _LINEAR) or x.dtype.kind != "f" or not np.isfinite(x).all():
        return None
    x = channels_first(x, layout)
    targets = _targets(x.shape[2:], call.size, call.scale_factor, recompute_scale_factor)
    for axis, (count, step) in enumerate(targets, start=2):
        if count == x.shape[axis] and step != 1 and not aligned:
            return None  # copying an axis that keeps its size is as good as resampling it
        last, centre = x.shape[axis] - 1, 0 if call.align_mode == 1 and not cubic else 0.5
        source = np.linspace(0, last, count) if aligned else (np.arange(count) + centre) * step - centre
        taps = np.floor(source)[:, None] + ([-1, 0, 1, 2] if cubic else [0, 1])
        distance = abs(taps - source[:, None])
        values = np.moveaxis(x, axis, -1)[..., taps.clip(0, last).astype(int)]
        x = np.moveaxis((values * (_cubic(distance) if cubic else 1 - distance)).sum(-1), -1, axis)
    return in_format(x, layout)


def _from_corner(x: Tensor, targets: list[tuple[int, float]]) -> Tensor:
    """Linear interpolation for align_mode=1, which torch lacks: pixel i comes from i * step."""
    if not x.is_floating_point():
        raise NoTwin("torch has no align_mode=1, and its composition needs floats")
    if x.shape[2:] == tuple(count for count, _ in targets):
        return x.clone()  # as in torch's own modes
    for axis, (count, step) in enumerate(targets, start=2):
        source = torch.arange(count, dtype=torch.promote_types(x.dtype, torch.float32)) * step
        left, right = ((source.long() + n).clamp(max=x.size(axis) - 1) for n in (0, 1))
        share = source.frac().reshape(count, *[1] * (x.ndim - axis - 1)).to(x.dtype)
        x = torch.lerp(x.index_select(axis, left), x.index_select(axis, right), share)
    return x


_IMAGE = f'{tensors([1, 2, 3, 4])}, list[5, 7], mode="bilinear"'
_RESIZING: dict[str, Any] = {"size": Within(2, 7), "scale_factor": Within(1, 3), "definition": _interpolated}


@functional(**_RESIZING, documented=_is_area_by_scale, example=_IMAGE)
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    mode, layout = mode.lower(), _layout(x, data_format)
    sizes, x = layouts.spatial_sizes(x, layout), channels_first(x, layout)
    size = None if size is None else per_axis(size, len(sizes))
    scales: Any = None if scale_factor is None else [float(n) for n in numbers(scale_factor)]
    from_corner = align_mode == 1 and _LINEAR.get(mode) == len(sizes) and not (align_corners or antialias)
    if from_corner and bool(size) != bool(scales):  # otherwise torch refuses, as it should
        return in_format(_from_corner(x, _targets(sizes, size, scales, recompute_scale_factor)), layout)
    scales = scales[0] if scales and len(scales) == 1 else scales
    aligned = True if align_corners and mode != "area" else None
    result = F.interpolate(x, size, scales, mode, aligned, recompute_scale_factor, antialias)
    return in_format(result, layout)


_UPSAMPLE = "x size scale_factor mode align_corners align_mode data_format"
variant("nn.functional.upsample", interpolate, _UPSAMPLE, {}, **_RESIZING, example=_IMAGE)


def _image_shape(draw: Draw) -> Array:
    """Small sizes, after theta's own batch size."""
    sizes = draw.uniform(2, 5)
    if not any(draw.path):
        sizes.flat[0] = draw.specs["theta"].shape[0]
    return sizes


def _affine_grid(theta: Array, out_shape: Any, align_corners: bool) -> Array | None:
    sizes = numbers(out_shape)[2:]
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)], -1)
    return None if align_corners and 1 in sizes else np.einsum("nij,...j->n...i", theta, points)


@functional(out_shape=_image_shape, example=f"{tensors([2, 2, 3])}, list[2, 1, 3, 4]")
@defined_as(_affine_grid)
def affine_grid(theta: Tensor, out_shape: Any, align_corners: bool = True) -> Tensor:
    return F.affine_grid(theta, as_ints(out_shape), align_corners)


_Grid = Between(-1.3, 1.3)  # the image ends at 1, so some points meet the padding


@definition_of("nn.functional.grid_sample", grid=_Grid, example=tensors([1, 2, 3, 4], [1, 3, 3, 2]))
def _sampled(
    x: Array, grid: Array, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Array | None:
    if mode not in ("bilinear", "nearest") or not (np.isfinite(x).all() and np.isfinite(grid).all()):
        return None
    last, grid = np.array(x.shape[2:]) - 1, grid[..., ::-1]
    grid = abs((grid - 1) % 4 - 2) - 1 if padding_mode == "reflection" else grid
    source = (grid + 1) * last / 2 + (0 if align_corners else grid / 2)
    source = source.clip(-1, last + 1) if padding_mode == "zeros" else source.clip(0, last)
    if mode == "nearest" and np.any(abs(source % 1 - 0.5) < 1e-6 * (last + 1)):
        return None  # between two pixels, either is nearest
    source = source.round() if mode == "nearest" else source
    batch, total = np.indices(grid.shape[:-1])[0], np.zeros(())
    for corner in product((0, 1), repeat=len(last)):
        taps = np.floor(source).astype(int) + corner
        shares = ((1 - abs(taps - source)) * (taps >= 0) * (taps <= last)).prod(-1, keepdims=True)
        total = total + shares * np.moveaxis(x, 1, -1)[(batch, *np.moveaxis(taps.clip(0, last), -1, 0))]
    return np.moveaxis(total, -1, 1)


# Padding, and moving pixels, channels and frames


_IMAGES = 'Tensor([2, 4, 4, 6],"float32")'


def _pad_widths(draw: Draw) -> Any:
    """Reflecting and wrapping need more of the image than they add."""
    shape = draw.specs["x"].shape
    spatial = shape[1:-1] if layouts.is_channels_last(draw.specs["data_format"] or "NC") else shape[2:]
    most = 2 if draw.specs["mode"] in ("constant", "replicate") else min([3, *spatial]) - 1
    return Within(0, most)(draw)


def _numpy_pad(x: Array, pad: Ints, mode: str, value: Any, data_format: Any, pad_from_left_axis: bool) -> Any:
    pairs = np.reshape(numbers(pad), (-1, 2)).tolist()
    is_spatial = len(pairs) == x.ndim - 2
    if not is_spatial and (mode != "constant" or isinstance(pad, np.ndarray)):
        return None
    pairs = pairs if len(pairs) == x.ndim and pad_from_left_axis else pairs[::-1]
    pairs += [[0, 0]] if is_spatial and layouts.is_channels_last(data_format or "NC") else []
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
    n, c, h, w = (x := channels_first(x, data_format)).shape
    c, h, w = c // up**2, h // down, w // down
    blocks = x.reshape(n, c, up, up, h, down, w, down).transpose(0, 1, 5, 7, 4, 2, 6, 3)
    return in_format(blocks.reshape(n, c * down**2, h * up, w * up), data_format)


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

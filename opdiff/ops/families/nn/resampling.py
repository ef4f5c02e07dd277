"""Resizing images, and sampling them on grids."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.families.common.operands import is_plain_float
from opdiff.ops.families.common.rows import defined_as, definition_of, functional, tensors
from opdiff.ops.families.nn._layouts import channels_first, in_format, numbers, per_axis, spatial_sizes
from opdiff.ops.families.nn.adaptive import adaptive_spans
from opdiff.ops.families.nn.pooling import average
from opdiff.ops.inputs import Between, Draw, Within
from opdiff.ops.late import F, Tensor, torch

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
    return (
        _targets(sizes, new, None, None)
        if recompute
        else [(n, 1 / s) for n, s in zip(new, scales, strict=True)]
    )


def _cubic(distance: Array) -> Array:
    """Keys' kernel, with the a = -0.75 of both frameworks."""
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


def _is_area_by_scale(
    x: Array, size: Any, scale_factor: Any, mode: str, align_corners: bool, recompute_scale_factor: Any
) -> bool:
    by_scale = (
        size is None and isinstance(scale_factor, float | list | tuple) and recompute_scale_factor is None
    )
    return mode == "area" and by_scale and not align_corners and is_plain_float(x)


def _interpolated(
    x: Array,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool,
    align_mode: int,
    data_format: str | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Array | None:
    cubic, layout = mode.lower() == "bicubic", _layout(x, data_format)
    if mode.lower() == "area" and not (antialias or align_corners) and x.dtype.kind == "f":
        x = channels_first(x, layout)
        counts = [count for count, _ in _targets(x.shape[2:], size, scale_factor, None)]
        return in_format(average(x, adaptive_spans(x.shape[2:], counts)), layout)
    if antialias or not (cubic or mode.lower() in _LINEAR) or x.dtype.kind != "f" or not np.isfinite(x).all():
        return None
    x = channels_first(x, layout)
    for axis, (count, step) in enumerate(
        _targets(x.shape[2:], size, scale_factor, recompute_scale_factor), start=2
    ):
        if count == x.shape[axis] and step != 1 and not align_corners:
            return None  # copying an axis that keeps its size is as good as resampling it
        last, centre = x.shape[axis] - 1, 0 if align_mode == 1 and not cubic else 0.5
        source = np.linspace(0, last, count) if align_corners else (np.arange(count) + centre) * step - centre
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


_SIZES: dict[str, Any] = {"size": Within(2, 7), "scale_factor": Within(1, 3)}
_IMAGE = f'{tensors([1, 2, 3, 4])}, list[5, 7], mode="bilinear"'


@functional(**_SIZES, definition=_interpolated, documented=_is_area_by_scale, example=_IMAGE)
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
    sizes, x = spatial_sizes(x, layout), channels_first(x, layout)
    size = None if size is None else per_axis(size, len(sizes))
    scales: Any = None if scale_factor is None else [float(n) for n in numbers(scale_factor)]
    from_corner = align_mode == 1 and _LINEAR.get(mode) == len(sizes) and not (align_corners or antialias)
    if from_corner and bool(size) != bool(scales):  # otherwise torch refuses, as it should
        return in_format(_from_corner(x, _targets(sizes, size, scales, recompute_scale_factor)), layout)
    scales = scales[0] if scales and len(scales) == 1 else scales
    aligned = True if align_corners and mode != "area" else None
    result = F.interpolate(x, size, scales, mode, aligned, recompute_scale_factor, antialias)
    return in_format(result, layout)


@functional(**_SIZES, example=_IMAGE)
@defined_as(partial(_interpolated, recompute_scale_factor=None, antialias=False))
def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
) -> Tensor:
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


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

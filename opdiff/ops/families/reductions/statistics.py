"""Medians, quantiles, histograms and covariances."""

import math
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.convert import as_axes, as_number
from opdiff.ops.facts import Formula
from opdiff.ops.families.common.lanes import numpy_axes, over_axes
from opdiff.ops.families.common.operands import floating, is_integral, on_cpu, other_dtype
from opdiff.ops.families.common.rows import ROWS, defined_as, entry, linalg
from opdiff.ops.families.reductions._ties import SELECTED
from opdiff.ops.inputs import Draw, Within, anything, usually, with_nan
from opdiff.ops.late import Tensor, torch

_POINTS = 'Tensor([24],"float32"), bins=5'
_SELECTING: dict[str, Any] = {"equivalence": SELECTED, "example": f"{ROWS}, 1"}


def _middle(lower: Any, x: Tensor, axis: Any, keepdim: bool, mode: str) -> Any:
    """`lower` is a torch median, which gives the smaller of two middle values."""
    if mode == "min" and isinstance(axis, int):
        return lower(x, axis, keepdim)

    def values(x: Tensor) -> Tensor:
        if axis is None:
            return lower(x).reshape([1] * x.ndim) if keepdim else lower(x)
        return over_axes(lambda *lanes: lower(*lanes).values, x, axis, keepdim)

    is_odd = math.prod(x.size(dim) for dim in as_axes(axis, x) if x.ndim) % 2
    if mode == "min" or (is_odd and (lower is torch.median or is_integral(x))):
        return values(x)
    x = floating(x, torch.float64)
    # The mirror image has the upper middle value. torch.quantile would turn an infinite one into NaN.
    return values(x) / 2 - values(-x.flip(as_axes(axis, x))) / 2


def _median(average: Any, quantile: Any) -> Formula:
    def definition(x: Array, axis: Any, keepdim: bool, mode: str) -> Any:
        if mode == "avg":
            return average(x, numpy_axes(axis, x), keepdims=keepdim)
        values = quantile(x, 0.5, numpy_axes(axis, x), keepdims=keepdim, method="lower")
        return (values, None) if isinstance(axis, int) else values  # the index is one of several

    return definition


@entry(**other_dtype(_median(np.median, np.quantile), "float32", "if"), **_SELECTING)
def median(x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg") -> Any:
    return _middle(torch.median, x, axis, keepdim, mode)


@entry(x=with_nan, definition=_median(np.nanmedian, np.nanquantile), drops_nan=True, **_SELECTING)
def nanmedian(x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    return _middle(torch.nanmedian, x, axis, keepdim, mode)


def _quantiles(name: str, **data: Any) -> None:
    def definition(x: Array, q: Any, axis: Any, keepdim: bool, interpolation: str) -> Array | None:
        """Where ranks are rounded, a level's last bit decides; between infinities, numpy is not reliable."""
        if interpolation != "linear" or np.isinf(x).any():
            return None
        return getattr(np, name)(x, q, numpy_axes(axis, x), keepdims=keepdim)

    @entry(name, q=Within(0, 1), definition=definition, example=f"{ROWS}, 0.3, 1", **data)
    def quantile(
        x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear"
    ) -> Tensor:
        if not x.is_floating_point():  # torch takes only floats
            result = quantile(x.double(), q, axis, keepdim, interpolation)
            return result if interpolation in ("linear", "midpoint") else result.to(x.dtype)
        q = q.to(x.dtype) if torch.is_tensor(q) else torch.tensor(q, dtype=x.dtype, device=x.device)
        function = partial(getattr(torch, name), interpolation=interpolation)
        return over_axes(lambda x, *lane: function(x, q, *lane), x, axis, keepdim)


_quantiles("quantile")
_quantiles("nanquantile", x=with_nan, drops_nan=True)


def _around(draw: Draw, low: Any, high: Any) -> Array:
    """Mostly between the outer edges of a histogram, and a few beyond."""
    values = low + (high - low) * draw.rng.uniform(-0.1, 1.1, draw.shape)
    return values if dtypes.is_inexact(draw.dtype) else values.round()


@usually
def _samples(draw: Draw) -> Array:
    low, high = draw.args["min"], draw.args["max"]
    return _around(draw, low, high) if low < high else anything(draw)


@usually
def _points(draw: Draw) -> Array:
    ranges = np.asarray(draw.args["ranges"] or [])
    fits = (ranges.size / 2,) == draw.shape[-1:]
    return _around(draw, ranges[::2], ranges[1::2]) if fits else anything(draw)


def _edges(draw: Draw) -> Array:
    return np.linspace(-2, 2, draw.size) + draw.rng.uniform(-1, 1, draw.size) / draw.size


def _binned(points: Tensor, bins: int, low: float, high: float, **options: Any) -> Any:
    return on_cpu(torch.histogram, points, bins, range=None if low == high == 0 else (low, high), **options)


def _histogram(input: Array, bins: int, min: float, max: float, weight: Any, density: bool) -> Array | None:
    """Which bin gets a value on an inner edge, or within rounding of any edge, is not documented."""
    low, high = (input.min(), input.max()) if min == max == 0 else (min, max)
    counts, edges = np.histogram(input, bins, (low, high), density=density, weights=weight)
    inner, blur = input[(input != low) & (input != high)], 1e-6 * abs(edges).max()
    is_clear = np.array_equal(edges.searchsorted(inner - blur), edges.searchsorted(inner + blur))
    return counts if is_clear and low < high else None


@entry(definition=_histogram, input=_samples, weight=Within(0.1, 3), example=_POINTS)
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor = None,
    density: bool = False,
) -> Tensor:
    points = floating(input, torch.float64)
    if weight is None and not density:
        return torch.histc(points, bins, min, max).long()
    weight = None if weight is None else weight.to(points.dtype)
    return _binned(points, bins, min, max, weight=weight, density=density).hist


def _bin_edges(input: Array, bins: int, min: float, max: float) -> Array:
    return np.histogram_bin_edges(input, bins, None if min == max == 0 else (min, max))


@entry(input=_samples, example=_POINTS, **other_dtype(_bin_edges, "float64", "f"))
def histogram_bin_edges(input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0) -> Tensor:
    return _binned(floating(input), bins, min, max).bin_edges


@entry(x=_points, bins=_edges, weights=Within(0.1, 3), example='Tensor([24, 2],"float32"), 3')
def histogramdd(
    x: Tensor, bins: Any = 10, ranges: Any = None, density: bool = False, weights: Tensor = None
) -> Any:
    if not isinstance(bins, int) and not isinstance(bins[0], int):  # the edges themselves
        edges = [torch.as_tensor(row, dtype=x.dtype, device=x.device) for row in bins]
        return on_cpu(torch.histogramdd, x, edges, weight=weights, density=density)
    return on_cpu(torch.histogramdd, x, bins, range=ranges, weight=weights, density=density)


@entry(x=Within(0, 9), minlength=Within(0, 14), example='Tensor([16],"int64")')
@defined_as(lambda x, weights, minlength: np.bincount(x, weights, as_number(minlength)))
def bincount(x: Tensor, weights: Tensor = None, minlength: Any = 0) -> Tensor:
    return torch.bincount(x, weights, int(minlength))


def _by_rows(x: Tensor, rowvar: bool) -> Tensor:
    return x if rowvar or x.ndim < 2 else x.T


def _covariance(x: Array, rowvar: bool, ddof: bool, fweights: Any, aweights: Any) -> Array:
    return np.cov(_by_rows(x, rowvar), ddof=int(ddof), fweights=fweights, aweights=aweights)


@linalg(fweights=lambda draw: draw.rng.integers(1, 5, draw.shape), aweights=Within(0.5, 3), example=ROWS)
@defined_as(_covariance)
def cov(
    x: Tensor, rowvar: bool = True, ddof: bool = True, fweights: Tensor = None, aweights: Tensor = None
) -> Tensor:
    fweights = None if fweights is None else fweights.round().long()
    aweights = None if aweights is None else aweights.to(x.dtype)
    return torch.cov(_by_rows(x, rowvar), correction=int(ddof), fweights=fweights, aweights=aweights)


@linalg(definition=lambda x, rowvar: np.corrcoef(_by_rows(x, rowvar)), example=ROWS)
def corrcoef(x: Tensor, rowvar: bool = True) -> Tensor:
    return torch.corrcoef(_by_rows(x, rowvar))

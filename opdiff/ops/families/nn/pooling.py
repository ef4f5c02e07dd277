"""Pooling with sliding windows, and in numpy over any windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.common.rows import Call, defined_as, for_each, functional, tensors
from opdiff.ops.families.nn import _layouts as layouts
from opdiff.ops.families.nn._layouts import Pairs, channels_first, in_format, in_layout, padded
from opdiff.ops.inputs import Positive
from opdiff.ops.late import F, Tensor, torch

_EXAMPLES = {len(x) - 2: f"{tensors(x)}, 2" for x in ([1, 2, 6], [1, 2, 4, 6], [1, 2, 4, 4, 4])}
TIES = "the indices of tied maxima"

Spans = list[list[tuple[int, int]]]
"""For each spatial axis, where each window starts and stops. Padding lies below 0 and beyond the size."""


def pooled(x: Array, spans: Spans, pool: Callable[[Array, int], Array]) -> Array:
    """Pool one axis after the other. `pool` gets a window along the last axis, and its width with padding."""
    for axis, windows in enumerate(spans, start=2):
        if any(stop <= 0 or start >= x.shape[axis] for start, stop in windows):
            raise ValueError("a window that covers no element has no value")
        rows = np.moveaxis(x, axis, -1)
        x = np.stack([pool(rows[..., max(start, 0) : stop], stop - start) for start, stop in windows], axis)
    return x


def largest(x: Array, spans: Spans) -> Array:
    return pooled(x, spans, lambda window, _: window.max(-1))


def average(x: Array, spans: Spans, exclusive: bool = True) -> Array:
    return pooled(x, spans, lambda window, width: window.mean(-1) if exclusive else window.sum(-1) / width)


def with_indices(result: Any) -> Any:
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


@dataclass(frozen=True)
class Sliding:
    """Windows of one size, at even steps."""

    sizes: Sequence[int]
    kernel: list[int]
    stride: list[int]
    pairs: Pairs
    ceil_mode: bool

    @classmethod
    def over(
        cls, x: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, layout: str
    ) -> Sliding:
        sizes = layouts.spatial_sizes(x, layout)
        if ceil_mode and str(padding).upper() == "VALID":
            raise NoTwin('padding="VALID" and ceil_mode exclude each other')
        kernel = layouts.per_axis(kernel_size, len(sizes))
        steps = kernel if stride is None else layouts.per_axis(stride, len(sizes))
        pairs = layouts.padding_pairs(padding, sizes, kernel, steps, layout)
        return cls(sizes, kernel, steps, pairs, ceil_mode)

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
    def miss_the_input(self) -> bool:
        """Whether any window lies wholly in the padding."""
        axes = zip(self.sizes, self.spans, strict=True)
        return any(stop <= 0 or start >= size for size, spans in axes for start, stop in spans)

    @property
    def reach(self) -> Pairs:
        """The padding with which every window fits whole, and no other does."""
        axes = zip(self.sizes, self.kernel, self.pairs, self.spans, strict=True)
        return [(before, spans[-1][0] + k - n if spans else after) for n, k, (before, after), spans in axes]


def _is_documented(x: Array, kernel_size: Any, stride: Any, padding: Any) -> bool:
    return layouts.has_documented_windows(x, padding, kernel_size, stride)


def _is_documented_maximum(
    x: Array, kernel_size: Any, stride: Any, padding: Any, return_mask: bool, data_format: str
) -> bool:
    """Indices exist only with the channels first."""
    is_refused = return_mask and layouts.is_channels_last(data_format)
    return _is_documented(x, kernel_size, stride, padding) and not is_refused


# Maximum


def max_pool(x: Tensor, windows: Sliding, return_mask: bool, data_format: str) -> Any:
    pool, x = getattr(F, f"max_pool{len(windows.sizes)}d"), channels_first(x, data_format)
    if (padding := windows.torch_padding) is not None:
        result = pool(x, windows.kernel, windows.stride, padding, 1, windows.ceil_mode, return_mask)
    elif windows.miss_the_input:
        raise NoTwin("a window that covers only padding has no maximum")
    else:
        x = padded(x, windows.reach, -math.inf)
        result = pool(x, windows.kernel, windows.stride, 0, 1, False, return_mask)
    if not return_mask:
        return in_format(result, data_format)
    values, indices = result
    if padding is None:  # count positions in the input, without its padding
        positions = torch.arange(math.prod(windows.sizes)).reshape(windows.sizes)
        indices = padded(positions, windows.reach, -1).take(indices)
    return with_indices((in_format(values, data_format), in_format(indices, data_format)))


def _maxima(x: Array, return_mask: bool, call: Call, data_format: str) -> Any:
    spans = Sliding.over(x, call.kernel_size, call.stride, call.padding, call.ceil_mode, data_format).spans
    values = in_layout(data_format, largest, x, spans)
    return (values, None) if return_mask else values


def _any_maximum(x: Array, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, outputs: Any) -> Any:
    if len(outputs) < 2:
        return outputs
    layout = "NCDHW"[: x.ndim]  # indices exist only with the channels first
    return without_ties(x, Sliding.over(x, kernel_size, stride, padding, ceil_mode, layout).spans, outputs)


_ANY_MAXIMUM = Equivalence(TIES, _any_maximum)


@functional(documented=_is_documented, equivalence=_ANY_MAXIMUM, example=_EXAMPLES[1])
@defined_as(partial(_maxima, data_format="NCL"))
def max_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:
    return max_pool(x, Sliding.over(x, kernel_size, stride, padding, ceil_mode, "NCL"), return_mask, "NCL")


@for_each(2, 3)
def _maximum(rank: int) -> None:
    facts = {"documented": _is_documented_maximum, "definition": _maxima, "equivalence": _ANY_MAXIMUM}

    @functional(f"max_pool{rank}d", **facts, example=_EXAMPLES[rank])
    def pool(
        x: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = layouts.LAYOUTS[rank],
    ) -> Any:
        windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
        return max_pool(x, windows, return_mask, data_format)


# Average


def _avg_pool(
    x: Tensor, windows: Sliding, exclusive: bool, divisor: float | None, data_format: str
) -> Tensor:
    pool, x = getattr(F, f"avg_pool{len(windows.sizes)}d"), channels_first(x, data_format)
    if divisor is not None and divisor % 1:
        raise NoTwin("torch's divisor_override is a whole number")
    override = {} if divisor is None else {"divisor_override": int(divisor)}
    if (padding := windows.torch_padding) is not None:
        settings = windows.kernel, windows.stride, padding, windows.ceil_mode, not exclusive
        return in_format(pool(x, *settings, **override), data_format)
    result = pool(padded(x, windows.reach), windows.kernel, windows.stride, **override)
    if not override:  # divide by the share of each window that counts
        counted = padded(x.new_ones(1, 1, *windows.sizes), windows.pairs, 0 if exclusive else 1)
        beyond = [(0, far - near) for (_, near), (_, far) in zip(windows.pairs, windows.reach, strict=True)]
        result = result / pool(padded(counted, beyond), windows.kernel, windows.stride)
    return in_format(result, data_format)


def _averages(x: Array, call: Call, divisor_override: float | None, data_format: str) -> Array:
    spans = Sliding.over(x, call.kernel_size, call.stride, call.padding, call.ceil_mode, data_format).spans
    if divisor_override:
        return in_layout(data_format, pooled, x, spans, _sum) / divisor_override
    return in_layout(data_format, average, x, spans, call.exclusive)


def _sum(window: Array, width: int) -> Array:
    return window.sum(-1)


@functional(documented=_is_documented, example=_EXAMPLES[1])
@defined_as(partial(_averages, divisor_override=None, data_format="NCL"))
def avg_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, "NCL")
    return _avg_pool(x, windows, exclusive, None, "NCL")


@for_each(2, 3)
def _average(rank: int) -> None:
    @functional(f"avg_pool{rank}d", documented=_is_documented, definition=_averages, example=_EXAMPLES[rank])
    def pool(
        x: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = layouts.LAYOUTS[rank],
    ) -> Tensor:
        windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
        return _avg_pool(x, windows, exclusive, divisor_override, data_format)


# Norm


def _norms(x: Array, norm_type: float, call: Call, data_format: str) -> Array | None:
    if math.isnan(norm_type) or (x < 0).any():
        return None
    spans = Sliding.over(x, call.kernel_size, call.stride, call.padding, call.ceil_mode, data_format).spans
    if math.isinf(norm_type):  # the limit: the largest element, or the smallest
        extreme = np.max if norm_type > 0 else np.min
        return in_layout(data_format, pooled, x, spans, lambda window, _: extreme(window, -1))
    return in_layout(data_format, pooled, x**norm_type, spans, _sum) ** (1 / norm_type)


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
        windows = Sliding.over(x, kernel_size, stride, padding, ceil_mode, data_format)
        x = channels_first(x, data_format)
        if any(map(any, windows.pairs)):  # torch's has no padding
            if norm_type < 0:
                raise NoTwin("zero padding is not neutral for a negative norm_type")
            x, ceil_mode = padded(x, windows.reach), False
        kernel = windows.kernel if len(windows.kernel) > 1 else windows.kernel[0]
        return in_format(getattr(F, name)(x, norm_type, kernel, windows.stride, ceil_mode), data_format)

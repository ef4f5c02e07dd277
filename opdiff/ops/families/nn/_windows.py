"""Which elements each pooling window covers, and the facts that follow from that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.families.nn._layouts import Pairs, padding_pairs, per_axis, spatial_sizes, symmetric

TIES = "the indices of tied maxima"

Spans = list[list[tuple[int, int]]]
"""For each spatial axis, where each window starts and stops. Padding lies below 0 and beyond the size."""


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
        sizes = spatial_sizes(x, layout)
        if ceil_mode and str(padding).upper() == "VALID":
            raise NoTwin('padding="VALID" and ceil_mode exclude each other')
        kernel = per_axis(kernel_size, len(sizes))
        steps = kernel if stride is None else per_axis(stride, len(sizes))
        return cls(sizes, kernel, steps, padding_pairs(padding, sizes, kernel, steps, layout), ceil_mode)

    @property
    def torch_padding(self) -> list[int] | None:
        """None where torch's pooling can't pad: unevenly, or by more than half a window."""
        fits = all(2 * before <= k for (before, _), k in zip(self.pairs, self.kernel, strict=True))
        return symmetric(self.pairs) if fits else None

    @property
    def spans(self) -> Spans:
        return [
            self._spans(*axis) for axis in zip(self.sizes, self.kernel, self.stride, self.pairs, strict=True)
        ]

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


def output_sizes(output_size: Any, sizes: Sequence[int]) -> list[int]:
    """None keeps an axis as it is."""
    if isinstance(output_size, list | tuple) and len(output_size) == len(sizes):
        output_size = [size if n is None else n for n, size in zip(output_size, sizes, strict=True)]
    return per_axis(output_size, len(sizes))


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

"""Pooling in numpy over any windows, and the indices of their maxima."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff.dtypes import Array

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

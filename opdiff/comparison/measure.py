"""How far apart two arrays are. Large ones are read in blocks, so that the extra memory doesn't grow with them."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array

BLOCK = 1 << 16
_EPS32 = 2.0**-23
CLASSES = ("finite", "+0", "-0", "+inf", "-inf", "NaN")


def blocks(a: Array, b: Array) -> Iterator[tuple[int, Array, Array]]:
    """Matching flat pieces of two arrays, with the position at which they start."""
    x, y = map(_flat, (a, b))
    for start in range(0, a.size, BLOCK):
        yield start, x[start : start + BLOCK], y[start : start + BLOCK]


def pick(array: Array, at: Array) -> Array:
    """The elements at these flat positions, without copying a broadcast array."""
    return array.reshape(-1)[at] if array.flags.c_contiguous else array[np.unravel_index(at, array.shape)]


def _flat(array: Array) -> Any:
    """Never a copy. A view is far quicker to slice than the iterator, and a broadcast constant has one too."""
    is_constant = not any(array.strides) and array.itemsize <= 8
    return array.reshape(-1) if array.flags.c_contiguous or is_constant else array.flat


def differing_bits(a: Array, b: Array) -> Iterator[tuple[Array, Array, Array]]:
    """The flat positions and the values of all elements whose bits may differ, in batches."""
    batch: list[tuple[Array, Array, Array]] = []
    count = 0
    for start, x, y in blocks(a, b):
        at = np.flatnonzero(_unlike(x, y)) if x.dtype == y.dtype else np.arange(x.size)
        if at.size:
            batch.append((at + start, x[at], y[at]))
            count += at.size
        if batch and (count >= BLOCK // 4 or start + BLOCK >= a.size):
            at, x, y = (np.concatenate(parts) for parts in zip(*batch, strict=True))
            yield at, x, y
            batch, count = [], 0


def _unlike(x: Array, y: Array) -> Array:
    if x.itemsize > 8:
        return (x.view(np.uint64) != y.view(np.uint64)).reshape(x.size, -1).any(axis=1)
    return x.view(f"u{x.itemsize}") != y.view(f"u{x.itemsize}")


def is_identical(a: Array, b: Array) -> bool:
    if a.size <= BLOCK and a.dtype == b.dtype and a.shape == b.shape:
        return a.tobytes() == b.tobytes() or bool(same_bits(a, b).all())
    return all(same_bits(x, y).all() for _, x, y in differing_bits(a, b))


def same_bits(a: Array, b: Array) -> Array:
    """Equal with the same sign of zero, or both NaN."""
    a, b = dtypes.widen(a), dtypes.widen(b)
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        return same_bits(a.real, b.real) & same_bits(a.imag, b.imag)
    return ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))


@np.errstate(all="ignore")
def distance(a: Array, b: Array) -> Array:
    """|a - b| as float64: 0 between NaNs and between equal infinities, inf between other non-finite pairs."""
    a, b = dtypes.widen(a), dtypes.widen(b)
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        return np.asarray(np.hypot(distance(a.real, b.real), distance(a.imag, b.imag)))
    if a.dtype.kind != "f" and b.dtype.kind != "f":  # exactly: float64 can't tell large integers apart
        x, y = a.astype(np.uint64), b.astype(np.uint64)
        return np.where(a > b, x - y, y - x).astype(np.float64)
    gap = np.abs(a - b, dtype=np.float64)
    if np.isfinite(gap).all():
        return np.asarray(gap)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.where(np.isnan(gap), np.inf, gap))


def absolute_values(values: Array) -> Array:
    return np.abs(dtypes.widen(values) * 1.0)  # as floats: the lowest integer has no opposite


def coarser(a: Array, b: Array) -> str:
    return dtypes.name_of(max(a.dtype, b.dtype, key=dtypes.eps))


def rounding_limit(eps: float, terms: float) -> float:
    """The error, in eps, that rounding can explain in a sum of this many terms."""
    if eps > 0.1:  # 8 bits: one step is a large share of the value already
        return 1.0
    if eps > _EPS32:  # 16 bits: kernels compute and accumulate in float32, and round a few times at most
        return 4.0
    if eps < _EPS32:  # special functions are seldom tuned to the last digits of float64
        return 2.0**16
    return 24 + math.sqrt(terms) / 2  # rounding errors in a sum grow like a random walk


def ulps(a: Array, b: Array) -> Array:
    """The difference in steps of the coarser dtype; inf if the values differ and one isn't finite."""
    dtype = coarser(a, b)
    if not dtypes.is_inexact(dtype):
        return distance(a, b)
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        return np.maximum(ulps(a.real, b.real), ulps(a.imag, b.imag))
    steps = distance(_rank(dtypes.cast(a, dtype)), _rank(dtypes.cast(b, dtype)))
    finite = np.isfinite(a) & np.isfinite(b)
    return steps if finite.all() else np.where(finite, steps, distance(a, b))


def _rank(values: Array) -> Array:
    """Each float's position on the number line, counted in representable values from zero."""
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & ((1 << (8 * values.itemsize - 1)) - 1)), bits)


def class_counts(values: Array) -> Array:
    """`bincount(classify(values))`. Floats are counted by their bits, which is ten times as fast."""
    if (dtype := dtypes.name_of(values.dtype)) not in ("float64", "float32", "float16", "bfloat16"):
        return np.bincount(classify(values), minlength=len(CLASSES))
    special = _special_bits(dtype)
    bits = values.view(special.dtype)
    size = bits & ~special[1]
    counts = np.zeros(len(CLASSES), np.int64)
    if size.min() == 0:
        counts[1:3] = [np.count_nonzero(bits == zero) for zero in special[:2]]
    if size.max() >= special[2]:
        counts[3:5] = [np.count_nonzero(bits == infinity) for infinity in special[2:]]
        counts[5] = np.count_nonzero(size > special[2])
    counts[0] = values.size - counts.sum()
    return counts


@cache
def _special_bits(dtype: str) -> Array:
    values = dtypes.cast([0.0, -0.0, np.inf, -np.inf], dtype)
    return values.view(f"u{values.itemsize}")


def classify(values: Array) -> Array:
    """Each element's index in `CLASSES`. A complex number takes its sign from its real part."""
    values = dtypes.widen(values)
    negative = np.signbit(values.real)
    return np.select([np.isnan(values), np.isinf(values), values == 0], [5, 3 + negative, 1 + negative], 0)

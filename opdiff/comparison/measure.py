"""Measure how two arrays differ, in blocks, so that the extra memory doesn't grow with them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError

BLOCK = 1 << 16
_EPS32 = 2.0**-23
CLASSES = ("finite", "+0", "-0", "+inf", "-inf", "NaN")


@dataclass(frozen=True)
class Element:
    """One position at which two arrays differ. The errors are inf if either value isn't finite."""

    index: tuple[int, ...]
    a: Any
    b: Any
    absolute: float
    relative: float
    ulp: float


@dataclass
class Measurements:
    """What `compare` measured. The largest errors are over the pairs in which both values are finite."""

    a: Array = field(repr=False)
    b: Array = field(repr=False)
    identical: int = 0
    """Elements with the same bits. Any NaN counts as the same as any other."""
    mismatches: int = 0
    """Elements with different values, or beyond the tolerance if one was given. -0 equals +0."""
    max_absolute: float = 0.0
    max_relative: float = 0.0
    """Relative to `b`."""
    max_ulp: float = 0.0
    """In steps of the coarser dtype."""
    worst: list[Element] = field(default_factory=list)
    """The mismatches with the largest ULP error, worst first."""
    crossings: Array = field(default_factory=lambda: np.zeros((len(CLASSES),) * 2, np.int64), repr=False)
    """How many elements are of one class in `a` and of another in `b`."""
    rtol: float = 0.0
    atol: float = 0.0

    @property
    def size(self) -> int:
        return self.a.size

    @property
    def identical_share(self) -> float:
        return self.identical / self.size if self.size else 1.0

    @cached_property
    def mask(self) -> Array:
        """True at the mismatches."""
        mask = np.zeros(self.size, bool)
        for at, x, y in differing_bits(self.a, self.b):
            mask[at] = self._exceeds(distance(x, y), absolute_values(y), np.isfinite(x) & np.isfinite(y))
        return mask.reshape(self.a.shape)

    @np.errstate(all="ignore")
    def _exceeds(self, absolute: Array, size: Array, finite: Array) -> Array:
        return absolute > np.where(finite, self.atol + self.rtol * size, 0)

    @cached_property
    def classes(self) -> dict[tuple[str, str], int]:
        """How many elements are of each class in `a` and of each in `b`, such as ("+0", "NaN")."""
        in_a = sum(_class_counts(a) for _, a, _ in blocks(self.a, self.a))
        counts = self.crossings + np.diag(in_a - self.crossings.sum(axis=1))
        return {(CLASSES[i], CLASSES[j]): int(counts[i, j]) for i, j in np.argwhere(counts)}


def compare(a: Any, b: Any, *, rtol: float = 0.0, atol: float = 0.0, worst: int = 10) -> Measurements:
    """Compare two numpy, Paddle or torch arrays of one shape. `b` is the reference."""
    a, b = to_numpy(a), to_numpy(b)
    if a.shape != b.shape:
        raise OpdiffError(f"the arrays have different shapes: {list(a.shape)} and {list(b.shape)}")
    for array in (a, b):
        if array.dtype.kind not in "biu" and not dtypes.is_inexact(array.dtype):
            raise OpdiffError(f"only numbers can be compared, and this array holds {array.dtype}")
    if not (rtol >= 0 and atol >= 0):
        raise OpdiffError("rtol and atol must be 0 or more")
    result = Measurements(a, b, identical=a.size, rtol=rtol, atol=atol)
    for positions, x, y in differing_bits(a, b):
        _tally(result, positions, x, y, worst)
    return result


@np.errstate(all="ignore")
def _tally(result: Measurements, at: Array, x: Array, y: Array, most: int) -> None:
    result.identical -= int(np.count_nonzero(~same_bits(x, y)))
    absolute, ulp = distance(x, y), ulps(x, y)
    size = absolute_values(y)
    relative = np.where(np.isinf(absolute), np.inf, np.where(absolute > 0, absolute / size, 0))
    finite = np.isfinite(x) & np.isfinite(y)
    result.max_absolute = float(absolute.max(initial=result.max_absolute, where=finite))
    result.max_relative = float(relative.max(initial=result.max_relative, where=finite))
    result.max_ulp = float(ulp.max(initial=result.max_ulp, where=finite))

    special = np.flatnonzero(~finite | (x == 0) | (y == 0))
    of_x, of_y = classify(x[special]), classify(y[special])
    np.add.at(result.crossings, (of_x, of_y), of_x != of_y)

    wrong = np.flatnonzero(result._exceeds(absolute, size, finite))
    result.mismatches += wrong.size
    if len(result.worst) == most:
        wrong = wrong[ulp[wrong] > (result.worst[-1].ulp if most else np.inf)]
    for i in wrong[np.argsort(-ulp[wrong], kind="stable")[:most]]:
        index = tuple(int(n) for n in np.unravel_index(at[i], result.a.shape))
        result.worst.append(Element(index, x[i], y[i], float(absolute[i]), float(relative[i]), float(ulp[i])))
    result.worst = sorted(result.worst, key=lambda element: -element.ulp)[:most]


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
    if a.size <= BLOCK and a.dtype == b.dtype and a.tobytes() == b.tobytes():
        return True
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


def _class_counts(values: Array) -> Array:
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

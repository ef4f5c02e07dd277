"""A quick look at two arrays, with the judge's tolerance. Nearly all results of a model end here."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import BLOCK, coarser, distance
from opdiff.dtypes import Array
from opdiff.judge.sizes import spread, typical
from opdiff.judge.standard import Tolerance
from opdiff.judge.thresholds import ACCURATE, ENOUGH, EPS32, MARGIN, MOST, VANISHES

MASKED = -1e3
"""A score below this is masked: its softmax is 0, even in float64."""


@dataclass(frozen=True)
class Screening:
    error: float = 0.0
    """The RMS of each element's error, relative to that element or to the median one if that is larger."""
    limit: float = 0.0
    """The error that rounding explains in one element."""
    is_suspect: bool = False
    is_biased: bool = False
    """Whether most elements are off in one direction, which rounding doesn't do."""
    has_leak: bool = False
    """Whether a side has tiny values where the other has zeros, as from a softmax that clamps its exponent."""
    usual: float = 0.0
    """The size of the median element."""
    noise: float = 0.0
    """The absolute error that was allowed for terms that cancel."""


UNLIKE = Screening(np.inf, is_suspect=True)


def sample(array: Array) -> Array:
    """The same places in any array of this shape, widened."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array  # one index is quicker than several
    return dtypes.widen(flat[_places(flat.shape)])


@lru_cache(256)
def _places(shape: tuple[int, ...]) -> tuple[Array, ...]:
    return np.unravel_index(spread(int(np.prod(shape))), shape)


def are_same(a: Array, b: Array) -> bool:
    """Equal in the coarser dtype, or as close as two computations of one table are."""
    a, b = (dtypes.cast(x, coarser(a, b)) for x in (a, b))
    return not screen(a, b).is_suspect


@np.errstate(all="ignore")
def screen(
    a: Array | None, b: Array | None, terms: int = 1, thorough: bool = True, noise: float = 0
) -> Screening:
    """A sum may have had `terms` terms. Unless `thorough`, only a sample is looked at."""
    if a is None or b is None:
        return UNLIKE if any(x is not None and x.any() for x in (a, b)) else Screening()
    if a.shape != b.shape:
        return UNLIKE
    if not (dtypes.is_inexact(a.dtype) and dtypes.is_inexact(b.dtype) and a.size):
        return Screening() if np.array_equal(a, b) else UNLIKE
    tolerance = Tolerance(coarser(a, b), max(terms, *a.shape, 1), mixes=True)
    limit, x, y = tolerance.limit * tolerance.eps, sample(a), sample(b)
    if np.array_equal(x, y) and (not thorough or np.array_equal(a, b)):
        return Screening(limit=limit)
    gap, sizes = distance(x, y), _sizes(y)
    usual = typical(sizes[y.real > MASKED]) or typical(sizes) or typical(_sizes(b[b != 0][:BLOCK]))
    errors = gap / np.maximum(sizes, usual or tolerance.quantum)
    error = float(np.sqrt(np.mean(errors**2)))
    is_small = ACCURATE * tolerance.eps < error < VANISHES  # what is larger shows in single elements
    is_biased = is_small and tolerance.eps == EPS32 and _is_biased(x, y, usual, limit)
    is_suspect = bool(np.mean(errors <= limit) < MOST)
    noise = min(noise, MARGIN * VANISHES * usual)
    if thorough and not is_suspect and (wild := _beyond_rounding(a, b, tolerance, usual, noise)):
        is_suspect, error = True, max(error, wild)
    has_leak = bool(((x == 0) != (y == 0))[gap < limit**2 * usual].any())
    return Screening(error, limit, is_suspect or is_biased, is_biased, has_leak, usual, noise)


def is_noise_at_zero(a: Array, b: Array, usual: float) -> Array:
    """Where terms cancel exactly on one side, and leave a little on the other, as in a softmax of one score."""
    x, y = np.abs(a), np.abs(b)
    return np.asarray((np.minimum(x, y) < VANISHES**4 * usual) & (np.maximum(x, y) < VANISHES * usual))


def _sizes(values: Array) -> Array:
    sizes = np.abs(dtypes.widen(values))
    return np.where(np.isfinite(sizes), sizes, 0)


def _is_biased(x: Array, y: Array, usual: float, limit: float) -> bool:
    rows = np.isfinite(y) & (np.abs(y) >= usual) & (y != 0) & (y.real > MASKED)
    outward = (x[rows] / y[rows] - 1).real
    return outward.size >= ENOUGH and max(np.mean(sign * outward > limit / MARGIN) for sign in (1, -1)) > MOST


def _beyond_rounding(a: Array, b: Array, tolerance: Tolerance, usual: float, noise: float) -> float:
    """The RMS error over all elements that is due to those beyond the tolerance; 0 if none is.

    A sum may come out far smaller than its terms, so any element is allowed `noise`, and the largest one's rounding.
    """
    a, b = np.atleast_1d(a, b)
    allowed, step = tolerance.allowed(np.asarray(usual)), BLOCK * len(a) // a.size + 1
    squares, largest = 0.0, None
    for start in range(0, len(a), step):
        x, y = a[start : start + step], b[start : start + step]
        gap = np.abs(np.subtract(x, y, dtype=np.float32 if x.itemsize < 4 else None))
        if gap.max() <= allowed:
            continue
        if largest is None:
            largest = max(_largest_unmasked(b[i : i + step]) for i in range(0, len(b), step))
        negligible = max(noise, MARGIN * min(tolerance.eps, EPS32) * largest)
        rows = ~(gap <= allowed)
        x, y = x[rows], y[rows]
        apart, sizes = distance(x, y), np.maximum(_sizes(y), usual or tolerance.quantum)
        is_wild = (apart > np.maximum(tolerance.allowed(sizes), negligible)) & ~is_noise_at_zero(x, y, usual)
        squares += np.sum((apart / sizes)[is_wild] ** 2)
    return float(np.sqrt(squares / a.size))


def _largest_unmasked(values: Array) -> float:
    if (largest := float(np.abs(values).max())) < -MASKED:
        return largest
    return float(np.abs(values).max(initial=0, where=np.isfinite(values) & (values.real > MASKED)))

"""How large values are. Infinities and NaN have no size."""

from collections.abc import Iterable

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array

_SPREAD = 1021  # a prime, so that a regular sample follows no row or column


def magnitude(*arrays: Array) -> Array:
    """The smallest finite size at each position, so that a wild value can't widen its own allowance."""
    sizes = np.abs(dtypes.widen(arrays[0]) * 1.0)
    for array in arrays[1:]:
        sizes = np.fmin(sizes, np.abs(dtypes.widen(array) * 1.0))
    return np.where(np.isfinite(sizes), sizes, 0.0)


def largest(arrays: Iterable[Array]) -> float:
    return max((float(magnitude(x).max(initial=0)) for x in arrays), default=0.0)


def smallest(arrays: Iterable[Array]) -> float:
    """Of the sizes that aren't zero."""
    sizes = map(magnitude, arrays)
    return min((float(size.min(initial=np.inf, where=size > 0)) for size in sizes), default=np.inf)


def spread(size: int, most: int = _SPREAD) -> Array:
    """Flat positions from all over an array."""
    return np.arange(size) if size <= most else np.linspace(0, size - 1, most).astype(np.intp)


def typical(sizes: Array) -> float:
    """The median of the sizes that aren't zero."""
    sample = sizes.reshape(-1)[:: sizes.size // _SPREAD + 1]
    sample = np.sort(sample[sample > 0])
    return float(sample[(sample.size - 1) // 2]) if sample.size else 0.0


def is_near(result: Array, expected: Array, share: float | None = None) -> bool:
    """A rough test: the same shape, and within a share of the largest element. By default, two thirds of the digits."""
    if result.shape != expected.shape:
        return False
    allowed = (share or dtypes.eps(result.dtype) ** (2 / 3)) * largest([expected])
    return bool((distance(result, expected) <= allowed).all())


def is_float64(result: Array) -> bool:
    return 0 < dtypes.eps(result.dtype) < 1e-10


def aligned(x: Array, shape: tuple[int, ...]) -> Array | None:
    """An input as the elements of a result of this shape see it."""
    try:
        return np.broadcast_to(x, shape)
    except ValueError:
        return None

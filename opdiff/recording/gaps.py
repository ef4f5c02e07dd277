"""A quick measure of how far apart two results are. It picks what the judge should see, and is what is plotted."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import BLOCK, blocks, distance
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.sides.calls import Run

_SAMPLE = 1021
_CLOSER = 16  # a change that brings the sides this many times closer has removed what parted them


@dataclass(frozen=True)
class ErrorNorms:
    """Root mean squares of the difference. `relative` counts a small element as one of typical size."""

    absolute: float = 0.0
    relative: float = 0.0
    limit: float = 0.0
    """The relative gap that rounding explains in any layer."""

    @property
    def is_suspect(self) -> bool:
        return self.relative > self.limit

    def is_closed_in(self, other: ErrorNorms) -> bool:
        return other.absolute < self.absolute / _CLOSER


Gaps = dict[Key, ErrorNorms]
UNLIKE = ErrorNorms(math.inf, math.inf)


def limit(dtype: np.dtype | str) -> float:
    """Kernels for 16 bits accumulate in float32, and those for float64 are seldom tuned to the last digit."""
    eps = dtypes.eps(dtype)
    return eps * (2 if eps > 1e-4 else 8 if eps > 1e-10 else 4096)


@np.errstate(all="ignore")
def gap(a: Array | None, b: Array | None) -> ErrorNorms:
    if a is None or b is None:
        there = b if a is None else a
        return UNLIKE if there is not None and there.any() else ErrorNorms()
    if a.shape != b.shape:
        return UNLIKE
    if not (dtypes.is_inexact(a.dtype) and dtypes.is_inexact(b.dtype) and a.size):
        return ErrorNorms() if np.array_equal(a, b) else UNLIKE
    if a.dtype != b.dtype:
        return UNLIKE
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    if a.size <= BLOCK and a.tobytes() == b.tobytes():
        return ErrorNorms(limit=limit(a.dtype))
    typical, absolute, relative = _typical(a, b), 0.0, 0.0
    for _, x, y in blocks(a, b):
        x, y = (z.astype(np.float32) if z.itemsize < 4 else z for z in (x, y))
        squares = _squares(x - y, np.abs(y), typical)
        if not math.isfinite(sum(squares)):
            squares = _squares(distance(x, y), np.where(np.isfinite(y), np.abs(y), 0), typical)
        absolute, relative = absolute + squares[0], relative + squares[1]
    return ErrorNorms(typical * math.sqrt(absolute / a.size), math.sqrt(relative / a.size), limit(a.dtype))


def _squares(apart: Array, sizes: Array, typical: float) -> tuple[float, float]:
    """The sums of squares, in units of the typical size and of each element's. It overwrites the arrays."""
    apart = np.abs(apart) if np.iscomplexobj(apart) else apart
    ratios = np.divide(apart, np.maximum(sizes, typical, out=sizes), out=sizes)
    apart *= 1 / typical
    # `dot` would wake the threads of numpy's BLAS, which then compete with the frameworks'.
    return float(np.einsum("i,i", apart, apart)), float(np.einsum("i,i", ratios, ratios))


def _typical(a: Array, b: Array) -> float:
    """The median size among elements that differ, so that a mask's -1e9 can't drown the others."""
    x, y = (dtypes.widen(z.reshape(-1)[:: (z.size // _SAMPLE) | 1]) for z in (a, b))
    usable = np.isfinite(y) & (y != 0)
    sizes = np.sort(np.abs(y[usable & (x != y)] if (usable & (x != y)).any() else y[usable]))
    if not sizes.size:
        sizes = np.abs(dtypes.widen(b[np.isfinite(b) & (b != 0)][:1]))
    return max(float(sizes[sizes.size // 2]) if sizes.size else 0.0, float(dtypes.finfo(b.dtype).tiny))


def gaps(runs: Iterable[Run]) -> Gaps:
    subject, reference = runs
    if subject.failure or reference.failure:
        return {Key("out"): UNLIKE}
    return {
        where: gap(subject.array(where), reference.array(where))
        for where in subject.values | reference.values
    }

"""Faults of a sum: it keeps one term, rounds as it goes, or subtracts large squares."""
# ruff: noqa: B007

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, product
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.judge.sizes import spread
from opdiff.judge.thresholds import MARGIN
from opdiff.judge.trial import Arrays
from opdiff.mechanisms.fault import Fault, Guess, Sample
from opdiff.text.phrases import say

_NARROW = ("float32", "float16", "bfloat16")


def overwrite(fault: Fault) -> Iterator[Guess]:
    """The terms come from the upstream gradient or an input. Zeroing more and more of them leaves the last."""

    def predict(x: Sample) -> Any:
        def result(kept: Any) -> Any:
            thinned = {name: np.where(kept, terms, 0)}
            return (x.but({}, thinned) if is_gradient else x.but(thinned)).right.flat[at]

        terms = (x.upstream if is_gradient else x.inputs)[name]
        order, differing = np.arange(terms.size)[::way].reshape(terms.shape), np.flatnonzero(x.differs)
        predicted = np.ma.masked_array(x.right, x.differs, copy=True)
        for at in differing[spread(differing.size, 4 if x is fault.first else 1)]:
            start = result(False)
            end = bisect_left(range(terms.size), True, key=lambda k: result(order >= k) == start) - 1
            last = result(order == end) - start
            predicted.flat[at] = kept = last + keeps_start * start
            wanted = x.right.flat[at], x.wrong.flat[at]
            if not np.allclose([result(order != end) + last, kept], wanted, MARGIN * fault.precision, 0):
                raise ValueError("it is no sum, or another term is kept")
        return predicted

    is_gradient = fault.key.is_gradient
    sources = list(fault.first.upstream if is_gradient else fault.first.floats)[: 3 * fault.is_finite]
    for name, way, keeps_start in product(sources, (1, -1), {True, is_gradient}):
        yield fault.guess("overwrite", predict, which=say("the last") if way == 1 else say("the first"))


def _terms(sample: Sample) -> Arrays:
    if sample.fault.key.is_gradient:
        return {where.replace("out", "g"): g for where, g in [*sample.upstream.items()][:3]}
    (a, x), (b, y) = [*sample.floats.items()][0], [*sample.floats.items()][:2][-1]  # noqa: RUF015
    found = {a: x, b: y} | ({f"{a} * {b}": x * y} if x.shape == y.shape else {})
    if a != b and x.ndim and y.ndim > 1 and x.shape[-1] == y.shape[-2] and x.size * y.shape[-1] < 1 << 22:
        found[f"{a} @ {b}"] = x[..., None] * (y[..., None, :, :] if x.ndim > 1 else y)
    return found


def narrow_sum(fault: Fault) -> Iterator[Guess]:
    """The result is off by just the error of a sum, a running sum or a mean that rounds after each term."""

    def add(total: Any, term: Any) -> Any:
        return dtypes.cast(np.float32(total + term), dtype)

    def predict(x: Sample) -> Any:
        terms = _terms(x)[name].ravel() if axis is None else np.moveaxis(_terms(x)[name], axis, 0)
        narrow = dtypes.cast(terms, dtype)
        totals = np.add.accumulate(narrow, dtype=narrow.dtype)
        if is_fused:  # only the total is rounded, and not the terms
            totals = np.array([*accumulate(terms[:4096], add, initial=narrow[0] * 0)][1:])
        error = dtypes.widen(totals) - terms.cumsum(0)
        error = np.moveaxis(error, 0, axis or 0) if error.size == x.right.size else error[-1]
        return x.right + error.reshape(x.right.shape) / len(terms) ** is_mean

    for name, x in _terms(fault.first).items() if fault.is_finite else ():
        lengths = {axis: n for axis, n in [*enumerate(x.shape), (None, x.size)] if n > 2}
        axes = [axis for axis, n in lengths.items() if fault.mask.size in (x.size, x.size // n)]
        for axis, dtype, is_mean, is_fused in product(axes, _NARROW, (0, 1), (0, 1)):
            yield fault.guess("accumulator", predict, name=name, dtype=dtype)
        if lengths and fault.is_live and " " not in name and (found := _accumulator(fault, name)):
            yield fault.guess("accumulator", None, name=say("its terms"), dtype=found)


def _accumulator(fault: Fault, name: str) -> str | None:
    """In any order, a wide accumulator adds small integers exactly. One of 16 bits does only if they are few."""

    def fed(high: int, count: float) -> list[Sample]:
        inputs, upstream = ({k: x * 0 + 1 for k, x in a.items()} for a in (first.floats, first.upstream))
        arrays, key = (upstream, name.replace("g", "out")) if fault.key.is_gradient else (inputs, name)
        x = arrays[key]
        arrays[key] = rng.integers(0, high, x.shape) * (rng.random(x.shape) * x.size < count) / 256
        return fault.sample(inputs, upstream)

    first, rng = fault.first, np.random.default_rng(0)
    few = [x for _ in range(4) for x in fed(2, 200)]
    if any(x.gap.any() for x in few) or not any((abs(x.right) > 2 / 256).any() for x in few):
        return None  # it has another fault, or is no sum
    many = [x for _ in range(6) for x in fed(256, np.inf)]
    for dtype in ("bfloat16", "float16") if not any((x.right * 256 % 1).any() for x in many) else ():
        fits = all((dtypes.cast(x.wrong, dtype) == x.wrong).all() for x in many)
        if fits and any((dtypes.cast(x.right, dtype) != x.wrong).any() for x in many):
            return dtype
    return None


def difference_of_squares(fault: Fault) -> Iterator[Guess]:
    """Its errors depend on the order of the sums, so the guess predicts their size, and not their values."""

    def error(mean: float, rng: Any) -> float:
        """Relative, and NaN unless the true result is the same without the mean."""
        for x in fault.sample({k: rng.uniform(-2, 2, floats[k].shape) + mean for k in names}, first.upstream):
            if np.allclose(x.but({k: x.inputs[k] - mean for k in names}).right, x.right):
                return float(np.nan_to_num(x.gap).max() / abs(x.right).max())
        return np.nan

    first, floats, eps = fault.first, fault.first.floats, fault.tolerance.eps
    names = [k for k, x in floats.items() if x.ndim and abs(x).mean() > MARGIN * x.std(-1).min()]
    if names and eps and fault.is_live and fault.is_finite:
        means = np.array([1 / 4, 1 / 64, 0]) / eps**0.5
        draws = [[error(mean, np.random.default_rng(i)) for mean in means] for i in range(11)]
        large, small, none = np.median(draws, axis=0)
        if 1 / 1024 < large < 1 and MARGIN**2 < large / small < MARGIN**4 and none < MARGIN * eps:
            yield fault.guess("formula: squares", None, names=", ".join(names))

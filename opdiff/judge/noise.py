"""How far apart two honest results can be.

The *noise floor* of an element is the error that one rounding of the inputs and one of the result
would explain. It is measured on the call itself, so it needs no tolerance for any operator.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeGuard

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.compare import distance
from opdiff.judge.trial import Trial
from opdiff.sides.calls import Run

UNDERFLOWS, OVERFLOWS = 1e-150, 1e150
"""Beyond these sizes, a square leaves even float64, which then proves nothing."""

JITTERS = 4
_STEP = 2.0**-30  # relative; far above float64's own noise, and small enough to act linearly
_FINER = 2.0**-10


def limit(trial: Trial, where: str, dtype: str) -> float:
    """How many floors an honest kernel stays within."""
    eps = dtypes.eps(dtype)
    if eps > 1e-4:  # 16 bits or fewer: kernels are expected to compute and accumulate in float32
        return 8.0
    if eps < 1e-10:  # special functions are seldom tuned to the last digits of float64
        return 2.0**16
    return 24 + math.sqrt(_terms(trial, where)) / 2  # rounding errors in a sum grow like a random walk


def _terms(trial: Trial, where: str) -> float:
    """An estimate, from the shapes alone, of how many terms are added up for one element."""
    result = next(array for run in trial.runs if (array := run.array(where)) is not None)
    arrays = [*trial.inputs.values(), *trial.runs[1].outputs.values()]
    longest = 1 if trial.facts.elementwise else max((n for x in arrays for n in x.shape), default=1)
    return max(longest, max((x.size for x in arrays), default=1) / max(result.size, 1))


def magnitude(*arrays: Array) -> Array:
    """The smallest finite size at each position, so that a wild value can't widen its own allowance."""
    sizes = np.abs(dtypes.widen(arrays[0]) * 1.0)
    for array in arrays[1:]:
        sizes = np.fmin(sizes, np.abs(dtypes.widen(array) * 1.0))
    return np.where(np.isfinite(sizes), sizes, 0.0)


def largest(arrays: Iterable[Array]) -> float:
    """The largest finite size in any of the arrays."""
    return max((float(magnitude(x).max(initial=0)) for x in arrays), default=0.0)


def strains_float64(trial: Trial) -> bool:
    sizes = (magnitude(x) for x in trial.floats.values())
    return any(((size > OVERFLOWS) | ((size > 0) & (size < UNDERFLOWS))).any() for size in sizes)


def is_near(result: Array, expected: Array) -> bool:
    """A rough test, for when the referee would be too much: the same shape, and two thirds of the digits."""
    allowed = dtypes.eps(result.dtype) ** (2 / 3) * largest([expected])
    return result.shape == expected.shape and bool((distance(result, expected) <= allowed).all())


def typical(sizes: Array) -> float:
    """The median of the sizes that aren't zero."""
    sample = sizes.reshape(-1)[:: sizes.size // 1021 + 1]
    sample = np.sort(sample[sample > 0])
    return float(sample[(sample.size - 1) // 2]) if sample.size else 0.0


def floor(trial: Trial, sizes: Array, dtype: str) -> Array:
    """The noise floor, given each element's magnitude plus, if it was measured, its sensitivity."""
    if not dtypes.is_inexact(dtype):
        return np.zeros(sizes.shape)
    if not trial.facts.elementwise:  # an element that mixes inputs is as noisy as its neighbours
        sizes = np.maximum(sizes, typical(sizes))
    return dtypes.eps(dtype) * sizes + float(dtypes.finfo(dtype).tiny) / 8  # subnormals may be flushed


@np.errstate(all="ignore")
def sensitivity(trial: Trial, where: str, shape: tuple[int, ...], jitters: int = JITTERS) -> Array:
    """How much each element moves for a relative change in the inputs. 0 at a jump, which is no noise."""
    usable = {side: x for side in (1, 0) if is_wide(x := trial.wide[side].array(where), shape)}
    if not usable:
        return np.zeros(shape)
    side, base = max(usable.items(), key=lambda item: np.isfinite(item[1]).sum())

    def moves(step: float) -> Array:
        results = [_jittered(trial, side, step, draw).array(where) for draw in range(jitters)]
        gaps = [distance(result, base) for result in results if is_wide(result, shape)]
        return np.max([np.zeros(shape), *(np.where(np.isfinite(gap), gap, 0) for gap in gaps)], axis=0)

    moved = moves(_STEP)
    if (steep := moved > 2.0**-20 * magnitude(base)).any():  # a slope shrinks with the step; a jump doesn't
        moved = np.where(steep & (moves(_STEP * _FINER) > moved / 16), 0, moved)
    return np.where(np.isfinite(moved / _STEP), moved / _STEP, 0)


def is_wide(result: Array | None, shape: tuple[int, ...]) -> TypeGuard[Array]:
    """Whether a float64 run really gave this result in float64."""
    return result is not None and result.shape == shape and 0 < dtypes.eps(result.dtype) < 1e-10


def _jittered(trial: Trial, side: int, step: float, draw: int) -> Run:
    key = "jitter", side, step, draw
    if key not in trial.memo:
        rng = np.random.default_rng(draw)

        def jitter(x: Array) -> Array:
            change = rng.uniform(-1, 1, x.shape)
            change += np.copysign(0.5, change)
            if np.iscomplexobj(x):
                change = change * np.exp(1j * rng.uniform(0, math.pi, x.shape))
            return x * (1 + step * change)

        inputs, upstream = trial.changed(jitter), {k: jitter(g) for k, g in trial.upstream.items()}
        trial.memo[key] = trial.rerun(inputs, upstream, sides=(side,), wide=True)[0]
    return trial.memo[key]

"""Gradients that owe nothing to a backward kernel: finite differences of a side's forward in float64."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge import noise
from opdiff.judge.compare import same_bits
from opdiff.judge.trial import Arrays, Trial

_STEP = 2.0**-16
_EPS = 2.0**-52


class Estimate(NamedTuple):
    value: complex
    error: float


def finite_difference(trial: Trial, side: int, name: str, position: int, hermitian: bool) -> Estimate | None:
    """The gradient at one element of an input; None at a kink, a jump or a pole.

    With `hermitian`, the element's mirror image moves along with it, and each gets half the credit.
    """
    key = "finite difference", side, name, position, hermitian
    if key not in trial.memo:
        trial.memo[key] = _gradient(
            trial.plain(side) if trial.plain else trial, side, name, position, hermitian
        )
    return trial.memo[key]


def adjoint(x: Array) -> Array:
    return np.swapaxes(x, -1, -2).conj()


def is_hermitian(x: Array) -> bool:
    if x.ndim < 2 or not x.shape[-1] == x.shape[-2] > 1:
        return False
    return bool((np.abs(x - adjoint(x)) <= 1e-5 * noise.largest([x])).all())


def _gradient(trial: Trial, side: int, name: str, position: int, hermitian: bool) -> Estimate | None:
    x = trial.floats[name]
    base = {k: out for k, out in trial.wide[side].outputs.items() if k in trial.upstream}
    if not (base and np.isfinite(x.flat[position])):
        return None
    if not all(noise.is_wide(out, trial.upstream[k].shape) for k, out in base.items()):
        return None
    if not trial.facts.elementwise and not all(np.isfinite(out).all() for out in base.values()):
        return None  # an output that stays NaN may depend on the element all the same
    if 0 < abs(x.flat[position]) < noise.UNDERFLOWS:
        return None
    # A step in proportion to the element suits 1/x near 0; one of ordinary size suits a sum.
    sizes = dict.fromkeys(
        s for s in (abs(x.flat[position]), min(noise.typical(noise.magnitude(x)), 1), 1) if s
    )
    parts = []
    for direction in (1, 1j) if np.iscomplexobj(x) else (1,):
        towards = np.zeros_like(x)
        towards.flat[position] = direction
        towards = (towards + adjoint(towards)) / 2 if hermitian else towards
        found: list[Estimate] = []
        for size in sizes:
            if estimate := _slope(trial, side, base, name, towards, _STEP * size):
                found.append(estimate)
                if estimate.error <= 1e-7 * abs(estimate.value):
                    break
            elif not found:
                return None  # a larger step would only stride over the trouble
        best = min(found, key=lambda estimate: estimate.error)
        parts.append(Estimate(best.value * direction, best.error))
    return Estimate(sum(part.value for part in parts), sum(part.error for part in parts))


def _slope(trial: Trial, side: int, base: Arrays, name: str, towards: Array, step: float) -> Estimate | None:
    def quotient(h: float) -> Estimate | None:
        x = np.where(towards == 0, trial.floats[name], trial.floats[name] + h * towards)
        moved = trial.rerun({name: x}, backward=False, sides=(side,), wide=True)[0].outputs
        change = _change(base, moved, trial.upstream, trial.facts.elementwise)
        return change and Estimate(change.value / abs(h), change.error / abs(h))

    up, down = ([quotient(sign * step / n) for n in (1, 4)] for sign in (1, -1))
    sides = [(sign, q[0], q[1]) for sign, q in ((1, up), (-1, down)) if q[0] and q[1]]
    if not sides:
        return None
    # Extrapolate each one-sided quotient to a step of zero. At a kink the two disagree.
    slopes = [sign * (4 * fine.value - coarse.value) / 3 for sign, coarse, fine in sides]
    rounding = 2 * max(fine.error for _, _, fine in sides)
    bend = max(abs(fine.value - coarse.value) for _, coarse, fine in sides)
    slope, spread = sum(slopes) / len(slopes), abs(slopes[0] - slopes[-1])
    if abs(slope) + spread <= bend / 4:  # a stationary point: the quotients vanish with the step
        return Estimate(0, bend + rounding)
    if max(spread, bend / 16) > 1e-3 * abs(slope) + rounding:
        return None
    return Estimate(slope, (spread if len(sides) == 2 else bend) + rounding)


def _change(base: Arrays, moved: Arrays, upstream: Arrays, elementwise: bool) -> Estimate | None:
    """The change in sum(upstream * out), taken element by element so that unmoved ones add no noise."""
    terms: list[Array] = []
    total = 0.0
    for where, before in base.items():
        after = moved.get(where)
        if after is None or after.shape != before.shape:
            return None
        changed = ~same_bits(after, before)
        total += np.vdot(upstream[where][changed], after[changed] - before[changed]).real
        terms.append(np.abs(upstream[where] * before)[changed])
    sizes = np.concatenate(terms)
    # An output that didn't move may be independent, or may have lost the step in rounding.
    if not (elementwise and sizes.size):
        sizes = np.append(
            sizes, [np.abs(upstream[where] * out).max(initial=0) for where, out in base.items()]
        )
    error = 4 * _EPS * float(sizes.sum())
    return Estimate(total, error) if np.isfinite([total, error]).all() else None

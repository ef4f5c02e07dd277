"""Gradients that owe nothing to a backward kernel: finite differences of a side's forward in float64."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from opdiff.comparison.measure import is_identical, same_bits
from opdiff.dtypes import Array
from opdiff.judge.interventions import jitter
from opdiff.judge.sizes import is_float64, is_near, magnitude, typical
from opdiff.judge.thresholds import EPS32, EPS64, GROSS, JITTER, VANISHES
from opdiff.judge.trial import Arrays, Trial
from opdiff.keys import Key

_STEP = 2.0**-16


class Estimate(NamedTuple):
    value: complex
    error: float


class _Forward(NamedTuple):
    trial: Trial
    run: Callable[[Arrays], Arrays]
    """The outputs in float64, with some inputs changed."""
    base: Arrays
    eps: float
    """The precision that it really has."""


def finite_difference(trial: Trial, side: int, name: str, position: int, within: float) -> Estimate | None:
    """The gradient at one element of an input, if possible `within` this error; None at a kink, a jump or a pole."""
    if (key := ("finite difference", side, name, position, within)) not in trial.memo:
        forward = _forward(trial, side)
        trial.memo[key] = forward and _gradient(forward, name, position, within)
    return trial.memo[key]


def unread_triangle(trial: Trial, side: int, name: str) -> Array | None:
    """The half of a square matrix that the forward ignores, since it takes the matrix for Hermitian."""
    x, key = trial.floats[name], ("unread triangle", side, name)
    if x.ndim < 2 or not x.shape[-1] == x.shape[-2] > 1 or not (forward := _forward(trial, side)):
        return None

    def is_unread(half: Array) -> bool:
        moved = forward.run({name: np.where(half, 2 * x + 1, x)})
        return bool(moved) and all(is_identical(out, forward.base[where]) for where, out in moved.items())

    if key not in trial.memo:
        lower = np.tri(x.shape[-1], k=-1, dtype=bool)
        unread = list(filter(is_unread, (lower, lower.T)))
        trial.memo[key] = np.broadcast_to(unread[0], x.shape) if len(unread) == 1 else None
    return trial.memo[key]


def have_one_forward(trial: Trial) -> bool:
    """Whether the sides' outputs agree to the last digits of float64, as far as both have them."""
    a, b = (_forward(trial, side) for side in (0, 1))
    return (
        a is None
        or b is None
        or all(is_near(x, b.base.get(k, x), EPS64 / VANISHES) for k, x in a.base.items())
    )


def adjoint(x: Array) -> Array:
    return np.swapaxes(x, -1, -2).conj()


def _forward(trial: Trial, side: int) -> _Forward | None:
    """The side's forward in float64, if that is the function whose gradient is judged.

    It must give the outputs that the side gave, in their order, unless the upstream gradient follows its choice.
    Contiguous inputs come first, since elements that share memory can't be moved one at a time.
    """
    if (key := ("forward", side)) in trial.memo:
        return trial.memo[key]
    plain, trial.memo[key] = trial.plain(side) if trial.plain else trial, None

    def run(changed: Arrays, contiguous: bool) -> Arrays:
        (moved,) = plain.rerun(changed, backward=False, sides=(side,), wide=True, contiguous=contiguous)
        fed = plain.upstream  # shaped like the other side's output, if only this one's is empty
        return {k: out for k, out in moved.outputs.items() if k in fed and (out.size or not fed[k].size)}

    for contiguous in (True, False) if trial.is_strided else (True,):
        base, given = run({}, contiguous), trial.runs[side].outputs
        is_usable = all(is_float64(x) and x.shape == plain.upstream[k].shape for k, x in base.items())
        is_same = trial.plain or all(
            is_near(x, base[k], GROSS) or _have_underflowed(trial, k) for k, x in given.items() if k in base
        )
        if base and is_usable and is_same:
            forward = partial(run, contiguous=contiguous)
            trial.memo[key] = _Forward(plain, forward, base, _precision(plain, forward, base))
            break
    return trial.memo[key]


def _have_underflowed(trial: Trial, where: Key) -> bool:
    """Both sides give only zeros, which have no order to keep. float64 shows the function that they mean."""
    return not any(np.any(run.outputs.get(where, 1)) for run in trial.runs)


def _precision(trial: Trial, run: Callable[[Arrays], Arrays], base: Arrays) -> float:
    """A float64 kernel that computes in float32 doesn't notice a change of its inputs that is finer than that."""

    def unmoved(step: float) -> int:
        moved = run((jitter(trial, step, 1) or {}).get("changed") or {})
        return sum(int(same_bits(x, base[k]).sum()) for k, x in moved.items() if x.shape == base[k].shape)

    size, stay = sum(x.size for x in base.values()), unmoved(JITTER)
    return EPS32 if stay and size - stay < (size - unmoved(_STEP)) / 2 else EPS64


def _gradient(forward: _Forward, name: str, position: int, within: float) -> Estimate | None:
    trial, base, x = forward.trial, forward.base, forward.trial.floats[name]
    if not trial.facts.elementwise and not all(np.isfinite(out).all() for out in base.values()):
        return None  # an output that stays NaN may depend on the element all the same
    if not np.isfinite(x.flat[position]) or 0 < abs(x.flat[position]) < 1e-150:
        return None
    # A step in proportion to the element suits 1/x near 0; one of ordinary size suits a sum.
    usual = typical(magnitude(x)) or max(typical(magnitude(other)) for other in trial.floats.values())
    sizes = dict.fromkeys(s for s in (abs(x.flat[position]), min(usual, 1), 1) if s)
    parts = []
    for direction in (1, 1j) if np.iscomplexobj(x) else (1,):
        towards = np.zeros_like(x)
        towards.flat[position] = direction
        found: list[Estimate] = []
        for size in sizes:
            if estimate := _slope(forward, name, towards, _STEP * size):
                found.append(estimate)
                if estimate.error <= GROSS * within:
                    break
            elif not found:
                return None  # a larger step would only stride over the trouble
        best = min(found, key=lambda estimate: estimate.error)
        # Where the function is nearly linear, a long step has less rounding error and no other.
        long = _slope(forward, name, towards, GROSS * max(sizes)) if best.error > within else None
        if long and long.error < best.error and abs(long.value - best.value) <= best.error:
            best = long
        parts.append(Estimate(best.value * direction, best.error))
    return Estimate(sum(part.value for part in parts), sum(part.error for part in parts))


def _slope(forward: _Forward, name: str, towards: Array, step: float) -> Estimate | None:
    trial = forward.trial

    def quotient(h: float) -> Estimate | None:
        x = np.where(towards == 0, trial.floats[name], trial.floats[name] + h * towards)
        change = _change(forward, forward.run({name: x}))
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
    if max(spread, bend / 16) > VANISHES * abs(slope) + rounding:
        return None
    return Estimate(slope, (spread if len(sides) == 2 else bend) + rounding)


def _change(forward: _Forward, moved: Arrays) -> Estimate | None:
    """The change in sum(upstream * out), taken element by element so that unmoved ones add no noise."""
    base, upstream = forward.base, forward.trial.upstream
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
    if not (forward.trial.facts.elementwise and sizes.size):
        sizes = np.append(
            sizes, [np.abs(upstream[where] * out).max(initial=0) for where, out in base.items()]
        )
    error = 4 * forward.eps * float(sizes.sum())
    return Estimate(total, error) if np.isfinite([total, error]).all() else None

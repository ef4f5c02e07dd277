"""-0 equals +0, but division, branch cuts and copysign tell them apart."""

from __future__ import annotations

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge import interventions as do
from opdiff.judge.findings import Right, who_is_right
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import largest
from opdiff.judge.thresholds import BESIDE_ZERO, EXTREME, LARGE, NUDGE
from opdiff.text.phrases import say


def signed_zero(seen: Observations) -> Evidence:
    if seen.cures(do.move_zeros, 0.0) and seen.cures(do.move_zeros, BESIDE_ZERO):
        evidence = say(
            "With +0 or a tiny negative number in place of the inputs that are -0, the sides agree."
        )
    elif _divides_by_zero(seen):
        evidence = say(
            "The sides give opposite infinities, in float64 too, and agree wherever they are finite: they divide by zeros of opposite sign."
        )
    else:
        return None
    return by_limit(seen.pair, seen.mask, evidence)


def by_limit(pair: ResultPair, mask: Array, evidence: str, otherwise: Right | None = None) -> Support:
    """A zero stands for the tiny numbers of its sign. That decides between results that differ only in sign."""
    if not (pair.key.is_output and pair.tolerance.eps) or pair.tolerance.mixes:
        return Support(evidence, otherwise)
    if not (limits := pair.both(do.move_zeros, BESIDE_ZERO, wide=True)):
        return Support(evidence, otherwise)
    a, b, limit, other = (np.stack([x.real, x.imag])[:, mask] for x in (*pair.values, *limits))
    flipped = np.signbit(a) != np.signbit(b)
    is_known = (limit * np.sign(other) > 0) & ((a == 0) == (np.abs(limit) < NUDGE))
    if not (flipped.any() and is_known[flipped].all() and np.allclose(np.abs(a), np.abs(b), NUDGE, 0)):
        return Support(evidence, otherwise)
    right = who_is_right([bool((np.signbit(x) == np.signbit(limit))[flipped].all()) for x in (a, b)])
    why = say(
        "With tiny numbers of the same sign in place of the zeros, both sides give the same sign, so that sign is correct."
    )
    return Support(evidence, right, (why,) if right != "undecided" else ())


def _divides_by_zero(seen: Observations) -> bool:
    """An infinity from moderate inputs, whose sign is open: it lasts, or lies at a pole where the sign changes."""
    pair, (a, b) = seen.pair, seen.before
    if not (pair.key.is_output and seen.most(np.isinf(a)) and seen.most(a == -b) and seen.float64_keeps):
        return False
    floats = pair.trial.floats.values()
    if largest(floats) > EXTREME or not all(np.isfinite(x).all() for x in floats):
        return False
    up, down = (seen.after(do.nudge, NUDGE, direction) for direction in (0, 1))
    if not (up and down and seen.most(np.isinf(up[0]) | np.isinf(down[0]) | (up[0].real * down[0].real < 0))):
        return False
    others = [up, down, seen.after(do.redraw), *(seen.after(do.rescale, x) for x in (LARGE, 1 / LARGE))]
    agree = [
        pair.cured(seen.before, x)[seen.mask & np.isfinite(x[0]) & np.isfinite(x[1])] for x in others if x
    ]
    return any(x.size for x in agree) and all(x.all() for x in agree)

"""Gradients that differ at one special point, and agree all around it: ties, kinks and 0/0.

The valid gradients at a kink are the mixtures of the gradients right beside it. So the experiment
nudges the inputs each way, and reads the range off the gradients on which both sides agree.
"""

from __future__ import annotations

import itertools

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise, truth
from opdiff.judge.causes.claim import Claim
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import SIDES, Right
from opdiff.judge.trial import Trial
from opdiff.judge.truth import Opinion
from opdiff.phrases import say
from opdiff.sides.calls import Run

_NUDGE = 2.0**-20
_DIRECTIONS = 3


def special_point(dispute: Dispute, mask: Array) -> Claim | None:
    if not dispute.input_name or (around := _around(dispute, _NUDGE)) is None:
        return None
    if not (mask := mask & np.isfinite(around).any(axis=0)).any():
        return None
    low, high = np.fmin.reduce(around.real), np.fmax.reduce(around.real)
    size = np.fmax.reduce(np.abs(around))
    closer = _around(dispute, _NUDGE / 256)
    closer_size = size if closer is None else np.fmax.reduce(np.abs(closer))
    bounded = ~(closer_size > 1.1 * size)
    jumps = (high - low > 1e-3 * size) & ~(closer_size < size / 2)
    if not dispute.trial.facts.elementwise:  # among many tied elements, some never come out on top
        bounded, jumps = bounded | (size == 0), np.full(dispute.shape, jumps.any())

    finite = np.isfinite(dispute.values[0]).astype(int) + np.isfinite(dispute.values[1])
    if (found := mask & bounded & (finite == 1)).any():
        evidence = say(
            "The inputs are finite, and right beside them both sides give the same finite gradient: 0/0 or 0·inf arises only at the point itself."
        )
        known = truth.opinion(dispute, found)
        return Claim(
            "singular-gradient",
            found,
            (evidence,),
            known if known.truth else _validity(dispute, found, around),
        )
    if (found := mask & bounded & jumps & (finite == 2)).any():
        evidence = say(
            "Right beside these inputs the sides agree, and the gradient jumps there: a tie or a kink."
        )
        return Claim("subgradient", found, (evidence,), _validity(dispute, found, around))
    if (found := mask & ~bounded & (finite < 2)).any():
        evidence = say(
            "Right beside these inputs the sides agree, but the gradient grows without bound: it has no true value at the point itself."
        )
        return Claim("unexplained", found, (evidence,), Opinion())
    return None


def _around(dispute: Dispute, step: float) -> Array | None:
    """The gradient at each nearby point; NaN where it is undefined, or the sides ever disagree."""
    pairs = [dispute.pair(runs) for runs in _nearby(dispute.trial, step)]
    if not (usable := [pair for pair in pairs if pair]):
        return None
    agreed = np.all([_close(a, b) | ~np.isfinite(a) | ~np.isfinite(b) for a, b in usable], axis=0)
    return np.array([np.where(agreed & np.isfinite(a) & np.isfinite(b), b, np.nan) for a, b in usable])


def _close(a: Array, b: Array) -> Array:
    """To six digits only: a near-tie is ill-conditioned, even in float64."""
    sizes = noise.magnitude(a, b)
    return np.asarray(np.abs(a - b) <= 1e-6 * sizes + 1e-9 * noise.typical(sizes))


def _positive(trial: Trial) -> dict[str, Array]:
    """With gradients of one sign, the kinks of several outputs can't cancel each other."""
    return {where: np.abs(g) for where, g in trial.upstream.items()}


def _nearby(trial: Trial, step: float) -> list[list[Run]]:
    if (key := ("nearby", step)) not in trial.memo:
        trial.memo[key] = []
        for seed in range(_DIRECTIONS):
            rng = np.random.default_rng(seed)
            nudges = {name: step * _nudge(x, rng, one_sign=seed == 0) for name, x in trial.floats.items()}
            for sign in (1, -1):
                moved = {name: x + sign * nudges[name] for name, x in trial.floats.items()}
                trial.memo[key].append(trial.rerun(moved, _positive(trial), wide=True))
    return trial.memo[key]


def _nudge(x: Array, rng: np.random.Generator, one_sign: bool) -> Array:
    size = noise.magnitude(x)
    nudge = np.where(size > 1e-300, size, min(noise.typical(size * (size > 1e-300)) or 1, 1)) * rng.uniform(
        0.25, 1, x.shape
    )
    return nudge if one_sign else nudge * rng.choice([-1, 1], x.shape)


def _validity(dispute: Dispute, mask: Array, around: Array) -> Opinion:
    trial = dispute.trial
    runs = trial.rerun(upstream=_positive(trial))
    if (chosen := dispute.pair(runs)) is None:
        return Opinion()
    axis = (
        0 if trial.facts.elementwise and trial.runs[1].outputs.get("out", mask).shape == mask.shape else None
    )
    low, high = np.fmin.reduce(around.real, axis), np.fmax.reduce(around.real, axis)
    margin = max(1e-3, 8 * dtypes.eps(dispute.dtype)) * np.fmax(np.abs(low), np.abs(high))
    evidence, valid = [], []
    for side, name in enumerate(trial.names):
        inside = ((low - margin <= chosen[side].real) & (chosen[side].real <= high + margin))[mask].all()
        ratio = _broken_total(dispute, runs[side])
        valid.append(bool(inside) and ratio is None)
        if not inside:
            evidence.append(
                say(
                    "The choice of {side} lies outside the range of the gradients beside the point.",
                    side=name,
                )
            )
        elif ratio is not None:
            evidence.append(
                say(
                    "The choice of {side} is invalid: at every nearby point the gradients have the same sum, and its own add up to {ratio} times that.",
                    side=name,
                    ratio=f"{ratio:.3g}",
                )
            )
        else:
            evidence.append(
                say(
                    "The choice of {side} is valid: it lies between the gradients beside the point.",
                    side=name,
                )
            )
    if not any(valid) and axis is None:  # a few directions may have missed part of the range
        return Opinion("undecided", tuple(evidence))
    right: Right = "both" if all(valid) else SIDES[valid.index(True)] if any(valid) else "neither"
    return Opinion(right, tuple(evidence))


def _broken_total(dispute: Dispute, run: Run) -> float | None:
    """If all nearby gradients have one sum, as when they share out a maximum, so must every mixture.

    For a maximum of magnitudes, that is the sum with each input's sign.
    """
    trial = dispute.trial
    runs = [run, *(nearby[1] for nearby in _nearby(trial, _NUDGE))]
    gradients = {
        name: np.array([dtypes.widen(g).real for g in found])
        for name in trial.floats
        if len(found := [g for r in runs if (g := r.array(f"grad:{name}")) is not None]) == len(runs)
    }
    if dispute.input_name not in gradients:
        return None
    for signed, names in itertools.product((False, True), ([dispute.input_name], list(gradients))):
        weights = {name: np.sign(trial.floats[name].real) if signed else 1 for name in names}
        terms = np.hstack([(gradients[name] * weights[name]).reshape(len(runs), -1) for name in names])
        own, *others = terms.sum(axis=1)
        scale = np.abs(terms[1]).sum()
        steady = np.ptp(others) <= 1e-5 * scale
        if steady and abs(own - others[0]) > max(1e-3, 8 * dtypes.eps(dispute.dtype)) * scale > 0:
            return float(own / others[0])
    return None

"""Numbers that the call didn't ask for: clamps, epsilons, and zeros at selected positions."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise
from opdiff.judge.causes.claim import SMALL, Claim, lifted, lowered, ordinary
from opdiff.judge.compare import distance
from opdiff.judge.dispute import Dispute, Pair
from opdiff.judge.trial import Arrays
from opdiff.phrases import say

_VANISHING = 2.0**-64  # no rounding of an ordinary number leaves so little


def masked_output(dispute: Dispute, mask: Array) -> Claim | None:
    trial = dispute.trial
    zeroed = [side for side in (0, 1) if (dispute.values[side][mask] == 0).all()]
    if dispute.input_name or not zeroed or not trial.floats or trial.facts.elementwise:
        return None
    side = zeroed[0]
    for seed, sign in enumerate((1, -1)):
        pair = dispute.again({name: sign * ordinary(x, seed) for name, x in trial.floats.items()})
        if pair is None or (pair[side][mask] != 0).any() or (pair[1 - side][mask] == 0).all():
            return None
        if len(trial.floats) == len(trial.inputs) and not pair[side].any():
            return None  # all zeros, and nothing that could have selected them
    evidence = say(
        "With other values in the floating inputs, {side} still gives exactly 0 at these positions: "
        "an index, a mask or an argument selects them.",
        side=trial.names[side],
    )
    return Claim("masked-output", mask, (evidence,))


def clamp(dispute: Dispute, mask: Array) -> Claim | None:
    """Beyond some size, one side stops following its inputs."""
    trial = dispute.trial
    if not _is_float(dispute):
        return None
    # In float64, since a result that cancellation has emptied stays where it is too.
    if not (moved := dispute.again(trial.changed(lambda x: x * (1 + 1 / 16)), wide=True)):
        return None
    assert dispute.wide is not None
    moves = [distance(moved[side], dispute.wide[side]) for side in (0, 1)]
    cancels_in_float64 = noise.largest(trial.floats.values()) > 2.0**24
    for side in (0, 1):
        own, other = dispute.values[side], dispute.values[1 - side]
        has_underflowed = (other == 0) & (np.abs(own) < _VANISHING)
        stays = (moves[side] < moves[1 - side] / 16) | (has_underflowed & (moves[side] == 0))
        if cancels_in_float64:  # what is left of 1 + x - x looks just like a plateau
            stays &= (own != 0) & (has_underflowed | (dispute.input_name is None))
        flat = mask & stays & np.isfinite(own)
        if flat.sum() >= 0.9 * mask.sum() and dispute.cured_by(trial.changed(lowered))[mask].all():
            evidence = say(
                "When the inputs grow by 6%, {side} stays where it is. "
                "With the large inputs made moderate, the sides agree: {side} clamps.",
                side=trial.names[side],
            )
            return Claim("hidden-constant", mask, (evidence,))
    return None


def epsilon_floor(dispute: Dispute, mask: Array) -> Claim | None:
    """The sides part in a whole neighbourhood of 0 or 1, not just at the point, and nowhere else."""
    trial = dispute.trial
    if not _has_room(dispute) or not _fades(dispute, mask, trial.changed(lambda x: lifted(x, zeros=True))):
        return None
    rng = np.random.default_rng(0)
    still_tiny = trial.changed(lambda x: np.where(np.abs(x) < SMALL, x * rng.uniform(0.75, 1, x.shape), x))
    if dispute.cured_by(still_tiny)[mask].any():
        return None  # other tiny values do as well, so their size isn't what matters
    beside = trial.changed(lambda x: np.where(x == 0, 1e-30, x * (1 - 2.0**-45)))
    pair = dispute.again(beside, wide=True)
    if pair is None or (dispute.agree(pair) | np.isnan(pair[0]) | np.isnan(pair[1]))[mask].any():
        return None
    assert dispute.wide is not None
    if _mends_beside_zero(dispute, mask):
        return None
    held = [
        distance(new, old) <= 1e-3 * noise.magnitude(old) + 1e-15
        for new, old in zip(pair, dispute.wide, strict=True)
    ]
    if not (held[0] | held[1])[mask].all():  # both sides react wildly: a pole, not a floor
        return None
    evidence = say(
        "The difference survives float64 and a tiny nudge, but vanishes once the inputs near 0 or 1 "
        "are moved well away: a side keeps them off with an epsilon."
    )
    return Claim("hidden-constant", mask, (evidence,))


def added_epsilon(dispute: Dispute, mask: Array) -> Claim | None:
    """A constant that is added matters more as the inputs shrink, in step with them."""
    if not _has_room(dispute) or not 0 < (here := _relative_gap(dispute.wide, mask)) < 1e-2:
        return None
    powers = []
    for factor in (0.5, 2.0, 16.0):
        scaled = {name: x * factor for name, x in dispute.trial.floats.items()}
        powers.append(
            (np.log(here) - np.log(_relative_gap(dispute.again(scaled, wide=True), mask))) / np.log(factor)
        )
    if not any(np.allclose(powers, power, atol=0.15) for power in (1, 2)):  # added to x, or to its square
        return None
    evidence = say(
        "The relative difference grows as the inputs are scaled down, and fades as they are scaled up, "
        "in float64 too: a side adds a constant."
    )
    return Claim("hidden-constant", mask, (evidence,))


def _mends_beside_zero(dispute: Dispute, mask: Array) -> bool:
    """A kernel that divides by an input fails at 0, but recovers sooner than any usual epsilon would let it."""
    pair = dispute.again(dispute.trial.changed(lambda x: np.where(x == 0, 1e-13, x)), wide=True)
    if pair is None or not np.isfinite(dispute.gap[mask]).all():
        return False
    return bool((distance(*pair) < dispute.gap / 100)[mask].all())


def _fades(dispute: Dispute, mask: Array, changed: Arrays) -> bool:
    """Cured, or all but: an epsilon that is added leaves a trace on ordinary inputs too."""
    if (pair := dispute.again(changed, wide=True)) is None:
        return False
    sizes = noise.magnitude(*pair)
    if ((distance(*pair) > 1e-3 * np.maximum(sizes, noise.typical(sizes))) & ~dispute.apart).any():
        return False  # the difference has only moved to other elements
    if dispute.cured_by(changed)[mask].all():
        return True
    here = _relative_gap(dispute.wide, mask)
    if not (there := _relative_gap(pair, mask)) < min(here / 16, 1e-3):
        return False
    further = _relative_gap(dispute.again({name: 64 * x for name, x in changed.items()}, wide=True), mask)
    return here > 1e-3 and min(there, further) < 1e-6


def _relative_gap(pair: Pair | None, mask: Array) -> float:
    return np.nan if pair is None else float(np.median((distance(*pair) / noise.magnitude(*pair))[mask]))


def _is_float(dispute: Dispute) -> bool:
    return bool(dispute.trial.floats) and dispute.wide is not None and dtypes.is_inexact(dispute.dtype)


def _has_room(dispute: Dispute) -> bool:
    """Whether float64 can rule out range and rounding as the cause."""
    return _is_float(dispute) and not noise.strains_float64(dispute.trial)

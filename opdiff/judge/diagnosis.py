"""Share out the differing elements of one result among their causes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.causes import constants, formulas, kinks, nonfinite, precision
from opdiff.judge.causes.claim import Claim
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import SIDES, Cause, Difference, Right
from opdiff.judge.referee import Ruling, referee
from opdiff.judge.standard import Standard
from opdiff.judge.truth import Opinion
from opdiff.phrases import say

# The most specific first. An experiment sees only the elements that those before it left.
EXPERIMENTS = (
    formulas.unrepeatable,
    formulas.layout,
    nonfinite.nan_input,
    nonfinite.infinite_input,
    nonfinite.overflow,
    nonfinite.nan_fill,
    precision.cured_by_float64,
    precision.integer_through_float,
    kinks.special_point,
    constants.masked_output,
    precision.cancellation,
    precision.underflow,
    precision.narrow_scalar,
    constants.added_epsilon,
    precision.float32_accuracy,
    constants.clamp,
    constants.epsilon_floor,
)
LAST_RESORTS = (formulas.forward_formula, formulas.gradient_formula)


def account_for(ruling: Ruling, forward: list[Difference], standard: Standard) -> Iterator[Difference]:
    """A difference, not yet worded, for each cause. `forward` is what a gradient may merely inherit."""

    def plain(mask: Array, cause: Cause, right: Right, *evidence: str) -> Difference:
        return Difference(
            ruling.dispute.where, cause, right, "", evidence, count=int(mask.sum()), mask=np.asarray(mask)
        )

    if origin := next((earlier for earlier in forward if earlier.cause == "shape"), None):
        evidence = say("The outputs have different shapes, so the gradients can't be expected to agree.")
        yield replace(plain(ruling.faults, "shape", "undecided", evidence), follows=origin.where)
        return
    refereed = referee(ruling.dispute) if standard.is_fixed else ruling  # a miss may still be mere rounding
    if (faults := ruling.faults & refereed.faults).any():
        if standard.diagnose:
            yield from _diagnose(refereed.dispute, faults, forward)
        else:
            yield plain(faults, "unexplained", "undecided")
    if (rounding := ruling.faults & ~faults).any():
        evidence = say("These elements miss the standard that was asked for, but differ by rounding only.")
        yield plain(rounding, "rounding", "both", evidence)


def _diagnose(dispute: Dispute, faults: Array, forward: list[Difference]) -> Iterator[Difference]:
    dispute = replace(dispute, trusted=_trusted(dispute, forward))
    inherited = faults & _fed_by(dispute, forward)
    for claim in _claims(dispute, faults, inherited, forward):
        known = claim.opinion or truth.opinion(dispute, claim.mask)
        difference = Difference(
            *(dispute.where, claim.cause, known.right, "", claim.evidence + known.evidence),
            count=int(claim.mask.sum()),
            mask=np.asarray(claim.mask),
            truth=known.true_values(dispute.shape),
        )
        origin = next((earlier for earlier in forward if earlier.cause == claim.cause), None)
        # A backward that sums can lose digits of its own, in just the places where forward did.
        is_its_own = (
            claim.cause == "precision-loss" and dispute.is_narrow and not dispute.trial.facts.elementwise
        )
        if origin and inherited[claim.mask].all() and not is_its_own:
            is_moot = "both" in (origin.right, known.right) or (claim.cause == "nan-fill" and not known.truth)
            right = origin.right if is_moot else known.right
            difference = replace(difference, follows=origin.where, right=right)
        yield difference


def _claims(dispute: Dispute, left: Array, inherited: Array, forward: list[Difference]) -> Iterator[Claim]:
    def inheritance(dispute: Dispute, mask: Array) -> Claim | None:
        return _inheritance(dispute, mask & inherited, forward)

    for experiment in (*EXPERIMENTS, inheritance, *LAST_RESORTS):
        while left.any() and (claim := experiment(dispute, left)):
            yield claim
            left = left & ~claim.mask
    if left.any():
        yield Claim("unexplained", left, (say("No experiment settled the cause."),))


def _trusted(dispute: Dispute, forward: list[Difference]) -> tuple[int, ...]:
    rights = {difference.right for difference in _lasting(dispute, forward)}
    return tuple(side for side in (1, 0) if rights <= {SIDES[side]})


def _lasting(dispute: Dispute, forward: list[Difference]) -> list[Difference]:
    """The differences of the outputs that float64 wouldn't take away."""
    passing = ("dtype", "rounding", *(("precision-loss", "inf-propagation") if dispute.is_narrow else ()))
    return [difference for difference in forward if difference.cause not in passing]


def _fed_by(dispute: Dispute, forward: list[Difference]) -> Array:
    """Where a gradient agrees once nothing flows back from the outputs that differ."""
    upstream = dict(dispute.trial.upstream) if dispute.input_name else {}
    masks = [(d.where, d.mask) for d in forward if d.mask is not None and d.where in upstream]
    if not masks:
        return np.zeros(dispute.shape, bool)
    if dispute.trial.facts.elementwise and all(mask.shape == dispute.shape for _, mask in masks):
        return np.asarray(np.any([mask for _, mask in masks], axis=0))
    for where, mask in masks:
        upstream[where] = np.where(mask, 0, upstream[where])
    return dispute.agree(dispute.again({}, upstream))


def _inheritance(dispute: Dispute, mask: Array, forward: list[Difference]) -> Claim | None:
    """Each side's gradient is true to its own forward, so only forward needs mending."""
    if not mask.any() or not (origins := _lasting(dispute, forward)):
        return None
    limit = dispute.limit if dispute.is_narrow else 2.0**33  # in float64, overlook a float32 constant here
    true_to_forward = []
    for side in (0, 1):
        if (own := truth.from_forward(dispute, mask, (side,))) is None:
            true_to_forward.append(False)
        elif (truth.scores(dispute, own)[side] > limit).any():
            return None
        else:
            true_to_forward.append(True)
    origin = origins[0]
    evidence = say(
        "The gradient differs only through the elements of {where} that differ.", where=origin.where
    )
    confirmed = origin.right == "both" or any(true_to_forward[i] and origin.right == SIDES[i] for i in (0, 1))
    return Claim(origin.cause, mask, (evidence,), Opinion(origin.right if confirmed else "undecided"))

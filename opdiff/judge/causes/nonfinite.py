"""NaN and infinity: brought in by the inputs, or made on the way."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise, truth
from opdiff.judge.causes.claim import Claim, ordinary, tamed
from opdiff.judge.compare import same_bits
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import SIDES
from opdiff.judge.truth import Opinion
from opdiff.phrases import say


def nan_input(dispute: Dispute, mask: Array) -> Claim | None:
    if not (mask := mask & _cured_without(dispute, np.isnan)).any():
        return None
    evidence = say("With ordinary numbers in place of the NaN inputs, the sides agree on these elements.")
    found = truth.opinion(dispute, mask)
    return Claim("nan-propagation", mask, (evidence,), found if found.truth else _nan_is_kept(dispute, mask))


def infinite_input(dispute: Dispute, mask: Array) -> Claim | None:
    if not (mask := mask & _cured_without(dispute, lambda x: ~np.isfinite(x))).any():
        return None
    evidence = say(
        "With ordinary numbers in place of the infinite inputs, the sides agree on these elements."
    )
    return Claim("inf-propagation", mask, (evidence,))


def overflow(dispute: Dispute, mask: Array) -> Claim | None:
    """An intermediate leaves the dtype's range, and shows as inf, NaN, or the 0 of dividing by inf."""
    if not dtypes.is_inexact(dispute.dtype):
        return None
    trial, (a, b) = dispute.trial, dispute.values
    symptom = ~np.isfinite(a) | ~np.isfinite(b)
    if noise.largest(trial.floats.values()) > np.sqrt(float(dtypes.finfo(dispute.dtype).max)):
        symptom |= (a == 0) | (b == 0)
    if not (mask := mask & symptom & _may_overflow(dispute)).any():
        return None
    if (
        dispute.wide is not None
        and (cured := mask & dispute.agree_when_wide & np.isfinite(dispute.wide[0])).any()
    ):
        evidence = say(
            "The inputs are finite, and in float64 both sides give the same finite value: "
            "an intermediate leaves the range of {dtype}.",
            dtype=dispute.dtype,
        )
        return Claim("inf-propagation", cured, (evidence,))
    upstream = {where: tamed(g) for where, g in trial.upstream.items()}
    if noise.largest(trial.floats.values()) <= noise.OVERFLOWS:  # or else a 0 may come from 1/inf here too
        mask = mask & ~np.isfinite(dispute.gap)
    if (cured := mask & dispute.cured_by(trial.changed(tamed), upstream)).any():
        evidence = say(
            "The inputs are finite, and with their extreme magnitudes made moderate, the sides agree."
        )
        return Claim("inf-propagation", cured, (evidence,))
    return None


def nan_fill(dispute: Dispute, mask: Array) -> Claim | None:
    trial = dispute.trial
    for side in (0, 1):
        found = mask & np.isnan(dispute.values[side]) & ~np.isnan(dispute.values[1 - side])
        if dispute.input_name:
            found = found & _output_is_nan(dispute, side)
        if not found.any() or not (moved := dispute.again(trial.changed(_moved_outwards))):
            continue
        if not (
            found := found & np.isnan(moved[side]) & same_bits(moved[1 - side], dispute.values[1 - side])
        ).any():
            continue
        names = {"nan": trial.names[side], "constant": trial.names[1 - side]}
        evidence = say(
            "With the inputs moved a little, {nan} still gives NaN and {constant} the same constant.", **names
        )
        if dispute.input_name and _output_is_nan(dispute, 1 - side)[found].all():
            why = say(
                "The output is NaN there on both sides, so no gradient exists, and a constant hides that."
            )
            return Claim("nan-fill", found, (evidence,), Opinion(SIDES[side], (why,)))
        return Claim("nan-fill", found, (evidence,))
    return None


def _moved_outwards(x: Array) -> Array:
    return np.where(x == 0, 2.0**-10, x * (1 + ordinary(x) / 16))


def _cured_without(dispute: Dispute, special: Callable[[Array], Array]) -> Array:
    trial = dispute.trial
    upstream = trial.upstream if dispute.input_name else {}
    if not any(special(x).any() for x in (*trial.floats.values(), *upstream.values())):
        return np.zeros(dispute.shape, bool)

    def replaced(x: Array) -> Array:
        return np.where(special(x), ordinary(x), x)

    return dispute.agree(
        dispute.again(trial.changed(replaced), {k: replaced(g) for k, g in upstream.items()})
    )


def _nan_is_kept(dispute: Dispute, mask: Array) -> Opinion:
    """By default a result that depends on a NaN is NaN. One that doesn't, like pow(1, NaN), need not be."""
    trial = dispute.trial
    keeps = [bool(np.isnan(values[mask]).all()) for values in dispute.values]
    if (
        trial.facts.drops_nan
        or keeps[0] == keeps[1]
        or np.isnan(dispute.values[keeps.index(False)][mask]).any()
    ):
        return Opinion()
    side = keeps.index(True)
    if dispute.input_name and not _output_is_nan(dispute, side)[mask].all():
        return Opinion()  # a finite output may well have a finite gradient
    results = []
    for stand_in in (-3.0, 0.0, 0.5, 3.0, -1e4, 1e4):
        changed = {name: np.where(np.isnan(x), stand_in, x) for name, x in trial.floats.items()}
        if pair := dispute.again(changed):
            results.append(pair[1 - side][mask])
    if not np.any([~same_bits(result, results[0]) for result in results], axis=0).all():
        return Opinion()
    why = say(
        "The result changes with the number that stands in for the NaN, so it is unknown too, and should be NaN."
    )
    return Opinion(SIDES[side], (why,))


def _output_is_nan(dispute: Dispute, side: int) -> Array:
    """For each element of a gradient, whether an output that it may feed is NaN."""
    outputs = [np.isnan(x) for x in dispute.trial.runs[side].outputs.values()]
    if dispute.trial.facts.elementwise and [x.shape for x in outputs] == [dispute.shape]:
        return np.asarray(outputs[0])
    return np.full(dispute.shape, any(x.any() for x in outputs))


def _may_overflow(dispute: Dispute) -> Array | bool:
    """False where a function of a few moderate numbers can't have left the range: 1/(1-1) is cancellation."""
    trial = dispute.trial
    if not trial.facts.elementwise:
        return True
    top = float(dtypes.finfo(dispute.dtype).max)
    bounds = [(x, np.log(top) / 3) for x in trial.floats.values()]
    bounds += [(x, top**0.25) for x in (*trial.upstream.values(), *trial.runs[1].outputs.values())]
    extreme = np.zeros(dispute.shape, bool)
    for x, bound in bounds:
        size = noise.magnitude(x)
        beyond = (size > bound) | ((size > 0) & (size < top**-0.25))
        at_element = truth.aligned(beyond, dispute.shape)
        extreme |= beyond.any() if at_element is None else at_element
    return extreme | any(
        isinstance(v, int | float) and abs(v) > 4 for v in trial.arguments(trial.inputs).values()
    )

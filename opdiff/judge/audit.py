"""Look for errors that both sides share."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise, truth
from opdiff.judge.compare import distance
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import Note
from opdiff.judge.referee import negligible, noise_around_zero
from opdiff.judge.truth import Truth
from opdiff.phrases import say

_MARGIN = 8  # on top of the referee's limit: the last few digits are nobody's bug


def audit(dispute: Dispute, agreed: Array) -> Note | None:
    trial = dispute.trial
    if not agreed.any() or (trial.facts.equivalence and trial.facts.equivalence.upstream):
        return None  # a re-run may rightly choose other signs or another order
    for source in (_from_float64, _from_formula, _from_definition, _from_forward):
        known = source(dispute, agreed)
        if not known or not _wrong(dispute, known).any():
            continue
        if dtypes.is_inexact(dispute.dtype):
            dispute = replace(
                dispute, sensitivity=noise.sensitivity(dispute.trial, dispute.where, dispute.shape)
            )
        if (wrong := _wrong(dispute, known)).any():
            shared = Truth(known.source, known.at[wrong], known.values[wrong])
            evidence = truth.weigh(dispute, shared).evidence[0]
            return Note(
                dispute.where,
                "shared-error",
                say("Both sides are wrong alike. {evidence}", evidence=evidence),
            )
    return None


def _wrong(dispute: Dispute, known: Truth) -> Array:
    wrong = (np.minimum(*truth.scores(dispute, known)) > _MARGIN * dispute.limit) & np.isfinite(known.values)
    if wrong.any() and not dispute.trial.facts.elementwise and dtypes.is_inexact(dispute.dtype):
        error = np.zeros(dispute.shape)
        error.flat[known.at] = distance(dispute.values[1].flat[known.at], known.values)
        wrong &= ~(negligible(dispute, error) | noise_around_zero(dispute, error)).flat[known.at]
    return wrong


def _from_float64(dispute: Dispute, agreed: Array) -> Truth | None:
    if not dispute.is_narrow or dispute.wide is None:
        return None
    agreed = agreed & (
        np.abs(dispute.wide[1]) < np.finfo(float).max
    )  # "the largest value" depends on the dtype
    at = np.flatnonzero(agreed & (distance(*dispute.wide) <= dispute.floor_at(*dispute.wide)))
    return Truth(say("float64 on both sides"), at, dispute.wide[1].flat[at])


def _from_formula(dispute: Dispute, agreed: Array) -> Truth | None:
    return truth.from_formula(dispute, agreed, most=12)


def _from_definition(dispute: Dispute, agreed: Array) -> Truth | None:
    unique = dtypes.is_inexact(dispute.dtype) and not dispute.trial.facts.equivalence
    return truth.from_definition(dispute, agreed) if unique else None


def _from_forward(dispute: Dispute, agreed: Array) -> Truth | None:
    """Only if the gradient belongs to neither side's forward."""
    trial, name = dispute.trial, dispute.input_name
    if not name or trial.facts.exact or trial.facts.equivalence:
        return None
    known = truth.from_forward(dispute, agreed, (1,), most=2)
    if known is None or not _wrong(dispute, known).any():
        return None
    return truth.from_forward(dispute, agreed, (0,), most=2)

"""Separate rounding from faults. Each stage costs more than the last, and runs only if it is needed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise
from opdiff.judge.compare import distance
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import Note
from opdiff.phrases import say


@dataclass(frozen=True)
class Ruling:
    dispute: Dispute
    faults: Array
    """True where rounding is no explanation."""
    note: Note | None = None


def referee(dispute: Dispute) -> Ruling:
    if not dispute.apart.any() or not dtypes.is_inexact(dispute.dtype):
        return Ruling(dispute, dispute.apart)
    dispute = replace(dispute, sensitivity=noise.sensitivity(dispute.trial, dispute.where, dispute.shape))
    faults = dispute.apart
    if faults.any():
        faults = faults & ~_noise_around_zero(dispute)
    return Ruling(dispute, faults)


def _noise_around_zero(dispute: Dispute) -> Array:
    """Terms that cancel exactly leave noise the size of the terms, which no jitter of the inputs shows."""
    trial = dispute.trial
    if trial.facts.elementwise or dispute.wide is None:
        return np.zeros(dispute.shape, bool)
    return np.zeros(dispute.shape, bool) & (distance(*dispute.wide) > 0) & bool(say(""))

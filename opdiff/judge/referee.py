"""Separate rounding from faults. Each stage costs more than the last, and runs only if it is needed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise, truth
from opdiff.judge.compare import distance
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import Note
from opdiff.phrases import say

_ALIKE = 32  # two errors within this factor are of one kind
_DAMNING = 1000  # the factor by which one side must be worse for an error too small to matter to count


@dataclass(frozen=True)
class Ruling:
    dispute: Dispute
    faults: Array
    """True where rounding is no explanation."""
    note: Note | None = None


def referee(dispute: Dispute) -> Ruling:
    for jitters in (1, noise.JITTERS):  # more of them can only raise the floor
        if not dispute.apart.any() or not dtypes.is_inexact(dispute.dtype):
            return Ruling(dispute, dispute.apart)
        measured = noise.sensitivity(dispute.trial, dispute.where, dispute.shape, jitters)
        dispute = replace(dispute, sensitivity=measured)
    faults = dispute.apart & ~noise_around_zero(dispute, dispute.gap)
    if not faults.any():
        return Ruling(dispute, faults)
    excused, note = _tails(dispute, faults)
    return Ruling(dispute, faults & ~excused, note)


def overshadowed(dispute: Dispute) -> Note | None:
    """Elements that pass only because their neighbours are far larger, and on which float64 is no closer."""
    foreign = (dispute.gap > noise.magnitude(*dispute.values)) & ~dispute.apart
    foreign &= dispute.gap > float(dtypes.finfo(dispute.dtype).tiny)
    if not (dispute.is_narrow and foreign.any()) or dispute.wide is None:
        return None
    foreign &= distance(*dispute.wide) > dispute.gap / 2
    return _too_small_to_matter(dispute, foreign) if foreign.any() else None


def noise_around_zero(dispute: Dispute, error: Array) -> Array:
    """Terms that cancel exactly leave noise of their own size, which no jitter of the inputs reveals."""
    trial = dispute.trial
    if trial.facts.elementwise or dispute.wide is None:
        return np.zeros(dispute.shape, bool)
    terms = inputs = noise.largest(trial.floats.values())
    if dispute.input_name:
        gain = noise.largest(trial.runs[1].outputs.values()) / (
            noise.largest([trial.floats[dispute.input_name]]) or 1
        )
        terms = noise.largest(trial.upstream.values()) * max(gain, 1 / max(inputs, 1))
    eps = dtypes.eps(dispute.dtype)
    if noise.largest(dispute.wide) > max(eps / 16, 2.0**-40) * terms:  # the true result isn't zero throughout
        return np.zeros(dispute.shape, bool)
    is_noise = error <= min(2**12 * eps, 2.0**-5) * terms
    if dispute.is_narrow:  # noise shrinks with the precision; a tiny true value stays
        is_noise &= np.maximum(*map(np.abs, dispute.wide)) <= error / 16
    return np.asarray(is_noise)


def negligible(dispute: Dispute, error: Array) -> Array:
    """Where an error is below the rounding of the result's largest elements."""
    scale = float(noise.magnitude(*dispute.values).max(initial=0))
    if dispute.input_name and dispute.trial.facts.elementwise:
        scale = max(scale, noise.largest(dispute.trial.upstream.values()))
    return np.asarray(error <= max(4 * dtypes.eps(dispute.dtype), 2.0**-46) * scale)


def _tails(dispute: Dispute, faults: Array) -> tuple[Array, Note | None]:
    """Excuse lost digits where both sides lose them alike, or where they are too small to matter."""
    nothing, small = np.zeros(dispute.shape, bool), negligible(dispute, dispute.gap)
    lost = dispute.agree_when_wide if dispute.is_narrow else small
    if dispute.is_narrow and dispute.trial.facts.elementwise and dispute.wide is not None:
        lost = lost | (small & (np.abs(dispute.wide[0] - dispute.wide[1]) <= dispute.gap * 2.0**-20))
    if not (lost := lost & faults & np.isfinite(dispute.gap)).any():
        return nothing, None

    better = worse = 0.0
    if known := truth.from_formula(dispute, lost) or truth.from_float64(dispute, lost):
        better, worse = sorted(float(score.max(initial=0)) for score in truth.scores(dispute, known))
    if better > dispute.limit / 4 and worse < _ALIKE * better:
        text = say(
            "Both sides lose digits in {count} of the elements, and alike: up to {a} and {b} times what rounding explains.",
            count=int(lost.sum()),
            a=f"{better:.3g}",
            b=f"{worse:.3g}",
        )
        return lost, Note(dispute.where, "both-imprecise", text)

    damning = (
        dispute.trial.facts.elementwise and better <= dispute.limit and worse > _DAMNING * max(better, 1)
    )
    if damning or not (lost := lost & small).any():
        return nothing, None
    return lost, _too_small_to_matter(dispute, lost)


def _too_small_to_matter(dispute: Dispute, lost: Array) -> Note:
    text = say(
        "In {count} of the small elements the sides have few digits in common, but differ by at most {gap}: "
        "less than the rounding of the largest.",
        count=int(lost.sum()),
        gap=f"{dispute.gap[lost].max():.2g}",
    )
    return Note(dispute.where, "negligible", text)

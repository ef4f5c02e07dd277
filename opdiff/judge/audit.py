"""Look for errors that both sides share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.compare import distance
from opdiff.judge.findings import Note
from opdiff.judge.pair import ResultPair
from opdiff.judge.rounding import negligible, noise_around_zero
from opdiff.judge.thresholds import MARGIN
from opdiff.judge.truth import Truth
from opdiff.phrases import say


def audit(pair: ResultPair) -> Note | None:
    equivalence, agreed = pair.trial.facts.equivalence, pair.excess(pair.values, conditioned=False) <= 1
    if not agreed.any() or (equivalence and equivalence.upstream):
        return None  # a re-run may rightly choose other signs or another order
    for known in filter(None, _sources(pair, agreed)):
        if _wrong(pair, known).any() and pair.tolerance.eps:
            pair.sensitivity = pair.measure_sensitivity()
        if (wrong := _wrong(pair, known)).any():
            shared = replace(known, rows=known.rows[wrong], values=known.values[wrong], bound=0.0)
            text = say("Both sides are wrong alike. {evidence}", evidence=truth.quote(pair, shared))
            return Note(pair.key, "shared-error", text)
    return None


def _sources(pair: ResultPair, agreed: Array) -> Iterator[Truth | None]:
    facts = pair.trial.facts
    if pair.can_widen and pair.tolerance.eps and pair.wide:
        is_number = np.abs(pair.wide[1]) < np.finfo(float).max  # "the largest value" depends on the dtype
        rows = np.flatnonzero(agreed & is_number & (pair.excess(pair.wide) * pair.tolerance.limit <= 1))
        yield Truth(say("float64 on both sides"), rows, pair.wide[1][rows])
    yield truth.from_formula(pair, agreed, most=12)
    if pair.tolerance.eps and not facts.equivalence:
        yield truth.from_definition(pair, agreed)
    if not facts.exact and not facts.equivalence:  # only a gradient that belongs to neither side's forward
        known = truth.from_forward(pair, agreed, 1, most=2)
        yield truth.from_forward(pair, agreed, 0, most=2) if known and _wrong(pair, known).any() else None


def _wrong(pair: ResultPair, known: Truth) -> Array:
    """By a margin, since the last few digits are nobody's bug."""
    wrong = (np.minimum(*truth.errors(pair, known)) > MARGIN) & np.isfinite(known.values)
    if wrong.any() and pair.tolerance.mixes and pair.tolerance.eps:
        error = np.zeros(pair.at.shape)
        error[known.rows] = distance(pair.values[1][known.rows], known.values)
        wrong &= ~(negligible(pair, error) | noise_around_zero(pair, error))[known.rows]
    return wrong

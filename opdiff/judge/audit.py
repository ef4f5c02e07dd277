"""Look for errors that both sides share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opdiff.comparison.measure import distance, pick
from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.derivatives import unread_triangle
from opdiff.judge.findings import Difference
from opdiff.judge.interventions import Change, jitter
from opdiff.judge.pair import JITTERS, ResultPair
from opdiff.judge.rounding import negligible, noise_around_zero
from opdiff.judge.thresholds import GROSS, MARGIN, VANISHES
from opdiff.judge.trial import Trial
from opdiff.keys import OUT
from opdiff.text.phrases import say


def shared_error(pair: ResultPair) -> Difference | None:
    """Its mask has the elements that are known to be wrong. Some sources examine only a few."""
    equivalence, agreed = pair.trial.facts.equivalence, pair.excess(pair.values, conditioned=False) <= 1
    if not agreed.any() or (equivalence and equivalence.upstream):
        return None  # a re-run may rightly choose other signs or another order
    for known in filter(None, _sources(pair, agreed)):
        pair.sensitivity = 0.0
        if (wrong := _wrong(pair, known)).any() and pair.tolerance.eps:
            pair.sensitivity = pair.measure_sensitivity()
            suspected, wrong = wrong, _wrong(pair, known)
            if not wrong.any() and _no_nearby_input_gives_it(pair, known.only(suspected)):
                pair.sensitivity, wrong = 0.0, suspected
        if wrong.any():
            shared = known.only(wrong)
            text = say("Both sides have the same error. {evidence}", evidence=truth.quote(pair, shared))
            values, count = shared.whole(pair), shared.rows.size
            mask = np.asarray(~np.ma.getmaskarray(values))
            return Difference(pair.key, "shared-error", "neither", text, count=count, mask=mask, truth=values)
    return None


def _sources(pair: ResultPair, agreed: Array) -> Iterator[truth.Truth | None]:
    facts = pair.trial.facts
    if pair.can_widen and pair.tolerance.eps and pair.wide:
        is_number = np.abs(pair.wide[1]) < np.finfo(float).max  # "the largest value" depends on the dtype
        rows = np.flatnonzero(agreed & is_number & (pair.excess(pair.wide) * pair.tolerance.limit <= 1))
        yield truth.Truth(say("float64 on both sides"), rows, pair.wide[1][rows])
    yield truth.from_formula(pair, agreed, most=12)
    if pair.tolerance.eps and not facts.equivalence:
        yield truth.from_definition(pair, agreed)
    if pair.tolerance.eps and not (pair.trial.recorded or facts.drops_nan):  # it may replace inf on purpose
        yield truth.from_limit(pair, agreed)
    if not facts.exact and not facts.equivalence:  # only a gradient that belongs to neither side's forward
        if pair.key.is_gradient and (unread := unread_triangle(pair.trial, 1, pair.key.input)) is not None:
            agreed = agreed & ~pick(unread, pair.run_at)  # it is no part of the input
        known = _with_loose_bound(truth.from_forward(pair, agreed, 1))
        if known and _wrong(pair, known).any():
            yield _with_loose_bound(truth.from_forward(pair, agreed, 0))


def _with_loose_bound(known: truth.Truth | None) -> truth.Truth | None:
    """The bound of a finite difference is an estimate. Against two kernels, only its first digits count."""
    return known and replace(known, bound=np.maximum(known.bound, VANISHES * np.abs(known.values)))


def _no_nearby_input_gives_it(pair: ResultPair, known: truth.Truth) -> bool:
    """Conditioning excuses a gross error only if nearby inputs could give that result.

    They can't if theirs all have another sum, or if it takes equal inputs to be rounded apart.
    """
    step = pair.tolerance.limit * pair.tolerance.eps
    for move, measure in ((jitter, np.sum), (_jitter_ties_alike, np.linalg.norm)):
        error = abs(measure(pair.values[1][known.rows] - known.values))
        nearby = (pair.both(move, step, draw, wide=True) for draw in range(1, JITTERS + 1))
        misses = (x and MARGIN * abs(measure(x[1][known.rows] - known.values)) < error for x in nearby)
        if error > GROSS * measure(np.abs(known.values)) and all(misses):
            return True
    return False


def _jitter_ties_alike(trial: Trial, step: float, draw: int) -> Change:
    rng, changed = np.random.default_rng(draw), {}
    for name, x in trial.floats.items():
        values, groups = np.unique(x, return_inverse=True)
        changed[name] = x * (1 + step * rng.uniform(-1, 1, values.size))[groups.reshape(x.shape)]
    return {"changed": changed, "upstream": (jitter(trial, step, draw) or {}).get("upstream")}


def _wrong(pair: ResultPair, known: truth.Truth) -> Array:
    """By a margin, since an error in the last few digits is not a bug."""
    wrong = (np.minimum(*truth.errors(pair, known)) > MARGIN) & np.isfinite(known.values)
    is_dump = bool(pair.trial.recorded)  # it is always audited, so the errors of a correct kernel must pass
    if wrong.any() and (pair.tolerance.mixes or is_dump) and pair.tolerance.eps:
        error = np.zeros(pair.at.shape)
        error[known.rows] = distance(pair.values[1][known.rows], known.values)
        wrong &= ~(negligible(pair, error) | noise_around_zero(pair, error))[known.rows]
    out = pair.trial.runs[1].array(OUT)
    if is_dump and pair.key.is_gradient and out is not None and out.shape == pair.shape:
        wrong &= ~np.isinf(pick(out, pair.at[known.rows]))  # backward may start from the output
    return wrong

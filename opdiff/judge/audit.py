"""Errors that comparing the sides element by element misses: those that both share, and those of a whole 16-bit result.

A few roundings are several percent in 16 bits, so no single element says much.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick, same_bits
from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.derivatives import unread_triangle
from opdiff.judge.findings import SIDES, Cause, Difference
from opdiff.judge.interventions import Change, jitter
from opdiff.judge.pair import JITTERS, ResultPair
from opdiff.judge.rounding import negligible, noise_around_zero
from opdiff.judge.sizes import magnitude, spread, typical
from opdiff.judge.standard import Standard, Tolerance, find_suspects
from opdiff.judge.thresholds import ACCURATE, BIAS, ENOUGH, GROSS, MARGIN, ONE_ROUNDING, POPULATION, VANISHES
from opdiff.judge.trial import Trial
from opdiff.judge.truth import Truth
from opdiff.keys import OUT, Key
from opdiff.text.phrases import say


@dataclass(frozen=True)
class Errors:
    """Relative errors in units of eps. None counts for more than rounding's limit, so a few can't decide."""

    signed: Array
    """Positive where a value is above the expected one."""
    outward: Array
    """Positive where it is further from 0."""
    limit: float

    @classmethod
    def of(cls, values: Array, expected: Array, tolerance: Tolerance) -> Errors:
        signed = (values - expected) / np.abs(expected) / tolerance.eps
        return cls(signed, signed * np.sign(expected), tolerance.limit)

    @property
    def bias(self) -> float:
        """The mean error, as far as chance can't have made it."""
        clipped = np.clip([self.signed, self.outward], -self.limit, self.limit)
        by_chance = ACCURATE**2 * clipped.std(axis=1) / self.signed.size**0.5
        return float((np.abs(clipped.mean(axis=1)) - by_chance).max())

    @property
    def rms(self) -> float:
        return float(np.mean(np.minimum(np.abs(self.signed), self.limit) ** 2) ** 0.5)

    @property
    def is_one_factor(self) -> bool:
        """Whether only a last rounding is left once the usual ratio is taken out. No drifting sum is so even."""
        return bool(np.median(np.abs(self.outward - np.median(self.outward))) <= ACCURATE * ONE_ROUNDING)


def suspect_population(trial: Trial, key: Key, a: Array, b: Array) -> ResultPair | None:
    """A sample of the result, if the sides are too far apart on the whole. This runs nothing."""
    if a.dtype != b.dtype or dtypes.name_of(a.dtype) not in ("float16", "bfloat16") or a.size < ENOUGH:
        return None
    at, tolerance = spread(a.size, POPULATION), Tolerance.of(trial, key, a, b)
    x, y = dtypes.widen(pick(a, at)), dtypes.widen(pick(b, at))
    if not (rows := _significant_rows(key, tolerance, x, y)).size:
        return None
    gaps = Errors.of(x[rows], y[rows], tolerance)
    is_suspect = gaps.bias > BIAS / 2 or gaps.rms > MARGIN * ONE_ROUNDING
    return ResultPair(trial, key, (a, b), at) if is_suspect else None


def is_other_function(pair: ResultPair) -> bool:
    """Whether the sides keep a bias between them in float64."""
    if pair.wide is None or not (rows := _significant_rows(pair.key, pair.tolerance, *pair.wide)).size:
        return False
    return Errors.of(pair.wide[0][rows], pair.wide[1][rows], pair.tolerance).bias > BIAS


def judge_population(pair: ResultPair, found: list[Difference]) -> Difference | None:
    """A side is wrong if its errors against float64 have a bias, or an RMS far above a correct kernel's.

    What was `found` in single elements gives way only to a factor that accounts for those as well.
    """
    if not (known := _in_float64(pair)):
        return None
    tolerance = pair.tolerance
    errors = [Errors.of(own[known.rows], known.values, tolerance) for own in pair.values]
    side = max((0, 1), key=lambda i: (max(errors[i].bias, BIAS), errors[i].rms))
    own, other = errors[side], errors[1 - side]
    is_factor = own.bias > BIAS and own.is_one_factor
    if found and not (is_factor and _accounts_for_all(pair, side, own)):
        return None
    cause: Cause
    if own.bias > BIAS:
        # A recorded side has no float64 kernel to show for itself, so its formula may be wrong in every dtype.
        cause = "dtype-kernel" if is_factor and side not in pair.trial.recorded else "unexplained"
        summary = _describe_bias(pair, side, own)
    elif tolerance.mixes and own.rms > max(MARGIN * _honest_rms(pair, known), ACCURATE * other.rms):
        cause = "precision-loss"
        text = "The RMS error of {side} is {times} times that of one rounding to {dtype}."
        summary = pair.trial.say(text, side, times=f"{own.rms / ONE_ROUNDING:.0f}", dtype=tolerance.dtype)
    else:
        return None
    right = SIDES[1 - side] if other.bias <= BIAS else "neither"
    evidence = tuple(_describe_errors(pair, i, errors[i], known) for i in (0, 1))
    whole = Difference(pair.key, cause, right, summary, evidence, truth=known.whole(pair))
    mask = ~same_bits(*pair.results)
    return replace(whole, mask=mask, count=int(mask.sum()))


def _in_float64(pair: ResultPair) -> Truth | None:
    """What both sides agree on to a small part of a rounding. Equal values are rounded alike, and so count once."""
    if pair.wide is None:
        return None
    rows = _significant_rows(pair.key, pair.tolerance, pair.gap, true := pair.wide[1])
    rows = rows[pair.excess(pair.wide, conditioned=False)[rows] <= GROSS**2]
    rows = rows[np.unique(true[rows], return_index=True)[1]]
    source = say("float64 on this machine") if pair.trial.recorded else say("float64 on both sides")
    return Truth(source, rows, true[rows]) if rows.size >= ENOUGH else None


def _significant_rows(key: Key, tolerance: Tolerance, values: Array, expected: Array) -> Array:
    """The rows that should have all their digits. Small results of sums and gradients are left out."""
    sizes = magnitude(expected)
    least = typical(sizes) * 3 / 4 if tolerance.mixes or key.is_gradient else 0
    rows = np.flatnonzero((sizes >= max(least, tolerance.quantum / tolerance.eps)) & np.isfinite(values))
    return rows if rows.size >= ENOUGH else rows[:0]


def _accounts_for_all(pair: ResultPair, side: int, errors: Errors) -> bool:
    factor = 1 + np.median(errors.outward) * pair.tolerance.eps
    values, other = (dtypes.widen(pair.results[i]) for i in (side, 1 - side))
    return not find_suspects(values / factor, other, pair.tolerance, Standard())[0].size


def _honest_rms(pair: ResultPair, known: Truth) -> float:
    """One rounding of the result, or more where it is far more sensitive than a product or a sum."""
    condition = pair.measure_sensitivity()[known.rows] / np.abs(known.values)
    return ONE_ROUNDING * max(1.0, float(np.median(condition)) / ACCURATE**2)


def _describe_bias(pair: ResultPair, side: int, errors: Errors) -> str:
    outward, signed = (float(x.mean()) * pair.tolerance.eps for x in (errors.outward, errors.signed))
    if abs(signed) > ACCURATE * abs(outward):
        way, share = say("too high") if signed > 0 else say("too low"), signed
    else:
        way, share = say("too large in magnitude") if outward > 0 else say("too small in magnitude"), outward
    text = "On average the results of {side} are {share}% {way}. Rounding has no such bias."
    return pair.trial.say(text, side, share=f"{abs(share) * 100:.2g}", way=way)


def _describe_errors(pair: ResultPair, side: int, errors: Errors, known: Truth) -> str:
    text = "Against {source}, {count} relative errors of {side} have a mean of {mean} and an RMS of {rms}; one rounding has 0 and {honest}."
    sizes = {"mean": errors.outward.mean(), "rms": np.mean(errors.signed**2) ** 0.5, "honest": ONE_ROUNDING}
    shown = {name: f"{size * pair.tolerance.eps:.2g}" for name, size in sizes.items()}
    return pair.trial.say(text, side, source=known.source, count=f"{known.rows.size:,}", **shown)


# Errors that both sides share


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


def _sources(pair: ResultPair, agreed: Array) -> Iterator[Truth | None]:
    facts = pair.trial.facts
    if pair.can_widen and pair.tolerance.eps and pair.wide:
        is_number = np.abs(pair.wide[1]) < np.finfo(float).max  # "the largest value" depends on the dtype
        is_known = agreed & is_number & (pair.excess(pair.wide) * pair.tolerance.limit <= 1)
        yield truth.known_at(is_known, say("float64 on both sides"), pair.wide[1])
    yield truth.from_formula(pair, agreed, most=12)
    if pair.tolerance.eps and not facts.equivalence:
        yield truth.from_definition(pair, agreed)
    if pair.tolerance.eps and not (pair.trial.recorded or facts.drops_nan):  # it may replace inf on purpose
        yield truth.from_limit(pair, agreed)
    if not facts.exact and not facts.equivalence:  # only a gradient that belongs to neither side's forward
        yield truth.from_smaller_ties(pair, agreed)
        if pair.key.is_gradient and (unread := unread_triangle(pair.trial, 1, pair.key.input)) is not None:
            agreed = agreed & ~pick(unread, pair.run_at)  # it is no part of the input
        known = _with_loose_bound(truth.from_forward(pair, agreed, 1))
        if known and _wrong(pair, known).any():
            yield _with_loose_bound(truth.from_forward(pair, agreed, 0))


def _with_loose_bound(known: Truth | None) -> Truth | None:
    """The bound of a finite difference is an estimate. Against two kernels, only its first digits count."""
    return known and replace(known, bound=np.maximum(known.bound, VANISHES * np.abs(known.values)))


def _no_nearby_input_gives_it(pair: ResultPair, known: Truth) -> bool:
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


def _wrong(pair: ResultPair, known: Truth) -> Array:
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

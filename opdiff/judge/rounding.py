"""Separate rounding from faults. Each stage costs more than the last, and runs only if it is needed."""

import numpy as np

from opdiff.comparison.measure import distance, pick
from opdiff.dtypes import Array
from opdiff.judge import truth
from opdiff.judge.findings import Note
from opdiff.judge.interventions import jitter, moderate, neighbour, repeat
from opdiff.judge.pair import JITTERS, ResultPair, Values
from opdiff.judge.sizes import largest, magnitude, smallest, typical
from opdiff.judge.thresholds import ACCURATE, ENOUGH, EPS32, EPS64, GROSS, JITTER, MARGIN, VANISHES
from opdiff.keys import OUT
from opdiff.text.phrases import say

NEIGHBOURS = 3


def find_faults(pair: ResultPair) -> tuple[Array, Note | None]:
    """The rows that rounding doesn't explain, and a note on lost digits that were accepted."""
    apart = pair.gap > pair.allowed(*pair.values, conditioned=False)
    if not pair.tolerance.eps:
        return apart, None
    hidden = _hidden_by_neighbours(pair)
    leaks = _leaks(pair, hidden | apart)
    pair.stands_alone, apart = hidden & ~leaks, apart & ~leaks
    faults, note = _beyond_conditioning(pair, apart) if apart.any() else (apart, None)
    if _is_ill_conditioned(pair):
        text = "The problem is too ill-conditioned to compare: one rounding of the inputs changes {where} completely, and the sides share no digit of it."
        return pair.no_rows, Note(pair.key, "ill-conditioned", say(text, where=pair.key))
    avoidable = _avoidable(pair, faults) & ~faults
    return faults | pair.stands_alone, None if avoidable.any() else note or _note_negligible(pair, leaks)


def _beyond_conditioning(pair: ResultPair, apart: Array) -> tuple[Array, Note | None]:
    """Conditioning bounds what a correct kernel may lose."""
    if not (one_is_accurate := _only_one_is_accurate(pair)):
        for jitters in (1, JITTERS):  # more of them can only raise the sensitivity
            pair.sensitivity = pair.measure_sensitivity(jitters)
            if _beats_conditioning(pair):
                pair.sensitivity = 0.0
                break
            if not (apart := apart & ((pair.excess(pair.values) > 1) | _other_function(pair))).any():
                return apart, None
        apart &= ~noise_around_zero(pair, pair.gap)
    excused, note = _lost_digits(pair, apart, one_is_accurate)
    return apart & ~excused, note


def _errors_nearby(pair: ResultPair, true: Array) -> Array:
    """The better side's error and the worse one's, at their largest here and on neighbouring inputs.

    That tells a better algorithm from luck. A recorded side can't run again, and keeps the error that it has.
    """
    found, size = [[distance(own, true)] for own in pair.values], np.maximum(magnitude(true), pair.gap)
    for n in range(NEIGHBOURS):
        there = pair.each(neighbour, n, wide=True)[1]
        for errors, own in zip(found, pair.each(neighbour, n), strict=True):
            if own is not None and there is not None:  # where the result is larger, so may its error be
                errors.append(distance(own, there) * np.fmin(1, size / magnitude(there)))
    return np.sort([np.max(errors, axis=0) for errors in found], axis=0)


def _avoidable(pair: ResultPair, faults: Array) -> Array:
    """Where one side loses digits that the other keeps. Conditioning then excuses no more than the better one loses.

    Left out are the sums that pass near 0 by chance, and those whose true value is noise itself.
    """
    tolerance, usual = pair.tolerance, typical(magnitude(*pair.values)[pair.everywhere])
    terms = np.maximum(pair.sensitivity, tolerance.mixes * usual)
    rows = tolerance.cancelled(*pair.values, terms, pair.results[0].size)
    rows |= tolerance.mixes & (pair.excess(pair.values) > MARGIN)
    rows &= pair.given & np.isfinite(pair.gap)
    if not (pair.can_widen and rows.any()) or pair.trial.has_ideal_reference or pair.wide is None:
        return pair.no_rows
    true = pair.wide[1]
    # Around a true 0 there are no digits to keep, so the error must be large beside the inputs.
    is_large = pair.key.is_output and pair.gap > tolerance.allowed(np.asarray(largest(tolerance.inputs)))
    rows &= pair.agree_in_float64 & (is_large | (magnitude(*pair.wide) > VANISHES**2 * pair.gap))
    # A row that is a fault already is worth six more runs only if one side leads on these very inputs.
    better, worse = np.sort([distance(own, true) for own in pair.values], axis=0)
    if not (rows & (~faults | (better <= tolerance.lead * worse))).any():
        return pair.no_rows
    better, worse = _errors_nearby(pair, true)
    rows &= (better <= tolerance.lead * worse) & (better * MARGIN < pair.gap)
    noise = np.minimum(VANISHES * smallest(tolerance.inputs), tolerance.allowed(terms))
    rows &= ~_is_residue(pair, true, noise)
    pair.sensitivity = np.where(rows, ACCURATE * better / tolerance.allowed(np.ones(())), pair.sensitivity)
    pair.stands_alone = pair.stands_alone | rows
    return rows


def _is_residue(pair: ResultPair, true: Array, noise: Array) -> Array:
    """The true value is only what rounding the inputs left of a 0: as small on neighbouring ones, but another."""
    nearby = [x for n in range(NEIGHBOURS) if (x := pair.each(neighbour, n, wide=True)[1]) is not None]
    is_small = np.all([magnitude(x) <= noise for x in (true, *nearby)], axis=0)
    is_another = np.any([distance(x, true) > magnitude(true) / 2 for x in (true, *nearby)], axis=0)
    return np.asarray(is_small & is_another)


def _is_ill_conditioned(pair: ResultPair) -> bool:
    """Most elements have no digit in common, rounding the inputs changes them wholly, and no side does better."""

    def holds(rows: Array) -> bool:
        return bool(rows[pair.everywhere].mean() > 0.5 and rows[pair.given].mean() > 0.5)

    def moves_wholly(wide: Values, step: float, draws: range) -> Array:
        runs = filter(None, (pair.both(jitter, step, draw, wide=True) for draw in draws))
        moves = ([distance(run[i], wide[i]) > GROSS * magnitude(wide[i]) for i in (0, 1)] for run in runs)
        return np.any([pair.no_rows, *(a & b for a, b in moves)], axis=0)

    rows = np.isfinite(pair.gap) & (pair.gap > GROSS * magnitude(*pair.values) + pair.tolerance.quantum)
    if not (pair.tolerance.mixes and holds(rows)) or np.isinf(pair.gap).any() or pair.wide is None:
        return False
    if not holds(rows := rows & ~noise_around_zero(pair, pair.gap)):
        return False
    if not holds(pair.agree_in_float64):  # then float64 must be noise too, under a change that keeps ties
        return holds(rows & moves_wholly(pair.wide, MARGIN * EPS64, range(1)))
    if not holds(rows := rows & moves_wholly(pair.wide, ACCURATE * pair.tolerance.eps, range(1, JITTERS))):
        return False
    better, _ = _errors_nearby(pair, pair.wide[1])
    return pair.trial.has_ideal_reference or holds(rows & (better > pair.tolerance.lead * pair.gap))


def _are_accurate(pair: ResultPair, rows: Array, enough: int = ENOUGH) -> list[bool]:
    """Whether each side gives its own float64 result at most of these rows. A few may do so by luck."""

    def is_accurate(own: Array, wide: Array) -> bool:
        is_close = distance(own, wide) <= ACCURATE * pair.tolerance.eps * magnitude(wide)
        return bool(np.count_nonzero(np.unique(wide)) >= enough and is_close.mean() > 0.5)

    sides = zip(pair.values, pair.each(repeat, wide=True), strict=True)
    return [wide is not None and is_accurate(own[rows], wide[rows]) for own, wide in sides]


def _only_one_is_accurate(pair: ResultPair) -> bool:
    """One side is accurate where the other is off: at a typical element, or by as much as the whole result.

    Then sensitivity is no excuse. But terms may cancel to mere noise, where not one of them is lost.
    """
    if not pair.can_widen or pair.trial.has_ideal_reference:
        return False
    sizes, is_finite = magnitude(*pair.values), np.isfinite(pair.gap)
    ruined = np.flatnonzero(is_finite & (pair.gap > largest([sizes])))
    if ruined.size and pair.tolerance.mixes:
        ruined = ruined[pair.gap[ruined] > _noise_of_cancelling(pair)[ruined]]
    if ruined.size and any(_are_accurate(pair, ruined, enough=1)):
        return True
    rows = pair.everywhere[(is_finite & ((sizes > 0) | (pair.gap > 0)))[pair.everywhere]]
    is_off = rows.size >= ENOUGH and (pair.gap > pair.tolerance.allowed(sizes))[rows].mean() > 0.5
    return bool(is_off) and any(_are_accurate(pair, rows))


def _noise_of_cancelling(pair: ResultPair) -> Array:
    """A large step shows the size of the terms. A small one would take any steep result for a sum of huge ones."""
    if pair.wide is None or not (moved := pair.both(jitter, GROSS, 1, wide=True)):
        return np.zeros(pair.at.shape)
    terms = np.nan_to_num(np.minimum(*map(distance, moved, pair.wide)), posinf=0) / GROSS
    return np.minimum(pair.tolerance.allowed(terms), smallest(pair.trial.floats.values()) / 2)


def _beats_conditioning(pair: ResultPair) -> bool:
    """Both sides are accurate where a rounded input would cost three digits, as a good sin(1e9) is."""
    is_ill = (pair.sensitivity * VANISHES > magnitude(*pair.values))[pair.everywhere]
    return pair.can_widen and is_ill.mean() > 0.5 and all(_are_accurate(pair, pair.everywhere[is_ill]))


def _other_function(pair: ResultPair) -> Array:
    """Where 16-bit results stay apart in float64, by more than a constant held in float32 explains."""
    if pair.tolerance.eps <= EPS32 or pair.wide is None:
        return pair.no_rows
    gap = distance(*pair.wide)
    as_float32 = MARGIN**2 * pair.allowed(*pair.wide) * EPS32 / pair.tolerance.eps
    return np.asarray((gap > pair.gap / 2) & (gap > as_float32))


def _hidden_by_neighbours(pair: ResultPair) -> Array:
    """Tiny elements that differ in float64 too, by a steady amount that isn't the noise of their neighbours."""
    usual = pair.tolerance.mixes * typical(magnitude(*pair.values)[pair.everywhere])
    found = pair.tolerance.hidden_by_neighbours(*pair.values, usual)
    if not found.any() or pair.wide is None:
        return pair.no_rows
    gap, noise = distance(*pair.wide), EPS64 * usual
    is_no_noise = (gap < noise * VANISHES) | ((gap > noise / VANISHES) & (magnitude(*pair.wide) > 0))
    found &= (gap > pair.gap / 2) & is_no_noise
    if pair.key.is_gradient:  # what leaks through a mask has no digits to lose
        found &= (magnitude(*pair.wide) > 0) | (gap > EPS64 * pair.unit)
    for draw in (0, 1):
        if not found.any() or not (moved := pair.both(jitter, JITTER, draw, wide=True)):
            return pair.no_rows
        found &= np.maximum(*map(distance, moved, pair.wide)) <= gap * VANISHES
    return found


def _leaks(pair: ResultPair, rows: Array) -> Array:
    """What leaks through a mask: the true output is 0, and even float64 would lose the error beside the others."""
    scale = pair.unit if pair.key.is_gradient else typical(magnitude(*pair.values))
    rows = rows & pair.tolerance.mixes & (magnitude(*pair.values) == 0) & (pair.gap < EPS64 * scale)
    where = OUT if pair.key.is_gradient else pair.key
    true = truth.defined(pair.trial, pair.trial.facts.definition).get(where) if rows.any() else None
    return pair.no_rows if true is None or true.shape != pair.shape else rows & (pick(true, pair.at) == 0)


def noise_around_zero(pair: ResultPair, error: Array) -> Array:
    """Terms that cancel exactly leave noise of their own size, which no jitter of the inputs reveals.

    It is noise only if it shrinks with the precision or, in float64, changes wholly with the last digits.
    """
    trial = pair.trial
    if not pair.tolerance.mixes or pair.wide is None:
        return pair.no_rows
    terms = inputs = largest(trial.floats.values())
    if pair.key.is_gradient:
        gain = largest(trial.runs[1].outputs.values()) / (largest([trial.floats[pair.key.input]]) or 1)
        terms = pair.unit * max(gain, 1 / max(inputs, 1))
    small = error <= min(pair.tolerance.eps / VANISHES * 4, GROSS / 2) * terms
    true = largest(pair.wide)
    if pair.tolerance.eps >= EPS32:
        noise = largest([error])
        shrinks = true <= VANISHES**2 * noise or GROSS * noise <= largest([pair.predicted_noise])
        return np.asarray(small & (shrinks and true <= GROSS * noise))
    moved = pair.both(jitter, JITTER, 0, wide=True) or pair.wide
    is_irregular = largest(map(distance, moved, pair.wide)) >= GROSS * true
    return small if is_irregular or true <= MARGIN * EPS64 * min(terms, 1) else pair.no_rows


def negligible(pair: ResultPair, error: Array) -> Array:
    """Where an error is below the rounding of the result's largest elements.

    A gradient is often computed from the rounded output, so it has the rounding of its upstream gradient too.
    """
    eps, scale = pair.tolerance.eps, largest([magnitude(*pair.values)])
    fed = pair.unit if pair.key.is_gradient and not pair.tolerance.mixes else None
    if eps <= EPS32:
        return np.asarray(error <= max(2 * ACCURATE * eps, MARGIN**2 * EPS64) * max(scale, fed or 0))
    # In 16 bits that is a large share of the result, so it takes evidence that the error is rounding.
    is_rounding = pair.key.is_gradient | (error <= MARGIN * pair.predicted_noise + MARGIN * EPS32 * scale)
    return np.asarray(is_rounding & (error <= ACCURATE * eps * min(scale, fed or scale)))


def _lost_digits(pair: ResultPair, faults: Array, one_is_accurate: bool) -> tuple[Array, Note | None]:
    """Excuse lost digits where both sides lose them alike, or where they are too small to matter."""
    is_half_gradient = pair.tolerance.eps > EPS32 and pair.key.is_gradient
    if not faults.any() or (one_is_accurate and not is_half_gradient):
        return pair.no_rows, None
    small = negligible(pair, pair.gap)
    lost = pair.agree_in_float64 if pair.can_widen else small
    if not (lost := lost & faults & np.isfinite(pair.gap)).any():
        return pair.no_rows, None

    better = worse = 0.0
    are_alike = False
    if known := truth.from_formula(pair, lost) or truth.from_float64(pair, lost):
        better, worse = sorted(float(errors.max()) for errors in truth.errors(pair, known))
        less, more = sorted(distance(values[known.rows], known.values).sum() for values in pair.values)
        are_alike = better > 1 / ACCURATE and worse < MARGIN * better and more < MARGIN * less
    if are_alike:
        text = "Both sides lose a similar number of digits in {count} of the elements: up to {a} and {b} times the rounding tolerance."
        summary = say(text, count=int(lost.sum()), a=f"{better:.3g}", b=f"{worse:.3g}")
        return lost, Note(pair.key, "both-imprecise", summary)

    # An elementwise result must be accurate relative to its own size, if the other side shows that it can be.
    is_owed = not (pair.tolerance.mixes or pair.trial.has_ideal_reference or is_half_gradient)
    is_avoidable = better <= 1 and worse > min(2 / GROSS, max(better, 1 / pair.tolerance.limit) / VANISHES)
    if (is_owed and is_avoidable) or not (lost := lost & small).any():
        return pair.no_rows, None
    lost &= ~_keeps_small_results(pair)
    return lost, _note_negligible(pair, lost)


def _keeps_small_results(pair: ResultPair) -> Array:
    """On less extreme inputs the element is still negligible, and has all its digits. So cancellation lost none."""
    found, tolerance, least = pair.no_rows, pair.tolerance, pair.tolerance.quantum / VANISHES
    for values in filter(None, (pair.both(moderate, "both", way) for way in (1 / 4, 1 / 2, 3 / 4))):
        sizes = magnitude(*values)
        is_small = (least < sizes) & (sizes < min(tolerance.eps, EPS32) * pair.unit)
        found |= is_small & (distance(*values) <= tolerance.allowed(sizes))
    return found & (pair.gap > least)


def _note_negligible(pair: ResultPair, rows: Array) -> Note | None:
    if not rows.any():
        return None
    text = "In {count} of the small elements the sides share few digits, but they differ by at most {gap}, which is less than the rounding error of the largest element."
    return Note(pair.key, "negligible", say(text, count=int(rows.sum()), gap=f"{pair.gap[rows].max():.2g}"))

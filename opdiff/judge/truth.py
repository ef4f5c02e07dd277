"""What a result should be, established without trusting either side; and who is right by it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick
from opdiff.dtypes import Array, number_text
from opdiff.judge.derivatives import adjoint, finite_difference, have_one_forward, unread_triangle
from opdiff.judge.findings import SIDES, Right, who_is_right
from opdiff.judge.interventions import approach_inf, jitter, replace_nan
from opdiff.judge.pair import ResultPair, Values
from opdiff.judge.sizes import aligned, is_near, largest, magnitude, smallest
from opdiff.judge.thresholds import ENOUGH, EPS32, EXTREME, GROSS, HUGE, MARGIN, VANISHES
from opdiff.judge.trial import Arrays, Trial, per_trial
from opdiff.keys import OUT
from opdiff.ops.facts import Formula, evaluate
from opdiff.sides.worker.numeric import Slopes
from opdiff.text.phrases import say

STAND_INS = (-3.0, 0.0, 0.5, 3.0, -1e4, 1e4)
"""Numbers that a NaN might have been."""


@dataclass(frozen=True)
class Truth:
    source: str
    rows: Array
    """The rows of the pair at which it is known."""
    values: Array
    bound: Array | float = 0.0
    """Its own error."""
    is_sure: bool = True
    """False if the source may be what is off when both sides miss."""

    def only(self, kept: Array) -> Truth:
        bound = np.broadcast_to(self.bound, self.rows.shape)
        return replace(self, rows=self.rows[kept], values=self.values[kept], bound=bound[kept])

    def whole(self, pair: ResultPair) -> Array:
        known = np.ma.masked_all(pair.shape, self.values.dtype)
        known.reshape(-1)[pair.at[self.rows]] = self.values
        return known


def known_at(mask: Array, source: str, values: Array, bound: Any = 0.0, is_sure: bool = True) -> Truth | None:
    """From values for all rows."""
    return Truth(source, np.arange(mask.size), values, bound, is_sure).only(mask) if mask.any() else None


def establish(pair: ResultPair, mask: Array, trusted: tuple[int, ...]) -> Truth | None:
    """The true values at some masked rows, from the most reliable source. `trusted` sides have the right forward."""
    for source in (from_formula, from_float64, from_definition, from_limit, from_stand_ins):
        if known := source(pair, mask):
            return known
    found = [known for side in trusted if (known := from_forward(pair, mask, side))]
    if len(trusted) < 2 or not found:
        return found[0] if found else None
    # Outputs that agree within rounding may still belong to two functions, each with its own derivative.
    if len(found) == 1:
        return found[0] if have_one_forward(pair.trial) else None
    rows, *at = np.intersect1d(found[0].rows, found[1].rows, return_indices=True)
    first, second = (known.only(kept) for known, kept in zip(found, at, strict=True))
    apart = distance(first.values, second.values) > np.maximum(np.nan_to_num(pair.gap[rows]) / 2, first.bound)
    return None if apart.any() else found[0]


def errors(pair: ResultPair, truth: Truth, values: Values | None = None) -> list[Array]:
    """Each side's error at the known rows, as a multiple of what rounding explains."""
    whole = pair.values[1].astype(np.result_type(pair.values[1], truth.values))
    whole[truth.rows] = truth.values
    allowed, found = pair.allowed(whole)[truth.rows], []
    for result, own in zip(pair.results, values or pair.values, strict=True):
        error = distance(own[truth.rows], truth.values)
        if dtypes.is_inexact(result.dtype) and np.iscomplexobj(result) == np.iscomplexobj(truth.values):
            rounded = dtypes.widen(dtypes.cast(truth.values, result.dtype))
            error = np.where(np.isinf(rounded) & (own[truth.rows] == rounded), 0, error)  # too large to hold
        found.append(np.where(error > truth.bound, (error - truth.bound) / allowed, 0))
    return found


def weigh(pair: ResultPair, truth: Truth, values: Values | None = None) -> Right:
    """If both sides miss, one still counts as right if it has most of its digits, and the other is far worse."""
    good = [bool((x <= 1).all()) for x in errors(pair, truth, values)]
    misses = [distance(own[truth.rows], truth.values) for own in values or pair.values]
    if any(good):
        return "undecided" if all(good) else who_is_right(good)
    better = int(misses[1].sum() < misses[0].sum())
    scale = largest([truth.values, magnitude(*pair.values)])
    has_digits = misses[better].max() <= max(VANISHES, MARGIN * pair.tolerance.eps) * scale
    if has_digits and MARGIN * misses[better].sum() < misses[1 - better].sum():
        return SIDES[better]
    return "neither" if truth.is_sure else "undecided"


def quote(pair: ResultPair, truth: Truth, side: int | None = None) -> str:
    """The true value beside both sides', where they are furthest from it, or where this one is."""
    misses = errors(pair, truth)
    shown = int(np.argmax(np.maximum(*misses) if side is None else misses[side]))
    row, bound = truth.rows[shown], np.broadcast_to(truth.bound, truth.rows.shape)[shown]
    true = value_text(truth.values[shown], bound, pair.tolerance.dtype)
    values = tuple(number_text(result.flat[pair.at[row]]) for result in pair.results)
    text = "For {element}, {source} gives {truth}; {a} has {a_value} and {b} has {b_value}."
    return pair.trial.say(text, element=pair.element(row), source=truth.source, truth=true, value=values)


def value_text(value: Any, bound: float, dtype: str) -> str:
    """With no more digits than are known, or than the result's dtype has if it fits there."""
    if bound > dtypes.eps(dtype) * abs(value):
        digits = max(int(np.log10(abs(value) / bound)), 1) if abs(value) > bound else 0
        return number_text(type(value)(f"{value:.{digits}g}")) if digits else "0"
    if dtype == "bool":
        return str(bool(value))
    narrow = dtypes.cast(value, dtype)[()] if np.iscomplexobj(value) == ("complex" in dtype) else value
    fits = dtypes.is_inexact(value.dtype) and dtypes.is_inexact(dtype) and np.isfinite(narrow) and narrow != 0
    return number_text(narrow if fits else value)


# The sources, the most reliable first


def from_formula(pair: ResultPair, mask: Array, most: int = 24) -> Truth | None:
    """The table's mpmath formula, or its derivative times the upstream gradient."""
    trial, name, formula = pair.trial, pair.key.input, pair.trial.facts.exact
    if formula is None or [x.shape for x in trial.runs[1].outputs.values()] != [pair.run_shape]:
        return None
    inputs = {k: view for k, x in trial.inputs.items() if (view := aligned(x, pair.run_shape)) is not None}
    if len(inputs) < len(trial.inputs) or pair.key.kind == "after":
        return None
    if name and (len(trial.upstream) != 1 or any(map(np.iscomplexobj, (*inputs.values(), *pair.values)))):
        return None
    from opdiff.judge import exact  # mpmath is slow to import, and most checks never need it

    def true_value(position: int) -> Any:
        elements = {key: x.flat[position] for key, x in inputs.items()}
        parts = np.array([*map(complex, elements.values())]).view(float)
        if (np.isnan(parts) | ((parts == 0) & np.signbit(parts))).any():
            return None  # mpmath has no -0, and orders NaN arbitrarily
        point: dict[str, Any] = {key: exact.number(element) for key, element in elements.items()}
        if name:
            (fed,) = trial.upstream.values()
            slope = exact.slope(formula, lambda x: trial.arguments(point | {name: x}), point[name])
            if slope is None or np.iscomplexobj(fed):
                return None
            return float(slope and slope * fed.flat[position])  # a slope of 0 stops even an infinite gradient
        value = exact.value_at(formula, trial.arguments(point))
        if value is None or (value != value and not np.isfinite(parts).all()):
            return None  # inf - inf inside the formula says nothing about the function's limit
        return _native(value, pair)

    known = {row: x for row in pair.worst(mask, most) if (x := true_value(pair.run_at[row])) is not None}
    rows, values = np.array(list(known), int), np.array(list(known.values()))
    return Truth(say("exact arithmetic"), rows, values) if known else None


def from_float64(pair: ResultPair, mask: Array) -> Truth | None:
    """What both sides agree on once they compute in float64, unless that is "the largest value"."""
    if pair.wide is None:
        return None
    mask = mask & pair.agree_in_float64 & (np.abs(pair.wide[1]) != np.finfo(float).max)
    source = say("float64 on this machine") if pair.trial.recorded else say("float64 on both sides")
    return known_at(mask, source, pair.wide[1], distance(*pair.wide))


def from_definition(pair: ResultPair, mask: Array) -> Truth | None:
    """numpy has no more range than the kernels have, so it must not have left it."""
    trial, floats = pair.trial, pair.trial.floats.values()
    if (values := defined_rows(pair, trial.facts.definition)) is None:
        return None
    left_range = trial.memo["left range", trial.facts.definition]
    if max(largest(floats), 1 / smallest(floats)) > 1e150:  # a square may leave it unnoticed, in LAPACK
        mask = mask & (not left_range) & np.isfinite(values) & (values != 0)
    if all(x.size for x in trial.inputs.values()):  # a NaN that no input brought is numpy's own
        if not any(np.isnan(x).any() for x in floats):
            mask = mask & ~np.isnan(values)
        if left_range and all(np.isfinite(x).all() for x in floats):
            mask = mask & ~np.isinf(values)
    return known_at(mask, say("the definition"), values, is_sure=False)


def from_limit(pair: ResultPair, mask: Array) -> Truth | None:
    """What both sides settle on as huge numbers stand in for the infinite inputs, however they are approached."""
    near, far = (pair.both(approach_inf, further, wide=True) for further in (False, True))
    if not (near and far):
        return None
    bound = np.max([distance(x, far[1]) for x in (*near, far[0])], axis=0)
    has_settled = bound <= np.maximum(EPS32 * np.abs(far[1]), HUGE**-0.5)
    values = np.where(np.abs(far[1]) <= bound, 0, far[1])
    source = say("the limit of both sides as the inputs grow")
    return known_at(mask & np.isfinite(far[1]) & has_settled, source, values, bound, is_sure=False)


def from_smaller_ties(pair: ResultPair, mask: Array) -> Truth | None:
    """Equal inputs can be so large that float64 too loses a term beside them. Smaller ones keep it.

    What the subject's gradient settles on counts if, once the ties are broken, their size makes no difference.
    """
    trial = pair.trial
    extremes = np.concatenate([[], *(x[magnitude(x) > EXTREME] for x in trial.floats.values())])
    if not pair.key.is_gradient or np.unique(extremes).size == extremes.size:
        return None
    lower, low = (replace(trial, inputs=trial.inputs | _lowered(trial, size)) for size in (2.0**12, 2.0**16))
    calls = [(trial, {}), (lower, {}), (low, {}), *((x, jitter(x, GROSS, 1)) for x in (trial, low))]
    runs = (pair.rows_of(x.rerun(**change or {}, sides=(0,), wide=True)[0], wide=True) for x, change in calls)
    if len(found := [x for x in runs if x is not None]) < len(calls):
        return None
    here, near, far, beside, beside_far = found
    if is_near(here, far, GROSS) or not (is_near(near, far, EPS32) and is_near(beside, beside_far, VANISHES)):
        return None
    return known_at(mask, say("float64 with smaller numbers for the equal inputs"), far)


def _lowered(trial: Trial, size: float) -> Arrays:
    """Larger inputs come down to a few times this size. All keep their signs, their order and their ties."""
    ratios = {name: np.maximum(magnitude(x) / size, 1) for name, x in trial.floats.items()}
    return {name: trial.floats[name] / ratio * (1 + np.log(ratio)) for name, ratio in ratios.items()}


def from_stand_ins(pair: ResultPair, mask: Array) -> Truth | None:
    """What both sides give whatever number stands for a NaN. It says nothing about a NaN result, or isnan."""
    trial, floats = pair.trial, pair.trial.floats.values()
    if trial.facts.elementwise or trial.facts.drops_nan or not pair.tolerance.eps:
        return None
    if pair.key.is_gradient and any(np.isnan(x).any() for run in trial.runs for x in run.outputs.values()):
        return None
    mask = mask & np.isfinite(pair.gap)
    if not (mask.any() and (first := pair.both(replace_nan, STAND_INS[0]))):
        return None
    ties = [float(x) for array in floats for x in np.unique(array.real.flat[:ENOUGH]) if x == x]
    for number in [*STAND_INS, np.inf, -np.inf, *ties]:
        if not (mask.any() and (values := pair.both(replace_nan, number))):
            return None
        mask = mask & (values[0] == first[1]) & (values[1] == first[1])
    return known_at(mask, say("any number in place of the NaN"), first[1], is_sure=False)


def from_forward(pair: ResultPair, mask: Array, side: int, most: int = 2) -> Truth | None:
    """Finite differences of one side's own forward, where they are fine enough to tell the sides apart."""
    trial, name = pair.trial, pair.key.input
    if not pair.key.is_gradient or trial.floats[name].shape != pair.run_shape:
        return None
    if name in trial.sparse:
        mask = mask & (pick(trial.floats[name], pair.run_at) != 0)
    unread = unread_triangle(trial, side, name)
    if unread is not None and (read := mask & ~pick(unread, pair.run_at)).any():
        mask = read  # what a side leaves in the other triangle says little about its gradient
    known: dict[int, tuple[Array, Array]] = {}
    most = 1 if trial.is_large else most
    for row in pair.worst(mask, 2 * most):  # some may lie on a kink
        if len(known) == most:
            break
        within = (pair.gap[row] or GROSS * (largest(pair.values) or 1)) / 4
        if not (found := _slope(pair, side, pair.run_at[row], within)):
            continue
        miss = min(abs(own[row] - found.value) for own in pair.values)  # both may be far from it
        if found.bound <= max(within, VANISHES**2 * miss):
            known[row] = found.value * 1.0, 2 * found.bound
    if not known:
        return None
    values, bounds = (np.array(column) for column in zip(*known.values(), strict=True))
    source = trial.say("a finite difference of the forward of {side} in float64", side)
    if _shares_triangles(pair, side):
        text = "{source}, shared between the two triangles as {side} does it,"
        source = trial.say(text, side, source=source)
    return Truth(source, np.array(list(known)), values, bounds, is_sure=not trial.is_strided)


def _shares_triangles(pair: ResultPair, side: int) -> bool:
    """A function that reads one triangle of a Hermitian matrix may share its gradient with the other.

    A triangular factor has no mirror image, so the matrix or the gradient must show that it is meant as Hermitian.
    """
    unread = unread_triangle(pair.trial, side, pair.key.input)
    if unread is None or not pair.results[side][unread].any():
        return False
    matrices = pair.trial.floats[pair.key.input], dtypes.widen(pair.results[side])
    return any(is_near(x[unread], adjoint(x)[unread], GROSS) for x in matrices)


def _slope(pair: ResultPair, side: int, position: int, within: float) -> Slopes | None:
    trial, name, gradient = pair.trial, pair.key.input, pair.results[side]
    found = finite_difference(trial, side, name, position, within)
    if found is None or not _shares_triangles(pair, side):
        return found
    *batch, i, j = np.unravel_index(position, pair.shape)
    mirror = int(np.ravel_multi_index((*batch, j, i), pair.shape))
    if (other := finite_difference(trial, side, name, mirror, within)) is None:
        return None
    own, mirrored = dtypes.widen(pick(gradient, np.array([position, mirror])))
    shared = (found.value + np.conj(other.value) + own - np.conj(mirrored)) / 2
    return found._replace(value=shared, bound=found.bound + other.bound)


@per_trial
def defined(trial: Trial, formula: Formula | None) -> dict[str, Array]:
    """The results by a numpy formula of the table, as far as it applies."""
    events = trial.memo["left range", formula] = []
    try:
        with np.errstate(over="call", under="call", call=lambda event, _: events.append(event)):
            result = formula and evaluate(formula, trial.arguments(trial.inputs | trial.floats))
    except Exception:  # a formula covers the usual forms of a call, and raises for the others
        return {}
    if isinstance(result, tuple | list):
        result = {OUT.item(i): x for i, x in enumerate(result)}
    named = result if isinstance(result, Mapping) else {OUT: result}
    arrays = {where: np.asarray(x) for where, x in named.items() if x is not None}
    return {where: dtypes.widen(x) for where, x in arrays.items() if x.dtype.kind in "biufc"}


def defined_rows(pair: ResultPair, formula: Formula | None) -> Array | None:
    values = defined(pair.trial, formula).get(pair.key)
    return None if values is None or values.shape != pair.run_shape else pick(values, pair.run_at)


def _native(value: Any, pair: ResultPair) -> Any:
    """An mpmath number in the type of the result; None if it has no place there."""
    if np.iscomplexobj(pair.values[1]):
        return complex(value) if value == value else None  # a real formula calls a complex result undefined
    if value.imag:
        return None
    if pair.tolerance.eps:
        return float(value.real)
    ranges = [np.iinfo(x.dtype) for x in pair.results if x.dtype.kind in "iu"]
    low, high = min((r.min for r in ranges), default=0), max((r.max for r in ranges), default=1)
    is_integer = abs(value) <= 2**64 and int(value.real) == value
    return int(value.real) if is_integer and low <= int(value.real) <= high else None

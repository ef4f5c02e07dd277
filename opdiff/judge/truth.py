"""What the result should be, established without trusting either side; and who is right by it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array, number_text
from opdiff.judge import noise
from opdiff.judge.compare import distance
from opdiff.judge.derivatives import finite_difference, is_hermitian
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import SIDES, Right
from opdiff.judge.trial import Trial
from opdiff.ops.facts import evaluate
from opdiff.phrases import say


@dataclass(frozen=True)
class Truth:
    source: str
    at: Array
    """The flat positions at which it is known."""
    values: Array
    slack: Array | float = 0.0
    """Its own error."""

    def whole(self, shape: tuple[int, ...]) -> Array:
        known = np.ma.masked_all(shape, self.values.dtype)
        known.reshape(-1)[self.at] = self.values
        return known


@dataclass(frozen=True)
class Opinion:
    right: Right = "undecided"
    evidence: tuple[str, ...] = ()
    truth: Truth | None = None

    def true_values(self, shape: tuple[int, ...]) -> Array | None:
        return None if self.truth is None else self.truth.whole(shape)


def establish(dispute: Dispute, mask: Array) -> Truth | None:
    """The true values at some of the masked elements, from the firmest source that knows any."""
    for source in (from_formula, from_float64, from_definition, from_forward):
        if (truth := source(dispute, mask)) and truth.at.size:
            return truth
    return None


def opinion(dispute: Dispute, mask: Array) -> Opinion:
    truth = establish(dispute, mask)
    return Opinion() if truth is None else weigh(dispute, truth)


def weigh(dispute: Dispute, truth: Truth) -> Opinion:
    errors = scores(dispute, truth)
    good = [bool((error <= dispute.limit).all()) for error in errors]
    right: Right = "undecided"
    if good[0] != good[1]:
        right = SIDES[good.index(True)]
    elif not good[0]:
        right = _nearly_right(dispute, truth, errors)
    shown = int(np.argmax(np.maximum(*errors)))
    evidence = say(
        "For {element}, {source} gives {truth}; {a} has {a_value} and {b} has {b_value}.",
        element=dispute.element(truth.at[shown]),
        source=truth.source,
        truth=_text(truth.values[shown], dispute.dtype),
        a=dispute.trial.names[0],
        a_value=number_text(dispute.results[0].flat[truth.at[shown]]),
        b=dispute.trial.names[1],
        b_value=number_text(dispute.results[1].flat[truth.at[shown]]),
    )
    return Opinion(right, (evidence,), truth)


def scores(dispute: Dispute, truth: Truth) -> list[Array]:
    """Each side's error at the known positions, in noise floors."""
    whole = dispute.values[1].astype(np.result_type(dispute.values[1], truth.values))
    whole.flat[truth.at] = truth.values
    floor = np.maximum(dispute.floor_at(whole).flat[truth.at], 5e-324)
    found = []
    for result, values in zip(dispute.results, dispute.values, strict=True):
        expected = truth.values
        if dtypes.is_inexact(result.dtype) and np.iscomplexobj(result) == np.iscomplexobj(expected):
            rounded = dtypes.widen(dtypes.cast(expected, result.dtype))
            expected = np.where(np.isinf(rounded), rounded, expected)  # too large for the dtype: inf is right
        found.append(np.maximum(distance(values.flat[truth.at], expected) - truth.slack, 0) / floor)
    return found


def _nearly_right(dispute: Dispute, truth: Truth, errors: list[Array]) -> Right:
    """Both sides miss. One still counts as right if the other is far worse, and it has three digits.

    One digit will do if float64 mends this side and not the other, which then has the only real fault.
    """

    def is_within(share: float, values: Array) -> bool:
        return bool((distance(values.flat[truth.at], truth.values) <= share * np.abs(truth.values)).all())

    better = int(errors[1].max() < errors[0].max())
    if errors[better].max() < errors[1 - better].max() / 32:
        mended = [is_within(1e-3, values) for values in dispute.wide or dispute.values]
        if is_within(0.1 if mended[better] and not mended[1 - better] else 1e-3, dispute.values[better]):
            return SIDES[better]
    return "undecided" if truth.source == _by_definition() else "neither"  # the definition may be what is off


def _text(value: Any, dtype: str) -> str:
    """With the digits of the result's dtype, unless it doesn't fit there."""
    narrow = dtypes.cast(value, dtype)[()] if np.iscomplexobj(value) == ("complex" in dtype) else value
    fits = dtypes.is_inexact(value.dtype) and dtypes.is_inexact(dtype) and np.isfinite(narrow) and narrow != 0
    return number_text(narrow if fits else value)


# The sources


def from_formula(dispute: Dispute, mask: Array, most: int = 24) -> Truth | None:
    """The table's mpmath formula, or its derivative times the upstream gradient."""
    trial, name = dispute.trial, dispute.input_name
    formula, out = trial.facts.exact, trial.runs[1].array("out")
    if formula is None or out is None or out.shape != dispute.shape:
        return None
    from opdiff.judge import exact  # mpmath is slow to import, and most checks never need it

    inputs = {key: view for key, x in trial.inputs.items() if (view := aligned(x, dispute.shape)) is not None}
    if len(inputs) < len(trial.inputs) or (name and any(np.iscomplexobj(x) for x in (out, *inputs.values()))):
        return None

    def true_value(position: int) -> Any:
        elements = {key: x.flat[position] for key, x in inputs.items()}
        if any(map(_is_beyond_mpmath, elements.values())):
            raise exact.Unknown
        point: dict[str, Any] = {key: exact.number(element) for key, element in elements.items()}
        if name:
            if "out" not in trial.upstream:
                raise exact.Unknown
            slope = exact.slope(formula, lambda x: trial.arguments(point | {name: x}), point[name])
            return float(slope * trial.upstream["out"].flat[position])
        value = exact.value_at(formula, trial.arguments(point))
        if value != value and not all(map(np.isfinite, elements.values())):
            raise exact.Unknown  # inf - inf inside the formula says nothing about the function's limit
        return _native(value, dispute, exact.Unknown)

    return _collect(say("exact arithmetic"), dispute.worst(mask, most), true_value, exact.Unknown)


def from_float64(dispute: Dispute, mask: Array) -> Truth | None:
    """What both sides agree on once they compute in float64."""
    if dispute.wide is None:
        return None
    at = np.flatnonzero(mask & dispute.agree_when_wide & np.isfinite(dispute.wide[1]))
    slack = distance(*dispute.wide).flat[at]
    return Truth(say("float64 on both sides"), at, dispute.wide[1].flat[at], slack)


def from_definition(dispute: Dispute, mask: Array) -> Truth | None:
    trial = dispute.trial
    values = defined(trial).get(dispute.where)
    if values is None or values.shape != dispute.shape:
        return None
    if noise.strains_float64(trial):
        return None  # numpy has no more range than the kernels have
    if all(x.size for x in trial.inputs.values()):  # a NaN or inf that no input brought is numpy's own
        if not any(np.isnan(x).any() for x in trial.floats.values()):
            mask = mask & ~np.isnan(values)
        if all(np.isfinite(x).all() for x in trial.floats.values()):
            mask = mask & ~np.isinf(values)
    return Truth(_by_definition(), at := np.flatnonzero(mask), values.flat[at])


def from_forward(
    dispute: Dispute, mask: Array, sides: tuple[int, ...] | None = None, most: int = 4
) -> Truth | None:
    """Finite differences of a forward that can be trusted."""
    trial, name = dispute.trial, dispute.input_name
    if name is None or trial.floats[name].shape != dispute.shape:
        return None
    at = dispute.worst(mask & (trial.floats[name] != 0) if name in trial.sparse else mask, most)
    # A function of a Hermitian matrix may read one triangle, yet share its gradient between the two.
    is_shared = [is_hermitian(gradient) for gradient in dispute.values]
    for side in dispute.trusted if sides is None else sides:
        known = _finite_differences(trial, side, name, at, hermitian=all(is_shared))
        if known and is_shared[0] != is_shared[1] and not _fits_a_side(dispute, known):
            shared = _finite_differences(trial, side, name, at, hermitian=True)
            known = shared if shared and _fits_a_side(dispute, shared) else known
        if known:
            return known
    return None


def _finite_differences(trial: Trial, side: int, name: str, at: Array, hermitian: bool) -> Truth | None:
    known = {i: estimate for i in at if (estimate := finite_difference(trial, side, name, i, hermitian))}
    if not known:
        return None
    values, errors = (np.array(column) for column in zip(*known.values(), strict=True))
    return Truth(say("a finite difference in float64"), np.array(list(known)), values * 1.0, 4 * errors)


def _fits_a_side(dispute: Dispute, known: Truth) -> bool:
    return any((score <= dispute.limit).all() for score in scores(dispute, known))


def defined(trial: Trial) -> dict[str, Array]:
    """The outputs by the table's definition, as far as it has one that applies."""
    if "definition" not in trial.memo:
        result = None
        if trial.facts.definition:
            try:
                result = evaluate(trial.facts.definition, trial.arguments(trial.inputs | trial.floats))
            except Exception:  # a definition covers the usual forms of a call, and raises for the others
                result = None
        several = isinstance(result, tuple | list)
        outputs = {f"out[{i}]": x for i, x in enumerate(result)} if several else {"out": result}  # type: ignore[arg-type]
        arrays = {where: np.asarray(x) for where, x in outputs.items() if x is not None}
        trial.memo["definition"] = {k: dtypes.widen(x) for k, x in arrays.items() if x.dtype.kind in "biufc"}
    return trial.memo["definition"]


def aligned(x: Array, shape: tuple[int, ...]) -> Array | None:
    """An input as the elements of a result of this shape see it."""
    try:
        return np.broadcast_to(x, shape)
    except ValueError:
        return None


def _by_definition() -> str:
    return say("the definition")


def _is_beyond_mpmath(element: Any) -> bool:
    """It has no -0, and orders NaN arbitrarily."""
    return any(np.isnan(part) or (part == 0 and np.signbit(part)) for part in (element.real, element.imag))


def _native(value: Any, dispute: Dispute, unknown: type[Exception]) -> Any:
    if np.iscomplexobj(dispute.values[1]):
        if value != value:  # a real formula calls a complex result undefined
            raise unknown
        return complex(value)
    if value.imag:
        raise unknown
    if dtypes.is_inexact(dispute.dtype):
        return float(value.real)
    ranges = [np.iinfo(x.dtype) for x in dispute.results if x.dtype.kind in "iu"]
    low, high = min((r.min for r in ranges), default=0), max((r.max for r in ranges), default=1)
    if not (abs(value) <= 2**64 and int(value.real) == value and low <= int(value.real) <= high):
        raise unknown  # no integer, or one that neither side's dtype can hold
    return int(value.real)


def _collect(source: str, at: Array, true_value: Callable[[int], Any], unknown: type[Exception]) -> Truth:
    known = {}
    for position in at:
        try:
            known[position] = true_value(position)
        except unknown:
            continue
    return Truth(source, np.array(list(known), int), np.array(list(known.values())))

"""Where some condition holds, the wrong side gives a fixed value or copies an array."""
# ruff: noqa: B023

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from opdiff.mechanisms.fault import Fault, Guess, Predict, Sample, roundings, text
from opdiff.text.phrases import say

Condition = tuple[str, Predict, float | None]
_SIGNS: Any = {"==": np.equal, "<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal}


def fill(fault: Fault) -> Iterator[Guess]:
    first, value = fault.first, fault.first.wrong[fault.witness].item()
    names = [""] * bool(value in (0, 1, -1) or not np.isfinite(value)) + list(first.aligned)

    def values(x: Sample) -> Any:
        return x.aligned[name] if name else np.full_like(x.wrong, value)

    for name in names:
        if np.allclose(values(first)[fault.mask], first.wrong[fault.mask], fault.precision, 0, True):
            is_target = name in first.inputs and (name == "out" or fault.key == f"after:{name}")
            key = "unwritten" if is_target else "copy" if name else "constant"
            shown = name or (str(value) if type(value) is bool else text(value.real))
            yield fault.guess(f"ignored-input: {key}", values, value=shown)
            for condition, holds, c in _conditions(fault):
                words = {"kind": "threshold" if c else "fill", "value": shown, "condition": condition}
                yield fault.guess("fill", lambda x: np.where(holds(x), values(x), x.right), c, **words)


def _conditions(fault: Fault) -> Iterator[Condition]:
    def of(x: Sample, name: str) -> Any:
        return (x.derived | given | {fault.right_name: x.right})[name]

    first, given = fault.first, {"0": 0} | fault.first.numbers
    arrays = [*(name for name in first.aligned if name != "g"), fault.right_name]
    for a in arrays:
        yield say("{name} is NaN", name=a), lambda x: np.isnan(of(x, a)), None
        yield say("{name} is infinite", name=a), lambda x: np.isinf(of(x, a)), None

    # Two samples are scaled until the fault ends. The quantity that decides has the same value at both ends.
    ends = [end for x in [first, *fault.samples[:1]] if fault.is_live for end in _end_of_fault(x)]
    gaps = [f"{a} - {b}" for a, b in product(arrays, arrays) if f"{a} - {b}" in first.derived]
    measures: Any = np.abs, np.real
    for digits, a, measure in product((1, 4), arrays + gaps, measures):
        inside, others = (measure(of(first, a))[rows] for rows in (fault.mask, ~fault.mask))
        bounds = [measure(of(end, a))[fault.witness] for end in ends]
        if not fault.is_live and others.size:  # the elements on either side must pin the bound down
            bounds = [inside.max(), others.min()] if inside[0] < others[0] else [inside.min(), others.max()]
        for c in roundings(sum(bounds) / 2, digits) if len(bounds) == 2 else ():
            sign = "<" if inside.mean() < c else ">"
            shown = say("|{name}|", name=a) if measure is np.abs else a
            if np.allclose(bounds, c, max(1e-3, fault.precision) if fault.is_live else 0.2, 0):
                condition = say("{a} {sign} {b}", a=shown, sign=sign, b=text(c))
                yield condition, lambda x: _SIGNS[sign](measure(of(x, a)), c), c

    for sign, a, b in product(_SIGNS, arrays * fault.is_finite, [*given, *arrays]):
        is_alike = b not in first.numbers or (type(given[b]) is int) == (of(first, a).dtype.kind == "i")
        if a != b and is_alike and _SIGNS[sign](of(first, a), of(first, b))[fault.mask].all():
            shown = f"{b} ({given[b]})" if b in first.numbers else b
            condition = say("{a} {sign} {b}", a=a, sign=sign, b=shown)
            yield condition, lambda x: _SIGNS[sign](of(x, a), of(x, b)), None


def _end_of_fault(sample: Sample) -> list[Sample]:
    """The sample, scaled to where the witness only just differs; or nothing."""

    def scaled(power: float) -> list[Sample]:
        found = sample.fault.sample({k: x * 2.0**power for k, x in sample.floats.items()}, sample.upstream)
        return [x for x in found if x.gap.shape == sample.gap.shape and x.differs[sample.fault.witness]]

    end, inside = scaled(0), 0.0
    outside = next((k for k in (2.0, -2, 8, -8, 32, -32, 100, -100) if end and not scaled(k)), 0)
    while abs(inside - outside) > 2**-14:
        middle = (inside + outside) / 2
        inside, outside, end = (middle, outside, new) if (new := scaled(middle)) else (inside, middle, end)
    return end if outside else []


def no_effect(fault: Fault) -> Iterator[Guess]:
    """The wrong side doesn't follow an input that the right side follows."""
    for name, old in fault.first.floats.items():
        stays = (np.allclose(x.but({name: old}).right, x.right, equal_nan=True) for x in fault.samples[-3:])
        if not all(stays):
            yield fault.guess("ignored-input", lambda x: x.but({name: old}).wrong, name=name, where=fault.key)

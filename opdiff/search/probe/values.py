"""The values at which kernels go wrong, and how a probe puts them into a call."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.ops.inputs import Between, Within
from opdiff.search.probe.forms import Change, Trust, Variation
from opdiff.shrink.editing import tensors, with_tensors, with_values
from opdiff.shrink.validity import drawn, free_inputs, is_elementwise, recipe_of

Pattern = Callable[[Array], Any]
"""From the ordinary values of an input, flat, to special ones."""
Patterns = Mapping[str, Pattern]

_VECTOR = 32  # a whole number of unrolled vectors on any processor
_SCALAR = 7  # less than any vector
_MOST_PACKED = 192


def value_variations(case: Case, dtype: str, seed: int, *, thorough: bool) -> Iterator[Variation]:
    """Special values for the free inputs of this dtype. `thorough` also takes each input on its own."""
    specs = tensors(case)
    spans = {name: span for name, span in free_inputs(case).items() if specs[name].dtype == dtype}
    if thorough and dtype in dtypes.FLOATS:
        yield from _range_ends(case, dtype, seed)
    if not spans or dtype == "bool":
        return
    if is_elementwise(bind(case)):
        variations = list(_packed_variations(case, spans, dtype, seed, thorough))
    else:
        variations = [_placing(*found, seed) for found in _placements(spans, dtype, thorough)]
    yield from variations
    if dtype in dtypes.FLOATS and thorough:
        size = math.sqrt(dtypes.finfo(dtype).max)
        for variation in (v for v in variations if v.label in ("tiny values", "huge values")):
            for word, g in (("tiny", float(f"{1 / size:.0e}")), ("huge", float(f"{size:.0e}"))):
                changes: list[Change] = [*variation.changes, partial(replace, upstream=(g, -2 * g, 3 * g))]
                yield Variation(f"{word} upstream gradients", changes, Trust.VALID)


def _range_ends(case: Case, dtype: str, seed: int) -> Iterator[Variation]:
    """An input that must stay within a range may still touch its ends, as a probability does."""
    binding, near = bind(case), float(dtypes.finfo(dtype).eps)
    for name, spec in tensors(case).items():
        recipe = recipe_of(binding, name)
        if spec.dtype != dtype or not isinstance(recipe, Within):
            continue
        if not (callable(low := recipe.low) or callable(high := recipe.high)):
            for value in (low, low + near**3, low + near, high - near, high):
                yield _placing("domain edges", {name: _at(0.5, value)}, seed)


# Elementwise operators take many special values in one call.


def _packed_variations(
    case: Case, spans: Mapping[str, Between], dtype: str, seed: int, thorough: bool
) -> Iterator[Variation]:
    for label, values in _families(dtype, _edges(spans)).items():
        if label == "halves and ties":  # an argument may set a threshold
            values += _signed(*(v for v in bind(case).named.values() if type(v) in (int, float) and v))
        # Kernels have other code for the elements that fill no vector.
        for is_short in (False, True) if thorough and len(values) <= 2 else (False,):
            pack = partial(_packed, list(spans), values, dtype, seed, is_short)
            yield Variation(label, [pack], Trust.VALID)


def _signed(*values: float) -> list[Any]:
    return [sign * value for value in values for sign in (1, -1)]


def _edges(spans: Mapping[str, Between]) -> list[float]:
    return sorted({edge for span in spans.values() for edge in (span.low, span.high) if math.isfinite(edge)})


def _families(dtype: str, edges: Sequence[float]) -> dict[str, list[Any]]:
    if dtype in dtypes.INTEGERS:
        return _integer_families(dtype)
    info = dtypes.finfo(dtype)
    tiny, huge, eps = float(info.tiny), float(info.max), float(info.eps)
    overflow = math.log(huge)
    near = (eps, math.sqrt(eps))
    families = {
        "halves and ties": _signed(0.5, 1, 1.5, 2, 2.5, 3, 6),
        "zeros": _signed(0.0),
        "beyond the domain": [edge + step for edge in edges for step in _signed(0.5, 2)],
        "domain edges": [edge + step for edge in [*edges, 1, -1] for step in (0, *_signed(*near))],
        "NaN": [math.nan],
        "infinities": _signed(math.inf),
        "exponential tails": _signed(5, 9, 15, 18, 25, 40, overflow / 2 + 1, overflow + 20),
        "values near exp's overflow": _signed(overflow - 0.5, overflow + 0.3, overflow + 1),
        "small values": _signed(1e-2, math.sqrt(eps) / 3, eps / 3, eps**2),
        "tiny values": _signed(tiny ** (1 / 3) / 10, math.sqrt(tiny) / 10, math.sqrt(tiny) / 1e5, 16 * tiny),
        "subnormals": _signed(tiny / 4, float(info.smallest_subnormal)),
        "large values": _signed(100 * math.pi, 1234.5, 0.7 / eps, 1 / eps + 1, 2.0**31, 2.0**63),
        "huge values": _signed(10 * huge ** (1 / 3), 10 * math.sqrt(huge), huge / 8, 0.75 * huge),
    }
    families = {k: [v for v in values if not huge < abs(v) < math.inf] for k, values in families.items()}
    if dtype in dtypes.COMPLEX:  # on the axes, where the branch cuts are, and off them
        wanted = {label: families[label] for label in ("halves and ties", "zeros", "huge values")}
        return {k: [z for v in values for z in (v + 0j, v * 1j, v + v * 1j)] for k, values in wanted.items()}
    return {label: values for label, values in families.items() if values}


def _integer_families(dtype: str) -> dict[str, list[Any]]:
    info = np.iinfo(dtype)
    families = {
        "small integers": [*range(1, 8), 15, 16, 21, 31, 39, 63],
        "negative integers": [-1, -2, -3, -7],
        "zeros": [0],
        "integers that floats can't hold": _signed(2**24 + 1, 2**53 + 1, math.isqrt(info.max)),
        "integer extremes": [info.max, info.min, info.max - 1, info.min + 1, -1],
    }
    fitting = {k: [n for n in values if info.min <= n <= info.max] for k, values in families.items()}
    return {label: values for label, values in fitting.items() if values}


def _packed(names: list[str], values: list[Any], dtype: str, seed: int, short: bool, case: Case) -> Case:
    """Every combination of special values with each other and with ordinary ones, side by side."""
    specs = tensors(case)
    largest = max((x.size for x in specs.values()), default=0)
    flat = [name for name, x in specs.items() if x.size > 1 or largest == 1]  # the others act as scalars
    names = [name for name in names if name in flat]
    if not names:
        return case
    usual = [3, 2] if dtype in dtypes.INTEGERS else [0.75, -1.25]
    rows = [(value,) * len(names) for value in values]
    for i, other, value in itertools.product(range(len(names)), usual, values) if names[1:] else ():
        rows.append(tuple(value if j == i else other for j in range(len(names))))
    if names[1:]:
        picks = np.random.default_rng(seed).integers(len(values), size=(len(values) ** 2, len(names)))
        rows += dict.fromkeys(tuple(values[i] for i in pick) for pick in picks)
    rows = rows[: _SCALAR if short else _MOST_PACKED]
    length = len(rows) if short else -(-len(rows) // _VECTOR) * _VECTOR
    changed = {name: replace(specs[name], shape=(length,), values=None, strides=None) for name in flat}
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        changed[name] = replace(changed[name], values=dtypes.cast(column, specs[name].dtype))
    return with_tensors(case, changed)


# Other operators mix their elements, so each kind of value needs a call of its own.

_FOR_EACH_INPUT = ("NaN", "infinities", "zeros", "beyond the domain", "small values", "huge values")


def _placements(spans: Mapping[str, Between], dtype: str, thorough: bool) -> Iterator[tuple[str, Patterns]]:
    patterns = _patterns(dtype, _edges(spans))
    names = list(spans)
    for label, variants in patterns.items():
        for pattern in variants if thorough else variants[:1]:
            yield label, dict.fromkeys(names, pattern)
    if len(names) < 2 or not thorough:
        return
    for name, label in itertools.product(names[:4], _FOR_EACH_INPUT):
        for pattern in patterns.get(label, [])[:1]:
            yield label, {name: pattern}
    if dtype in dtypes.FLOATS:
        for first, second in itertools.permutations(names[:2]):
            yield "opposite scales", {first: _times(1e4), second: _times(1e-9)}


def _patterns(dtype: str, edges: Sequence[float]) -> dict[str, list[Pattern]]:
    shared: dict[str, list[Pattern]] = {
        "zeros": [_at(0.5, 0), _all(0), lambda x: np.where(np.arange(x.size) % 2, x, 0)],
        "halves and ties": [lambda x: 1 + (x.real > np.median(x.real)), lambda x: np.round(2 * x) / 2],
        "constant tensors": [_all(3), _all(-1)],
    }
    if dtype in dtypes.INTEGERS:
        limits = np.iinfo(dtype)
        extremes = [lambda x: limits.max - np.abs(x), _at(0, limits.min), _all(limits.max // 2 + 1)]
        return {label: variants[:1] for label, variants in shared.items()} | {"integer extremes": extremes}
    info = dtypes.finfo(dtype)
    tiny, huge, eps = float(info.tiny), float(info.max), float(info.eps)
    if dtype in dtypes.COMPLEX:
        return {"zeros": shared["zeros"], "huge values": [_times(10 * math.sqrt(huge))]}
    return shared | {
        "beyond the domain": [_at(0.5, edge + step) for edge in edges for step in (-0.5, 0.5)],
        "domain edges": [_at(0.5, edge) for edge in edges],
        "NaN": [_at(0.5, math.nan), _at(0, math.nan), _at(1, math.nan), _all(math.nan)],
        "infinities": [_at(0.5, math.inf), _at(0, -math.inf), _all(-math.inf), _all(math.inf)],
        "exponential tails": [_times(60), _times(10), _at(0.5, -1000)],
        "small values": [_times(max(1e-9, 64 * tiny)), _times(1e-4), _times(1e-14)],
        "tiny values": [_times(math.sqrt(tiny) / 1e4), _times(math.sqrt(tiny) / 10)],
        "subnormals": [_times(tiny / 4)],
        "large offsets": [lambda x: x + 3 / math.sqrt(eps)],
        "huge values": [_times(10 * math.sqrt(huge)), lambda x: huge * (0.5 + 0.2 * np.tanh(x))],
    }


def _at(place: float, value: float) -> Pattern:
    """One special value: first for 0, last for 1."""
    return lambda x: np.where(np.arange(x.size) == round(place * (x.size - 1)), value, x)


def _all(value: float) -> Pattern:
    return lambda x: np.full_like(x, value)


def _times(factor: float) -> Pattern:
    return lambda x: x * factor


def _placing(label: str, patterns: Patterns, seed: int) -> Variation:
    def place(case: Case) -> Case:
        inputs = {name: dtypes.widen(x).reshape(-1) for name, x in drawn(case, seed).items() if x.size}
        with np.errstate(all="ignore"):
            return with_values(case, {k: change(inputs[k]) for k, change in patterns.items() if k in inputs})

    return Variation(label, [place], Trust.VALID)

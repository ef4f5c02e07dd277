"""The steps of a shrink that remove arguments and make numbers round."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.ops.inputs import Between, Index, Within
from opdiff.shrink import editing
from opdiff.shrink.editing import (
    tensors,
    with_values,
)
from opdiff.shrink.shrinker import Shrinker, repeated
from opdiff.shrink.validity import domain, is_elementwise, recipe_of

_FEW = 12  # values that are worth rounding one by one
_UNEVEN = (1, 2, 3, 4, 5, 6, 7)  # an upstream that still shows index bugs


@repeated
def drop_arguments(case: Case) -> list[Case]:
    shorter = [
        replace(case, kwargs={k: v for k, v in case.kwargs.items() if k != key}) for key in case.kwargs
    ]
    if len(case.args) > 1:
        shorter.append(replace(case, args=case.args[:-1]))
    return [other for other in shorter if bind(case).misfit or not bind(other).misfit]


def lower_integers(shrinker: Shrinker) -> None:
    """An argument and the indices that equal it go down together, as a padding index must."""
    binding = bind(shrinker.case)
    indices = [name for name in binding.inputs if isinstance(recipe_of(binding, name), Index)]

    def lowered(old: int, new: int) -> Case:
        arrays = shrinker.record.inputs
        case = with_values(shrinker.case, {k: np.where(arrays[k] == old, new, arrays[k]) for k in indices})
        return editing.map_integers(case, lambda n: new if n == old else n)

    in_indices = {int(n) for name in indices for n in shrinker.record.inputs[name].flat[:_FEW]}
    for old in sorted(in_indices.union(editing.integers(shrinker.case)))[:_FEW]:
        lowest = 0 if old in in_indices else 1  # a count of 0 would be another call altogether
        shrinker.first(lowered(old, new) for new in range(lowest, min(old, 3)))


def simplify_upstream(shrinker: Shrinker) -> None:
    """A constant goes first, since it stays right whichever elements are removed."""
    case, upstream = shrinker.case, list(shrinker.record.upstream.values())
    if not any(dtypes.is_inexact(x.dtype) for x in case.tensors):  # there is no backward
        shrinker.attempt(replace(case, upstream=None))
        return
    if case.upstream == (1,):
        return
    if not (upstream and upstream[0].size):
        shrinker.attempt(replace(case, upstream=(1,) if case.upstream or not upstream else None))
        return
    values = dtypes.widen(upstream[0]).reshape(-1)
    candidates: list[Any] = [[1]]
    if case.upstream is None or len(case.upstream) > 1:
        if shrinker.focus is not None and upstream[0].shape == shrinker.result_shape:
            candidates.append([dtypes.widen(upstream[0])[shrinker.focus].item()])
        candidates += [[value] for value in (case.upstream or ())[:4]]
        candidates.append(_UNEVEN[: min(values.size, len(case.upstream or _UNEVEN))])
        candidates += [[0.5], [2]] if case.upstream is None else []
    if case.upstream:
        given = np.array(case.upstream[: values.size])
        candidates += [
            [_as_int_if_whole(_rounded(v, digits)) for v in given.tolist()] for digits in (0, 1, 3)
        ]
    for candidate in map(tuple, candidates):
        if candidate == case.upstream or shrinker.attempt(replace(case, upstream=candidate)):
            return


def simplify_values(shrinker: Shrinker) -> None:
    binding = bind(shrinker.case)
    for name, spec in tensors(shrinker.case).items():
        span = domain(binding, name)
        roundable = span or is_elementwise(binding) or isinstance(recipe_of(binding, name), Within)
        if spec.values is None or not roundable:
            continue
        if not (
            span and _try_values(shrinker, name, _patterns(spec.values, _at_focus(shrinker, name), span))
        ):
            _try_values(shrinker, name, _all_rounded(spec.values, span or Between()))
        if span:
            _round_each(shrinker, name, span)


def _try_values(shrinker: Shrinker, name: str, candidates: Iterator[Array]) -> bool:
    """Move to the first values that keep the symptom. The present ones end the search: the rest are worse."""
    cases = (with_values(shrinker.case, {name: values}) for values in candidates)
    return any(case == shrinker.case or shrinker.attempt(case) for case in cases)


def _at_focus(shrinker: Shrinker, name: str) -> Array:
    """The value at which the difference shows best, if the input lines up with the result; or the first."""
    array = shrinker.record.inputs[name]
    lines_up = shrinker.focus is not None and array.shape == shrinker.result_shape
    return np.reshape(array[shrinker.focus] if lines_up else array.flat[0], 1)


def _patterns(values: Array, at_focus: Array, span: Between) -> Iterator[Array]:
    """A constant, a few of the present values that repeat, or 1, 2, 3 and so on."""
    inside = [v for v in (1, 0.5, 2, -1) if span.low < v < span.high]
    if values.size == 1 or not inside:
        return
    yield np.array(inside[:1])
    yield at_focus
    if values.size > _FEW:
        yield from (values[:n] for n in (2, 7))
    elif span.low < 1 and values.size < span.high and values.dtype != bool:
        yield np.arange(1, values.size + 1)


def _all_rounded(values: Array, span: Between) -> Iterator[Array]:
    if dtypes.is_inexact(values.dtype) and values.size <= 4096:
        numbers = dtypes.widen(values).tolist()
        for digits in (1, 2, 4):
            pairs = [(old, _rounded(old, digits)) for old in numbers]
            yield np.array([new if _region(new, span) == _region(old, span) else old for old, new in pairs])


def _round_each(shrinker: Shrinker, name: str, span: Between) -> None:
    """Equal values change together, so that ties stay ties."""
    values = tensors(shrinker.case)[name].values
    if values is None or values.dtype == bool or np.unique(dtypes.widen(values)).size > _FEW:
        return
    for old in np.unique(dtypes.widen(values)).astype(values.dtype):
        now = tensors(shrinker.case)[name].values
        assert now is not None
        at = (now == old) | (np.isnan(now) & np.isnan(old))
        _try_values(shrinker, name, (np.where(at, new, now) for new in _simpler_numbers(old, span)))


def _simpler_numbers(value: Any, span: Between) -> Iterator[Any]:
    """Numbers that are easier to read than this one, and lie on the same side of the domain's edges."""
    number = dtypes.widen(np.asarray(value)).item()
    sign = -1 if number.real < 0 else 1
    rounded = [_rounded(number, digits) for digits in (0, 1, 2, 4)]
    for candidate in (1, sign, 2 * sign, 0.5 * sign, *rounded):
        if isinstance(number, int) and (candidate % 1 or abs(candidate) > max(abs(number), 1)):
            continue  # a larger integer could overflow, which is another fault
        new = dtypes.cast(candidate, value.dtype)[()]
        same_region = _region(candidate, span) == _region(number, span)
        if same_region and np.isfinite(new) and _complexity(new) < _complexity(value):
            yield new


def _complexity(value: Any) -> tuple[bool, int, bool, int]:
    text = dtypes.number_text(value)
    digits = "".join(filter(str.isdigit, text.partition("e")[0])).strip("0")
    return text not in ("1", "1+0j"), len(digits), digits not in ("", "1"), len(text)


def _region(number: complex, span: Between) -> tuple[bool, ...]:
    """Below, on, between or above the finite edges."""
    edges = [edge for edge in (span.low, span.high) if math.isfinite(edge)]
    return tuple(side for edge in edges for side in (number.real < edge, number.real > edge))


def _rounded(number: Any, digits: int) -> Any:
    """To so many significant digits; to a power of ten for 0."""
    if isinstance(number, complex):
        return complex(_rounded(number.real, digits), _rounded(number.imag, digits))
    if not number or not math.isfinite(number):
        return number
    if digits:
        return float(f"{number:.{digits}g}")
    return math.copysign(float(f"1e{round(math.log10(abs(number)))}"), number)


def _as_int_if_whole(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() and abs(number) < 1e6 else number

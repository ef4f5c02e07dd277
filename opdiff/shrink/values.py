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
from opdiff.shrink.editing import tensors, with_tensors
from opdiff.shrink.shrinker import Shrinker, holding, period
from opdiff.shrink.validity import domain, is_elementwise, recipe_of

_FEW = 12  # values that are worth rounding one by one
_UNEVEN = (1, 2, 3, 4, 5, 6, 7)  # an upstream that still shows index bugs


def drop_arguments(shrinker: Shrinker) -> None:
    def shorter(case: Case) -> Iterator[Case]:
        for key in case.kwargs:
            yield replace(case, kwargs={k: value for k, value in case.kwargs.items() if k != key})
        if len(case.args) > 1:
            yield replace(case, args=case.args[:-1])

    fits = bind(shrinker.case).misfit is None
    while shrinker.first(case for case in shorter(shrinker.case) if not (fits and bind(case).misfit)):
        pass


def lower_integers(shrinker: Shrinker) -> None:
    """An argument and the indices that equal it go down together, as a padding index must."""
    binding = bind(shrinker.case)
    indices = [name for name in binding.inputs if isinstance(recipe_of(binding, name), Index)]

    def lowered(old: int, new: int) -> Case:
        specs, arrays = tensors(shrinker.case), shrinker.record.inputs
        changed = {k: np.where(arrays[k] == old, new, arrays[k]).astype(arrays[k].dtype) for k in indices}
        case = with_tensors(shrinker.case, {name: holding(specs[name], x) for name, x in changed.items()})
        return editing.map_integers(case, lambda n: new if n == old else n)

    in_indices = {int(n) for name in indices for n in shrinker.record.inputs[name].flat[:_FEW]}
    for old in sorted(in_indices.union(editing.integers(shrinker.case)))[:_FEW]:
        lowest = 0 if old in in_indices else 1  # a count of 0 would be another call altogether
        shrinker.first(lowered(old, new) for new in range(lowest, min(old, 3)))


def simplify_upstream(shrinker: Shrinker) -> None:
    """A constant goes first, since it stays right whichever elements are removed."""
    case, fed = shrinker.case, list(shrinker.record.upstream.values())
    if not any(dtypes.is_inexact(x.dtype) for x in case.tensors):  # there is no backward
        shrinker.attempt(replace(case, upstream=None))
        return
    if case.upstream == (1,):
        return
    if not (fed and fed[0].size):
        shrinker.attempt(replace(case, upstream=(1,) if case.upstream or not fed else None))
        return
    values = dtypes.widen(fed[0]).reshape(-1)
    candidates: list[Any] = [[1]]
    if case.upstream is None or len(case.upstream) > 1:
        if shrinker.focus is not None and fed[0].shape == shrinker.result_shape:
            candidates.append([dtypes.widen(fed[0])[shrinker.focus].item()])
        candidates += [[value] for value in (case.upstream or ())[:4]]
        candidates.append(_UNEVEN[: min(values.size, len(case.upstream or _UNEVEN))])
        candidates += [[0.5], [2]] if case.upstream is None else []
    if case.upstream:
        given = np.array(case.upstream[: values.size])
        candidates += [[_short(_rounded(v, digits)) for v in given.tolist()] for digits in (0, 1, 3)]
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
        if not (span and _try(shrinker, name, _patterns(spec.values, _at_focus(shrinker, name), span))):
            _try(shrinker, name, _all_rounded(spec.values, span or Between()))
        if span:
            _round_each(shrinker, name, span)


def _try(shrinker: Shrinker, name: str, candidates: Iterator[Array]) -> bool:
    """Move to the first values that keep the symptom. The present ones end the search: the rest are worse."""
    spec = tensors(shrinker.case)[name]
    for values in candidates:
        changed = replace(spec, values=period(dtypes.cast(values, spec.dtype)))
        if changed == spec or shrinker.attempt(with_tensors(shrinker.case, {name: changed})):
            return True
    return False


def _at_focus(shrinker: Shrinker, name: str) -> Array:
    """The value at which the difference shows best, if the input lines up with the result; or the first."""
    array = shrinker.record.inputs[name]
    lines_up = shrinker.focus is not None and array.shape == shrinker.result_shape
    return np.reshape(array[shrinker.focus] if lines_up else array.flat[0], 1)


def _patterns(values: Array, telling: Array, span: Between) -> Iterator[Array]:
    """Values that owe nothing to the present ones, or only a few that repeat."""
    inside = [v for v in (1, 0.5, 2, -1) if span.low < v < span.high]
    if values.size == 1 or not inside:
        return
    yield np.array(inside[:1])
    yield telling
    if values.size > _FEW:
        yield from (values[:n] for n in (2, 7))
    elif span.low < 1 and values.size < span.high and values.dtype != bool:
        yield np.arange(1, values.size + 1)


def _all_rounded(values: Array, span: Between) -> Iterator[Array]:
    if dtypes.is_inexact(values.dtype) and values.size <= 4096:
        numbers = dtypes.widen(values).tolist()
        for digits in (1, 2, 4):
            pairs = [(old, _rounded(old, digits)) for old in numbers]
            yield np.array([new if _place(new, span) == _place(old, span) else old for old, new in pairs])


def _round_each(shrinker: Shrinker, name: str, span: Between) -> None:
    """Equal values change together, so that ties stay ties."""
    values = tensors(shrinker.case)[name].values
    if values is None or values.dtype == bool or np.unique(dtypes.widen(values)).size > _FEW:
        return
    for old in np.unique(dtypes.widen(values)).astype(values.dtype):
        now = tensors(shrinker.case)[name].values
        assert now is not None
        at = (now == old) | (np.isnan(now) & np.isnan(old))
        _try(shrinker, name, (np.where(at, new, now) for new in _plainer(old, span)))


def _plainer(value: Any, span: Between) -> Iterator[Any]:
    """Numbers that are easier to read than this one, and lie on the same side of the domain's edges."""
    number = dtypes.widen(np.asarray(value)).item()
    sign = -1 if number.real < 0 else 1
    rounded = [_rounded(number, digits) for digits in (0, 1, 2, 4)]
    for candidate in (1, sign, 2 * sign, 0.5 * sign, *rounded):
        if isinstance(number, int) and (candidate % 1 or abs(candidate) > max(abs(number), 1)):
            continue  # a larger integer could overflow, which is another fault
        new = dtypes.cast(candidate, value.dtype)[()]
        same_place = _place(candidate, span) == _place(number, span)
        if same_place and np.isfinite(new) and _clutter(new) < _clutter(value):
            yield new


def _clutter(value: Any) -> tuple[bool, int, bool, int]:
    text = dtypes.number_text(value)
    digits = "".join(filter(str.isdigit, text.partition("e")[0])).strip("0")
    return text not in ("1", "1+0j"), len(digits), digits not in ("", "1"), len(text)


def _place(number: complex, span: Between) -> tuple[bool, ...]:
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


def _short(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() and abs(number) < 1e6 else number

"""Reduce a call to the simplest one with the same symptom.

Simpler means, in this order: fewer elements, fewer axes, fewer arguments, rounder numbers. Every step
is run and judged again, since a result can depend on the length of a vector. A step counts only if
the same result differs for the same cause with the same side right, or the same side dies in the same
phase; and only if the inputs that were valid still are.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.errors import OutOfTime
from opdiff.ops.binding import bind
from opdiff.ops.inputs import Between, Index, Within
from opdiff.shrink import editing
from opdiff.shrink.editing import reshaped, tensors, with_fields, with_shapes, with_values
from opdiff.shrink.shrinker import Shrinker, check_budget, is_large, repeated
from opdiff.shrink.symptom import Symptom, symptoms
from opdiff.shrink.validity import domain, is_elementwise, recipe_of

Axis = tuple[str, int]
"""A tensor's name and one of its axes, counted from the end as broadcasting does."""
Group = tuple[Axis, ...]

_ROUND_SIZES = (1, 2, 3, 4, 8, 16, 32, 64, *(m * 10**e for e in range(2, 10) for m in (1, 2, 5)))
_FEW = 12  # values that are worth rounding one by one
_UNEVEN = (1, 2, 3, 4, 5, 6, 7)  # an upstream that still shows index bugs


def shrink(
    record: Record, budget: float = 30.0, *, symptom: Symptom | None = None, attempts: float = math.inf
) -> Record:
    """The simplest case found within `budget` seconds. It keeps `symptom`, by default the most serious.

    A record with nothing wrong in it comes back as it is.
    """
    check_budget(budget)
    record.settings.require_live()
    symptom = symptom or next(iter(symptoms(record)), None)
    if symptom is None or symptom.kind == "error" or record.case is None:
        return record
    shrinker, before = Shrinker(record, symptom, budget, attempts), None
    with contextlib.suppress(OutOfTime):
        if is_large(record):  # trying it at its full size is slow, so it is cut down first
            keep_one_element(shrinker)
            shorten_axes(shrinker)
        while before is not shrinker.record:
            before = shrinker.record
            simplify_upstream(shrinker)
            keep_one_element(shrinker)
            drop_arguments(shrinker)
            drop_list_items(shrinker)
            drop_attributes(shrinker)
            flatten(shrinker)
            shorten_axes(shrinker)
            drop_axes(shrinker)
            lower_integers(shrinker)
            simplify_values(shrinker)
    return shrinker.confirmed()


def keep_one_element(shrinker: Shrinker) -> None:
    """The largest step, which is all that most elementwise faults need."""
    axes = [axis for group in _by_size(shrinker.case).values() for axis in group]
    likeliest = {axis: np.array(_likely_positions(shrinker, (axis,))[:1]) for axis in axes}
    shrinker.attempt(_cropped(shrinker, likeliest))


def flatten(shrinker: Shrinker) -> None:
    specs = {name: x for name, x in tensors(shrinker.case).items() if len(x.shape) > 1}
    if len({x.shape for x in specs.values()}) == 1:
        shrinker.attempt(with_shapes(shrinker.case, {name: [x.size] for name, x in specs.items()}))


def shorten_axes(shrinker: Shrinker) -> None:
    done: set[Group] = set()
    while group := next((group for group in _groups(shrinker) if group not in done), None):
        done.add(group)
        if _keep_window(shrinker, group) or not shrinker.was_refused:
            while _delete_chunk(shrinker, group):
                pass


@repeated
def drop_axes(case: Case) -> Iterator[Case]:
    """Remove axes of length 1, but never the last one left: 0-d tensors take other code paths."""
    shapes = {name: x.shape for name, x in tensors(case).items()}
    yield with_shapes(case, {k: [n for n in shape if n != 1] or shape[:1] for k, shape in shapes.items()})
    rank = max(map(len, shapes.values()), default=0)
    for axis in range(-rank, 0):
        names = [name for name, shape in shapes.items() if len(shape) >= max(-axis, 2) and shape[axis] == 1]
        if names:
            smaller = with_shapes(case, {name: np.delete(shapes[name], axis).tolist() for name in names})
            yield editing.map_integers(smaller, partial(_renumbered, axis, rank), editing.is_axis)


@repeated
def drop_list_items(case: Case) -> Iterator[Case]:
    for name, items in editing.arguments(case).items():
        if isinstance(items, list | tuple) and len(items) > 1 and isinstance(items[0], TensorSpec):
            for kept in (items[:1], items[: len(items) // 2], items[:-1], items[1:]):
                yield editing.with_arguments(case, {name: kept})


def drop_attributes(shrinker: Shrinker) -> None:
    """A tensor's strides, and its `stop_gradient`."""
    for name in tensors(shrinker.case):
        shrinker.attempt(with_fields(shrinker.case, [name], strides=None))
        shrinker.attempt(with_fields(shrinker.case, [name], stop_gradient=False))


def _by_size(case: Case) -> dict[int, list[Axis]]:
    axes = defaultdict(list)
    for name, spec in tensors(case).items():
        for axis in range(-len(spec.shape), 0):
            axes[spec.shape[axis]].append((name, axis))
    return {n: axes[n] for n in sorted(axes, reverse=True) if n > 1}


def _groups(shrinker: Shrinker) -> Iterator[Group]:
    """Axes that may have to agree. Equal sizes are the only clue, so the likeliest sets come first."""
    binding = bind(shrinker.case)
    has_no_cause = shrinker.symptom.kind in ("crash", "timeout", "unexplained")
    for axes in _by_size(shrinker.case).values():
        yield tuple(axes)
        if has_no_cause and any(domain(binding, name) is None for name, _ in axes):
            continue  # too few labels or lengths could crash a kernel too, and that would be our own fault
        for position in sorted({position for _, position in axes}):
            yield tuple(axis for axis in axes if axis[1] == position)
        if len(axes) <= 6:
            yield from (pair for pair in combinations(axes, 2) if pair[0][0] != pair[1][0])
            yield from combinations(axes, 1)


def _length(shrinker: Shrinker, group: Group) -> int:
    name, axis = group[0]
    return shrinker.record.inputs[name].shape[axis]


def _keep_window(shrinker: Shrinker, group: Group) -> bool:
    n, centres = _length(shrinker, group), _likely_positions(shrinker, group)
    for size in (size for size in _ROUND_SIZES if size < n):
        for start in dict.fromkeys(min(max(centre - size // 2, 0), n - size) for centre in centres):
            case = _cropped(shrinker, dict.fromkeys(group, np.arange(start, start + size)))
            if shrinker.attempt(case):
                return True
            if shrinker.was_refused:  # an argument may count along this axis, as topk's k does
                if shrinker.attempt(editing.map_integers(case, lambda m: min(m, size))):  # noqa: B023
                    return True
                shrinker.was_refused = True
                break
    return False


def _delete_chunk(shrinker: Shrinker, group: Group) -> bool:
    """For elements that matter together but lie apart, such as ties."""
    n = _length(shrinker, group)
    specs = tensors(shrinker.case)
    varied = any((values := specs[name].values) is not None and values.size > 16 for name, _ in group)
    if n < 2 or (n > 16 and not varied):  # only the length matters, and it is round already
        return False
    for parts in (2, 8):
        for chunk in reversed(np.array_split(np.arange(n), min(parts, n))):
            if shrinker.attempt(_cropped(shrinker, dict.fromkeys(group, np.delete(np.arange(n), chunk)))):
                return True
            if shrinker.was_refused:
                break
    return False


def _likely_positions(shrinker: Shrinker, group: Group) -> list[int]:
    """Positions along these axes that are worth keeping, the likeliest first."""
    n, shape, positions = _length(shrinker, group), shrinker.result_shape, []
    if shrinker.focus is not None:
        alike = [axis for axis in range(-len(shape), 0) if shape[axis] == n]
        aligned = [axis for _, axis in group if axis in alike]
        positions += [shrinker.focus[axis] for axis in (aligned or alike)[:1]]
    name, axis = group[0]
    return [*positions, _most_unusual(shrinker.record.inputs[name])[axis], 0]


def _most_unusual(array: Array) -> tuple[int, ...]:
    """The position of the value that is furthest from being an ordinary number."""
    if not array.size:
        return (0,) * array.ndim
    with np.errstate(all="ignore"):
        distance = np.abs(np.log(np.abs(dtypes.widen(array) * 1.0)))
    return tuple(int(i) for i in np.unravel_index(distance.argmax(), array.shape))  # argmax prefers NaN


def _cropped(shrinker: Shrinker, kept: Mapping[Axis, Array]) -> Case:
    specs = tensors(shrinker.case)
    arrays = dict(shrinker.record.inputs)
    for (name, axis), positions in kept.items():
        arrays[name] = arrays[name].take(positions, axis)
    changed = {name: reshaped(specs[name], arrays[name].shape) for name, _ in kept}
    changed = {k: x if x.values is None else editing.filled(x, arrays[k]) for k, x in changed.items()}
    return editing.refitted(shrinker.case, changed)


def _renumbered(dropped: int, rank: int, axis: int) -> int:
    return axis - (axis > rank + dropped) if axis >= 0 else axis + (axis < dropped)


@repeated
def drop_arguments(case: Case) -> list[Case]:
    others = ({k: v for k, v in case.kwargs.items() if k != key} for key in case.kwargs)
    shorter = [replace(case, kwargs=kwargs) for kwargs in others]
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
        given = np.array(case.upstream[: values.size]).tolist()
        candidates += [[_as_int_if_whole(_rounded(v, digits)) for v in given] for digits in (0, 1, 3)]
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
        patterns = _patterns(spec.values, _at_focus(shrinker, name), span) if span else ()
        if not _try_values(shrinker, name, patterns):
            _try_values(shrinker, name, _all_rounded(spec.values, span or Between()))
        if span:
            _round_each(shrinker, name, span)


def _try_values(shrinker: Shrinker, name: str, candidates: Iterable[Array]) -> bool:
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

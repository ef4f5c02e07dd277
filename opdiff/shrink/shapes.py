"""The steps of a shrink that remove elements, axes and tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.shrink import editing
from opdiff.shrink.editing import reshaped, tensors, with_tensors
from opdiff.shrink.shrinker import Shrinker, holding
from opdiff.shrink.validity import domain

Axis = tuple[str, int]
"""A tensor's name and one of its axes, counted from the end as broadcasting does."""
Group = tuple[Axis, ...]

_ROUND_SIZES = (1, 2, 3, 4, 8, 16, 32, 64, *(m * 10**e for e in range(2, 10) for m in (1, 2, 5)))


def keep_one_element(shrinker: Shrinker) -> None:
    """The boldest step, which is all that most elementwise faults need."""
    axes = [axis for group in _by_size(shrinker.case).values() for axis in group]
    shrinker.attempt(_cropped(shrinker, {axis: np.array(_telling(shrinker, (axis,))[:1]) for axis in axes}))


def flatten(shrinker: Shrinker) -> None:
    specs = {name: x for name, x in tensors(shrinker.case).items() if len(x.shape) > 1}
    if len({x.shape for x in specs.values()}) == 1:
        shrinker.attempt(with_tensors(shrinker.case, {k: reshaped(x, [x.size]) for k, x in specs.items()}))


def shorten_axes(shrinker: Shrinker) -> None:
    done: set[Group] = set()
    while group := next((group for group in _groups(shrinker) if group not in done), None):
        done.add(group)
        if _keep_window(shrinker, group) or not shrinker.was_refused:
            while _delete_chunk(shrinker, group):
                pass


def drop_axes(shrinker: Shrinker) -> None:
    """Remove axes of length 1, but never the last one left: 0-d tensors take other code paths."""
    while shrinker.first(_squeezed(shrinker.case)):
        pass


def drop_list_items(shrinker: Shrinker) -> None:
    def shorter(case: Case) -> Iterator[Case]:
        for name, items in editing.arguments(case).items():
            if isinstance(items, list | tuple) and len(items) > 1 and isinstance(items[0], TensorSpec):
                for kept in (items[:1], items[: len(items) // 2 + 1][:-1], items[:-1], items[1:]):
                    yield editing.with_arguments(case, {name: kept})

    while shrinker.first(shorter(shrinker.case)):
        pass


def drop_attributes(shrinker: Shrinker) -> None:
    """A tensor's strides, and its `stop_gradient`."""
    for name in tensors(shrinker.case):
        for plain in ({"strides": None}, {"stop_gradient": False}):
            spec = tensors(shrinker.case)[name]
            shrinker.attempt(with_tensors(shrinker.case, {name: replace(spec, **plain)}))


def _by_size(case: Case) -> dict[int, list[Axis]]:
    axes = defaultdict(list)
    for name, spec in tensors(case).items():
        for axis in range(-len(spec.shape), 0):
            axes[spec.shape[axis]].append((name, axis))
    return {n: axes[n] for n in sorted(axes, reverse=True) if n > 1}


def _groups(shrinker: Shrinker) -> Iterator[Group]:
    """Axes that may have to agree. Equal sizes are the only clue, so the likeliest sets come first."""
    binding = bind(shrinker.case)
    is_blind = shrinker.symptom.kind in ("crash", "timeout", "unexplained")
    for axes in _by_size(shrinker.case).values():
        yield tuple(axes)
        if is_blind and any(domain(binding, name) is None for name, _ in axes):
            continue  # too few labels or lengths could crash a kernel too, and that would be our doing
        for position in sorted({position for _, position in axes}):
            yield tuple(axis for axis in axes if axis[1] == position)
        if len(axes) <= 6:
            yield from (pair for pair in combinations(axes, 2) if pair[0][0] != pair[1][0])
            yield from combinations(axes, 1)


def _length(shrinker: Shrinker, group: Group) -> int:
    name, axis = group[0]
    return shrinker.record.inputs[name].shape[axis]


def _keep_window(shrinker: Shrinker, group: Group) -> bool:
    n, centres = _length(shrinker, group), _telling(shrinker, group)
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


def _telling(shrinker: Shrinker, group: Group) -> list[int]:
    """Positions along these axes that are worth keeping, the likeliest first."""
    n, shape, positions = _length(shrinker, group), shrinker.result_shape, []
    if shrinker.focus is not None:
        alike = [axis for axis in range(-len(shape), 0) if shape[axis] == n]
        aligned = [axis for _, axis in group if axis in alike]
        positions += [shrinker.focus[axis] for axis in (aligned or alike)[:1]]
    name, axis = group[0]
    return [*positions, _oddest(shrinker.record.inputs[name])[axis], 0]


def _oddest(array: Array) -> tuple[int, ...]:
    """The position of the value that is furthest from being an ordinary number."""
    if not array.size:
        return (0,) * array.ndim
    with np.errstate(all="ignore"):
        oddity = np.abs(np.log(np.abs(dtypes.widen(array) * 1.0)))
    return tuple(int(i) for i in np.unravel_index(oddity.argmax(), array.shape))  # argmax prefers NaN


def _cropped(shrinker: Shrinker, kept: Mapping[Axis, Array]) -> Case:
    specs = tensors(shrinker.case)
    arrays = dict(shrinker.record.inputs)
    for (name, axis), positions in kept.items():
        arrays[name] = arrays[name].take(positions, axis)
    changed = {name: reshaped(specs[name], arrays[name].shape) for name, _ in kept}
    changed = {k: x if x.values is None else holding(x, arrays[k]) for k, x in changed.items()}
    return editing.refitted(shrinker.case, changed)


def _squeezed(case: Case) -> Iterator[Case]:
    specs = tensors(case)
    rank = max((len(x.shape) for x in specs.values()), default=0)
    every = {name: reshaped(x, [n for n in x.shape if n != 1] or x.shape[:1]) for name, x in specs.items()}
    if every != specs:
        yield with_tensors(case, every)
    for axis in range(-rank, 0):
        changed = {
            name: reshaped(x, np.delete(x.shape, axis).tolist())
            for name, x in specs.items()
            if len(x.shape) >= max(-axis, 2) and x.shape[axis] == 1
        }
        if changed:
            yield _without_axis(with_tensors(case, changed), axis, rank)


def _without_axis(case: Case, axis: int, rank: int) -> Case:
    """Renumber the arguments that name axes."""
    return editing.map_integers(
        case, lambda n: n - (n > rank + axis) if n >= 0 else n + (n < axis), editing.is_axis
    )

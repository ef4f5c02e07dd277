"""The steps of a shrink that remove elements, axes and tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.shrink import editing
from opdiff.shrink.editing import (
    reshaped,
    tensors,
    with_fields,
    with_shapes,
)
from opdiff.shrink.shrinker import Shrinker, repeated
from opdiff.shrink.validity import domain

Axis = tuple[str, int]
"""A tensor's name and one of its axes, counted from the end as broadcasting does."""
Group = tuple[Axis, ...]

_ROUND_SIZES = (1, 2, 3, 4, 8, 16, 32, 64, *(m * 10**e for e in range(2, 10) for m in (1, 2, 5)))


def keep_one_element(shrinker: Shrinker) -> None:
    """The largest step, which is all that most elementwise faults need."""
    axes = [axis for group in _by_size(shrinker.case).values() for axis in group]
    shrinker.attempt(
        _cropped(shrinker, {axis: np.array(_likely_positions(shrinker, (axis,))[:1]) for axis in axes})
    )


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
            yield _without_axis(smaller, axis, rank)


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


def _without_axis(case: Case, axis: int, rank: int) -> Case:
    """Renumber the arguments that name axes."""
    return editing.map_integers(
        case, lambda n: n - (n > rank + axis) if n >= 0 else n + (n < axis), editing.is_axis
    )

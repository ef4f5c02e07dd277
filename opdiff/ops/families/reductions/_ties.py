"""Equivalences for operators that may return the index of any one of several equal elements.

The canonical form of an index is that of the first equal element in its lane. It is an integer, so
elements that are merely close never pass for tied. An index that can't be right becomes `INVALID`.

A gradient goes to whichever element was chosen, so tied results are fed a gradient of zero.
"""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.common.lanes import along

INVALID = np.int64(-1)
_TIED = "indices of equal elements"


def lanes(array: Array, axis: int | None) -> Array:
    """The array with `axis` last, which is also where None points."""
    return np.moveaxis(np.atleast_1d(array), -1 if axis is None else axis, -1)


def restored(array: Array, axis: int | None, like: Array) -> Array:
    """The inverse of `lanes`."""
    return np.moveaxis(array, -1, -1 if axis is None else axis).reshape(like.shape)


def same(a: Array, b: Array) -> Array:
    return (a == b) | ((a != a) & (b != b))


def first_equal(x: Array) -> Array:
    """For each element, the index of the first one in its lane that equals it."""
    order = np.argsort(x, kind="stable")
    ordered = np.take_along_axis(x, order, -1)
    starts = np.where(same(ordered, np.roll(ordered, 1, -1)), 0, np.arange(x.shape[-1]))
    first = np.empty_like(order)
    np.put_along_axis(first, order, np.take_along_axis(order, np.maximum.accumulate(starts, -1), -1), -1)
    return first


def occurrences(x: Array) -> Array:
    """For each element, how many in its lane equal it."""
    lane = np.arange(np.prod(x.shape[:-1], dtype=int)).reshape(*x.shape[:-1], 1)
    group = first_equal(x) + x.shape[-1] * lane
    return np.bincount(group.ravel())[group]


def _at(table: Array, indices: Array) -> Array:
    inside = (indices >= 0) & (indices < table.shape[-1])
    if not inside.any():
        return np.full(indices.shape, INVALID)
    return np.where(inside, np.take_along_axis(table, np.where(inside, indices, 0), -1), INVALID)


def _distinct(x: Array, indices: Array) -> Array:
    """The canonical form of indices that may not repeat."""
    return np.where(occurrences(indices) == 1, _at(first_equal(x), indices), INVALID)


def _beside(output: Array, x: Array, axis: int | None) -> Array:
    """The results of each lane of x along the last axis, whether or not `keepdim` was set."""
    return lanes(output, axis) if output.ndim == x.ndim else output.reshape(*lanes(x, axis).shape[:-1], 1)


def _chosen(x: Array, axis: int | None, outputs: list[Array]) -> list[Array]:
    first = _at(first_equal(lanes(x, axis)), _beside(outputs[-1], x, axis))
    return [*outputs[:-1], restored(first, axis, outputs[-1])]


def _unless_tied(x: Array, axis: int | None, outputs: list[Array], seeded: list[Any]) -> list[Any]:
    if len(outputs) == 1 or seeded[0] is None:
        return seeded
    alone = _at(occurrences(lanes(x, axis)), _beside(outputs[1], x, axis)) == 1
    return [seeded[0] * restored(alone, axis, outputs[1]), None]


EXTREME = Equivalence(_TIED, lambda x, axis, outputs: _chosen(*along(x, axis), outputs))
"""For an index alone."""

SELECTED = Equivalence(
    _TIED, lambda x, axis, outputs: outputs if len(outputs) == 1 else _chosen(x, axis, outputs), _unless_tied
)
"""For a value from each lane, and perhaps its index."""


def _running(x: Array, axis: Any, outputs: list[Array]) -> list[Array]:
    x, axis = along(x, axis)
    indices = lanes(outputs[1], axis)
    is_so_far = restored(indices <= np.arange(indices.shape[-1]), axis, outputs[1])
    return [outputs[0], np.where(is_so_far, _chosen(x, axis, outputs)[1], INVALID)]


RUNNING = Equivalence(
    _TIED, _running, lambda x, axis, outputs, seeded: _unless_tied(*along(x, axis), outputs, seeded)
)


def _permutation(x: Array, axis: int, stable: bool, outputs: list[Array]) -> list[Array]:
    if stable:
        return outputs
    return [restored(_distinct(lanes(x, axis), lanes(outputs[0], axis)), axis, outputs[0])]


PERMUTATION = Equivalence("the order of equal elements", _permutation)


def _top_order(values: Array, ordered: bool) -> Array:
    return np.indices(values.shape)[-1] if ordered else np.argsort(values, kind="stable")


def _top(x: Array, axis: int | None, sorted: bool, outputs: list[Array]) -> list[Array]:
    values, indices = (lanes(output, axis) for output in outputs)
    x, order = lanes(x, axis), _top_order(values, sorted)
    canonical = np.where(same(_at(x, indices), values), values, INVALID), _distinct(x, indices)
    return [restored(np.take_along_axis(part, order, -1), axis, outputs[0]) for part in canonical]


def _top_upstream(x: Array, axis: int | None, sorted: bool, outputs: list[Array], seeded: list[Any]) -> Any:
    if seeded[0] is None:
        return seeded
    ranks = np.argsort(_top_order(lanes(outputs[0], axis), sorted))
    by_rank = np.take_along_axis(lanes(seeded[0], axis), ranks, -1)
    return _unless_tied(x, axis, outputs, [restored(by_rank, axis, outputs[0]), None])


TOP = Equivalence("indices of equal elements, or the order of an unsorted result", _top, _top_upstream)


def _most_frequent(x: Array, axis: int, outputs: list[Array]) -> list[Array]:
    """A valid answer becomes the first of the most frequent elements; any other stays as it is."""
    if np.isnan(x).any():  # whether NaNs count as equal is not documented
        return _chosen(x, axis, outputs)
    x, values, indices = lanes(x, axis), _beside(outputs[0], x, axis), _beside(outputs[1], x, axis)
    counts = occurrences(x)
    first = counts.argmax(-1, keepdims=True)
    frequent = (x == values).sum(-1, keepdims=True) == counts.max(-1, keepdims=True)
    is_valid = frequent & (_at(x == values, indices) == 1)
    values = np.where(is_valid, np.take_along_axis(x, first, -1), values)
    return [part.reshape(outputs[0].shape) for part in (values, np.where(is_valid, first, INVALID))]


def _mode_upstream(x: Array, axis: int, outputs: list[Array], seeded: list[Any]) -> list[Any]:
    """Only a lane of one element leaves no choice."""
    return seeded if seeded[0] is None or lanes(x, axis).shape[-1] == 1 else [seeded[0] * 0, None]


MODE = Equivalence("the choice among the most frequent elements", _most_frequent, _mode_upstream)

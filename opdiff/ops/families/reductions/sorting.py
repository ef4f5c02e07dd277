"""Sorting, selecting and searching."""

from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.convert import as_dtype, as_number
from opdiff.ops.families.common.lanes import along, some_axes
from opdiff.ops.families.common.rows import ROWS, defined_as, definition_of, direct, entry, for_each, plain
from opdiff.ops.families.reductions import _ties as ties
from opdiff.ops.inputs import Draw, Within, anything, ascending, repeating, usually
from opdiff.ops.late import Tensor, torch


def _order(x: Array, axis: int | None, descending: bool) -> Array:
    """The stable order of each lane, along the last axis. NaN is the largest value."""
    x = ties.lanes(x, axis)
    if descending:
        return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(x, kind="stable")


def ranked(x: Array, axis: int | None, descending: bool, ranks: slice = slice(None)) -> tuple[Array, ...]:
    """The values and indices of the elements with these ranks."""
    order = _order(x, axis, descending)[..., ranks]
    parts = np.take_along_axis(ties.lanes(x, axis), order, -1), order
    return tuple(np.moveaxis(part, -1, -1 if axis is None else axis) if x.ndim else part[0] for part in parts)


@entry(definition=lambda x, axis, descending: ranked(x, axis, descending)[0], example=ROWS)
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return torch.sort(x, dim=axis, descending=descending, stable=stable).values


@definition_of("argsort", keywords="dim descending stable", equivalence=ties.PERMUTATION, example=ROWS)
def _sorting_order(x: Array, axis: int = -1, descending: bool = False, stable: bool = False) -> Array:
    return ranked(x, axis, descending)[1]


@for_each("argmax", "argmin")
def _position(name: str) -> None:
    def definition(x: Array, axis: Any, keepdim: bool) -> Array:
        axis = None if axis is None or not x.ndim else along(x, axis)[1]
        return getattr(np, name)(x, axis, keepdims=bool(keepdim))

    @entry(name, axis=some_axes, definition=definition, equivalence=ties.EXTREME)
    def position(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
        return getattr(torch, name)(x, as_number(axis), bool(keepdim)).to(as_dtype(dtype))


@entry(k=Within(1, lambda x, axis: ties.lanes(x, axis).shape[-1]), equivalence=ties.TOP, example=f"{ROWS}, 3")
@defined_as(lambda x, k, axis, largest: ranked(x, axis, largest, slice(as_number(k))))
def topk(x: Tensor, k: Any, axis: int | None = None, largest: bool = True, sorted: bool = True) -> Any:
    return torch.topk(x, as_number(k), -1 if axis is None else axis, largest, sorted)


def _kth(x: Array, k: int, axis: int | None, keepdim: bool) -> tuple[Array, ...]:
    parts = ranked(x, axis, False, slice(k - 1, k))
    return parts if keepdim else tuple(part.squeeze(-1 if axis is None else axis) for part in parts)


@entry(definition=_kth, equivalence=ties.SELECTED, example=f"{ROWS}, 3")
def kthvalue(x: Tensor, k: int, axis: int | None = None, keepdim: bool = False) -> Any:
    return torch.kthvalue(x, k, -1 if axis is None else axis, keepdim)


plain("mode", lambda x, axis=-1, keepdim=False: ..., x=repeating, equivalence=ties.MODE, example=ROWS)


def _unique(x: Array, return_index: Any, return_inverse: Any, return_counts: Any, axis: int | None) -> Any:
    if np.isnan(x).sum() > (1 if axis is None else 0):  # whether NaNs count as equal is not documented
        return None
    found = np.unique(x, return_index, return_inverse, return_counts, axis)
    return (found[0], *map(np.ravel, found[1:])) if isinstance(found, tuple) else found


@entry(x=repeating, definition=_unique, example='Tensor([12],"float32")')
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    sorted: bool = True,  # documented to have no effect
) -> Any:
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True, dim=axis)
    inverse, dtype = inverse.flatten(), as_dtype(dtype)
    extras = [inverse] * return_inverse + [counts] * return_counts
    if return_index:  # sorted stably, each group starts with its first occurrence
        extras.insert(0, torch.argsort(inverse, stable=True)[counts.cumsum(0) - counts])
    return (values, *(extra.to(dtype) for extra in extras)) if extras else values


def _runs(x: Array, return_inverse: bool, return_counts: bool, axis: int | None) -> Any:
    x, axis = along(x, axis)
    items = np.moveaxis(x, axis, 0)
    starts = np.ones(len(items), bool)
    starts[1:] = (items[1:] != items[:-1]).any(tuple(range(1, x.ndim)))
    values, inverse = x.compress(starts, axis), starts.cumsum() - 1
    extras = [inverse] * return_inverse + [np.bincount(inverse)] * return_counts
    return (values, *extras) if extras else values


@entry(x=repeating, definition=_runs, example='Tensor([12],"float32")')
def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
) -> Any:
    values, inverse, counts = torch.unique_consecutive(x, return_inverse=True, return_counts=True, dim=axis)
    extras = [inverse.flatten()] * return_inverse + [counts] * return_counts
    return (values, *(extra.to(as_dtype(dtype)) for extra in extras)) if extras else values


@usually
def _some_on_edges(draw: Draw) -> Array:
    """Only a value that is in the sequence tells `right` from left."""
    edges = dtypes.widen(draw.args["sorted_sequence"]).ravel()
    return draw.plant(anything(draw), list(draw.rng.choice(edges, draw.size // 3)) if edges.size else [])


def _insertion_points(sorted_sequence: Array, values: Array, right: bool, side: Any, sorter: Any) -> Any:
    sequence = sorted_sequence if sorter is None else np.take_along_axis(sorted_sequence, sorter, -1)
    if not (sequence[..., :-1] <= sequence[..., 1:]).all():
        return None
    search = np.vectorize(np.searchsorted, [np.int64], excluded={"side"}, signature="(n),(m)->(m)")
    flat = values.reshape(-1) if sequence.ndim == 1 else values
    return search(sequence, flat, side="right" if right or side == "right" else "left").reshape(values.shape)


plain(
    "searchsorted",
    lambda sorted_sequence, values, out_int32=False, right=False, *, side=None, sorter=None: ...,
    keywords="out_int32 right side sorter",
    sorted_sequence=lambda draw: (ascending if draw.specs["sorter"] is None else anything)(draw),
    values=_some_on_edges,
    sorter=lambda draw: np.argsort(dtypes.widen(draw.args["sorted_sequence"])),
    definition=_insertion_points,
)


@entry(x=_some_on_edges, sorted_sequence=ascending, example='Tensor([2, 4],"float32"), Tensor([5],"float32")')
@defined_as(lambda x, sorted_sequence, right: _insertion_points(sorted_sequence, x, right, None, None))
def bucketize(x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return torch.bucketize(x, sorted_sequence, out_int32=out_int32, right=right)


def _members(draw: Draw) -> Array:
    """Whole numbers from a pool so large that some, but not all, are in the other tensor."""
    pool = 2 * max(np.prod(draw.specs[name].shape, dtype=int) for name in ("x", "test_x"))
    return draw.rng.choice(pool, draw.shape, replace=not draw.args["assume_unique"]) - pool // 2


@entry(x=_members, test_x=_members, definition=lambda x, test_x, invert: np.isin(x, test_x) != invert)
def isin(x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return torch.isin(x, test_x, assume_unique=assume_unique, invert=invert)


@definition_of("nonzero", keywords="as_tuple", x=repeating)
def _nonzero(x: Array, as_tuple: bool = False) -> Any:
    return np.nonzero(x) if as_tuple else np.argwhere(x)


direct("argwhere", lambda input: np.argwhere(input), input=repeating)
direct("msort", lambda input: np.sort(input, 0))

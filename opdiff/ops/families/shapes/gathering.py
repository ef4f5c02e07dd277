"""Reading and writing elements through tensors of indices and masks."""

import math
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_ints, as_number
from opdiff.ops.families.common import positions
from opdiff.ops.families.common.positions import as_index, extent
from opdiff.ops.families.common.rows import defined_as, definition_of, drawn_with, entry
from opdiff.ops.inputs import Draw, Index, Recipe, Within
from opdiff.ops.late import Ints, Tensor, torch

_X = 'Tensor([4, 3],"float32")'
_ROWS = 'Tensor([2],"int64")'
_FIVE, _POINTS = 'Tensor([5],"int64")', 'Tensor([5, 2],"int64")'
_MASK = 'Tensor([4, 3],"bool")'
_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}

_along_axis = Index(lambda x, axis: extent(x, axis))


def coordinates(shape: Any) -> Recipe:
    """Points of a tensor, with the coordinates along the last axis."""

    def recipe(draw: Draw) -> Array:
        depth = draw.shape[-1] if draw.shape else 1
        bounds = [max(int(np.sum(n)), 1) for n in [*draw.resolve(shape), *[1] * depth][:depth]]
        return draw.rng.integers(0, bounds if draw.shape else bounds[0], draw.shape)

    return recipe


def _as_key(index: Tensor) -> tuple[Tensor, ...]:
    return as_index(index).unbind(-1)


# Reading


def _gather_axis(draw: Draw) -> Any:
    """In torch's order of arguments, the third is the index."""
    dim = draw.specs["index"]
    return Index(extent(draw.specs["x"], dim))(draw) if isinstance(dim, int) else positions.any_axis(draw)


def _numpy_gather(x: Array, index: Any, axis: Any, dim: int | None) -> Array | None:
    if dim is not None or isinstance(index, int):
        return None
    return np.take(x, index.ravel() if index.ndim else index, 0 if axis is None else as_number(axis))


@entry(definition=_numpy_gather, example=f"{_X}, {_FIVE}, 1")
@drawn_with(index=Index(lambda x, axis, dim: extent(x, axis if dim is None else dim)), axis=_gather_axis)
def gather(x: Tensor, index: Tensor, axis: Ints = None, *, dim: int | None = None) -> Tensor:
    if isinstance(index, int):  # since Paddle 3.2, torch's arguments select torch's meaning
        dim, index = index, axis
    if dim is not None:
        return torch.gather(x, dim, as_index(index))
    axis = 0 if axis is None else int(axis)
    rows = torch.index_select(x, axis, index.squeeze(1) if index.ndim == 2 else index)
    return rows if index.ndim else rows.squeeze(axis)


@entry(index=_along_axis, example=f"{_X}, {_FIVE}, 1")
@defined_as(lambda x, index, axis: np.take(x, index.ravel(), axis))
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return torch.index_select(x, axis, index.squeeze(1) if index.ndim == 2 else index)


@entry(index=coordinates(lambda x: x.shape), example=f"{_X}, {_POINTS}")
@defined_as(lambda x, index: x[tuple(np.moveaxis(index, -1, 0))] if index.shape[-1] else None)
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return x[_as_key(index)] if index.size(-1) else x.expand(*index.shape[:-1], *x.shape)


@entry(index=Index(lambda x: extent(x, 1)), example=f'{_X}, Tensor([4, 2],"int64")')
@defined_as(lambda x, index: np.take_along_axis(x, index, 1))
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return torch.gather(x, 1, as_index(index))


@entry(
    index=Within(
        lambda x, mode: -x.size - 2 * (mode != "raise"), lambda x, mode: x.size - 1 + 3 * (mode != "raise")
    ),
    definition=lambda x, index, mode: np.take(x, index, mode=mode),
    example=f"{_X}, {_FIVE}",
)
def take(x: Tensor, index: Tensor, mode: str = "raise") -> Tensor:
    if mode == "wrap":
        index = index % x.numel()
    elif mode == "clip":
        index = index.clamp(0, x.numel() - 1)
    return torch.take(x, as_index(index))


@entry("take_along_axis take_along_dim", example=f'{_X}, Tensor([1, 5],"int64"), 1')
@drawn_with(indices=Index(lambda arr, axis: extent(arr, axis)))
@defined_as(
    lambda arr, indices, axis, broadcast: np.take_along_axis(arr, indices, axis) if broadcast else None
)
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    if broadcast:
        return torch.take_along_dim(arr, as_index(indices), axis)
    return torch.gather(arr, axis, as_index(indices))


@entry(index=Index(lambda inputs: len(inputs)), example=f'list[{_X},{_X},], Tensor([4, 1],"int32")')
def multiplex(inputs: list[Tensor], index: Tensor) -> Tensor:
    return torch.stack(inputs)[index.flatten(), torch.arange(index.numel())]


@definition_of("masked_select", example=f"{_X}, {_MASK}")
def _selected(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask.astype(bool)]


# Writing. Neither framework says which value stays where two go to one element, so those calls
# get distinct indices, and count as random if the line itself repeats one.


@entry(elementwise=True, example=f"{_X}, {_MASK}, 0.5")
@defined_as(lambda x, mask, value: np.asarray(np.where(mask, value, x), x.dtype))
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    if torch.is_tensor(value) and value.ndim:  # torch fills with one value only
        return torch.where(mask.bool(), value, x)
    return torch.masked_fill(x, mask.bool(), value)


def _mask_for_values(draw: Draw) -> Array:
    """It selects no more elements, once broadcast, than there are values."""
    copies = max(draw.specs["x"].size // draw.size, 1)
    return positions.mask_of(draw, min((draw.size + 1) // 2, draw.specs["value"].size // copies))


@entry(mask=_mask_for_values, example=f'{_X}, {_MASK}, Tensor([8],"float32")')
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return torch.masked_scatter(x, mask, value)


@entry(index=Index(lambda x, axis: extent(x, axis), distinct=True), example=f"{_X}, {_ROWS}, 0, 0.5")
def index_fill(x: Tensor, index: Tensor, axis: int, value: Any) -> Tensor:
    return torch.index_fill(x, axis, as_index(index), value)


def _on_axis(x: Array, index: Array, axis: int) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), index)


def _added(x: Array, key: Any, values: Array) -> Array:
    np.add.at(x := x.copy(), key, values)
    return x


@entry(index=_along_axis, example=f'{_X}, {_ROWS}, 0, Tensor([2, 3],"float32")')
@defined_as(lambda x, index, axis, value, alpha: _added(x, _on_axis(x, index, axis), alpha * value))
def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: Any = 1) -> Tensor:
    return torch.index_add(x, axis, index, value, alpha=1 if isinstance(alpha, str | None) else alpha)


def _scattered(x: Array, index: Array, updates: Array, overwrite: bool) -> Array:
    rows = updates[: index.size] if index.ndim else updates[None]
    (x := x.copy())[index.ravel()] = rows if overwrite else 0
    return x if overwrite else _added(x, index.ravel(), rows)


@entry(definition=_scattered, example=f'{_X}, {_ROWS}, Tensor([2, 3],"float32")')
@drawn_with(index=lambda draw: Index(extent(draw.specs["x"], 0), distinct=draw.specs["overwrite"])(draw))
@defined_as(random=lambda index, overwrite: bool(overwrite) and positions.has_repeats(index))
def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    rows = updates[: index.numel()] if index.ndim else updates.unsqueeze(0)
    index = as_index(index).flatten()
    return x.index_copy(0, index, rows) if overwrite else x.index_fill(0, index, 0).index_add(0, index, rows)


def _added_at_points(x: Array, index: Array, updates: Array) -> Array:
    if not index.shape[-1]:
        return x + updates.reshape(-1, *x.shape).sum(0)
    return _added(x, tuple(np.moveaxis(index, -1, 0)), updates)


@entry(index=coordinates(lambda x: x.shape), example=f'{_X}, {_POINTS}, Tensor([5],"float32")')
@defined_as(_added_at_points)
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    if not index.size(-1):  # no coordinates: every update covers the whole tensor
        return x + updates.reshape(math.prod(index.shape[:-1]), *x.shape).sum(0, dtype=updates.dtype)
    return torch.index_put(x, _as_key(index), updates, accumulate=True)


@entry(example='Tensor([5, 1],"int64"), Tensor([5, 3],"float32"), list[4,3,]')
@drawn_with(index=coordinates(lambda shape: shape), shape=positions.small_size)
@defined_as(
    lambda index, updates, shape: _added_at_points(np.zeros(np.hstack(shape), updates.dtype), index, updates)
)
def scatter_nd(index: Tensor, updates: Tensor, shape: Ints) -> Tensor:
    return scatter_nd_add(updates.new_zeros(as_ints(shape)), index, updates)


def _put_indices(draw: Draw) -> Any:
    arr, axis = draw.specs["arr"], draw.specs["axis"]
    bound = max(extent(arr, axis), 1)
    if draw.specs["reduce"] != "assign" or not -len(draw.shape) <= axis < len(draw.shape):
        return Index(bound)(draw)
    lines = np.moveaxis(np.empty(draw.shape, np.int8), axis, -1)
    orders = draw.rng.random((*lines.shape[:-1], bound)).argsort(-1)
    return np.moveaxis(orders[..., np.arange(lines.shape[-1]) % bound], -1, axis)


def _puts_twice(indices: Array, values: Any, axis: int, reduce: str) -> bool:
    if reduce != "assign" or np.size(values) < 2 or not indices.ndim:
        return False
    return bool((np.diff(np.sort(indices, axis), axis=axis) == 0).any())


def _scatter_reduced(
    input: Array, dim: int, index: Array, src: Array, reduce: str, include_self: bool
) -> Any:
    places: list[Array] = list(np.indices(index.shape))
    out, src = input.copy(), src[tuple(places)]
    places[dim] = index
    key = tuple(places)
    if reduce == "assign" or not include_self:
        out[key] = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, src)
    if reduce == "mean":  # how integers are rounded is not documented
        counts = _added(np.full(out.shape, int(include_self)), key, np.ones_like(index))
        return _added(out, key, src) / np.maximum(counts, 1) if out.dtype.kind == "f" else None
    if reduce != "assign":
        {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}[reduce].at(out, key, src)
    return out


def _put(
    arr: Array, indices: Array, values: Any, axis: int, reduce: str, include_self: bool, broadcast: bool
) -> Any:
    if broadcast:
        shape = np.where(np.arange(arr.ndim) == axis % arr.ndim, indices.shape, arr.shape)
        indices = np.broadcast_to(indices, shape)
    if broadcast or not np.ndim(values):
        values = np.broadcast_to(np.asarray(values, arr.dtype), indices.shape)
    return _scatter_reduced(arr, axis, indices, values, _REDUCTIONS.get(reduce, reduce), include_self)


@entry(indices=_put_indices, example=f'{_X}, Tensor([4, 2],"int64"), Tensor([4, 2],"float32"), 1')
@defined_as(_put, random=_puts_twice)
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    if broadcast:
        indices = indices.expand([-1 if a in (axis, axis + arr.ndim) else n for a, n in enumerate(arr.shape)])
    if not torch.is_tensor(values):
        values = arr.new_full(indices.shape, values)
    elif broadcast:
        values = values.expand(indices.shape)
    else:  # only this corner is read, and torch has a gradient only if there is nothing more
        values = values[tuple(slice(n) for n in indices.shape)]
    if reduce == "assign":
        return torch.scatter(arr, axis, as_index(indices), values)
    reduce = _REDUCTIONS.get(reduce, reduce)
    return torch.scatter_reduce(arr, axis, as_index(indices), values, reduce, include_self=include_self)


_SCATTERED = f'{_X}, 0, Tensor([5, 3],"int64"), Tensor([5, 3],"float32")'
_along_dim = Index(lambda input, dim: extent(input, dim))


@entry(index=_along_dim, example=_SCATTERED)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return torch.scatter_add(input, dim, as_index(index), src)


@entry(index=_along_dim, definition=_scatter_reduced, example=f'{_SCATTERED}, "sum"')
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return torch.scatter_reduce(input, dim, as_index(index), src, reduce, include_self=include_self)

"""`x[key]`, `x[key] = value`, and the functions that are spellings of them."""

import math
from typing import Any

import numpy as np

from opdiff.cases.arguments import TensorSpec
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints, listed
from opdiff.ops.families.common.positions import Numbers, digits, extent, has_repeats, mask_of
from opdiff.ops.families.common.rows import defined_as, drawn_with, entry, tensors
from opdiff.ops.inputs import Draw, Recipe, Within
from opdiff.ops.late import Ints, Tensor, torch

Key = tuple[Any, ...]

_X = 'Tensor([4, 5],"float32")'
_KEYED = f'{_X}, tuple(Tensor([3],"int64"),slice(1,None,2),)'


def _items(key: Any) -> Key:
    return key if isinstance(key, tuple) else (key,)


def _span(item: Any) -> int:
    """How many axes an item of a key consumes. It may hold tensors of either kind, or their specs."""
    if item is None or item is ... or isinstance(item, bool):
        return 0
    depth = 0
    while isinstance(item, list | tuple) and item:
        item, depth = item[0], depth + 1
    is_mask = isinstance(item, bool) or str(getattr(item, "dtype", "")).endswith("bool")
    return depth + len(getattr(item, "shape", ())) if is_mask else 1


def _axes(key: Key, ndim: int) -> list[int]:
    """The axis at which each item starts."""
    spans, axes, axis = [_span(item) for item in key], [], 0
    for item, span in zip(key, spans, strict=True):
        axes.append(axis)
        axis += max(ndim - sum(spans), 0) if item is ... else span
    return axes


# Keys, as torch takes them


def _stacked(items: Any) -> Tensor:
    """Paddle, like numpy, reads a list as one array of indices. torch reads some lists as tuples."""
    if items and all(torch.is_tensor(item) for item in items):
        return torch.stack(list(items))
    indices = torch.tensor(items)
    return indices if indices.numel() else indices.long()


def _translated(x: Tensor, key: Any) -> tuple[Key, list[int]]:
    """torch has no negative steps. Returns a key without them, and the axes to flip before using it."""
    items, flips = list(_items(key)), []
    for place, item in enumerate(items):
        if isinstance(item, list | tuple):
            items[place] = _stacked(item)
        elif isinstance(item, slice) and item.step is not None and item.step < 0:
            flips.append(axis := _axes(_items(key), x.ndim)[place])
            start, stop, step = item.indices(size := x.size(axis))
            items[place] = slice(size - 1 - start, size - 1 - stop, -step)
    return tuple(items), flips


# Keys, drawn


def _indices(parameter: str, *, distinct: bool = False, negative: bool = False) -> Recipe:
    """The recipe for the tensors anywhere in a key. A `distinct` key never selects an element twice."""

    def recipe(draw: Draw) -> Array:
        x, key = draw.specs["x"], draw.specs[parameter]
        if parameter == "indices":
            key = tuple(listed(key))
        path = draw.path if isinstance(key, tuple) else (0, *draw.path)
        place, key = next(iter(path), 0), _items(key)
        sizes = [extent(x, axis) for axis in _axes(key, len(x.shape))]
        item, size = key[place], sizes[place]
        if isinstance(item, slice):
            return np.full(draw.shape, _slice_part(item, path[1], size))
        if draw.dtype == "bool":
            return mask_of(draw, _selected(draw, key))
        if distinct:
            alike = (n for n, other in zip(sizes[:place], key, strict=False) if _is_like(other, draw))
            indices = digits(draw, size, math.prod(alike))
        else:
            indices = draw.rng.integers(0, max(size, 1), draw.shape)
        return indices - size * (draw.rng.random(draw.shape) < 0.25) if negative else indices

    return recipe


def _is_like(item: Any, draw: Draw) -> bool:
    return isinstance(item, TensorSpec) and item.shape == draw.shape and item.dtype != "bool"


def _slice_part(item: slice, part: int, size: int) -> int:
    """A start, stop or step that leaves something to select."""
    ends = (size // 3, size - size // 4)
    if isinstance(item.step, int) and item.step < 0:
        ends = (size - 1, size // 3)
    return (*ends, 2)[part]


def _selected(draw: Draw, key: Key) -> int:
    """How many elements a mask must select to broadcast with the other indices and with the value."""
    masks = []
    for item in key:
        if isinstance(item, TensorSpec) and item.dtype == "bool":
            if item.values is None:
                masks.append(item.size)
            else:
                return int(np.resize(item.values, item.size).sum())
        elif isinstance(item, TensorSpec) and item.shape[-1:] > (1,):
            return item.shape[-1]
        elif isinstance(item, list) and (array := np.array(item, object)).size > 1:
            return int(array.sum()) if isinstance(array.flat[0], bool) else array.shape[-1]
    rows = _value_rows(draw, key)
    return rows if rows > 1 else (min(masks, default=1) + 1) // 2


def _value_rows(draw: Draw, key: Key) -> int:
    """The length of the assigned value along the axis that the masks of a key make."""
    ndim = len(draw.specs["x"].shape)
    place = max(i for i, item in enumerate(key) if getattr(item, "dtype", None) == "bool")
    later = key[place + 1 :]
    behind = ndim - _axes(key, ndim)[place] - _span(key[place])
    behind += sum(item is None for item in later) - sum(isinstance(item, int) for item in later)
    return extent(draw.specs.get("value"), -1 - behind)


def _overwrites(x: Array, item: Any, value: Any) -> bool:
    """Whether different values go to one element. Neither framework says which of them stays."""
    if np.size(value) < 2 or not any(isinstance(part, list | np.ndarray) for part in _items(item)):
        return False
    try:
        return has_repeats(np.arange(x.size).reshape(x.shape)[item])
    except IndexError:
        return False


def _is_as_in_numpy(item: Any) -> bool:
    """numpy moves axes when ints and arrays share a key, which neither framework does."""
    return len({np.ndim(part) > 0 for part in _items(item) if isinstance(part, int | list | np.ndarray)}) < 2


def _numpy_write(x: Array, item: Any, value: Any, accumulate: bool = False) -> Array | None:
    if not _is_as_in_numpy(item):
        return None
    if accumulate:
        np.add.at(x := x.copy(), item, value)
    else:
        (x := x.copy())[item] = value
    return x


def _is_documented(x: Array, item: Any) -> bool:
    """Paddle's guide to indexing promises numpy's ints, slices, None, Ellipsis, indices and masks."""
    arrays = [part for part in _items(item) if isinstance(part, np.ndarray)]
    is_typed = all(part.dtype.name in ("int32", "int64", "bool") and part.size for part in arrays)
    is_plain = not any(isinstance(part, bool | tuple) for part in _items(item))
    return x.size > 0 and x.ndim > 0 and is_typed and is_plain


@entry("Tensor.__getitem__", documented=_is_documented, item=_indices("item", negative=True), example=_KEYED)
@defined_as(lambda x, item: x[item] if _is_as_in_numpy(item) else None)
def getitem(x: Tensor, item: Any) -> Tensor:
    key, flips = _translated(x, item)
    return (x.flip(flips) if flips else x)[key]


_written = _indices("item", distinct=True, negative=True)


@entry("Tensor.__setitem__", item=_written, random=_overwrites, example=f"{_KEYED}, {tensors([3, 2])}")
@defined_as(lambda x, item, value: _numpy_write(x, item, value))
def setitem(x: Tensor, item: Any, value: Any) -> Tensor:
    key, flips = _translated(x, item)
    target = x.flip(flips) if flips else x
    target[key] = value.to(x.dtype) if torch.is_tensor(value) else value
    return target.flip(flips) if flips else target


@entry(
    definition=lambda x, indices, value, accumulate: _numpy_write(x, tuple(indices), value, accumulate),
    indices=lambda draw: _indices("indices", distinct=not draw.specs["accumulate"])(draw),
    random=lambda x, indices, value, accumulate: not accumulate and _overwrites(x, tuple(indices), value),
    example=f'{_X}, tuple(Tensor([3],"int64"),Tensor([3],"int64"),), Tensor([3],"float32")',
)
def index_put(x: Tensor, indices: list[Tensor], value: Tensor, accumulate: bool = False) -> Tensor:
    return torch.index_put(x, tuple(indices), value, accumulate)


# Slices given as lists


def _slices(x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints = None) -> Key:
    lists = [as_ints(numbers) for numbers in (axes, starts, ends, strides) if numbers is not None]
    if len({len(numbers) for numbers in lists}) > 1 or not all(-x.ndim <= a < x.ndim for a in lists[0]):
        raise NoTwin("a slice needs axes of the tensor, and as many starts, ends and strides as axes")
    key = [slice(None)] * x.ndim
    for axis, *parts in zip(*lists, strict=True):
        key[axis] = slice(*parts)
    return tuple(key)


def _bounds(x: Array, axes: Any, part: int) -> list[int]:
    return [_slice_part(slice(None), part, extent(x, axis)) for axis in listed(axes)]


@entry(
    "slice",
    starts=Numbers("starts", lambda input, axes: _bounds(input, axes, 0)),
    ends=Numbers("ends", lambda input, axes: _bounds(input, axes, 1)),
    definition=lambda input, axes, starts, ends: input[_slices(input, axes, starts, ends)],
    example=f"{_X}, list[1,], list[1,], list[-1,]",
)
def slice_(input: Tensor, axes: Ints, starts: Ints, ends: Ints) -> Tensor:
    return input[_slices(input, axes, starts, ends)]


@entry(
    starts=Numbers("starts", lambda x, axes: _bounds(x, axes, 0)),
    ends=Numbers("ends", lambda x, axes: _bounds(x, axes, 1)),
    strides=Within(1, 2),
    definition=lambda x, axes, starts, ends, strides: x[_slices(x, axes, starts, ends, strides)],
    example=f"{_X}, list[1,], list[4,], list[0,], list[-2,]",
)
def strided_slice(x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Tensor:
    return getitem(x, _slices(x, axes, starts, ends, strides))


@entry(example=f'{_X}, Tensor([4, 2],"float32"), list[1,], list[1,], list[5,], list[2,]')
def slice_scatter(x: Tensor, value: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Tensor:
    return setitem(x.clone(), _slices(x, axes, starts, ends, strides), value)


@entry(example=f'{_X}, Tensor([4],"float32"), 1, 2')
def select_scatter(x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    return torch.select_scatter(x, values, axis, index)


@entry(start=Within(0, 0), example=f"{_X}, 1, 1, 3")
def narrow(input: Tensor, dim: int, start: Ints, length: int) -> Tensor:
    return torch.narrow(input, dim, int(start), length)


def _offsets(x: Array, shape: Any) -> list[int]:
    lengths = zip(x.shape, x.shape if shape is None else shape, strict=False)
    return [int(0 < np.sum(kept) < whole) for whole, kept in lengths]


@entry(offsets=Numbers("offsets", _offsets), example=f"{_X}, list[2,-1,], list[1,2,]")
@drawn_with(shape=Numbers("shape", lambda x: [(n + 1) // 2 for n in x.shape]))
def crop(x: Tensor, shape: Ints = None, offsets: Ints = None) -> Tensor:
    lengths = [-1] * x.ndim if shape is None else as_ints(shape)
    starts = [0] * x.ndim if offsets is None else as_ints(offsets)
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=False)):
        x = x.narrow(axis, start, x.size(axis) - start if length == -1 else length)
    return x

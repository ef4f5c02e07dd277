"""A tensor's shape, and the same elements in another shape or order, or repeated."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_dtype, as_ints
from opdiff.ops.families.common.lanes import numpy_axes
from opdiff.ops.families.common.positions import Given, Numbers, as_sizes, extent, factors, filled
from opdiff.ops.families.common.rows import defined_as, definition_of, direct, drawn_with, entry, row, tensors
from opdiff.ops.inputs import Within
from opdiff.ops.late import Ints, Tensor, torch

_X, _MATRIX, _COLUMN = tensors([2, 3, 4]), tensors([6, 4]), tensors([3, 1])


row("shape", lambda input: torch.tensor(input.shape, dtype=torch.int64), like=lambda x: np.int64(x.shape))
row("rank", lambda input: torch.tensor(input.dim(), dtype=torch.int32))
row("Tensor.dim Tensor.ndimension", lambda x: x.dim())
row("numel", lambda x: x.numel(), definition=lambda x: np.asarray(x.size))
row("Tensor.__len__", lambda x: len(x))
row("is_empty", lambda x: x.numel() == 0)


@entry(example="list[2,1,3,], list[4,1,], list[3,]")
def broadcast_shapes(*shapes: Ints) -> list[int]:
    if any(-1 in as_ints(shape) for shape in shapes):
        raise NoTwin("torch has no unknown lengths (-1) in a shape")
    blanks = [torch.empty(as_ints(shape), device="meta") for shape in shapes or [()]]
    return list(torch.broadcast_tensors(*blanks)[0].shape)


@entry(example="list[2,1,3,], list[4,1,]")
def broadcast_shape(x_shape: Ints, y_shape: Ints) -> list[int]:
    return broadcast_shapes(x_shape, y_shape)


def _read_zeros(sizes: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """In a new shape, 0 stands for the old length of that axis. In an empty tensor it is just 0."""
    if 0 not in sizes:
        return sizes
    if 0 not in shape:
        return [shape[axis] if n == 0 and axis < len(shape) else n for axis, n in enumerate(sizes)]
    # torch can't infer -1 beside 0
    rest = math.prod(filter(None, shape)) // abs(math.prod(filter(None, sizes)))
    return [rest if n == -1 else n for n in sizes]


@entry(example=f"{_X}, list[0,-1,]")
@drawn_with(shape=Numbers("shape", lambda x, known: factors(x.size, _read_zeros(known, x.shape))))
@defined_as(lambda x, shape, more: None if more else x.reshape(_read_zeros(list(shape), x.shape)))
def reshape(x: Tensor, shape: Ints, *more: int) -> Tensor:
    return torch.reshape(x, _read_zeros(as_sizes(shape, more), x.shape))


@entry(example=f"{_X}, list[6,4,]")
def view(x: Tensor, shape_or_dtype: Any, *more: int) -> Tensor:
    if isinstance(shape_or_dtype, str | torch.dtype):
        return x.view(as_dtype(shape_or_dtype))
    return x.view(_read_zeros(as_sizes(shape_or_dtype, more), x.shape))


direct("view_as", lambda x, other: x.reshape(other.shape), "Tensor.view_as", example=f"{_X}, {_MATRIX}")
direct("expand_as", lambda x, y: np.broadcast_to(x, y.shape), "Tensor.expand_as", example=f"{_COLUMN}, {_X}")


def _in_elements(offset: int, x: Tensor) -> int:
    if offset % x.element_size():
        raise NoTwin("Paddle counts the offset in bytes, and torch can't start inside an element")
    return offset // x.element_size()


@entry(example=f"{_X}, list[3,4,], list[6,1,]")
def as_strided(x: Tensor, shape: Ints, stride: Ints, offset: int = 0) -> Tensor:
    return torch.as_strided(x, as_ints(shape), as_ints(stride), _in_elements(offset, x))


def _in_memory_order(x: Tensor) -> None:
    if not x.is_contiguous():
        raise NoTwin("torch works on the storage, so its elements must lie in the tensor's own order")


def _reads_beyond(source: Array | None, shape: Any, stride: Any, offset: int) -> bool:
    """Past the end of the source, memory is unset."""
    if source is None or shape is None:
        return False
    last = math.prod(shape) - 1 if stride is None else np.dot(np.subtract(shape, 1), stride)
    return bool(offset // source.itemsize + last >= source.size)


@entry("Tensor.set_", example='Tensor([2],"int64"), Tensor([3, 4],"int64"), list[5,], list[2,]')
@defined_as(random=_reads_beyond)
def set_(
    x: Tensor, source: Tensor = None, shape: Ints = None, stride: Ints = None, offset: int = 0
) -> Tensor:
    if source is None:
        return x.set_()
    _in_memory_order(source)
    if shape is None:
        shape, stride = source.shape, stride or source.stride()
    return x.set_(source, _in_elements(offset, source), as_ints(shape), as_ints(stride or ()))


@entry("Tensor.resize_", example='Tensor([2, 3],"int64"), list[4,2,], True')
@defined_as(random=lambda x, shape, fill_zero: not fill_zero and math.prod(shape) > x.size)
def resize_(x: Tensor, shape: Ints, fill_zero: bool = False) -> Tensor:
    _in_memory_order(x)
    kept = x.numel()
    x.resize_(as_ints(shape))
    if fill_zero:
        x.view(-1)[kept:] = 0
    return x


@definition_of("unfold", "Tensor.unfold", example=f"{_X}, 2, 2, 1")
def _windows(x: Array, axis: int, size: int, step: int) -> Array:
    windows = sliding_window_view(x, size, axis)
    return windows.take(range(0, windows.shape[axis % x.ndim], step), axis % x.ndim)


@definition_of("flatten", example=f"{_X}, 1")
def _flattened(x: Array, start_axis: int = 0, stop_axis: int = -1) -> Array:
    shape = x.shape or (1,)
    start, stop = start_axis % len(shape), stop_axis % len(shape) + 1
    return x.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


@entry(example=f"{_X}, 2, list[2,-1,]")
@drawn_with(shape=Numbers("shape", lambda x, axis, known: factors(extent(x, axis), known)))
def unflatten(x: Tensor, axis: int, shape: Ints) -> Tensor:
    return torch.unflatten(x, axis, as_ints(shape))


def _unit_axes_first(x: Array, known: Given) -> list[int]:
    axes = sorted((axis for axis in range(x.ndim) if axis not in known), key=lambda a: x.shape[a] != 1)
    return filled(known, axes + [0] * len(known))


def _squeezed(x: Array, axis: Any) -> Array:
    axes = numpy_axes(axis, x) or range(x.ndim)
    return x.squeeze(tuple({each % x.ndim for each in axes if x.shape[each] == 1}))


@entry(definition=_squeezed, axis=Numbers("axis", _unit_axes_first), example='Tensor([2, 1, 4],"float32"), 1')
def squeeze(x: Tensor, axis: Ints = None) -> Tensor:
    axes = [] if axis is None else sorted({a + x.ndim if -x.ndim <= a < 0 else a for a in as_ints(axis)})
    return torch.squeeze(x, axes) if axes else torch.squeeze(x)


@entry(example=f"{_X}, list[0,2,]")
@drawn_with(axis=Numbers("axis", lambda x, known: [min(2 * i + 1, x.ndim + i) for i in range(len(known))]))
@defined_as(lambda x, axis: np.expand_dims(x, axis) if isinstance(axis, int) else None)
def unsqueeze(x: Tensor, axis: Ints) -> Tensor:
    for each in as_ints(axis):
        x = torch.unsqueeze(x, each)
    return x


def _at_least(name: str, example: str) -> None:
    @entry(name, example=example)
    def at_least(*inputs: Any) -> Tensor:
        return getattr(torch, name)(*map(torch.as_tensor, inputs))


_at_least("atleast_1d", 'Tensor([],"float32")')
_at_least("atleast_2d", 'Tensor([3],"float32")')
_at_least("atleast_3d", 'Tensor([3],"float32"), Tensor([2, 3],"float32")')


# Orders


@entry("transpose swapaxes swapdims", example=f"{_X}, list[2,0,1,]")
@defined_as(lambda x, perm: x.transpose(perm) if isinstance(perm, list | tuple) else None)
def transpose(x: Tensor, perm: Ints, *more: int) -> Tensor:
    if isinstance(perm, int) and more:  # torch's own form, since Paddle 3.2
        return torch.transpose(x, perm, more[0])
    return torch.permute(x, as_ints(perm))


@entry(definition=lambda input, dims, more: input.transpose(dims, *more), example=f"{_X}, list[2,0,1,]")
def permute(input: Tensor, dims: Ints, *more: int) -> Tensor:
    return torch.permute(input, as_sizes(dims, more))


direct("ravel", lambda input: input.ravel())
direct("t", lambda input: input.T if input.ndim <= 2 else None)
row("Tensor.T", lambda x: torch.permute(x, list(reversed(range(x.ndim)))), definition=lambda x: x.T)
row("flip reverse", lambda x, axis: torch.flip(x, as_ints(axis)), like=np.flip, example=f"{_X}, list[1,]")
row("rot90", lambda x, k=1, axes=(0, 1): torch.rot90(x, k, as_ints(axes)), like=np.rot90)


@entry("matrix_transpose linalg.matrix_transpose Tensor.mT", definition=lambda x: x.swapaxes(-1, -2))
def matrix_transpose(x: Tensor) -> Tensor:
    return torch.transpose(x, -2, -1)


@entry(like=np.moveaxis, example=f"{_X}, 0, 2")
def moveaxis(x: Tensor, source: Ints, destination: Ints) -> Tensor:
    return torch.moveaxis(x, as_ints(source), as_ints(destination))


@entry(like=np.roll, example=f"{_X}, 1, 2")
def roll(x: Tensor, shifts: Ints, axis: Ints = None) -> Tensor:
    return torch.roll(x, as_ints(shifts), [] if axis is None else as_ints(axis))


# Repeats


def _broadcastable(x: Array, known: Given) -> list[int]:
    aligned = ([1] * len(known) + list(x.shape))[-len(known) :]
    return [3 if n == 1 else n for n in aligned]


@entry("expand broadcast_to", example=f"{_COLUMN}, list[2,3,4,]")
@drawn_with(shape=Numbers("shape", _broadcastable))
@defined_as(lambda x, shape, more: None if more else np.broadcast_to(x, shape))
def expand(x: Tensor, shape: Ints, *more: int) -> Tensor:
    return x.expand(as_sizes(shape, more))


@entry(example='list[Tensor([3, 1],"float32"),Tensor([1, 4],"float32"),]')
@defined_as(lambda input: tuple(np.broadcast_arrays(*input)))
def broadcast_tensors(input: list[Tensor]) -> list[Tensor]:
    return torch.broadcast_tensors(*input)


@entry(repeat_times=Within(1, 3), example=f"{_X}, list[2,1,]")
@defined_as(lambda x, repeat_times, more: None if more else np.tile(x, repeat_times))
def tile(x: Tensor, repeat_times: Ints, *more: int) -> Tensor:
    return torch.tile(x, as_sizes(repeat_times, more))


@entry("Tensor.repeat", repeats=Within(1, 3), example=f"{_X}, list[1,2,1,]")
@defined_as(lambda x, repeats, more: None if more else np.tile(x, repeats))
def repeat(x: Tensor, repeats: Ints, *more: int) -> Tensor:
    return x.repeat(as_sizes(repeats, more))


@entry(repeats=Within(1, 3), example=f'{_X}, Tensor([3],"int64"), 1')
@defined_as(lambda x, repeats, axis: np.repeat(x, repeats, axis))
def repeat_interleave(
    x: Tensor, repeats: Ints, axis: int | None = None, *, output_size: int | None = None
) -> Tensor:
    return torch.repeat_interleave(x, repeats, axis, output_size=output_size)

"""Several tensors into one, and one into several."""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints, as_number, listed
from opdiff.ops.families.common import rows
from opdiff.ops.families.common.positions import Given, Numbers, extent, filled, given
from opdiff.ops.families.common.rows import defined_as, direct, drawn_with, entry, plain, row
from opdiff.ops.inputs import Draw
from opdiff.ops.late import Ints, Tensor, torch

_X = 'Tensor([4, 6, 2],"float32")'
_TWO = 'list[Tensor([2, 3],"float32"),Tensor([2, 3],"float32"),]'
_VECTORS = 'list[Tensor([2],"float32"),Tensor([3],"float32"),]'


def _several(x: Any) -> list[Tensor]:
    if not isinstance(x, list | tuple):
        raise NoTwin("x must be a list of tensors")
    return list(x)


def _one_of(draw: Draw, axes: list[int]) -> Array:
    return np.full(draw.shape, draw.rng.choice(axes or [0]))


def _joining_axis(draw: Draw) -> Array:
    """The axis on which the shapes differ, or any if they don't."""
    lengths = list(zip(*(getattr(x, "shape", ()) for x in listed(draw.specs["x"])), strict=False))
    uneven = [axis for axis, each in enumerate(lengths) if len(set(each)) > 1]
    return _one_of(draw, uneven or list(range(len(lengths))))


@entry("concat cat concatenate", axis=_joining_axis, like=np.concatenate, example=f"{_TWO}, 1")
def concat(x: list[Tensor], axis: Ints = 0) -> Tensor:
    return torch.cat(_several(x), int(axis))


@entry(like=np.stack, example=f"{_TWO}, 1")
def stack(x: list[Tensor], axis: int = 0) -> Tensor:
    return torch.stack(_several(x), axis)


@rows.for_each("hstack", "vstack row_stack", "dstack", "column_stack")
def _stacking(names: str) -> None:
    name = names.split()[0]

    def join(x: list[Tensor]) -> Tensor:
        return getattr(torch, name)(list(x))

    row(names, join, f"torch.{name}(x)", like=getattr(np, name), example=_TWO)


row("block_diag", lambda inputs: torch.block_diag(*inputs), example=_TWO)
plain("combinations", lambda x, r=2, with_replacement=False: ..., example='Tensor([4],"float32")')
plain("nn.utils.parameters_to_vector", lambda parameters: ..., example=_VECTORS)


@entry(example=_VECTORS)
def meshgrid(*args: Any, indexing: str | None = None) -> list[Tensor]:
    return torch.meshgrid(*args, indexing=indexing or "ij")


@entry(example=_VECTORS)
def cartesian_prod(x: list[Tensor]) -> Tensor:
    return torch.cartesian_prod(*x)


# Splitting


def _splitting_axis(draw: Draw) -> Array:
    """An axis that the number of pieces divides, or that the sections fill."""
    pieces = draw.specs.get("chunks", draw.specs.get("num_or_sections"))
    sections = given(pieces)
    total = sum(n for n in sections if n and n > 0)

    def fits(size: int) -> bool:
        if isinstance(pieces, int):
            return size % max(pieces, 1) == 0
        return size >= total if None in sections or -1 in sections else size == total

    return _one_of(draw, [axis for axis, size in enumerate(draw.specs["x"].shape) if fits(size)])


def _sections(x: Array, axis: Any, known: Given) -> list[int]:
    left = max(extent(x, axis) - sum(n for n in known if n and n > 0), 0)
    count = known.count(None) + (-1 in known)
    return filled(known, [(left + i) // count for i in range(count)])


def _pieces(x: Array, num_or_sections: Any, axis: Any) -> tuple[Array, ...]:
    axis = as_number(axis)
    if isinstance(num_or_sections, int):
        return tuple(np.split(x, num_or_sections, axis))
    sizes = np.hstack(num_or_sections)
    sizes = np.where(sizes == -1, x.shape[axis] - sizes.sum() - 1, sizes)
    return tuple(np.split(x, sizes.cumsum()[:-1], axis))


@entry(definition=_pieces, example=f"{_X}, list[1,-1,2,], 1")
@drawn_with(num_or_sections=Numbers("num_or_sections", _sections), axis=_splitting_axis)
def split(x: Tensor, num_or_sections: Ints, axis: Ints = 0) -> list[Tensor]:
    size = x.size(axis := int(axis))
    if isinstance(num_or_sections, int):  # Paddle counts the pieces; torch measures them
        return torch.split(x, [size // num_or_sections for _ in range(num_or_sections)], axis)
    sections = as_ints(num_or_sections)
    return torch.split(x, [size - sum(sections) - 1 if n == -1 else n for n in sections], axis)


@rows.method(example=f"{_X}, list[1,3,]")
def split_with_sizes(x: Tensor, split_sizes: Ints, dim: int = 0) -> list[Tensor]:
    return x.split_with_sizes(as_ints(split_sizes), dim)


@entry(axis=_splitting_axis, example=f"{_X}, 3, 1")
@defined_as(lambda x, chunks, axis: tuple(np.split(x, chunks, axis)))
def chunk(x: Tensor, chunks: int, axis: Ints = 0) -> list[Tensor]:
    return torch.chunk(x, chunks, int(axis))


@rows.definition_of("tensor_split", example=f"{_X}, 4, 1")
def _uneven_pieces(x: Array, num_or_indices: Ints, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.array_split(x, num_or_indices, axis))


# Paddle defines these three by tensor_split, so they allow uneven pieces, which torch's namesakes don't.
row("dsplit", lambda x, num_or_indices: torch.tensor_split(x, num_or_indices, 2), example=f"{_X}, 2")


@entry(example=f"{_X}, 3")
def hsplit(x: Tensor, num_or_indices: Ints) -> list[Tensor]:
    return torch.tensor_split(x, num_or_indices, 1 if x.ndim > 1 else 0)


@entry(example=f"{_X}, list[1,3,]")
def vsplit(x: Tensor, num_or_indices: Ints) -> list[Tensor]:
    return torch.tensor_split(x, num_or_indices, 0) if x.ndim > 1 else torch.vsplit(x, num_or_indices)


@entry(definition=lambda x, axis: tuple(np.moveaxis(x, axis, 0)))
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    if num not in (None, x.size(axis)):
        raise NoTwin("num must be the length of the axis; torch has no such argument")
    return torch.unbind(x, axis)


direct("unbind", lambda input, axis=0: tuple(np.moveaxis(input, axis, 0)))

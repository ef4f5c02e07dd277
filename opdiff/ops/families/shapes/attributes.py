"""Questions about a tensor, and its values as Python numbers."""

from typing import Any

import numpy as np

from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.families.common.rows import entry, method, row
from opdiff.ops.late import Ints, Tensor, torch

_ONE = 'Tensor([],"float32")'


@entry(definition=lambda input: np.array(input.shape, int))
def shape(input: Tensor) -> Tensor:
    return torch.tensor(input.shape, dtype=torch.int64)


row("rank", lambda input: torch.tensor(input.dim(), dtype=torch.int32))
row("Tensor.dim Tensor.ndimension", lambda x: x.dim())
row("numel", lambda x: x.numel(), definition=lambda x: np.asarray(x.size))
row("Tensor.__len__", lambda x: len(x))
row("Tensor.element_size", lambda x: x.element_size())
row("is_empty", lambda x: x.numel() == 0)
row("is_complex", lambda x: torch.is_complex(x))
row("is_floating_point", lambda x: torch.is_floating_point(x))
row("is_integer", lambda x: not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool))


@entry()
def is_tensor(x: Any) -> bool:
    return torch.is_tensor(x)


@method(definition=lambda x, position: np.asarray(x.item(*position)), example=_ONE)
def item(x: Tensor, *position: int) -> Any:
    if len(position) == 1:
        x = x.flatten()
    return x[position].item()


row("tolist", lambda x: x.tolist(), definition=lambda x: x)


@entry("Tensor.__bool__ Tensor.__nonzero__", definition=lambda x: x.reshape(()) != 0, example=_ONE)
def as_bool(x: Tensor) -> bool:
    return bool(x)


row("Tensor.__int__", lambda x: int(x), definition=lambda x: np.asarray(int(x.item())), example=_ONE)
row("Tensor.__float__", lambda x: float(x), definition=lambda x: x.reshape(()).real, example=_ONE)
row("Tensor.__complex__", lambda x: complex(x), example='Tensor([],"complex64")')
row("Tensor.__index__", lambda x: x.__index__(), example='Tensor([],"int64")')


@entry(example="list[2,1,3,], list[4,1,], list[3,]")
def broadcast_shapes(*shapes: Ints) -> list[int]:
    if any(-1 in as_ints(shape) for shape in shapes):
        raise NoTwin("torch has no unknown lengths (-1) in a shape")
    blanks = [torch.empty(as_ints(shape), device="meta") for shape in shapes or [()]]
    return list(torch.broadcast_tensors(*blanks)[0].shape)


@entry(example="list[2,1,3,], list[4,1,]")
def broadcast_shape(x_shape: Ints, y_shape: Ints) -> list[int]:
    return broadcast_shapes(x_shape, y_shape)

"""Questions about a tensor, and its values as Python numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.families.common.positions import Ints
from opdiff.ops.late import Tensor, torch
from opdiff.ops.table import twin

_ONE = 'Tensor([],"float32")'


@twin("paddle.shape", definition=lambda input: np.array(input.shape, int))
def shape(input: Tensor) -> Tensor:
    return torch.tensor(input.shape, dtype=torch.int64)


@twin("paddle.rank")
def rank(input: Tensor) -> Tensor:
    return torch.tensor(input.dim(), dtype=torch.int32)


@twin("paddle.Tensor.dim", "paddle.Tensor.ndimension")
def dim(x: Tensor) -> int:
    return x.dim()


@twin("paddle.numel", definition=lambda x: np.asarray(x.size))
def numel(x: Tensor) -> int:
    return x.numel()


@twin("paddle.Tensor.__len__")
def length(x: Tensor) -> int:
    return len(x)


@twin("paddle.Tensor.element_size")
def element_size(x: Tensor) -> int:
    return x.element_size()


@twin("paddle.is_empty")
def is_empty(x: Tensor) -> bool:
    return x.numel() == 0


@twin("paddle.is_tensor")
def is_tensor(x: Any) -> bool:
    return torch.is_tensor(x)


@twin("paddle.is_complex")
def is_complex(x: Tensor) -> bool:
    return torch.is_complex(x)


@twin("paddle.is_floating_point")
def is_floating_point(x: Tensor) -> bool:
    return torch.is_floating_point(x)


@twin("paddle.is_integer")
def is_integer(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)


@twin("paddle.Tensor.item", definition=lambda x, position: np.asarray(x.item(*position)), example=_ONE)
def item(x: Tensor, *position: int) -> Any:
    if len(position) == 1:
        x = x.flatten()
    return x[position].item()


@twin("paddle.tolist", definition=lambda x: x)
def tolist(x: Tensor) -> Any:
    return x.tolist()


@twin(
    "paddle.Tensor.__bool__",
    "paddle.Tensor.__nonzero__",
    definition=lambda x: x.reshape(()) != 0,
    example=_ONE,
)
def as_bool(x: Tensor) -> bool:
    return bool(x)


@twin("paddle.Tensor.__int__", definition=lambda x: np.asarray(int(x.item())), example=_ONE)
def as_int(x: Tensor) -> int:
    return int(x)


@twin("paddle.Tensor.__float__", definition=lambda x: x.reshape(()).real, example=_ONE)
def as_float(x: Tensor) -> float:
    return float(x)


@twin("paddle.Tensor.__complex__", example='Tensor([],"complex64")')
def as_complex(x: Tensor) -> complex:
    return complex(x)


@twin("paddle.Tensor.__index__", example='Tensor([],"int64")')
def index(x: Tensor) -> int:
    return x.__index__()


@twin("paddle.broadcast_shapes", example="list[2,1,3,], list[4,1,], list[3,]")
def broadcast_shapes(*shapes: Ints) -> list[int]:
    if any(-1 in as_ints(shape) for shape in shapes):
        raise NoTwin("torch has no unknown lengths (-1) in a shape")
    blanks = [torch.empty(as_ints(shape), device="meta") for shape in shapes or [()]]
    return list(torch.broadcast_tensors(*blanks)[0].shape)


@twin("paddle.broadcast_shape", example="list[2,1,3,], list[4,1,]")
def broadcast_shape(x_shape: Ints, y_shape: Ints) -> list[int]:
    return broadcast_shapes(x_shape, y_shape)

"""Paddle's loose argument forms, as the plain values that torch takes."""

from __future__ import annotations

from typing import Any

from opdiff.ops.late import Tensor, torch

# Paddle reads names as numpy does, and has an old one for bfloat16.
_DTYPE_ALIASES = {"float": "float64", "int": "int64", "complex": "complex128", "uint16": "bfloat16"}


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def as_dtype(dtype: Any, default: Any = None) -> Any:
    """A torch dtype, from a name or a dtype."""
    if dtype is None:
        return default
    return getattr(torch, _DTYPE_ALIASES.get(dtype, dtype)) if isinstance(dtype, str) else dtype


def as_number(value: Any) -> Any:
    """A Python number, from a number or a tensor of one element."""
    return value.item() if torch.is_tensor(value) else value


def as_ints(value: Any) -> list[int]:
    """A list of ints, from an int, a tensor, or a sequence of either."""
    if torch.is_tensor(value):
        return [int(n) for n in value.reshape(-1).tolist()]
    return [int(n) for n in value] if isinstance(value, list | tuple) else [int(value)]


def as_axes(axis: Any, x: Tensor) -> list[int]:
    """The axes that a reduction covers: None and an empty list both mean all of them."""
    return (as_ints(axis) if axis is not None else []) or list(range(x.ndim))

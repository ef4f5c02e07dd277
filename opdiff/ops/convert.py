"""Paddle's loose argument forms, as the plain values that torch takes."""

from typing import Any

from opdiff.ops.late import Ints, Tensor, torch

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
    """A Python number, from a number, or a tensor or array of one element."""
    return value.item() if hasattr(value, "item") else value


def as_ints(value: Ints) -> list[int]:
    items = value.reshape(-1).tolist() if hasattr(value, "reshape") else listed(value)
    return [int(as_number(n)) for n in items]


def as_axes(axis: Any, x: Tensor) -> list[int]:
    """The axes that a reduction covers: None and an empty list both mean all of them."""
    return (as_ints(axis) if axis is not None else []) or list(range(x.ndim))

"""Casts, and the parts of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.convert import as_dtype
from opdiff.ops.families._elements import tensors, unary, usually, with_zeros
from opdiff.ops.families.elementary import truncated
from opdiff.ops.inputs import Draw, Within
from opdiff.ops.late import Tensor, mp, torch
from opdiff.ops.table import twin

_COMPLEX = tensors("complex64")


def _name(dtype: Any) -> str:
    return str(getattr(dtype, "name", dtype))


@usually
def _castable(draw: Draw) -> Array:
    """C leaves the cast of a negative float to an unsigned type undefined."""
    target = _name(draw.specs["dtype"])
    return with_zeros(draw) if target == "bool" else draw.uniform(0 if target == "uint8" else -9, 9)


def _cast(x: Any, dtype: Any) -> Any:
    name = _name(dtype)
    if name in dtypes.INTEGERS:
        whole = truncated(x.real)
        return whole if np.iinfo(name).min <= whole <= np.iinfo(name).max else None
    return (
        x != 0
        if name == "bool"
        else x
        if name in dtypes.COMPLEX
        else x.real
        if name in dtypes.FLOATS
        else None
    )


@twin("paddle.cast", "paddle.Tensor.astype", x=_castable, exact=_cast, example=f'{tensors()}, "float64"')
def cast(x: Tensor, dtype: Any) -> Tensor:
    return x.to(as_dtype(dtype))


@twin("paddle.Tensor.type_as", example=f"{tensors()}, {tensors('float64')}")
def type_as(x: Tensor, other: Tensor) -> Tensor:
    return x.type_as(other)


unary("real", lambda x: x.real, example=_COMPLEX)
unary("imag", lambda x: x.imag, example=_COMPLEX)
unary("conj", lambda x: mp.conj(x), example=_COMPLEX)
unary("angle", lambda x: mp.arg(x), example=_COMPLEX)


@twin("paddle.complex", elementwise=True, definition=lambda real, imag: real + 1j * imag)
def complex_(real: Tensor, imag: Tensor) -> Tensor:
    return torch.complex(real, imag)


@twin(
    "paddle.polar",
    abs=Within(0.1, 4),  # torch leaves a negative modulus undefined
    elementwise=True,
    definition=lambda abs, angle: abs * np.exp(1j * angle),
)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    return torch.polar(abs, angle)


@twin(
    "paddle.as_real",
    "paddle.view_as_real",
    definition=lambda x: np.stack([x.real, x.imag], -1),
    example=_COMPLEX,
)
def as_real(x: Tensor) -> Tensor:
    return torch.view_as_real(x)


@twin(
    *("paddle.as_complex", "paddle.view_as_complex"),
    definition=lambda x: np.ascontiguousarray(x).view(complex)[..., 0],
    example='Tensor([4, 2],"float32")',
)
def as_complex(x: Tensor) -> Tensor:
    return torch.view_as_complex(x.contiguous())

"""Casts, the parts of complex numbers, and a tensor's values and kind as Python's own."""

from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.convert import as_dtype
from opdiff.ops.families.common.rows import FLOAT32, defined_as, direct, entry, for_each, row, unary
from opdiff.ops.families.elementwise.elementary import truncated
from opdiff.ops.inputs import Draw, Within, usually, with_zeros
from opdiff.ops.late import Tensor, mp, torch

_COMPLEX = 'Tensor([2, 4],"complex64")'


def _name(dtype: Any) -> str:
    return str(getattr(dtype, "name", dtype))


def _fit_for(draw: Draw, target: str) -> Array:
    """C leaves the cast of a negative float to an unsigned type undefined."""
    return with_zeros(draw) if target == "bool" else draw.uniform(0 if target == "uint8" else -9, 9)


_castable = usually(lambda draw: _fit_for(draw, _name(draw.specs["dtype"])))


def _cast(x: Any, dtype: Any) -> Any:
    name = _name(dtype)
    if name in dtypes.INTEGERS:
        whole = truncated(x.real)
        return whole if np.iinfo(name).min <= whole <= np.iinfo(name).max else None
    if name == "bool":
        return x != 0
    return x if name in dtypes.COMPLEX else x.real if name in dtypes.FLOATS else None


@entry("cast Tensor.astype", x=_castable, exact=_cast, example=f'{FLOAT32}, "float64"')
def cast(x: Tensor, dtype: Any) -> Tensor:
    return x.to(as_dtype(dtype))


@for_each("float64 double", "float32 float", "float16 half", "bfloat16")
@for_each("int64 long", "int32 int", "int16 short", "int8 char", "uint8 byte", "bool")
@for_each("complex128 cdouble", "complex64 cfloat")
def _shorthand(spellings: str) -> None:
    """A method that is named after the dtype that it casts to."""
    dtype, names = spellings.split()[0], " ".join(f"Tensor.{name}" for name in spellings.split())
    values = usually(lambda draw: _fit_for(draw, dtype))
    row(names, lambda x: cast(x, dtype), f"x.to(torch.{dtype})", x=values, exact=lambda x: _cast(x, dtype))


row("Tensor.type_as", lambda x, other: x.type_as(other), example=f'{FLOAT32}, Tensor([2, 4],"float64")')
unary("real", lambda x: x.real, example=_COMPLEX)
unary("imag", lambda x: x.imag, example=_COMPLEX)
unary("conj", lambda x: mp.conj(x), example=_COMPLEX)
unary("angle", lambda x: mp.arg(x), example=_COMPLEX)
direct("complex", lambda real, imag: real + 1j * imag, elementwise=True)
direct("as_real view_as_real", lambda x: np.stack([x.real, x.imag], -1), "view_as_real", example=_COMPLEX)
# torch leaves a negative modulus undefined.
direct("polar", lambda abs, angle: abs * np.exp(1j * angle), abs=Within(0.1, 4), elementwise=True)


@entry("as_complex view_as_complex", example='Tensor([4, 2],"float32")')
@defined_as(lambda x: np.ascontiguousarray(x).view(complex)[..., 0])
def as_complex(x: Tensor) -> Tensor:
    return torch.view_as_complex(x.contiguous())


# Python's own values

_ONE = 'Tensor([],"float32")'

row("is_complex", lambda x: torch.is_complex(x))
row("is_floating_point", lambda x: torch.is_floating_point(x))
row("is_integer", lambda x: not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool))
row("Tensor.element_size", lambda x: x.element_size())
row("tolist", lambda x: x.tolist(), definition=lambda x: x)
row("Tensor.__bool__ Tensor.__nonzero__", lambda x: bool(x), definition=lambda x: x.item() != 0, example=_ONE)
row("Tensor.__int__", lambda x: int(x), definition=lambda x: np.asarray(int(x.item())), example=_ONE)
row("Tensor.__float__", lambda x: float(x), definition=lambda x: x.reshape(()).real, example=_ONE)
row("Tensor.__complex__", lambda x: complex(x), example='Tensor([],"complex64")')
row("Tensor.__index__", lambda x: x.__index__(), example='Tensor([],"int64")')


@entry("Tensor.item", definition=lambda x, position: np.asarray(x.item(*position)), example=_ONE)
def item(x: Tensor, *position: int) -> Any:
    return (x.flatten() if len(position) == 1 else x)[position].item()


@entry()
def is_tensor(x: Any) -> bool:
    return torch.is_tensor(x)

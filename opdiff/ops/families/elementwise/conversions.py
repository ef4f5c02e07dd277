"""Casts, and the parts of complex numbers."""

from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.convert import as_dtype
from opdiff.ops.families.common.recipes import usually, with_zeros
from opdiff.ops.families.common.rows import COMPLEX64, FLOAT32, FLOAT64, defined_as, direct, entry, row, unary
from opdiff.ops.families.elementwise.elementary import truncated
from opdiff.ops.inputs import Draw, Within
from opdiff.ops.late import Tensor, mp, torch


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


def _shorthand(dtype: str, also: str = "") -> None:
    """A method that is named after the dtype that it casts to."""
    names = " ".join(f"Tensor.{name}" for name in (dtype, *also.split()))
    values = usually(lambda draw: _fit_for(draw, dtype))
    row(names, lambda x: cast(x, dtype), f"x.to(torch.{dtype})", x=values, exact=lambda x: _cast(x, dtype))


_shorthand("float64", "double")
_shorthand("float32", "float")
_shorthand("float16", "half")
_shorthand("bfloat16")
_shorthand("complex128", "cdouble")
_shorthand("complex64", "cfloat")
_shorthand("int64", "long")
_shorthand("int32", "int")
_shorthand("int16", "short")
_shorthand("int8", "char")
_shorthand("uint8", "byte")
_shorthand("bool")


row("Tensor.type_as", lambda x, other: x.type_as(other), example=f"{FLOAT32}, {FLOAT64}")
unary("real", lambda x: x.real, example=COMPLEX64)
unary("imag", lambda x: x.imag, example=COMPLEX64)
unary("conj", lambda x: mp.conj(x), example=COMPLEX64)
unary("angle", lambda x: mp.arg(x), example=COMPLEX64)
direct("complex", lambda real, imag: real + 1j * imag, elementwise=True)
direct("as_real view_as_real", lambda x: np.stack([x.real, x.imag], -1), "view_as_real", example=COMPLEX64)
# torch leaves a negative modulus undefined.
direct("polar", lambda abs, angle: abs * np.exp(1j * angle), abs=Within(0.1, 4), elementwise=True)


@entry("as_complex view_as_complex", example='Tensor([4, 2],"float32")')
@defined_as(lambda x: np.ascontiguousarray(x).view(complex)[..., 0])
def as_complex(x: Tensor) -> Tensor:
    return torch.view_as_complex(x.contiguous())

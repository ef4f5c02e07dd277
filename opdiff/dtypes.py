"""Facts about element types, including those that numpy lacks.

Workers import this module with numpy alone, so `ml_dtypes` is only loaded when it is asked for.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
COMPLEX = ("complex128", "complex64")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
NAMES = (*FLOATS, *COMPLEX, *INTEGERS, "bool")

# The integer type that carries the bits of each type that numpy lacks.
CARRIERS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in CARRIERS:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


@cache
@cache  # numpy works a name out anew each time
def name_of(dtype: np.dtype[Any] | str) -> str:
    return dtype if isinstance(dtype, str) else dtype.name


def is_inexact(dtype: np.dtype[Any] | str) -> bool:
    """Whether the type is floating or complex: one that rounds, and can have a gradient."""
    return "float" in (name := name_of(dtype)) or "complex" in name


@cache
def finfo(dtype: np.dtype[Any] | str) -> Any:
    if (name := name_of(dtype)) not in CARRIERS:
        return np.finfo(name)
    import ml_dtypes

    return ml_dtypes.finfo(numpy_dtype(name))


def eps(dtype: np.dtype[Any] | str) -> float:
    """The gap between 1 and the next value; 0 for the types that never round."""
    return float(finfo(dtype).eps) if is_inexact(dtype) else 0.0


def widest(dtype: np.dtype[Any] | str) -> str:
    """float64 or complex128 for a type that rounds; otherwise the type itself."""
    name = name_of(dtype)
    return "complex128" if "complex" in name else "float64" if "float" in name else name


def narrowed(name: str) -> str:
    return {"float64": "float32", "complex128": "complex64"}.get(name, name)


def cast(values: ArrayLike, dtype: np.dtype[Any] | str) -> Array:
    """Round to a type, without a warning where that overflows or drops an imaginary part."""
    array, target = np.asarray(values), numpy_dtype(name_of(dtype))
    if array.dtype == target:
        return array
    if array.dtype.kind == "c" and target.kind not in "cb":
        array = array.real
    with np.errstate(all="ignore"):
        return array.astype(target)


def widen(array: Array) -> Array:
    return cast(array, widest(array.dtype))


def number_text(value: Any) -> str:
    """The shortest text that reads back as the same value of the same type."""
    if not isinstance(value, np.generic):
        return repr(value).strip("()")
    if value.dtype.kind == "c":
        imag = number_text(value.imag)
        return f"{number_text(value.real)}{'' if imag[0] == '-' else '+'}{imag}j"
    if not is_inexact(value.dtype):
        return str(value.item())
    exact = float(value)
    if value.dtype.itemsize < 8:
        is_numpys = name_of(value.dtype) in ("float32", "float16")  # numpy finds their shortest text itself
        texts = [str(value)] if is_numpys else [f"{exact:.{digits}g}" for digits in range(1, 5)]
        with np.errstate(over="ignore"):
            exact = next((short for short in map(float, texts) if type(value)(short) == value), exact)
        if 1e7 <= abs(exact) < 1e16:  # repr would pad it with zeros that look like digits
            return np.format_float_scientific(exact, trim="-")
    return "-0.0" if repr(exact) == "-0.0" else repr(exact).removesuffix(".0")


def framework_of(value: Any) -> str | None:
    homes = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("torch", "paddle") if name in homes), None)


def to_numpy(value: Any) -> Array:
    """A numpy, Paddle or torch array as numpy, with the same bits."""
    framework = framework_of(value)
    if framework is None:
        array = np.asarray(value)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    dtype = str(value.dtype).rpartition(".")[2]
    value = value.detach().cpu()
    if framework == "paddle":
        array = value.numpy()
        return array.view(numpy_dtype(dtype)) if dtype in CARRIERS else array
    if dtype in CARRIERS:
        return cast(value.float().numpy(), dtype)
    return value.resolve_conj().resolve_neg().numpy()

"""Arithmetic on two or more operands, as functions and as Python's operators."""

import functools
import math
import operator
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import listed
from opdiff.ops.facts import Formula
from opdiff.ops.families.common.operands import PROMOTING, floating, is_integral, other_dtype, promoted
from opdiff.ops.families.common.rows import FLOAT32, INTEGER_PAIR, binary, defined_as, entry, row
from opdiff.ops.families.elementwise.elementary import truncated
from opdiff.ops.inputs import Draw, Positive, Recipe, anything, nonzero, spanning, usually, with_zeros
from opdiff.ops.late import Tensor, mp, torch

_Divisor = usually(nonzero)


@usually
def _base(draw: Draw) -> Array:
    """Only whole exponents are defined for a negative base."""
    power = draw.specs["y"]
    is_whole = isinstance(power, int) or (isinstance(power, float) and power.is_integer())
    return nonzero(draw) if is_whole or draw.dtype in dtypes.INTEGERS else Positive(draw)


@usually
def _exponent(draw: Draw) -> Array:
    """An integer to a negative power is no integer."""
    return draw.uniform(0, 5) if draw.dtype in dtypes.INTEGERS else anything(draw)


def _floor_quotient(x: Any, y: Any) -> Any:
    return mp.floor(x / y) if mp.isfinite(x) and mp.isfinite(y) else None


def _whole_quotient(x: Any, y: Any) -> Any:
    are_integers = all(np.asarray(n).dtype.kind == "i" for n in (x, y))
    return np.floor_divide(x, y) if are_integers and np.all(y) else None


def _remainder(x: Any, y: Any) -> Any:
    return x % y if mp.isfinite(x) and mp.isfinite(y) and y else None


def _power(x: Any, y: Any) -> Any:
    return mp.power(x, y) if mp.isfinite(x) and mp.isfinite(y) else None  # C defines limits that mpmath lacks


# Python's operators. A reflected one, such as `__rsub__(x, y)`, computes `y - x`.


def _operator(
    name: str, symbol: str, exact: Formula, also: str = "", definition: Any = None, **recipes: Recipe
) -> None:
    def direct(x: Tensor, y: Any) -> Tensor:
        return getattr(operator, name)(*promoted(x, y))

    def reflected(x: Tensor, y: Any) -> Tensor:
        return getattr(operator, name)(*promoted(y, x))

    def names(prefix: str) -> str:
        return " ".join(f"Tensor.__{prefix}{spelling}__" for spelling in (name, *also.split()))

    row(names(""), direct, f"x {symbol} y", exact=exact, definition=definition, **PROMOTING, **recipes)
    swapped: dict[str, Any] = {"y" if operand == "x" else "x": recipe for operand, recipe in recipes.items()}
    swapped["definition"] = definition and (lambda x, y: definition(y, x))
    row(names("r"), reflected, f"y {symbol} x", exact=lambda x, y: exact(y, x), **PROMOTING, **swapped)


_operator("add", "+", lambda x, y: x + y)
_operator("sub", "-", lambda x, y: x - y)
_operator("mul", "*", lambda x, y: x * y)
_operator("truediv", "/", lambda x, y: x / y, also="div", y=_Divisor)
_operator("floordiv", "//", _floor_quotient, definition=_whole_quotient, y=_Divisor)
_operator("mod", "%", _remainder, y=_Divisor)
_operator("pow", "**", _power, x=_base, y=_exponent)

# The same as functions

binary("multiply mul", lambda x, y: x * y, "mul", **PROMOTING)
binary("floor_divide", _floor_quotient, definition=_whole_quotient, y=_Divisor, **PROMOTING)
binary("remainder mod floor_mod", _remainder, y=_Divisor, **PROMOTING)


@entry(exact=lambda x, y, alpha: x + alpha * y, **PROMOTING)
def add(x: Tensor, y: Tensor, *, alpha: float = 1) -> Tensor:
    return torch.add(x, y, alpha=alpha)


@entry("subtract sub", exact=lambda x, y, alpha: x - alpha * y, **PROMOTING)
def subtract(x: Tensor, y: Tensor, *, alpha: float = 1) -> Tensor:
    return torch.sub(*promoted(x, y), alpha=alpha)


def _quotient(x: Any, y: Any, rounding_mode: str | None) -> Any:
    if rounding_mode is None:
        return x / y
    return _floor_quotient(x, y) if rounding_mode == "floor" else truncated(x / y)


@entry("divide div true_divide", y=_Divisor, exact=_quotient, **PROMOTING)
@defined_as(lambda x, y, rounding_mode: None if rounding_mode else x / y)
def divide(x: Tensor, y: Tensor, *, rounding_mode: str | None = None) -> Tensor:
    return torch.div(x, y, rounding_mode=rounding_mode)


def _promoting(formula: Formula, narrow: str | None = None) -> dict[str, Any]:
    """`PROMOTING`, for an operator whose result also has an `other_dtype`."""
    return PROMOTING | {"conventions": PROMOTING["conventions"] + other_dtype(formula, narrow)["conventions"]}


@entry("pow", x=_base, y=_exponent, exact=_power, **_promoting(lambda x, y: np.float_power(x, y)))
def pow_(x: Tensor, y: Any) -> Tensor:
    return torch.pow(x, y)


# Other functions of two operands

binary("maximum", lambda x, y: max(x, y), **PROMOTING)
binary("minimum", lambda x, y: min(x, y), **PROMOTING)
binary("fmax", lambda x, y: max(x, y), like=np.fmax, drops_nan=True, **PROMOTING)
binary("fmin", lambda x, y: min(x, y), like=np.fmin, drops_nan=True, **PROMOTING)
binary("heaviside", lambda x, y: y if x == 0 else int(x > 0), x=usually(with_zeros))
binary("nextafter", **PROMOTING)
binary("gcd", lambda x, y: math.gcd(int(x), int(y)), x=spanning(60), y=spanning(60), example=INTEGER_PAIR)
binary("lcm", lambda x, y: math.lcm(int(x), int(y)), example=INTEGER_PAIR)
binary("ldexp", lambda x, y: x * mp.power(2, y))
binary("atan2", lambda x, y: mp.atan2(x, y), **_promoting(lambda x, y: np.arctan2(x * 1.0, y), "float64"))
row("hypot", lambda x, y: torch.hypot(floating(x), floating(y)), exact=lambda x, y: mp.hypot(x, y))


@entry(exact=lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), **PROMOTING)
def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return torch.logaddexp(floating(x), floating(y))


def _with_sign(x: Array, y: Any) -> Array:
    """Exact for integers, which numpy would round."""
    return abs(x.astype(np.int64)) * np.where(np.signbit(y), -1, 1)


def _copysign(x: Any, y: Any) -> Any:
    return abs(x) * (math.copysign(1, y) if isinstance(y, float) else -1 if y < 0 else 1)


@entry(exact=_copysign, conventions=other_dtype(lambda x, y: np.copysign(x * 1.0, y))["conventions"])
@defined_as(lambda x, y: np.copysign(x * 1.0, y) if dtypes.is_inexact(x.dtype) else _with_sign(x, y))
def copysign(x: Tensor, y: Any) -> Tensor:
    return torch.copysign(x, y)


# Linear combinations


@entry(definition=lambda x, y, weight: x + weight * (y - x), exact=lambda x, y, weight: x + weight * (y - x))
def lerp(x: Tensor, y: Tensor, weight: Any) -> Tensor:
    return torch.lerp(x, y, weight)


@entry(exact=lambda inputs: mp.fsum(listed(inputs)), example=f"list[{FLOAT32}, {FLOAT32}, {FLOAT32},]")
def add_n(inputs: Any) -> Tensor:
    if not isinstance(inputs, list | tuple):
        return inputs.clone()
    if len({x.shape for x in inputs}) > 1:
        raise NoTwin("add_n is documented for tensors of one shape")
    return functools.reduce(torch.add, inputs)


def _scaled(x: Any, scale: Any, bias: Any, bias_after_scale: bool, act: str | None = None) -> Any:
    result = scale * x + bias if bias_after_scale else scale * (x + bias)
    return None if act else result


@entry("scale", exact=_scaled, example=f"{FLOAT32}, 1.5, 0.25")
def scale_(
    x: Tensor, scale: Any = 1.0, bias: float = 0.0, bias_after_scale: bool = True, act: str | None = None
) -> Tensor:
    if act not in (None, "relu", "sigmoid", "tanh"):
        raise NoTwin(f"act={act!r} is not translated; check it as a call of its own")
    scale = scale.reshape(()) if torch.is_tensor(scale) else _like(x, scale)
    result = _scaled(x, scale, _like(x, bias), bias_after_scale).to(x.dtype)
    return getattr(torch, act)(result) if act else result


@entry(exact=lambda x, value: x + value, example='Tensor([1],"float32"), 2.0')
def increment(x: Tensor, value: float = 1.0) -> Tensor:
    if x.numel() != 1:
        raise NoTwin("increment is documented for a tensor of one element")
    return (x + _like(x, value)).to(x.dtype)


def _like(x: Tensor, number: Any) -> Any:
    """A number that keeps integer arithmetic exact: whole, or else in float64."""
    if not (is_integral(x) and isinstance(number, float)):
        return number
    return int(number) if number.is_integer() else torch.tensor(number, dtype=torch.float64)

"""Tests of a value, comparisons, logic, bitwise operators, and choosing between values."""

import operator
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.facts import Formula
from opdiff.ops.families.common import rows
from opdiff.ops.families.common.operands import PROMOTING, is_integral
from opdiff.ops.families.common.rows import FLOAT32, INTEGER_PAIR, defined_as, entry, row
from opdiff.ops.inputs import Draw, Within, anything, spanning, usually, with_non_finite, with_zeros
from opdiff.ops.late import Tensor, mp, torch

# Tests of a value. These are about NaN and -0, which mpmath can't judge, so numpy defines them.

for _name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf"):
    rows.unary(_name, like=getattr(np, _name), x=with_non_finite)
rows.unary("isreal", like=np.isreal, x=usually(with_zeros))
rows.unary("signbit", like=np.signbit)

# Comparisons. Independent floats are never equal, so the recipes make some operands equal.


@usually
def _some_equal_to_y(draw: Draw) -> Array:
    values, y = np.array(anything(draw)), draw.specs["y"]
    fits = isinstance(y, int | float) and abs(y) < 100 and (y >= 0 or draw.dtype != "uint8")
    return draw.plant(values, [y] * (draw.size // 3)) if fits and draw.dtype != "bool" else values


def _copy_of_x(draw: Draw) -> Array:
    """The values of x, in the shape of y as far as they fill it."""
    x = dtypes.widen(np.asarray(draw.args["x"]))
    return np.resize(x if draw.dtype in dtypes.COMPLEX else x.real, draw.shape)


@usually
def _some_equal_to_x(draw: Draw) -> Array:
    return np.where(draw.rng.random(draw.shape) < 0.4, _copy_of_x(draw), anything(draw))


def _comparison(name: str, sign: str, names: str) -> None:
    def holds(x: Tensor, y: Any) -> Any:
        return getattr(operator, name)(x, y)

    def definition(x: Any, y: Any) -> Any:
        return holds(x, y) if isinstance(y, np.ndarray | int | float | complex) else None

    facts = {"x": _some_equal_to_y, "y": _some_equal_to_x, "definition": definition, **PROMOTING}
    rows.binary(names, holds, name, **facts)
    row(f"Tensor.__{name}__", holds, f"x {sign} y", exact=holds, **facts)


_comparison("eq", "==", "equal eq")
_comparison("ne", "!=", "not_equal ne")
_comparison("lt", "<", "less_than less lt")
_comparison("le", "<=", "less_equal le")
_comparison("gt", ">", "greater_than greater gt")
_comparison("ge", ">=", "greater_equal ge")


_TOLERANCES: dict[str, Any] = {"rtol": Within(0.01, 0.1), "atol": Within(0.01, 0.1)}  # if they are tensors


def _near_x(draw: Draw, shares: list[float]) -> Array:
    """Off from x by these shares of the tolerance, clear of its edge, where rounding would decide."""
    x = _copy_of_x(draw)
    tolerance = np.max(draw.args["atol"]) + np.max(draw.args["rtol"]) * np.abs(x)
    return x + draw.rng.choice(shares, draw.shape) * tolerance


@entry(y=usually(lambda draw: _near_x(draw, [0, 0.4, -0.4, 3, -3])), **_TOLERANCES)
@defined_as(like=np.isclose, elementwise=True)
def isclose(x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return torch.isclose(x, y, float(rtol), float(atol), equal_nan)


@entry(like=np.allclose, **_TOLERANCES)
@rows.drawn_with(y=usually(lambda draw: _near_x(draw, [0, 0.4, -0.4] if draw.rng.random() < 0.6 else [0, 3])))
def allclose(x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return isclose(x, y, rtol, atol, equal_nan).all()


@entry(y=usually(lambda draw: _copy_of_x(draw) if draw.rng.random() < 0.6 else _some_equal_to_x(draw)))
@defined_as(like=np.array_equal)
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    return torch.tensor(torch.equal(x, y))


# Logic and bits

_BOOL, _INT32 = 'Tensor([2, 4],"bool")', 'Tensor([2, 4],"int32")'
_Truth = usually(with_zeros)
_Bits = spanning(127)


def _connective(name: str, also: str = "", **data: Any) -> None:
    def call(x: Tensor, y: Any, out: Tensor = None) -> Tensor:
        return getattr(torch, name)(x, y, out=out)

    data["definition"] = lambda x, y: getattr(np, name)(x, y)
    row(f"{name} {also}", call, f"torch.{name}(x, y)", elementwise=True, **data)


for _name in ("and", "or", "xor"):
    _connective(f"logical_{_name}", x=_Truth, y=_Truth, example=f"{_BOOL}, {_BOOL}", **PROMOTING)
    _connective(f"bitwise_{_name}", f"Tensor.__{_name}__", x=_Bits, y=_Bits, example=INTEGER_PAIR)
    rows.binary(f"Tensor.__r{_name}__", None, f"bitwise_{_name}", x=_Bits, example=f"{_INT32}, 6")


_negation = partial(rows.plain, parameters=lambda x, out=None: ..., keywords="out", elementwise=True)
_negation("logical_not", x=_Truth, definition=lambda x: x == 0, example=_BOOL)
_negation("bitwise_not bitwise_invert Tensor.__invert__", x=_Bits, definition=lambda x: ~x, example=_INT32)


def _amount(draw: Draw) -> Array:
    """Shifts by less than the width of the type; neither framework defines the others."""
    return draw.uniform(0, 8 * dtypes.numpy_dtype(draw.dtype).itemsize - 1)


def _shift(names: str, amount: str = "y", definition: Formula | None = None) -> Any:
    recipes: dict[str, Any] = {"x": _Bits, "y": _Bits, amount: _amount}
    return entry(names, elementwise=True, definition=definition, example=INTEGER_PAIR, **recipes)


@_shift("bitwise_left_shift Tensor.__lshift__", definition=lambda x, y: x << y)
def left_shift(x: Tensor, y: Any, is_arithmetic: bool = True, out: Tensor = None) -> Tensor:
    return torch.bitwise_left_shift(x, y)  # both kinds of left shift bring in zeros


@_shift("bitwise_right_shift Tensor.__rshift__")
@defined_as(lambda x, y, is_arithmetic: x >> y if is_arithmetic else None)
def right_shift(x: Tensor, y: Any, is_arithmetic: bool = True, out: Tensor = None) -> Tensor:
    shifted = torch.bitwise_right_shift(x, y)
    if is_arithmetic or not x.is_signed():
        return shifted
    kept = (torch.iinfo(x.dtype).bits - _operand(y, x)).clamp(min=0)
    return shifted & ~(-1 << kept)  # clear the copies of the sign bit


@_shift("Tensor.__rlshift__", amount="x")
def reflected_left_shift(x: Tensor, y: Any, is_arithmetic: bool = True) -> Tensor:
    return left_shift(_operand(y, x), x, is_arithmetic)


@_shift("Tensor.__rrshift__", amount="x")
def reflected_right_shift(x: Tensor, y: Any, is_arithmetic: bool = True) -> Tensor:
    return right_shift(_operand(y, x), x, is_arithmetic)


def _operand(value: Any, x: Tensor) -> Tensor:
    """A Python int takes the dtype of the tensor, and wraps if it doesn't fit."""
    return value if torch.is_tensor(value) else torch.tensor(value).to(x.dtype)


# Choosing


@entry(condition=_Truth, example=f"{_BOOL}, {FLOAT32}, {FLOAT32}", **PROMOTING)
@defined_as(exact=lambda condition, x, y: x if condition else y, drops_nan=True)
def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    return torch.where(condition) if x is None and y is None else torch.where(condition, x, y)


def _lower_bound(draw: Draw) -> Array:
    upper = draw.specs["max"]
    return (min(upper, 0) if isinstance(upper, int | float) else 0) - draw.uniform(0.25, 1.5)


def _upper_bound(draw: Draw) -> Array:
    lower = draw.args["min"]
    return np.max(0 if lower is None else lower, initial=0) + draw.uniform(0.25, 1.5)


def _clipped(x: Any, min: Any, max: Any) -> Any:
    x = min if min is not None and x < min else x
    return max if max is not None and x > max else x


@entry("clip clamp", min=_lower_bound, max=_upper_bound, exact=_clipped, example=f"{FLOAT32}, -1.0, 0.5")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if torch.is_tensor(min) or torch.is_tensor(max):
        return torch.clamp(x, _bound(min, x), _bound(max, x))
    return x.clone() if min is None and max is None else torch.clamp(x, min, max)


def _bound(bound: Any, x: Tensor) -> Tensor:
    """torch takes two numbers or two tensors. In Paddle, a bound of one element never changes the shape."""
    if bound is None:
        return None
    if not torch.is_tensor(bound):
        return torch.tensor(bound, dtype=None if is_integral(x) else x.dtype)
    return bound.reshape(()) if bound.numel() == 1 else bound


@entry(x=with_non_finite, exact=lambda x: x if mp.isfinite(x) else None, drops_nan=True)
def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return torch.nan_to_num(x, nan, posinf, neginf)

"""What the elementwise families share: one-line rows, operand types, and telling inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.facts import Convention, Formula
from opdiff.ops.inputs import Between, Draw, Recipe, anything
from opdiff.ops.late import Tensor, torch
from opdiff.ops.table import twin

# Rows. `names` are below `paddle.`, and `function` is below `torch.`; it defaults to the first name.


def unary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    function = function or names.split()[0]

    def call(x: Tensor) -> Tensor:
        return attrgetter(function)(torch)(x)

    row(names, call, f"torch.{function}(x)", exact=exact, **data)


def binary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    function = function or names.split()[0]

    def call(x: Tensor, y: Tensor) -> Tensor:
        return attrgetter(function)(torch)(x, y)

    row(names, call, f"torch.{function}(x, y)", exact=exact, **data)


def row(names: str, call: Callable[..., Any], source: str, **data: Any) -> None:
    call.__twin_source__ = source  # type: ignore[attr-defined]
    twin(*(f"paddle.{name}" for name in names.split()), elementwise=True, **data)(call)


def tensors(dtype: str = "float32", count: int = 1) -> str:
    """Arguments for an example."""
    return ", ".join([f'Tensor([2, 4],"{dtype}")'] * count)


INTEGER_PAIR = tensors("int32", 2)

# Operand types


def is_integral(x: Any) -> bool:
    """Whether this is a tensor of integers or bools."""
    return torch.is_tensor(x) and not (x.is_floating_point() or x.is_complex())


def floating(x: Tensor) -> Tensor:
    """For operators that Paddle documents for integers, and torch has for floats only."""
    return x.to(torch.get_default_dtype()) if is_integral(x) else x


def promoted(x: Tensor, y: Any) -> tuple[Tensor, Any]:
    """Follow Paddle's promotion table where torch would refuse a bool, or compute in complex32."""
    return _promoted(x, y), _promoted(y, x)


def _promoted(x: Any, other: Any) -> Any:
    if not torch.is_tensor(x):
        return int(x) if isinstance(x, bool) and getattr(other, "dtype", None) != torch.bool else x
    if x.dtype == torch.bool:
        return x.to(torch.result_type(x, other))
    return x.float() if x.dtype == torch.float16 and isinstance(other, complex) else x


def _are_unpromotable(x: Any, y: Any) -> bool:
    """Paddle treats 0-d tensors like Python numbers, which mix with every dtype."""
    if not all(isinstance(operand, np.ndarray) for operand in (x, y)) or (x.ndim == 0) != (y.ndim == 0):
        return False
    return x.dtype != y.dtype and "c" not in (x.dtype.kind, y.dtype.kind)


PROMOTION = (
    Convention(
        "Paddle promotes between tensors only if both are floating or one is complex; torch promotes all dtypes.",
        ("raises",),
        _are_unpromotable,
    ),
)

# Inputs


@dataclass(frozen=True)
class _Usually(Between):
    recipe: Recipe = anything

    def __call__(self, draw: Draw) -> Array:
        return np.asarray(self.recipe(draw))


def usually(recipe: Recipe) -> Between:
    """Draw with this recipe, though any value is valid, so that a probe may put anything here."""
    return _Usually(recipe=recipe)


def spanning(limit: float) -> Between:
    """For functions whose features lie beyond the default range."""
    return usually(lambda draw: draw.uniform(-limit, limit))


def with_zeros(draw: Draw, recipe: Recipe = anything) -> Array:
    """A third of the values are zero."""
    values = np.array(recipe(draw))
    return values if draw.dtype == "bool" else draw.plant(values, [0] * ((draw.size + 1) // 3))


def with_non_finite(draw: Draw) -> ArrayLike:
    special = [math.nan, math.inf, -math.inf] if dtypes.is_inexact(draw.dtype) else []
    return draw.plant(np.array(anything(draw)), special[: draw.size - 1])

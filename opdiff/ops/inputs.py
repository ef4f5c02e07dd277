"""Recipes for valid inputs. A recipe is any function from a `Draw` to values of its shape."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.facts import Formula, evaluate


@dataclass
class Draw:
    """The tensor that a recipe is asked to fill. Its values are rounded to `dtype` afterwards."""

    rng: np.random.Generator
    shape: tuple[int, ...]
    dtype: str
    args: Mapping[str, Any]
    """The call's arguments by name, defaults included. Asking for a tensor draws it first."""
    specs: Mapping[str, Any]
    """The same, but each tensor is only its `shape` and `dtype`."""
    path: tuple[int, ...] = ()
    """The tensor's position, if its parameter is a list."""
    elementwise: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def resolve(self, value: Any | Formula) -> Any:
        """A recipe's setting: either a constant, or a formula of the call's arguments."""
        return evaluate(value, self.args) if callable(value) else value

    def uniform(self, low: float, high: float) -> Array:
        """Values of the tensor's own kind from `low` to `high`; integers include both ends."""
        if self.dtype == "bool":
            return self.rng.permutation(np.arange(self.size) % 2 == self.rng.integers(2)).reshape(self.shape)
        if self.dtype in dtypes.INTEGERS:
            first = max(math.ceil(low), 0) if self.dtype == "uint8" else math.ceil(low)
            return self.rng.integers(first, max(first, math.floor(high)), self.shape, endpoint=True)
        values = self.rng.uniform(low, high, self.shape)
        return values + 1j * self.rng.uniform(-2, 2, self.shape) if self.dtype in dtypes.COMPLEX else values

    def plant(self, values: Array, special: list[Any]) -> Array:
        """Put each special value at a random position of its own, as far as there is room."""
        special = special[: self.size]
        values.flat[self.rng.choice(self.size, len(special), replace=False)] = special
        return values


Recipe = Callable[[Draw], ArrayLike]


def anything(draw: Draw) -> Array:
    """The default: small values of both signs."""
    return draw.uniform(-9, 9) if draw.dtype in dtypes.INTEGERS else draw.uniform(-2, 2)


@dataclass(frozen=True)
class Between:
    """A mathematical domain. Values lie inside it; either edge may be infinite.

    For an elementwise operator, 8 or more floats also hold one value beyond each finite edge.
    A probe may put any value here.
    """

    low: float = -math.inf
    high: float = math.inf

    def __call__(self, draw: Draw) -> Array:
        span = 9 if draw.dtype in dtypes.INTEGERS else 4
        low = self.low if math.isfinite(self.low) else min(self.high, span / 2) - span
        high = self.high if math.isfinite(self.high) else low + span
        margin = (high - low) / 50
        values = draw.uniform(low + margin, high - margin)
        if not (draw.elementwise and draw.size >= 8 and draw.dtype in dtypes.FLOATS):
            return values
        return draw.plant(values, [edge for edge in (self.low - 0.5, self.high + 0.5) if math.isfinite(edge)])


Positive = Between(0)


@dataclass(frozen=True)
class Within:
    """A range that the call needs in order to be valid. Nothing, not even a probe, leaves it."""

    low: float | Formula
    high: float | Formula

    def __call__(self, draw: Draw) -> Array:
        return draw.uniform(draw.resolve(self.low), draw.resolve(self.high))


@dataclass(frozen=True)
class Index:
    """Indices below `bound`: `Index(lambda x, axis: x.shape[axis])`.

    `including` is an index that must occur, such as the padding index; None is skipped.
    `distinct` forbids repeats, as far as the bound allows.
    """

    bound: int | Formula
    including: int | Formula | None = None
    distinct: bool = False

    def __call__(self, draw: Draw) -> Array:
        bound = max(int(draw.resolve(self.bound)), 1)
        if self.distinct:
            return np.resize(draw.rng.permutation(bound), draw.shape)
        values = draw.rng.integers(0, bound, draw.shape)
        special = draw.resolve(self.including)
        return values if special is None or draw.size < 2 else draw.plant(values, [special])


def nonzero(draw: Draw) -> Array:
    """Values of both signs that stay away from zero: divisors."""
    size = draw.uniform(1, 9) if draw.dtype in dtypes.INTEGERS else draw.uniform(0.25, 2)
    if draw.dtype == "bool":
        return np.ones(draw.shape)
    return size if draw.dtype == "uint8" else size * draw.rng.choice([-1, 1], draw.shape)


def ascending(draw: Draw) -> Array:
    """Sorted along the last axis."""
    return np.sort(np.atleast_1d(anything(draw)), axis=-1).reshape(draw.shape)


# Values that show faults well, where any would be valid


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


@usually
def with_non_finite(draw: Draw) -> ArrayLike:
    special = [math.nan, math.inf, -math.inf] if dtypes.is_inexact(draw.dtype) else []
    return draw.plant(np.array(anything(draw)), special[: draw.size - 1])


@usually
def with_nan(draw: Draw) -> Array:
    values = anything(draw)
    return draw.plant(values, [np.nan] * ((draw.size + 4) // 8)) if draw.dtype in dtypes.FLOATS else values


@usually
def repeating(draw: Draw) -> Array:
    """Few distinct values, so that there are ties, runs and zeros."""
    values = draw.rng.integers(0 if draw.dtype in ("uint8", "bool") else -1, 3, draw.shape)
    return values * 0.75 if dtypes.is_inexact(draw.dtype) else values

"""Recipes for inputs that show faults well, where any value would be valid."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.ops.inputs import Between, Draw, Recipe, anything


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

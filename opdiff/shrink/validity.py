"""Which values a search may give an input, so that an invalid one is never blamed on a framework."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.ops.binding import Binding, bind
from opdiff.ops.drawing import Arguments, draw_inputs
from opdiff.ops.facts import evaluate
from opdiff.ops.inputs import Between, Index, Recipe, Within, anything


class Unsuitable(Exception):
    """The recipes have no values for this call, so it is not a valid one."""


def drawn(case: Case, seed: int) -> dict[str, Array]:
    """The inputs of a call that a search has made up."""
    try:
        inputs = draw_inputs(binding := bind(case), seed)
        broken = out_of_range(binding, inputs)
    except Exception as error:
        raise Unsuitable from error
    if any(binding.inputs[name].spec.values is None for name in broken):  # the range is empty
        raise Unsuitable
    return inputs


def recipe_of(binding: Binding, name: str) -> Recipe | None:
    recipe = binding.op.recipes.get(binding.inputs[name].parameter) if binding.op else None
    return None if recipe is anything else recipe


def domain(binding: Binding, name: str) -> Between | None:
    """The mathematical domain of an input that may take any value; None if its values are restricted."""
    recipe = recipe_of(binding, name)
    if recipe is None:  # outside the table, nothing tells an integer from an index
        return Between() if binding.op or dtypes.is_inexact(binding.inputs[name].spec.dtype) else None
    return recipe if isinstance(recipe, Between) else None


def is_elementwise(binding: Binding) -> bool:
    return bool(binding.op and binding.op.facts.elementwise)


def is_opaque(binding: Binding, name: str) -> bool:
    """Whether only the recipe knows what makes this input valid, as for a positive definite matrix."""
    return not isinstance(recipe_of(binding, name), Between | Index | Within | None)


def has_unchecked_indices(binding: Binding) -> bool:
    """Whether a recipe drew integers that a made-up shape may have left out of range."""
    integers = (name for name, x in binding.inputs.items() if x.spec.dtype in dtypes.INTEGERS and x.spec.size)
    return any(is_opaque(binding, name) for name in integers)


def out_of_range(binding: Binding, inputs: Mapping[str, Array]) -> set[str]:
    """The inputs that break their `Index` or `Within`."""
    arguments = Arguments(binding.named, inputs.__getitem__)

    def setting(value: Any) -> Any:
        return evaluate(value, arguments) if callable(value) else value

    def obeys(recipe: Recipe | None, values: Array) -> bool:
        if isinstance(recipe, Within):
            return bool(((values.real >= setting(recipe.low)) & (values.real <= setting(recipe.high))).all())
        if isinstance(recipe, Index):
            bound = setting(recipe.bound)
            inside = ((values >= -bound) & (values < bound)) | (values == setting(recipe.including))
            return bool(inside.all()) and not (
                recipe.distinct and np.unique(values).size < min(values.size, bound)
            )
        return True

    return {name for name, x in inputs.items() if not obeys(recipe_of(binding, name), dtypes.widen(x))}

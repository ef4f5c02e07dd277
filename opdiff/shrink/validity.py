"""Which calls a search may make up, so that an invalid one is never blamed on a framework."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.ops.binding import Binding, bind
from opdiff.ops.drawing import Arguments, draw_inputs
from opdiff.ops.facts import evaluate
from opdiff.ops.inputs import Between, Index, Recipe, Within, anything
from opdiff.shrink.editing import integers, with_fields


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


def redrawn(case: Case) -> Case:
    """Values that were valid for other shapes or options are left for their recipes to draw."""
    binding = bind(case)
    return with_fields(case, [name for name in binding.inputs if recipe_of(binding, name)], values=None)


def free_inputs(case: Case) -> dict[str, Between]:
    """The inputs that may take any value, with their domains."""
    binding = bind(case)
    return {name: span for name in binding.inputs if (span := domain(binding, name))}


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
            repeats = recipe.distinct and np.unique(values).size < min(values.size, bound)
            return bool(inside.all()) and not repeats
        return True

    return {name for name, x in inputs.items() if not obeys(recipe_of(binding, name), dtypes.widen(x))}


def could_occur(case: Case, start: Case, *, has_twin: bool) -> bool:
    """For a gradient kernel, whether a real backward could make this call. Such a kernel checks no input."""
    if not ("._C_ops." in case.api and case.api.endswith("_grad")):
        return True
    new, old = bind(case), bind(start)
    if new.inputs.keys() != old.inputs.keys() or _has_impossible_output(new) > _has_impossible_output(old):
        return False
    pairs = [(old.inputs[name].spec, x.spec) for name, x in new.inputs.items()]
    if len({(a.dtype, b.dtype) for a, b in pairs}) > len({a.dtype for a, _ in pairs}):
        return False
    if any(dtypes.is_inexact(a.dtype) != dtypes.is_inexact(b.dtype) for a, b in pairs):
        return False
    emptied = [name for name, x in new.inputs.items() if old.inputs[name].spec.size and not x.spec.size]
    if emptied and all(is_opaque(new, name) for name in emptied):  # no recipe checks an empty tensor
        return False
    forward = new.op.signature.parameters if new.op and "backward:" in new.api else ()
    if has_twin and all(x.parameter in forward for x in new.inputs.values()):
        return True  # the twin computes the forward from every tensor, and so refuses any that don't fit together
    now, before = (x.map(lambda leaf: None if isinstance(leaf, TensorSpec) else leaf) for x in (case, start))
    return now.args == before.args and _shapes_agree(pairs, {1, *integers(start)} - {0})


def _shapes_agree(pairs: list[tuple[TensorSpec, TensorSpec]], fixed: set[int]) -> bool:
    """Tensors of one shape may take any other, though a square stays one.

    Among several shapes only sizes may change: equal ones alike, and 1 or a size that a setting names not at all.
    """
    if len({(a.shape, b.shape) for a, b in pairs}) == 1 and (fixed - {1}).isdisjoint(pairs[0][0].shape):
        old, new = (x.shape[-2:] for x in pairs[0])
        return len(old) < 2 or old[0] != old[1] or len(set(new)) < 2
    sizes = {n: n for n in fixed}
    return all(
        len(a.shape) == len(b.shape)
        and all(sizes.setdefault(n, m) == m for n, m in zip(a.shape, b.shape, strict=True))
        for a, b in pairs
    )


def _has_impossible_output(binding: Binding) -> bool:
    """Whether `out` holds a value that the forward never gives, as 2 for tanh."""
    if "out" not in binding.inputs or not isinstance(span := recipe_of(binding, "out"), Between):
        return False
    if (values := binding.inputs["out"].spec.values) is None:
        return False
    values = dtypes.widen(values)
    return values.dtype.kind == "f" and bool(((values < span.low) | (values > span.high)).any())

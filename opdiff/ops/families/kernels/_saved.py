"""What the entries of `*_grad` kernels share.

Recipes compute what the forward saved from the other inputs. A line whose own values don't fit has no twin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.facts import Formula, needs
from opdiff.ops.families.common.rows import below
from opdiff.ops.inputs import Draw, Recipe
from opdiff.ops.late import Tensor, torch


def gradient_kernel(example: str, name: str = "", /, **recipes: Any) -> Any:
    """The entry of the kernel that has this name, or that of the decorated function."""
    return below("paddle._C_ops", name, forward_only=True, example=example, **recipes)


def saved(names: str, formula: Formula) -> dict[str, Recipe]:
    """Recipes for the tensors that a formula returns, in this order."""

    def recipe(index: int) -> Recipe:
        def values(draw: Draw) -> Array:
            arguments = (draw.args[name] for name in needs(formula))
            try:
                results = formula(*(dtypes.widen(x) if isinstance(x, np.ndarray) else x for x in arguments))
                return np.reshape(results[index], draw.shape)
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                raise NoTwin("what the forward saved can't be computed from the other arguments") from None

        return values

    return {name: recipe(index) for index, name in enumerate(names.split())}


def gradients(forward: Callable[..., Any], out_grad: Any, *inputs: Tensor) -> Any:
    leaves = [x.requires_grad_() for x in inputs if x is not None]
    found = torch.autograd.grad(forward(), leaves, out_grad)
    return found if len(found) > 1 else found[0]

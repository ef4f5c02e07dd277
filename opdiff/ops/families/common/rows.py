"""Short ways to write an entry. `names` are below `paddle.`, with spaces between them.

An operator that is one plain torch call takes one `row`. Any other is a function under `@entry`, or under
the decorator of its module, such as `@functional`. Without `names`, it has the name of its function.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from opdiff.ops.facts import Formula
from opdiff.ops.late import torch
from opdiff.ops.table import Twin, twin


def below(module: str, names: str = "", /, **data: Any) -> Callable[[Twin], Twin]:
    def register(function: Twin) -> Twin:
        return twin(*(f"{module}.{name}" for name in (names or function.__name__).split()), **data)(function)

    return register


entry = partial(below, "paddle")
method = partial(below, "paddle.Tensor")
linalg = partial(below, "paddle.linalg")
functional = partial(below, "paddle.nn.functional")
fused = partial(below, "paddle.incubate.nn.functional")


def row(names: str, call: Callable[..., Any], source: str = "", **data: Any) -> None:
    """Register a twin. A result shows `source` in place of its code, or else the body of the lambda.

    A lambda's parameter has the type of its default. Without one, or with None, it is a tensor.
    """
    for name, parameter in inspect.signature(call).parameters.items():
        is_tensor = parameter.default in (None, parameter.empty)
        call.__annotations__.setdefault(name, "Tensor" if is_tensor else type(parameter.default).__name__)
    vars(call)["__twin_source__"] = source
    entry(names, **data)(call)


def unary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """An elementwise operator of `x`. `function` is below `torch.`, and defaults to the first name."""
    get = attrgetter(function := function or names.split()[0])
    row(names, lambda x: get(torch)(x), f"torch.{function}(x)", elementwise=True, exact=exact, **data)


def binary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """The same, of `x` and `y`."""
    get = attrgetter(function := function or names.split()[0])
    row(
        names, lambda x, y: get(torch)(x, y), f"torch.{function}(x, y)", elementwise=True, exact=exact, **data
    )


# Arguments for examples, as a line spells them


def tensors(*shapes: list[int], dtype: str = "float32") -> str:
    return ", ".join(f'Tensor({shape},"{dtype}")' for shape in shapes)


# For operators to which the shape means nothing
FLOAT32 = tensors([2, 4])
FLOAT64 = tensors([2, 4], dtype="float64")
COMPLEX64 = tensors([2, 4], dtype="complex64")
INT32 = tensors([2, 4], dtype="int32")
BOOL = tensors([2, 4], dtype="bool")
INTEGER_PAIR = f"{INT32}, {INT32}"

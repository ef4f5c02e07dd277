"""Short ways to write an entry. `names` are below `paddle.`, with spaces between them.

An operator that is one plain torch call takes one `row`. If that call only passes on its arguments, the
numpy definition alone declares the operator: `direct` in one line, or `@definition_of` on a function.
Any other is a function under `@entry`, or under the decorator of its module, such as `@functional`.
Without `names`, it has the name of its function. `@drawn_with` and `@defined_as` continue a long decorator.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from opdiff.ops.facts import Formula, evaluate, needs
from opdiff.ops.late import torch
from opdiff.ops.table import Twin, twin

Call = SimpleNamespace
"""All arguments by name. A definition that needs many can take `call`, and not list the twin's parameters again."""


def _with_call(definition: Formula, signature: inspect.Signature) -> Formula:
    def formula(*values: Any) -> Any:
        arguments = dict(zip(signature.parameters, values, strict=True))
        return evaluate(definition, arguments, call=Call(**arguments))

    vars(formula)["__signature__"] = signature
    return formula


def below(module: str, names: str = "", /, **data: Any) -> Callable[[Twin], Twin]:
    def register(function: Twin) -> Twin:
        given = data | vars(function).pop("given", {})
        if given.get("definition") and "call" in needs(given["definition"]):
            given["definition"] = _with_call(given["definition"], inspect.signature(function))
        return twin(*(f"{module}.{name}" for name in (names or function.__name__).split()), **given)(function)

    return register


entry = partial(below, "paddle")
method = partial(below, "paddle.Tensor")
linalg = partial(below, "paddle.linalg")
functional = partial(below, "paddle.nn.functional")
fused = partial(below, "paddle.incubate.nn.functional")


def drawn_with(**recipes: Any) -> Callable[[Twin], Twin]:
    """Between an entry's decorator and its twin: the entry's recipes, on a line of their own."""

    def attach(function: Twin) -> Twin:
        vars(function).setdefault("given", {}).update(recipes)
        return function

    return attach


def defined_as(definition: Formula) -> Callable[[Twin], Twin]:
    """The same, for its `definition`."""
    return drawn_with(definition=definition)


def _twins_type(parameter: inspect.Parameter) -> str:
    """A lambda's parameter has the type of its default. Without one, or with None, it is a tensor."""
    if parameter.annotation is not parameter.empty:
        return parameter.annotation.replace("Array | None", "Array").replace("Array", "Tensor")
    return "Tensor" if parameter.default in (None, parameter.empty) else type(parameter.default).__name__


def row(names: str, call: Callable[..., Any], source: str = "", **data: Any) -> None:
    """Register a twin. A result shows `source` in place of its code, or else the body of the lambda."""
    call.__annotations__ |= {p.name: _twins_type(p) for p in inspect.signature(call).parameters.values()}
    vars(call)["__twin_source__"] = source
    entry(names, **data)(call)


def calling(function: str, formula: Formula, keywords: str = "") -> Callable[..., Any]:
    """A twin that has the formula's parameters, and passes them in order to a function below `torch.`.

    `keywords` are torch's names for the last ones, if it takes them only by name.
    """
    own = inspect.signature(formula).parameters
    signature = inspect.Signature([p.replace(annotation=_twins_type(p)) for p in own.values()])
    keys = keywords.split()
    ordered = list(own)[: len(own) - len(keys)]
    named = dict(zip(keys, list(own)[len(ordered) :], strict=True))

    def call(*args: Any, **kwargs: Any) -> Any:
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        value = bound.arguments.get
        return attrgetter(function)(torch)(*map(value, ordered), **{key: value(named[key]) for key in keys})

    source = f"torch.{function}({', '.join([*ordered, *map('='.join, named.items())])})"
    if defaults := [f"{p.name}={p.default!r}" for p in own.values() if p.default is not p.empty]:
        source += f"\n# Paddle's defaults: {', '.join(defaults)}"
    vars(call).update(__signature__=signature, __twin_source__=source)
    return call


def definition_of(names: str, function: str = "", keywords: str = "", **data: Any) -> Callable[[Twin], Twin]:
    """Register an operator by its definition. The twin is `calling` `function`, by default the first name."""

    def register(formula: Twin) -> Twin:
        entry(names, definition=formula, **data)(calling(function or names.split()[0], formula, keywords))
        return formula

    return register


def direct(names: str, definition: Formula, function: str = "", **data: Any) -> None:
    """The same, as a row."""
    definition_of(names, function, **data)(definition)


def unary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """An elementwise operator of `x`. `function` is below `torch.`, and defaults to the first name."""
    entry(names, elementwise=True, exact=exact, **data)(calling(function or names.split()[0], lambda x: x))


def binary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """The same, of `x` and `y`."""
    entry(names, elementwise=True, exact=exact, **data)(calling(function or names.split()[0], lambda x, y: x))


def for_each(*values: Any) -> Callable[[Callable[[Any], None]], None]:
    """Call the decorated function at once with each value. It registers the entries for that value."""

    def run(register: Callable[[Any], None]) -> None:
        for value in values:
            register(value)

    return run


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
ROWS = tensors([3, 8])  # for operators along an axis

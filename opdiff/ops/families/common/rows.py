"""Short ways to write an entry. `names` are below `paddle.`, with spaces between them.

An operator that is one torch call takes one `row`. If that call only passes on its arguments, their list
is enough (`plain`), or the numpy definition (`direct` in one line, `@definition_of` on a function).
Any other is a function under `@entry`, or under the decorator of its module, such as `@functional`.
Without `names`, it has the name of its function. `@drawn_with` and `@defined_as` continue a long decorator.
Where a numpy function takes the twin's arguments in their order, `like=np.roll` is the definition.
"""

import inspect
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from opdiff.dtypes import Array
from opdiff.ops.facts import Formula
from opdiff.ops.late import Ints, Tensor, torch
from opdiff.ops.op import with_defaults
from opdiff.ops.table import Twin, twin

Call = SimpleNamespace
"""The type of a formula's `call`, which has all arguments by name."""


def below(module: str, names: str = "", /, **data: Any) -> Callable[[Twin], Twin]:
    def register(function: Twin) -> Twin:
        given = data | vars(function).pop("given", {})
        if like := given.pop("like", None):
            given["definition"] = formula = partial(like)  # a copy, to take the twin's parameters
            vars(formula)["__signature__"] = inspect.signature(function)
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


def defined_as(definition: Formula | None = None, **facts: Any) -> Callable[[Twin], Twin]:
    """The same, for its `definition` or other facts."""
    return drawn_with(**facts, **({"definition": definition} if definition else {}))


_TYPES = {
    **dict.fromkeys("axis axes shape perm num_or_indices".split(), Ints),
    **dict.fromkeys("n q dim".split(), int),
    **dict.fromkeys("inputs parameters".split(), list[Tensor]),
    "dtype": Any,
    "side": str,
}


def _twins_type(parameter: inspect.Parameter) -> Any:
    """A lambda's parameter has the type of its number or text. Any other is a tensor, or in `_TYPES`."""
    if parameter.annotation is not parameter.empty:
        return Tensor if parameter.annotation in (Array, Array | None) else parameter.annotation
    if isinstance(parameter.default, int | float | str) and parameter.name != "dtype":
        return type(parameter.default)
    return _TYPES.get(parameter.name, Tensor)


def row(names: str, call: Callable[..., Any], source: str = "", **data: Any) -> None:
    """Register a twin. A result shows `source` in place of its code, or else the body of the lambda."""
    call.__annotations__ |= {p.name: _twins_type(p) for p in inspect.signature(call).parameters.values()}
    vars(call)["__twin_source__"] = source
    entry(names, **data)(call)


def plain(names: str, parameters: Formula, function: str = "", keywords: str = "", **data: Any) -> None:
    """Register a twin that has the parameters of `lambda x, r=2: ...`, and passes them on in order.

    `function` is below `torch.`, and by default the first name. `keywords` are torch's names for the
    last parameters, if it takes them only by name.
    """
    function, own = function or names.split()[0], inspect.signature(parameters).parameters
    signature = inspect.Signature([p.replace(annotation=_twins_type(p)) for p in own.values()])
    keys = keywords.split()
    ordered = list(own)[: len(own) - len(keys)]
    named = dict(zip(keys, list(own)[len(ordered) :], strict=True))

    def call(*args: Any, **kwargs: Any) -> Any:
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        value = bound.arguments.get
        return attrgetter(function)(torch)(*map(value, ordered), **{key: value(named[key]) for key in keys})

    source = f"torch.{function}({', '.join([*ordered, *map('='.join, named.items())])})"
    vars(call).update(__signature__=signature, __twin_source__=with_defaults(source, signature))
    entry(names, **data)(call)


def direct(names: str, definition: Twin, function: str = "", keywords: str = "", **data: Any) -> Twin:
    """The same, with the parameters of its definition."""
    plain(names, definition, function, keywords, definition=definition, **data)
    return definition


def definition_of(names: str, function: str = "", keywords: str = "", **data: Any) -> Callable[[Twin], Twin]:
    """The same, as a decorator."""
    return partial(direct, names, function=function, keywords=keywords, **data)


def unary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """An elementwise operator of `x`."""
    plain(names, lambda x: ..., function, elementwise=True, exact=exact, **data)


def binary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """The same, of `x` and `y`."""
    plain(names, lambda x, y: ..., function, elementwise=True, exact=exact, **data)


def for_each(*values: Any) -> Callable[[Twin], Twin]:
    """Call the decorated function at once with each value. It registers the entries for that value."""

    def run(register: Twin) -> Twin:
        for value in values:
            register(value)
        return register

    return run


# Arguments for examples, as a line spells them


def tensors(*shapes: list[int], dtype: str = "float32") -> str:
    return ", ".join(f'Tensor({shape},"{dtype}")' for shape in shapes)


# For operators to which the shape means nothing
FLOAT32 = tensors([2, 4])
INTEGER_PAIR = tensors([2, 4], [2, 4], dtype="int32")
ROWS = tensors([3, 8])  # for operators along an axis

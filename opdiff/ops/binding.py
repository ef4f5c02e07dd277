"""Match a case's arguments to parameter names, and give each tensor its name."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

from opdiff.cases.arguments import Path, Slot, TensorSpec, indexed, walk
from opdiff.cases.case import Case
from opdiff.ops.table import Op, find

# Paddle 3.2 and later also accept torch's names for these parameters.
_ALIASES = {
    "input": "x", "other": "y", "dim": "axis", "eps": "epsilon", "target": "label", "return_indices": "return_mask",
}  # fmt: skip
_Parameter = inspect.Parameter


@dataclass(frozen=True)
class Input:
    spec: TensorSpec
    parameter: str
    path: Path


@dataclass(frozen=True)
class Binding:
    """A case with a `Slot` in place of each tensor."""

    op: Op | None
    inputs: dict[str, Input]
    """By name, in the order of the line."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named: dict[str, Any]
    """Every argument by parameter name, with the twin's defaults."""
    twin_call: tuple[tuple[Any, ...], dict[str, Any]] | None
    """The arguments as the twin takes them; None if there is no twin, or `misfit` says why not."""
    misfit: str | None = None


def bind(case: Case) -> Binding:
    op = None if case.callables else find(case.api)
    positional, rest, keywords = _parameters(op) if op else (_plain_parameters(case), None, frozenset())
    # A method's receiver is called x whatever its function calls it, unless that name is taken.
    receiver = positional[0] if ".Tensor." in case.api and positional and "x" not in keywords else None
    inputs: dict[str, Input] = {}

    def slots(value: Any, parameter: str, start: Path = ()) -> Any:
        def visit(leaf: Any, path: Path) -> Any:
            if not isinstance(leaf, TensorSpec):
                return leaf
            name = indexed("x" if parameter == receiver else parameter, path)
            inputs[name] = Input(leaf, parameter, path)
            return Slot(name)

        return walk(value, visit, start)

    def parameter(key: str) -> str:
        if receiver and key == "x":
            return receiver
        return _ALIASES[key] if key not in keywords and _ALIASES.get(key) in keywords else key

    names = [*positional, *(f"arg{i}" for i in range(len(positional), len(case.args)))]
    args = tuple(
        slots(value, rest, (i - len(positional),))
        if rest and i >= len(positional)
        else slots(value, names[i])
        for i, value in enumerate(case.args)
    )
    kwargs = {key: slots(value, parameter(key)) for key, value in case.kwargs.items()}
    renamed = {parameter(key): value for key, value in kwargs.items()}
    named = dict(zip(names, args, strict=False)) | renamed
    if op is None:
        return Binding(None, inputs, args, kwargs, named, None)

    twin_args = args
    if "out" not in keywords and renamed.get("out", 0) is None:
        del renamed["out"]
    if "name" not in keywords:  # Paddle's last parameter only labels the node in a static graph
        renamed.pop("name", None)
        if not rest and len(args) == len(positional) + 1 and isinstance(args[-1], str | None):
            twin_args = args[:-1]
    try:
        bound = op.signature.bind(*twin_args, **renamed)
    except TypeError as error:
        return Binding(op, inputs, args, kwargs, named, None, str(error))
    bound.apply_defaults()
    return Binding(op, inputs, args, kwargs, bound.arguments, (twin_args, renamed))


@cache
def _parameters(op: Op) -> tuple[tuple[str, ...], str | None, frozenset[str]]:
    """The twin's positional parameters, its `*rest`, and all of its names."""
    parameters = op.signature.parameters.values()
    positional = tuple(p.name for p in parameters if p.kind <= _Parameter.POSITIONAL_OR_KEYWORD)
    rest = next((p.name for p in parameters if p.kind == _Parameter.VAR_POSITIONAL), None)
    return positional, rest, frozenset(op.signature.parameters)


def _plain_parameters(case: Case) -> tuple[str, ...]:
    if case.callables:
        return case.callables.parameters
    return case.parameters or (("x",) if ".Tensor." in case.api else ())

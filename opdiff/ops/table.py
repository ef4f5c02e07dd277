"""Entries of the table: how they are made and found."""

import difflib
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from opdiff.cases.allowed import allow
from opdiff.errors import OpdiffError
from opdiff.ops import families
from opdiff.ops.derived import KINDS, derive
from opdiff.ops.facts import Facts
from opdiff.ops.op import Op

Twin = TypeVar("Twin", bound=Callable[..., Any])

_entries: dict[str, Op] = {}
_FACTS = {fact.name for fact in fields(Facts)}


def twin(
    *names: str,
    example: str | None = None,
    sparse: Mapping[str, int] | None = None,
    forward_only: bool = False,
    module: str | None = None,
    **data: Any,
) -> Callable[[Twin], Twin]:
    """Register the decorated torch function as the twin of these APIs.

    A keyword that names one of its parameters gives the recipe for that input: `x=Between(0, 1)`.
    The others are fields of `Facts`. `example` is the arguments of a small valid call, as a line
    spells them. `sparse` maps each argument that Paddle takes in COO form to its number of dense axes.
    `forward_only` asks for no gradients. `module` is imported where Paddle runs, to load a custom operator.
    """

    def register(function: Twin) -> Twin:
        recipes = {key: value for key, value in data.items() if key not in _FACTS}
        facts = {key: value for key, value in data.items() if key in _FACTS}
        facts.setdefault("elementwise", "exact" in facts)
        op = Op(names, function, recipes, Facts(**facts), sparse or {}, example, forward_only, module)
        if unknown := recipes.keys() - op.signature.parameters.keys():
            raise OpdiffError(f"the twin of {names[0]} has no parameter {min(unknown)} to draw inputs for")
        if not op.is_builtin:
            _load_families()  # first, so that the user's entry replaces ours
        for name in names:
            _entries[name] = op
            allow(name)
        return function

    if not names or not all(isinstance(name, str) and "." in name for name in names):
        raise OpdiffError('twin takes the full name of an API first, as in @twin("paddle.logit")')
    return register


@cache
def _load_families() -> None:
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)


def entries() -> Mapping[str, Op]:
    _load_families()
    return _entries


def is_in_place(api: str) -> bool:
    name = api.rpartition(".")[2]
    if name.startswith("__"):
        return name == "__setitem__" or (name.startswith("__i") and name[3:-2] not in ("nvert", "nt", "ndex"))
    return name.endswith("_") or name == "increment"


def find(api: str) -> Op | None:
    """The entry for an API. Methods and in-place forms share the entry of their function."""
    table = entries()
    kind, _, rest = api.partition(":")
    if kind in KINDS:
        return (op := find(rest)) and derive(kind, op)
    spellings = [api]
    if api.startswith("paddle.Tensor."):
        spellings += [api.replace(".Tensor.", home) for home in (".", ".linalg.")]
    spellings += [api.replace(".functional.", ".")] if api.startswith("paddle.functional.") else []
    if api.endswith("_") and not api.endswith("__"):
        spellings += [name[:-1] for name in spellings]
    return next((table[name] for name in spellings if name in table), None)


def suggestion(api: str) -> str | None:
    """The API that was probably meant."""
    name = api.rpartition(".")[2]
    methods = [f"paddle.Tensor.{known[7:]}" for known in entries() if known.count(".") == 1]
    known = [*entries(), *(methods if ".Tensor." in api else ())]
    if elsewhere := [other for other in known if other.rpartition(".")[2] == name]:
        return min(elsewhere, key=len)
    home = api.removesuffix(name)
    siblings = [other.removeprefix(home) for other in known if other.startswith(home)]
    if close := difflib.get_close_matches(name, siblings, 1, 0.7):
        return home + close[0]
    return next(iter(difflib.get_close_matches(api, known, 1, 0.9)), None)

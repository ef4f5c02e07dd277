"""What the table knows of one operator."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from opdiff.ops import families
from opdiff.ops.facts import Facts
from opdiff.ops.inputs import Recipe


@dataclass(frozen=True, eq=False)
class Op:
    """One entry. The twin has Paddle's parameters, under Paddle's names and with Paddle's defaults."""

    names: tuple[str, ...]
    twin: Callable[..., Any]
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    sparse: Mapping[str, int] = field(default_factory=dict)
    example: str | None = None
    forward_only: bool = False
    """The call has no backward: it is one itself, or an optimizer's step."""
    module: str | None = None
    """What the Paddle side must import for the operator to exist."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.twin)

    @cached_property
    def source(self) -> str:
        """The twin as a result shows it. The table's decorators hold no part of the call, and are left out."""
        if text := getattr(self.twin, "__twin_source__", None):
            return text
        try:
            if self.is_builtin and self.twin.__name__ == "<lambda>":
                body = _lambda_bodies(self.twin.__module__)[self.twin.__code__.co_firstlineno]
                return with_defaults(body, self.signature)
            text = textwrap.dedent(inspect.getsource(self.twin))
        except (OSError, TypeError):
            return f"# no source for {self.twin!r}"
        if not self.is_builtin:
            return text
        settings = inspect.getclosurevars(self.twin).nonlocals  # of a function that makes several twins
        known = "".join(f"{name} = {value!r}\n" for name, value in settings.items() if isinstance(value, str))
        return known + text[f"\n{text}".index("\ndef ") :]

    @property
    def is_builtin(self) -> bool:
        return getattr(self.twin, "__module__", "").startswith(families.__name__)

    def example_line(self, api: str | None = None) -> str:
        """A small valid call. Without an example of its own, each required argument is a 2×4 tensor."""
        parameters = self.signature.parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        arguments = self.example or ", ".join('Tensor([2, 4],"float32")' for _ in required)
        return f"{api or self.names[0]}({arguments}, )"


def with_defaults(call: str, signature: inspect.Signature) -> str:
    """The source of a twin that is shown without its parameters."""
    defaults = [f"{p.name}={p.default!r}" for p in signature.parameters.values() if p.default is not p.empty]
    return f"{call}\n# Paddle's defaults: {', '.join(defaults)}" if defaults else call


@cache
def _lambda_bodies(module: str) -> dict[int, str]:
    """By line, the body of each lambda that is a call's second argument, as a row's twin is."""
    nodes = ast.walk(ast.parse(inspect.getsource(sys.modules[module])))
    seconds = (x for node in nodes if isinstance(node, ast.Call) for x in node.args[1:2])
    return {x.lineno: ast.unparse(x.body) for x in seconds if isinstance(x, ast.Lambda)}

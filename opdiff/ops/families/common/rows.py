"""Operators that need only a name take one row. `names` are below `paddle.`, with spaces between them."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from opdiff.ops.facts import Formula
from opdiff.ops.late import Tensor, torch
from opdiff.ops.table import twin


def row(names: str, call: Callable[..., Any], source: str, **data: Any) -> None:
    """Register a generated twin. `source` is what a result shows in place of its code."""
    call.__twin_source__ = source  # type: ignore[attr-defined]
    twin(*(f"paddle.{name}" for name in names.split()), **data)(call)


def unary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """An elementwise operator of `x`. `function` is below `torch.`, and defaults to the first name."""
    function = function or names.split()[0]

    def call(x: Tensor) -> Tensor:
        return attrgetter(function)(torch)(x)

    row(names, call, f"torch.{function}(x)", elementwise=True, exact=exact, **data)


def binary(names: str, exact: Formula | None = None, function: str = "", **data: Any) -> None:
    """The same, of `x` and `y`."""
    function = function or names.split()[0]

    def call(x: Tensor, y: Tensor) -> Tensor:
        return attrgetter(function)(torch)(x, y)

    row(names, call, f"torch.{function}(x, y)", elementwise=True, exact=exact, **data)

"""Arguments as Python source. The caller spells a line's call with this, and a worker a twin's calls."""

import keyword
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from opdiff.cases.arguments import spell

Other = Callable[[Any], str]
"""Spells what has no literal: tensors, dtypes and devices."""


def literal(value: Any, other: Other = repr) -> str:
    match value:
        case np.generic():
            return literal(value.item())
        case float() if not math.isfinite(value):
            return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
        case complex():
            return f"complex({literal(value.real)}, {literal(value.imag)})"
        case str():
            return spell(value)
        case None | int() | float():
            return repr(value)
        case list() | range():
            return f"[{arguments(value, {}, other)}]"
        case tuple():
            return f"({arguments(value, {}, other)}{',' * (len(value) == 1)})"
        case dict():
            return "{" + ", ".join(f"{literal(k)}: {literal(v, other)}" for k, v in value.items()) + "}"
        case slice():
            return f"slice({arguments((value.start, value.stop, value.step), {}, other)})"
    return "..." if value is ... else other(value)


def arguments(args: Iterable[Any], kwargs: Mapping[str, Any], other: Other) -> str:
    parts = [literal(value, other) for value in args]
    for key, value in kwargs.items():
        is_name = key.isidentifier() and not keyword.iskeyword(key)
        parts.append(f"{key}={literal(value, other)}" if is_name else f"**{literal({key: value}, other)}")
    return ", ".join(parts)


def subscript(key: Any, other: Other) -> str:
    """What stands between the brackets: `1:, ::2`."""

    def part(item: Any) -> str:
        if not isinstance(item, slice):
            return literal(item, other)
        bounds = ("" if n is None else literal(n, other) for n in (item.start, item.stop, item.step))
        return ":".join(bounds).removesuffix(":")

    return ", ".join(map(part, key)) if isinstance(key, tuple) and len(key) > 1 else part(key)

"""The tensors inside what layers take and return."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from opdiff.keys import Key

Test = Callable[[Any], bool]


def mapped(value: Any, where: str, is_leaf: Test, change: Callable[[Key, Any], Any]) -> Any:
    """A copy of nested lists, tuples, dicts and dataclasses, with each leaf changed."""

    def item(subscript: object, part: Any) -> Any:
        return mapped(part, Key(where).item(subscript), is_leaf, change)

    if is_leaf(value):
        return change(Key(where), value)
    if isinstance(value, list | tuple):
        items = [item(i, part) for i, part in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        rebuilt: Any = copy.copy(value)
        for key in sorted(value, key=str):
            rebuilt[key] = item(key, value[key])
        return rebuilt
    if is_dataclass(value) and not isinstance(value, type):
        rebuilt = copy.copy(value)
        for field in fields(value):
            object.__setattr__(rebuilt, field.name, item(field.name, getattr(value, field.name)))
        return rebuilt
    return value


def leaves(value: Any, where: str, is_leaf: Test) -> dict[Key, Any]:
    found: dict[Key, Any] = {}
    mapped(value, where, is_leaf, found.setdefault)
    return found

"""The one walk over tensors in nested lists, tuples and dicts."""

import copy
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import fields, is_dataclass
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np

from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError
from opdiff.keys import Key

Place = tuple[int | str, ...]
"""The path to a leaf: an int for each position in a list, and a str for each key of a dict."""
Content = list[tuple[Place, Array | None]]


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Everything that is not a container, in order. A list of plain numbers is one leaf.

    Pairs of a name and a value, as from `named_parameters()`, count as a dict, so a place can come twice.
    """
    value = list(value) if isinstance(value, Iterator | ValuesView | ItemsView) else value
    items: Iterable[tuple[int | str, Any]]
    if isinstance(value, Mapping):
        items = ((str(key), item) for key, item in value.items())
    elif isinstance(value, Sequence) and not isinstance(value, str | bytes) and not is_numbers(value):
        items = value if all(map(_is_named, value)) else enumerate(value)
    else:
        yield place, value
        return
    for key, item in items:
        yield from leaves(item, (*place, key))


def mapped(
    value: Any, name: str, is_leaf: Callable[[Any], bool], change: Callable[[Key, Any], Any], objects: int = 0
) -> Any:
    """A copy of nested lists, tuples, dicts and dataclasses. `change` gets each leaf, and a name like `out[1]`.

    Other objects, such as a cache, are copied too, down to `objects` levels.
    """

    def item(subscript: object, part: Any, objects: int = objects) -> Any:
        return mapped(part, Key(name).item(subscript), is_leaf, change, objects)

    if is_leaf(value):
        return change(Key(name), value)
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([item(i, part) for i, part in enumerate(value)])
    if isinstance(value, dict):
        rebuilt = copy.copy(value)
        for key in value:
            rebuilt[key] = item(key, value[key])
        return rebuilt
    is_object = objects and hasattr(value, "__dict__") and not isinstance(value, ModuleType)
    if callable(value) or not (is_object or is_dataclass(value)) or (rebuilt := copy.copy(value)) is value:
        return value
    for key in vars(value) if is_object else [field.name for field in fields(value)]:
        object.__setattr__(rebuilt, key, item(key, getattr(value, key), max(objects - 1, 0)))
    return rebuilt


def named(value: Any, name: str, is_leaf: Callable[[Any], bool]) -> dict[Key, Any]:
    """The leaves that `mapped` would change."""
    found: dict[Key, Any] = {}
    mapped(value, name, is_leaf, found.setdefault)
    return found


def is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple | range):
        return all(map(is_numbers, value))
    return isinstance(value, Number | np.generic)


def _is_named(item: Any) -> bool:
    return isinstance(item, tuple) and [isinstance(part, str) for part in item] == [True, False]


def as_array(leaf: Any) -> Array | None:
    """None stays None, and a sparse tensor becomes dense."""
    if leaf is None:
        return None
    is_sparse = getattr(leaf, "is_sparse", False)  # a method in Paddle; in torch, only for one of its layouts
    if is_sparse() if callable(is_sparse) else "sparse" in str(getattr(leaf, "layout", "")):
        leaf = leaf.to_dense()
    try:
        return to_numpy(leaf)
    except (ValueError, TypeError, RuntimeError) as error:
        raise OpdiffError(f"can't read a {type(leaf).__name__} as an array: {error}") from None

"""The one walk over tensors in nested lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from numbers import Number
from typing import Any

import numpy as np

from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError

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

"""The keys that a probe gives to `x[key]` and `x[key] = value`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.search.probe.variation import Trust, Variation

_SHAPE = (2, 2, 3)  # an index that goes to the wrong one of the first two axes is still in range
_POSITIONS = np.array([1, 0])
_COMMON: tuple[Any, ...] = (None, slice(None), 1, ..., _POSITIONS)
_RARER: tuple[Any, ...] = (
    -1, slice(1, None, 2), slice(None, None, -1), slice(1, 1), [1, -2], True,
    np.array(1), np.array([[1], [0]]), np.array([True, False]),
)  # fmt: skip


def key_variations(case: Case) -> Iterator[Variation]:
    """Every key of up to two items, and of three common ones, that numpy accepts."""
    if not case.api.endswith(("__getitem__", "__setitem__")) or len(case.args) < 2 or not case.tensors:
        return
    items = _COMMON + _RARER
    for key in (*zip(items), *itertools.product(items, repeat=2), *itertools.product(_COMMON, repeat=3)):
        try:
            selected = np.empty(_SHAPE)[key].shape
        except IndexError:
            continue
        yield Variation("keys", partial(_keyed, key, selected), Trust.LIKELY)
        if len(case.args) > 2 and len(key) < 3:
            yield Variation("keys", partial(_keyed, key, ()), Trust.LIKELY)


def _keyed(key: tuple[Any, ...], value: tuple[int, ...], case: Case) -> Case:
    dtype = case.tensors[0].dtype
    items = tuple(TensorSpec.of(item) if isinstance(item, np.ndarray) else item for item in key)
    args = TensorSpec(_SHAPE, dtype), items if len(items) > 1 else items[0], TensorSpec(value, dtype)
    return replace(case, args=args[: len(case.args)])

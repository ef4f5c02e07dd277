"""Calls with long sums. They add up one value that no float holds exactly, so rounding errors don't cancel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.ops.binding import bind
from opdiff.search.probe import forms
from opdiff.search.probe.variation import Variation, guess
from opdiff.shrink import editing
from opdiff.shrink.editing import (
    tensors,
    with_shapes,
    with_values,
)
from opdiff.shrink.validity import Unsuitable, free_inputs, is_elementwise, redrawn

DTYPES = ("float32", "float16", "bfloat16")
SHORTEST = 4096  # twice the count at which float16 stops counting
_LONG, _LONGEST = 20_000, 2_000_000
_MOST_ELEMENTS = 200_000
_TENTH = 0.1


def long_axis(n: int) -> Variation:
    """The axes of this size grow."""

    def apply(case: Case) -> Case:
        for length in (_LONG, SHORTEST):
            if _elements(longer := forms.with_size(n, length, case)) <= _MOST_ELEMENTS:
                return _constant(longer)
        raise Unsuitable

    return guess("long reductions", apply)


def longest_axis(n: int) -> Variation:
    """As long as float32 needs to drift. To stay quick, the other axes shrink and there is no backward."""

    def apply(case: Case) -> Case:
        sizes = dict.fromkeys(forms.sizes_of(case), 1) | {n: _LONGEST}
        if _elements(longer := redrawn(editing.resized(case, sizes))) > 2.5 * _LONGEST:
            raise Unsuitable
        return replace(forms.with_gradients((), _constant(longer)), upstream=None)

    return guess("millions of elements", apply)


def long_broadcasts(case: Case) -> Iterator[Variation]:
    """Backward sums over the axes that forward repeats an input along."""
    specs = tensors(case)
    if is_elementwise(bind(case)) and len(specs) > 1:
        for name in (name for name, x in specs.items() if dtypes.is_inexact(x.dtype)):
            for own, others in (((1,), (_LONG,)), ((2,), (_LONG, 2))):
                yield guess("long broadcasts", _broadcast, name, own, others)
    for name, value in editing.arguments(case).items() if specs else ():
        if re.search("shape|repeat", name) and isinstance(value, int | list | tuple):
            counts = [value] if isinstance(value, int) else value
            for i in range(len(counts)):
                longer = _LONG if isinstance(value, int) else [*counts[:i], _LONG, *counts[i + 1 :]]
                yield guess("long broadcasts", _repeated, name, longer)


def _broadcast(name: str, own: tuple[int, ...], others: tuple[int, ...], case: Case) -> Case:
    shapes = dict.fromkeys(tensors(case), others) | {name: own}
    return _constant(redrawn(with_shapes(case, shapes)))


def _repeated(name: str, counts: object, case: Case) -> Case:
    return replace(editing.with_arguments(case, {name: counts}), upstream=(_TENTH,))


def _elements(case: Case) -> int:
    return sum(x.size for x in case.tensors)


def _constant(case: Case) -> Case:
    """Each long input gets another multiple, since the difference of two equal ones is nothing to add up."""
    free = {name: x for name, x in tensors(case).items() if name in free_inputs(case)}
    long = [name for name, x in free.items() if x.size >= SHORTEST and dtypes.is_inexact(x.dtype)]
    values = {name: np.array([_TENTH * (1 + 2 * i)]) for i, name in enumerate(long)}
    return replace(with_values(case, values), upstream=(_TENTH,))

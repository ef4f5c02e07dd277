"""Calls with long sums. They add up one value that no float holds exactly, so rounding errors don't cancel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.ops.binding import bind
from opdiff.search.probe import forms
from opdiff.search.probe.values import free_inputs
from opdiff.search.probe.variation import Trust, Variation, redrawn
from opdiff.shrink import editing
from opdiff.shrink.editing import reshaped, tensors, with_tensors
from opdiff.shrink.validity import Unsuitable, is_elementwise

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

    return Variation("long reductions", apply, Trust.GUESS)


def longest_axis(n: int) -> Variation:
    """As long as float32 needs to drift. To stay quick, the other axes shrink and there is no backward."""

    def apply(case: Case) -> Case:
        sizes = dict.fromkeys(forms.sizes_of(case), 1) | {n: _LONGEST}
        if _elements(longer := redrawn(editing.resized(case, sizes))) > 2.5 * _LONGEST:
            raise Unsuitable
        return replace(forms.with_gradients((), _constant(longer)), upstream=None)

    return Variation("millions of elements", apply, Trust.GUESS)


def long_broadcasts(case: Case) -> Iterator[Variation]:
    """Backward sums over the axes that forward repeats an input along."""
    specs = tensors(case)
    if is_elementwise(bind(case)) and len(specs) > 1:
        for name in (name for name, x in specs.items() if dtypes.is_inexact(x.dtype)):
            for own, others in (((1,), (_LONG,)), ((2,), (_LONG, 2))):
                yield Variation("long broadcasts", partial(_broadcast, name, own, others), Trust.GUESS)
    for name, value in editing.arguments(case).items() if specs else ():
        if re.search("shape|repeat", name) and isinstance(value, int | list | tuple):
            counts = [value] if isinstance(value, int) else value
            for i in range(len(counts)):
                longer = _LONG if isinstance(value, int) else [*counts[:i], _LONG, *counts[i + 1 :]]
                yield Variation("long broadcasts", partial(_repeated, name, longer), Trust.GUESS)


def _broadcast(name: str, own: tuple[int, ...], others: tuple[int, ...], case: Case) -> Case:
    specs = {key: reshaped(x, own if key == name else others) for key, x in tensors(case).items()}
    return _constant(redrawn(with_tensors(case, specs)))


def _repeated(name: str, counts: object, case: Case) -> Case:
    return replace(editing.with_arguments(case, {name: counts}), upstream=(_TENTH,))


def _elements(case: Case) -> int:
    return sum(x.size for x in case.tensors)


def _constant(case: Case) -> Case:
    """Each long input gets another multiple, since the difference of two equal ones is nothing to add up."""
    free = free_inputs(case)
    long = {
        k: x
        for k, x in tensors(case).items()
        if k in free and x.size >= SHORTEST and dtypes.is_inexact(x.dtype)
    }
    filled = {
        name: replace(x, values=dtypes.cast(np.array([_TENTH * (1 + 2 * i)]), x.dtype))
        for i, (name, x) in enumerate(long.items())
    }
    return replace(with_tensors(case, filled), upstream=(_TENTH,))

"""One result on both sides, with the inputs that line up with it. Tables and plots are made from this."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from opdiff.comparison.measure import BLOCK, differing_bits, distance, pick, same_bits
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import Key


@dataclass(frozen=True, eq=False)
class View:
    where: Key
    names: tuple[str, str]
    results: tuple[Array | None, Array | None]
    mask: Array | None = None
    """True at the elements that the judge found to differ."""
    truth: Array | None = None
    beside: dict[str, Array] = field(default_factory=dict)
    """The inputs, and for a gradient the output and the upstream gradient, in the result's shape."""
    origin: tuple[int, ...] = ()
    """The leading indices that `sliced` has fixed."""

    @property
    def shape(self) -> tuple[int, ...]:
        return next((result.shape for result in self.results if result is not None), ())

    @property
    def pair(self) -> tuple[Array, Array] | None:
        """Both results, if they can be compared element by element."""
        a, b = self.results
        return None if a is None or b is None or a.shape != b.shape else (a, b)

    @property
    def lines_up(self) -> bool:
        """False if both sides have the result, but in different shapes."""
        return len({result.shape for result in self.results if result is not None}) < 2

    @property
    def label(self) -> str:
        return f"{self.where}[{', '.join(map(str, self.origin))}]" if self.origin else self.where

    @property
    def is_matrix(self) -> bool:
        return sum(n > 1 for n in self.shape) > 1

    @property
    def extent(self) -> str:
        """How many elements are suspects."""
        count, size = self.suspects.size, math.prod(self.shape)
        return "the only element" if count == size == 1 else f"{count:,} of {size:,} elements"

    @cached_property
    def suspects(self) -> Array:
        """The flat positions of the differing elements; if the judge found none, of those with other bits."""
        if self.mask is not None:
            return np.flatnonzero(self.mask)
        batches = differing_bits(*self.pair) if self.pair else ()
        return np.concatenate([np.empty(0, np.intp), *(at[~same_bits(a, b)] for at, a, b in batches)])

    def worst(self, most: int) -> Array:
        """The flat positions of the suspects with the largest differences, in order; or else the first ones."""
        if not (self.pair and self.suspects.size):
            return np.arange(min(most, math.prod(self.shape)))
        best = self.suspects[:0]
        for start in range(0, self.suspects.size, BLOCK):
            at = np.concatenate([best, self.suspects[start : start + BLOCK]])
            best = at[_largest(distance(*(pick(result, at) for result in self.pair)), most)]
        return best

    def sliced(self, index: int | Sequence[int]) -> View:
        """The part at these leading indices."""
        if not (index := [index] if isinstance(index, int) else index):
            return self
        results = [result for result in self.results if result is not None]
        for shape in (result.shape for result in results):
            if len(index) > len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=False)):
                raise OpdiffError(f"{self.where} has the shape {list(shape)}, and no part at {list(index)}")

        key: Any = (*index, ...)  # with the ellipsis, a single element is still an array

        def part(array: Array | None) -> Any:
            return None if array is None else array[key]

        return replace(
            self,
            results=(part(self.results[0]), part(self.results[1])),
            mask=part(self.mask),
            truth=part(self.truth),
            beside={name: part(array) for name, array in self.beside.items()},
            origin=(*self.origin, *index),
        )


def _largest(values: Array, most: int) -> Array:
    """Where the largest values are; of equals, the first."""
    if values.size <= most:
        return np.arange(values.size)
    bar = np.partition(values, -most)[-most]
    above = np.flatnonzero(values > bar)
    return np.union1d(above, np.flatnonzero(values == bar)[: most - above.size])

"""Recipes and helpers for arguments that are sizes, axes or positions.

A line may be invalid, and must then reach the frameworks to be refused. So nothing here raises.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.cases.arguments import TensorSpec
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints, listed
from opdiff.ops.facts import Formula, evaluate
from opdiff.ops.inputs import Draw, Index, Within
from opdiff.ops.late import Ints, Tensor, torch

Given = list[int | None]

small_size = Within(2, 4)
any_axis = Index(lambda x: np.ndim(x))


def given(argument: Any) -> Given:
    """The numbers in an argument of `Draw.specs`, with None for each that is yet to be drawn."""
    numbers: Given = []
    for item in listed(argument):
        if not isinstance(item, TensorSpec):
            numbers.append(item)
        elif item.values is None:
            numbers += [None] * item.size
        else:
            numbers += np.resize(item.values, item.size).tolist()
    return numbers


@dataclass(frozen=True)
class Numbers:
    """A list of ints, spread over one tensor or several, whose entries must fit each other.

    `complete` is a formula that returns the whole list. It may also name `known`, the list so far.
    """

    parameter: str
    complete: Formula

    def __call__(self, draw: Draw) -> Array:
        argument = draw.specs[self.parameter]
        start = len(given(argument[: draw.path[0]])) if draw.path else 0
        whole = evaluate(self.complete, draw.args, known=given(argument))
        return np.resize(whole[start : start + draw.size] or [1], draw.shape)


def filled(known: Given, numbers: Sequence[int]) -> list[int]:
    rest = iter(numbers)
    return [next(rest) if n is None else n for n in known]


def factors(total: int, known: Given) -> list[int]:
    """Complete a shape of `total` elements, giving the remaining prime factors to the unknown lengths."""
    left = total // max(math.prod(n for n in known if n and n > 0), 1)
    shares = [1] * (known.count(None) + (-1 in known))
    if not left:
        return filled(known, [0] * len(shares))
    prime = 2
    while left > 1:
        while left % prime:
            prime += 1
        shares[shares.index(min(shares))] *= prime
        left //= prime
    return filled(known, shares)


def extent(x: Any, axis: Any) -> int:
    """The length of an array along an axis; 1 if it has no such axis."""
    shape, axis = getattr(x, "shape", ()), int(next(iter(np.ravel(axis)), 0) or 0)
    return shape[axis] if -len(shape) <= axis < len(shape) else 1


def digits(draw: Draw, bound: int, earlier: int = 1) -> Array:
    """One coordinate of points that are all distinct, as far as there is room.

    Point k is k written in mixed radix; `earlier` is the product of the earlier coordinates' bounds.
    """
    carry, rest = np.divmod(np.arange(draw.size), max(min(earlier, draw.size), 1))
    return draw.rng.permutation(bound := max(bound, 1))[(carry + rest) % bound].reshape(draw.shape)


def mask_of(draw: Draw, count: int) -> Array:
    """A mask that selects exactly this many elements, if it has them."""
    return (draw.rng.permutation(draw.size) < count).reshape(draw.shape)


def has_repeats(positions: Array) -> bool:
    return len(np.unique(positions)) < positions.size


def as_sizes(first: Ints, more: tuple[Any, ...] = ()) -> list[int]:
    """`f(x, [2, 3])` or, since Paddle 3.2, `f(x, 2, 3)`. A trailing `name` is not a size."""
    sizes = [first, *more] if more and not isinstance(more[0], str | None) else first
    if isinstance(sizes, list | tuple) and any(type(n) is not int and _is_several(n) for n in sizes):
        raise NoTwin("each entry of a shape must be one number")
    return as_ints(sizes)


def _is_several(size: Any) -> bool:
    return isinstance(size, list | tuple) or (torch.is_tensor(size) and size.numel() != 1)


def as_index(index: Tensor) -> Tensor:
    """Paddle takes int32 wherever torch wants int64. Any other type is for torch to refuse."""
    return index.long() if index.dtype == torch.int32 else index

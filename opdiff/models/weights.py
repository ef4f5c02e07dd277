"""Which of torch's tensors each of Paddle's parameters and buffers is, and in what layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opdiff.dtypes import Array
from opdiff.models.model import STATISTICS, Layer, Model, Models, dtype_of, joined, widened
from opdiff.sides.worker.adapter import Tensor

_NAMES = STATISTICS | {"scale": "weight", "_weight": "weight"}


class Slot(NamedTuple):
    """Where a model keeps a tensor."""

    model: Model
    path: str
    name: str

    @property
    def tensor(self) -> Tensor:
        return self.model.own(self.path)[self.name]

    @property
    def is_buffer(self) -> bool:
        return self.name in self.model.layers[self.path]._buffers

    def __str__(self) -> str:
        return joined(self.path, self.name)


@dataclass(frozen=True)
class Weight:
    """One of Paddle's tensors. Its values are always handled in Paddle's layout."""

    layer: str
    """The paired layer that it belongs to."""
    slots: tuple[Slot, Slot]
    shape: tuple[int, ...]
    transposed: bool = False
    third: int | None = None
    """Which part it is of torch's packed projections."""
    has_linear: bool = False
    """Whether one of its layers is a `Linear`."""

    @property
    def is_square(self) -> bool:
        return len(self.shape) == 2 and self.shape[0] == self.shape[1] > 1

    def name_in(self, path: str) -> str:
        name = joined(self.slots[0].path, STATISTICS.get(self.slots[0].name, self.slots[0].name))
        return name.removeprefix(f"{path}.")

    def taken_from(self, side: int, array: Array) -> Array:
        """This weight's part of the side's array."""
        if side == 0:
            return array
        part = array if self.third is None else np.split(array, 3)[self.third]
        return (part.T if self.transposed else part).reshape(self.shape)

    def value(self, side: int = 1) -> Array:
        return self.taken_from(side, self.slots[side].model.array(self.slots[side].tensor))


def tensors(side: int, values: Mapping[Weight, Array], wide: bool = False) -> dict[int, Tensor]:
    """New tensors with these values, by the id of those that they stand in for."""
    parts = defaultdict(list)
    for weight, value in values.items():
        parts[id(weight.slots[side].tensor)].append((weight, value))
    made = {}
    for key, ((weight, whole), *_) in parts.items():
        model, old = weight.slots[side].model, weight.slots[side].tensor
        if side == 1:
            whole = whole.T if weight.transposed else whole
        if side == 1 and weight.third is not None:
            whole = model.array(old).astype(whole.dtype)
            for part, value in parts[key]:
                part.taken_from(1, whole)[...] = value
        dtype = widened(dtype_of(old), "float64" if wide else None)
        made[key] = model.leaf(whole.reshape(tuple(old.shape)), dtype, model.is_tracked(old))
    return made


def link(models: Models, pairs: Mapping[str, str]) -> list[Weight]:
    found = []
    for ours, theirs in pairs.items():
        is_attention = models[1].kind(theirs) == "attention"
        for here, there, third in (_projections if is_attention else _namesakes)(models, ours, theirs):
            slots = Slot(models[0], *here), Slot(models[1], *there)
            if all(
                slot.path in slot.model.layers and slot.name in slot.model.own(slot.path) for slot in slots
            ):
                found += _fitted(ours, slots, third)
    return found


def unlinked(model: Model, side: int, weights: Iterable[Weight]) -> list[Slot]:
    known = {id(weight.slots[side].tensor) for weight in weights}
    slots = [Slot(model, path, name) for path in reversed(model.layers) for name in model.own(path)]
    return sorted({id(slot.tensor): slot for slot in slots if id(slot.tensor) not in known}.values(), key=str)


Candidates = Iterator[tuple[tuple[str, str], tuple[str, str], int | None]]
"""Paddle's path and name, torch's, and the part of packed projections."""


def _namesakes(models: Models, ours: str, theirs: str) -> Candidates:
    """By name; and the rest by order, if as many are left on both sides."""
    left, others = [], list(models[1].own(theirs))
    for name in models[0].own(ours):
        if other := next((n for n in (name, _NAMES.get(name)) if n in others), None):
            others.remove(other)
            yield (ours, name), (theirs, other), None
        else:
            left.append(name)
    if len(left) == len(others):
        yield from (((ours, a), (theirs, b), None) for a, b in zip(left, others, strict=True))


def _projections(models: Models, ours: str, theirs: str) -> Candidates:
    if joined(ours, "q_proj") not in models[0].layers:
        yield from _namesakes(models, ours, theirs)
    for third, letter in enumerate("qkv"):
        path = joined(ours, f"{letter}_proj")
        yield (path, "weight"), (theirs, "in_proj_weight"), third
        yield (path, "weight"), (theirs, f"{letter}_proj_weight"), None
        yield (path, "bias"), (theirs, "in_proj_bias"), third
    for name in ("weight", "bias"):
        yield (joined(ours, "out_proj"), name), (joined(theirs, "out_proj"), name), None


def _fitted(layer: str, slots: tuple[Slot, Slot], third: int | None) -> list[Weight]:
    """Nothing if the shapes rule it out. A square matrix is transposed only between two `Linear` layers."""
    ours, theirs = (tuple(slot.tensor.shape) for slot in slots)
    if third is not None:
        theirs = (theirs[0] // 3, *theirs[1:])
    kinds = [_class_names(slot.model.layers[slot.path]) for slot in slots]
    linear = "Linear" in kinds[0], not kinds[1].isdisjoint(("Linear", "MultiheadAttention", "_ConvNd"))
    theirs = theirs[:2] if linear[0] and set(theirs[2:]) == {1} else theirs  # a pointwise convolution's
    if len(ours) == 2 and ours == theirs[::-1]:
        return [Weight(layer, slots, ours, all(linear) or ours != theirs, third, any(linear))]
    fits = [n for n in ours if n != 1] == [n for n in theirs if n != 1]
    return [Weight(layer, slots, ours, False, third)] if fits else []


def _class_names(layer: Layer) -> set[str]:
    """Of the built-in classes that it derives from."""
    return {
        c.__name__ for c in type(layer).__mro__ if c.__module__.startswith(("paddle.nn.layer.", "torch.nn."))
    }

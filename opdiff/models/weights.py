"""Which of torch's tensors each of Paddle's parameters and buffers is, and in what layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opdiff.dtypes import Array
from opdiff.models.model import STATISTICS, Layer, Model, dtype_of, joined
from opdiff.models.pairing import Models, kind
from opdiff.sides.worker.adapter import Tensor

_NAMES = STATISTICS | {"scale": "weight", "_weight": "weight"}


class Holder(NamedTuple):
    """Where a layer keeps a tensor."""

    path: str
    name: str

    def tensor(self, model: Model) -> Tensor:
        return model.own(self.path)[self.name]

    def __str__(self) -> str:
        return joined(self.path, self.name)


@dataclass(frozen=True)
class Weight:
    """One of Paddle's tensors. Its values are always handled in Paddle's layout."""

    layer: str
    """The paired layer that it belongs to."""
    slots: tuple[Holder, Holder]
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

    def value(self, models: Models, side: int = 1) -> Array:
        return self.taken_from(side, models[side].array(self.slots[side].tensor(models[side])))


def tensors(model: Model, side: int, values: Mapping[Weight, Array], wide: bool = False) -> dict[int, Tensor]:
    """New tensors with these values, by the id of those that they stand in for."""
    parts = defaultdict(list)
    for weight, value in values.items():
        parts[id(weight.slots[side].tensor(model))].append((weight, value))
    made = {}
    for key, ((weight, whole), *_) in parts.items():
        old = weight.slots[side].tensor(model)
        if side == 1:
            whole = whole.T if weight.transposed else whole
        if side == 1 and weight.third is not None:
            whole = model.array(old).astype(whole.dtype)
            for part, value in parts[key]:
                part.taken_from(1, whole)[...] = value
        dtype = dtype_of(old)
        dtype = "float64" if wide and "float" in dtype else dtype
        made[key] = model.leaf(whole.reshape(tuple(old.shape)), dtype, model.is_tracked(old))
    return made


def link(models: Models, pairs: Mapping[str, str]) -> list[Weight]:
    found = []
    for ours, theirs in pairs.items():
        is_attention = kind(models[1], theirs) == "attention"
        for slots, third in (_projections if is_attention else _namesakes)(models, ours, theirs):
            if all(
                slot.path in m.layers and slot.name in m.own(slot.path)
                for slot, m in zip(slots, models, strict=True)
            ):
                found += _fitted(models, ours, slots, third)
    return found


def unlinked(model: Model, side: int, weights: Iterable[Weight]) -> list[Holder]:
    known = {id(weight.slots[side].tensor(model)) for weight in weights}
    slots = {
        id(x): Holder(path, name) for path in reversed(model.layers) for name, x in model.own(path).items()
    }
    return sorted(slot for key, slot in slots.items() if key not in known)


Candidates = Iterator[tuple[tuple[Holder, Holder], int | None]]


def _namesakes(models: Models, ours: str, theirs: str) -> Candidates:
    """By name; and the rest by order, if as many are left on both sides."""
    left, others = [], list(models[1].own(theirs))
    for name in models[0].own(ours):
        if other := next((n for n in (name, _NAMES.get(name)) if n in others), None):
            others.remove(other)
            yield (Holder(ours, name), Holder(theirs, other)), None
        else:
            left.append(name)
    if len(left) == len(others):
        yield from (((Holder(ours, a), Holder(theirs, b)), None) for a, b in zip(left, others, strict=True))


def _projections(models: Models, ours: str, theirs: str) -> Candidates:
    if joined(ours, "q_proj") not in models[0].layers:
        yield from _namesakes(models, ours, theirs)
    for third, letter in enumerate("qkv"):
        path = joined(ours, f"{letter}_proj")
        yield (Holder(path, "weight"), Holder(theirs, "in_proj_weight")), third
        yield (Holder(path, "weight"), Holder(theirs, f"{letter}_proj_weight")), None
        yield (Holder(path, "bias"), Holder(theirs, "in_proj_bias")), third
    for name in ("weight", "bias"):
        yield (Holder(joined(ours, "out_proj"), name), Holder(joined(theirs, "out_proj"), name)), None


def _fitted(models: Models, layer: str, slots: tuple[Holder, Holder], third: int | None) -> list[Weight]:
    """Nothing if the shapes rule it out. A square matrix is transposed only between two `Linear` layers."""
    ours, theirs = (tuple(slot.tensor(model).shape) for slot, model in zip(slots, models, strict=True))
    if third is not None:
        theirs = (theirs[0] // 3, *theirs[1:])
    kinds = [_class_names(model.layers[slot.path]) for slot, model in zip(slots, models, strict=True)]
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

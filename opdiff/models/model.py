"""A user's model, in either framework, and how to run it without leaving a mark on it."""

from __future__ import annotations

import copy
import inspect
import math
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.recording import nests
from opdiff.recording.findings import LOSS
from opdiff.sides.messages import Packed
from opdiff.sides.worker.adapter import Adapter, Function, Tensor

Layer = Any
STATISTICS = {"_mean": "running_mean", "_variance": "running_var"}  # Paddle keeps these among the parameters
_SPELLINGS = {
    "multiheadattention": "attention", "simplernn": "rnn", "simplernncell": "rnncell", "layerlist": "modulelist",
    "layerdict": "moduledict", "swish": "silu", "syncbatchnorm": "batchnorm",
}  # fmt: skip
_PLAIN = {bool, int, float, str, tuple, type(None)}
_OF_THE_FRAMEWORK = {
    "_parameters", "_flat_weight", "_helper", "_op_recorder", "_loaddict_holder", "_original_funcs",
}  # fmt: skip


@dataclass(frozen=True)
class LayerArguments:
    """What a layer is called with, by the names in its `forward`. The first `positional` are passed so."""

    named: dict[str, Any]
    positional: int

    def mapped(self, is_leaf: nests.Test, change: Callable[[Key, Any], Any]) -> LayerArguments:
        named = {name: nests.mapped(value, name, is_leaf, change) for name, value in self.named.items()}
        return LayerArguments(named, self.positional)

    def leaves(self, is_leaf: nests.Test) -> dict[Key, Any]:
        found: dict[Key, Any] = {}
        self.mapped(is_leaf, found.setdefault)
        return found

    def passed_to(self, function: Function) -> Any:
        items = list(self.named.items())
        return function(*(value for _, value in items[: self.positional]), **dict(items[self.positional :]))


class Model(Adapter):
    """An adapter on the model's own device. Unlike a worker's, it changes no setting of the framework."""

    root: Layer
    loss: Layer | None
    dropouts: set[int]
    """Collects how many elements each dropout would drop together."""
    has_dropout = False
    """Whether a run has met dropout in training."""
    autocasts: frozenset[str] = frozenset()
    """The dtypes that autocast was asked for."""

    @abstractmethod
    def children(self, layer: Layer) -> dict[str, Layer]: ...

    @abstractmethod
    def saved_buffers(self, layer: Layer) -> Iterable[str]:
        """The names of those in the layer's state dict."""

    @abstractmethod
    def version(self, tensor: Tensor) -> int:
        """A number that rises when the tensor is written to."""

    @abstractmethod
    def cast(self, tensor: Tensor, dtype: str) -> Tensor: ...

    @abstractmethod
    def default_dtype(self, dtype: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def steady(self) -> AbstractContextManager[None]:
        """Have dropout drop nothing, autocast off, gradients on, and the random state put back afterwards."""

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """By path. A layer that has several paths is under its first."""
        found: dict[int, tuple[str, Layer]] = {}

        def add(path: str, layer: Layer) -> None:
            if id(layer) not in found:
                found[id(layer)] = path, layer
                for name, child in self.children(layer).items():
                    add(joined(path, name), child)

        add("", self.root)
        if self.loss is not None:
            add(LOSS, self.loss)
        return dict(found.values())

    def below(self, path: str) -> list[str]:
        """The path, and those inside it."""
        return self._below[path]

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {path: [] for path in self.layers}
        for path in self.layers:
            names = path.split(".") if path else []
            for depth in range(path.startswith(LOSS), len(names) + 1):
                found[".".join(names[:depth])].append(path)
        return found

    def own(self, path: str) -> dict[str, Tensor]:
        """The layer's parameters and saved buffers, without those of its sublayers."""
        layer = self.layers[path]
        tensors = {**layer._parameters, **{name: layer._buffers[name] for name in self.saved_buffers(layer)}}
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def floats(self) -> Counter[str]:
        """How many elements of its weights have each floating dtype."""
        counts: Counter[str] = Counter()
        for tensor in (x for path in self.layers for x in self.own(path).values() if x.is_floating_point()):
            counts[dtype_of(tensor)] += math.prod(tensor.shape)
        return counts

    def kind(self, path: str) -> str:
        """A built-in layer's class, spelt alike in both frameworks; empty for the user's own classes."""
        own, home = type(self.layers[path]), f"{self.side.framework}.nn."
        if not own.forward.__module__.startswith(home):
            return ""
        name = next(c.__name__ for c in own.__mro__ if c.__module__.startswith(home))
        name = re.sub(r"[123]d", "", name.lower())
        return _SPELLINGS.get(name, name)

    def arguments(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LayerArguments:
        positional, order = _parameters(type(layer).forward)
        names = [*positional, *(f"arg{i}" for i in range(len(positional), len(args)))]
        keywords = {name: kwargs[name] for name in (*order, *sorted(kwargs)) if name in kwargs}
        return LayerArguments(dict(zip(names, args, strict=False)) | keywords, len(args))

    def holds_values(self, tensor: Tensor) -> bool:
        return True

    def kept(self, x: Tensor, rate: Any, training: bool = True, axes: Iterable[int] | None = None) -> Tensor:
        """What dropout makes of the elements that it keeps. It draws along `axes`, or else along all."""
        if not (training and rate):
            return x
        self.has_dropout = True
        drawn = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
        self.dropouts.add(math.prod(n for axis, n in enumerate(x.shape) if axis not in drawn))
        return x * (0.0 if rate >= 1 else 1 / (1 - float(rate)))

    def array(self, tensor: Tensor) -> Array:
        """It may share the tensor's memory."""
        packed = self.packed(self.dense(tensor))
        return packed.unpack() if packed else np.empty(0, np.float32)

    def leaf(self, array: Array, dtype: Any, tracked: bool = False) -> Tensor:
        tensor = self.tensor(Packed.of(np.asarray(dtypes.cast(array, dtype), order="C")))
        if tracked:
            self.track(tensor)
        return tensor

    @contextmanager
    def lent(
        self, paths: Iterable[str], given: Mapping[int, Tensor] | None = None, dtype: str | None = None
    ) -> Iterator[dict[int, Tensor]]:
        """Give these layers new tensors, and afterwards put all their attributes back as they were.

        Yields the new tensors by the id of the old. Those that aren't `given` keep their values.
        With `dtype`, that is the default one, and narrower floats are widened to it.
        """
        new = dict(given or {})
        before = [(layer, dict(vars(layer))) for layer in map(self.layers.__getitem__, paths)]

        def renewed(value: Any, is_constant: bool = False) -> Any:
            if not (self.is_tensor(value) and self.holds_values(value)):
                return value
            if id(value) not in new:
                tensor = value.detach() if is_constant else value.detach().clone()
                wide = widened(dtype_of(tensor), dtype)
                new[id(value)] = tensor if wide == dtype_of(tensor) else self.cast(tensor, wide)
                if self.is_tracked(value):
                    self.track(new[id(value)])
            return new[id(value)]

        try:
            for layer, attributes in before:
                names = vars(layer)
                names["_parameters"] = {
                    k: renewed(x, k not in STATISTICS) for k, x in layer._parameters.items()
                }
                for name, value in attributes.items():
                    if type(value) in _PLAIN or name in _OF_THE_FRAMEWORK or "_hook" in name:
                        continue
                    if isinstance(value, dict):
                        names[name] = copy.copy(value)
                        names[name].update({key: renewed(item) for key, item in value.items()})
                    else:
                        names[name] = [*map(renewed, value)] if type(value) is list else renewed(value)
                if dtype and str(names.get("_dtype")).endswith("float16"):  # Paddle's layers cast to this
                    names["_dtype"] = dtype
            with self.default_dtype(dtype) if dtype else nullcontext():
                yield new
        finally:
            for layer, attributes in before:
                vars(layer).clear()
                vars(layer).update(attributes)


Models = tuple[Model, Model]
"""Paddle's, which is side 0 or ours, and torch's, which is side 1 or theirs."""


@contextmanager
def patched(owner: Any, **values: Any) -> Iterator[None]:
    """Set attributes of a module or a layer for a while."""
    names = vars(owner)
    before = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values:
            names.pop(name, None)
        names.update(before)


def described(error: Exception) -> str:
    """In one line, without the hint and the C++ source line that Paddle adds."""
    return " ".join(f"{type(error).__name__}: {error}".partition("[Hint:")[0].split())[:500]


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def widened(dtype: str, least: str | None) -> str:
    """`least` in place of a narrower float."""
    return least if least and dtype in dtypes.FLOATS and dtypes.eps(dtype) > dtypes.eps(least) else dtype


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def is_within(path: str, outer: str) -> bool:
    return f"{path}.".startswith(f"{outer}.") if outer else not path.startswith(LOSS)


@cache
def _parameters(forward: Function) -> tuple[list[str], list[str]]:
    """The names that can be given by position, and all names."""
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD], [p.name for p in parameters]

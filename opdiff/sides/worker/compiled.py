"""A compiled function and its eager self, as a pair that workers can run."""

from __future__ import annotations

import functools
import linecache
import pickle
import sys
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from opdiff.cases.case import Case, Pair
from opdiff.sides.worker.adapter import Function

_UNPICKLED = "<dynamic-code>"  # the file that cloudpickle gives a function


@dataclass(frozen=True)
class Snapshot:
    """A function as it was when it was called. Its layer's weights are arguments, so that they get gradients."""

    pickled: bytes
    """The function, its layer or None, what compiles it, and the lines of its file."""
    weights: tuple[str, ...]
    path: tuple[str, ...]
    mode: str
    """The mode of a side that compiles alike."""
    is_compiled: bool = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        function, layer, compiler, lines = pickle.loads(self.pickled)
        linecache.cache[_UNPICKLED] = 0, None, lines, _UNPICKLED  # to_static reads the source
        for weight in self.weights:
            *path, name = weight.split(".")
            owner = functools.reduce(getattr, path, layer)
            (owner._parameters if name in owner._parameters else owner._buffers)[name] = kwargs.pop(weight)
        return (compiler(function) if self.is_compiled else function)(*args, **kwargs)


def call_by_name(api: str, *args: Any, **kwargs: Any) -> Any:
    return attrgetter(api.removeprefix("torch."))(sys.modules["torch"])(*args, **kwargs)


def weights_of(layer: Any) -> dict[str, Any]:
    return dict([*layer.named_parameters(), *layer.named_buffers()]) if layer is not None else {}


def with_eager_self(function: Any, layer: Any, compiler: Function, mode: str) -> Pair:
    from opdiff.sides.shipping import import_path, packed  # a worker may lack cloudpickle

    own = layer.forward if function is layer else function
    lines = linecache.getlines(getattr(getattr(own, "__code__", None), "co_filename", ""))
    pickled = packed((function, layer, compiler, lines), "a worker")  # type: ignore[arg-type]
    snapshot = Snapshot(pickled, tuple(weights_of(layer)), import_path(), mode)
    described = Case.pair(own, own).callables
    assert described
    return replace(described, functions=(snapshot, replace(snapshot, is_compiled=False)))

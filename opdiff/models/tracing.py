"""Run a whole model forward and backward, and keep what enters and leaves each layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.keys import OUT, Key
from opdiff.models.model import LOSS, LayerArguments, Model, dtype_of, patched
from opdiff.recording import nests
from opdiff.sides.calls import Upstream
from opdiff.sides.worker.adapter import Function, Tensor


class Seen:
    """A tensor as it was when it crossed the edge of a layer, and the gradient that later came back to it."""

    def __init__(self, value: Array, tracked: bool) -> None:
        self.value, self.tracked = value, tracked
        self.gradient: Array | None = None


def is_seen(value: Any) -> bool:
    return isinstance(value, Seen)


@dataclass(eq=False)
class Visit:
    """One call of a layer. Its arguments and its result hold a `Seen` for each tensor."""

    path: str
    nth: int
    arguments: LayerArguments
    result: Any = None
    inner: list[Visit] = field(default_factory=list)
    dropouts: set[int] = field(default_factory=set)
    """For each dropout in its own code, how many elements are dropped together."""

    @cached_property
    def inputs(self) -> dict[Key, Seen]:
        return self.arguments.leaves(is_seen)

    @cached_property
    def outputs(self) -> dict[Key, Seen]:
        return nests.leaves(self.result, OUT, is_seen)

    def walk(self, stop: Callable[[Visit], bool] = lambda visit: False) -> Iterator[Visit]:
        """This call and those inside it, as they began; but none inside a call to `stop` at."""
        yield self
        for visit in self.inner:
            yield from [visit] if stop(visit) else visit.walk(stop)


Mend = Callable[[Visit, Any], Any]
"""Given a call that has just returned and its result, gives the result that the model goes on with."""


class Tracer:
    """After `run`, `tops` has the model's call, then the loss's; as far as they got, if it raised."""

    def __init__(self, model: Model, mend: Mend | None = None, spared: Container[str] = ()) -> None:
        """The weights of the layers in `spared` may go without gradients."""
        self.model, self.mend, self.spared = model, mend, spared
        self.tops: list[Visit] = []
        self.open: list[Visit] = []
        self.gradients: dict[int, Tensor] = {}
        """By the id of the model's own tensor."""
        self._is_done = False
        self._calls: Counter[str] = Counter()
        self._known: dict[tuple[int, int], tuple[Tensor, Seen]] = {}

    def run(self, inputs: Sequence[Any], seed: int, given: dict[int, Tensor] | None = None) -> Tracer:
        """`inputs` hold a `Seen` for each tensor. `given` stand in for weights."""
        model = self.model
        with model.lent(model.layers, given) as lent:
            for path, layer in model.layers.items():
                layer.__dict__["forward"] = partial(self._call, path, layer.forward)
            result = model.root(*nests.mapped(inputs, "", is_seen, lambda _, seen: tensor_for(model, seen)))
            if model.loss is not None:
                result = model.layers[LOSS](result)
            self._known.clear()
            self._is_done = True
            outputs = {
                k: y for k, y in nests.leaves(result, OUT, model.is_tensor).items() if model.is_tracked(y)
            }
            fed = [self._upstream(where, y, seed) for where, y in outputs.items()]
            if outputs:
                with suppress(Exception):  # the layer that can't go backward will be found on its own
                    model.backward(list(outputs.values()), fed)
            self.gradients = {key: x.grad for key, x in lent.items() if model.is_tracked(x)}
        return self

    def _upstream(self, where: Key, output: Tensor, seed: int) -> Tensor:
        shape, dtype = tuple(output.shape), dtype_of(output)
        is_loss = self.model.loss is not None
        return self.model.leaf(np.ones(shape) if is_loss else seeded(seed, where, shape, dtype), dtype)

    def _call(self, path: str, forward: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_done:  # a checkpoint runs its layers again in backward
            return forward(*args, **kwargs)
        model = self.model
        arguments = model.arguments(model.layers[path], args, kwargs).mapped(model.is_tensor, self._see)
        visit = Visit(path, self._calls[path], arguments)
        self._calls[path] += 1
        (self.open[-1].inner if self.open else self.tops).append(visit)
        self.open.append(visit)
        with self._without_gradients(visit), patched(model, dropouts=visit.dropouts):
            result = forward(*args, **kwargs)
        if self.mend:
            result = self.mend(visit, result)
        self.open.pop()
        visit.result = nests.mapped(result, OUT, model.is_tensor, self._see)
        return result

    def _without_gradients(self, visit: Visit) -> AbstractContextManager[None]:
        """Those of a layer's weights are a third of the work, and are spared if the graph stays whole."""
        layer = self.model.layers[visit.path]
        if not (visit.path in self.spared and any(seen.tracked for seen in visit.inputs.values())):
            return nullcontext()
        return patched(
            layer, _parameters={k: x if x is None else x.detach() for k, x in layer._parameters.items()}
        )

    def _see(self, _: Key, tensor: Tensor) -> Seen:
        model = self.model
        key = id(tensor), model.version(tensor)
        if key not in self._known:
            seen = Seen(np.array(model.array(tensor), order="C"), model.is_tracked(tensor))
            self._known[key] = tensor, seen  # holding the tensor keeps its id from being used again

            def keep(gradient: Tensor | None) -> None:
                if gradient is not None:
                    seen.gradient = np.array(model.array(gradient), order="C")

            if seen.tracked:
                tensor.register_hook(keep)
        return self._known[key][1]


def tensor_for(model: Model, seen: Seen, wide: bool = False) -> Tensor:
    dtype = dtypes.widest(seen.value.dtype) if wide else seen.value.dtype
    return model.leaf(seen.value, dtype, seen.tracked).clone()  # neither framework lets a leaf be overwritten


def seeded(seed: int, where: str, shape: tuple[int, ...], dtype: str) -> Array:
    return Upstream(seed).at(where, shape, dtype).unpack()

"""Run a model or a layer forward and backward, and keep what enters and leaves each layer inside it."""

import inspect
import itertools
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np

from opdiff import dtypes, nests
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.trial import Arrays
from opdiff.keys import OUT, Key
from opdiff.models.model import Model, error_text, patched, widened
from opdiff.models.trace import STEP, DamagedTrace, Edge, LayerCall, Trace, Values
from opdiff.recording.findings import LOSS, place
from opdiff.sides.calls import Failure, Upstream
from opdiff.sides.worker.adapter import Function, Tensor, dtype_of

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
_OBJECT_DEPTH = 3  # as for the tensors in the layers of a cache


class ModelRaises(OpdiffError):
    def __init__(self, model: Model, where: str, failure: Failure) -> None:
        super().__init__(f"the {model.side.name} model raises in {where}: {failure.message}")
        self.failure = failure


class Tracer:
    """Subclasses cut the run at some edges, by setting their `given` in `entered` and `left`."""

    needs_shares = True
    """Whether a weight's gradient is needed for each call, and not only in total."""

    def __init__(self, model: Model, dtype: str | None) -> None:
        self.model, self.dtype, self.top = model, dtype, LayerCall("")
        self.open: list[LayerCall] = []
        self.failure: Failure | None = None
        self.changed: dict[Edge, Edge] = {}
        """For some edges of an earlier run: what to go on with, in place of what that run did."""
        self._sources: list[tuple[Edge, Tensor]] = []
        self._leaves: list[tuple[LayerCall, dict[str, Tensor]]] = []
        self._known: dict[object, Values] = {}

    def entered(self, call: LayerCall) -> Any:
        """May return a result with an `Edge` for each tensor. The layer is then not run."""

    def left(self, call: LayerCall) -> None: ...

    def forward(self, path: str, arguments: Arguments) -> None:
        """`arguments` hold an `Edge` for each tensor."""
        self.model.roots = []
        model, thread, self._base_call = self.model, threading.get_ident(), self.model.base.__call__

        def call_layer(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(layer) not in model.paths or threading.get_ident() != thread:
                return self._base_call(layer, *args, **kwargs)
            return self._call(model.paths[id(layer)], (args, kwargs))

        try:
            with mock.patch.object(model.base, "__call__", call_layer), model.watching_casts():
                self._call(path, self._snapshot(arguments))
        except DamagedTrace:
            raise
        except Exception as error:
            path, self.failure = self.open[-1].path if self.open else path, self._failure(error, "forward")
            if path == LOSS and isinstance(error, TypeError):
                hint = ". It gets only the model's output: write lambda out: criterion(out, labels)"
                self.failure = replace(self.failure, message=self.failure.message + hint)
            raise ModelRaises(model, place(path), self.failure) from error

    def backward(self) -> None:
        model, roots = self.model, [(x, g) for x, g in self.model.roots if tuple(x.shape) == g.shape]
        fed = [model.leaf(g.read(), dtype_of(x), share=True) for x, g in roots]
        try:
            with model.framework.enable_grad():  # Paddle leaves them off if backward raises
                if roots:
                    model.backward([x for x, _ in roots], fed)
        except Exception as error:
            self.failure = self._failure(error, "backward")
        for edge, leaf in self._sources:
            edge.gradient = None if leaf.grad is None else model.values(leaf.grad)
        for call, leaves in self._leaves:
            graded = {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
            call.gradients = {name: model.values(g, name) for name, g in graded.items()}
        model.roots, self._sources, self._leaves, self._known = [], [], [], {}

    def _failure(self, error: Exception, phase: str) -> Failure:
        return Failure("no-kernel" if self.model.lacks_kernel(error) else "raises", phase, error_text(error))

    def _call(self, path: str, arguments: Arguments) -> Any:
        model, call, framework = self.model, LayerCall(path), self.model.framework
        if self.open:
            self.open[-1].inner.append(call)
        else:
            self.top = call
        walk = partial(_mapped_arguments, getattr(type(model.layers.get(path)), "forward", None))
        arguments, arrived = self._with_edges(partial(walk, arguments), call.inputs)
        call.arguments = self._snapshot(arguments)
        self.open.append(call)
        result, passed = self.entered(call), {}
        # A paired layer's gradients are compared even if its caller has turned them off.
        with framework.set_grad_enabled(any(x.given for x in call.inputs) or framework.is_grad_enabled()):
            for edge in (edge for edge in arrived if edge.given):
                self._sink(edge, arrived[edge].clone())  # the caller may still overwrite it
            if result is None:
                passed = {edge: self._source(edge, arrived.get(edge)) for edge in call.inputs}
                versions = {edge: model.version(x) for edge, x in passed.items()}
                result = self._run(call, *walk(arguments, _is_edge, lambda _, edge: passed[edge]))
            call.result, results = self._with_edges(partial(nests.mapped, result, OUT), call.outputs)
            self.left(call)
            for edge, x in results.items():
                self._sink(edge, x)
        if self.open.pop() is self.top:
            return None
        returned = {edge: self._source(edge, results.get(edge)) for edge in call.outputs}
        for edge, x in passed.items():
            if x is not arrived[edge] and model.version(x) != versions[edge]:  # it overwrote its input
                with suppress(Exception):  # as the frameworks refuse for some views
                    arrived[edge][...] = next((returned[out] for out, y in results.items() if y is x), x)
        return nests.mapped(call.result, OUT, _is_edge, lambda _, edge: returned[edge])

    def _run(self, call: LayerCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        model, path = self.model, call.path

        def buffers() -> dict[str, Array]:
            return {x.name: np.array(model.held(x.name)) for x in model.own[path] if x.is_buffer}

        outer = self._leaves[0][1] if self._leaves and not self.needs_shares else {}
        with model.own_leaves(path, kept=outer) as leaves, patched(model, call=call):
            self._leaves.append((call, leaves))
            if path == STEP:
                return self._call(LOSS, ([self._call("", (args, kwargs))], {}))
            if path == LOSS:
                return model.loss(*args)  # type: ignore[misc]
            before, result = buffers(), self._base_call(model.layers[path], *args, **kwargs)
        call.updates = {k: Values.of(x) for k, x in buffers().items() if x.tobytes() != before[k].tobytes()}
        return result

    def _with_edges(self, walk: Function, edges: list[Edge]) -> tuple[Any, dict[Edge, Tensor]]:
        """The nest with a new `Edge` for each distinct tensor, or for each edge of another run."""
        by_id, tensors = {}, {}

        def edge_for(name: Key, x: Any) -> Edge:
            if id(x) not in by_id and _is_edge(x):
                by_id[id(x)] = Edge(name, x.values, x.tracked, given=self.changed.get(x, x.onward))
            elif id(x) not in by_id:
                values = _copied(self.model.array(x), self._known, id(x))
                by_id[id(x)] = Edge(name, values, self.model.is_tracked(x))
                tensors[by_id[id(x)]] = x
            return by_id[id(x)]

        nest = walk(self._is_leaf, edge_for)
        edges += by_id.values()
        return nest, tensors

    def _is_leaf(self, value: Any) -> bool:
        return _is_edge(value) or self.model.holds_values(value)

    def _snapshot(self, arguments: Arguments) -> Any:
        """With copies of the objects among the arguments, which the layer may change."""

        def constant(_: Key, x: Any) -> Any:
            return x if _is_edge(x) else self.model.widened(x, self.dtype)

        return nests.mapped(arguments, "", self._is_leaf, constant, _OBJECT_DEPTH)

    def _sink(self, edge: Edge, tensor: Tensor) -> None:
        if edge.given and edge.given.gradient and self.model.is_tracked(tensor):
            self.model.roots.append((tensor, edge.given.gradient))

    def _source(self, edge: Edge, tensor: Tensor) -> Tensor:
        """The tensor that goes on from an edge. It is a new one, so that it has a gradient of its own."""
        model, known, values = self.model, self._known, edge.onward.values

        def keep(gradient: Tensor | None) -> None:  # with `self` in it, the graph could never be freed
            if gradient is not None:
                edge.gradient = _copied(model.array(gradient), known, "gradient")

        if edge.given:
            tracked = (edge.tracked or edge.given.tracked) and dtypes.is_inexact(edge.values.dtype)
            tensor = model.leaf(values.read(), widened(edge.values.dtype, self.dtype), tracked, share=tracked)
            self._sources += [(edge, tensor)] * tracked
        if model.is_tracked(tensor) and model.is_tracked(tensor := tensor.clone()) and not edge.given:
            tensor.register_hook(keep)
        known[id(tensor)] = values
        return tensor


class Replay(Tracer):
    """Runs one call of an earlier run again. The calls in `cuts` are not run, and return what they did then."""

    needs_shares = False

    def __init__(self, model: Model, dtype: str | None, call: LayerCall, cuts: Collection[LayerCall]) -> None:
        super().__init__(model, dtype)
        self.cuts = cuts
        self.edges: dict[Edge, Edge] = {}
        """The new edge for each earlier one."""
        self._earlier: dict[LayerCall, LayerCall] = {}
        self._queues: dict[str, deque[LayerCall]] = defaultdict(deque)
        for expected in call.walk(prune=cuts):
            self._queues[expected.path].append(expected)

    def entered(self, call: LayerCall) -> Any:
        if not self._queues[call.path]:
            return None
        earlier = self._earlier[call] = self._queues[call.path].popleft()
        self._match(call.inputs, earlier.inputs, is_cut=earlier in self.cuts)
        return earlier.result if earlier in self.cuts else None

    def left(self, call: LayerCall) -> None:
        if call in self._earlier:
            self._match(call.outputs, self._earlier[call].outputs, is_cut=call is self.top)

    def _match(self, edges: list[Edge], earlier: list[Edge], is_cut: bool) -> None:
        for new, old in itertools.product(edges, earlier):
            if new.name == old.name:
                self.edges[old] = new
                new.given = self.changed.get(old, old.onward) if is_cut else new.given


class _Whole(Tracer):
    """Starts backward from the loss, or else from a seeded gradient, and notes who draws random numbers."""

    def __init__(self, model: Model, dtype: str | None, seed: int) -> None:
        super().__init__(model, dtype)
        self.upstream, self.state = Upstream(seed, (1,) if model.loss else None), model.random_state()

    def entered(self, call: LayerCall) -> None:
        self._note_draws(self.open[-2:][0])

    def left(self, call: LayerCall) -> None:
        self._note_draws(call)
        for edge in (edge for edge in call.outputs if edge.tracked and call is self.top):
            seeded = self.upstream.at(edge.name, edge.values.shape, edge.values.dtype)
            edge.gradient = Values.of(seeded.unpack())
            edge.given = replace(edge)

    def _note_draws(self, call: LayerCall) -> None:
        before, self.state = self.state, self.model.random_state()
        call.is_random |= before != self.state


def run_whole(model: Model, inputs: Arguments, dtype: str | None, seed: int, weights: Arrays) -> LayerCall:
    with model.steady(), model.lent(model.layers, weights, dtype):
        (tracer := _Whole(model, dtype, seed)).forward(STEP if model.loss else "", inputs)
        tracer.backward()
    if tracer.failure:
        raise ModelRaises(model, "backward", tracer.failure)
    if not tracer.top.outputs:
        raise OpdiffError("a model and its loss must return a tensor, or lists, dicts or dataclasses of them")
    return tracer.top


def traced(model: Model, arguments: Arguments, seed: int) -> Trace:
    """A model with any 16-bit weight or input runs in float32 first, since such rounding hides most mistakes."""
    trace = model.described()
    trace.inputs = _as_edges(arguments, main := main_dtype(trace))
    tensors = [*trace.weights.values(), *nests.named(trace.inputs, "", _is_edge).values()]
    kinds = [kind for kind in (main, *(x.values.dtype for x in tensors)) if kind and kind in dtypes.FLOATS]
    half = next((kind for kind in kinds if kind.endswith("float16")), None)
    wide = widened(next(iter(kinds), "float32"), "float32")
    for name, dtype in [(wide, wide), (half, None)] if half else [(wide, None)]:
        try:
            if not model.autocasts:
                trace.runs[name] = run_whole(model, trace.inputs, dtype, seed, {})
        except ModelRaises as error:
            if trace.runs and error.failure.kind == "no-kernel":
                trace.no_kernel[name] = str(error)
            elif not dtype or model.autocasts:  # else its own code may cast to 16 bits
                raise
    trace.autocasts = sorted(model.autocasts)
    return trace


def main_dtype(trace: Trace) -> str | None:
    """The floating dtype of most of the weights' elements."""
    floats = [weight.values for weight in trace.weights.values() if weight.values.dtype in dtypes.FLOATS]
    kinds = dict.fromkeys(x.dtype for x in floats)
    return max(kinds, key=lambda kind: sum(x.size for x in floats if x.dtype == kind), default=None)


def _as_edges(arguments: Arguments, dtype: str | None) -> Any:
    """numpy's floats get `dtype`. The first array gets a gradient, and so do those that ask for one."""
    count = itertools.count()

    def edge(name: Key, value: Any) -> Edge:
        array = np.array(dtypes.to_numpy(value), order="C")
        if dtypes.name_of(array.dtype) not in dtypes.NAMES:
            raise OpdiffError(f"an input can't hold {array.dtype}; use one of {', '.join(dtypes.NAMES)}")
        if dtype and isinstance(value, np.ndarray) and array.dtype in (np.float32, np.float64):
            array = dtypes.cast(array, dtype)
        asks = getattr(value, "requires_grad", False) or not getattr(value, "stop_gradient", True)
        return Edge(name, Values.of(array), (next(count) == 0 or asks) and dtypes.is_inexact(array.dtype))

    def is_array(x: Any) -> bool:
        return isinstance(x, np.ndarray) or bool(dtypes.framework_of(x) and hasattr(x, "detach"))

    return nests.mapped(arguments, "", is_array, edge)


def _copied(array: Array, known: dict[object, Values], key: object) -> Values:
    """Or the last copy for this key, since tensors and gradients often cross several edges unchanged."""
    last = known.get(key)
    if not (last and last.dtype == dtypes.name_of(array.dtype) and np.array_equal(last.read(), array)):
        known[key] = Values.of(np.array(array, order="C"))
    return known[key]


def _is_edge(value: Any) -> bool:
    return isinstance(value, Edge)


def _mapped_arguments(forward: Function | None, arguments: Arguments, *how: Any) -> Arguments:
    """Each leaf is named after its parameter of `forward`."""
    (args, kwargs), names = arguments, _positional(forward)
    names = [*names, *(f"arg{i}" for i in range(len(names), len(args)))]
    positional = [nests.mapped(x, name, *how) for name, x in zip(names, args, strict=False)]
    return positional, {name: nests.mapped(x, name, *how) for name, x in kwargs.items()}


@cache
def _positional(forward: Function | None) -> list[str]:
    parameters = list(inspect.signature(forward).parameters.values())[1:] if forward else []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]

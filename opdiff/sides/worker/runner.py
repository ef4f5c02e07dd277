"""Run one call forward and backward, on the adapter's framework."""

import contextlib
import importlib
import operator
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from opdiff import dtypes, nests
from opdiff.cases.arguments import DType, Place, Slot, walk
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.keys import OUT, Key
from opdiff.ops.table import find
from opdiff.sides.calls import PHASES, Absent, Call, Failure, FailureKind, Upstream, filled, thinned
from opdiff.sides.messages import Packed
from opdiff.sides.worker.adapter import Adapter, Function, NotCompiled, Tensor, device_failure, one_line
from opdiff.sides.worker.memory import filled_with, limited
from opdiff.text.phrases import say

Values = dict[Key, Packed | Absent]

_NONE = Absent("none")
_FROM_DRIVER = re.compile(r"\b(CUDA|HIP|NPU|XPU) (driver |function )?error", re.IGNORECASE)
_DECLINES = re.compile(r"not differentiable|derivative for .* is not implemented|does not support auto")


class _Stop(Exception):
    def __init__(self, kind: FailureKind, phase: str, message: str) -> None:
        self.failure = Failure(kind, phase, message, "device fault" if kind == "crash" else None)


class Runner:
    def __init__(self, adapter: Adapter, phase: Any = None) -> None:
        self.adapter, self.phase = adapter, phase or bytearray(1)

    def run(self, call: Call) -> Values | Failure:
        try:
            self.enter("setup")
            precision = self.adapter.default_float64() if call.wide else contextlib.nullcontext()
            with limited(call.memory, self.adapter.side), precision:
                sys.path += [entry for entry in call.path if entry not in sys.path]
                values = self.results(call)
            self.adapter.synchronize()  # or the next call would get the blame for copying these
            return values
        except _Stop as stop:
            return stop.failure
        except Exception as error:
            error = self.adapter.behind(error)
            return _Stop(device_failure(error) or "error", PHASES[self.phase[0]], one_line(error)).failure
        finally:
            self.enter("cleanup")

    def results(self, call: Call) -> Values:
        passes = self.with_retries if call.directions is None else self.twice
        return (self.sample if call.draws else passes)(call, self.function(call))

    def enter(self, phase: str) -> None:
        self.phase[0] = PHASES.index(phase)

    def function(self, call: Call) -> Function:
        if call.function is not None:
            return pickle.loads(call.function)
        if call.route == "twin" and (op := find(call.api)):
            return op.twin
        build = f"{self.adapter.build.framework} {self.adapter.build.version}"
        if call.module:
            importlib.import_module(call.module)
        if (function := self.adapter.resolve(call.api)) is None:
            kind: FailureKind = "no-kernel" if call.listed else "no-twin"
            raise _Stop(kind, "setup", say("{build} has no {api}", build=build, api=call.api))
        if not call.listed and not self.adapter.is_operator(call.api):
            reason = say("{api} is not known to be an operator, so it was not run", api=call.api)
            raise _Stop("no-twin", "setup", reason)
        return _method(call.api.rpartition(".")[2]) if ".Tensor." in call.api else function

    def with_retries(self, call: Call, function: Function) -> Values:
        """Forward is judged on its own: a gradient that the side refuses costs only that gradient."""
        try:
            return self.attempt(call, function, call.differentiate)
        except _Stop as stop:
            if not call.differentiate or stop.failure.kind not in ("raises", "no-kernel", "error"):
                raise
            if self.adapter.side.device != "cpu" and not self.adapter.is_sound():
                raise  # every retry would fail too, and in forward
        values = self.attempt(call, function, ())
        for name in call.differentiate:
            where = Key.of("grad", name)
            try:
                values[where] = self.attempt(call, function, (name,))[where]
            except _Stop as stop:
                if stop.failure.kind not in ("raises", "no-kernel"):
                    raise
                values[where] = _absence(stop.failure)
        return values

    def sample(self, call: Call, function: Function) -> Values:
        """The generator is seeded once. A result is left out unless every draw has it, in one size."""
        first = self.with_retries(call, function)
        dtype = {where: x.dtype for where, x in first.items() if isinstance(x, Packed)}
        differentiate = tuple(where.input for where in dtype if where.is_gradient)
        rows: dict[Key, list[Array]] = {where: [] for where in dtype}
        unseeded = replace(call, seed=None)
        for _ in range(call.draws):
            for where, x in self.attempt(unseeded, function, differentiate).items():
                if where in rows and isinstance(x, Packed):
                    rows[where].append(thinned(x.bits))
        return {
            where: Packed(dtype[where], np.stack(found))
            for where, found in rows.items()
            if len(found) == call.draws and len(set(map(len, found))) == 1
        }

    def twice(self, call: Call, function: Function) -> Values:
        """Each second derivative depends on all the first ones, so only those by the upstream can be left out."""
        assert isinstance(call.upstream, dict)
        names = [*call.differentiate, *(Key(where).upstream_name for where in call.upstream)]
        lost: Values = {}
        for by_upstream in (True, False):
            leaves = self.leaves(call, call.differentiate)
            try:
                with self.blaming(call, "forward"):
                    outputs = self.forward(call, function, self.passed(call, leaves))
                with self.blaming(call, "backward"):
                    found = _differentiate_twice(self.adapter, call, leaves, outputs, by_upstream)
                    return lost | {where: self.packed(x) or _NONE for where, x in found.items()}
            except _Stop as stop:
                if stop.failure.kind not in ("raises", "no-kernel"):
                    raise
                lost = {Key.of("grad2", name): Absent("raises", stop.failure.message) for name in names}
        return self.with_retries(call, function) | lost

    def attempt(self, call: Call, function: Function, differentiate: tuple[str, ...]) -> Values:
        leaves = self.leaves(call, differentiate)
        with self.blaming(call, "forward", lambda: self.anew(call, function, differentiate)):
            passed = self.passed(call, leaves)
            outputs = self.forward(call, function, passed)
        values = {where: x.compact() for where, y in outputs.items() if (x := self.packed(y))}
        changed = {} if call.draws else self.changed(call, passed)  # draws are not compared by these
        if differentiate:
            self.backward(call, outputs, values)
        gradients = {Key.of("grad", name): self.packed(leaves[name].grad) or _NONE for name in differentiate}
        return {**values, **changed, **gradients}

    def packed(self, value: Tensor | Array | None) -> Packed | None:
        if self.adapter.is_tensor(value):
            return self.adapter.packed(self.adapter.dense(value))
        return None if value is None else Packed.of(value)

    def is_tracked(self, output: Any) -> bool:
        """Whether backward can start from it."""
        return self.adapter.is_tensor(output) and self.adapter.is_tracked(output)

    def leaves(self, call: Call, differentiate: tuple[str, ...]) -> dict[str, Tensor]:
        self.enter("setup")
        if call.seed is not None:
            self.adapter.seed(call.seed)
        leaves = {}
        for name, packed in call.inputs.items():
            leaves[name] = self.adapter.laid_out(packed, call.strides.get(name, ()))
            if name in differentiate:
                self.adapter.track(leaves[name])
        return leaves

    def arguments(self, call: Call, tensors: dict[str, Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def fill(value: Any, _: object) -> Any:
            if isinstance(value, Slot):
                return tensors[value.name]
            return self.adapter.constant(value) if isinstance(value, DType | Place) else value

        return walk(call.args, fill), {key: walk(value, fill) for key, value in call.kwargs.items()}

    def anew(self, call: Call, function: Function, differentiate: tuple[str, ...]) -> dict[Key, Any]:
        """Forward, on new inputs."""
        return self.forward(call, function, self.passed(call, self.leaves(call, differentiate)))

    def passed(self, call: Call, leaves: dict[str, Tensor]) -> dict[str, Tensor]:
        """The tensors that the function gets."""
        self.enter("forward")
        tensors = dict(leaves)
        for name, dense_axes in call.sparse.items():
            tensors[name] = self.adapter.sparse(tensors[name], dense_axes)
        for name in filter(call.is_copied, leaves):
            tensors[name] = call.writable(tensors[name], name)
        return tensors

    def changed(self, call: Call, passed: dict[str, Tensor]) -> Values:
        """The inputs that the call has written to, apart from the one that is its result."""
        found: Values = {}
        for name, before in call.inputs.items():
            is_kept = name != call.receiver and name not in call.sparse
            if is_kept and (after := self.adapter.packed(passed[name])) and not after.has_bits_of(before):
                found[Key.of("after", name)] = after
        return found

    def forward(self, call: Call, function: Function, tensors: dict[str, Tensor]) -> dict[Key, Any]:
        args, kwargs = self.arguments(call, tensors)
        result = self.adapter.in_mode(function, args, kwargs, call.wide)
        self.adapter.synchronize()
        if call.keep and isinstance(result, list | tuple):
            result = operator.itemgetter(*call.keep)(result)
        is_static = self.adapter.side.mode.startswith("to_static")  # there, the new value is the result
        overwritten = result is None or (call.route == "api" and not is_static)
        return dict(self.flatten(tensors[call.receiver] if call.receiver and overwritten else result))

    def flatten(self, result: Any) -> Iterator[tuple[Key, Any]]:
        """Each tensor in a nested result, by place. Python numbers, and lists of them, become arrays."""
        for place, leaf in nests.leaves(result):
            key = reduce(Key.item, place, OUT)
            if self.adapter.is_tensor(leaf):
                yield key, self.adapter.dense(leaf)
            elif isinstance(leaf, np.ndarray) or nests.is_numbers(leaf):
                array = np.asarray(leaf)
                if array.shape != (0,) or leaf is array:  # an empty list holds no result
                    yield key, array.astype(float) if array.dtype == object else array  # beyond 64 bits
            elif leaf is not None:
                reason = say("the result is a {type}, not tensors or numbers", type=type(leaf).__name__)
                raise _Stop("no-twin", "forward", reason)

    def backward(self, call: Call, outputs: dict[Key, Any], values: dict[Key, Packed]) -> None:
        adapter, roots, gradients = self.adapter, [], []
        for where, packed in values.items():
            is_root = dtypes.is_inexact(packed.dtype) and self.is_tracked(outputs[where])
            if upstream := _upstream(call.upstream, where, packed) if is_root else None:
                roots.append(outputs[where])
                gradients.append(adapter.upstream(call, upstream))
            del upstream
        if roots:
            with self.blaming(call, "backward"):
                adapter.backward(roots, gradients)
                adapter.synchronize()

    @contextlib.contextmanager
    def blaming(self, call: Call, phase: str, again: Callable[[], Any] | None = None) -> Iterator[None]:
        """Make a pass, and turn its exception into a failure. An error in a twin's own code is not blamed on torch."""
        self.enter(phase)
        try:
            with filled_with(call.fill_byte):  # only what the framework allocates is worth the time
                yield
        except _Stop:
            raise
        except NoTwin as reason:
            raise _Stop("no-twin", phase, str(reason)) from None
        except NotCompiled as reason:
            raise _Stop("no-kernel", phase, str(reason)) from None
        except Exception as error:
            error = self.adapter.behind(error)
            is_lacking = self.adapter.lacks_kernel(error, call)
            kind = device_failure(error) or ("no-kernel" if is_lacking else "raises")
            message, in_twin = one_line(error), kind == "raises" and call.route == "twin"
            is_from_driver = _FROM_DRIVER.search(str(error))
            if in_twin and again and not (is_from_driver or self.adapter.raised_by_framework(again)):
                kind, message = "error", say("the twin failed: {message}", message=message)
            raise _Stop(kind, phase, message) from None


def _differentiate_twice(
    adapter: Adapter, call: Call, leaves: dict[str, Tensor], outputs: dict[Key, Tensor], by_upstream: bool
) -> dict[Key, Tensor | None]:
    """The first gradients, as they come out with a graph, and the gradients of sum(v * first)."""

    def gradients(fed: list[tuple[Tensor, Tensor]], by: dict[str, Tensor], graph: bool) -> dict[str, Tensor]:
        """`fed` holds each output with its upstream gradient. An input that none depends on gets None."""
        if not (fed := [(y, g) for y, g in fed if adapter.is_tracked(y)]):
            return dict.fromkeys(by)
        roots, given = map(list, zip(*fed, strict=True))
        if len(set(map(id, [*roots, *by.values()]))) < len(roots) + len(by):  # Paddle takes each once only
            roots = [y.clone() for y in roots]
        found = adapter.grad(roots, list(by.values()), given, create_graph=graph, allow_unused=True)
        adapter.synchronize()
        return {name: x if x is None else adapter.dense(x) for name, x in zip(by, found, strict=True)}

    def like(y: Tensor, values: Packed) -> Packed:
        return filled(values.bits, values.bits.shape, str(y.dtype).rpartition(".")[2])

    assert isinstance(call.upstream, dict) and call.directions is not None
    inputs = {name: leaves[name] for name in call.differentiate}
    ends = {Key(where): y for where in call.upstream if adapter.is_tensor(y := outputs.get(Key(where)))}
    upstream = {where: adapter.upstream(call, like(y, call.upstream[where])) for where, y in ends.items()}
    tracked = {where.upstream_name: g for where, g in upstream.items() if by_upstream}
    for g in tracked.values():
        adapter.track(g)
    first = gradients([(ends[where], g) for where, g in upstream.items()], inputs, graph=True)
    fed = [(y, adapter.tensor(like(y, call.directions[name]))) for name, y in first.items() if y is not None]
    second = gradients(fed, inputs | tracked, graph=False)
    found = {Key.of("grad", name): x for name, x in first.items()}
    return found | {Key.of("grad2", name): x for name, x in second.items()}


def _method(name: str) -> Function:
    """Lines call `paddle.Tensor.m(x, ...)`; the receiver may also be passed as `x=` or `self=`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        receiver, *rest = args or [kwargs.pop("x" if "x" in kwargs else next(iter(kwargs), "x"))]
        attribute = getattr(receiver, name)
        return attribute(*rest, **kwargs) if callable(attribute) else attribute

    return call


def _upstream(upstream: Upstream | dict[str, Packed], where: str, output: Packed) -> Packed | None:
    if output.dtype.startswith("float8"):
        return None  # neither framework computes gradients in eight bits
    if isinstance(upstream, Upstream):
        return upstream.at(where, output.bits.shape, output.dtype)
    return filled(upstream[where].bits, output.bits.shape, output.dtype) if where in upstream else None


def _absence(failure: Failure) -> Absent:
    if failure.kind == "no-kernel":
        return Absent("no-kernel", failure.message)
    declined = failure.phase == "forward" or _DECLINES.search(failure.message)
    return Absent("refused" if declined else "raises", failure.message)

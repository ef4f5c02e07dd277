"""Copy what each intercepted call is given, within a limit on memory."""

import builtins
import hashlib
import math
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes, nests
from opdiff.cases.arguments import TensorSpec, strides_of
from opdiff.cases.case import Case
from opdiff.checks.plan import Plan
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import OUT, Key
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.table import find, is_in_place
from opdiff.recording.graph import Magnitude, RecordedCall, Recording, Step, Value
from opdiff.sides.calls import Failure
from opdiff.sides.messages import Packed
from opdiff.sides.side import PACKAGES
from opdiff.sides.worker import intercept
from opdiff.sides.worker.adapter import Tensor
from opdiff.sides.worker.intercept import Interceptor, Invocation
from opdiff.sides.worker.runner import Runner
from opdiff.text.phrases import say

_CASTS = (".cast", ".astype", ".to", ".type", ".type_as", ".float", ".double", ".half", ".bfloat16")
COMPILERS = "torch.compile", "paddle.jit.to_static"
_MOST_COMPILED = 4  # calls from one line, since each is compiled again


class Recorder:
    def __init__(self, memory: int, keeps_results: bool, announce: Callable[[Any], object] = id) -> None:
        """`announce` gets each new call before it runs."""
        self.memory, self.keeps_results, self.announce = memory, keeps_results, announce
        self.recording = Recording()
        self._arrays: dict[bytes, Array] = {}
        self._known: dict[tuple[Any, ...], RecordedCall] = {}
        self._paths: dict[int, tuple[Any, dict[int, str]]] = {}
        self._values: dict[int, tuple[Callable[[], Tensor], Value]] = {}
        self._producers: dict[tuple[int, int, int], int | None] = {}
        self._undo = ExitStack()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Watch each framework that is imported, now or later."""
        waiting, load = set(PACKAGES), builtins.__import__

        def watch(*args: Any, **kwargs: Any) -> Any:
            module = load(*args, **kwargs)
            for name in waiting & sys.modules.keys():
                if name in waiting and not getattr(sys.modules[name].__spec__, "_initializing", False):
                    waiting.remove(name)
                    self._undo.enter_context(intercept.intercepted(self.handle, name))
            return module

        try:
            with self._undo:
                self._undo.callback(self._paths.clear)
                self._undo.callback(waiting.clear)
                watch("sys")
                if waiting:
                    self._undo.callback(setattr, builtins, "__import__", load)
                    builtins.__import__ = watch
                yield
        except Exception:  # such as "the loss is NaN", which is when the gradients matter most
            with suppress(Exception):  # the device may be lost, and the user's error says more
                self.keep_gradients()
            raise
        self.keep_gradients()

    def handle(self, invocation: Invocation) -> Any:
        framework, steps = invocation.framework, self.recording.steps
        if (begun := self.begin(invocation)) is None:
            return invocation.run()
        call, inputs = begun
        for value in dict.fromkeys(inputs):
            value.users.append(len(steps))
        steps.append(step := Step(call, inputs, {}))
        result = invocation.run()
        outputs, call.has_returned = _outputs(invocation, result), True
        arrays = {where: framework.values(y) for where, y in outputs.items()}
        for where, y in outputs.items():
            step.outputs[where] = self.track(y, Magnitude.of(arrays[where]), len(steps) - 1)
            self.await_gradient(framework, y, step.outputs[where], partial(self.keep_upstream, call, where))
        if len(call.numbers) == 1 and framework.is_autocast(call.device) and not call.bare.callables:
            call.bare = _as_autocast_ran_it(call.bare, arrays)
        if len(call.numbers) == 1 and self.keeps_results and (kept := self.kept(call.api, *arrays.values())):
            call.results = dict(zip(arrays, kept, strict=True))
        return result

    def begin(self, invocation: Invocation) -> tuple[RecordedCall, list[Value]] | None:
        """The call's entry and its inputs; or None, with the reason among the omissions."""
        api, framework, tensors = invocation.api, invocation.framework, invocation.tensors
        layers, line, code = intercept.location()
        layer = self.path(framework, layers)
        if api.startswith("paddle._C_ops.") and not find(api):
            reason = say("This kernel was called directly, or by an operator that has no twin.")
            if is_recurrent := api.endswith(".rnn"):
                reason = say(
                    "The fused kernel of the recurrent layer in {layer} has no twin. check_model compares such layers.",
                    layer=layer or say("the model"),
                )
            self.recording.omit("not-recorded", api, reason, "no-twin" if is_recurrent else None)
            return None
        try:
            arrays = {id(x): framework.values(x).reshape(-1) for x in tensors if framework.is_plain(x)}
            kept = self.kept(api, *arrays.values())
            bare = invocation.case(lambda x: dict(zip(arrays, kept or (), strict=False)).get(id(x)))
            key = line, api, layer, bare.brief(0), *(id(x.values) for x in bare.tensors)
            if key not in self._known and invocation.callables:
                if api in COMPILERS and sum(other[:2] == key[:2] for other in self._known) >= _MOST_COMPILED:
                    reason = say("Only the first {count} calls from a line were kept.", count=_MOST_COMPILED)
                    self.recording.omit("not-recorded", api, reason)
                    return None
                bare = replace(bare, callables=invocation.callables())
        except Exception as error:  # the user's code must go on
            text = error.args[0] if isinstance(error, OpdiffError) else repr(error)
            self.recording.omit("not-recorded", api, text, "no-twin")
            return None
        if (call := self._known.get(key)) is None:
            device = framework.device_name(*tensors[:1])
            call = self._known[key] = RecordedCall(bare, layer, line, [], device, code, kept is not None)
            if call.is_kept:
                self.recording.calls.append(call)
                self.announce(call)
        call.numbers.append(invocation.number)
        return call, [self.input(framework, x, Magnitude.of(arrays[id(x)])) for x in tensors]

    def kept(self, api: str, *arrays: Array) -> list[Array] | None:
        """The copies to hold, among which equal ones are one. None if they don't all fit."""
        digests = [_digest(x) for x in arrays]
        new = {digest: x for digest, x in zip(digests, arrays, strict=True) if digest not in self._arrays}
        if (used := self.recording.bytes_used + sum(x.nbytes for x in new.values())) > self.memory:
            reason = say(
                "Some calls or gradients were beyond the limit of {size} MB; raise memory=.",
                size=f"{self.memory / 1e6:,g}",
            )
            self.recording.omit("too-large", api, reason, "too-large")
            return None
        self.recording.bytes_used = used
        self._arrays |= {digest: x.reshape(-1) for digest, x in new.items()}
        held = [self._arrays[digest] for digest in digests]
        return [y if y.shape == x.shape else y.reshape(x.shape) for x, y in zip(arrays, held, strict=True)]

    def track(self, tensor: Tensor, magnitude: Magnitude, producer: int | None) -> Value:
        value = Value(magnitude, producer, math.prod(tensor.shape), dtypes.is_inexact(str(tensor.dtype)))
        self._values[id(tensor)] = weakref.ref(tensor), value
        if not magnitude.is_finite:
            self._producers[magnitude.nonfinite] = producer
        return value

    def input(self, framework: Interceptor, tensor: Tensor, magnitude: Magnitude) -> Value:
        """A tensor that changed unseen, as through a view, got its NaNs from the last call that gave as many."""
        holder, value = self._values.get(id(tensor), (tuple, None))
        if value is None or holder() is not tensor or value.magnitude != magnitude:
            value = self.track(tensor, magnitude, self._producers.get(magnitude.nonfinite))
        elif value.gradient:  # as a weight has in the next step of training
            value = self.track(tensor, magnitude, value.producer)
        self.await_gradient(framework, tensor, value)
        return value

    def await_gradient(self, framework: Interceptor, tensor: Tensor, value: Value, keep: Any = None) -> None:
        def hook(gradient: Tensor | None) -> None:
            with intercept.unseen():
                if value.gradient is None and gradient is not None and framework.is_plain(gradient):
                    value.gradient = Magnitude.of(array := framework.values(gradient))
                    self.recording.arrivals.append(value)
                    if keep:
                        keep(array, strides_of(gradient))

        if value.is_leaf is None and framework.needs_gradient(tensor):
            vars(hook)["__torch_unserializable__"] = True  # or saving a weight would warn
            value.is_leaf, handle = tensor.is_leaf, tensor.register_hook(hook)
            if value.is_leaf:
                self._undo.callback(handle.remove)

    def keep_upstream(self, call: RecordedCall, where: Key, array: Array, strides: Any) -> None:
        if call.is_kept and where not in call.upstream and (kept := self.kept(call.api, array)):
            call.upstream[where], call.upstream_strides = kept[0], call.upstream_strides or strides
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            passes = (frame for frame in frames if frame.f_code.co_name in ("grad", "backward"))
            if any(frame.f_locals.get("create_graph") is True for frame in passes):
                call.order = 2

    def keep_gradients(self) -> None:
        """Backward adds up what all users of a tensor send back, so each call's share needs a run of its own."""
        for call in self.recording.calls:
            is_operator = not call.bare.callables and (find(call.api) or call.framework == "torch")
            if call.results is None or not is_operator:
                continue
            plan = Plan(call.bare, Settings.of(call.framework, call.framework))
            job = replace(plan.calls_with(draw_inputs(plan.binding, 0))[0], memory=None, seed=None)
            if "._C_ops." in call.api:  # a kernel returns more than is compared, and the runner knows what
                call.results = {}
            job.upstream = {where: Packed.of(dtypes.widen(g)) for where, g in call.upstream.items()}
            job.differentiate = job.differentiate if call.upstream else ()
            with (here := intercept.interceptor(call.framework, call.device)).replaying():
                values = Runner(here).run(job)
            if not isinstance(values, Failure):
                arrays = {where: x.unpack() for where, x in values.items() if isinstance(x, Packed)}
                if (kept := self.kept(call.api, *arrays.values())) is not None:
                    call.results = dict.fromkeys(values) | dict(zip(arrays, kept, strict=True)) | call.results
                    call.is_replayed = True

    def path(self, framework: Interceptor, layers: list[Any]) -> str:
        """That of the innermost layer, in the outermost."""
        if not (layers := [layer for layer in layers if issubclass(type(layer), framework.layer)]):
            return ""
        if id(root := layers[-1]) not in self._paths:
            named = root.named_sublayers() if hasattr(root, "named_sublayers") else root.named_modules()
            self._paths[id(root)] = root, {id(layer): path for path, layer in [("", root), *named]}
        paths = self._paths[id(root)][1]
        return next(paths[id(layer)] for layer in layers if id(layer) in paths)


def _digest(array: Array) -> bytes:
    bits = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return hashlib.sha1(bits, usedforsecurity=False).digest() + dtypes.name_of(array.dtype).encode()


def _outputs(invocation: Invocation, result: Any) -> dict[Key, Tensor]:
    if result is None and is_in_place(invocation.api):
        result = invocation.tensors[0]
    if isinstance(result, list | tuple) and invocation.api.endswith(".batch_norm"):
        result = result[0]  # Paddle's kernel adds its statistics
    framework, result = invocation.framework, list(result) if isinstance(result, tuple) else result
    return nests.named(result, OUT, lambda y: framework.is_tensor(y) and framework.is_plain(y))


def _as_autocast_ran_it(case: Case, outputs: dict[Key, Array]) -> Case:
    """Under autocast, a kernel gets its inputs in the dtype that it returns."""
    dtype = next((dtypes.name_of(y.dtype) for y in outputs.values()), "")
    floats = [x for x in case.tensors if x.dtype in dtypes.FLOATS]
    if not (floats and dtype in dtypes.FLOATS) or case.api.endswith(_CASTS):
        return case
    if floats[0].dtype == dtype and case.api.endswith("_norm"):  # whose weights stay in float32
        return case

    def cast(x: Any) -> Any:
        if not (isinstance(x, TensorSpec) and x.dtype in dtypes.FLOATS):
            return x
        return replace(x, dtype=dtype, values=None if x.values is None else dtypes.cast(x.values, dtype))

    return case.map(cast)

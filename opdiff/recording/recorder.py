"""Copy what each intercepted call is given, within a limit on memory."""

from __future__ import annotations

import hashlib
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import paddle

from opdiff import dtypes
from opdiff.cases.arguments import Place, TensorSpec, walk
from opdiff.cases.case import Case
from opdiff.cases.foreign import to_argument
from opdiff.checks.plan import Plan
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Verdict
from opdiff.keys import OUT, Key
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.table import find, is_in_place
from opdiff.recording import nests
from opdiff.recording.findings import Omission
from opdiff.recording.recorded_call import RecordedCall
from opdiff.sides.calls import Failure
from opdiff.sides.messages import Packed
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Tensor
from opdiff.sides.worker.intercept import Invocation, device_of, intercepted, location, unseen
from opdiff.sides.worker.paddle_adapter import PaddleAdapter
from opdiff.sides.worker.runner import Runner
from opdiff.text.phrases import say

_CASTS = ("cast", "astype", "to")


class _Full(Exception):
    """The memory limit is reached."""


class _InProcess(PaddleAdapter):
    def __init__(self, device: str) -> None:
        self.side, self.is_gpu = Side("paddle", "paddle", device=device), False
        self.place = paddle.base.framework._get_paddle_place(device)
        self.build = self.describe(paddle.__version__, paddle.version.commit, [device], device)


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).rpartition(".")[2]


class Recorder:
    def __init__(self, memory: int, keeps_results: bool) -> None:
        self.memory, self.keeps_results, self.used = memory, keeps_results, 0
        self.calls: list[RecordedCall] = []
        self.omissions: dict[Omission, None] = {}
        self.too_large: dict[str, None] = {}
        """The lines, without values, of the calls beyond the limit."""
        self.shortfall: Verdict | None = None
        """Why a part of the model's work is missing."""
        self._arrays: dict[bytes, Array] = {}
        self._known: dict[tuple[Any, ...], RecordedCall] = {}
        self._paths: dict[int, tuple[Any, dict[int, str]]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with intercepted(self.handle):
                yield
        except Exception:  # such as "the loss is NaN", which is when the gradients matter most
            with suppress(Exception):  # the device may be lost, and the user's error says more
                self.keep_gradients()
            raise
        finally:
            self._paths.clear()
        self.keep_gradients()

    def handle(self, invocation: Invocation) -> Any:
        call, is_new = self.begin(invocation)
        if call is None:
            return invocation.run()
        try:
            result = invocation.run()
        except BaseException:
            if is_new:  # the caller may catch it, as `__add__` and `hasattr` do
                self.calls.remove(call)
                self._known = {key: other for key, other in self._known.items() if other is not call}
            raise
        outputs = _outputs(invocation, result)
        for where, output in outputs.items():
            if not output.stop_gradient and not output.is_leaf and paddle.is_grad_enabled():
                output.register_hook(partial(self.keep_gradient, call, where))
        if is_new:
            call.bare = _as_autocast_ran_it(call.bare, outputs)
        if is_new and self.keeps_results:
            self.keep_outputs(call, outputs)
        return result

    def begin(self, invocation: Invocation) -> tuple[RecordedCall | None, bool]:
        """The call's entry, and whether this is its first occurrence."""
        api, (layer, line) = invocation.api, self.place()
        if api.startswith("paddle._C_ops.") and not find(api):
            reason = say("This kernel was called directly, or by an operator that has no twin.")
            if api.endswith(".rnn"):
                self.shortfall = "no-twin"
                reason = say(
                    "The fused kernel of the recurrent layer in {layer} has no twin. check_model compares such layers.",
                    layer=layer or say("the model"),
                )
            return self.omit("not-recorded", api, reason)
        used, arrays = self.used, len(self._arrays)
        try:
            case = self.case(invocation, with_values=True)
        except _Full:
            self.used = used
            while len(self._arrays) > arrays:
                self._arrays.popitem()
            self.too_large[self.case(invocation, with_values=False).brief(0)] = None
            return self.omit_for_memory(api)
        except OpdiffError as error:
            return self.omit("not-recorded", api, str(error))
        key = layer, line, case.brief(0), *(id(x.values) for x in case.tensors)
        if is_new := key not in self._known:
            tensors = invocation.tensors
            device = device_of(tensors[0].place) if tensors else paddle.get_device()
            self._known[key] = RecordedCall(case, layer, line, [], device)
            self.calls.append(self._known[key])
        self._known[key].numbers.append(invocation.number)
        return self._known[key], is_new

    def omit(self, kind: str, api: str, reason: str) -> tuple[None, bool]:
        self.omissions[Omission(kind, api, reason)] = None
        return None, False

    def omit_for_memory(self, api: str) -> tuple[None, bool]:
        reason = say(
            "Some calls or gradients were beyond the limit of {size} MB; raise memory=.",
            size=f"{self.memory / 1e6:,g}",
        )
        self.shortfall = "too-large"
        return self.omit("too-large", api, reason)

    def case(self, invocation: Invocation, with_values: bool) -> Case:
        def argument(value: Any, _: object) -> Any:
            if isinstance(value, paddle.Tensor):
                return self.spec(value, with_values)
            if isinstance(value, paddle.base.libpaddle.Place | paddle.CPUPlace | paddle.CUDAPlace):
                return Place(device_of(value))
            return list(value) if isinstance(value, range) else to_argument(value)

        kwargs = {key: walk(value, argument) for key, value in invocation.kwargs.items() if key != "name"}
        return Case(invocation.api, walk(invocation.args, argument), kwargs)

    def spec(self, tensor: Tensor, with_values: bool) -> TensorSpec:
        dtype, shape = dtype_of(tensor), tuple(tensor.shape)
        if not tensor.is_dense() or dtype not in dtypes.NAMES or not (tensor._is_initialized() or 0 in shape):
            raise OpdiffError(say("Only dense tensors of the usual dtypes can be recorded."))
        is_constant = dtypes.is_inexact(dtype) and (tensor.stop_gradient or not paddle.is_grad_enabled())
        strides = None if 0 in shape or tensor.is_contiguous() else tuple(tensor.strides)
        values = self.kept(tensor) if with_values and 0 not in shape else None
        return TensorSpec(
            shape, dtype, values, strides if strides and min(strides) > 0 else None, is_constant
        )

    def kept(self, tensor: Tensor) -> Array:
        """The tensor's values, flat. Equal ones are held once."""
        size = int(np.prod(tensor.shape)) * tensor.element_size()
        if size > self.memory:
            raise _Full
        array = np.ascontiguousarray(to_numpy(tensor)).reshape(-1)
        digest = (
            hashlib.sha1(array.view(np.uint8).data, usedforsecurity=False).digest()
            + array.dtype.name.encode()
        )
        if digest not in self._arrays:
            if self.used + size > self.memory:
                raise _Full
            self.used += size
            self._arrays[digest] = array
        return self._arrays[digest]

    def shaped(self, tensor: Tensor) -> Array:
        return self.kept(tensor).reshape(tuple(tensor.shape))

    def keep_gradient(self, call: RecordedCall, where: Key, gradient: Tensor | None) -> None:
        if (
            gradient is None
            or where in call.upstream
            or not gradient._is_initialized()
            or not gradient.is_dense()
        ):
            return
        with unseen():
            try:
                call.upstream[where] = self.shaped(gradient)
            except _Full:
                self.omit_for_memory(call.api)

    def keep_outputs(self, call: RecordedCall, outputs: dict[Key, Tensor]) -> None:
        try:
            call.results = {where: self.shaped(y) for where, y in outputs.items()}
        except _Full:
            self.omit_for_memory(call.api)

    def keep_gradients(self) -> None:
        """Backward adds up what all users of a tensor send back, so each call's share needs a run of its own."""
        settings, state = Settings.of("paddle", "paddle"), paddle.get_rng_state()
        for call in self.calls:
            if call.results is None or not find(call.api):
                continue
            plan, here = Plan(call.bare, settings), _InProcess(call.device)
            job = replace(plan.calls_with(draw_inputs(plan.binding, 0))[0], memory=None)
            if "._C_ops." in call.api:  # a kernel returns more than is compared, and the runner knows what
                call.results = {}
            job.upstream = {where: Packed.of(dtypes.widen(g)) for where, g in call.upstream.items()}
            job.differentiate = job.differentiate if call.upstream else ()
            with paddle.enable_grad():
                values = Runner(here, mmap.mmap(-1, 1)).run(job)
            for where, x in {}.items() if isinstance(values, Failure) else values.items():
                if isinstance(x, Packed) and self.used + x.bits.nbytes > self.memory:
                    self.omit_for_memory(call.api)
                elif where not in call.results:
                    call.results[where] = x.unpack() if isinstance(x, Packed) else None
                    self.used += x.bits.nbytes if isinstance(x, Packed) else 0
            call.is_replayed = not isinstance(values, Failure)
        paddle.set_rng_state(state)

    def place(self) -> tuple[str, str]:
        """The layer that is running, and the line of the user's code."""
        layers, line = location()
        if not layers:
            return "", line
        if id(root := layers[-1]) not in self._paths:
            self._paths[id(root)] = (
                root,
                {id(layer): path for path, layer in root.named_sublayers(include_self=True)},
            )
        paths = self._paths[id(root)][1]
        return next(paths[id(layer)] for layer in layers if id(layer) in paths), line


def _outputs(invocation: Invocation, result: Any) -> dict[Key, Tensor]:
    if result is None and is_in_place(invocation.api):
        result = invocation.tensors[0]
    if invocation.api.endswith(".batch_norm") and isinstance(
        result, list | tuple
    ):  # the kernel's, with statistics
        result = result[0]
    return nests.leaves(result, OUT, lambda x: isinstance(x, paddle.Tensor))


def _as_autocast_ran_it(case: Case, outputs: dict[Key, Tensor]) -> Case:
    """Under `auto_cast`, a kernel gets its inputs in the dtype that it returns."""
    is_on = paddle.base.framework._dygraph_tracer()._amp_level != paddle.base.core.AmpLevel.O0
    dtype = next((dtype_of(y) for y in outputs.values()), "")
    floats = [x for x in case.tensors if x.dtype in dtypes.FLOATS]
    if not (is_on and floats and dtype in dtypes.FLOATS) or case.api.endswith(_CASTS):
        return case
    if floats[0].dtype == dtype and case.api.endswith("_norm"):  # whose weights stay in float32
        return case

    def cast(x: Any) -> Any:
        if not (isinstance(x, TensorSpec) and x.dtype in dtypes.FLOATS):
            return x
        return replace(x, dtype=dtype, values=None if x.values is None else dtypes.cast(x.values, dtype))

    return case.map(cast)

"""Watch what a call runs: the kernels, the framework's Python functions that launch them, and the steps of a twin."""

import contextlib
import copy
import ctypes
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, BinaryIO
from unittest import mock

from opdiff import nests
from opdiff.errors import OpdiffError
from opdiff.keys import OUT
from opdiff.ops.composition import TwinActivity
from opdiff.sides.calls import MARK, Call, Step
from opdiff.sides.worker.adapter import Function, Tensor
from opdiff.sides.worker.intercept import Invocation, intercepted
from opdiff.sides.worker.reference import NumericRunner
from opdiff.sides.worker.runner import Runner

# glog's variables, set so that it logs each kernel to fd 2 whatever GLOG_* the shell exports.
_GLOG = (
    ("_ZN3fLI7FLAGS_vE", ctypes.c_int, 6),
    ("_ZN3fLI17FLAGS_minloglevelE", ctypes.c_int, 0),
    ("_ZN3fLB17FLAGS_logtostderrE", ctypes.c_bool, True),
    ("_ZN3fLB16FLAGS_log_prefixE", ctypes.c_bool, True),
)
_BOOKKEEPING = ("detach", "lift_fresh")


def watch(runner: Runner, call: Call, path: str) -> None:
    """Log the call and its backward alone. The file is written as they go, so a crash loses none of it."""
    real, watched = runner.adapter, copy.copy(runner.adapter)
    with open(path, "ab", buffering=0) as file:
        log = (_PaddleLog if real.side.framework == "paddle" else _TorchLog)(file, real.side.framework)

        def resolve(api: str) -> Any:
            return log.backward(real.resolve(api)) if api.endswith(".grad") else real.resolve(api)

        passes = {"in_mode": log.forward(real.in_mode), "backward": log.backward(real.backward)}
        vars(watched).update(passes, resolve=resolve)
        NumericRunner(watched, runner.phase).run(call)


def steps_of(runner: Runner, call: Call) -> list[Step]:
    """Of a call in Paddle. Values are copied, since a later step may overwrite them."""
    real, watched, steps = runner.adapter, copy.copy(runner.adapter), list[Step]()

    def copied(tensor: Any) -> Any:
        return (packed := real.packed(real.dense(tensor))) and replace(packed, bits=packed.bits.copy())

    def handle(invocation: Invocation) -> Any:
        callers = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
        place = next((x for x in callers if os.path.dirname(x[0]) != os.path.dirname(__file__)), ("", 0))
        steps.append(step := Step(invocation.api, *place))
        with contextlib.suppress(OpdiffError):
            step.case = invocation.case(copied)
        for _, y in nests.leaves(result := invocation.run()):
            if real.is_tensor(y) and real.is_tracked(y) and not y.is_leaf:
                y.register_hook(lambda g: setattr(step, "upstream", step.upstream or copied(g)))
        return result

    def in_mode(function: Function, *arguments: Any) -> Any:
        steps.clear()  # the runner may try again
        method = real.resolve(call.api) if ".Tensor." in call.api else None
        with intercepted(handle):  # a method that is looked up in here would be a step itself
            return real.in_mode(method if callable(method) else function, *arguments)

    vars(watched).update(in_mode=in_mode)
    NumericRunner(watched, runner.phase).run(call)
    return steps


def uses_numpy(runner: Runner, call: Call) -> bool:
    """Whether a user's function converts a tensor to numpy, or accepts only numpy arrays."""
    function, tensors = runner.function(call), runner.leaves(call, ())
    arrays = {name: x.bits.copy() for name, x in call.inputs.items()}

    def accepts(inputs: dict[str, Any]) -> bool:
        args, kwargs = runner.arguments(call, inputs)
        with contextlib.suppress(Exception):
            function(*args, **kwargs)
            return True
        return False

    tensor_class = sys.modules[runner.adapter.side.framework].Tensor
    with mock.patch.object(tensor_class, "numpy", side_effect=RuntimeError) as conversion:
        accepts_tensors = accepts(tensors)
    return conversion.called or (not accepts_tensors and accepts(arrays))


class _Log:
    def __init__(self, file: BinaryIO, framework: str) -> None:
        self.file, self.framework = file, sys.modules[framework]
        self.package = self.framework.__path__[0]
        self.note(package=self.package)

    def note(self, **facts: Any) -> None:
        self.file.write(f"\n{MARK}{json.dumps(facts)}\n".encode())

    def forward(self, in_mode: Function) -> Function:
        def watched(function: Function, args: Any, kwargs: dict[str, Any], wide: bool) -> Any:
            self.note(phase="forward")
            self.see_inputs([*args, *kwargs.values()])
            with self.kernels():
                previous = sys.gettrace()
                sys.settrace(self.on_call)
                try:
                    return in_mode(function, args, kwargs, wide)
                finally:
                    sys.settrace(previous)

        return watched

    def backward(self, function: Function) -> Function:
        def watched(outputs: list[Any], *args: Any, **kwargs: Any) -> Any:
            self.note(phase="backward")
            self.see_outputs(outputs)
            with self.kernels():
                return function(outputs, *args, **kwargs)

        return watched

    def on_call(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        """A function of the framework is noted as it returns, if it launched anything."""
        code = frame.f_code
        if not code.co_filename.startswith(self.package + os.sep):
            return None
        start, lines = self.size(), set()

        def on_line(frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
            lines.add(frame.f_lineno)
            if event == "return" and self.size() > start:
                self.note(file=code.co_filename, function=code.co_name, lines=sorted(lines), start=start)
            return on_line

        return on_line

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def kernels(self) -> contextlib.AbstractContextManager[Any]:
        raise NotImplementedError

    def see_inputs(self, arguments: list[Any]) -> None: ...
    def see_outputs(self, outputs: list[Any]) -> None: ...


class _PaddleLog(_Log):
    @contextlib.contextmanager
    def kernels(self) -> Iterator[None]:
        """`set_vlog_level` came after 3.0, so this sets glog's own variables. Each library has a copy."""
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, stderr := os.dup(2))
            undo.callback(os.dup2, stderr, 2)
            os.dup2(self.file.fileno(), 2)
            for path in (self.framework.base.libpaddle.__file__, f"{self.package}/libs/libphi.so"):
                with contextlib.suppress(OSError, ValueError):
                    for name, kind, value in _GLOG:
                        variable = kind.in_dll(ctypes.CDLL(path), name)
                        undo.callback(setattr, variable, "value", variable.value)
                        variable.value = value
            yield


class _TorchLog(_Log):
    def kernels(self) -> Any:
        from torch.utils._python_dispatch import TorchDispatchMode

        note = self.note

        class Noting(TorchDispatchMode):
            @classmethod
            def _should_skip_dynamo(cls) -> bool:
                return False  # importing the compiler would take seconds

            def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                if (name := op.overloadpacket.__name__) not in _BOOKKEEPING:
                    note(kernel=name)
                return op(*args, **(kwargs or {}))

        return Noting()

    def see_inputs(self, arguments: list[Any]) -> None:
        """An input's own history, such as the copy made for an in-place call, is no part of the call."""
        self.seen = {getattr(value, "grad_fn", None) for _, value in nests.leaves(arguments)}

    def see_outputs(self, outputs: list[Any]) -> None:
        """Have each node of the graph say when it runs."""
        nodes = [output.grad_fn for output in outputs]
        while nodes:
            if (node := nodes.pop()) and node not in self.seen and not hasattr(node, "variable"):
                node.register_prehook(partial(self.on_node, node.name()))
                nodes += [following for following, _ in node.next_functions]
                self.seen.add(node)

    def on_node(self, name: str, gradients: Any) -> None:
        self.note(node=name)


class ObservingRunner(NumericRunner):
    """It also reports what a twin did. It observes the first forward pass, to avoid a second one."""

    conduct: TwinActivity | None = None

    def answer(self, call: Call) -> tuple[Any, TwinActivity | None]:
        self.conduct = None
        return self.run(call), self.conduct

    def apply(self, call: Call, function: Function, tensors: dict[str, Tensor]) -> Any:
        if call.route != "twin" or self.conduct or call.wide or self.adapter.side.is_compiled:
            return super().apply(call, function, tensors)
        self.conduct = TwinActivity()
        result = super().apply(call, partial(self.conduct.observe, function), tensors)
        for where, output in self.flatten(result, OUT):
            self.conduct.add_result(where, output)
        return result

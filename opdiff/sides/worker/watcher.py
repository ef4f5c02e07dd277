"""Watch what a call runs: the kernels, the framework's Python functions that launch them, and its operators."""

import contextlib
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
from opdiff.sides.calls import MARK, Call, Step
from opdiff.sides.worker.adapter import Function
from opdiff.sides.worker.intercept import Invocation, intercepted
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
    adapter = runner.adapter
    with open(path, "ab", buffering=0) as file:
        log = (_PaddleLog if adapter.side.framework == "paddle" else _TorchLog)(file, adapter.framework)
        passes: Any = {name: partial(log.backward, getattr(adapter, name)) for name in ("backward", "grad")}
        with mock.patch.multiple(adapter, in_mode=partial(log.forward, adapter.in_mode), **passes):
            runner.run(call)


def steps_of(runner: Runner, call: Call) -> list[Step]:
    """Of a call in Paddle. Values are copied, since a later step may overwrite them."""
    adapter, in_mode, steps = runner.adapter, runner.adapter.in_mode, list[Step]()

    def copied(tensor: Any) -> Any:
        return (packed := runner.packed(tensor)) and replace(packed, bits=packed.bits.copy())

    def handle(invocation: Invocation) -> Any:
        callers = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
        place = next((x for x in callers if os.path.dirname(x[0]) != os.path.dirname(__file__)), ("", 0))
        steps.append(step := Step(invocation.api, *place))
        with contextlib.suppress(OpdiffError):
            step.case = invocation.case(copied)
        for _, y in nests.leaves(result := invocation.run()):
            if runner.is_tracked(y) and not y.is_leaf:
                y.register_hook(lambda g: setattr(step, "upstream", step.upstream or copied(g)))
        return result

    def watched(function: Function, *arguments: Any) -> Any:
        steps.clear()  # the runner may try again
        method = adapter.resolve(call.api) if ".Tensor." in call.api else None
        with intercepted(handle):  # a method that is looked up in here would be a step itself
            return in_mode(method if callable(method) else function, *arguments)

    with mock.patch.object(adapter, "in_mode", watched):
        runner.run(call)
    return steps


class _Log:
    def __init__(self, file: BinaryIO, framework: Any) -> None:
        self.file, self.framework, self.package = file, framework, framework.__path__[0]
        self.note(package=self.package)

    def note(self, **facts: Any) -> None:
        self.file.write(f"\n{MARK}{json.dumps(facts)}\n".encode())

    def forward(self, in_mode: Function, *arguments: Any) -> Any:
        self.note(phase="forward")
        with self.kernels(), contextlib.ExitStack() as undo:
            undo.callback(sys.settrace, sys.gettrace())
            sys.settrace(self.on_call)
            return in_mode(*arguments)

    def backward(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        self.note(phase="backward")
        with self.kernels():
            return function(*args, **kwargs)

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

    def forward(self, in_mode: Function, *arguments: Any) -> Any:
        """An input's own history, such as the copy made for an in-place call, is no part of the call."""
        self.seen = {getattr(value, "grad_fn", None) for _, value in nests.leaves(arguments)}
        return super().forward(in_mode, *arguments)

    def backward(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        """Have each node of the graph say when it runs."""
        nodes = [output.grad_fn for output in args[0]]
        while nodes:
            if (node := nodes.pop()) and node not in self.seen and not hasattr(node, "variable"):
                node.register_prehook(partial(lambda name, _: self.note(node=name), node.name()))
                nodes += [following for following, _ in node.next_functions]
                self.seen.add(node)
        return super().backward(function, *args, **kwargs)

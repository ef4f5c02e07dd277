"""Import a framework once, fork a worker whenever asked, and die with the caller."""

import contextlib
import ctypes
import gc
import importlib
import mmap
import os
import pickle
import resource
import select
import signal
import socket
import sys
import traceback
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from opdiff.errors import SideError
from opdiff.keys import Key
from opdiff.ops.composition import TwinActivity
from opdiff.ops.table import entries
from opdiff.sides import messages
from opdiff.sides.calls import PHASES, Call, Failure
from opdiff.sides.devices import SUBSTITUTED
from opdiff.sides.side import PACKAGES, Side
from opdiff.sides.worker.adapter import Adapter, Function, Tensor
from opdiff.sides.worker.patching import install
from opdiff.sides.worker.reference import numerically
from opdiff.sides.worker.runner import Runner, Values

_BATCHED_BYTES = 1 << 23


def main(socket_fd: int, lifeline_fd: int | None = None) -> NoReturn:
    """With a lifeline, the socket is one to listen on: each caller gets a fork of this process."""
    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", f".*({SUBSTITUTED})")  # the caller looks for these in the log
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    side: Side = pickle.load(sys.stdin.buffer)
    gc.disable()  # importing makes many objects and no garbage
    # Neither a driver nor a thread survives a fork, so all else is left to each worker. That includes
    # any backward pass: where torch counts an accelerator, the first one starts threads.
    if side.device == "cpu":
        with contextlib.suppress(Exception):  # the worker gets the same error, and reports it
            _adapter_class(side).preload(side)
            entries()  # workers are often replaced, and each would load these again
            importlib.import_module("opdiff.sides.worker.watcher")
    gc.freeze()
    gc.enable()
    control = socket.socket(fileno=socket_fd)
    try:
        _serve(control if lifeline_fd is None else _fork_for_each(control, lifeline_fd), side)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


def _fork_for_each(listener: socket.socket, lifeline_fd: int) -> socket.socket:
    """Returns in a child, with its caller's socket."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that children leave no zombies
    while lifeline_fd not in select.select([listener.fileno(), lifeline_fd], [], [])[0]:
        control = listener.accept()[0]
        if os.fork() == 0:
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return control
        control.close()
    raise EOFError


def _serve(control: socket.socket, side: Side) -> None:
    if not (files := socket.recv_fds(control, 1, 2)[1]):
        return
    phase = mmap.mmap(files[0], 1)
    for stream in (1, 2):
        os.dup2(files[1], stream)
    os.chdir(messages.receive(control))
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        ended, living = os.pipe()
        if (pid := os.fork()) == 0:
            control.close()
            _work(socket.socket(fileno=descriptors[0]), side, phase)
        os.close(living)
        os.close(descriptors[0])
        if ended not in select.select([ended, control.fileno()], [], [])[0]:
            break  # the caller sends nothing while a worker runs, so it has ended
        os.close(ended)
        messages.send(control, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _adapter_class(side: Side) -> type[Adapter]:
    module = importlib.import_module(f"opdiff.sides.worker.{side.framework}_adapter")
    return getattr(module, f"{side.framework.title()}Adapter")


def _start(side: Side, phase: mmap.mmap) -> Adapter | SideError:
    """The side's adapter, or why there is none."""
    try:
        adapter = _adapter_class(side)(side)
        phase[0] = PHASES.index("forward")  # a death from here on is that of a broken side
        adapter.prove()
        if side.patch:
            phase[0] = PHASES.index("setup")
            install(adapter, side.patch)
        return adapter
    except SideError as error:
        return error
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == side.framework:
            package = PACKAGES[side.framework]
            return SideError(f"it is not installed; run: {side.python} -m pip install {package}")
        return SideError(f"{type(error).__name__}: {error}")


def _work(channel: socket.socket, side: Side, phase: mmap.mmap) -> NoReturn:
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: die with the forkserver
        channel.setblocking(True)
        adapter = _start(side, phase)
        messages.send(channel, (os.getpid(), adapter if isinstance(adapter, SideError) else adapter.build))
        if not isinstance(adapter, SideError):
            worker = _Worker(adapter, phase)
            while True:
                messages.send(channel, worker.answer(messages.receive(channel)))
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)


class _Worker(Runner):
    """Besides plain calls, it runs finite differences, and reports what a twin did in its first forward pass."""

    activity: TwinActivity | None = None

    def answer(self, request: Call | list[Call] | tuple[str, Any]) -> Any:
        if isinstance(request, Call):
            self.activity = None
            return self.run(request), self.activity
        if isinstance(request, list):
            return [_if_small(self.answer(call)) for call in request]
        (module, _, name), args = request[0].rpartition("."), request[1]
        if not module:
            return getattr(self.adapter, name)(*args)
        home = importlib.import_module(f"opdiff.sides.worker.{module}")  # late, as some need one framework
        return getattr(home, name)(Runner(self.adapter, self.phase), *args)

    def results(self, call: Call) -> Values:
        self.adapter.fill_device_memory(call.fill_byte)
        if not call.numeric:
            return super().results(call)
        own = super().results(replace(call, draws=0)) if call.numeric == "truth" else None
        return numerically(self, call, own)

    def forward(self, call: Call, function: Function, tensors: dict[str, Tensor]) -> dict[Key, Any]:
        if call.route != "twin" or self.activity or call.wide or self.adapter.side.is_compiled:
            return super().forward(call, function, tensors)
        self.activity = TwinActivity()
        outputs = super().forward(call, partial(self.activity.observe, function), tensors)
        for where, output in outputs.items():
            self.activity.add_result(where, output)
        return outputs


def _if_small(answer: tuple[Any, Any]) -> tuple[Any, Any] | None:
    """The answers to a batch are all in memory at once."""
    values = () if isinstance(answer[0], Failure) else answer[0].values()
    size = sum(x.bits.nbytes for x in values if isinstance(x, messages.Packed))
    return answer if size <= _BATCHED_BYTES else None

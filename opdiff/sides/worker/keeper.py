"""Import a framework once, fork a worker whenever asked, and die with the caller."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import resource
import select
import signal
import socket
import sys
import traceback
import warnings
from typing import NoReturn

from opdiff.errors import SideError
from opdiff.ops.table import entries
from opdiff.sides import wire
from opdiff.sides.calls import Call
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Adapter
from opdiff.sides.worker.runner import Runner


def keep(control_fd: int, phase_fd: int) -> NoReturn:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    control, phase = socket.socket(fileno=control_fd), mmap.mmap(phase_fd, 1)
    side = Side(**wire.receive(control))
    gc.disable()  # importing makes many objects and no garbage
    # An initialised accelerator doesn't survive a fork, so its workers import for themselves.
    adapter = _start(side) if side.device == "cpu" else None
    gc.freeze()
    gc.enable()
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        ended, living = os.pipe()
        if (pid := os.fork()) == 0:
            control.close()
            _work(socket.socket(fileno=descriptors[0]), side, adapter, phase)
        os.close(living)
        os.close(descriptors[0])
        if ended not in select.select([ended, control], [], [])[0]:
            break  # the caller says nothing while a worker lives, so it has gone
        os.close(ended)
        wire.send(control, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


def _start(side: Side) -> Adapter | str:
    """The side's adapter, or why there is none."""
    try:
        if side.framework == "paddle":
            from opdiff.sides.worker.paddle_adapter import PaddleAdapter

            return PaddleAdapter(side)
        from opdiff.sides.worker.torch_adapter import TorchAdapter

        entries()
        return TorchAdapter(side)
    except SideError as error:
        return str(error)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == side.framework:
            package = "paddlepaddle" if side.framework == "paddle" else "torch"
            return f"{side.framework} is not installed; run: {side.python} -m pip install {package}"
        return f"{type(error).__name__}: {error}"


def _work(channel: socket.socket, side: Side, adapter: Adapter | str | None, phase: mmap.mmap) -> NoReturn:
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: die with the keeper
        channel.setblocking(True)
        adapter = adapter or _start(side)
        wire.send(channel, (os.getpid(), adapter if isinstance(adapter, str) else adapter.build))
        if isinstance(adapter, Adapter):
            runner = Runner(adapter, phase)
            while True:
                wire.send(channel, _answer(runner, wire.receive(channel)))
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _answer(runner: Runner, request: Call) -> object:
    return runner.run(request)

"""The caller's handle on a side's processes.

A side is two processes. The *keeper* imports the framework once and then only forks; its child,
the *worker*, runs the calls. A crash or a hang therefore costs a fork, not another import.
"""

from __future__ import annotations

import contextlib
import ctypes.util
import mmap
import os
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from opdiff.errors import SideError
from opdiff.sides import wire
from opdiff.sides.calls import PHASES, Build, Failure
from opdiff.sides.side import Side

START_LIMIT = 300.0
_PACKAGE = Path(__file__).parents[1]


class SideProcess:
    def __init__(self, side: Side) -> None:
        self.side = side
        self.served = 0
        """How many requests the present worker has been sent."""
        self._build: Build | None = None
        self._channel: socket.socket | None = None
        self._pid = 0
        self._busy = False
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as phase:
            phase.truncate(1)
            self._phase = mmap.mmap(phase.fileno(), 1)  # the worker notes its phase here, for its obituary
            descriptors = theirs.fileno(), phase.fileno()
            boot = [_PACKAGE / "sides/worker/boot.py", Path(cloudpickle.__file__).parent, *descriptors]
            try:
                self._keeper = subprocess.Popen(
                    [side.python, *map(str, boot)],
                    env=_environment(side),
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,  # kernels print to it, so the protocol stays off it
                    stderr=self._log,
                    pass_fds=descriptors,
                    start_new_session=True,  # Ctrl-C reaches only the caller, who decides what stops
                )
            except OSError as error:
                raise SideError(f"{side.name} did not start: {side.python}: {error.strerror}") from None
        self._control.settimeout(START_LIMIT)
        with contextlib.suppress(OSError):  # if it has died already, `_fork` says why
            wire.send(self._control, asdict(side))

    @property
    def alive(self) -> bool:
        return self._keeper.poll() is None

    @property
    def build(self) -> Build:
        """Waits for the side to start. Raises `SideError` if it can't."""
        if self._build is None:
            self._fork()
        assert self._build is not None
        return self._build

    def send(self, request: Any, timeout: float) -> None:
        if self._busy:  # an interrupt left an answer unread
            self.refresh()
        channel = self._channel or self._fork()
        channel.settimeout(timeout)
        self._busy = True
        self.served += 1
        with contextlib.suppress(OSError):  # `receive` reports the death
            wire.send(channel, request)

    def receive(self) -> Any:
        """The answer to the last request, or a `Failure` if the worker dies or hangs first."""
        assert self._channel is not None
        try:
            answer = wire.receive(self._channel)
        except TimeoutError:
            limit = self._channel.gettimeout()
            failure = Failure("timeout", PHASES[self._phase[0]], f"no answer within {limit:g} s")
            self.refresh()
            return failure
        except (EOFError, OSError):
            phase, output, status = PHASES[self._phase[0]], self._last_output(), self._reap()
            name = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            return Failure("crash", phase, output, name)
        self._busy = False
        return answer

    def abandon(self) -> None:
        """Stop the call that is running, if one is."""
        if self._busy:
            self.refresh()

    def refresh(self) -> None:
        """Have the next request served by a new worker, unless this one is still new."""
        if self._channel and self.served:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            self._reap()

    def close(self) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
        self._keeper.wait()
        self.disown()

    def disown(self) -> None:
        """Close our ends without stopping the side, which belongs to the process we were forked from."""
        for resource in (self._channel, self._control, self._log):
            if resource:
                resource.close()
        self._channel, self._busy = None, False

    def _fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.settimeout(START_LIMIT)
        try:
            with theirs:
                socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            self._pid, greeting = wire.receive(ours)
        except (EOFError, OSError):
            greeting = self._last_output() or "it ended without a word"
        except BaseException:
            self.close()
            raise
        if not isinstance(greeting, Build):
            ours.close()
            self.close()
            raise SideError(f"{self.side.name} did not start: {greeting}")
        self._log.truncate(0)
        self._build, self._channel, self.served = greeting, ours, 0
        return ours

    def _reap(self) -> int:
        assert self._channel is not None
        self._channel.close()
        self._channel, self._busy, self.served = None, False, 0
        try:
            return wire.receive(self._control)
        except (EOFError, OSError):
            self.close()
            return self._keeper.returncode
        except BaseException:
            self.close()
            raise

    def _last_output(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), 600, max(0, size - 600)).decode(errors="replace")
        return " ".join(text.strip().splitlines()[-2:])


def _environment(side: Side) -> dict[str, str]:
    env = dict(os.environ)
    # One thread: a forked torch deadlocks with more, and results then don't depend on the core count.
    env |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    if side.device == "cpu" and _has_malloc_check():
        # A kernel that corrupts the heap then dies itself, not some innocent call later.
        env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} libc_malloc_debug.so.0".strip()
        env["MALLOC_CHECK_"] = "3"
    if not side.tf32:
        env["NVIDIA_TF32_OVERRIDE"] = "0"
    flags = {name: str(value) for name, value in side.flags if name.startswith("FLAGS_")}
    return env | flags | dict(side.env)


@cache
def _has_malloc_check() -> bool:
    return sys.platform == "linux" and ctypes.util.find_library("c_malloc_debug") is not None

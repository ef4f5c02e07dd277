"""The caller's handle on a side's processes.

A side is two processes. The *forkserver* imports the framework once and then only forks; its child,
the *worker*, runs the calls. A crash or a hang therefore costs a fork, not another import.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import select
import signal
import socket
import tempfile
import time
from typing import Any

import psutil

from opdiff.errors import BrokenSide, SideError
from opdiff.sides import forkservers, messages
from opdiff.sides.calls import PHASES, Build, Call, Failure
from opdiff.sides.devices import SUBSTITUTED
from opdiff.sides.side import Side, scrubbed
from opdiff.text.phrases import say

START_LIMIT = 300.0
COMPILE_LIMIT = 120.0
"""Seconds that a compiled side gets beyond the time limit of a run."""


class SideProcess:
    def __init__(self, side: Side) -> None:
        self.side = side
        self.served = 0
        """How many requests the present worker has been sent."""
        self._build: Build | None = None
        self._channel: socket.socket | None = None
        self._pid = self._printed = 0
        self._only_computes = self._busy = False
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with tempfile.TemporaryFile() as phase:
            phase.truncate(1)
            self._phase = mmap.mmap(phase.fileno(), 1)  # the worker notes its phase here, to place a crash
            self._control, self._forkserver = forkservers.start(side, phase, self._log)
        self._control.settimeout(START_LIMIT)

    @property
    def alive(self) -> bool:
        return not self._log.closed and (self._forkserver is None or self._forkserver.poll() is None)

    @property
    def build(self) -> Build:
        """Waits for the side to start. Raises `SideError` if it can't."""
        if self._build is None:
            self._fork()
        assert self._build is not None
        return self._build

    def send(self, request: Any, timeout: float) -> None:
        self.abandon()  # an interrupt may have left an answer unread
        channel = self._channel or self._fork()
        channel.settimeout(timeout + COMPILE_LIMIT if self.side.is_compiled else timeout)
        self._busy, self._printed = True, self._log_size()
        calls = request if isinstance(request, list) else [request]
        is_built_in = all(isinstance(x, Call) and not (x.function or x.module) for x in calls)
        self._only_computes = self.side.is_plain_cpu and is_built_in and not self.side.patch
        self.served += 1
        with contextlib.suppress(OSError):  # `receive` reports the death
            messages.send(channel, request)

    def receive(self) -> Any:
        """The answer to the last request, or a `Failure` if the worker dies or hangs first."""
        assert self._channel is not None
        try:
            if self._is_deadlocked():
                os.kill(self._pid, signal.SIGABRT)
            answer = messages.receive(self._channel)
        except TimeoutError:
            phase, limit = PHASES[self._phase[0]], self._channel.gettimeout()
            self.refresh()
            return Failure("timeout", phase, say("no answer within {seconds} s", seconds=f"{limit:g}"))
        except (EOFError, OSError):
            phase, output, status = PHASES[self._phase[0]], self._last_output(), self._reap()
            if status == -signal.SIGKILL:  # no kernel's fault raises it
                return Failure("too-large", phase, say("the system ended it with SIGKILL."))
            return Failure("crash", phase, output, _describe_status(status))
        self._busy = False
        if self.side.device != "cpu" and (warning := re.search(SUBSTITUTED, self._output(self._printed))):
            self.refresh()  # this worker would not warn again
            return Failure("no-kernel", "forward", warning[0])
        return answer

    def _is_deadlocked(self) -> bool:
        """Wait for an answer to begin.

        When glibc's heap check finds a corrupted heap, it can wait for its own lock on the way to
        aborting. A kernel never has another reason to sleep while no other thread works.
        """
        assert self._channel is not None
        deadline, before = time.monotonic() + (self._channel.gettimeout() or 0), None
        waiting = select.poll()
        waiting.register(self._channel, select.POLLIN)
        while self._only_computes and psutil.LINUX and not waiting.poll(200):
            if time.monotonic() > deadline:
                raise TimeoutError
            with contextlib.suppress(psutil.Error):
                threads = [psutil.Process(thread.id) for thread in psutil.Process(self._pid).threads()]
                is_asleep = all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)
                now = [thread.num_ctx_switches() for thread in threads] if is_asleep else None
                if now and now == before:
                    return True
                before = now
        return False

    def pin(self, core: int) -> None:
        """Keep the worker on this core, and through its forkserver every later one."""
        with contextlib.suppress(OSError):
            for pid in (self._pid, os.getpgid(self._pid)):  # the forkserver leads the group
                os.sched_setaffinity(pid, {core})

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
        if self._forkserver and self._forkserver.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._forkserver.pid, signal.SIGKILL)
            self._forkserver.wait()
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
        self._phase[0] = PHASES.index("setup")
        try:
            with theirs:
                socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            self._pid, answer = messages.receive(ours)
        except TimeoutError:
            answer = SideError(f"it was still starting after {START_LIMIT:g} s")
        except (EOFError, OSError):
            kind = SideError if PHASES[self._phase[0]] == "setup" else BrokenSide
            answer = kind(self._last_output() or "it ended without a message")
        except BaseException:
            self.close()
            raise
        if not isinstance(answer, Build):
            ours.close()
            self.close()
            raise _start_error(self.side, answer)
        self._build, self._channel, self.served = answer, ours, 0
        return ours

    def _reap(self) -> int:
        assert self._channel is not None
        self._channel.close()
        self._channel, self._busy, self.served = None, False, 0
        try:
            return messages.receive(self._control)
        except (EOFError, OSError):
            self.close()
            return -signal.SIGKILL  # the forkserver has gone, and the worker dies with it
        except BaseException:
            self.close()
            raise

    def _last_output(self) -> str:
        """The end of what the side has printed since the last request."""
        return " ".join(self._output(max(self._printed, self._log_size() - 600)).strip().splitlines()[-2:])

    def _output(self, start: int) -> str:
        return os.pread(self._log.fileno(), self._log_size() - start, start).decode(errors="replace")

    def _log_size(self) -> int:
        return os.fstat(self._log.fileno()).st_size


def _start_error(side: Side, error: SideError) -> SideError:
    reason = scrubbed(str(error), side)
    if not isinstance(error, BrokenSide):
        return SideError(f"{side.name} did not start: {reason}")
    text = say(
        "The side {side} is broken on this machine, so nothing was compared: it fails a 2×2 matrix product, forward and backward ({reason}). Check its installation, its driver and any plugins, then run: opdiff doctor {side}",
        side=side.name,
        reason=reason,
    )
    return BrokenSide(text)


def _describe_status(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return next((known.name for known in signal.Signals if known == -status), f"signal {-status}")

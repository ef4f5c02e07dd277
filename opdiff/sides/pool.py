"""The sides that this process keeps running.

A side is two processes. The *forkserver* imports the framework once and then only forks; its child,
the *worker*, runs the calls. A crash or a hang therefore costs a fork, not another import.
"""

from __future__ import annotations

import atexit
import contextlib
import mmap
import os
import re
import select
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import psutil

from opdiff.errors import BrokenSide, SideError
from opdiff.sides import forkservers, messages
from opdiff.sides.calls import PHASES, Absent, Build, Call, Failure, Run
from opdiff.sides.devices import SUBSTITUTED
from opdiff.sides.side import Side, scrubbed
from opdiff.text.phrases import say

START_LIMIT = 300.0
COMPILE_LIMIT = 120.0
"""Seconds that a compiled side gets beyond the time limit of a run."""
_MOST = 8  # each holds a few hundred MB
_PARALLEL_BYTES = 1 << 26

_processes: dict[Side, SideProcess] = {}
_lock = threading.RLock()


def launch(side: Side) -> SideProcess:
    """The side's process. If it has to be started, that is not waited for."""
    if side.cannot_start:
        raise SideError(side.cannot_start)
    with _lock:
        if side in _processes and not _processes[side].alive:
            _processes.pop(side).close()
        _processes[side] = process = _processes.pop(side, None) or SideProcess(side)  # the latest comes last
        if len(_processes) > _MOST:
            _processes.pop(next(iter(_processes))).close()
        return process


def builds(*sides: Side) -> list[Build]:
    """Start these sides, all at once, and say what they are. Raises `SideError`."""
    with _lock:
        return [process.build for process in [launch(side) for side in sides]]


def pin(core: int, *sides: Side) -> None:
    """Run this process and these sides on one core. For a small call, waking another costs more than it saves."""
    with _lock, contextlib.suppress(OSError):
        builds(*sides)
        workers = [launch(side).pid for side in sides]
        for pid in (0, *workers, *map(os.getpgid, workers)):  # a group's leader forks its later workers
            os.sched_setaffinity(pid, {core})


def known_build(side: Side) -> Build:
    """For a call that was never run, which is no reason to start a side."""
    process = _processes.get(side)
    return process.build if process and process.alive else Build(side.name, side.framework, "", side.device)


def are_fresh(*sides: Side) -> bool:
    return not any(side in _processes and _processes[side].is_used for side in sides)


def _ask(requests: Sequence[tuple[Side, Any]], timeout: float) -> list[Any]:
    """Send each side its request, and collect the answers. An interrupt stops the running calls."""
    with _lock:
        processes = [launch(side) for side, _ in requests]
        try:
            for process, (_, request) in zip(processes, requests, strict=True):
                process.send(request, timeout)
            return [process.receive() for process in processes]
        finally:
            refresh(*(process.side for process in processes if process.is_busy))


def run(calls: Sequence[tuple[Side, Call]], timeout: float) -> list[Run]:
    """Run the calls side by side; or in turn, if they share a worker or would crowd the memory."""
    size = sum(packed.bits.nbytes for packed in calls[0][1].inputs.values())
    if len(calls) > 1 and (size > _PARALLEL_BYTES or len({side for side, _ in calls}) < len(calls)):
        return [run([call], timeout)[0] for call in calls]
    runs = [_unpacked(reply, side) for (side, _), reply in zip(calls, _ask(calls, timeout), strict=True)]
    refresh(*[side for (side, _), x in zip(calls, runs, strict=True) if _has_damaged_worker(side, x)])
    return runs


def run_batches(batches: Sequence[tuple[Side, list[Call]]], timeout: float) -> list[list[Run | None]]:
    """Each side's runs. None stands for one too large to send along, or lost with its worker."""
    return [
        [None] * len(calls) if isinstance(replies, Failure) else [x and _unpacked(x, side) for x in replies]
        for (side, calls), replies in zip(batches, _ask(batches, timeout), strict=True)
    ]


def parameters(side: Side, api: str, are_tensors: tuple[bool, ...] = ()) -> tuple[str, ...]:
    """The names of an operator's positional parameters in this build. The arguments choose among overloads."""
    names = answer(side, "parameters", api, are_tensors)
    return () if isinstance(names, Failure) else names


def documentation(side: Side, api: str) -> str:
    text = answer(side, "documentation", api)
    return "" if isinstance(text, Failure) else text


def answer(side: Side, name: str, *args: Any, timeout: float = START_LIMIT) -> Any:
    """What the adapter's method of this name returns, or a `Failure`.

    A name with a dot is that of a function in `worker/`, which gets the runner as its first argument.
    """
    return _ask([(side, (name, args))], timeout)[0]


def _unpacked(reply: Failure | tuple[Any, Any], side: Side) -> Run:
    def redacted(reason: Any) -> Any:
        return replace(reason, message=scrubbed(reason.message, side))

    values, twin = (reply, None) if isinstance(reply, Failure) else reply
    if isinstance(values, Failure):
        return Run(failure=redacted(values), twin=twin)
    arrays = {k: redacted(v) if isinstance(v, Absent) else v.unpack() for k, v in values.items()}
    return Run(arrays, twin=twin)


def _has_damaged_worker(side: Side, result: Run) -> bool:
    """After some errors on a device, every later call in that process fails."""
    if result.failure and result.failure.kind == "crash":
        return True
    is_at_risk = side.device != "cpu" and result.problems & {"raises", "error", "too-large", "no-kernel"}
    return bool(is_at_risk) and answer(side, "is_sound") is not True


def refresh(*sides: Side) -> None:
    """Have the next call on these sides run in a worker that has run nothing else."""
    with _lock:
        for side in _processes.keys() & sides:
            _processes[side].refresh()


@atexit.register
def close() -> None:
    while _processes:
        _processes.popitem()[1].close()


def _forget() -> None:
    global _lock
    _lock = threading.RLock()
    while _processes:
        _processes.popitem()[1].disown()


os.register_at_fork(after_in_child=_forget)


class SideProcess:
    """The caller's handle on a side's two processes."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.is_used = self.is_busy = self._only_computes = False
        self._build: Build | None = None
        self._channel: socket.socket | None = None
        self.pid = self._printed = 0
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
        return self._build or self._fork()[0]

    def send(self, request: Any, timeout: float) -> None:
        if self.is_busy:  # an interrupt has left an answer unread
            self.refresh()
        channel = self._channel or self._fork()[1]
        channel.settimeout(timeout + COMPILE_LIMIT if self.side.is_compiled else timeout)
        self.is_used, self.is_busy, self._printed = True, True, self._log_size()
        calls = request if isinstance(request, list) else [request]
        is_built_in = all(isinstance(x, Call) and not (x.function or x.module) for x in calls)
        self._only_computes = self.side.is_plain_cpu and is_built_in and not self.side.patch
        with contextlib.suppress(OSError):  # `receive` reports the death
            messages.send(channel, request)

    def receive(self) -> Any:
        """The answer to the last request, or a `Failure` if the worker dies or hangs first."""
        assert self._channel is not None
        try:
            if self._only_computes and psutil.LINUX and _is_deadlocked(self.pid, self._channel):
                os.kill(self.pid, signal.SIGABRT)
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
        self.is_busy = False
        if self.side.device != "cpu" and (warning := re.search(SUBSTITUTED, self._output(self._printed))):
            self.refresh()  # this worker would not warn again
            return Failure("no-kernel", "forward", warning[0])
        return answer

    def refresh(self) -> None:
        """Have the next request served by a new worker, unless this one is still new."""
        if self._channel and self.is_used:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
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
        self._channel, self.is_busy = None, False

    def _fork(self) -> tuple[Build, socket.socket]:
        ours, theirs = socket.socketpair()
        ours.settimeout(START_LIMIT)
        self._phase[0] = PHASES.index("setup")
        try:
            with theirs:
                socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            self.pid, answer = messages.receive(ours)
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
            raise self._start_error(answer)
        self._build, self._channel = answer, ours
        return answer, ours

    def _start_error(self, error: SideError) -> SideError:
        facts = {"side": self.side.name, "reason": scrubbed(str(error), self.side)}
        if not isinstance(error, BrokenSide):
            return SideError("{side} did not start: {reason}".format(**facts))
        text = say(
            "The side {side} is broken on this machine, so nothing was compared: it fails a 2×2 matrix product, forward and backward ({reason}). Check its installation, its driver and any plugins, then run: opdiff doctor {side}",
            **facts,
        )
        return BrokenSide(text)

    def _reap(self) -> int:
        assert self._channel is not None
        self._channel.close()
        self._channel, self.is_busy, self.is_used = None, False, False
        try:
            return messages.receive(self._control)
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | OSError):
                return -signal.SIGKILL  # the forkserver has gone, and the worker dies with it
            raise

    def _last_output(self) -> str:
        """The end of what the side has printed since the last request."""
        return " ".join(self._output(max(self._printed, self._log_size() - 600)).strip().splitlines()[-2:])

    def _output(self, start: int) -> str:
        return os.pread(self._log.fileno(), self._log_size() - start, start).decode(errors="replace")

    def _log_size(self) -> int:
        return os.fstat(self._log.fileno()).st_size


def _is_deadlocked(pid: int, channel: socket.socket) -> bool:
    """Wait for an answer to begin.

    When glibc's heap check finds a corrupted heap, it can wait for its own lock on the way to
    aborting. A kernel never has another reason to sleep while no other thread works.
    """
    deadline, before, waiting = time.monotonic() + (channel.gettimeout() or 0), None, select.poll()
    waiting.register(channel, select.POLLIN)
    while not waiting.poll(200):
        if time.monotonic() > deadline:
            raise TimeoutError
        with contextlib.suppress(psutil.Error):
            threads = [psutil.Process(thread.id) for thread in psutil.Process(pid).threads()]
            is_asleep = all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)
            now = [thread.num_ctx_switches() for thread in threads] if is_asleep else None
            if now and now == before:
                return True
            before = now
    return False


def _describe_status(status: int) -> str:
    otherwise = f"signal {-status}" if status < 0 else f"exit status {status}"
    return next((known.name for known in signal.Signals if known == -status), otherwise)

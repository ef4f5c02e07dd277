"""A process that keeps its own two sides running, and works through the shards that it is sent."""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.sides import messages, pool
from opdiff.sweeps.executor.base import Builds, Shard
from opdiff.sweeps.jobs import Job
from opdiff.sweeps.options import Options
from opdiff.text.phrases import say

CORE = "OPDIFF_CORE"
_REPORT_EVERY = 100  # milliseconds between reports; one for each result would cost more than the result
_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class JobProcess(subprocess.Popen[bytes]):
    """Not from `multiprocessing`, since Dask's workers can't have such children."""

    def __init__(self, packed: bytes, environment: dict[str, str]) -> None:
        self.environment = environment
        self.pending: Shard = ()
        """The items that it has been sent and hasn't answered."""
        self.channel, theirs = socket.socketpair()
        with theirs:
            super().__init__(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *map(str, sys.path)],
                env=os.environ | _ONE_THREAD | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the sweep, which then closes the channel
            )
        self._send(packed)

    def builds(self) -> Builds:
        """Its first answer, once its sides have started."""
        if (builds := self._answer()) is None:
            raise OpdiffError(f"a worker of the sweep did not start: {self.join()}")
        return builds

    def submit(self, job: Job, shard: Shard) -> None:
        self.pending = shard
        self._send((job, shard))

    def receive(self) -> list[Any] | None:
        """The next outcomes; None if the process has died."""
        if outcomes := self._answer():
            self.pending = self.pending[len(outcomes) :]
        return outcomes

    def join(self) -> str:
        """Close the channel, wait for the process or kill it, and say how it ended."""
        self.channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(2)
        self.kill()
        status = self.wait()
        if status == -signal.SIGPROF:
            return say("it spent too long on this call")
        ending = signal.Signals(-status).name if status < 0 else f"status {status}"
        return say("its process ended with {status}", status=ending)

    def _send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # `_answer` notices the death
            messages.send(self.channel, message)

    def _answer(self) -> Any:
        try:
            answer = messages.receive(self.channel)
        except (EOFError, OSError):
            return None
        if isinstance(answer, OpdiffError):
            raise answer
        return answer


# What follows runs in the process.


def serve(descriptor: int) -> None:
    """Answer the options with the builds, and then each shard with lists of its outcomes, in order."""
    channel = socket.socket(fileno=descriptor)
    outbox = _Outbox(channel)
    threading.Thread(target=outbox.keep_reporting, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            _work(channel, outbox)
        except OpdiffError as error:
            outbox.send(error)
    _exit()


def _work(channel: socket.socket, outbox: _Outbox) -> None:
    core = os.environ.pop(CORE, None)  # processes share an import only if their environments are the same
    settings = Options.unpack(messages.receive(channel)).settings()
    outbox.send(tuple(pool.builds(*settings.sides)))
    if core:
        pool.pin(int(core), *settings.sides)
    gc.freeze()
    # Sides have their timeout. This timer ends the process if our own code spins on one item.
    own_seconds = 30 + 2 * settings.timeout
    while True:
        job, items = messages.receive(channel)
        signal.setitimer(signal.ITIMER_PROF, own_seconds)
        for outcome in job.outcomes(items, settings):
            outbox.add(outcome)
            signal.setitimer(signal.ITIMER_PROF, own_seconds)
        outbox.flush()


class _Outbox:
    def __init__(self, channel: socket.socket) -> None:
        self.channel, self.lock = channel, threading.RLock()
        self.outcomes: list[Any] = []

    def add(self, outcome: Any) -> None:
        with self.lock:
            self.outcomes.append(outcome)

    def send(self, message: Any) -> None:
        with self.lock:
            messages.send(self.channel, message)

    def flush(self) -> None:
        with self.lock:
            if self.outcomes:
                self.send(self.outcomes)
                self.outcomes = []

    def keep_reporting(self) -> None:
        """Until the channel closes, which also happens if the sweep is killed."""
        watch = select.poll()
        watch.register(self.channel, select.POLLHUP)
        with contextlib.suppress(OSError):
            while not watch.poll(_REPORT_EVERY):
                self.flush()
        with self.lock:  # never released, so closing the sides is not reported as a crash
            _exit()


def _exit() -> None:
    try:
        pool.close()
    finally:
        os._exit(0)

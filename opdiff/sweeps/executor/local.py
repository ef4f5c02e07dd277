"""Run jobs on this machine: in this process, or in others that each keep their own two sides running."""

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
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any

from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.sides import forkservers, messages, pool
from opdiff.sweeps.jobs import Builds, Executor, Job, Shard
from opdiff.sweeps.options import Options
from opdiff.text.phrases import say

CORE = "OPDIFF_CORE"
_REPORT_EVERY = 100  # milliseconds between reports; one for each result would cost more than the result
_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class InlineExecutor(Executor):
    """Uses the sides that this process has started, which suits a short list in a notebook."""

    def __init__(self, options: Options) -> None:
        self.settings = options.settings()
        self.builds = tuple(pool.builds(*self.settings.sides))

    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]:
        return ([outcome] for shard in shards for outcome in job.outcomes(shard, self.settings))

    def close(self) -> None:
        """The sides keep running, for later calls."""


class LocalExecutor(Executor):
    """A process for each set of environment variables. One that dies is replaced."""

    def __init__(self, options: Options, packed: bytes, environments: Sequence[dict[str, str]]) -> None:
        self.options, self.packed, self.size = options, packed, len(environments)
        self.processes: list[JobProcess] = []
        self.resources = contextlib.ExitStack()
        try:
            shared = self.resources.enter_context(forkservers.sharing())  # one import of each framework
            self.processes.extend(JobProcess(packed, shared | environment) for environment in environments)
            self.builds = self.processes[0].builds()
            for process in self.processes[1:]:
                self.check_builds(process.builds())
        except BaseException:
            self.close()
            raise

    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]:
        suspects: deque[Shard] = deque()
        while busy := self._feed(job, shards, suspects):
            for process in (busy[channel] for channel in wait(busy)):
                if (outcomes := process.receive()) is not None:
                    yield outcomes
                    continue
                # The last outcomes died with the process, so only an item that ran alone can be blamed.
                if len(process.pending) == 1:
                    yield [job.lost(process.pending[0], self._error(process.join()))]
                else:
                    suspects.extend([item] for item in process.pending)
                self._replace(process)

    def close(self) -> None:
        for process in self.processes:
            process.channel.close()
        for process in self.processes:
            process.join()
        self.resources.close()

    def _feed(self, job: Job, shards: Iterator[Shard], suspects: deque[Shard]) -> dict[Any, JobProcess]:
        """Give work to the idle processes. Returns the busy ones, by their channels."""
        for process in list(self.processes):
            if not process.pending and (shard := suspects.popleft() if suspects else next(shards, None)):
                (process if process.poll() is None else self._replace(process)).submit(job, shard)
        return {process.channel: process for process in self.processes if process.pending}

    def _replace(self, dead: JobProcess) -> JobProcess:
        dead.join()
        self.processes[self.processes.index(dead)] = process = JobProcess(self.packed, dead.environment)
        self.check_builds(process.builds())
        return process

    def _error(self, ending: str) -> Record:
        text = say("opdiff failed, which is not a framework's fault: {message}", message=ending)
        return Record(None, self.options.settings(), self.builds[0], self.builds[1], "error", text)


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

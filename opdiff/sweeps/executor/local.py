"""Run jobs in processes of this machine, which each keep their own two sides running."""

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
from opdiff.sides.calls import Build
from opdiff.sweeps.jobs import Executor, Job, Shard, row_of
from opdiff.sweeps.options import Options
from opdiff.sweeps.rows import Row
from opdiff.text.phrases import say

CORE = "OPDIFF_CORE"
_REPORT_EVERY = 100  # milliseconds between reports; one for each result would cost more than the result
_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class LocalExecutor(Executor):
    """A process for each set of environment variables. One that dies is replaced."""

    def __init__(self, options: Options, packed: bytes, environments: Sequence[dict[str, str]]) -> None:
        super().__init__(options)
        self.packed, self.environments, self.size = packed, environments, len(environments)
        self.processes: list[JobProcess] = []

    def start(self) -> None:
        shared = self.resources.enter_context(forkservers.sharing())  # one import of each framework
        self.resources.callback(self._stop)
        self.processes.extend(JobProcess(self.packed, shared | variables) for variables in self.environments)
        self.builds = self.processes[0].builds()
        for process in self.processes[1:]:
            self.check_builds(process.builds())

    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Row]]:
        suspects: deque[Shard] = deque()
        while busy := self._feed(job, shards, suspects):
            for process in (busy[channel] for channel in wait(busy)):
                if answers := process.receive():
                    yield answers
                    continue
                # The last answers died with the process, so only a task that ran alone can be blamed.
                if len(process.pending) == 1:
                    yield [self._failed(process.pending[0], process.join())]
                else:
                    suspects.extend([task] for task in process.pending)
                self._replace(process)

    def _stop(self) -> None:
        for process in self.processes:
            process.channel.close()
        for process in self.processes:
            process.join()

    def _feed(self, job: Job, shards: Iterator[Shard], suspects: deque[Shard]) -> dict[Any, JobProcess]:
        """Give work to the idle processes. Returns the busy ones, by their channels."""
        for process in list(self.processes):
            if not process.pending and (shard := suspects.popleft() if suspects else next(shards, None)):
                (process if process.poll() is None else self._replace(process)).send((job, shard), shard)
        return {process.channel: process for process in self.processes if process.pending}

    def _replace(self, dead: JobProcess) -> JobProcess:
        dead.join()
        self.processes[self.processes.index(dead)] = process = JobProcess(self.packed, dead.environment)
        self.check_builds(process.builds())
        return process

    def _failed(self, task: Row, ending: str) -> Row:
        text = say("opdiff failed, which is not a framework's fault: {message}", message=ending)
        error = Record(None, self.options.settings(), self.builds[0], self.builds[1], "error", text)
        return row_of(task["case"], error) | task


class JobProcess(subprocess.Popen[bytes]):
    """Not from `multiprocessing`, since Dask's workers can't have such children."""

    def __init__(self, packed: bytes, environment: dict[str, str]) -> None:
        self.environment = environment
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
        self.send(packed)

    def send(self, message: Any, tasks: Shard = ()) -> None:
        self.pending = tasks
        """Those that it hasn't answered yet."""
        with contextlib.suppress(OSError):  # `receive` notices the death
            messages.send(self.channel, message)

    def receive(self) -> list[Any]:
        """The next answers; none if the process has died."""
        try:
            answers = messages.receive(self.channel)
        except (EOFError, OSError):
            return []
        if isinstance(answers[-1], OpdiffError):
            raise answers[-1]
        self.pending = self.pending[len(answers) :]
        return answers

    def builds(self) -> list[Build]:
        """Its first answers, once its sides have started."""
        if not (builds := self.receive()):
            raise OpdiffError(f"a worker of the sweep did not start: {self.join()}")
        return builds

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


# What follows runs in the process.


def serve(descriptor: int) -> None:
    """Answer the options with the builds, and then the tasks of each shard, in order."""
    outbox = _Outbox(channel := socket.socket(fileno=descriptor))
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
    outbox.send(*pool.builds(*settings.sides))
    if core:
        pool.pin(int(core), *settings.sides)
    gc.freeze()
    # Sides have their timeout. This timer ends the process if our own code spins on one task.
    own_seconds = 30 + 2 * settings.timeout
    while True:
        job, tasks = messages.receive(channel)
        signal.setitimer(signal.ITIMER_PROF, own_seconds)
        for answer in job.answers(tasks, settings):
            outbox.waiting.append(answer)
            signal.setitimer(signal.ITIMER_PROF, own_seconds)
        outbox.send()


class _Outbox:
    def __init__(self, channel: socket.socket) -> None:
        self.channel, self.lock = channel, threading.Lock()
        self.waiting: deque[Row] = deque()

    def send(self, *last: Any) -> None:
        """Send what is waiting, and then these."""
        with self.lock:
            if answers := [*(self.waiting.popleft() for _ in range(len(self.waiting))), *last]:
                messages.send(self.channel, answers)

    def keep_reporting(self) -> None:
        """Until the channel closes, which also happens if the sweep is killed."""
        watch = select.poll()
        watch.register(self.channel, select.POLLHUP)
        with contextlib.suppress(OSError):
            while not watch.poll(_REPORT_EVERY):
                self.send()
        with self.lock:  # never released, so closing the sides is not reported as a crash
            _exit()


def _exit() -> None:
    try:
        pool.close()
    finally:
        os._exit(0)

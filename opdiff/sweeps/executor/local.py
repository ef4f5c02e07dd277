"""Run jobs on this machine."""

from __future__ import annotations

import contextlib
import selectors
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from opdiff.checks.record import Record
from opdiff.sides import forkservers, pool
from opdiff.sweeps.executor.base import Executor, Shard
from opdiff.sweeps.executor.process import JobProcess
from opdiff.sweeps.jobs import Job
from opdiff.sweeps.options import Options
from opdiff.text.phrases import say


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
            for process in _ready(busy):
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

    def _feed(self, job: Job, shards: Iterator[Shard], suspects: deque[Shard]) -> list[JobProcess]:
        for process in list(self.processes):
            if not process.pending and (shard := suspects.popleft() if suspects else next(shards, None)):
                (process if process.poll() is None else self._replace(process)).submit(job, shard)
        return [process for process in self.processes if process.pending]

    def _replace(self, dead: JobProcess) -> JobProcess:
        dead.join()
        self.processes[self.processes.index(dead)] = process = JobProcess(self.packed, dead.environment)
        self.check_builds(process.builds())
        return process

    def _error(self, ending: str) -> Record:
        text = say("opdiff failed, which is not a framework's fault: {message}", message=ending)
        return Record(None, self.options.settings(), self.builds[0], self.builds[1], "error", text)


def _ready(processes: Iterable[JobProcess]) -> list[JobProcess]:
    with selectors.PollSelector() as selector:
        for process in processes:
            selector.register(process.channel, selectors.EVENT_READ, process)
        return [key.data for key, _ in selector.select()]

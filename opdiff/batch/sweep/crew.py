"""Who does a sweep's work: lanes on this machine, or this process itself."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from opdiff.batch.sweep.jobs import Job
from opdiff.batch.sweep.terms import Terms
from opdiff.engine.record import Record
from opdiff.errors import OpdiffError
from opdiff.phrases import say
from opdiff.sides import keepers, pool, wire
from opdiff.sides.calls import Build

Builds = tuple[Build, ...]
Shard = Sequence[Any]

_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from opdiff.batch.sweep.lane import serve; serve(int(sys.argv[1]))"
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Crew(ABC):
    builds: Builds
    size = 1

    def run(self, job: Job, items: Iterable[Any], count: int) -> Iterator[list[Any]]:
        """An outcome for each item, in batches, as they come."""
        items, most = iter(items), max(1, min(job.shard, count // (4 * self.size)))
        return self.run_shards(job, iter(lambda: list(islice(items, most)), []))

    @abstractmethod
    def run_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]: ...

    @abstractmethod
    def close(self) -> None: ...

    def check_builds(self, builds: Builds) -> None:
        for ours, theirs in zip(self.builds, builds, strict=True):
            if identity(ours) != identity(theirs):
                raise OpdiffError(
                    f"the workers have different builds of {ours.name}: {identity(ours)} and "
                    f"{identity(theirs)}. A sweep needs the same build throughout."
                )


def identity(build: Build) -> dict[str, Any]:
    """What makes two builds the same, wherever they are installed and whatever they are called."""
    names = "framework", "version", "commit", "device", "hardware", "mode", "flags", "env", "tf32"
    return {name: getattr(build, name) for name in names if getattr(build, name)}


class ThisProcess(Crew):
    """Uses the sides that are warm already, which suits a short list in a notebook."""

    def __init__(self, terms: Terms) -> None:
        self.settings = terms.settings()
        self.builds = tuple(pool.builds(*self.settings.sides))

    def run_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]:
        return ([outcome] for shard in shards for outcome in job.outcomes(shard, self.settings))

    def close(self) -> None:
        """The sides stay warm for whatever comes next."""


class Lanes(Crew):
    """One lane for each environment. They are subprocesses, since Dask's workers can't have others."""

    def __init__(self, terms: Terms, twins: bytes, environments: Sequence[dict[str, str]]) -> None:
        self.terms, self.twins, self.size = terms, twins, len(environments)
        self.lanes: list[_Lane] = []
        self.resources = contextlib.ExitStack()
        try:
            shared = self.resources.enter_context(keepers.sharing())  # each framework is imported only once
            self.lanes.extend(_Lane(terms, twins, shared | environment) for environment in environments)
            self.builds = self.lanes[0].greeting()
            for lane in self.lanes[1:]:
                self.check_builds(lane.greeting())
        except BaseException:
            self.close()
            raise

    def run_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]:
        suspects: deque[Shard] = deque()
        while busy := self._feed(job, shards, suspects):
            for lane in _ready(busy):
                if (outcomes := lane.receive()) is not None:
                    yield outcomes
                    continue
                # The last outcomes died with the lane, so only an item that ran alone can be blamed.
                if len(lane.owed) == 1:
                    yield [job.lost(lane.owed[0], self._error(lane.fate()))]
                else:
                    suspects.extend([item] for item in lane.owed)
                self._replace(lane)

    def close(self) -> None:
        for lane in self.lanes:
            lane.channel.close()
        for lane in self.lanes:
            lane.fate()
        self.resources.close()

    def _feed(self, job: Job, shards: Iterator[Shard], suspects: deque[Shard]) -> list[_Lane]:
        for lane in list(self.lanes):
            if not lane.owed and (shard := suspects.popleft() if suspects else next(shards, None)):
                (lane if lane.process.poll() is None else self._replace(lane)).send(job, shard)
        return [lane for lane in self.lanes if lane.owed]

    def _replace(self, dead: _Lane) -> _Lane:
        dead.fate()
        self.lanes[self.lanes.index(dead)] = lane = _Lane(self.terms, self.twins, dead.environment)
        self.check_builds(lane.greeting())
        return lane

    def _error(self, fate: str) -> Record:
        text = say("opdiff failed, which is not a framework's fault: {message}", message=fate)
        return Record(None, self.terms.settings(), self.builds[0], self.builds[1], "error", text)


def _ready(lanes: Iterable[_Lane]) -> list[_Lane]:
    with selectors.PollSelector() as selector:
        for lane in lanes:
            selector.register(lane.channel, selectors.EVENT_READ, lane)
        return [key.data for key, _ in selector.select()]


class _Lane:
    """Our end of a lane's process."""

    def __init__(self, terms: Terms, twins: bytes, environment: dict[str, str]) -> None:
        self.environment = environment
        self.owed: Shard = ()
        """The items that it has been sent and hasn't answered."""
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *map(str, sys.path)],
                env=os.environ | _ONE_THREAD | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the sweep, which then hangs up
            )
        self._post((terms, twins))

    def greeting(self) -> Builds:
        if (builds := self._answer()) is None:
            raise OpdiffError(f"a worker of the sweep did not start: {self.fate()}")
        return builds

    def send(self, job: Job, shard: Shard) -> None:
        self.owed = shard
        self._post((job, shard))

    def receive(self) -> list[Any] | None:
        """The next outcomes; None if the lane has died."""
        if outcomes := self._answer():
            self.owed = self.owed[len(outcomes) :]
        return outcomes

    def fate(self) -> str:
        """Hang up, see the process out, and say how it ended."""
        self.channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        status = self.process.wait()
        if status == -signal.SIGPROF:
            return "it spent too long on this call"
        return f"its process ended with {signal.Signals(-status).name if status < 0 else f'status {status}'}"

    def _post(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # `_answer` notices the death
            wire.send(self.channel, message)

    def _answer(self) -> Any:
        try:
            answer = wire.receive(self.channel)
        except (EOFError, OSError):
            return None
        if isinstance(answer, OpdiffError):
            raise answer
        return answer

"""Run a sweep's shards on a Dask cluster. Each thread of a Dask worker drives one lane."""

from __future__ import annotations

import contextlib
import threading
import uuid
from collections.abc import Iterator
from itertools import islice
from typing import Any

from opdiff.batch.sweep.crew import Builds, Crew, Lanes, Shard
from opdiff.batch.sweep.jobs import COMPARE, Job
from opdiff.batch.sweep.terms import Terms
from opdiff.errors import OpdiffError

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 300
_IDLE_SECONDS = 60  # a lane that gets no shard for this long ends: its sweep may have been killed


class Cluster(Crew):
    """Dask runs a lost worker's shards again elsewhere. Only the caller writes, so none counts twice."""

    def __init__(self, terms: Terms, twins: bytes, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise OpdiffError("a scheduler needs Dask; run: pip install distributed") from None
        self.sweep = uuid.uuid4().hex
        self.context = self.sweep, terms, twins
        try:
            self.client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OpdiffError(f"there is no Dask scheduler at {address}: {error}") from None
        try:
            with _explained():
                self.client.wait_for_workers(1, timeout=_WORKER_SECONDS)
                self.size = self._threads()
                # One for each thread, so that all the lanes start together.
                self.builds = self.client.gather([self._submit(COMPARE, []) for _ in range(self.size)])[0][0]
        except BaseException:
            self.close()
            raise

    def run_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]:
        from distributed import as_completed

        running = as_completed(loop=self.client.loop)
        while True:
            with _explained():
                room = max(0, 3 * self._threads() - running.count())  # workers come and go
                running.update([self._submit(job, shard) for shard in islice(shards, room)])
                if (future := next(running, None)) is None:
                    return
                builds, outcomes = future.result()
            self.check_builds(builds)
            yield outcomes

    def close(self) -> None:
        with contextlib.suppress(Exception):  # without a scheduler, the lanes end once they are idle
            if self.client.status == "running":
                self.client.run(_dismiss, self.sweep, on_error="ignore")
        self.client.close()

    def _submit(self, job: Job, shard: Shard) -> Any:
        return self.client.submit(_run_shard, _Parcel(*self.context, job, shard), pure=False)

    def _threads(self) -> int:
        return max(1, sum(self.client.nthreads().values()))


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OpdiffError:
        raise
    except Exception as error:
        raise OpdiffError(
            f"the Dask cluster failed: {type(error).__name__}: {error}. Each worker needs opdiff and "
            "both sides. The results so far are kept, and the same command resumes."
        ) from None


# What follows runs on the workers.


class _Parcel:
    """A task's arguments, in a type that Dask doesn't search for keys."""

    def __init__(self, sweep: str, terms: Terms, twins: bytes, job: Job, shard: Shard) -> None:
        self.sweep, self.terms, self.twins, self.job, self.shard = sweep, terms, twins, job, shard


_idle: dict[Lanes, tuple[str, threading.Timer]] = {}
_lock = threading.Lock()


def _run_shard(parcel: _Parcel) -> tuple[Builds, list[Any]]:
    lane = _take(parcel.sweep) or Lanes(parcel.terms, parcel.twins, [{}])
    try:
        outcomes = [x for batch in lane.run_shards(parcel.job, iter([parcel.shard])) for x in batch]
    except BaseException:
        lane.close()
        raise
    timer = threading.Timer(_IDLE_SECONDS, _dismiss, [parcel.sweep, lane])
    timer.daemon = True
    with _lock:
        _idle[lane] = parcel.sweep, timer
        timer.start()
    return lane.builds, outcomes


def _take(sweep: str, only: Lanes | None = None) -> Lanes | None:
    with _lock:
        for lane, (owner, timer) in _idle.items():
            if owner == sweep and only in (None, lane):
                timer.cancel()
                del _idle[lane]
                return lane
    return None


def _dismiss(sweep: str, only: Lanes | None = None) -> None:
    while lane := _take(sweep, only):
        lane.close()

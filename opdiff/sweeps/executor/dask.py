"""Run jobs on a Dask cluster. Each thread of a Dask worker drives a local executor of one process."""

import contextlib
import threading
import uuid
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.sweeps.executor.local import LocalExecutor
from opdiff.sweeps.jobs import COMPARE, Builds, Executor, Job, Shard
from opdiff.sweeps.options import Options

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 300
_IDLE_SECONDS = 60  # a process that gets no shard for this long ends: its sweep may have been killed


class DaskExecutor(Executor):
    """Dask runs a lost worker's shards again elsewhere. Only the caller writes, so none counts twice."""

    def __init__(self, options: Options, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise OpdiffError("a scheduler needs Dask; run: pip install distributed") from None
        self.sweep = uuid.uuid4().hex
        self.context = self.sweep, options, options.pack()
        try:
            self.client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OpdiffError(f"there is no Dask scheduler at {address}: {error}") from None
        try:
            with _explained():
                self.client.wait_for_workers(1, timeout=_WORKER_SECONDS)
                self.size = self._threads()
                # One for each thread, so that all the processes start together.
                self.builds = self.client.gather([self._submit(COMPARE, []) for _ in range(self.size)])[0][0]
        except BaseException:
            self.close()
            raise

    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]:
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
        with contextlib.suppress(Exception):  # without a scheduler, the processes end once they are idle
            if self.client.status == "running":
                self.client.run(_close_idle, self.sweep, on_error="ignore")
        self.client.close()

    def _submit(self, job: Job, shard: Shard) -> Any:
        task = partial(_run_shard, *self.context, job, shard)  # Dask would search arguments for its keys
        return self.client.submit(task, pure=False)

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


_idle: dict[LocalExecutor, tuple[str, threading.Timer]] = {}
_lock = threading.Lock()


def _run_shard(
    sweep: str, options: Options, packed: bytes, job: Job, shard: Shard
) -> tuple[Builds, list[Any]]:
    executor = _take(sweep) or LocalExecutor(options, packed, [{}])
    try:
        outcomes = [x for batch in executor.map_shards(job, iter([shard])) for x in batch]
    except BaseException:
        executor.close()
        raise
    timer = threading.Timer(_IDLE_SECONDS, _close_idle, [sweep, executor])
    timer.daemon = True
    with _lock:
        _idle[executor] = sweep, timer
        timer.start()
    return executor.builds, outcomes


def _take(sweep: str, only: LocalExecutor | None = None) -> LocalExecutor | None:
    with _lock:
        for executor, (owner, timer) in _idle.items():
            if owner == sweep and only in (None, executor):
                timer.cancel()
                del _idle[executor]
                return executor
    return None


def _close_idle(sweep: str, only: LocalExecutor | None = None) -> None:
    while executor := _take(sweep, only):
        executor.close()

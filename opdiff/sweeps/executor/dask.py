"""Run jobs on a Dask cluster. Each thread of a Dask worker drives a local executor of one process."""

import contextlib
import threading
import uuid
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.sides.calls import Build
from opdiff.sweeps.executor.local import LocalExecutor
from opdiff.sweeps.jobs import COMPARE, Executor, Job, Shard
from opdiff.sweeps.options import Options
from opdiff.sweeps.rows import Row

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 300
_IDLE_SECONDS = 60  # a process that gets no shard for this long ends: its sweep may have been killed


class DaskExecutor(Executor):
    """Dask runs a lost worker's shards again elsewhere. Only the caller writes, so none counts twice."""

    def __init__(self, options: Options, address: str) -> None:
        super().__init__(options)
        try:
            import distributed
        except ImportError:
            raise OpdiffError("a scheduler needs Dask; run: pip install distributed") from None
        self.sweep, self.packed = uuid.uuid4().hex, options.pack()
        try:
            self.client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OpdiffError(f"there is no Dask scheduler at {address}: {error}") from None

    def start(self) -> None:
        self.resources.callback(self._stop)
        with _explained():
            self.client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            self.size = self._threads()
            # One for each thread, so that all the processes start together.
            self.builds = self.client.gather([self._submit(COMPARE, []) for _ in range(self.size)])[0][0]

    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Row]]:
        from distributed import as_completed

        running = as_completed(loop=self.client.loop)
        while True:
            with _explained():
                room = max(0, 3 * self._threads() - running.count())  # workers come and go
                running.update([self._submit(job, shard) for shard in islice(shards, room)])
                if (future := next(running, None)) is None:
                    return
                builds, answers = future.result()
            self.check_builds(builds)
            yield answers

    def _stop(self) -> None:
        with contextlib.suppress(Exception):  # without a scheduler, the processes end once they are idle
            if self.client.status == "running":
                self.client.run(_close_idle, self.sweep, on_error="ignore")
        self.client.close()

    def _submit(self, job: Job, shard: Shard) -> Any:
        # As a partial, since Dask would search arguments for its keys.
        run = partial(_run, self.sweep, self.options, self.packed, job, shard)
        return self.client.submit(run, pure=False)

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


_idle: dict[str, tuple[LocalExecutor, threading.Timer]] = {}
"""By sweep and thread. Whoever pops an entry owns its executor."""


def _run(sweep: str, options: Options, packed: bytes, job: Job, shard: Shard) -> tuple[list[Build], Shard]:
    key = f"{sweep} {threading.get_ident()} "
    executor = _take(key) or LocalExecutor(options, packed, [{}])
    try:
        if not executor.processes:
            executor.start()
        answers = [answer for batch in executor.map_shards(job, iter([shard])) for answer in batch]
    except BaseException:
        executor.resources.close()
        raise
    timer = threading.Timer(_IDLE_SECONDS, _close_idle, [key])
    timer.daemon = True
    _idle[key] = executor, timer
    timer.start()
    return executor.builds, answers


def _take(key: str) -> LocalExecutor | None:
    if entry := _idle.pop(key, None):
        entry[1].cancel()
    return entry[0] if entry else None


def _close_idle(prefix: str) -> None:
    for key in list(_idle):
        if key.startswith(prefix) and (executor := _take(key)):
            executor.resources.close()

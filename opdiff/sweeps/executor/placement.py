"""Choose the executor that the user's options ask for."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from opdiff.errors import OpdiffError
from opdiff.sweeps.executor.dask import DaskExecutor
from opdiff.sweeps.executor.local import CORE, LocalExecutor
from opdiff.sweeps.jobs import Executor
from opdiff.sweeps.options import Options

_CALLS_PER_PROCESS = 16  # for fewer, starting a process costs more than it saves
_BYTES_PER_PROCESS = 2 << 30
_VISIBLE = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "xpu": "XPU_VISIBLE_DEVICES"}

Gpus = str | Iterable[int] | None


@dataclass(frozen=True)
class Placement:
    """Where the work is done. It never changes a result."""

    workers: int | None = None
    gpus: Gpus = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if not (self.workers is None or (isinstance(self.workers, int) and 0 <= self.workers <= 1024)):
            raise OpdiffError(f"workers must be a whole number from 0 to 1024, not {self.workers!r}")
        if sum(option is not None for option in (self.workers, self.gpus, self.scheduler)) > 1:
            raise OpdiffError("give only one of workers, gpus and scheduler; each says where the work runs")

    @contextmanager
    def started(self, options: Options, calls: int) -> Iterator[Executor]:
        executor = Executor(options)
        if self.scheduler is not None:
            executor = DaskExecutor(options, self.scheduler)
        elif self.workers != 0:
            executor = LocalExecutor(options, options.pack(), self.environments(options, calls))
        with executor.resources:
            executor.start()
            yield executor

    def environments(self, options: Options, calls: int) -> list[dict[str, str]]:
        """The environment variables of each process."""
        devices = {side.device for side in options.settings().sides} - {"cpu"}
        if self.gpus is None and devices:
            return [{}] * (self.workers or 1)
        if self.gpus is None:
            count = self.workers or processes_for(psutil.virtual_memory().total, calls // _CALLS_PER_PROCESS)
            # Each is pinned to a core, but only if there are as many processes as cores.
            return [{CORE: str(core)} for core in cores] if len(cores := _cores()) == count else [{}] * count
        if not devices or any(":" in device for device in devices):
            raise OpdiffError("gpus needs a side on a device without a number, such as paddle:gpu")
        variables = {_VISIBLE.get(device, "CUDA_VISIBLE_DEVICES") for device in devices}
        return [{name: _visible(name, number) for name in variables} for number in _numbers(self.gpus)]


def processes_for(memory: int, most: int) -> int:
    """One for each core, as far as these bytes suffice."""
    return max(1, min(len(_cores()) or os.cpu_count() or 1, memory // _BYTES_PER_PROCESS, most))


def _cores() -> list[int]:
    """Those that this process may use; none where the system doesn't say."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def _numbers(gpus: str | Iterable[int]) -> list[int]:
    text = gpus if isinstance(gpus, str | int) else ",".join(map(str, gpus))
    spans = [re.fullmatch(r"\s*(\d{1,3})(?:-(\d{1,3}))?\s*", part) for part in str(text).split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    if not all(ranges):
        raise OpdiffError(f"{text!r} doesn't name GPUs; write numbers and ranges, as in 0,2-3")
    return [number for numbers in ranges for number in numbers]


def _visible(variable: str, number: int) -> str:
    """Numbers count within the devices that this process may see."""
    if (allowed := os.environ.get(variable)) is None:
        return str(number)
    if number >= len(devices := [device for device in allowed.split(",") if device]):
        raise OpdiffError(f"there is no device {number} among {variable}={allowed}; they count from 0")
    return devices[number]

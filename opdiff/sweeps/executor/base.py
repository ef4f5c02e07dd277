"""What every executor does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.sides.calls import Build
from opdiff.sweeps.jobs import Job

Builds = tuple[Build, ...]
Shard = Sequence[Any]


class Executor(ABC):
    builds: Builds
    size = 1
    """How many shards it runs at once."""

    def map(self, job: Job, items: Iterable[Any], count: int) -> Iterator[list[Any]]:
        """An outcome for each of the `count` items, in batches, as they come."""
        items, most = iter(items), max(1, min(job.shard, count // (4 * self.size)))
        return self.map_shards(job, iter(lambda: list(islice(items, most)), []))

    @abstractmethod
    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]: ...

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
    patch = {"patch": {key: build.patch[key] for key in ("apis", "digest")}} if build.patch else {}
    return {name: getattr(build, name) for name in names if getattr(build, name)} | patch

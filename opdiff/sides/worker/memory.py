"""Hold a call to its memory limit."""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import sys
from collections.abc import Iterator
from functools import cache

from opdiff.sides.side import Side

_SLACK = 1 << 26  # a framework's first use of a kernel takes buffers of its own
_COMPILER = 2 << 30


@contextlib.contextmanager
def limited(size: int | None, side: Side) -> Iterator[None]:
    """Let the block take this many bytes beyond what the process has. Only Linux does, and only on the CPU."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if size and side.device == "cpu" and sys.platform == "linux":
        size += _COMPILER if side.is_compiled else _SLACK
        limits = [_data_size() + size, *(limit for limit in before if limit != resource.RLIM_INFINITY)]
        resource.setrlimit(resource.RLIMIT_DATA, (min(limits), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _data_size() -> int:
    return int(os.pread(_statistics(os.getpid()), 200, 0).split()[5]) * mmap.PAGESIZE


@cache
def _statistics(pid: int) -> int:
    """It stays open, since opening costs as much as a small call."""
    return os.open(f"/proc/{pid}/statm", os.O_RDONLY)

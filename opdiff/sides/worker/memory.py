"""Hold a call to its memory limit."""

from __future__ import annotations

import contextlib
import os
import resource
import sys
from collections.abc import Iterator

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
    with open("/proc/self/statm", "rb", buffering=0) as pages:
        return int(pages.read(200).split()[5]) * os.sysconf("SC_PAGE_SIZE")

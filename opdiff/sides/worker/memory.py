"""Hold a call to its memory limit."""

from __future__ import annotations

import contextlib
import os
import resource
import sys
from collections.abc import Iterator

SLACK = 1 << 26  # a framework's first use of a kernel takes buffers of its own
COMPILER = 2 << 30


@contextlib.contextmanager
def limited(size: int | None) -> Iterator[None]:
    """Let the block take this many bytes beyond what the process has. Only Linux enforces that."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if size and sys.platform == "linux":
        limits = [_data_size() + size, *(limit for limit in before if limit != resource.RLIM_INFINITY)]
        resource.setrlimit(resource.RLIMIT_DATA, (min(limits), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _data_size() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as pages:
        return int(pages.read(200).split()[5]) * os.sysconf("SC_PAGE_SIZE")

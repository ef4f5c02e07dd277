"""The memory of a call: how much it may take, and what new memory holds."""

import contextlib
import ctypes
import mmap
import os
import resource
import sys
from collections.abc import Callable, Iterator
from functools import cache

from opdiff.sides.side import Side

_SLACK = 1 << 26  # a framework's first use of a kernel takes buffers of its own
_COMPILER = 2 << 30
_M_PERTURB = -6
_VERSIONS = (b"GLIBC_2.2.5", b"GLIBC_2.17")  # of the symbol, on x86-64 and on Arm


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


@contextlib.contextmanager
def filled_with(byte: int) -> Iterator[None]:
    """Fill new memory, so that a kernel that leaves some of it unset can't pass by finding zeros there."""
    _mallopt()(_M_PERTURB, byte ^ 0xFF)
    try:
        yield
    finally:
        _mallopt()(_M_PERTURB, 0)


@cache
def _mallopt() -> Callable[[int, int], int]:
    """Asked for by version, or else the lookup passes over the heap checker that stands in for malloc."""
    if dlvsym := getattr(ctypes.CDLL(None), "dlvsym", None):
        dlvsym.restype = ctypes.c_void_p
        for version in _VERSIONS:
            if address := dlvsym(None, b"mallopt", version):
                return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int)(address)
    return lambda option, value: 0  # only glibc can do it

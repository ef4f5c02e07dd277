"""Fill new memory with dirt, so that a kernel that leaves some of it unset can't pass by finding zeros there."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

_M_PERTURB = -6
_VERSIONS = (b"GLIBC_2.2.5", b"GLIBC_2.17")  # of the symbol, on x86-64 and on Arm


@contextmanager
def dirtied(byte: int) -> Iterator[None]:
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

"""What an exception says about the device. Both frameworks quote the driver's message."""

from __future__ import annotations

import re

from opdiff.sides.calls import FailureKind

# A failed assertion in a kernel is not among these: it is how a GPU refuses a bad index.
_CRASH = re.compile(
    r"illegal (memory access|instruction|address)|misaligned address|CUDA error\((700|71[4-8])\)"
    r"|(ai ?core|vector core|aicpu) execution is abnormal",
    re.IGNORECASE,
)
_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|Fail to alloc memory|_ALLOC(ATION)?_FAILED", re.IGNORECASE
)
_FROM_DRIVER = re.compile(r"\b(CUDA|HIP|NPU|XPU) (driver |function )?error", re.IGNORECASE)
_NO_KERNEL = re.compile(r"not implemented for DT_|not currently supported on the NPU|has no float64")


def device_failure(error: Exception) -> FailureKind | None:
    if _CRASH.search(str(error)):
        return "crash"
    if _NO_KERNEL.search(str(error)):
        return "no-kernel"
    return "too-large" if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) else None


def is_from_driver(error: Exception) -> bool:
    return bool(_FROM_DRIVER.search(str(error)))

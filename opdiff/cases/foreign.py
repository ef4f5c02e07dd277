"""Turn the caller's own objects into arguments, without importing the framework they come from."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place, TensorSpec, walk
from opdiff.dtypes import framework_of, to_numpy
from opdiff.errors import OpdiffError

_PLAIN = (bool, int, float, complex, str, type(None), type(...), TensorSpec, DType, Place)


def strides_of(value: Any) -> tuple[int, ...] | None:
    """In elements. None for a contiguous array, and for a layout that only numpy has, such as a reversed one."""
    if framework := framework_of(value):
        if 0 in value.shape or value.is_contiguous():
            return None
        return tuple(value.stride() if framework == "torch" else value.get_strides())
    if not isinstance(value, np.ndarray) or value.flags.c_contiguous:
        return None
    is_possible = all(step >= 0 and step % value.itemsize == 0 for step in value.strides)
    return tuple(step // value.itemsize for step in value.strides) if is_possible else None


def to_argument(value: Any) -> Any:
    return walk(value, lambda leaf, _: _leaf(leaf))


def _leaf(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray) or (framework_of(value) and hasattr(value, "shape")):
        array = np.array(to_numpy(value), order="C")  # a copy, so that later edits don't change the case
        if dtypes.name_of(array.dtype) not in dtypes.NAMES:
            raise OpdiffError(f"arrays of {array.dtype} can't be checked; use {', '.join(dtypes.NAMES)}")
        return TensorSpec.of(array, strides_of(value))
    if framework_of(value):
        name = str(value).rpartition(".")[2]
    else:
        name = np.dtype(value).name if isinstance(value, type | np.dtype) else ""
    if name in dtypes.NAMES:
        return DType(name)
    raise OpdiffError(
        f"a {type(value).__name__} can't be an argument of a case; "
        "pass arrays, numbers, strings, dtypes, slices, or lists and tuples of them"
    )

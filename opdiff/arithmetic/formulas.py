"""Evaluate a formula: a Python expression in a call's parameters, `out` and `g`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.ops.drawing import Arguments

Kernel = Callable[..., Array]
"""Runs one of a side's functions, given its name and its arguments."""

WIDER = {"bfloat16": "float32", "float16": "float32", "float32": "float64", "float64": "float64"}


def variables(record: Record, inputs: Mapping[str, Array], **results: Mapping[Any, Array]) -> dict[str, Any]:
    """What a formula can name: the call's parameters and `results`. Several arrays under one name are a list."""
    assert record.case is not None
    lists = {name: list(arrays.values()) for name, arrays in results.items()}
    arguments = Arguments(bind(record.case).named, inputs.__getitem__)
    return {**arguments, **{name: x[0] if len(x) == 1 else x for name, x in lists.items()}}


def fma(a: Any, b: Any, c: Any) -> Array:
    """a * b + c, rounded once."""
    dtype = np.result_type(a, b, c)
    a, b, c = (np.asarray(x, np.float64) for x in (a, b, c))
    total = (product := a * b) + c
    if dtype == np.float64:  # add the rounding errors of the product (Dekker) and of the sum (Knuth)
        p, q = (x * (2**27 + 1) - (x * (2**27 + 1) - x) for x in (a, b))
        error = p * q - product + p * (b - q) + (a - p) * q + (a - p) * (b - q)
        error = error + ((product - (total - (total - product))) + (c - (total - product)))
        total = np.where(np.isfinite(error) & (error != 0), total + error, total)
    return dtypes.cast(total, dtype)


def evaluate(formula: str, known: Mapping[str, Any], kernel: Kernel) -> Array:
    """Only for text that this package wrote. Any name that isn't known is a kernel."""
    code = compile(formula, "<formula>", "eval")
    scope = {name: partial(kernel, name) for name in code.co_names} | {"fma": fma, "where": np.where}
    scope |= {name: partial(dtypes.cast, dtype=name) for name in WIDER}
    return np.asarray(eval(code, {"__builtins__": {}}, scope | dict(known)))

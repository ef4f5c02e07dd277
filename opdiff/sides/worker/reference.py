"""Run a call whose gradients are finite differences of its forward."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import walk
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.sides.calls import Absent, Call
from opdiff.sides.wire import Packed
from opdiff.sides.worker import numeric
from opdiff.sides.worker.adapter import Adapter, Function

Values = dict[Key, Packed | Absent]
Attempt = Callable[[Call, Function, tuple[str, ...]], Values]


def numerically(adapter: Adapter, attempt: Attempt, call: Call, function: Function) -> Values:
    """Each gradient is stacked on the bound of its error."""
    function = _on_arrays(adapter, function) if call.numeric == "numpy" else function
    values = attempt(call, function, ())
    assert isinstance(call.upstream, dict)
    shapes = {
        where: y.bits.shape
        for where, y in values.items()
        if where in call.upstream and isinstance(y, Packed) and dtypes.is_inexact(y.dtype)
    }
    upstream = [np.resize(call.upstream[where].bits, shape) for where, shape in shapes.items()]

    def outputs(name: str, x: Array) -> list[Array]:
        with contextlib.suppress(Exception):  # a step may leave the function's domain
            found: Any = attempt(replace(call, inputs=call.inputs | {name: Packed.of(x)}), function, ())
            return [dtypes.widen(found[where].bits).reshape(shape) for where, shape in shapes.items()]
        return [np.full(shape, np.nan) for shape in shapes.values()]

    for name in call.differentiate:
        x, where = call.inputs[name], Key.of("grad", name)
        if x.dtype in ("float16", "bfloat16"):
            values[where] = Absent("no-kernel", "finite differences need a forward in float32 or float64")
            continue
        try:
            values[where] = Packed.of(np.stack(numeric.gradient(partial(outputs, name), x.bits, upstream)))
        except numeric.TooMany:
            reason = f"{name} has more than the {numeric.MOST:,} elements that finite differences can cover"
            values[where] = Absent("refused", reason)
    return values


def _on_arrays(adapter: Adapter, function: Function) -> Function:
    def array(value: Any, _: object) -> Any:
        packed = adapter.packed(value) if adapter.is_tensor(value) else None
        return packed.bits.copy() if packed else value

    @np.errstate(all="ignore")
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*walk(args, array), **{key: walk(x, array) for key, x in kwargs.items()})
        except AttributeError as error:
            if error.name not in ("detach", "cpu", "numpy"):
                raise
            result = function(*args, **kwargs)  # it converts the tensors itself
        return walk(result, lambda y, _: np.asarray(y) if isinstance(y, np.generic) else y)

    return call

"""Run a call whose gradients are finite differences of its forward."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import walk
from opdiff.dtypes import Array
from opdiff.keys import OUT, Key
from opdiff.sides.calls import Absent, Call
from opdiff.sides.messages import Packed
from opdiff.sides.worker.adapter import Function
from opdiff.sides.worker.numeric import Loss

Values = dict[Key, Packed | Absent]

_MOST = 10_000  # elements of an input that the function is not elementwise in. Each costs 4 to 16 calls.


class Attempts(Protocol):
    """What this needs of the worker's runner."""

    def attempt(self, call: Call, function: Function, differentiate: tuple[str, ...]) -> Values: ...
    def arguments(self, call: Call, tensors: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]: ...
    def flatten(self, result: Any, where: Key) -> Iterator[tuple[Key, Any]]: ...
    def blaming(self, call: Call, phase: str) -> contextlib.AbstractContextManager[None]: ...


def numerically(runner: Attempts, call: Call, function: Function) -> Values:
    """Each gradient is stacked on the bound of its error."""
    forward = partial(_on_tensors, runner, function)
    if call.numeric == "numpy" and _takes_arrays(runner, function, call):
        forward = partial(_on_arrays, runner, function)
    values = forward(call)
    assert isinstance(call.upstream, dict)
    shapes = {
        where: y.bits.shape
        for where, y in values.items()
        if where in call.upstream and isinstance(y, Packed) and dtypes.is_inexact(y.dtype)
    }
    upstream = [np.resize(call.upstream[where].bits, shape) for where, shape in shapes.items()]

    def outputs(name: str, x: Array) -> list[Array]:
        with contextlib.suppress(Exception):  # a step may leave the function's domain
            found: Any = forward(replace(call, inputs=call.inputs | {name: Packed.of(x)}))
            return [dtypes.widen(found[where].bits).reshape(shape) for where, shape in shapes.items()]
        return [np.full(shape, np.nan) for shape in shapes.values()]

    for name in call.differentiate:
        x, where = call.inputs[name], Key.of("grad", name)
        if x.dtype in ("float16", "bfloat16"):
            values[where] = Absent("no-kernel", "finite differences need a forward in float32 or float64")
            continue
        loss = Loss(partial(outputs, name), x.bits, upstream)
        if x.bits.size > _MOST and not loss.is_elementwise:
            reason = f"{name} has more than the {_MOST:,} elements that finite differences can cover"
            values[where] = Absent("refused", reason)
        else:
            slope, bound, _ = loss.gradient(np.arange(x.bits.size))
            values[where] = Packed.of(np.stack([slope, bound]).reshape(2, *x.bits.shape))
    return values


def _on_tensors(runner: Attempts, function: Function, call: Call) -> Values:
    return runner.attempt(call, lambda *args, **kwargs: _unboxed(function(*args, **kwargs)), ())


@np.errstate(all="ignore")
def _on_arrays(runner: Attempts, function: Function, call: Call) -> Values:
    args, kwargs = runner.arguments(call, {name: x.bits.copy() for name, x in call.inputs.items()})
    with runner.blaming(call, "forward"):
        outputs = runner.flatten(_unboxed(function(*args, **kwargs)), OUT)
        return {where: Packed.of(np.asarray(y)) for where, y in outputs}


def _takes_arrays(runner: Attempts, function: Function, call: Call) -> bool:
    """False for a function that converts tensors itself."""
    try:
        _on_arrays(runner, function, call)
    except Exception as stop:
        return getattr(stop.__context__, "name", None) not in ("detach", "cpu", "numpy")
    return True


def _unboxed(result: Any) -> Any:
    return walk(result, lambda y, _: np.asarray(y) if isinstance(y, np.generic) else y)

"""Run a call whose gradients are finite differences of its forward."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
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
_FEW, _BUDGET = (
    16,
    1 << 21,
)  # for the truth: elements that are always covered, and their count times the call's size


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


def by_differences(runner: Attempts, call: Call, function: Function, own: Values) -> Values:
    """The gradients of the highest order in `own`, each stacked on the bound of its error."""
    assert isinstance(call.upstream, dict)
    fed = {Key(where): g for where, g in call.upstream.items()}
    kind, variables, inner = "grad", dict(call.inputs), call.differentiate[:0]
    if call.directions is not None:  # the function returns the first gradients, and takes the upstream too
        kind, inner = "grad2", call.differentiate
        variables |= {where.upstream_name: g for where, g in fed.items()}
        fed = {Key.of("grad", name): v for name, v in call.directions.items()}
    shapes = {
        k: y.bits.shape for k in fed if isinstance(y := own.get(k), Packed) and y.bits.dtype.kind in "fc"
    }
    upstream = [np.resize(fed[where].bits, shape) for where, shape in shapes.items()]

    def outputs(name: str, x: Array) -> list[Array]:
        now = variables | {name: Packed.of(x)}
        inputs = {key: now[key] for key in call.inputs}
        given = {where: now.get(Key(where).upstream_name, g) for where, g in call.upstream.items()}
        with contextlib.suppress(Exception):  # a step may leave the function's domain
            found: Any = runner.attempt(replace(call, inputs=inputs, upstream=given), function, inner)
            return [dtypes.widen(found[where].bits).reshape(shape) for where, shape in shapes.items()]
        return [np.full(shape, np.nan) for shape in shapes.values()]

    values: Values = {}
    for where in (where for where in own if where.kind == kind and shapes):
        x, known = variables[where.input].bits, own[where]
        if x.dtype.name not in ("float16", "uint16"):
            gradient = known.bits if isinstance(known, Packed) else np.zeros_like(x)
            values[where] = Packed.of(_verified(partial(outputs, where.input), x, upstream, gradient))
    return values


@np.errstate(all="ignore")
def _verified(function: Callable[[Array], list[Array]], x: Array, upstream: list[Array], own: Array) -> Array:
    """A large gradient is first tried along one direction, which tests all its elements at once."""
    loss, found = Loss(function, x, upstream), np.stack([own, np.full_like(own, np.inf)]).reshape(2, -1)
    most = x.size if loss.is_elementwise else max(_FEW, _BUDGET // (x.size + loss.y.size + _BUDGET // 512))
    if x.size > _FEW and not loss.is_elementwise:
        v = np.where(x == 0, 1, x) * np.random.default_rng(0).uniform(-1, 1, x.shape)
        along = Loss(lambda t: function((x + t[0] * v).astype(x.dtype)), np.zeros(1), upstream, False)
        (slope,), (bound,), _ = along.gradient(np.arange(1))
        terms = (np.conj(own) * v).real
        if abs(slope - terms.sum()) <= 2 * bound <= 2.0**-20 * np.abs(terms).sum():
            return np.stack([own, np.zeros_like(own)])
    at = np.unique(np.linspace(0, x.size - 1, min(x.size, most)).astype(int))
    found[0, at], found[1, at], _ = loss.gradient(at)
    return found.reshape(2, *x.shape)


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

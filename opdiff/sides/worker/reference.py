"""Run a call whose gradients are finite differences of its forward."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import walk
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.sides.calls import Absent, Call
from opdiff.sides.messages import Packed
from opdiff.sides.worker.adapter import Function, Tensor
from opdiff.sides.worker.numeric import Loss
from opdiff.sides.worker.runner import Runner, Values

_MOST = 10_000  # elements of an input that the function is not elementwise in. Each costs 4 to 16 calls.
_FEW, _BUDGET = 16, 1 << 21  # a sample has _FEW elements or more, if their count times the call's size allows


def numerically(runner: Runner, call: Call, own: Values | None) -> Values:
    """Each gradient is stacked on the bound of its error. `own` has backward's, if those are to be tested."""
    assert isinstance(call.upstream, dict)
    function = partial(_unboxed, runner.function(call))
    forward, kind = partial(runner.attempt, function=function, differentiate=()), "grad"
    if call.numeric == "numpy" and (_accepts_arrays(runner, call) or not _try_tensors(runner, call)[1]):
        forward = partial(_on_arrays, runner, function)
    given = fed = {Key(where): g for where, g in call.upstream.items()}
    variables = {name: call.inputs[name] for name in call.differentiate}
    if call.directions is not None:  # the function returns the first gradients, and takes the upstream too
        forward, kind = partial(runner.attempt, function=function, differentiate=call.differentiate), "grad2"
        variables |= {where.upstream_name: g for where, g in given.items()}
        fed = {Key.of("grad", name): v for name, v in call.directions.items()}
    elif own and call.api.startswith("torch."):  # torch marks the outputs that it doesn't differentiate
        ends = runner.anew(call, function, call.differentiate)
        fed = {where: given[where] for where, y in ends.items() if where in given and runner.is_tracked(y)}
    values = own or forward(call)
    present = {where: y for where in fed if isinstance(y := values.get(where), Packed)}
    shapes = {where: y.bits.shape for where, y in present.items() if dtypes.is_inexact(y.dtype)}
    upstream = [np.resize(fed[where].bits, shape) for where, shape in shapes.items()]

    def outputs(name: str, x: Array) -> list[Array]:
        moved = {name: Packed.of(x)}
        inputs = {key: moved.get(key, y) for key, y in call.inputs.items()}
        now: Any = {where: moved.get(where.upstream_name, g) for where, g in given.items()}
        with contextlib.suppress(Exception):  # a step may leave the function's domain
            found: Any = forward(replace(call, inputs=inputs, upstream=now))
            return [dtypes.widen(found[where].bits).reshape(shape) for where, shape in shapes.items()]
        return [np.full(shape, np.nan) for shape in shapes.values()]

    for name, x in variables.items():
        where = Key(f"{kind}:{name}")
        if x.dtype in ("float16", "bfloat16"):
            values[where] = Absent("no-kernel", "finite differences need a forward in float32 or float64")
            continue
        loss = Loss(partial(outputs, name), x.bits, upstream)
        if own:
            known = y.bits if isinstance(y := own.get(where), Packed) else np.zeros_like(x.bits)
            values[where] = Packed.of(_tested(loss, upstream, known).reshape(2, *x.bits.shape))
        elif x.bits.size > _MOST and not loss.is_elementwise:
            reason = f"{name} has more than the {_MOST:,} elements that finite differences can cover"
            values[where] = Absent("refused", reason)
        else:
            slope, bound, _ = loss.gradient(np.arange(x.bits.size))
            values[where] = Packed.of(np.stack([slope, bound]).reshape(2, *x.bits.shape))
    return values


@np.errstate(all="ignore")
def _tested(loss: Loss, upstream: list[Array], own: Array) -> Array:
    """A large gradient is first tried along one direction, which tests all its elements at once."""
    x, most = loss.input, loss.input.size
    if not own.any():  # the whole numbers of a step function would pass for a narrow dtype
        loss.eps = dtypes.eps(x.dtype)
    if x.size > _FEW and not loss.is_elementwise:
        v = np.where(x == 0, 1, x) * np.random.default_rng(0).uniform(-1, 1, x.shape)
        along = Loss(lambda t: loss.function((x + t[0] * v).astype(x.dtype)), np.zeros(1), upstream, False)
        ((slope,), (bound,), _), terms = along.gradient(np.arange(1)), (np.conj(own) * v).real
        if abs(slope - terms.sum()) <= 2 * bound <= 2.0**-20 * np.abs(terms).sum():
            return np.stack([own, np.zeros_like(own)])
        most = min(most, max(_FEW, min(_FEW**2, _BUDGET // (x.size + loss.y.size))))
    at = np.linspace(0, x.size - 1, most).round().astype(int)
    found = np.stack([own, np.full_like(own, np.inf)]).reshape(2, -1)
    slope, bound, is_smooth = loss.gradient(at)
    found[:, at] = slope, np.where(is_smooth, bound, np.inf)
    return found


@np.errstate(all="ignore")
def _on_arrays(runner: Runner, function: Function, call: Call) -> Values:
    args, kwargs = runner.arguments(call, {name: x.bits.copy() for name, x in call.inputs.items()})
    with runner.blaming(call, "forward"):
        return {where: Packed.of(np.asarray(y)) for where, y in runner.flatten(function(*args, **kwargs))}


def uses_numpy(runner: Runner, call: Call) -> bool:
    """Whether a user's function gives no gradient because of numpy: it converts its floats, or takes only arrays."""
    outputs, converts = _try_tensors(runner, call)
    if outputs is None:
        return _accepts_arrays(runner, call)
    floats = [y for y in outputs.values() if dtypes.is_inexact(str(y.dtype))]
    return converts and bool(floats) and not any(map(runner.is_tracked, floats))


def _try_tensors(runner: Runner, call: Call) -> tuple[dict[Key, Any] | None, bool]:
    """Its outputs if no tensor refuses `numpy()`, or None if it raises; and whether it converts floats so."""
    tensor_class, outputs, converted = runner.adapter.framework.Tensor, None, list[str]()
    convert = tensor_class.numpy

    def numpy(x: Tensor, **_: Any) -> Array:
        converted.append(str(x.dtype))
        return convert((x.float() if converted[-1] == "torch.bfloat16" else x).detach().cpu())

    with mock.patch.object(tensor_class, "numpy", numpy), contextlib.suppress(Exception):
        outputs = runner.anew(call, runner.function(call), call.differentiate)
    return outputs, any(map(dtypes.is_inexact, converted))


def _accepts_arrays(runner: Runner, call: Call) -> bool:
    with contextlib.suppress(Exception):
        _on_arrays(runner, runner.function(call), call)
        return True
    return False


def _unboxed(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Each of numpy's scalars is an output of its own, and not an item in a list of numbers."""
    return walk(function(*args, **kwargs), lambda y, _: np.asarray(y) if isinstance(y, np.generic) else y)

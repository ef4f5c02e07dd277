"""The values that a probe gives to the arguments that aren't tensors.

They come from the twin's signature: its annotations, its defaults, and names that mean the same in
all of Paddle. Many won't suit the call, and are dropped when a side refuses them.
"""

from __future__ import annotations

import inspect
import math
import re
import typing
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.ops.binding import bind
from opdiff.ops.table import Op
from opdiff.search import editing
from opdiff.search.variation import Trust, Variation, redrawn

_BY_NAME: dict[str, tuple[Any, ...]] = {
    "^name$|^out$|seed|device|place|pin_memory|requires_grad|stop_gradient|_func": (),
    "dtype$": ("float64", "float32", "int64"),
    "^reduction$": ("mean", "sum", "none"),
    "^reduce(_op)?$": ("add", "sum", "mul", "mean", "amax", "amin", "max", "min"),
    "^data_format$": ("NLC", "NHWC", "NDHWC"),
    "^padding_mode$": ("zeros", "border", "reflection"),
    "^mode$": (
        "reflect", "replicate", "circular", "nearest", "linear", "bilinear", "bicubic", "area", "min", "wrap",
        "clip", "complete",
    ),
    "^interpolation$": ("linear", "lower", "higher", "midpoint", "nearest"),
    "^norm$": ("forward", "ortho"),
    "^UPLO$": ("L", "U"),
    "^(p|porder|ord|norm_type)$": (0, 0.5, 1, 2, 3, math.inf, -math.inf),
    "eps|tol$|rcond": (0.1, 1e-3),
    "^(q|label_smoothing|momentum)$": (0.0, 0.1, 1.0),
    "stride|dilation|kernel_size|groups": (1, 2, 3),
    "padding$": (0, 1, 2),
    "idx|_index$|offset|diagonal|shifts|decimals": (0, 1, -1, 2),
}  # fmt: skip
_SIGNED = re.compile("alpha|bias|value|exponent|^(y|scale|weight|min)$")


class _Tensor:
    """What `Tensor` means while an annotation is read."""


def option_variations(case: Case) -> dict[str, list[Variation]]:
    """For each parameter, the other values to try."""
    binding = bind(case)
    if binding.op is None or binding.misfit:
        return {}
    given, variations = editing.arguments(case), {}
    with_tensors = {tensor.parameter for tensor in binding.inputs.values()}
    for name, parameter in binding.op.signature.parameters.items():
        if name in with_tensors or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        now = given.get(name, parameter.default)
        values = {
            repr(value): (value, trust) for value, trust in _candidates(binding.op, parameter, now, case)
        }
        if parameter.default is not parameter.empty:
            values[repr(parameter.default)] = parameter.default, Trust.GUESS
        values.pop(repr(now), None)
        variations[name] = [_variation(name, value, trust) for value, trust in values.values()]
    return variations


def _variation(name: str, value: Any, trust: Trust) -> Variation:
    label = f"{name}=Tensor" if isinstance(value, TensorSpec) else f"{name}={value!r}"
    return Variation(label, partial(_given, name, value), trust)


def _given(name: str, value: Any, case: Case) -> Case:
    return redrawn(editing.with_arguments(case, {name: value}))


def _candidates(op: Op, parameter: inspect.Parameter, now: Any, case: Case) -> Iterator[tuple[Any, Trust]]:
    name = parameter.name
    kinds, literals = _declared(op, parameter)
    if literals:
        yield from ((value, Trust.LIKELY) for value in literals)
        return
    if bool in kinds or isinstance(now, bool):
        yield from ((value, Trust.GUESS) for value in (False, True))
        return
    known = next((values for pattern, values in _BY_NAME.items() if re.search(pattern, name)), None)
    if known is not None:
        guesses = list(known)
    elif editing.is_axis(name):
        guesses = _axes(now, case)
    else:
        guesses = _numbers(name, now, kinds) + (
            _tensors(case) if _Tensor in kinds or name in op.recipes else []
        )
    yield from ((value, Trust.GUESS) for value in guesses)


def _declared(op: Op, parameter: inspect.Parameter) -> tuple[set[Any], list[Any]]:
    """The types in an annotation, and the values of its `Literal`s."""

    def holder() -> None: ...

    holder.__annotations__ = {"it": parameter.annotation}
    try:
        pending = [
            typing.get_type_hints(holder, getattr(op.twin, "__globals__", {}), {"Tensor": _Tensor})["it"]
        ]
    except Exception:  # such as torch.Tensor in a user's twin, while torch is not imported
        return set(), []
    kinds = set()
    literals: list[Any] = []
    while pending:
        hint = pending.pop()
        if typing.get_origin(hint) is Literal:
            literals += typing.get_args(hint)
        elif typing.get_args(hint) and typing.get_origin(hint) not in (list, tuple):
            pending += typing.get_args(hint)
        else:
            kinds.add(hint)
    return kinds, literals


def _axes(now: Any, case: Case) -> list[Any]:
    rank = len(case.tensors[0].shape) if case.tensors else 1
    if isinstance(now, list | tuple) and len(now) > 1:
        return [list(now[::-1]), [n - rank if type(n) is int and n >= 0 else n for n in now]]
    return [*range(min(rank, 3)), -1, *([[0, -1]] if rank > 1 else [])]


def _numbers(name: str, now: Any, kinds: set[Any]) -> list[Any]:
    if float in kinds or isinstance(now, float):  # float32 holds neither 0.1 nor 2.7, which float64 shows up
        return [0.1, 2.7, *([-1.3, 0.0] if _SIGNED.search(name) else [])]
    if isinstance(now, list | tuple) and now and all(type(n) is int for n in now):
        return [[n + 1 for n in now], list(now[::-1]), [1] * len(now)]
    if int in kinds or type(now) is int:
        return [1, 2, 3, *([now + 1] if type(now) is int else [])]
    return []


def _tensors(case: Case) -> list[Any]:
    """An optional tensor is likely to have the first input's shape, or to run along one of the axes."""
    floats = [x for x in case.tensors if x.dtype.startswith("float")]
    shapes = [*(x.shape for x in floats[:1]), *((n,) for x in floats[:2] for n in x.shape[:3])]
    return [TensorSpec(shape, floats[0].dtype) for shape in dict.fromkeys(shapes)]

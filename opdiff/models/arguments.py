"""Find the argument of an operator that a layer's own code gets wrong, by trying other values for it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opdiff.judge.findings import Difference
from opdiff.judge.trial import Rerun
from opdiff.models.causes import Measured, confirmation
from opdiff.models.findings import difference
from opdiff.models.model import dtype_of
from opdiff.ops.table import find
from opdiff.recording.gaps import gaps
from opdiff.sides.worker.intercept import Invocation, intercepted, location
from opdiff.text.phrases import say

_MOST_TRIES = 64


@dataclass(frozen=True)
class _Try:
    """Another value for one argument, in every call that one line makes to one operator."""

    api: str
    line: str
    name: str
    old: Any
    new: Any


def by_arguments(measured: Measured) -> Difference | None:
    part, wanted = measured.part, measured.lasting
    calls: dict[tuple[str, str], Invocation] = {}

    def watch(call: Invocation) -> Any:
        calls.setdefault((call.api, location()[1]), call)
        return call.run()

    with TorchCalls() as theirs:
        replace(part, around=partial(intercepted, watch)).execute(Rerun({}, None))
    for attempt in islice(_tries(calls, theirs.found), _MOST_TRIES if wanted else 0):
        changed = replace(part, around=partial(intercepted, partial(_changed, measured, attempt)))
        after = gaps([*changed.execute(Rerun({}, part.upstream, (0,))), part.runs[1]])
        if all(where in after and measured.gaps[where].is_closed_in(after[where]) for where in wanted) or (
            not any(gap.is_suspect for gap in after.values())
        ):
            operator = attempt.api.rpartition(".")[2]
            values = {
                "name": attempt.name,
                "here": repr(attempt.old),
                "operator": operator,
                "line": attempt.line,
            }
            summary = say("{name} is {here} in the call of {operator} at {line}.", **values)
            evidence = confirmation(
                [f"{attempt.name}={attempt.new!r}"], wanted[0], measured.gaps[wanted[0]], True
            )
            return difference(part.runs, wanted[0], "setting", summary, *evidence)
    return None


def _tries(calls: dict[tuple[str, str], Invocation], theirs: dict[str, list[Any]]) -> Iterator[_Try]:
    """A switch is flipped. A number or a word takes its default, or one that torch's like operator is given."""
    for (api, line), call in calls.items():
        if not (op := find(api)):
            continue
        with suppress(TypeError):
            bound = op.signature.bind(*call.args, **{k: x for k, x in call.kwargs.items() if k != "name"})
            bound.apply_defaults()
            given = theirs.get(_plain_name(api), [])
            for name, old in bound.arguments.items():
                default = op.signature.parameters[name].default
                rests = [1 - x for x in given if isinstance(x, float)] if name == "momentum" else []
                others = [not old] if isinstance(old, bool) else [default, *given, *rests]
                others = [x for x in others if _is_like(x, old) and x != old]
                for new in sorted(dict.fromkeys(others), key=lambda x: type(x) is not type(old)):
                    yield _Try(api, line, name, old, new)


def _is_like(new: Any, old: Any) -> bool:
    return isinstance(old, int | float | str) and (
        type(new) is type(old) or {type(new), type(old)} == {int, float}
    )


def _changed(measured: Measured, attempt: _Try, call: Invocation) -> Any:
    if call.api != attempt.api or location()[1] != attempt.line:
        return call.run()
    op, args, kwargs = find(call.api), list(call.args), dict(call.kwargs)
    assert op is not None
    if (position := list(op.signature.parameters).index(attempt.name)) < len(args):
        args[position] = attempt.new
    else:
        kwargs[attempt.name] = attempt.new
    return measured.part.models[0].resolve(call.api)(*args, **kwargs)


def _plain_name(api: str) -> str:
    name = api.rpartition(".")[2].replace("_", "")
    return {"truediv": "div", "divide": "div", "multiply": "mul", "rmul": "mul", "clip": "clamp"}.get(
        name, name
    )


class TorchCalls(TorchFunctionMode):
    """Collects the numbers and words that each torch operator is called with, and the dtypes that come back."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, list[Any]] = {}
        self.dtypes: set[str] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values = [*args, *(kwargs or {}).values()]
        with suppress(TypeError, ValueError):
            values += [parameter.default for parameter in inspect.signature(function).parameters.values()]
        scalars = [x for x in values if isinstance(x, int | float | str)]
        self.found.setdefault(_plain_name(getattr(function, "__name__", "")), []).extend(scalars)
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.dtypes.add(dtype_of(result))
        return result

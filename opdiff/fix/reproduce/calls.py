"""The statements with which each side computes `out` from its input tensors."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from opdiff.cases.arguments import Slot
from opdiff.checks.record import Record
from opdiff.fix.reproduce import pairs
from opdiff.fix.reproduce.dialects import constant
from opdiff.sides.calls import Build, Call
from opdiff.sides.messages import Packed
from opdiff.sides.spelling import arguments, literal, subscript

Forward = tuple[list[str], list[str]]
"""The subject's statements and the reference's."""

COPY = "_copy"
"""Ends the name of the copy of an input that a pair's function writes to."""

_TAKEN = re.compile(
    r"np|paddle|torch|f|g|out|t\d+|fed|rng|bits|self|forward|function|run|upstream.*|expected.*|ctypes|out_grad"
    r"|first|gradients|(grad2|v)_.*"
)
_SEED = {"paddle": "paddle.seed", "torch": "torch.manual_seed"}
_PROPERTIES = {"shape", "ndim", "size", "T", "mT", "H", "mH", "data", "strides"}


def variables(names: Iterable[str]) -> dict[str, str]:
    """A Python name for each input. In capitals, it names the input's numpy array."""
    chosen: dict[str, str] = {}
    for name in names:
        variable = re.sub(r"\W+", "_", name.lower(), flags=re.ASCII).strip("_")
        variable = variable if variable[:1].isalpha() else f"x{variable}"
        while _TAKEN.fullmatch(variable) or keyword.iskeyword(variable) or variable in chosen.values():
            variable = f"in_{variable}"
        chosen[name] = variable
    return chosen


def forward(record: Record, calls: Sequence[Call | list[str]]) -> Forward:
    """`calls` has each side's call, or for a twin the statements that it was traced to."""
    subject, reference = (
        _statements(record, call, side) if isinstance(call, Call) else call for side, call in enumerate(calls)
    )
    seed = next((call.seed for call in calls if isinstance(call, Call)), None)
    if seed is None or not record.is_random:
        return subject, reference
    first, second = (f"{_SEED[build.framework]}({seed})" for build in (record.subject, record.reference))
    return [first, *subject], [second, *reference]


def _statements(record: Record, call: Call, side: int) -> list[str]:
    names, build = variables(record.inputs), (record.subject, record.reference)[side]
    if call.route == "api":
        kept = [f"out = {', '.join(f'out[{i}]' for i in call.keep)}"] if call.keep else []
        return [*_api_call(call, build, names), *kept]
    assert record.case and record.case.callables
    which = (
        side if record.subject.framework == record.reference.framework else int(build.framework == "torch")
    )
    lines, function = pairs.definition(record.case.callables, which, build.framework, names.values())
    call = replace(call, inputs={name: Packed.of(x) for name, x in record.inputs.items()})
    copies = {name: variable + _copy(call, name) * call.is_copied(name) for name, variable in names.items()}
    for name in (where.input for where in record.runs[side].values if where.kind == "after"):
        lines.append(f"{names[name]}{COPY} = {copies[name]}")
        copies[name] = names[name] + COPY
    return [*lines, f"out = {function}({arguments(call.args, call.kwargs, _speller(build, copies))})"]


def _copy(call: Call, name: str) -> str:
    axes = call.moved_axes(name)
    return ".moveaxis({0}, {1}).clone().moveaxis({1}, {0})".format(*axes) if axes else ".clone()"


def _speller(build: Build, names: dict[str, str]) -> Any:
    return lambda value: names[value.name] if isinstance(value, Slot) else constant(value, build)


def _api_call(call: Call, build: Build, names: dict[str, str]) -> list[str]:
    names = dict(names)
    for name, dense_axes in call.sparse.items() if build.framework == "paddle" else ():
        names[name] = (
            f"{names[name]}.to_sparse_coo({names[name]}.ndim{f' - {dense_axes}' * bool(dense_axes)})"
        )
    lines = []
    if call.receiver:
        lines.append(f"out = {names[call.receiver]}{_copy(call, call.receiver)}")
        names[call.receiver] = "out"
    code = _expression(call, _speller(build, names))
    lines.append(code if call.receiver else f"out = {code}")
    if call.sparse and build.framework == "paddle":
        lines.append('out = out.to_dense() if hasattr(out, "to_dense") and out.is_sparse() else out')
    return lines


def _expression(call: Call, other: Any) -> str:
    args, kwargs = list(call.args), dict(call.kwargs)
    if ".Tensor." not in call.api or not (args or kwargs):
        return f"{call.api}({arguments(args, kwargs, other)})"
    receiver = literal(
        args.pop(0) if args else kwargs.pop("x" if "x" in kwargs else next(iter(kwargs))), other
    )
    method = call.api.rpartition(".")[2]
    if not kwargs and (method, len(args)) in (("__getitem__", 1), ("__setitem__", 2)):
        return " = ".join(
            [f"{receiver}[{subscript(args[0], other)}]", *(literal(v, other) for v in args[1:])]
        )
    if method in _PROPERTIES and not (args or kwargs) and call.api != "torch.Tensor.size":
        return f"{receiver}.{method}"
    return f"{receiver}.{method}({arguments(args, kwargs, other)})"

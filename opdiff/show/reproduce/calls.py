"""The statements with which each side computes `out` from its input tensors."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from opdiff.cases.arguments import Slot
from opdiff.engine.plan import Plan
from opdiff.engine.record import Record
from opdiff.errors import OpdiffError
from opdiff.show.reproduce import pairs
from opdiff.show.reproduce.dialects import constant
from opdiff.sides import pool
from opdiff.sides.calls import Build, Call, Failure
from opdiff.sides.spelling import Trace, arguments, literal, subscript
from opdiff.sides.wire import Packed

Forward = tuple[list[str], list[str]]
"""The subject's statements and the reference's."""

_TAKEN = re.compile(
    r"np|paddle|torch|f|g|out|t\d+|fed|rng|bits|self|forward|function|run|upstream.*|expected.*"
)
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


def forward(record: Record) -> Forward:
    """A twin is traced, so this needs the torch side."""
    if record.case is None or not any(run.values or run.failure for run in record.runs):
        raise OpdiffError(f"the call did not run, so there is nothing to reproduce: {record.summary}")
    subject, reference = Plan(record.case, record.settings).calls
    return _statements(record, subject, 0), _statements(record, reference, 1)


def _statements(record: Record, call: Call, side: int) -> list[str]:
    names, build = variables(record.inputs), (record.subject, record.reference)[side]
    if call.route == "twin":
        return _traced(record, call, side, names)
    if call.route == "api":
        return _api_call(call, build, names)
    assert record.case and record.case.callables
    which = (
        side if record.subject.framework == record.reference.framework else int(build.framework == "torch")
    )
    lines, function = pairs.definition(record.case.callables, which, build.framework, names.values())
    copies = {name: variable + ".clone()" * (name not in call.strides) for name, variable in names.items()}
    return [*lines, f"out = {function}({arguments(call.args, call.kwargs, _speller(build, copies))})"]


def _speller(build: Build, names: dict[str, str]) -> Any:
    return lambda value: names[value.name] if isinstance(value, Slot) else constant(value, build)


def _traced(record: Record, call: Call, side: int, names: dict[str, str]) -> list[str]:
    failure = record.runs[side].failure
    dry = failure is not None and failure.kind != "raises" and failure.phase != "backward"
    call = replace(call, inputs={name: Packed.of(x) for name, x in record.inputs.items()})
    request = Trace(call, names, dry, verify=not dry and record.verdict != "random")
    (answer,) = pool.ask([(record.settings.sides[side], request)], record.settings.timeout)
    if isinstance(answer, Failure):
        raise OpdiffError(
            f"the twin can't be written as plain torch calls: {answer.signal or answer.message}"
        )
    return answer


def _api_call(call: Call, build: Build, names: dict[str, str]) -> list[str]:
    names = dict(names)
    for name, dense_axes in call.sparse.items() if build.framework == "paddle" else ():
        names[name] = (
            f"{names[name]}.to_sparse_coo({names[name]}.ndim{f' - {dense_axes}' * bool(dense_axes)})"
        )
    lines = []
    if call.receiver:
        lines.append(f"out = {names[call.receiver]}.clone()")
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

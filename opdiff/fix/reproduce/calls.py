"""The statements with which each side computes `out` from its input tensors."""

import keyword
import re
from collections.abc import Iterable
from functools import partial

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place, Slot
from opdiff.checks.examine import plan_for
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce import pairs
from opdiff.sides import pool
from opdiff.sides.calls import Build, Call, Failure
from opdiff.sides.side import Side
from opdiff.sides.spelling import Other, arguments, literal, subscript

Forward = tuple[list[str], list[str]]
"""The subject's statements and the reference's."""

COPY = "_copy"
"""Ends the name of the copy of an input that a pair's function writes to."""

_TAKEN = re.compile(
    r"np|paddle|torch|f|g|out|t\d+|fed|rng|bits|self|forward|function|run|upstream.*|expected.*|ctypes|out_grad"
    r"|first|gradients|(grad2|v)_.*"
)
_SEED = {"paddle": "paddle.seed", "torch": "torch.manual_seed"}
_BUILTINS = {"bool": "bool", "int64": "int", "float64": "float", "complex128": "complex"}
_VAR_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}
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
    """A twin is traced to the plain torch calls that it makes, which needs the torch side."""
    if record.case is None or not any(run.values or run.failure for run in record.runs):
        raise OpdiffError(f"the call did not run, so there is nothing to reproduce: {record.summary}")
    plan, names, statements = plan_for(record.case, record.settings), variables(record.inputs), []
    for index, call in enumerate(plan.calls_with(record.inputs)):
        build = (record.subject, record.reference)[index]
        if call.route == "api":
            lines = _api_call(call, build, names)
        elif call.route == "twin":
            lines = _twin_call(record, index, plan.settings.sides[index], call, names)
        else:
            lines = _function_call(record, index, build, call, names)
        is_seeded = record.is_random and call.seed is not None
        statements.append([f"{_SEED[build.framework]}({call.seed})", *lines] if is_seeded else lines)
    return statements[0], statements[1]


def _twin_call(record: Record, index: int, side: Side, call: Call, names: dict[str, str]) -> list[str]:
    failure = record.runs[index].failure
    dry = failure is not None and failure.kind != "raises" and failure.phase != "backward"
    verify, timeout = not dry and not record.is_random, record.settings.timeout
    lines = pool.answer(side, "tracing.statements", call, names, dry, verify, timeout=timeout)
    if isinstance(lines, Failure):
        raise OpdiffError(f"the twin can't be written as plain torch calls: {lines.signal or lines.message}")
    return lines


def _function_call(record: Record, index: int, build: Build, call: Call, names: dict[str, str]) -> list[str]:
    assert record.case and record.case.callables
    is_one_framework = record.subject.framework == record.reference.framework
    which = index if is_one_framework else int(build.framework == "torch")
    lines, function = pairs.definition(record.case.callables, which, build.framework, names.values())
    copies = {name: variable + _copy(call, name) * call.is_copied(name) for name, variable in names.items()}
    for name in (where.input for where in record.runs[index].values if where.kind == "after"):
        lines.append(f"{names[name]}{COPY} = {copies[name]}")
        copies[name] = names[name] + COPY
    return [*lines, f"out = {function}({arguments(call.args, call.kwargs, partial(_spell, build, copies))})"]


def _copy(call: Call, name: str) -> str:
    axes = call.moved_axes(name)
    return ".moveaxis({0}, {1}).clone().moveaxis({1}, {0})".format(*axes) if axes else ".clone()"


def _spell(build: Build, names: dict[str, str], value: Slot | Place | DType) -> str:
    """An argument that has no literal: a tensor, a device or a dtype."""
    is_paddle = build.framework == "paddle"
    match value:
        case Slot():
            return names[value.name]
        case Place():
            return "paddle.empty([]).place" if is_paddle else "torch.empty([]).device"
        case DType(name, "VarType") if is_paddle:
            return f"paddle.base.core.VarDesc.VarType.{_VAR_TYPES.get(name, name.upper())}"
        case DType(name, "builtin") if is_paddle:
            return _BUILTINS[name]
        case DType(name, "numpy") if is_paddle and name not in dtypes.CARRIERS:
            return f"np.{name}_" if name == "bool" else f"np.{name}"
    return f"{build.framework}.{value.name}"


def _api_call(call: Call, build: Build, names: dict[str, str]) -> list[str]:
    names, lines, sparse = dict(names), [], call.sparse if build.framework == "paddle" else {}
    for name, dense_axes in sparse.items():
        names[name] += f".to_sparse_coo({names[name]}.ndim{f' - {dense_axes}' if dense_axes else ''})"
    if call.receiver:
        lines.append(f"out = {names[call.receiver]}{_copy(call, call.receiver)}")
        names[call.receiver] = "out"
    code = _expression(call, partial(_spell, build, names))
    lines.append(code if call.receiver else f"out = {code}")
    if sparse:
        lines.append('out = out.to_dense() if hasattr(out, "to_dense") and out.is_sparse() else out')
    return [*lines, f"out = {', '.join(f'out[{i}]' for i in call.keep)}"] if call.keep else lines


def _expression(call: Call, other: Other) -> str:
    args, kwargs = list(call.args), dict(call.kwargs)
    if ".Tensor." not in call.api or not (args or kwargs):
        return f"{call.api}({arguments(args, kwargs, other)})"
    first = args.pop(0) if args else kwargs.pop("x" if "x" in kwargs else next(iter(kwargs)))
    receiver = literal(first, other)
    method = call.api.rpartition(".")[2]
    if not kwargs and (method, len(args)) in (("__getitem__", 1), ("__setitem__", 2)):
        item = f"{receiver}[{subscript(args[0], other)}]"
        return item if method == "__getitem__" else f"{item} = {literal(args[1], other)}"
    if method in _PROPERTIES and not (args or kwargs) and call.api != "torch.Tensor.size":
        return f"{receiver}.{method}"
    return f"{receiver}.{method}({arguments(args, kwargs, other)})"

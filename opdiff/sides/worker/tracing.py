"""Write down the torch calls that a twin makes, so that a reproducer needs none of opdiff's helpers."""

import ast
import inspect
from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any
from unittest import mock

import numpy as np
import torch

from opdiff import nests
from opdiff.ops.table import is_in_place
from opdiff.sides.calls import Call, Failure
from opdiff.sides.spelling import arguments, literal, subscript
from opdiff.sides.worker.intercept import without_defaults
from opdiff.sides.worker.runner import Runner

_WIDTH = 88
_HOMES = ("torch", "torch.nn.functional", "torch.linalg", "torch.special", "torch.fft", "torch.Tensor")
_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_UNARY = {"neg": "-", "invert": "~"}

_Step = tuple[str, str | None]
"""Code, and the variable for its result. A statement that overwrites a tensor has none."""


class _Untraceable(BaseException):
    """Not an `Exception`, which would pass for the twin's own."""


def statements(
    runner: Runner, call: Call, names: dict[str, str], dry: bool, verify: bool
) -> list[str] | Failure:
    """They compute `out` as the call's twin does, from inputs of these names. A torch call that raises is the last.

    `dry` uses tensors without data, for when the real ones kill the worker. `verify` insists on the twin's result.
    """
    try:
        with torch.random.fork_rng([]):  # so that the replay draws the same numbers
            lines, result = _recorded(runner, call, names, dry)
        if verify and result is not None:
            _verify(runner, lines, {names[k]: x for k, x in runner.leaves(call, ()).items()}, result)
    except _Untraceable as reason:
        return Failure("error", "forward", str(reason))
    return lines


def _recorded(runner: Runner, call: Call, names: dict[str, str], dry: bool) -> tuple[list[str], Any]:
    tensors = {name: x.to("meta") if dry else x for name, x in runner.leaves(call, ()).items()}
    recorder = _Recorder({names[k]: x for k, x in tensors.items()}, runner.adapter.side.device)
    try:
        with recorder, mock.patch.object(torch.Tensor, "set_", set_):
            if call.receiver:
                tensors[call.receiver] = call.writable(tensors[call.receiver])
            args, kwargs = runner.arguments(call, tensors)
            result = runner.function(call)(*args, **kwargs)
    except Exception as error:
        if recorder.raised is None:
            raise _Untraceable(f"{type(error).__name__}: {error}") from None
        return _tidied(recorder.steps, recorder.raised), None
    result = tensors[call.receiver] if result is None and call.receiver else result
    return _tidied(recorder.steps, recorder.result(result)), result


def set_(x: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `Tensor.set_`, which doesn't tell modes of its calls as the other methods do."""
    if torch.overrides.has_torch_function([x]):
        return torch.overrides.handle_torch_function(set_, [x], x, *args, **kwargs)
    return torch._C.TensorBase.set_(x, *args, **kwargs)


def _verify(runner: Runner, lines: list[str], inputs: dict[str, Any], result: Any) -> None:
    """torch hides a few calls from the recorder, so the statements must show that they give the result."""
    scope = {"np": np, "torch": torch, "F": torch.nn.functional} | inputs

    def contents(value: Any) -> list[Any]:
        arrays = (runner.packed(x) for _, x in runner.flatten(value))
        return [x and (x.dtype, x.bits.shape, x.bits.tobytes()) for x in arrays]

    try:
        exec("\n".join(lines), scope)  # our own statements: a line's strings are in them only as literals
        is_faithful = contents(scope["out"]) == contents(result)
    except Exception as error:
        raise _Untraceable(f"its recorded calls raise {type(error).__name__}: {error}") from None
    if not is_faithful:
        raise _Untraceable("its recorded calls give another result")


class _Recorder(torch.overrides.TorchFunctionMode):
    """Numbers that a twin reads from its tensors, such as sizes, end up as constants."""

    def __init__(self, inputs: dict[str, Any], device: str) -> None:
        super().__init__()
        self.device = device.replace("gpu", "cuda")
        self.known = {id(x): (x, name) for name, x in inputs.items()}  # holding x keeps its id from reuse
        self.steps: list[_Step] = []
        self.raised: str | None = None
        self.latest: tuple[Any, str] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, _name(func)
        if name.startswith("torch._C._set_grad"):
            return func(*args, **kwargs)
        given = {k: x for k, x in kwargs.items() if x is not None or k not in ("dtype", "device")}
        self.raised = code = self.call(name, args, without_defaults(func, given))
        result = func(*args, **kwargs)
        self.raised, self.latest = None, (result, code)
        has_target = kwargs.get("inplace") or kwargs.get("out") is not None
        if has_target or is_in_place(name) or name.endswith("__set__"):
            self.steps.append((code, None))
        elif not (args and result is args[0]):
            self.steps.append((code, variable := f"t{len(self.steps)}"))
            self.learn(result, variable)
        return result

    def learn(self, result: Any, variable: str) -> None:
        detach = "" if torch.is_grad_enabled() else ".detach()"
        for place, x in nests.leaves(result):
            if isinstance(x, torch.Tensor):
                self.known.setdefault(id(x), (x, variable + "".join(f"[{i!r}]" for i in place) + detach))

    def result(self, value: Any) -> str:
        nodes = (x.grad_fn for x, _ in self.known.values())
        if any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes):
            raise _Untraceable("it has a backward of its own")
        is_latest = self.latest and value is self.latest[0] and not isinstance(value, torch.Tensor)
        return self.latest[1] if self.latest and is_latest else literal(value, self.other)

    def call(self, name: str, args: Any, kwargs: dict[str, Any]) -> str:
        if not name.startswith("torch.Tensor."):
            return f"{name.replace('torch.nn.functional.', 'F.')}({arguments(args, kwargs, self.other)})"
        method, (x, *rest) = name.removeprefix("torch.Tensor."), [literal(a, self.other) for a in args]
        bare = method.strip("_")
        if method.endswith(("__get__", "__set__")):
            return " = ".join([f"{x}.{method.partition('.')[0]}", *rest])
        if bare in ("getitem", "setitem"):
            return " = ".join([f"{x}[{subscript(args[1], self.other)}]", *rest[1:]])
        if not (kwargs or is_in_place(name)):
            if not rest and bare in _UNARY:
                return f"{_UNARY[bare]}{x}"
            if len(rest) == 1 and bare in _OPERATORS:
                return f"{x} {_OPERATORS[bare]} ({rest[0]})"
            if len(rest) == 1 and method.startswith("__r") and bare[1:] in _OPERATORS:
                return f"({rest[0]}) {_OPERATORS[bare[1:]]} {x}"
        return f"{x}.{method}({arguments(args[1:], kwargs, self.other)})"

    def other(self, value: Any) -> str:
        if id(value) in self.known:
            return self.known[id(value)][1]
        if isinstance(value, torch.Tensor):
            return f"torch.tensor({literal(value.tolist())}, dtype={value.dtype})"
        if isinstance(value, np.ndarray):
            return f"np.array({literal(value.tolist())}, {literal(value.dtype.name)})"
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return str(value)
        if isinstance(value, torch.device):
            return literal(self.device)
        if value in (bool, int, float, complex):
            return value.__name__
        raise _Untraceable(f"it passes a {type(value).__name__} to torch")


def _name(func: Callable[..., Any]) -> str:
    """The public name. torch's own table gives some functions under an alias, so it comes second."""
    if isinstance(func, torch._ops.OpOverloadPacket):
        return f"torch.ops.{func}"
    short = getattr(func, "__name__", "")
    for home in _HOMES:
        namespace = reduce(getattr, home.split(".")[1:], torch)
        for name in (short, short.partition("_")[2]):  # torch.linalg.inv calls itself linalg_inv
            if inspect.getattr_static(namespace, name, None) is func:
                return f"{home}.{name}"
    module = getattr(func, "__module__", None) or "torch.Tensor"
    return torch.overrides.resolve_name(func) or f"{module}.{short}"


def _tidied(steps: list[_Step], last: str) -> list[str]:
    """Drop what `out` doesn't depend on, fold what is used once into its user, and number the rest."""
    is_assignment = isinstance(ast.parse(last).body[0], ast.Assign)
    kept = [ast.parse(last if is_assignment else f"out = {last}").body[0]]
    uses = _names(kept[0])
    for code, variable in reversed(steps):
        if variable is None or uses[variable]:
            kept.insert(0, ast.parse(f"{variable} = {code}" if variable else code).body[0])
            uses += _names(kept[0])
    ends = [i for i, line in enumerate(kept, 1) if _target(line) is None]  # nothing moves past a write
    kept = [s for start, end in pairwise([0, *ends, len(kept)]) for s in _folded(kept[start:end], uses)]
    temporaries = [name for name in map(_target, kept) if name not in (None, "out")]
    renamed = _Substitute({old: ast.Name(f"t{i}") for i, old in enumerate(temporaries, 1)})
    lines = [ast.unparse(renamed.visit(statement)) for statement in kept]
    return [*lines, "out = None"] if is_assignment else lines


def _target(statement: ast.stmt) -> str | None:
    return getattr(statement.targets[0], "id", None) if isinstance(statement, ast.Assign) else None


def _names(node: ast.AST) -> Counter[str]:
    return Counter(n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))


def _folded(statements: list[Any], uses: Counter[str]) -> list[ast.stmt]:
    """The calls keep their order, since it decides how backward rounds its sums."""
    done: list[Any] = []
    for statement in statements:
        names = [node for node in ast.walk(statement.value) if isinstance(node, ast.Name)]
        for node in sorted(names, key=lambda node: -node.col_offset):
            if done and _target(done[-1]) == node.id and uses[node.id] == 1:
                width = len(ast.unparse(statement)) + len(ast.unparse(done[-1].value))
                if width <= _WIDTH or isinstance(statement.value, ast.Name):
                    statement = _Substitute({node.id: done.pop().value}).visit(statement)
        done.append(statement)
    return done


class _Substitute(ast.NodeTransformer):
    def __init__(self, values: dict[Any, ast.expr]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.values.get(node.id, node)

"""Stand between Paddle code and the operators that it calls."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paddle

from opdiff.cases.allowed import is_allowed
from opdiff.cases.arguments import walk
from opdiff.errors import OpdiffError
from opdiff.ops.table import entries, find
from opdiff.sides.worker.adapter import Function, Tensor

Named = tuple[str, tuple[Any, ...], dict[str, Any]]
# They give no tensor, or only move or wrap one. Other names that the table has are recorded.
_PLUMBING = {
    "to_tensor", "tensor", "as_tensor", "asarray", "detach", "detach_", "item", "tolist", "numpy",
    "is_tensor", "is_complex", "is_integer", "is_floating_point", "dim", "ndimension", "element_size",
    "__len__", "__bool__", "__nonzero__", "__int__", "__float__", "__index__", "__complex__",
}  # fmt: skip
_OURS, _PADDLES = (
    f"{folder}{os.sep}" for folder in (Path(__file__).parents[2], Path(paddle.__file__).parent)
)
_RUNS_LAYERS = str(Path(__file__).parents[2] / "models/parts.py")  # beyond it is the caller of `check_model`
_active, _inside = threading.Lock(), threading.local()


@dataclass(frozen=True)
class Invocation:
    """A call that no other operator made, under its public name."""

    number: int
    api: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    run: Callable[[], Any]

    @property
    def tensors(self) -> list[Tensor]:
        found: list[Any] = []
        walk((self.args, list(self.kwargs.values())), lambda leaf, _: found.append(leaf))
        return [leaf for leaf in found if isinstance(leaf, paddle.Tensor)]


def device_of(place: Any) -> str:
    """`gpu:0` for `Place(gpu:0)`."""
    return str(place).removeprefix("Place(").removesuffix(")")


def location() -> tuple[list[Any], str]:
    """The layers that are running, innermost first, and the line of the user's code; without one, Paddle's."""
    layers, lines = [], []
    for frame, number in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_filename == _RUNS_LAYERS:
            break
        if not code.co_filename.startswith(_OURS):
            lines.append((code.co_filename, number))
        if code.co_name in ("forward", "__call__") and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            layers += [owner] if isinstance(owner, paddle.nn.Layer) else []
    file, number = min(lines, key=lambda line: line[0].startswith(_PADDLES), default=("", 0))
    return layers, f"{_short(file)}:{number}" if file else ""


def _short(file: str) -> str:
    """Relative to the working folder, or else the name alone: findings get pasted into public places."""
    if re.search(r"ipykernel_\d+|^<ipython-input", file):
        return "cell"
    path = Path(file)
    if file.startswith(_PADDLES):
        return f"paddle/{path.relative_to(_PADDLES).as_posix()}"
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name


@contextmanager
def unseen() -> Iterator[None]:
    """Calls in here are not intercepted."""
    before, _inside.operator = getattr(_inside, "operator", False), True
    try:
        yield
    finally:
        _inside.operator = before


@contextmanager
def intercepted(handle: Callable[[Invocation], Any]) -> Iterator[None]:
    """Have `handle` make every operator call. Operators are replaced wherever a module or a layer holds them."""
    numbers, is_open = itertools.count(), True

    def wrapped(function: Function, api: str) -> Function:
        @functools.wraps(function)
        def operator(*args: Any, **kwargs: Any) -> Any:
            if not is_open or getattr(_inside, "operator", False) or not paddle.in_dynamic_mode():
                return function(*args, **kwargs)
            with unseen():
                named = (
                    _PUBLIC[api](*args, **kwargs)
                    if api in _PUBLIC
                    else (api, args, _unusual(function, kwargs))
                )
                return handle(Invocation(next(numbers), *named, functools.partial(function, *args, **kwargs)))

        originals[id(operator)] = function
        return operator

    def call_layer(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(layer) not in layers:
            layers[id(layer)] = layer
            _swap(vars(layer), stand_ins)
        return layer_call(layer, *args, **kwargs)

    def restore() -> None:
        for holder in (*_modules(), *layers.values()):
            _swap(vars(holder), originals)

    if not _active.acquire(blocking=False):
        raise OpdiffError("a recording is already running in this process; end it first")
    layers: dict[int, Any] = {}
    originals: dict[int, Function] = {}
    layer_call = paddle.nn.Layer.__call__
    with ExitStack() as stack:
        stack.callback(_active.release)
        stack.callback(restore)
        stand_ins = {id(function): wrapped(function, api) for api, function in _functions()}
        methods = {name: wrapped(method, f"paddle.Tensor.{name}") for name, method in _methods()}
        for owner, attributes in ((paddle.Tensor, methods), (paddle.nn.Layer, {"__call__": call_layer})):
            for name, value in attributes.items():
                stack.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, value)
        for module in _modules():
            _swap(vars(module), stand_ins)
        try:
            yield
        finally:
            is_open = False  # for the stand-ins that somebody has kept


def _unusual(function: Function, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Without the defaults that layers spell out, some of which older releases don't know."""
    defaults = _defaults(function) if kwargs else {}
    return {
        name: value
        for name, value in kwargs.items()
        if not (name in defaults and type(value) is type(defaults[name]) and value == defaults[name])
    }


@functools.cache
def _defaults(function: Function) -> dict[str, Any]:
    try:
        return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    except (TypeError, ValueError):  # one written in C++
        return {}


def _swap(names: dict[str, Any], by_id: dict[int, Function]) -> None:
    if not by_id.keys().isdisjoint(map(id, names.values())):
        names.update({name: by_id[id(value)] for name, value in names.items() if id(value) in by_id})


def _modules() -> list[Any]:
    """Paddle's, and any that may have imported an operator by name."""
    modules = [(name, module) for name, module in list(sys.modules.items()) if inspect.ismodule(module)]
    return [
        module for name, module in modules if not name.startswith(("torch.", "numpy.", "sympy.", "opdiff."))
    ]


def _functions() -> list[tuple[str, Function]]:
    """Where one has several names, the one to record it under comes last."""
    kernels = [f"paddle._C_ops.{name}" for name in vars(paddle._C_ops) if not name.startswith("_")]
    homes = ("paddle.nn.functional", "paddle.linalg", "paddle.fft", "paddle.signal", "paddle.vision.ops")
    public = [f"{home}.{name}" for home in homes for name in getattr(sys.modules.get(home), "__all__", ())]
    found = []
    for api in {
        *kernels,
        *filter(is_allowed, public),
        *_PUBLIC,
        *entries(),
        *(f"{api}_" for api in entries()),
    }:
        function = functools.reduce(
            lambda owner, name: getattr(owner, name, None), api.split(".")[1:], paddle
        )
        if inspect.isroutine(function) and ".Tensor." not in api and api.rpartition(".")[2] not in _PLUMBING:
            found.append((api.replace(".linalg.", ".") if api == "paddle.linalg.matmul" else api, function))
    return sorted(found, key=_usualness)


def _usualness(named: tuple[str, Function]) -> tuple[Any, ...]:
    """Newer releases have added aliases, which an older one could not replay."""
    api, function = named
    is_own_name = api.rpartition(".")[2] == function.__name__.lstrip("_")
    return "._C_ops." not in api, is_own_name, ".nn.functional." in api, -api.count("."), api


def _methods() -> Iterator[tuple[str, Function]]:
    for name, method in list(vars(paddle.Tensor).items()):
        is_method = inspect.isfunction(method) or inspect.ismethoddescriptor(method)
        if is_method and callable(method) and name not in _PLUMBING and find(f"paddle.Tensor.{name}"):
            yield name, method


def _convolution(x: Tensor, weight: Tensor, bias: Tensor = None, stride: Any = 1, padding: Any = 0,
                 padding_algorithm: str | None = None, dilation: Any = 1, groups: int = 1, data_format: str = "NCHW",
                 *_: Any, **__: Any) -> Named:  # fmt: skip
    padding = padding_algorithm if padding_algorithm in ("SAME", "VALID") else padding
    options = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "data_format": data_format,
    }
    return f"paddle.nn.functional.conv{weight.ndim - 2}d", (x, weight, bias), options


def _batch_norm(x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, is_test: bool,
                momentum: float, epsilon: float, layout: str, use_global_stats: bool, *_: Any) -> Named:  # fmt: skip
    options = {"training": not (is_test or use_global_stats), "momentum": momentum, "epsilon": epsilon}
    return (
        "paddle.nn.functional.batch_norm",
        (x, mean, variance, weight, bias),
        options | {"data_format": layout},
    )


# What built-in layers call in place of a public function.
_PUBLIC: dict[str, Callable[..., Named]] = {
    "paddle.nn.functional.conv._conv_nd": _convolution,
    "paddle._C_ops.batch_norm": _batch_norm,
}

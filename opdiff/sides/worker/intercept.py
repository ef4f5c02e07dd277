"""Stand between code and the operators that it calls. `paddle_calls` and `torch_calls` do it for their framework."""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
import linecache
import os
import pickle
import re
import sys
import threading
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from opdiff import dtypes
from opdiff.cases.arguments import Place, TensorSpec, strides_of, to_argument, walk
from opdiff.cases.case import Case, Pair
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.sides.calls import Build
from opdiff.sides.shipping import import_path, packed
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Adapter, Function, Tensor, dtype_of
from opdiff.text.phrases import say

Named = tuple[str, tuple[Any, ...], dict[str, Any]]
OURS = f"{Path(__file__).parents[2]}{os.sep}"
_RUNS_LAYERS = f"{OURS}models{os.sep}trial.py"  # beyond it is the caller of `check_model`
_DEVICE = re.compile(r"(cpu|gpu|cuda|npu|xpu|mps)(:\d+)?")
_UNPICKLED = "<dynamic-code>"  # the file that cloudpickle gives a function
_active: dict[str, Interceptor] = {}
_inside = threading.local()


@dataclass(frozen=True)
class Invocation:
    """A call that no other operator made, under its public name."""

    number: int
    api: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    run: Callable[[], Any]
    framework: Interceptor
    callables: Callable[[], Any] | None = None
    """For a compiled function: gives the `Pair` of it and its eager self."""

    @property
    def tensors(self) -> list[Tensor]:
        found: list[Any] = []
        walk((self.args, list(self.kwargs.values())), lambda leaf, _: found.append(leaf))
        return list(filter(self.framework.is_tensor, found))

    def case(self, values: Callable[[Tensor], Array | None]) -> Case:
        """`values` gives a tensor's, flat. Raises `OpdiffError` for an argument that a case can't hold."""
        framework = self.framework

        def argument(x: Any, _: object) -> Any:
            names_device = type(x) is str and _DEVICE.fullmatch(x)
            if names_device or re.fullmatch(r"device|\w*Place", type(x).__name__):
                return Place(device_of(x))
            if not framework.is_tensor(x):
                return list(x) if isinstance(x, range) else to_argument(x)
            if not framework.is_plain(x):
                raise OpdiffError(say("Only dense tensors of the usual dtypes can be recorded."))
            dtype, shape = dtype_of(x), tuple(x.shape)
            is_constant = dtypes.is_inexact(dtype) and not framework.needs_gradient(x)
            strides = strides if (strides := strides_of(x)) and min(strides) >= 0 else None
            return TensorSpec(shape, dtype, None if 0 in shape else values(x), strides, is_constant)

        kwargs = {key: walk(value, argument) for key, value in self.kwargs.items() if key != "name"}
        return Case(self.api, walk(self.args, argument), kwargs)


class Interceptor(Adapter):
    """A framework in the user's own process. Unlike a worker's adapter, it changes none of its settings."""

    layer: type
    handle: Callable[[Invocation], Any] | None = None
    """None once the interception has ended, for the stand-ins that somebody has kept."""

    def __init__(self, device: str = "cpu") -> None:
        name, version = self.framework.__name__, str(self.framework.__version__)
        self.side, self.build = Side(name, name, device=device), Build(name, name, version, device)
        self.numbers, self.process = itertools.count(), os.getpid()

    @property
    def is_watching(self) -> bool:
        """False inside an operator, and in a forked process such as a data loader's."""
        return bool(self.handle) and not getattr(_inside, "operator", False) and self.process == os.getpid()

    def dispatch(self, named: Named, run: Callable[[], Any], callables: Any = None) -> Any:
        assert self.handle
        with unseen():
            return self.handle(Invocation(next(self.numbers), *named, run, self, callables))

    def needs_gradient(self, tensor: Tensor) -> bool:
        return self.is_tracked(tensor) and self.framework.is_grad_enabled()

    @abstractmethod
    def install(self, undo: ExitStack) -> None: ...

    @abstractmethod
    def is_plain(self, tensor: Tensor) -> bool:
        """Whether it is dense, of a usual dtype, and has values."""

    @abstractmethod
    def values(self, tensor: Tensor) -> Array:
        """A contiguous copy."""

    @abstractmethod
    def device_name(self, tensor: Tensor = None) -> str: ...

    @abstractmethod
    def is_autocast(self, device: str) -> bool: ...

    @abstractmethod
    def replaying(self) -> AbstractContextManager[Any]:
        """Compute gradients, and leave the random state as it was."""


def interceptor(framework: str, device: str = "cpu") -> Interceptor:
    module = importlib.import_module(f"opdiff.sides.worker.{framework}_calls")
    return getattr(module, f"{framework.title()}Calls")(device)


@contextmanager
def intercepted(handle: Callable[[Invocation], Any], framework: str = "paddle") -> Iterator[None]:
    """Have `handle` make every operator call of this framework."""
    active = interceptor(framework)
    if _active.setdefault(framework, active) is not active:
        raise OpdiffError("a recording is already running in this process; end it first")
    with ExitStack() as undo:
        undo.callback(_active.pop, framework)
        undo.callback(setattr, active, "handle", None)
        active.install(undo)
        active.handle = handle
        yield


@contextmanager
def unseen() -> Iterator[None]:
    """Calls in here are not intercepted."""
    before, _inside.operator = getattr(_inside, "operator", False), True
    try:
        yield
    finally:
        _inside.operator = before


def without_defaults(function: Function, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Without the defaults that layers spell out, some of which older releases don't know."""
    usual = _defaults(function) if kwargs else {}
    spelt_out = [k for k, x in kwargs.items() if k in usual and type(x) is type(usual[k]) and x == usual[k]]
    return {k: x for k, x in kwargs.items() if k not in spelt_out}


@functools.cache
def _defaults(function: Function) -> dict[str, Any]:
    try:
        return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    except (TypeError, ValueError):  # one written in C++
        return {}


def swap(holders: list[Any], by_id: dict[int, Function]) -> None:
    """Replace functions wherever these modules or layers hold them."""
    for names in (holder.__dict__ for holder in holders):
        if not by_id.keys().isdisjoint(map(id, names.values())):
            names.update({name: by_id[id(value)] for name, value in names.items() if id(value) in by_id})


def modules() -> list[Any]:
    """Any that may have imported a function by name."""
    others = "torch.", "numpy.", "sympy.", "opdiff."
    return [x for name, x in list(sys.modules.items()) if inspect.ismodule(x) and not name.startswith(others)]


def device_of(place: Any) -> str:
    """`gpu:0` for `Place(gpu:0)`."""
    return str(place).removeprefix("Place(").removesuffix(")")


def location() -> tuple[list[Any], str, str]:
    """The layers that are running, innermost first; and the place and text of the user's line, or else the framework's."""
    kinds = tuple(x.layer for x in _active.values())
    folders = tuple(x.framework.__path__[0] + os.sep for x in _active.values())
    layers, lines = [], []
    for frame, number in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_filename == _RUNS_LAYERS:
            break
        if not code.co_filename.startswith(OURS):
            lines.append((code.co_filename, number))
        if code.co_name in ("forward", "__call__") and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            layers += [owner] if isinstance(owner, kinds) else []
    file, number = min(lines, key=lambda line: line[0].startswith(folders), default=("", 0))
    # Findings get pasted into public places, so a path is relative, or else the name alone.
    home = next((Path(folder).parent for folder in folders if file.startswith(folder)), Path.cwd())
    name = Path(file).relative_to(home).as_posix() if Path(file).is_relative_to(home) else Path(file).name
    name = "cell" if re.search(r"ipykernel_\d+|^<ipython-input", file) else name
    return layers, file and f"{name}:{number}", linecache.getline(file, number).strip()


@dataclass(frozen=True)
class Snapshot:
    """A function as it was when it was called. Its layer's weights are arguments, so that they get gradients."""

    pickled: bytes
    """The function, its layer or None, what compiles it, and the lines of its file."""
    weights: tuple[str, ...]
    path: tuple[str, ...]
    mode: str
    """The mode of a side that compiles alike."""
    is_compiled: bool = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        function, layer, compiler, lines = pickle.loads(self.pickled)
        linecache.cache[_UNPICKLED] = 0, None, lines, _UNPICKLED  # to_static reads the source
        for weight in self.weights:
            *path, name = weight.split(".")
            owner = functools.reduce(getattr, path, layer)
            (owner._parameters if name in owner._parameters else owner._buffers)[name] = kwargs.pop(weight)
        return (compiler(function) if self.is_compiled else function)(*args, **kwargs)


def call_by_name(api: str, *args: Any, **kwargs: Any) -> Any:
    return attrgetter(api.removeprefix("torch."))(sys.modules["torch"])(*args, **kwargs)


def weights_of(layer: Any) -> dict[str, Any]:
    return dict([*layer.named_parameters(), *layer.named_buffers()]) if layer is not None else {}


def with_eager_self(function: Any, layer: Any, compiler: Function, mode: str) -> Pair:
    """A compiled function and its eager self, as a pair that workers can run."""
    own = layer.forward if function is layer else function
    lines = linecache.getlines(getattr(getattr(own, "__code__", None), "co_filename", ""))
    pickled = packed((function, layer, compiler, lines), "a worker")  # type: ignore[arg-type]
    snapshot = Snapshot(pickled, tuple(weights_of(layer)), import_path(), mode)
    described = Case.pair(own, own).callables
    assert described
    return replace(described, functions=(snapshot, replace(snapshot, is_compiled=False)))

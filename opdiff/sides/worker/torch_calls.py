"""Intercept torch's operators, with a function mode, and the functions that it compiles."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import overrides

from opdiff import dtypes
from opdiff.cases.allowed import is_allowed
from opdiff.cases.case import Pair
from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError
from opdiff.sides.worker import intercept
from opdiff.sides.worker.adapter import Function, Tensor, dtype_of
from opdiff.sides.worker.intercept import Interceptor, modules, swap
from opdiff.sides.worker.torch_adapter import TorchAdapter
from opdiff.text.phrases import say

# They only make, fill, move or read a tensor, or leave its values unset.
_PLUMBING = re.compile(
    r"(new_|as_|scalar_)?tensor|asarray|(new_)?(empty|zeros|ones|full|rand(n|int|perm)?)(_like|_strided|_permuted)?|"
    r"(detach|requires_grad|set|resize(_as)?|uniform|normal|zero)_|eye|detach|data|item|equal|allclose|"
    r"__(len|bool|nonzero|int|float|index|complex)__"
)
_PROPERTIES = "T", "mT", "H", "mH", "real", "imag"
_IGNORED = "requires_grad", "generator", "layout", "pin_memory", "non_blocking", "device", "memory_format"
_MANY_OPERATORS = torch.nn.functional.multi_head_attention_forward  # a whole layer, whose calls count


class TorchCalls(Interceptor, TorchAdapter):
    layer = torch.nn.Module

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        self.device, self.mode = torch.device(device), _Mode(self)

    def install(self, undo: ExitStack) -> None:
        @wraps(torch.compile)
        def compile(function: Any = None, **options: Any) -> Any:
            if function is None:
                return partial(compile, **options)
            compiled = originals[0](function, **options)
            if not isinstance(compiled, torch.nn.Module):
                return self._watched(compiled, function, options)
            compiled.forward = self._watched(compiled.forward, function, options)
            return compiled

        @wraps(overrides.has_torch_function)
        def has_torch_function(values: Any) -> bool:  # or attention would leave its fast path
            with self._paused():
                return originals[1](values)

        originals: tuple[Any, Any] = torch.compile, overrides.has_torch_function
        undo.callback(lambda: swap(modules(), {id(compile): originals[0]}))
        swap(modules(), {id(torch.compile): compile})
        undo.enter_context(patch.object(overrides, "has_torch_function", has_torch_function))
        undo.callback(self._report_unwatched)
        undo.enter_context(self.mode)

    def _watched(self, compiled: Function, eager: Any, options: dict[str, Any]) -> Function:
        layer = eager if isinstance(eager, self.layer) else getattr(eager, "__self__", None)
        layer = layer if isinstance(layer, self.layer) else None
        mode = "compile" if options.get("backend", "inductor") == "inductor" else "compile:aot_eager"
        pair = partial(intercept.with_eager_self, eager, layer, partial(_compile, options), mode)

        @wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self.is_watching:
                return compiled(*args, **kwargs)
            with self._paused():
                named = "torch.compile", args, kwargs | intercept.weights_of(layer)
                return self.dispatch(named, partial(compiled, *args, **kwargs), pair)

        return call

    def _paused(self) -> AbstractContextManager[Any]:
        is_on = overrides._get_current_function_mode() is self.mode
        return overrides._pop_mode_temporarily() if is_on else nullcontext()

    def _report_unwatched(self) -> None:
        def refuse() -> None:
            raise OpdiffError(say("Call torch.compile inside the recording, to have it compared."))

        if self.mode.was_compiled:
            self.dispatch(("torch.compile", (), {}), tuple, refuse)

    def is_plain(self, tensor: Tensor) -> bool:
        is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or tensor.is_nested
        is_dense = tensor.layout == torch.strided and not is_wrapped and torch._C._has_storage(tensor)
        is_own = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        return is_dense and is_own and not tensor.is_meta and dtype_of(tensor) in dtypes.NAMES

    def values(self, tensor: Tensor) -> Array:
        """numpy would keep the tensor itself from ever being resized."""
        return to_numpy(tensor.detach().clone(memory_format=torch.contiguous_format))

    def device_name(self, tensor: Tensor = None) -> str:
        return str(torch.get_default_device() if tensor is None else tensor.device)

    def is_autocast(self, device: str) -> bool:
        return torch.is_autocast_enabled(device.partition(":")[0])

    @contextmanager
    def replaying(self) -> Iterator[None]:
        devices = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(devices, device_type=self.device.type), torch.enable_grad():
            yield


class _Mode(overrides.TorchFunctionMode):
    was_compiled = False
    """Whether the compiler has traced it, for a function that was compiled before the recording."""

    def __init__(self, calls: TorchCalls) -> None:
        self.calls = calls

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, calls = kwargs or {}, self.calls
        if torch.compiler.is_compiling():
            self.was_compiled = True
        elif function is _MANY_OPERATORS and hasattr(overrides, "redispatch_function"):
            with self:
                return overrides.redispatch_function(function, types, args, kwargs)
        elif calls.is_watching and (api := _operator_name(function)):
            given = {key: value for key, value in kwargs.items() if key not in _IGNORED}
            named = api, args, intercept.without_defaults(function, given)
            pair = partial(_by_name, api) if api.startswith("torch.ops.") else None
            return calls.dispatch(named, partial(function, *args, **kwargs), pair)
        return function(*args, **kwargs)


@cache
def _names() -> dict[Any, str]:
    """Where a function has several, the usual one comes last."""
    homes = {"torch.nn.functional": torch.nn.functional, "torch": torch, "torch.Tensor": torch.Tensor}
    homes |= {f"torch.{name}": getattr(torch, name) for name in ("special", "fft", "linalg")}
    named = [(getattr(home, name), f"{path}.{name}") for path, home in homes.items() for name in dir(home)
             if path == "torch.Tensor" or name in vars(home)]  # fmt: skip
    named = [(function, api) for function, api in named if callable(function) and is_allowed(api)]
    named.sort(key=lambda x: (x[1].endswith(f".{getattr(x[0], '__name__', '')}"), ".functional." in x[1]))
    return dict(named) | {getattr(torch.Tensor, name).__get__: f"torch.Tensor.{name}" for name in _PROPERTIES}


def _operator_name(function: Function) -> str | None:
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return None if str(function).startswith("profiler.") else f"torch.ops.{function}"
    return _if_operator(api) if (api := _names().get(function)) else None


@cache
def _if_operator(api: str) -> str | None:
    return api if not _PLUMBING.fullmatch(api.rpartition(".")[2]) and TorchCalls().is_operator(api) else None


def _by_name(api: str) -> Pair:
    """For an operator that no line may name."""
    function = partial(intercept.call_by_name, api)
    return Pair((api, api), (), (function, function))


def _compile(options: dict[str, Any], function: Function) -> Function:
    torch.compiler.reset()  # torch compiles one code only so often, and then runs it eagerly
    return torch.compile(function, **options)

"""What the runner needs from a framework, and what an exception of either says about the device."""

import importlib
import inspect
import operator
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Protocol

import numpy as np

from opdiff.cases.allowed import is_allowed
from opdiff.cases.arguments import DType, Place
from opdiff.errors import BrokenSide, SideError
from opdiff.ops.drawing import strided
from opdiff.sides.calls import Build, Call, FailureKind, can_lay_out
from opdiff.sides.messages import Packed
from opdiff.sides.side import Side

Tensor = Any
Function = Callable[..., Any]

# Views and conversions, which the frameworks don't list among their operators.
_PLAIN_METHODS = {"T", "mT", "H", "mH", "real", "imag", "astype", "type_as", "clone", "contiguous", "item"}
_PLAIN_METHODS |= {"half", "bfloat16", "float", "double", "int", "long", "bool", "byte", "char", "short"}
_STARTED_WITH = dict(os.environ)  # a flag exported in the shell counts as much as the side's own
# A failed assertion in a kernel is not among these: it is how a GPU refuses a bad index.
_CRASH = re.compile(
    r"illegal (memory access|instruction|address)|misaligned address|CUDA error\((700|71[4-8])\)"
    r"|(ai ?core|vector core|aicpu) execution is abnormal",
    re.IGNORECASE,
)
_NO_MEMORY = re.compile(r"(?i)out of memory|can't allocate memory|Fail to alloc memory|_ALLOC(ATION)?_FAILED")
_NO_KERNEL = re.compile(r"not implemented for DT_|not currently supported on the NPU|has no float64")
_PLACE = re.compile(r"\(at (?:[^()]*/(?=paddle/))?([^()]*:\d+)\)")


class NotCompiled(Exception):
    """The side's compiler can't take this call. Running it eagerly would pass for a compiled run."""


class Adapter(Protocol):
    framework: Any
    """The module."""
    grad: Any
    """Its function for the gradients of outputs by inputs. Both frameworks' take the same arguments."""
    side: Side
    build: Build

    def __init__(self, side: Side) -> None: ...

    @staticmethod
    def preload(side: Side) -> None:
        """Do the slow imports before the fork, without asking a driver anything or starting a thread."""

    def describe(self, version: str, commit: str, devices: list[str], hardware: str) -> Build:
        side = self.side
        prefix = ("FLAGS_",) if side.framework == "paddle" else ()
        flags = {name: value for name, value in _STARTED_WITH.items() if name.startswith(prefix)}
        return Build(
            *(side.name, side.framework, version, side.device, commit, platform.python_version(), hardware),
            *(side.mode, flags | dict(side.flags), dict(side.env), tuple(devices), side.tf32),
        )

    def require(self, device: str, devices: list[str]) -> None:
        if device not in devices and f"{device}:0" not in devices:
            raise SideError(
                f"this build has no device {self.side.device}, only {', '.join(devices)}. The device needs its "
                "driver and a build made for it, which `make install-gpu` or `opdiff env add --package` can install"
            )

    def prove(self) -> None:
        """Refuse a side that can't compute, and a mode that would silently do nothing."""
        side = self.side
        try:
            self._square(operator.matmul)
        except Exception as error:
            raise BrokenSide(one_line(error)) from None
        if side.mode == "eager":
            return
        try:
            y = self._square(lambda *args: self.in_mode(self.framework.matmul, args, {}, wide=False))
        except Exception as error:
            raise SideError(f"it can't run in mode {side.mode} on {side.device}: {one_line(error)}") from None
        if side.autocast and dtype_of(y) != side.autocast:
            raise SideError(f"this build ignores autocast to {side.autocast} on {side.device}")

    def is_sound(self) -> bool:
        """Whether the device still works. After some errors, every later call in the process fails."""
        with suppress(Exception):
            self._square(operator.matmul)
            return True
        return False

    def _square(self, matmul: Function) -> Tensor:
        x = self.tensor(Packed("float32", np.ones((2, 2), np.float32)))
        self.track(x)
        y = matmul(x, x)
        self.backward([y], [y.detach()])
        self.synchronize()
        gradient = None if x.grad is None else self.packed(x.grad)
        if gradient is None or not np.all(gradient.bits == 8):
            raise ArithmeticError("the gradient is missing or wrong")
        return y

    def laid_out(self, packed: Packed, strides: tuple[int, ...]) -> Tensor:
        """A tensor with these strides; without any, a contiguous one."""
        if not strides:
            return self.tensor(packed)
        storage = self.tensor(Packed(packed.dtype, strided(packed.bits, strides)[0]))
        return storage.as_strided(list(packed.bits.shape), list(strides)).detach()

    def upstream(self, call: Call, packed: Packed) -> Tensor:
        strides = call.upstream_strides
        return self.laid_out(packed, strides if can_lay_out(packed.bits, strides) else ())

    @contextmanager
    def default_float64(self) -> Iterator[None]:
        self.framework.set_default_dtype(self.constant(DType("float64", "numpy")))
        try:
            yield
        finally:
            self.framework.set_default_dtype(self.constant(DType("float32", "numpy")))

    def behind(self, error: Exception) -> Exception:
        """The error, or the device's fault that it hides. None is left pending for the next call."""
        try:
            self.synchronize()
        except Exception as pending:
            if device_failure(pending) == "crash":
                return pending
        return error

    def parameters(self, api: str, are_tensors: tuple[bool, ...]) -> tuple[str, ...]:
        try:
            parameters = inspect.signature(self.resolve(api)).parameters.values()
        except (TypeError, ValueError):  # no such function, or one written in C++
            return ()
        names = tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        return ("x", *names[1:]) if ".Tensor." in api else names

    def documentation(self, api: str) -> str:
        """A method that is written in C++ may have none, so its function's will do."""
        found = [self.resolve(name) for name in (api.replace(".Tensor.", "."), api)]
        return next((text for x in found if x is not None and (text := inspect.getdoc(x))), "")

    def resolve(self, api: str) -> Any:
        """The function of this name, or None if the build lacks it."""
        first, *rest = api.split(".")
        found: Any = importlib.import_module(first)
        for name in rest:
            if not hasattr(found, name) and hasattr(found, "__path__"):
                with suppress(ModuleNotFoundError):
                    importlib.import_module(f"{found.__name__}.{name}")
            if (found := getattr(found, name, None)) is None:
                return None
        return found

    def is_operator(self, api: str) -> bool:
        """Whether a name that the table lacks is safe to call with arguments from a line."""
        function, (home, _, name) = self.resolve(api), api.rpartition(".")
        if home.endswith(".Tensor") and (name in _PLAIN_METHODS or name.startswith("__")):
            return is_allowed(api)
        return inspect.isroutine(function) and self.computes(function, home, name)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.framework.Tensor)

    def in_mode(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], wide: bool) -> Any:
        """Call the function compiled, under autocast or eagerly, as the side says."""
        if self.side.is_compiled:
            return self.compiled(function, args, kwargs, self.side.mode.partition(":")[2])
        with self.autocast(self.side.autocast) if self.side.autocast and not wide else nullcontext():
            return function(*args, **kwargs)

    def compiled(self, function: Function, args: Any, kwargs: dict[str, Any], backend: str) -> Any: ...
    def autocast(self, dtype: str) -> AbstractContextManager[Any]: ...
    def constant(self, value: DType | Place) -> Any: ...
    def seed(self, seed: int) -> None: ...
    def is_tracked(self, tensor: Tensor) -> bool: ...
    def backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> None: ...
    def sparse(self, tensor: Tensor, dense_axes: int) -> Tensor: ...
    def dense(self, tensor: Tensor) -> Tensor: ...

    def computes(self, function: Function, home: str, name: str) -> bool:
        """Whether the framework's own records show that this function only computes on tensors."""

    def tensor(self, packed: Packed) -> Tensor:
        """A copy on the side's device."""

    def packed(self, tensor: Tensor) -> Packed | None:
        """The values; None for a placeholder that holds no data."""

    def track(self, tensor: Tensor) -> None:
        """Ask for this tensor's gradient."""

    def synchronize(self) -> None:
        """Wait for the device, so that a fault is blamed on the call that caused it."""

    def fill_device_memory(self, byte: int) -> None:
        """Have the memory that the next call gets on the device hold this byte, as far as the framework allows."""

    def lacks_kernel(self, error: Exception, call: Call | None = None) -> bool:
        """Whether the call failed because the build has no code for its device or its dtypes."""

    def raised_by_framework(self, function: Callable[[], Any]) -> bool:
        """Whether a twin that raises does so inside a call to the framework, not in its own code."""
        return True


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def one_line(error: BaseException) -> str:
    """The exception without Paddle's C++ traceback. Its place is a path in Paddle's repository."""
    text = str(error).rpartition("Error Message Summary:")[2].strip("\n- ")
    place = _PLACE.search(text)
    text = " ".join(_PLACE.sub("", text).split())
    if isinstance(error, SystemError) and error.__cause__:  # C++ code let an exception through
        text += f", after {one_line(error.__cause__)}"
    return f"{type(error).__name__}: {text}"[:500] + (f" (at {place[1]})" if place else "")


def device_failure(error: Exception) -> FailureKind | None:
    """Both frameworks quote the driver's message."""
    if _CRASH.search(str(error)):
        return "crash"
    if _NO_KERNEL.search(str(error)):
        return "no-kernel"
    return "too-large" if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) else None

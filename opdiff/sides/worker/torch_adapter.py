"""torch, and the backends that register a device with it."""

import functools
import importlib
import operator
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place
from opdiff.errors import SideError
from opdiff.ops import late
from opdiff.ops.table import entries
from opdiff.sides.calls import Call
from opdiff.sides.devices import torch_tf32_switches
from opdiff.sides.messages import Packed
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Adapter, Function, NotCompiled, Tensor, dtype_of

_NO_KERNEL = re.compile(
    r"not implemented for '|Could not run '|Low precision dtypes not supported|Unsupported dtype|"
    r"doesn't support (float64|tensors of type)|must be either float or double|"
    r"dimensions of float, double, cfloat or cdouble types|to be Half, Float or Double tensors|"
    r"and integer tensors, but got (Half|BFloat16)"
)
_FILLED_BLOCKS = (*[1 << 20] * 8, 1 << 26)  # bytes
_COMPILERS = ("torch._dynamo", "torch._inductor")
_PYTHON_OPERATORS = ("torch.functional", "torch.nn.functional", "torch._C._nn", "torch._lowrank")


class TorchAdapter(Adapter):
    framework, grad = torch, staticmethod(torch.autograd.grad)

    def __init__(self, side: Side) -> None:
        self.side = side
        torch.set_num_threads(1)
        devices = _devices()
        device = side.device.replace("gpu", "cuda")
        self.require(device, devices)
        self.device = torch.device(device)
        hardware = torch.backends.cpu.get_cpu_capability() if device == "cpu" else self.use_accelerator()
        for name, value in side.flags:
            _set_flag(name, value)
        self.build = self.describe(str(torch.__version__), torch.version.git_version, devices, hardware)
        if side.is_compiled:
            _bind_torch()

    @staticmethod
    def preload(side: Side) -> None:
        importlib.import_module("torch.fx.experimental.symbolic_shapes")  # as the first backward would
        if side.is_compiled:
            importlib.import_module("torch._inductor.compile_fx")

    def use_accelerator(self) -> str:
        """Returns the device's name."""
        backend = getattr(torch, self.device.type)
        if self.device.index:
            backend.set_device(self.device)  # the one that `synchronize` waits for
        torch.set_default_device(self.device)  # for the tensors that a twin makes itself
        for name in torch_tf32_switches(self.device.type):
            owner, _, switch = name.rpartition(".")
            setattr(operator.attrgetter(owner)(torch), switch, self.side.tf32)
        return getattr(backend, "get_device_name", str)(self.device)

    def parameters(self, api: str, are_tensors: tuple[bool, ...]) -> tuple[str, ...]:
        """A function that is written in C++ has them in its schemas."""

        def fit(arguments: list[Any]) -> tuple[bool, int]:
            pairs = zip(arguments, are_tensors, strict=False)
            return len(arguments) >= len(are_tensors), sum(("Tensor" in str(x.type)) == y for x, y in pairs)

        overloads = [[x for x in schema.arguments if not x.kwarg_only] for schema in _schemas(api)]
        names = super().parameters(api, are_tensors) or [x.name for x in max(overloads, key=fit, default=[])]
        operands = ("index", "value") if api.endswith("item__") else ("other",)  # of Python's operators
        *names, last = ["input" if name == "self" else name for name in names or ("self", *operands)]
        rest = are_tensors[len(names) :]
        names += [f"{last}[{i}]" for i in range(len(rest))] if any(rest[1:]) else [last]
        return ("x", *names[1:]) if ".Tensor." in api else tuple(names)

    def computes(self, function: Function, home: str, name: str) -> bool:
        if name in ("cpu", "cuda", "pin_memory"):
            return False
        module = getattr(function, "__module__", None)
        if module in _PYTHON_OPERATORS and function in torch.overrides.get_testing_overrides():
            return True
        schemas = _schemas(f"{home}.{name}")
        if any(argument.name == "filename" for schema in schemas for argument in schema.arguments):
            return False
        returns = [str(value.type) for schema in schemas for value in schema.returns]
        return name in ("equal", "allclose") or any("Tensor" in kind for kind in returns)

    def tensor(self, packed: Packed) -> Tensor:
        bits = packed.bits.view("int16") if packed.dtype == "bfloat16" else packed.bits
        tensor = torch.from_numpy(bits).to(self.device, copy=True)
        if bits.dtype in ("float64", "complex128") and tensor.element_size() < bits.itemsize:
            raise TypeError(f"{self.device} has no float64, and casts it to float32")
        return tensor.view(getattr(torch, packed.dtype)) if packed.dtype in dtypes.CARRIERS else tensor

    def packed(self, tensor: Tensor) -> Packed:
        if carrier := dtypes.CARRIERS.get(dtype := dtype_of(tensor)):
            bits = tensor.detach().view(torch.int16 if dtype == "bfloat16" else torch.uint8)
            return Packed(dtype, bits.numpy(force=True).view(carrier))
        if dtype == "complex32":  # numpy has no such type
            return self.packed(tensor.to(torch.complex64))
        return Packed(dtype, tensor.numpy(force=True))

    def constant(self, value: DType | Place) -> Any:
        return getattr(torch, value.name) if isinstance(value, DType) else self.device

    def seed(self, seed: int) -> None:
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)  # torch's is slow

    def track(self, tensor: Tensor) -> None:
        tensor.requires_grad_()

    def is_tracked(self, tensor: Tensor) -> bool:
        return tensor.requires_grad

    def backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> None:
        torch.autograd.backward(outputs, gradients)

    def sparse(self, tensor: Tensor, dense_axes: int) -> Tensor:
        return tensor  # twins of sparse operators compute on the dense equivalent

    def dense(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.layout == torch.strided else tensor.to_dense()

    def compiled(self, function: Function, args: Any, kwargs: dict[str, Any], backend: str) -> Any:
        def whole() -> tuple[Any, bool]:
            return function(*args, **kwargs), torch.compiler.is_compiling()

        torch.compiler.reset()  # every call has this same code, and torch compiles one code only so often
        try:
            graph = torch.compile(whole, fullgraph=True, dynamic=False, backend=backend or "inductor")
            result, was_compiled = graph()
        except torch._dynamo.exc.BackendCompilerFailed:
            raise
        except Exception as error:
            function(*args, **kwargs)  # a call that is wrong in itself is refused with torch's usual message
            reason = str(error).strip().partition("\n")[0]
            raise NotCompiled(f"torch.compile can't trace this call as one graph: {reason}") from None
        if not was_compiled:
            raise NotCompiled("torch.compile is switched off in this environment")
        return result

    def autocast(self, dtype: str) -> Any:
        return torch.autocast(self.device.type, getattr(torch, dtype))

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            getattr(torch, self.device.type).synchronize()

    def fill_device_memory(self, byte: int) -> None:
        """torch can't fill what it allocates, so leave only filled blocks in its cache, of both of its sizes."""
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            with suppress(torch.cuda.OutOfMemoryError):
                [torch.full([size], byte, dtype=torch.uint8) for size in _FILLED_BLOCKS]

    def lacks_kernel(self, error: Exception, call: Call | None = None) -> bool:
        return bool(_NO_KERNEL.search(str(error)))

    def raised_by_framework(self, function: Callable[[], Any]) -> bool:
        try:
            with _ErrorTracker() as tracker:
                function()
        except Exception as error:
            return error is tracker.error or type(error).__module__.startswith(_COMPILERS)
        return True


class _ErrorTracker(torch.overrides.TorchFunctionMode):
    """Notes an exception that comes out of a torch call whose arguments torch could make sense of."""

    error: Exception | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except Exception as error:
            if not re.search(r"invalid combination of arguments|argument '\w+'.* must be", str(error)):
                self.error = error
            raise


def _schemas(api: str) -> list[Any]:
    home, _, name = api.rpartition(".")
    prefixes = ["", "linalg_"] if home in ("torch", "torch.Tensor") else [f"{home[6:]}_", ""]
    return [x for prefix in prefixes for x in torch._C._jit_get_schemas_for_operator(f"aten::{prefix}{name}")]


def _bind_torch() -> None:
    """Give the table torch itself, since the compiler can't see through a late import."""
    entries()
    real = {id(late.torch): torch, id(late.F): torch.nn.functional}
    for name in [name for name in sys.modules if name.startswith("opdiff.ops.")]:
        names = vars(sys.modules[name])
        names |= {key: real[id(value)] for key, value in names.items() if id(value) in real}


def _set_flag(name: str, value: Any) -> None:
    """torch's flags are the settings under `torch.backends`, and `use_deterministic_algorithms`."""
    if name.removeprefix("torch.") == "use_deterministic_algorithms" and isinstance(value, bool):
        return torch.use_deterministic_algorithms(value, warn_only=True)
    *path, last = name.removeprefix("torch.").split(".")
    try:
        owner = functools.reduce(getattr, path, torch)
        if path[:1] != ["backends"] or type(getattr(owner, last)) is not type(value):
            raise AttributeError(name)
        setattr(owner, last, value)
    except (AttributeError, AssertionError, RuntimeError):
        raise SideError(
            f"torch has no flag {name} that takes {value!r}; its flags are such as backends.mkldnn.enabled"
        ) from None


def _devices() -> list[str]:
    found = ["cpu"]
    for kind in ("cuda", "xpu", "mps", torch._C._get_privateuse1_backend_name()):  # the last is a plugin's
        backend = getattr(torch, kind, None)
        if backend is not None and backend.is_available():
            found += [f"{kind}:{i}" for i in range(backend.device_count())]
    return found

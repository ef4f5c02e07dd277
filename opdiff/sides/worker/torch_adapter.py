"""torch, and the backends that register a device with it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place
from opdiff.errors import SideError
from opdiff.sides.calls import FailureKind
from opdiff.sides.side import Side
from opdiff.sides.wire import Packed
from opdiff.sides.worker.adapter import Adapter, Tensor

_NO_KERNEL = re.compile(
    r"not implemented for '|Could not run '|Low precision dtypes not supported|Unsupported dtype|"
    r"doesn't support float64"
)


class TorchAdapter(Adapter):
    def __init__(self, side: Side) -> None:
        self.side = side
        torch.set_num_threads(1)
        devices = _devices()
        device = side.device.replace("gpu", "cuda")
        if device not in devices and f"{device}:0" not in devices:
            raise SideError(f"this torch has no device {side.device}; it has {', '.join(devices)}")
        self.device = torch.device(device)
        hardware = torch.backends.cpu.get_cpu_capability()
        if device != "cpu":
            torch.set_default_device(self.device)  # for the tensors that a twin makes itself
            hardware = getattr(getattr(torch, self.device.type), "get_device_name", str)(self.device)
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = side.tf32
        self.build = self.describe(str(torch.__version__), torch.version.git_version, devices, hardware)
        warm = torch.ones(1, requires_grad=True)
        self.backward([warm * warm], [warm.detach()])

    def is_operator(self, api: str) -> bool:
        function = self.resolve(api)
        name = api.rpartition(".")[2]
        if api.startswith(("torch.nn.functional.", "torch.linalg.", "torch.fft.", "torch.special.")):
            return str(getattr(function, "__module__", None) or "torch").startswith("torch")
        return name.startswith("__") or hasattr(torch.ops.aten, name)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def tensor(self, packed: Packed) -> Tensor:
        bits = packed.bits.view("int16") if packed.dtype == "bfloat16" else packed.bits
        tensor = torch.from_numpy(bits).to(self.device, copy=True)
        return tensor.view(getattr(torch, packed.dtype)) if packed.dtype in dtypes.CARRIERS else tensor

    def packed(self, tensor: Tensor) -> Packed:
        dtype = str(tensor.dtype).removeprefix("torch.")
        if carrier := dtypes.CARRIERS.get(dtype):
            bits = tensor.detach().view(torch.int16 if dtype == "bfloat16" else torch.uint8)
            return Packed(dtype, bits.numpy(force=True).view(carrier))
        if dtype == "complex32":  # numpy has no such type
            return self.packed(tensor.to(torch.complex64))
        return Packed(dtype, tensor.numpy(force=True))

    def constant(self, value: DType | Place) -> Any:
        return getattr(torch, value.name) if isinstance(value, DType) else self.device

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

    def in_mode(self, function: Callable[[], Any], wide: bool) -> Any:
        return function()

    @contextmanager
    def default_float64(self) -> Iterator[None]:
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(torch.float32)

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            getattr(torch, self.device.type).synchronize()

    def classify(self, error: Exception) -> FailureKind:
        if isinstance(error, MemoryError) or re.search("can't allocate memory|out of memory", str(error)):
            return "too-large"
        return "no-kernel" if _NO_KERNEL.search(str(error)) else "raises"

    def raised_by_framework(self, function: Callable[[], Any]) -> bool:
        try:
            with _Witness() as witness:
                function()
        except Exception as error:
            return error is witness.error
        return True


class _Witness(torch.overrides.TorchFunctionMode):
    """Notes an exception that comes out of a torch call whose arguments torch could make sense of."""

    error: Exception | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except Exception as error:
            if not re.search(r"invalid combination of arguments|argument '\w+'.* must be", str(error)):
                self.error = error
            raise


def _devices() -> list[str]:
    found = ["cpu"]
    for kind in ("cuda", "xpu", "npu", "mps"):
        backend = getattr(torch, kind, None)
        if backend is not None and backend.is_available():
            found += [f"{kind}:{i}" for i in range(backend.device_count())]
    return found

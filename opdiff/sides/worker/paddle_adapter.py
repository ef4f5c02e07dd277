"""Paddle, from 2.6 on."""

from __future__ import annotations

import builtins
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place
from opdiff.errors import SideError
from opdiff.ops.table import find
from opdiff.sides.calls import FailureKind
from opdiff.sides.side import Side
from opdiff.sides.wire import Packed
from opdiff.sides.worker.adapter import Adapter, Tensor

_NO_KERNEL = re.compile(
    r"kernel .* is not registered|no kernels? (which are )?registered|does not have kernel|"
    r"data type of '.*' in .* must be|not compiled with|only supported on GPU",
    re.IGNORECASE | re.DOTALL,
)
_OPERATOR_HOMES = re.compile(
    r"paddle\.(tensor\.(?!to_string)|nn\.(functional|quant)|(fft|signal|geometric|sparse|vision\.ops)\b"
    r"|audio\.functional|incubate\.(nn\.functional|operators|tensor))"
)
_VAR_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}
_BUILTINS = {"bool": "bool", "int64": "int", "float64": "float", "complex128": "complex"}


class PaddleAdapter(Adapter):
    def __init__(self, side: Side) -> None:
        self.side = side
        paddle.disable_signal_handler()  # it turns some crashes into deadlocks
        devices = _devices()
        device = side.device.replace("cuda", "gpu")
        if device not in devices and f"{device}:0" not in devices:  # set_device would exit the process
            raise SideError(f"this Paddle has no device {side.device}; it has {', '.join(devices)}")
        self.place = paddle.set_device(device)
        try:
            paddle.set_flags(dict(side.flags))
        except ValueError as error:
            raise SideError(f"Paddle {paddle.__version__} refuses the side's flags: {error}") from None
        hardware = paddle.device.cuda.get_device_name(self.place) if "gpu" in device else platform.machine()
        self.build = self.describe(paddle.__version__, paddle.version.commit, devices, hardware)
        warm = paddle.to_tensor([1.0], stop_gradient=False)
        (warm * warm).backward()

    def is_operator(self, api: str) -> bool:
        home, _, name = api.rpartition(".")
        if home == "paddle._C_ops":
            return any(find(f"paddle.{at}{name}") for at in ("", "linalg.", "nn.functional."))
        function = self.resolve(api)
        if getattr(function, "__self__", None) is paddle.base.core or name.startswith("__"):
            return True
        return bool(_OPERATOR_HOMES.match(getattr(function, "__module__", None) or ""))

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, paddle.Tensor)

    def tensor(self, packed: Packed) -> Tensor:
        tensor = paddle.Tensor(value=packed.bits, place=self.place, zero_copy=False)  # uint16 is bfloat16
        return tensor.view(packed.dtype) if packed.dtype.startswith("float8") else tensor

    def packed(self, tensor: Tensor) -> Packed | None:
        dtype = str(tensor.dtype).rpartition(".")[2]
        carrier = dtypes.CARRIERS.get(dtype, dtype)
        if 0 in tensor.shape:
            return Packed(dtype, np.empty(tuple(tensor.shape), carrier))
        return Packed(dtype, tensor.numpy().view(carrier)) if tensor._is_initialized() else None

    def constant(self, value: DType | Place) -> Any:
        match value:
            case DType(name, "VarType"):
                return getattr(paddle.base.core.VarDesc.VarType, _VAR_TYPES.get(name, name.upper()))
            case DType(name, "builtin"):
                return getattr(builtins, _BUILTINS[name])
            case DType(name, "numpy") if name not in dtypes.CARRIERS:
                return np.dtype(name).type
            case DType(name):
                return getattr(paddle, name)
        return self.place

    def track(self, tensor: Tensor) -> None:
        tensor.stop_gradient = False

    def is_tracked(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> None:
        if len(set(map(id, outputs))) < len(outputs):  # Paddle takes each tensor once only
            outputs = [output.clone() for output in outputs]
        paddle.autograd.backward(outputs, gradients)

    def sparse(self, tensor: Tensor, dense_axes: int) -> Tensor:
        return tensor.to_sparse_coo(tensor.ndim - dense_axes)

    def dense(self, tensor: Tensor) -> Tensor:
        if tensor.is_selected_rows():  # the gradient of a sparse embedding
            rows, values = tensor.rows(), tensor.numpy()
            whole = np.zeros(tuple(tensor.shape), values.dtype)
            np.add.at(whole, rows, values)
            return paddle.to_tensor(whole)
        return tensor.to_dense() if tensor.is_sparse() else tensor

    def in_mode(self, function: Callable[[], Any], wide: bool) -> Any:
        return function()

    @contextmanager
    def default_float64(self) -> Iterator[None]:
        paddle.set_default_dtype("float64")
        try:
            yield
        finally:
            paddle.set_default_dtype("float32")

    def synchronize(self) -> None:
        if self.side.device != "cpu":
            paddle.device.synchronize()

    def classify(self, error: Exception) -> FailureKind:
        if isinstance(error, MemoryError) or "Fail to alloc memory" in str(error):
            return "too-large"
        return "no-kernel" if _NO_KERNEL.search(str(error)) else "raises"


def _devices() -> list[str]:
    found = ["cpu", *(paddle.device.get_available_custom_device() or [])]
    if paddle.is_compiled_with_cuda():
        found += [f"gpu:{i}" for i in range(paddle.device.cuda.device_count())]
    if paddle.is_compiled_with_xpu():
        found += [f"xpu:{i}" for i in range(paddle.device.xpu.device_count())]
    return found

"""Paddle, from 2.6 on."""

import builtins
import inspect
import math
import os
import platform
import re
import shutil
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import paddle

from opdiff import dtypes
from opdiff.cases.arguments import BUILTIN_TYPES, DType, Place, walk
from opdiff.errors import SideError
from opdiff.sides.calls import Call
from opdiff.sides.devices import paddle_gpu_flags
from opdiff.sides.messages import Packed
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Adapter, Function, NotCompiled, Tensor, dtype_of

_NO_KERNEL = re.compile(
    r"kernel .* is not registered|no kernels? (which are )?registered|does not have kernel|"
    r"data type of '.*' in .* must be|not compiled with|only support(ed on|s)? (GPU|CUDA)|"
    r"not support (\w+ for )?cpu kernel|module 'paddle[\w.]*(\.ops|_C_ops)[\w.]*' has no attribute|"
    r"Can't find \w+ in Eager OpMetaInfoMap",
    re.IGNORECASE | re.DOTALL,
)
_OTHER_DTYPE = r"trying to retrieve \((b?float\d+)\) does not match the type of data \((b?float\d+)\)"
_OPERATOR_HOMES = re.compile(
    r"paddle\.(tensor\.(?!to_string)|compat(\.nn\.functional.*)?$|nn\.(functional|quant)|(fft|signal|geometric|sparse|vision\.ops)\b"
    r"|audio\.functional|incubate\.(nn\.functional|operators|tensor)"
    r"|base\.dygraph\.generated_tensor_methods_patch)"
)
# These share a module with operators, but make variables, change settings or reach outside the call.
_NOT_OPERATORS = r"^(create_(?!dct)|array_|sdp_kernel|from_numpy|monkey_|_)|file|load|save|print|^set_."
_VAR_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}


class PaddleAdapter(Adapter):
    framework, grad = paddle, staticmethod(paddle.grad)
    shared_size = 1 << 20  # elements from which `packed` shares a tensor's memory, if this build can

    def __init__(self, side: Side) -> None:
        self.side = side
        paddle.disable_signal_handler()  # it turns some crashes into deadlocks
        devices = _devices()
        device = side.device.replace("cuda", "gpu")
        self.require(device, devices)  # set_device would exit the process
        self.is_gpu = device.startswith("gpu")
        if self.is_gpu:
            _set_known_flags(paddle_gpu_flags(side.tf32))
            paddle.base.core.set_cublas_switch(side.tf32)  # what builds without those flags go by
            paddle.base.core.set_cudnn_switch(side.tf32)
        self.place = paddle.set_device(device)
        if side.mode == "to_static:cinn" and not paddle.is_compiled_with_cinn():  # it would not complain
            raise SideError("this Paddle was built without CINN; use the mode to_static")
        # By default, an operator that has no kernel for the device silently runs on the CPU.
        flags = {} if device == "cpu" else {"FLAGS_enable_api_kernel_fallback": False}
        for name, value in (flags | dict(side.flags)).items():
            try:
                paddle.set_flags({name: value})
            except (ValueError, TypeError, RuntimeError):
                version = paddle.__version__
                raise SideError(f"Paddle {version} has no flag {name} that takes {value!r}") from None
        other = platform.machine() if device == "cpu" else device
        hardware = paddle.device.cuda.get_device_name() if self.is_gpu else other
        self.build = self.describe(paddle.__version__, paddle.version.commit, devices, hardware)

    @staticmethod
    def preload(side: Side) -> None:
        paddle.set_device("cpu")
        paddle.matmul(*[paddle.ones([2, 2])] * 2)  # loads the BLAS

    def computes(self, function: Function, home: str, name: str) -> bool:
        if home == "paddle._C_ops":  # which also holds the kernels that save, load and communicate
            name = re.sub("_grad_?$", "", name)
            return any(self.is_operator(f"paddle.{at}{name}") for at in ("", "linalg.", "nn.functional."))
        if re.search(_NOT_OPERATORS, name):
            return False
        if inspect.isbuiltin(function) or inspect.ismethoddescriptor(function):  # written in C++
            return hasattr(paddle._C_ops, name)
        return bool(_OPERATOR_HOMES.match(function.__module__ or ""))

    def tensor(self, packed: Packed) -> Tensor:
        tensor = paddle.Tensor(value=packed.bits, place=self.place, zero_copy=False)  # uint16 is bfloat16
        return tensor.view(packed.dtype) if packed.dtype.startswith("float8") else tensor

    def packed(self, tensor: Tensor) -> Packed | None:
        dtype = dtype_of(tensor)
        carrier = dtypes.CARRIERS.get(dtype, dtype)
        if 0 in tensor.shape:
            return Packed(dtype, np.empty(tuple(tensor.shape), carrier))
        if not tensor._is_initialized():
            return None
        if math.prod(tensor.shape) >= self.shared_size and tensor.place.is_cpu_place():
            with suppress(AttributeError, BufferError, RuntimeError, TypeError, ValueError):
                return Packed(dtype, np.from_dlpack(tensor.detach()).view(carrier))
        return Packed(dtype, tensor.numpy().view(carrier))

    def constant(self, value: DType | Place) -> Any:
        match value:
            case DType(name, "VarType"):
                return getattr(paddle.base.core.VarDesc.VarType, _VAR_TYPES.get(name, name.upper()))
            case DType(name, "builtin"):
                return getattr(builtins, BUILTIN_TYPES[name])
            case DType(name, "numpy") if name not in dtypes.CARRIERS:
                return np.dtype(name).type
            case DType(name):
                return getattr(paddle, name)
        return self.place

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def track(self, tensor: Tensor) -> None:
        paddle.set_grad_enabled(True)  # a backward that raises can leave it off
        tensor.stop_gradient = False

    def is_tracked(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> None:
        if len(set(map(id, outputs))) < len(outputs):  # Paddle takes each tensor once only
            outputs = [output.clone() for output in outputs]
        for output, gradient in zip(outputs, gradients, strict=True):
            if 0 not in gradient.shape and not gradient.is_contiguous():
                output.register_hook(partial(self._with_layout, gradient))
        paddle.autograd.backward(outputs, gradients)

    def _with_layout(self, fed: Tensor, arrived: Tensor) -> Tensor:
        """Paddle makes a contiguous copy of what backward is fed, but not of what a hook returns."""
        a, b = self.packed(fed), self.packed(arrived)
        return fed if a and b and a.has_bits_of(b) else arrived  # another output may have added to it

    def sparse(self, tensor: Tensor, dense_axes: int) -> Tensor:
        return tensor.to_sparse_coo(tensor.ndim - dense_axes)

    def dense(self, tensor: Tensor) -> Tensor:
        if tensor.is_selected_rows():  # the gradient of a sparse embedding
            rows, values = tensor.rows(), tensor.numpy()
            whole = np.zeros((tensor.get_selected_rows().height(), *values.shape[1:]), values.dtype)
            np.add.at(whole, rows, values)
            return paddle.to_tensor(whole)
        return tensor.to_dense() if tensor.is_sparse() else tensor

    def compiled(self, function: Function, args: Any, kwargs: dict[str, Any], backend: str) -> Any:
        """Run the call as one static graph, whose inputs are the tensors and nothing else."""
        given, leaves, were_eager = (args, list(kwargs.values())), list[Any](), list[bool]()
        walk(given, lambda x, _: leaves.append(x))
        tensors = list(filter(self.is_tensor, leaves))

        @paddle.jit.not_to_static
        def arguments(inputs: list[Any]) -> Any:
            were_eager.append(paddle.in_dynamic_mode())
            symbols = iter(inputs)
            positional, values = walk(given, lambda x, _: next(symbols) if self.is_tensor(x) else x)
            return positional, dict(zip(kwargs, values, strict=True))

        def whole(inputs: list[Any]) -> Any:
            positional, keywords = arguments(inputs)
            return function(*positional, **keywords)

        os.environ["TRANSLATOR_DISABLE_NEW_ERROR"] = "1"  # errors as raised, without a listing of this code
        try:
            result = paddle.jit.to_static(whole, full_graph=True, backend=backend.upper() or None)(tensors)
        except AttributeError as error:
            if not re.search(r"(Value|Variable)' object has no attribute", str(error)):
                raise
            raise NotCompiled(f"a static graph lacks a method that the call needs: {error}") from None
        finally:  # Paddle leaves this to an exit handler, which no worker runs
            shutil.rmtree(paddle.jit.dy2static.utils.get_temp_dir(), ignore_errors=True)
        if any(were_eager):
            raise NotCompiled("to_static is switched off in this environment")
        return result

    def autocast(self, dtype: str) -> Any:
        return paddle.amp.auto_cast(dtype=dtype)

    def synchronize(self) -> None:
        if self.side.device != "cpu":
            paddle.device.synchronize()
        if self.is_gpu and (check := getattr(paddle.base.core.eager, "_for_test_check_cuda_error", None)):
            check()  # nothing else reports a kernel that was never launched

    def fill_device_memory(self, byte: int) -> None:
        if self.is_gpu:
            _set_known_flags({"FLAGS_alloc_fill_value": byte})

    def lacks_kernel(self, error: Exception, call: Call | None = None) -> bool:
        """A kernel may lack a mix of dtypes. Behind a public function, or with a dtype that no input has, that is a fault."""
        if call and "._C_ops." in call.api and (found := re.search(_OTHER_DTYPE, str(error))):
            return {*found.groups()} <= {x.dtype for x in call.inputs.values()}
        return bool(_NO_KERNEL.search(str(error)))


def _set_known_flags(flags: dict[str, Any]) -> None:
    paddle.set_flags({name: value for name, value in flags.items() if name in paddle.base.core.globals()})


def _devices() -> list[str]:
    found = ["cpu", *(paddle.device.get_available_custom_device() or [])]
    if paddle.is_compiled_with_cuda():
        found += [f"gpu:{i}" for i in range(paddle.device.cuda.device_count())]
    if paddle.is_compiled_with_xpu():
        found += [f"xpu:{i}" for i in range(paddle.device.xpu.device_count())]
    return found

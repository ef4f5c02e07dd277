"""Intercept Paddle's operators, by replacing them wherever a module or a layer holds them."""

import copyreg
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import ASTStaticFunction, StaticFunction

from opdiff import dtypes
from opdiff.cases.allowed import is_allowed
from opdiff.dtypes import Array, to_numpy
from opdiff.ops.table import entries, find
from opdiff.sides.worker import intercept
from opdiff.sides.worker.adapter import Function, Tensor, dtype_of
from opdiff.sides.worker.intercept import Interceptor, Named, modules, swap, weights_of, with_eager_self
from opdiff.sides.worker.paddle_adapter import PaddleAdapter

# They give no tensor, or only move or wrap one. Other names that the table has are recorded.
_PLUMBING = {
    "to_tensor", "tensor", "as_tensor", "asarray", "detach", "detach_", "item", "tolist", "numpy",
    "is_tensor", "is_complex", "is_integer", "is_floating_point", "dim", "ndimension", "element_size",
    "__len__", "__bool__", "__nonzero__", "__int__", "__float__", "__index__", "__complex__",
}  # fmt: skip

_FILLS = {"uniform", "gaussian", "full_"}  # the kernels that give a layer its first weights


class PaddleCalls(Interceptor, PaddleAdapter):
    layer = paddle.nn.Layer

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        self.place, self.is_gpu = paddle.base.framework._get_paddle_place(device), device.startswith("gpu")

    def install(self, undo: ExitStack) -> None:
        def wrapped(function: Any, api: str) -> Any:
            if isinstance(function, property):
                return property(wrapped(function.fget, api))

            @functools.wraps(function)
            def operator(*args: Any, **kwargs: Any) -> Any:
                if not (self.is_watching and paddle.in_dynamic_mode()):
                    return function(*args, **kwargs)
                own = api, args, intercept.without_defaults(function, kwargs)
                named = _PUBLIC[api](*args, **kwargs) if api in _PUBLIC else own
                return self.dispatch(named, functools.partial(function, *args, **kwargs))

            originals[id(operator)] = function
            return operator

        def call_layer(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(layer) not in layers:
                layers[id(layer)] = layer
                swap([layer], stand_ins)
            return layer_call(layer, *args, **kwargs)

        def call_static(static: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = functools.partial(static_call, static, *args, **kwargs)
            if not (self.is_watching and paddle.in_dynamic_mode()):
                return run()
            patches.close()  # the compiler knows operators by their identity
            try:
                named = "paddle.jit.to_static", args, kwargs | weights_of(_layer_of(static))
                return self.dispatch(named, run, functools.partial(_with_eager_self, static))
            finally:
                apply()

        def apply() -> None:
            patches.callback(lambda: swap([*modules(), *layers.values()], originals))
            for (owner, name), value in attributes.items():
                patches.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, value)
            swap([*modules(), *layers.values()], stand_ins)

        layers: dict[int, Any] = {}
        originals: dict[int, Function] = {}
        layer_call, static_call = paddle.nn.Layer.__call__, StaticFunction.__call__
        stand_ins = {id(function): wrapped(function, api) for api, function in _functions()}
        attributes = {(paddle.Tensor, name): wrapped(x, f"paddle.Tensor.{name}") for name, x in _methods()}
        attributes |= {(self.layer, "__call__"): call_layer, (StaticFunction, "__call__"): call_static}
        patches = undo.enter_context(ExitStack())
        apply()

    def is_plain(self, tensor: Tensor) -> bool:
        has_values = tensor._is_initialized() or 0 in tensor.shape
        return tensor.is_dense() and dtype_of(tensor) in dtypes.NAMES and has_values

    def values(self, tensor: Tensor) -> Array:
        return np.asarray(to_numpy(tensor), order="C")

    def device_name(self, tensor: Tensor = None) -> str:
        return paddle.get_device() if tensor is None else intercept.device_of(tensor.place)

    def is_autocast(self, device: str) -> bool:
        return paddle.base.framework._dygraph_tracer()._amp_level != paddle.base.core.AmpLevel.O0

    @contextmanager
    def replaying(self) -> Iterator[None]:
        with ExitStack() as undo, paddle.enable_grad():
            undo.callback(paddle.set_rng_state, paddle.get_rng_state())
            yield


def _layer_of(static: Any) -> Any:
    return getattr(static.dygraph_function, "__self__", None)


def _with_eager_self(static: Any) -> Any:
    """A static function can't be pickled, so each that the layer or its class holds is sent as it was before."""
    compiler = functools.partial(paddle.jit.to_static, full_graph=isinstance(static, ASTStaticFunction))
    eager = dict.fromkeys(StaticFunction.__subclasses__(), lambda x: (next, (iter([x.dygraph_function]),)))
    with patch.dict(copyreg.dispatch_table, eager):
        return with_eager_self(static.dygraph_function, _layer_of(static), compiler, "to_static")


def _functions() -> list[tuple[str, Function]]:
    """Where one has several names, the one to record it under comes last."""
    kernels = [f"paddle._C_ops.{name}" for name in vars(paddle._C_ops).keys() - _FILLS if name[0] != "_"]
    homes = ("paddle.nn.functional", "paddle.linalg", "paddle.fft", "paddle.signal", "paddle.vision.ops")
    public = [f"{home}.{name}" for home in homes for name in getattr(sys.modules.get(home), "__all__", ())]
    found, table = [], [*entries(), *(f"{api}_" for api in entries())]
    for api in {*kernels, *filter(is_allowed, public), *_PUBLIC, *table}:
        function = functools.reduce(lambda x, name: getattr(x, name, None), api.split(".")[1:], paddle)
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
        is_method = (inspect.isfunction(method) or inspect.ismethoddescriptor(method)) and callable(method)
        if (is_method or name in ("T", "mT")) and name not in _PLUMBING and find(f"paddle.Tensor.{name}"):
            yield name, method


def _convolution(x: Tensor, weight: Tensor, bias: Tensor = None, stride: Any = 1, padding: Any = 0,
                 padding_algorithm: str | None = None, dilation: Any = 1, groups: int = 1, data_format: str = "NCHW",
                 *_: Any, **__: Any) -> Named:  # fmt: skip
    padding = padding_algorithm if padding_algorithm in ("SAME", "VALID") else padding
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options["data_format"] = data_format
    return f"paddle.nn.functional.conv{weight.ndim - 2}d", (x, weight, bias), options


def _batch_norm(x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, is_test: bool,
                momentum: float, epsilon: float, layout: str, use_global_stats: bool, *_: Any) -> Named:  # fmt: skip
    options = {"training": not (is_test or use_global_stats), "momentum": momentum, "epsilon": epsilon}
    tensors = x, mean, variance, weight, bias
    return "paddle.nn.functional.batch_norm", tensors, {**options, "data_format": layout}


# What built-in layers call in place of a public function.
_PUBLIC: dict[str, Callable[..., Named]] = {
    "paddle.nn.functional.conv._conv_nd": _convolution,
    "paddle._C_ops.batch_norm": _batch_norm,
}

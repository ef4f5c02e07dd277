"""A Paddle model."""

import pickle
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import paddle

from opdiff.errors import OpdiffError
from opdiff.models.model import Model, patched
from opdiff.models.trace import RECURRENT, Setting, outer_paths
from opdiff.sides.devices import paddle_gpu_flags
from opdiff.sides.messages import Packed
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Function, Tensor
from opdiff.sides.worker.intercept import device_of
from opdiff.sides.worker.paddle_adapter import PaddleAdapter

_STATISTICS = {"_mean": "running_mean", "_variance": "running_var"}  # these are among the parameters


class PaddleModel(Model, PaddleAdapter):
    base = paddle.nn.Layer
    shared_size = 1 << 14

    def __init__(self, root: Any, loss: Function | None = None) -> None:
        device = next((device_of(x.place) for x in root.parameters()), paddle.get_device())
        self.place = paddle.base.framework._get_paddle_place(device)
        self.side = Side("paddle", "paddle", device=device)
        self.build = self.describe(paddle.__version__, paddle.version.commit, [device], platform.machine())
        super().__init__(loss, root.named_sublayers(include_self=True))
        for path, layer in self.layers.items():
            if isinstance(layer.forward, paddle.jit.dy2static.program_translator.StaticFunction):
                raise OpdiffError(f"{path or 'the model'} is compiled by to_static; pass it as it was before")

    def own_weights(self, path: str) -> Iterator[tuple[str, str, int | None, str]]:
        layer = self.layers[path]
        outer = [self.layers[other] for other in outer_paths(path)[1:]]
        if any(self.kind(other) in RECURRENT and other._parameters for other in outer):
            return  # the cells hold the recurrent layer's weights once more
        saved = {k: x for k, x in layer._buffers.items() if k not in layer._non_persistable_buffer_names_set}
        names = _STATISTICS | ({"scale": "weight", "_weight": "weight"} if self.kind(layer) else {})
        layout = "in-out" if isinstance(layer, paddle.nn.Linear) else ""
        for name, tensor in {**layer._parameters, **saved}.items():
            if self.holds_values(tensor):
                yield names.get(name, name), name, None, layout

    def common_settings(self, kind: str, settings: dict[str, Setting]) -> dict[str, Setting]:
        if "ksize" in settings:
            settings["kernel_size"] = settings.pop("ksize")
        if "pool" in kind and "stride" in settings and settings["stride"].value is None:
            settings["stride"].value = settings["kernel_size"].value
        if kind == "batchnorm":
            settings["use_global_stats"].value = settings["use_global_stats"].value or None
        return settings

    def attributes_for(self, layer: Any, attribute: str, value: Any) -> dict[str, Any]:
        found = super().attributes_for(layer, attribute, value)
        if attribute == "_padding_mode" and value == "zeros":  # in the other modes, the kernel pads nothing
            attribute, value = "_padding", layer._padding
        if attribute == "_padding" and hasattr(layer, "_updated_padding") and not isinstance(value, str):
            sides = [value] * len(layer._kernel_size) if isinstance(value, int) else value
            found |= {"_updated_padding": sides, "_padding_algorithm": "EXPLICIT"}
        return found

    def holds_values(self, value: Any) -> bool:
        if not self.is_tensor(value):
            return False
        return value._holder_size() > 0 if hasattr(value, "_holder_size") else value._is_initialized()

    def shared(self, packed: Packed) -> Tensor:
        if self.side.device != "cpu" or packed.bits.dtype.kind != "f" or not packed.bits.ndim:
            return self.tensor(packed)
        return paddle.Tensor(value=packed.bits, place=self.place, zero_copy=True)

    def track(self, tensor: Tensor) -> None:
        tensor.stop_gradient = False  # gradients stay off where the model has turned them off

    def version(self, tensor: Tensor) -> int:
        return tensor.inplace_version

    def random_state(self) -> bytes:
        return pickle.dumps(paddle.get_rng_state())

    def watching_casts(self) -> AbstractContextManager[Any]:
        cast = paddle._C_ops.cast
        return patched(paddle._C_ops, cast=lambda x, dtype: cast(x, self.cast_target(dtype)))

    @contextmanager
    def without_autocast(self) -> Iterator[None]:
        """Every form of `auto_cast` looks its level up in `AMP_LEVEL`, which now has only the one that is off."""
        amp, tracer = sys.modules["paddle.amp.auto_cast"], paddle.base.framework._dygraph_tracer()
        before, off = tracer._amp_level, amp.AMP_LEVEL.O0

        def level(*_: object) -> Any:
            if (asked := amp.amp_state()) and asked["enable"] and asked["level"].upper() != "O0":
                self.autocasts.add(str(asked["dtype"]).removeprefix("paddle."))
            return off

        tracer._amp_level = level()
        try:
            with patched(amp, AMP_LEVEL=type("Levels", (), {"__getattr__": level})()):
                yield
        finally:
            tracer._amp_level = before

    @contextmanager
    def steady(self) -> Iterator[None]:
        def dropout(x: Tensor = None, p: Any = 0.5, axis: Any = None, training: bool = True, *more: Any,
                    **options: Any) -> Tensor:  # fmt: skip
            x = options.get("input", x)
            if "downscale_in_infer" in (*more, options.get("mode")):
                return x if training else x * (1 - float(p))
            return self.kept(x, p, training, [axis] if isinstance(axis, int) else axis)

        with ExitStack() as stack:
            stack.callback(paddle.set_rng_state, paddle.get_rng_state())
            stack.enter_context(paddle.enable_grad())
            _turn_tf32_off(stack)
            if module := sys.modules.get("paddle.distributed.fleet.recompute.recompute"):
                recompute = module.recompute  # models import it by name, so its code is replaced
                stack.callback(setattr, recompute, "__code__", recompute.__code__)
                recompute.__code__ = _computed_once.__code__
            stack.enter_context(self.without_autocast())
            stack.enter_context(self.without_dropout(dropout))
            yield


def _computed_once(function: Function, *args: Any, **kwargs: Any) -> Any:
    own = ("use_reentrant", "preserve_rng_state", "offload_indices")
    return function(*args, **{name: value for name, value in kwargs.items() if name not in own})


def _turn_tf32_off(stack: ExitStack) -> None:
    core = paddle.base.core
    flags = [name for name in paddle_gpu_flags(False) if "tf32" in name and name in core.globals()]
    stack.callback(paddle.set_flags, paddle.get_flags(flags))
    stack.callback(core.set_cublas_switch, core.get_cublas_switch())
    stack.callback(core.set_cudnn_switch, core.get_cudnn_switch())
    paddle.set_flags(dict.fromkeys(flags, False))
    core.set_cublas_switch(False)
    core.set_cudnn_switch(False)

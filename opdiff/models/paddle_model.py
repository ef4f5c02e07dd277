"""A Paddle model."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import paddle
from paddle.nn import functional

from opdiff.errors import OpdiffError
from opdiff.models.model import Layer, LayerArguments, Model, patched
from opdiff.sides.devices import paddle_gpu_flags
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Function, Tensor
from opdiff.sides.worker.intercept import device_of
from opdiff.sides.worker.paddle_adapter import PaddleAdapter


class LossLayer(paddle.nn.Layer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.__dict__["function"] = function  # not as a sublayer

    def forward(self, output: Any) -> Any:
        return self.function(output)


class PaddleModel(Model, PaddleAdapter):
    def __init__(self, root: Layer, loss: Function | None = None, device: str | None = None) -> None:
        self.root, self.loss = root, None if loss is None else LossLayer(loss)
        self.dropouts = set()
        device = device or next((device_of(x.place) for x in root.parameters()), paddle.get_device())
        self.place = paddle.base.framework._get_paddle_place(device)
        self.is_gpu = device.startswith("gpu")
        self.side = Side("paddle", "paddle", device=device)
        self.build = self.describe(paddle.__version__, paddle.version.commit, [device], platform.machine())
        for path, layer in self.layers.items():
            if isinstance(layer.forward, paddle.jit.dy2static.program_translator.StaticFunction):
                raise OpdiffError(
                    f"{path or 'the Paddle model'} is compiled by to_static; pass it as it was before"
                )

    def children(self, layer: Layer) -> dict[str, Layer]:
        return {name: child for name, child in layer._sub_layers.items() if child is not None}

    def saved_buffers(self, layer: Layer) -> Iterable[str]:
        return [name for name in layer._buffers if name not in layer._non_persistable_buffer_names_set]

    def holds_values(self, tensor: Tensor) -> bool:
        return tensor._holder_size() > 0 if hasattr(tensor, "_holder_size") else tensor._is_initialized()

    def fill_device_memory(self, byte: int) -> None:
        """The user's allocator is left alone."""

    def version(self, tensor: Tensor) -> int:
        return tensor.inplace_version

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor.astype(dtype)

    @contextmanager
    def default_dtype(self, dtype: str) -> Iterator[None]:
        before = paddle.get_default_dtype()
        paddle.set_default_dtype(dtype)
        try:
            yield
        finally:
            paddle.set_default_dtype(before)

    @contextmanager
    def without_autocast(self) -> Iterator[None]:
        """Every form of `auto_cast` looks its level up in `AMP_LEVEL`, which now has only the one that is off."""
        amp, tracer = sys.modules["paddle.amp.auto_cast"], paddle.base.framework._dygraph_tracer()
        before, off = tracer._amp_level, amp.AMP_LEVEL.O0

        def level(*_: object) -> Any:
            if (asked := amp.amp_state()) and asked["enable"] and asked["level"].upper() != "O0":
                self.autocasts |= {str(asked["dtype"]).removeprefix("paddle.")}
            return off

        tracer._amp_level = level()
        try:
            with patched(amp, AMP_LEVEL=type("Levels", (), {"__getattr__": level})()):
                yield
        finally:
            tracer._amp_level = before

    def arguments(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LayerArguments:
        given = super().arguments(layer, args, kwargs)
        if type(layer).forward is not paddle.nn.MultiHeadAttention.forward:
            return given
        named = dict.fromkeys(("query", "key", "value")) | given.named  # torch has no defaults for these
        named |= {name: named["query"] for name in ("key", "value") if named[name] is None}
        return LayerArguments(named, given.positional)

    @contextmanager
    def steady(self) -> Iterator[None]:
        attention = functional.scaled_dot_product_attention

        def attend(query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0.0,
                   is_causal: bool = False, training: bool = True, *more: Any, **options: Any) -> Tensor:  # fmt: skip
            out = attention(query, key, value, attn_mask, 0.0, is_causal, training, *more, **options)
            return self.kept(out, dropout_p, training)

        def dropout(x: Tensor = None, p: Any = 0.5, axis: Any = None, training: bool = True, *more: Any,
                    **options: Any) -> Tensor:  # fmt: skip
            x = options.get("input", x)
            if "downscale_in_infer" in (*more, options.get("mode")):
                return x if training else x * (1 - float(p))
            return self.kept(x, p, training, [axis] if isinstance(axis, int) else axis)

        def drop_channels(
            x: Tensor, p: float = 0.5, training: bool = True, data_format: Any = "", *__: Any, **_: Any
        ) -> Tensor:
            return self.kept(x, p, training, (0, -1 if str(data_format).endswith("C") else 1)[: x.ndim - 1])

        channels = dict.fromkeys(("dropout1d", "dropout2d", "dropout3d"), drop_channels)
        with ExitStack() as stack:
            stack.callback(paddle.set_rng_state, paddle.get_rng_state())
            stack.enter_context(paddle.enable_grad())
            _turn_tf32_off(stack)
            stack.enter_context(self.without_autocast())
            stack.enter_context(
                patched(functional, dropout=dropout, scaled_dot_product_attention=attend, **channels)
            )
            yield


def _turn_tf32_off(stack: ExitStack) -> None:
    core = paddle.base.core
    flags = [name for name in paddle_gpu_flags(False) if "tf32" in name and name in core.globals()]
    stack.callback(paddle.set_flags, paddle.get_flags(flags))
    stack.callback(core.set_cublas_switch, core.get_cublas_switch())
    stack.callback(core.set_cudnn_switch, core.get_cudnn_switch())
    paddle.set_flags(dict.fromkeys(flags, False))
    core.set_cublas_switch(False)
    core.set_cudnn_switch(False)

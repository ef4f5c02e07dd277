"""A torch model."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any
from unittest import mock

import torch
from torch.nn import functional

from opdiff.errors import OpdiffError
from opdiff.models.model import Layer, Model, patched
from opdiff.sides.devices import torch_tf32_switches
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Function, Tensor
from opdiff.sides.worker.torch_adapter import TorchAdapter

_PRECISIONS = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")


class LossModule(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.__dict__["function"] = function  # not as a sublayer

    def forward(self, output: Any) -> Any:
        return self.function(output)


class TorchModel(Model, TorchAdapter):
    def __init__(self, root: Layer, loss: Function | None = None) -> None:
        self.root, self.loss = root, None if loss is None else LossModule(loss)
        self.dropouts = set()
        self.device = next(root.parameters(), torch.empty(0)).device
        device = str(self.device)
        self.side = Side("torch", "torch", device=device)
        self.build = self.describe(
            str(torch.__version__), torch.version.git_version, [device], platform.machine()
        )
        for path, layer in self.layers.items():
            name = path or "the torch model"
            if isinstance(layer, torch.jit.ScriptModule) or "_orig_mod" in layer._modules:
                raise OpdiffError(f"{name} is compiled; pass it as it was before")
            if any(map(torch.nn.parameter.is_lazy, layer._parameters.values())):
                raise OpdiffError(f"{name} has no weights yet; run the torch model once first")

    def children(self, layer: Layer) -> dict[str, Layer]:
        return {name: child for name, child in layer._modules.items() if child is not None}

    def saved_buffers(self, layer: Layer) -> Iterable[str]:
        unsaved = {*layer._non_persistent_buffers_set, "num_batches_tracked"}  # Paddle keeps no such count
        return [name for name in layer._buffers if name not in unsaved]

    def version(self, tensor: Tensor) -> int:
        return tensor._version

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor.to(getattr(torch, dtype))

    @contextmanager
    def default_dtype(self, dtype: str) -> Iterator[None]:
        before = torch.get_default_dtype()
        torch.set_default_dtype(getattr(torch, dtype))
        try:
            yield
        finally:
            torch.set_default_dtype(before)

    @contextmanager
    def without_autocast(self) -> Iterator[None]:
        device, enter = self.device.type, torch.autocast.__enter__

        def entered(context: Any) -> Any:
            if context._enabled:
                self.autocasts |= {str(context.fast_dtype).removeprefix("torch.")}
            with patched(context, _enabled=False):
                return enter(context)

        is_on = torch.is_autocast_enabled(device)
        with mock.patch.object(torch.autocast, "__enter__", entered), torch.autocast(device, enabled=is_on):
            yield

    @contextmanager
    def without_tf32(self) -> Iterator[None]:
        """torch has older switches and newer ones. The older write to the newer, so they are put back first."""
        names = [f"backends.{name}.fp32_precision" for name in _PRECISIONS]
        before = {}
        for name in (*torch_tf32_switches(self.device.type), *names):
            with suppress(AttributeError, RuntimeError):  # an older one can't be read once a newer is set
                before[name] = attrgetter(name)(torch)
        is_medium = False
        with suppress(RuntimeError):  # `allow_tf32` is True for "high" and for "medium"
            is_medium = torch.get_float32_matmul_precision() == "medium"
        try:
            _switch({name: "ieee" if name in names else False for name in before})
            yield
        finally:
            if is_medium:
                torch.set_float32_matmul_precision("medium")
            _switch(before)

    @contextmanager
    def steady(self) -> Iterator[None]:
        attention = functional.scaled_dot_product_attention

        def attend(query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0.0,
                   *more: Any, **options: Any) -> Tensor:  # fmt: skip
            return self.kept(attention(query, key, value, attn_mask, 0.0, *more, **options), dropout_p)

        def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
            return self.kept(input, p, training)

        def drop_channels(
            input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
        ) -> Tensor:
            return self.kept(input, p, training, (0, 1)[: input.ndim - 1])

        channels = dict.fromkeys(("dropout1d", "dropout2d", "dropout3d"), drop_channels)
        with (
            torch.random.fork_rng([self.device] if self.device.type == "cuda" else []),
            torch.enable_grad(),
            self.without_autocast(),
            self.without_tf32(),
            patched(functional, scaled_dot_product_attention=attend, dropout=dropout, **channels),
        ):
            yield


def _switch(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        owner, _, switch = name.rpartition(".")
        with suppress(RuntimeError):
            if attrgetter(name)(torch) == value:
                continue
        setattr(attrgetter(owner)(torch), switch, value)

"""A torch model."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter, not_
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from opdiff.errors import OpdiffError
from opdiff.models.model import Model, patched
from opdiff.models.trace import Setting
from opdiff.sides.devices import torch_tf32_switches
from opdiff.sides.side import Side
from opdiff.sides.worker.adapter import Function, Tensor
from opdiff.sides.worker.torch_adapter import TorchAdapter

_CASTS = {torch.Tensor.float: "float32", torch.Tensor.half: "float16", torch.Tensor.bfloat16: "bfloat16"}
_PRECISIONS = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")
# Paddle's names for the settings of built-in layers.
_NAMES = {
    "dim": "axis", "start_dim": "start_axis", "end_dim": "stop_axis", "divisor_override": "divisor",
    "norm_first": "normalize_before", "lambd": "threshold", "min_val": "min", "max_val": "max",
    "count_include_pad": "exclusive", "batch_first": "time_major",
}  # fmt: skip
# From torch's value to Paddle's.
_VALUES: dict[str, Function] = {
    "exclusive": not_, "time_major": not_, "align_corners": bool, "approximate": lambda name: name == "tanh",
    "momentum": lambda share: share and round(1 - share, 12),
}  # fmt: skip
# Settings that torch lacks, and the value at which Paddle does as torch does.
_FIXED: dict[str, dict[str, Any]] = {
    "dropout": {"mode": "upscale_in_train"},
    "upsample": {"align_mode": 0},
    "batchnorm": {"use_global_stats": None, "act": None},
}


@dataclass
class _Casts(TorchFunctionMode):
    target: Function

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if dtype := _CASTS.get(function):
            function, args = torch.Tensor.to, (*args, getattr(torch, dtype))
        args = [self.target(x) if isinstance(x, torch.dtype) else x for x in args]
        kwargs = {k: self.target(x) if isinstance(x, torch.dtype) else x for k, x in (kwargs or {}).items()}
        return function(*args, **kwargs)


class TorchModel(Model, TorchAdapter):
    base = torch.nn.Module

    def __init__(self, root: Any, loss: Function | None = None) -> None:
        self.device = next(root.parameters(), torch.empty(0)).device
        device = str(self.device)
        self.side = Side("torch", "torch", device=device)
        version, machine = str(torch.__version__), platform.machine()
        self.build = self.describe(version, torch.version.git_version, [device], machine)
        for path, layer in root.named_modules():
            if isinstance(layer, torch.jit.ScriptModule) or "_orig_mod" in layer._modules:
                raise OpdiffError(f"{path or 'the torch model'} is compiled; pass it as it was before")
            if any(map(torch.nn.parameter.is_lazy, layer._parameters.values())):
                raise OpdiffError(f"{path or 'the torch model'} has no weights yet; run it once first")
        super().__init__(loss, root.named_modules())

    def own_weights(self, path: str) -> Iterator[tuple[str, str, int | None, str]]:
        layer = self.layers[path]
        unsaved = {*layer._non_persistent_buffers_set, "num_batches_tracked"}  # Paddle keeps no such count
        is_attention = isinstance(layer, torch.nn.MultiheadAttention)
        is_known = is_attention or isinstance(layer, torch.nn.Linear | torch.nn.modules.conv._ConvNd)
        layout = "out-in" if is_known else ""
        for name, tensor in {**layer._parameters, **layer._buffers}.items():
            if tensor is None or name in unsaved:
                continue
            if is_attention and name.startswith("in_proj_"):
                yield from ((f"{x}_proj.{name[8:]}", name, third, layout) for third, x in enumerate("qkv"))
            else:
                yield name.replace("proj_", "proj.") if is_attention else name, name, None, layout

    def common_settings(self, kind: str, settings: dict[str, Setting]) -> dict[str, Setting]:
        if not kind:
            return settings
        settings = {_NAMES.get(name, name): setting for name, setting in settings.items()}
        for name in settings.keys() & _VALUES.keys():
            settings[name].value = _VALUES[name](settings[name].value)
        if kind == "instancenorm":
            del settings["momentum"]
        return settings | {name: Setting(value, "", value) for name, value in _FIXED.get(kind, {}).items()}

    def attributes_for(self, layer: Any, attribute: str, value: Any) -> dict[str, Any]:
        if self.kind(layer) and (name := _NAMES.get(attribute, attribute)) in _VALUES:
            value = ("tanh" if value else "none") if name == "approximate" else _VALUES[name](value)
        return super().attributes_for(layer, attribute, value)

    def version(self, tensor: Tensor) -> int:
        return 0 if tensor.is_inference() else tensor._version

    def random_state(self) -> bytes:
        backend = torch if self.device.type == "cpu" else getattr(torch, self.device.type)
        return backend.get_rng_state(*[self.device][: backend is not torch]).numpy().tobytes()

    def watching_casts(self) -> AbstractContextManager[Any]:
        return _Casts(self.cast_target)

    @contextmanager
    def without_autocast(self) -> Iterator[None]:
        device, enter = self.device.type, torch.autocast.__enter__

        def entered(context: Any) -> Any:
            if context._enabled:
                self.autocasts.add(str(context.fast_dtype).removeprefix("torch."))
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
        def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
            return self.kept(input, p, training)

        with (
            torch.random.fork_rng([self.device] if self.device.type == "cuda" else []),
            torch.enable_grad(),
            self.without_autocast(),
            self.without_tf32(),
            patched(
                checkpoint,
                CheckpointFunction=SimpleNamespace(apply=lambda function, _, *args: function(*args)),
                _checkpoint_without_reentrant_generator=lambda *_, **__: (x for x in [None]),
            ),
            self.without_dropout(dropout),
        ):
            yield


def _switch(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        owner, _, switch = name.rpartition(".")
        with suppress(RuntimeError):
            if attrgetter(name)(torch) == value:
                continue
        setattr(attrgetter(owner)(torch), switch, value)

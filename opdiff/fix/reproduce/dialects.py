"""How each framework spells the few things that a reproducer does around the call."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place
from opdiff.sides.calls import Build
from opdiff.sides.devices import paddle_gpu_flags, tf32_variables, torch_tf32_switches
from opdiff.sides.redaction import known
from opdiff.sides.spelling import literal

_TORCH_FLAG = re.compile(r"backends(\.\w+)+", re.ASCII)
_BUILTINS = {"bool": "bool", "int64": "int", "float64": "float", "complex128": "complex"}
_VAR_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}


@dataclass(frozen=True)
class Dialect:
    """Templates for `str.format`."""

    tensor: str
    leaf: str
    track: str
    is_tracked: str
    cast: str
    autocast: str
    compile: str


DIALECTS = {
    "paddle": Dialect(
        tensor="paddle.to_tensor({})",
        leaf="paddle.to_tensor({}, stop_gradient=False)",
        track="{}.stop_gradient = False",
        is_tracked="not {}.stop_gradient",
        cast="{}.astype({})",
        autocast="with paddle.amp.auto_cast(dtype={dtype}):",
        compile="@paddle.jit.to_static(full_graph=True, backend={backend})",
    ),
    "torch": Dialect(
        tensor="torch.tensor({})",
        leaf="torch.tensor({}, requires_grad=True)",
        track="{}.requires_grad_()",
        is_tracked="{}.requires_grad",
        cast="{}.to({})",
        autocast="with torch.autocast({device}, getattr(torch, {dtype})):",
        compile="@torch.compile(fullgraph=True, dynamic=False, backend={backend})",
    ),
}


def setup(build: Build) -> list[str]:
    """The side's device and flags."""
    if build.device == "unknown":
        return []
    return _paddle_setup(build) if build.framework == "paddle" else _torch_setup(build)


def _paddle_setup(build: Build) -> list[str]:
    device, lines = build.device.replace("cuda", "gpu"), []
    if device.startswith("gpu"):
        lines = [
            f"flags = {literal(paddle_gpu_flags(bool(build.tf32)))}",
            "paddle.set_flags({name: flags[name] for name in flags if name in paddle.base.core.globals()})",
            *(
                f"paddle.base.core.set_{library}_switch({bool(build.tf32)})"
                for library in ("cublas", "cudnn")
            ),
        ]
    lines.append(f"paddle.set_device({literal(device)})")
    return [*lines, f"paddle.set_flags({literal(flags)})"] if (flags := known(build.flags)) else lines


def _torch_setup(build: Build) -> list[str]:
    device, lines = build.device.replace("gpu", "cuda"), []
    if device != "cpu":
        switches = " = ".join(f"torch.{name}" for name in torch_tf32_switches(device))
        lines = [f"torch.set_default_device({literal(device)})", f"{switches} = {bool(build.tf32)}"]
    flags = {name.removeprefix("torch."): value for name, value in known(build.flags).items()}
    return lines + [f"torch.{name} = {literal(flags[name])}" for name in flags if _TORCH_FLAG.fullmatch(name)]


def environment(builds: Sequence[Build]) -> dict[str, str]:
    """The variables for a file that runs these sides. One process can't forbid TF32 to only one of them."""
    on_devices = [build for build in builds if build.device not in ("cpu", "unknown")]
    variables = tf32_variables(any(build.tf32 for build in on_devices)) if on_devices else {}
    return variables | {key: value for build in builds for key, value in known(build.env).items()}


def in_mode(build: Build, statements: list[str], inputs: Iterable[str]) -> list[str]:
    """Statements that compute `out`, compiled or under autocast if the side is."""
    dialect, (mode, _, option) = DIALECTS[build.framework], build.mode.partition(":")
    if mode == "eager":
        return statements
    if mode == "autocast":
        device = literal(build.device.replace("gpu", "cuda").partition(":")[0])
        return [dialect.autocast.format(dtype=literal(option), device=device), *indented(statements)]
    backend = (option.upper() or None) if build.framework == "paddle" else option or "inductor"
    decorator = dialect.compile.format(backend=literal(backend))
    header = f"forward({', '.join(inputs)})"
    return ["", decorator, f"def {header}:", *indented([*statements, "return out"]), "", f"out = {header}"]


def constant(value: Any, build: Build) -> str:
    """A dtype or a device among a line's arguments."""
    if isinstance(value, Place):
        return "paddle.empty([]).place" if build.framework == "paddle" else "torch.empty([]).device"
    match value if build.framework == "paddle" else DType(value.name):
        case DType(name, "VarType"):
            return f"paddle.base.core.VarDesc.VarType.{_VAR_TYPES.get(name, name.upper())}"
        case DType(name, "builtin"):
            return _BUILTINS[name]
        case DType(name, "numpy") if name not in dtypes.CARRIERS:
            return f"np.{name}_" if name == "bool" else f"np.{name}"
    return f"{build.framework}.{value.name}"


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]

"""How each framework spells the few things that a reproducer does around the call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place
from opdiff.sides.calls import Build
from opdiff.sides.spelling import literal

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
    if build.framework == "paddle":
        flags = [f"paddle.set_flags({literal(build.flags)})"] if build.flags else []
        return [f"paddle.set_device({literal(build.device.replace('cuda', 'gpu'))})", *flags]
    if build.device == "cpu":
        return []
    return [
        f"torch.set_default_device({literal(build.device.replace('gpu', 'cuda'))})",
        f"torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {bool(build.tf32)}",
    ]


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

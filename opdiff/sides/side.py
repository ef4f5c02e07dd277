"""A build of a framework, on a device, in a mode; and how its tokens and paths stay out of results, which people share."""

from __future__ import annotations

import hashlib
import re
import sys
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

PACKAGES = {"paddle": "paddlepaddle", "torch": "torch"}

_AUTOCAST = ("autocast:float16", "autocast:bfloat16")
MODES = {
    "paddle": ("eager", "to_static", "to_static:cinn", *_AUTOCAST),
    "torch": ("eager", "compile", "compile:aot_eager", *_AUTOCAST),
}
NUMERIC = ("numpy", "forward", "truth")
"""References that are no framework: a pair's numpy function, the subject's own forward, and the true values."""
HIDDEN = "(hidden)"

_SWITCH = re.compile(
    r"(FLAGS_|GLOG_|backends\.|torch\.|(PY)?TORCH|ATEN_|CUDA_|CUDNN_|CUBLAS_|NVIDIA_|ASCEND_|XPU_|OMP_|MKL_|OPENBLAS_"
    r"|ONEDNN_|DNNL_)(?!.*(?i:token|secret|passw|key|auth))"
)
_SETTING = re.compile(r"-?\d{1,10}(\.\d+)?(e-?\d+)?|true|false|on|off|tf32|ieee|avx2|avx512|", re.IGNORECASE)


def is_release(version: str) -> bool:
    return bool(re.fullmatch(r"(?!0\.0\.0)[\d.]+(\+(?!git)\w+)?", version))


@dataclass(frozen=True)
class Patch:
    """Python functions that replace some of a side's APIs."""

    source: str
    """The text of the file that defines the functions; or, for `functions`, what is known of theirs."""
    functions: dict[str, bytes] = field(default_factory=dict, hash=False)
    """By API, as cloudpickle packs them."""
    python: tuple[int, ...] = ()
    """The only version that can unpack them."""

    @property
    def digest(self) -> str:
        """The same for the same code and constants. cloudpickle gives each class a random id."""
        content = b"".join([self.source.encode(), *map(str.encode, self.functions), *self.functions.values()])
        return hashlib.sha256(re.sub(rb"[0-9a-f]{32}", b"", content)).hexdigest()[:8]


@dataclass(frozen=True)
class Side:
    name: str
    framework: str
    python: str = sys.executable
    device: str = "cpu"
    mode: str = "eager"
    """One of the framework's `MODES`."""
    flags: tuple[tuple[str, Any], ...] = ()
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    tf32: bool = False
    patch: Patch | None = field(default=None, repr=False)

    @property
    def is_resolved(self) -> bool:
        """False for a side of a loaded result, which has a name but no interpreter."""
        return bool(self.python)

    @property
    def is_compiled(self) -> bool:
        return self.mode.startswith(("to_static", "compile"))

    @property
    def is_plain_cpu(self) -> bool:
        """Whether a call only runs kernels, and waits for no device or compiler."""
        return self.device == "cpu" and not self.is_compiled

    @property
    def autocast(self) -> str | None:
        """The dtype that it casts to."""
        return self.mode.partition(":")[2] if self.mode in _AUTOCAST else None

    @property
    def cannot_start(self) -> str | None:
        """Why it has no process of its own."""
        return f"{self.name} is a reference for check and shrink only" if self.framework in NUMERIC else None

    def on_cpu(self) -> Side:
        """For the judge's runs in float64, which the device may lack."""
        return replace(self, device="cpu", mode="eager")


def public(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Every name, but only the values of the frameworks' own numeric and boolean switches."""
    return {
        name: value if _SWITCH.match(name) and _SETTING.fullmatch(str(value)) else HIDDEN
        for name, value in settings.items()
    }


def known(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value != HIDDEN}


def scrubbed(message: str, side: Side) -> str:
    """A framework's message may quote a hidden value. A short one would match unrelated text."""
    for _, value in _hidden(side):
        message = message.replace(value, HIDDEN) if len(value) >= 8 else message
    return message


def checksum(sides: Iterable[Side]) -> int:
    """Shows that a hidden value has changed. Its 12 bits are too few to recover one."""
    hidden = [item for side in sides for item in _hidden(side)]
    return zlib.crc32(repr(hidden).encode()) % 4096 if hidden else 0


def _hidden(side: Side) -> list[tuple[str, str]]:
    given = dict(side.flags + side.env)
    return sorted((name, str(given[name])) for name, value in public(given).items() if value == HIDDEN)

"""Keep a side's tokens and paths out of results, which people paste and share."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from opdiff.sides.side import Side

HIDDEN = "(hidden)"

_SWITCH = re.compile(
    r"(FLAGS_|GLOG_|backends\.|torch\.|(PY)?TORCH|ATEN_|CUDA_|CUDNN_|CUBLAS_|NVIDIA_|ASCEND_|XPU_|OMP_|MKL_|OPENBLAS_"
    r"|ONEDNN_|DNNL_)(?!.*(?i:token|secret|passw|key|auth))"
)
_SETTING = re.compile(r"-?\d{1,10}(\.\d+)?(e-?\d+)?|true|false|on|off|tf32|ieee|avx2|avx512|", re.IGNORECASE)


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

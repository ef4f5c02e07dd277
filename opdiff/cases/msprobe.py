"""The calls in msprobe's dumps of torch. Each becomes a line whose comment names its entry in `dump.json`."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place, TensorSpec
from opdiff.cases.writing import write
from opdiff.errors import OpdiffError

INDEX = "dump.json"
COMMENT = re.compile(r"  # (?P<name>[\w.]+) \(\w{8}\) in (?P<file>.*dump\.json)$")
_HOMES = {"Functional": "torch.nn.functional", "Tensor": "torch.Tensor", "Torch": "torch", "NPU": "torch_npu"}


@lru_cache(maxsize=2)
def _entries(file: str, changed: float) -> dict[str, Any]:
    try:
        with open(file, "rb") as stream:
            dump = json.load(stream)
        if (dump["task"], dump.get("framework", "pytorch")) != ("tensor", "pytorch"):
            raise OpdiffError(f'{file} has no tensors of torch; run msprobe on torch with task="tensor"')
        return dict(dump["data"])
    except (ValueError, TypeError, KeyError) as error:
        raise OpdiffError(f"{file} is cut off, or is not msprobe's ({error})") from None


def entry(file: str, name: str) -> dict[str, Any]:
    """Such as `Functional.linear.0.forward`. Empty if the dump lacks it."""
    return _entries(file, os.path.getmtime(file)).get(name) or {}


def calls(file: str) -> Iterator[tuple[int, str]]:
    """Modules are left out, since the calls that they make have entries. The checksum tells runs apart."""
    for number, (key, forward) in enumerate(_entries(file, os.path.getmtime(file)).items(), 1):
        if found := re.fullmatch(r"((\w+)\.([\w.]+)\.\d+)\.forward", key):
            name, home, function = found.groups()
            args, kwargs = _argument(forward.get("input_args", [])), forward.get("input_kwargs", {})
            line = write(
                f"{_HOMES.get(home, home)}.{function}", args, {k: _argument(x) for k, x in kwargs.items()}
            )
            checksum = zlib.crc32(repr([forward, entry(file, f"{name}.backward")]).encode())
            yield number, _Dumped(f"{line}  # {name} ({checksum:08x}) in {file}")


class _Dumped(str):
    """Only a plain `str` is searched for its call, which drops the comment. So pasted text can name no file."""


def _argument(item: Any) -> Any:
    if not isinstance(item, dict):
        return [*map(_argument, item)] if isinstance(item, list) else item
    kind, value = item.get("type"), item.get("value")
    if (dtype := str(item.get("dtype", value)).removeprefix("torch.")) in dtypes.NAMES and kind != "str":
        if "shape" not in item:
            return DType(dtype)
        is_constant = dtypes.is_inexact(dtype) and not item.get("requires_grad")
        return TensorSpec(tuple(item["shape"]), dtype, stop_gradient=is_constant)
    if kind == "slice":
        return slice(*item["value"])
    return {"ellipsis": ..., "torch.device": Place("cpu")}.get(str(kind), item.get("value", f"<{kind}>"))

"""The calls in msprobe's dumps of torch. Each becomes a line whose comment names its entry in `dump.json`."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from opdiff import dtypes
from opdiff.cases.arguments import DType, Place, TensorSpec, walk, write
from opdiff.cases.logs import LoggedCall
from opdiff.errors import OpdiffError

INDEX = "dump.json"
COMMENT = re.compile(r"  # (?P<name>[\w.]+) in (?P<file>.*dump\.json), written at \d+$")
_HOMES = {"Functional": "torch.nn.functional", "Tensor": "torch.Tensor", "Torch": "torch", "NPU": "torch_npu"}


@lru_cache(maxsize=2)
def _entries(file: str, written: float) -> dict[str, Any]:
    try:
        dump = json.loads(Path(file).read_bytes())
        if (dump["task"], dump.get("framework", "pytorch")) != ("tensor", "pytorch"):
            raise OpdiffError(f'{file} has no tensors of torch; run msprobe on torch with task="tensor"')
        return dict(dump["data"])
    except (ValueError, TypeError, KeyError) as error:
        raise OpdiffError(f"{file} is cut off, or is not msprobe's ({error})") from None


def calls(file: str) -> Iterator[tuple[int, str]]:
    """Modules are left out, since their calls have entries. With the time, a sweep tells a new dump from the old."""
    for number, (key, entry) in enumerate(_entries(file, time := Path(file).stat().st_mtime).items(), 1):
        if found := re.fullmatch(r"((\w+)\.([\w.]+)\.\d+)\.forward", key):
            args, values = walk([entry["input_args"], [*entry["input_kwargs"].values()]], _argument)
            api = f"{_HOMES.get(found[2], found[2])}.{found[3]}"
            line = write(api, args, dict(zip(entry["input_kwargs"], values, strict=True)))
            yield number, LoggedCall(f"{line}  # {found[1]} in {file}, written at {time:.0f}")


def files(file: str, key: str, *parts: str) -> list[Any]:
    """For each value in these parts of an entry: the file of a tensor, or None."""
    entry, folder = _entries(file, Path(file).stat().st_mtime).get(key, {}), Path(file).parent
    items: list[Any] = []
    for part in filter(None, map(entry.get, parts)):
        walk([*part.values()] if isinstance(part, dict) else part, lambda x, _: items.append(x or {}))
    return [x.get("data_name") and folder / "dump_tensor_data" / Path(x["data_name"]).name for x in items]


def _argument(item: Any, _: object) -> Any:
    kind, value = (item["type"], item.get("value", f"<{item['type']}>")) if item else ("", None)
    if kind.startswith("torch.") and (dtype := str(item.get("dtype", value))[6:]) in dtypes.NAMES:
        if "shape" not in item:
            return DType(dtype)
        is_constant = dtypes.is_inexact(dtype) and not item.get("requires_grad")
        return TensorSpec(tuple(item["shape"]), dtype, stop_gradient=is_constant)
    constants = {"ellipsis": ..., "torch.device": Place("cpu")}
    return slice(*item["value"]) if kind == "slice" else constants.get(kind, value)

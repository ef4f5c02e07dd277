"""Read named arrays from the files that numpy and the frameworks write. Nothing in a file is ever run."""

from __future__ import annotations

import codecs
import os
import pickle
import re
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from opdiff import dtypes
from opdiff.cases.arguments import walk
from opdiff.cases.foreign import to_numpy
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.sides import pool
from opdiff.sides.calls import Call
from opdiff.sides.named import resolve
from opdiff.sides.worker import loading

Source = Any
"""An array, a path, or a dict or list of them."""

SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".pdtensor", ".pdparams")
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # the first pickle in a file that isn't a zip
_READ_LIMIT = 600.0  # seconds
_DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
    *(EOFError, ValueError, TypeError, LookupError, AttributeError),
)
_SAFETENSORS = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "BOOL": "bool",
    "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8", "U16": "uint16", "U8": "uint8",
}  # fmt: skip


def is_array_file(text: str) -> bool:
    return text.lower().endswith(SUFFIXES)


def named_arrays(source: Source, lone: str) -> dict[str, Array | None]:
    """Every array in a source. `lone` names one that has no name; items of a list are `name[0]`, `name[1]`."""
    found: dict[str, Array | None] = {}
    for name, array in _leaves(source, ""):
        name = name if name and not name.startswith("[") else lone + name
        if name in found:
            raise OpdiffError(f"{name} is given twice")
        found[name] = array
    return found


def present_arrays(source: Source, lone: str) -> dict[str, Array]:
    return {name: array for name, array in named_arrays(source, lone).items() if array is not None}


def _leaves(source: Source, name: str) -> Iterator[tuple[str, Array | None]]:
    if isinstance(source, str | os.PathLike):
        content = _read(Path(source).expanduser())
        if name and isinstance(content, Mapping) and len(content) == 1:  # the user's name for it wins
            (content,) = content.values()
        yield from _leaves(content, name)
    elif isinstance(source, Mapping):
        for key, item in source.items():
            yield from _leaves(item, f"{name}[{key}]" if name else str(key))
    elif isinstance(source, list | tuple) and not _is_numbers(source):
        for i, item in enumerate(source):
            yield from _leaves(item, f"{name}[{i}]")
    else:
        yield name, None if source is None else np.array(to_numpy(source), order="C")


def _is_numbers(items: Any) -> bool:
    if isinstance(items, list | tuple):
        return all(map(_is_numbers, items))
    return isinstance(items, int | float | complex | np.generic)


def _read(path: Path) -> Any:
    """The reader goes by the content, as these libraries let a file have any name."""
    try:
        if path.is_dir():
            return {file.stem: file for file in sorted(path.glob("[!.]*")) if is_array_file(file.name)}
        with path.open("rb") as file:
            start = file.read(32)
        return _reader(path, start)(path)
    except OSError as error:
        raise OpdiffError(f"can't read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise OpdiffError(f"can't read arrays from {path}: {error}") from None


def _reader(path: Path, start: bytes) -> Callable[[Path], Any]:
    if start.startswith(b"\x93NUMPY"):
        return np.load
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return _torch if any(name.endswith("data.pkl") for name in archive.namelist()) else _npz
    if start[8:9] == b"{":
        return _safetensors
    if start.startswith(b"\x80"):
        return _torch if _TORCH_MAGIC in start else _paddle
    if start.startswith(bytes(4)):
        return lambda path: _in_worker("paddle", loading.paddle_binary_file, path)
    raise ValueError(f"it is none of {', '.join(SUFFIXES)}" if start else "it is empty")


def _npz(path: Path) -> dict[str, Array]:
    with np.load(path) as archive:
        return {name: np.asarray(archive[name]) for name in archive.files}


def _safetensors(path: Path) -> dict[str, Array]:
    return {
        name: np.frombuffer(x["data"], dtypes.numpy_dtype(_SAFETENSORS[x["dtype"]])).reshape(x["shape"])
        for name, x in sorted(safetensors.deserialize(path.read_bytes()), key=lambda item: item[0])
    }


def _torch(path: Path) -> Any:
    return _in_worker("torch", loading.torch_file, path)


def _in_worker(framework: str, function: Callable[[str], Any], path: Path) -> Any:
    call = Call("load", "function", (str(path.resolve()),), {}, {}, function=pickle.dumps(function))
    (run,) = pool.run([(resolve(framework), call)], _READ_LIMIT)
    if run.failure:
        is_refused = "Weights only" in run.failure.message
        raise ValueError("it holds more than tensors, and is not run" if is_refused else run.failure.message)
    return {re.sub(r"^out(?:\[(\D.*?)\](?=\[|$))?", r"\1", where): x for where, x in run.values.items()}


class _ArraysOnly(pickle.Unpickler):
    """`paddle.load` would call whatever a file names. This knows only what `paddle.save` writes for tensors."""

    def find_class(self, module: str, name: str) -> Any:
        known = {
            "numpy.ndarray": None,
            "numpy.dtype": _numbers_only,
            "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
            "collections.OrderedDict": OrderedDict,
            "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
            "builtins.bytes": lambda: b"",
            "builtins.tuple": lambda named: named[1],  # a Tensor is stored with its name
            "builtins.eval": lambda _, scope: scope["data"],  # and a DenseTensor as eval("data", {...})
        }
        place = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if place not in known:
            raise pickle.UnpicklingError(f"it holds more than tensors ({place}), and is not run")
        return known[place]


def _numbers_only(name: str, *options: Any) -> np.dtype[Any]:
    if np.dtype(name).hasobject:
        raise pickle.UnpicklingError("it holds Python objects, and is not run")
    return np.dtype(name, *map(bool, options))


def _paddle(path: Path) -> Any:
    def tensors(value: Any, _: object = None) -> Any:
        """Text is left out, so that a file can't name another."""
        if isinstance(value, dict):
            return {key: walk(x, tensors) for key, x in value.items() if not str(key).endswith("@@")}
        return None if isinstance(value, str) else value

    with path.open("rb") as file:
        return walk(_ArraysOnly(file).load(), tensors)

"""Read named arrays from the files that numpy and the frameworks write. Nothing in a file is ever run."""

import json
import os
import pickle
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from opdiff import dtypes
from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError
from opdiff.nests import Content, Place, as_array, leaves
from opdiff.sides.worker import loading

Source = Any
"""An array, a path, or a dict or list of them."""

ABOUT = "opdiff"
"""The entry in which the recording script says what it ran, and on what."""

SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".pdtensor", ".pdparams")
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # the first pickle in a file that isn't a zip
_READ_LIMIT = 600.0  # seconds
_DAMAGE = (
    *(pickle.UnpicklingError, zlib.error, safetensors.SafetensorError),
    *(EOFError, ValueError, TypeError, LookupError, AttributeError),
)
_SAFETENSORS = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "BOOL": "bool",
    "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8",
    "U64": "uint64", "U32": "uint32", "U16": "uint16", "U8": "uint8",
}  # fmt: skip


def is_array_file(text: str) -> bool:
    return text.lower().endswith((*SUFFIXES, "dump.yaml"))


def named_arrays(source: Source, lone: str) -> dict[str, Array | None]:
    """Every array in a source. `lone` names one that has no name; items of a list are `name[0]`, `name[1]`."""
    found: dict[str, Array | None] = {}
    for place, array in arrays_in(source):
        name = "".join(key if i == 0 and isinstance(key, str) else f"[{key}]" for i, key in enumerate(place))
        name = name if name and not name.startswith("[") else lone + name
        if name in found:
            raise OpdiffError(f"{name} is given twice")
        found[name] = None if array is None else np.array(array, order="C")
    return found


def present_arrays(source: Source, lone: str) -> dict[str, Array]:
    return {name: array for name, array in named_arrays(source, lone).items() if array is not None}


def arrays_in(source: Source) -> Iterator[tuple[Place, Array | None]]:
    """A path stands for the arrays in that file or folder."""
    for place, leaf in leaves(source):
        if not isinstance(leaf, str | os.PathLike):
            yield place, as_array(leaf)
            continue
        content = _read(Path(leaf).expanduser())
        names = {inner[0] if inner else 0 for inner, _ in content}
        is_renamed = place and len(names) == 1 and isinstance(names.pop(), str)  # the user's name for it wins
        yield from (((*place, *(inner[1:] if is_renamed else inner)), x) for inner, x in content)


def _read(path: Path) -> Content:
    try:
        return _folder(path) if path.is_dir() else _file(path)
    except OSError as error:
        raise OpdiffError(f"can't read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile as error:
        raise OpdiffError(f"can't read arrays from {path}: it is cut off or damaged ({error})") from None
    except _DAMAGE as error:
        raise OpdiffError(f"can't read arrays from {path}: {error}") from None


def _folder(path: Path) -> Content:
    files: dict[str, Path] = {}
    for file in sorted(path.glob("[!.]*")):
        if is_array_file(file.name) and (other := files.setdefault(file.stem, file)) != file:
            raise OpdiffError(f"{path} has both {other.name} and {file.name}; remove or rename one of them")
    return list(arrays_in(files))


def _file(path: Path) -> Content:
    """The reader goes by the content, as these libraries let a file have any name."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"\x93NUMPY"):
        return [((), to_numpy(np.load(path)))]
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            is_torchs = any(name.endswith("data.pkl") for name in archive.namelist())
        return _in_worker("torch", loading.torch_file, path) if is_torchs else _npz(path)
    if start[8:9] == b"{":
        return _safetensors(path)
    if start.startswith(b"\x80"):
        return _in_worker("torch", loading.torch_file, path) if _TORCH_MAGIC in start else _paddle(path)
    if start.startswith(bytes(4)):
        return _in_worker("paddle", loading.paddle_binary_file, path)
    raise ValueError(f"it is none of {', '.join(SUFFIXES)}" if start else "it is empty")


def _npz(path: Path) -> Content:
    with np.load(path) as archive:
        arrays = {name: to_numpy(archive[name]) for name in archive.files}
    return [((name,), x) for name, x in arrays.items() if x.dtype.kind not in "US" or name == ABOUT]


def _safetensors(path: Path) -> Content:
    return [
        ((name,), np.frombuffer(x["data"], dtypes.numpy_dtype(_SAFETENSORS[x["dtype"]])).reshape(x["shape"]))
        for name, x in sorted(safetensors.deserialize(path.read_bytes()), key=lambda item: item[0])
    ]


def _in_worker(framework: str, function: Callable[[str], Any], path: Path) -> Content:
    """A side is imported and started only for a file that needs its framework."""
    from opdiff.sides import pool
    from opdiff.sides.calls import Call
    from opdiff.sides.named import resolve

    call = Call("load", "function", (str(path.resolve()),), {}, {}, function=pickle.dumps(function))
    (run,) = pool.run([(resolve(framework), call)], _READ_LIMIT)
    if run.failure:
        raise ValueError(re.sub(r"^\w+Error: ", "", run.failure.message))
    labelled = ((json.loads(where[len("out[") : -1]), x) for where, x in run.outputs.items())
    return [(tuple(place), None if is_none else x) for (_, place, is_none), x in labelled]


def _paddle(path: Path) -> Content:
    """Text is left out, so that a file can't name another. Paddle's uint16 is always bfloat16."""
    with path.open("rb") as file:
        found = leaves(loading.ArraysOnly(file).load())
    kept = (
        (place, x if x is None else to_numpy(x))
        for place, x in found
        if not isinstance(x, str | bytes) and not any(str(key).endswith("@@") for key in place)
    )
    bfloat16 = dtypes.numpy_dtype("bfloat16")
    return [(place, x.view(bfloat16) if x is not None and x.dtype == "uint16" else x) for place, x in kept]

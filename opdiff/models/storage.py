"""A trace's file: a zip archive with one JSON document, and a member for each array. See `docs/formats.md`."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.durable import replacing
from opdiff.errors import OpdiffError
from opdiff.version import __version__

FORMAT = 1
LIVE = {"is_live": True}
"""Marks a field that is not saved."""
_INDEX, _MARK = "trace.json", "opdiff-trace"
_READ_ERRORS = zipfile.BadZipFile, EOFError, OSError, ValueError, LookupError, TypeError, RuntimeError


@dataclass(frozen=True, eq=False)
class Values:
    """An array that is read when it is needed. A tensor that is passed on unchanged keeps its `Values`."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @classmethod
    def of(cls, array: Array) -> Values:
        return cls(array.shape, dtypes.name_of(array.dtype), lambda: array)


def save(trace: Any, path: Path) -> Path:
    members: dict[Values, str] = {}

    def encoded(value: Any) -> Any:
        if isinstance(value, Values):
            member = members.setdefault(value, f"arrays/{len(members)}")
            return {"Values": {"member": member, "dtype": value.dtype, "shape": value.shape}}
        if isinstance(value, list):
            return [*map(encoded, value)]
        if isinstance(value, tuple):
            return {"tuple": [*map(encoded, value)]}
        if isinstance(value, dict):
            return {"dict": [[encoded(key), encoded(item)] for key, item in value.items()]}
        if is_dataclass(value) and type(value).__module__.startswith("opdiff."):
            saved = [field.name for field in fields(value) if field.metadata != LIVE]
            return {type(value).__name__: {name: encoded(getattr(value, name)) for name in saved}}
        if isinstance(value, int | float | str | np.generic | None):
            return value.item() if isinstance(value, np.generic) else value
        raise OpdiffError(
            f"a trace can't store a {type(value).__name__} as an input; pass arrays and plain data"
        )

    index = json.dumps(encoded(trace))
    try:
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_MARK, json.dumps({"format": FORMAT, "opdiff": __version__}))
            archive.writestr(_INDEX, index)
            for values, member in members.items():
                archive.writestr(member, values.read().tobytes())
    except OSError as error:
        raise OpdiffError(f"can't save to {path}: {error.strerror}") from None
    return path


def is_trace(path: Path) -> bool:
    """The first member's name tells, even if the file was cut short."""
    with suppress(OSError), path.open("rb") as file:
        return _MARK.encode() in file.read(64)
    return False


def load(path: Path, classes: Sequence[type]) -> Any:
    """An instance of the first of `classes`. No others are made, and no array is read yet."""

    @cache
    def values(member: str, dtype: str, *shape: int) -> Values:
        size = math.prod(shape) * dtypes.numpy_dtype(dtype).itemsize
        if dtype not in dtypes.NAMES or archive.getinfo(member).file_size != size:
            raise ValueError(f"{member} doesn't hold {dtype} of the shape {list(shape)}")
        return Values(shape, dtype, partial(read, member, dtype, shape))

    def read(member: str, dtype: str, shape: tuple[int, ...]) -> Array:
        with _reading(path):
            return np.frombuffer(bytearray(archive.read(member)), dtypes.numpy_dtype(dtype)).reshape(shape)

    def decoded(value: Any) -> Any:
        if not isinstance(value, dict):
            return [*map(decoded, value)] if isinstance(value, list) else value
        ((kind, content),) = value.items()
        if kind == "Values":
            return values(content["member"], content["dtype"], *content["shape"])
        if kind in ("tuple", "dict"):
            return (tuple if kind == "tuple" else dict)(decoded(content))
        return by_name[kind](**{name: decoded(part) for name, part in dict(content).items()})

    by_name = {kind.__name__: kind for kind in classes}
    with _reading(path):
        archive = zipfile.ZipFile(path)
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it was compressed afterwards")
        if (version := json.loads(archive.read(_MARK))["format"]) != FORMAT:
            raise OpdiffError(f"{path} has format {version}, and opdiff reads format {FORMAT}; upgrade it")
        if not isinstance(trace := decoded(json.loads(archive.read(_INDEX))), classes[0]):
            raise ValueError("it holds something else")
    return trace


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise DamagedTrace(f"the trace {path} is damaged or incomplete; copy it again ({error})") from None


class DamagedTrace(OpdiffError):
    """It may be raised while a model runs, and is then not the model's fault."""

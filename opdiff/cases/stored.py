"""Values that are too many for a line. They are stored in files beside its list, and the line names them.

A file is named after its content. So a line means the same wherever it is moved, and can name no other file.
"""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from opdiff import dtypes
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError

NAME = re.compile(r"opdiff-values/[0-9a-f]{32}\.npy")
_folders: ContextVar[tuple[Path, ...]] = ContextVar("folders", default=())


def folder_of(file: str | Path) -> Path:
    return Path(os.path.realpath(file)).parent


@contextmanager
def looked_up_in(folders: Iterable[Path]) -> Iterator[None]:
    """Lines find their values in these folders, as well as in the working one."""
    before = _folders.get()
    _folders.set((*folders, *before))
    try:
        yield
    finally:
        _folders.set(before)


def store(folder: Path, values: dtypes.Array) -> str:
    content = io.BytesIO()
    np.save(content, values.astype(np.float32) if values.dtype.name in dtypes.CARRIERS else values)
    _write(folder / (name := _name(content.getvalue())), content.getvalue())
    return name


def load(name: str) -> dtypes.Array:
    if _name(content := find(name).read_bytes()) != name:
        raise OpdiffError(f"{name} is damaged; save the calls again")
    return np.load(io.BytesIO(content))


def find(name: str) -> Path:
    for folder in (*_folders.get(), Path()):
        if (folder / name).is_file():
            return folder / name
    raise OpdiffError(f"{name} is neither beside the list nor in the working folder; it has a line's values")


def copy(lines: Iterable[str], folder: Path) -> None:
    """Give this folder the files that the lines name."""
    for name in {name for line in lines for name in NAME.findall(line)}:
        if not (folder / name).is_file():
            _write(folder / name, find(name).read_bytes())


def _name(content: bytes) -> str:
    return f"opdiff-values/{hashlib.sha256(content).hexdigest()[:32]}.npy"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    write_whole(path, content)

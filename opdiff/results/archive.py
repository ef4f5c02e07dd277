"""Read the members of a saved result's zip archive, within a budget that follows from its size."""

from __future__ import annotations

import json
import math
import zipfile
from typing import IO, Any

import numpy as np
import psutil

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.sides.messages import Packed

_MAX_EXPANSION = 256  # the quick compression that `save` uses packs zeros 230 to 1
_ALWAYS_ALLOWED = 1 << 24
_LARGEST_JSON = 1 << 26
_HEADERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


class Archive(zipfile.ZipFile):
    def __init__(self, file: IO[bytes]) -> None:
        self.size = file.seek(0, 2)
        self.budget = _ALWAYS_ALLOWED + _MAX_EXPANSION * self.size
        self.expanded = 0
        super().__init__(file)

    def json(self, name: str) -> Any:
        with self._opened(name) as member:
            if (size := self.getinfo(name).file_size) > _LARGEST_JSON:
                raise ValueError(f"{name} is larger than {_LARGEST_JSON >> 20} MiB")
            return json.loads(member.read(size))

    def outline(self, name: str, dtype: str) -> Array:
        """Zeros in an array's shape and dtype, which take no memory. Each array is outlined before it is read."""
        with self._opened(name) as member:
            shape, _, stored = _HEADERS[np.lib.format.read_magic(member)](member)
            if math.prod(shape) * stored.itemsize != self.getinfo(name).file_size - member.tell():
                raise ValueError(f"{name} doesn't hold what its header says")
        if stored != dtypes.CARRIERS.get(dtype, dtype):
            raise ValueError(f"{name} doesn't hold {dtype}")
        return Packed(dtype, np.broadcast_to(np.zeros((), stored), shape)).unpack()

    def array(self, name: str, dtype: str) -> Array:
        with self.open(name) as member:
            return Packed(dtype, np.lib.format.read_array(member, allow_pickle=False)).unpack()

    def _opened(self, name: str) -> IO[bytes]:
        info = self.getinfo(name)
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed in another way")
        self.expanded += info.file_size
        if self.expanded > self.budget:
            raise ValueError(
                f"its {self.size / 1e6:,.1f} MB expand to {self.expanded / 1e6:,.0f} MB or more, "
                f"and the limit is {_MAX_EXPANSION} times its size"
            )
        if self.expanded / 1e9 > (memory := psutil.virtual_memory().total / 1e9):
            raise OpdiffError(f"{self.filename} needs more than this machine's {memory:,.1f} GB of memory")
        return self.open(info)

"""Messages between the caller and a worker, whose Python and numpy may be other versions."""

from __future__ import annotations

import math
import pickle
import socket
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array

_HEADER = struct.Struct("<QQ")  # the pickle's length, and how many large buffers follow it
_LARGE = 1 << 16
_HUGE = 1 << 24


@dataclass
class Packed:
    """An array in transit. Where numpy lacks the dtype, `bits` holds integers of the same width."""

    dtype: str
    bits: Array

    @classmethod
    def of(cls, array: Array) -> Packed:
        dtype = dtypes.name_of(array.dtype)
        return cls(dtype, array.view(dtypes.CARRIERS[dtype]) if dtype in dtypes.CARRIERS else array)

    def unpack(self) -> Array:
        return self.bits.view(dtypes.numpy_dtype(self.dtype))

    def has_bits_of(self, other: Packed) -> bool:
        if self.bits.nbytes < _LARGE:
            return self.bits.tobytes() == other.bits.tobytes()
        a, b = (np.ascontiguousarray(x.bits).reshape(-1).view(np.uint8) for x in (self, other))
        return np.array_equal(a, b)

    def compact(self) -> Packed:
        """A huge constant, as `full` or `zeros` makes from one short line, travels as a single element."""
        if self.bits.nbytes < _HUGE or self.bits.itemsize > 8 or not self.bits.flags.c_contiguous:
            return self
        flat = self.bits.reshape(-1).view(f"u{self.bits.itemsize}")
        if all((flat[i : i + _LARGE] == flat[0]).all() for i in range(0, flat.size, _LARGE)):
            return Packed(self.dtype, np.broadcast_to(self.bits.flat[0], self.bits.shape))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        is_compact = self.bits.nbytes >= _HUGE and not any(self.bits.strides)
        flat: Any = self.bits.flat[:1] if is_compact else np.ascontiguousarray(self.bits).reshape(-1)
        return _rebuild, (self.dtype, self.bits.shape, pickle.PickleBuffer(flat))


def _rebuild(dtype: str, shape: tuple[int, ...], buffer: Any) -> Packed:
    flat = np.frombuffer(buffer, dtypes.CARRIERS.get(dtype, dtype))
    is_compact = flat.size < math.prod(shape)
    return Packed(dtype, np.broadcast_to(flat, shape) if is_compact else flat.reshape(shape))


def send(channel: socket.socket, message: Any) -> None:
    large: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _LARGE:
            large.append(raw)  # sent as it lies in memory, without a copy
        return raw.nbytes < _LARGE

    body = pickle.dumps(message, 5, buffer_callback=is_small)
    sizes = struct.pack(f"<{len(large)}Q", *map(len, large))
    channel.sendall(_HEADER.pack(len(body), len(large)) + sizes + body)
    for buffer in large:
        channel.sendall(buffer)


def receive(channel: socket.socket) -> Any:
    """The next message. Raises `EOFError` if the other end has gone."""
    length, count = _HEADER.unpack(_read(channel, _HEADER.size))
    data = _read(channel, 8 * count + length)
    buffers = [_read(channel, size) for size in struct.unpack_from(f"<{count}Q", data)]
    return pickle.loads(data[8 * count :], buffers=buffers)


def _read(channel: socket.socket, size: int) -> memoryview:
    rest = whole = np.empty(size, np.uint8).data
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return whole

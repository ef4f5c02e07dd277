"""From a file's bytes to plain lines."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

from opdiff.cases.reading import MAX_LINE
from opdiff.errors import OpdiffError

_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")
_HOLE = re.compile(rb"\A\0{4,}")  # what rotating a log leaves at its start
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_INVISIBLE = re.compile(r"\x1b\[[\d;]{0,20}[mK]|[\x00\x1a\ufeff\u200b-\u200f\u2060]")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TYPOGRAPHY = _FULL_WIDTH | str.maketrans("“”‘’【】、\xa0\u202f\u3000\u2212", "\"\"''[],   -")


def plain(line: str) -> str:
    """Without what terminals, editors, input methods and web pages add."""
    line = line.rstrip("\r\n")
    if line.isascii() and line.isprintable():
        return line
    return _INVISIBLE.sub("", line).translate(_TYPOGRAPHY).encode(errors="replace").decode()


def encoding_of(head: bytes, name: str) -> str:
    """The codec for a file that begins with these bytes."""
    if head.startswith(_PACKED):
        raise OpdiffError(f"{name} is an archive or a spreadsheet; unpack it, or save it as plain text")
    encoding = json.detect_encoding(_HOLE.sub(b"", head))
    if encoding not in ("utf-16", "utf-32") and len(_CONTROL.findall(head)) > max(len(head) / 50, 2):
        raise OpdiffError(f"{name} is not a text file; give a call list or a log")
    return encoding


def read_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """The lines of a file or a pipe. Bytes that don't decode become U+FFFD, and an overlong line is cut."""
    head = stream.read(4096)
    whole = io.BufferedReader(_Rewound(head, stream))
    with io.TextIOWrapper(whole, encoding_of(head, name), "replace") as text:
        while line := text.readline(MAX_LINE + 1):
            yield line
            while len(line) > MAX_LINE and not line.endswith("\n"):
                line = text.readline(MAX_LINE + 1)


class _Rewound(io.RawIOBase):
    """A stream with the bytes that were read from it put back, since a pipe can't seek."""

    def __init__(self, head: bytes, stream: BinaryIO) -> None:
        self.head, self.stream = io.BytesIO(head), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.head.read(len(buffer)) or self.stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

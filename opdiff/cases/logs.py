"""Find the calls in a call list or in a PaddleAPITest log, however it was saved.

In a list, every line that isn't blank or a comment is a call, so a damaged one is reported later.
In a log, most lines are messages, and only the calls that it announces count.
"""

from __future__ import annotations

import codecs
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from opdiff.errors import OpdiffError

MAX_LINE = 1 << 24  # characters; the rest of a longer line is dropped, so it reads as cut off
_LOOK_AHEAD = 1 << 20  # characters in which a log must show itself, for its preamble to be skipped
_INTERLEAVED = 256  # how many calls may begin before the outcome of the first is logged

_MARKS = {  # UTF-32 first: its mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")

_NAME = r"\b(?:paddle|torch)\.[\w.]{1,200}\("
_CALL = re.compile(_NAME)
_BARE_CALL = re.compile(_NAME + r"(?!\))")  # `paddle.add() got ...` begins a message
_BEGIN = "test begin:"
_CASE = ">>> CASE "
_TAG = re.compile(r"\[(?:Pass|pass|Skip|skip|not compare|\w{1,20} error|[a-z]{1,20}_\w{1,40})\]")
_COMMENT = ("#", "//", "```")
_INVISIBLE = re.compile(r"\x1b\[[\d;]{0,20}[mK]|[\x00\x1a\ufeff\u200b-\u200f\u2060]")
_TYPOGRAPHY = str.maketrans("“”‘’\xa0\u202f\u3000\u2212", "\"\"''   -")
_LEAD_IN = re.compile(r"(?:[-*+•>]|\d{1,9}[.)])\s+(?=\D)|(?:python.{0,500}?)?--api_config[= ]")
_PIECE = re.compile(r"""[()]|"[^"]*"|'[^']*'""")
_UPSTREAM = re.compile(r"\s*upstream\s*=\s*\[[^]]*\]")


def calls_in(text: str) -> Iterator[str]:
    """The calls in a list or a log, in order."""
    return (call for _, call in numbered_calls(io.StringIO(text, newline="")))


def numbered_calls(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each call with its line number, counted from 1."""
    lines, head, size = iter(lines), [], 0
    for line in lines:
        head.append(line)
        if (size := size + len(line)) > _LOOK_AHEAD:
            break
    log = _Log() if any(map(is_log_line, head)) else None
    for number, line in enumerate(chain(head, lines), 1):
        if log is None and is_log_line(line):
            log = _Log()
        if log:
            yield from ((number, call) for call in log.calls(_plain(line)))
        elif call := listed_call(line):
            yield number, call


def is_log_line(line: str) -> bool:
    text = _plain(line).lstrip()
    return text.startswith(_CASE) or bool(_TAG.match(text)) or (_BEGIN in text and text[0] != "#")


def listed_call(line: str) -> str | None:
    """The call on one line of a list, without the bullet, quotes or comment around it."""
    text = _plain(line).strip()
    if text.startswith(_COMMENT) or not text.strip("[],; \t"):
        return None
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    if text.endswith(")") and "#" not in text and "//" not in text and text[0] not in "\"'`":
        return text
    quote = text[:1] if text.startswith(("'", '"', "`")) else ""
    body = _unescaped(text[1:], quote) if quote else text
    call = _first_call(body)
    rest = body[len(call) :].lstrip(f"{quote} \t,;")
    return call.strip() if not rest or rest.startswith((*_COMMENT, "--")) else text


def _unescaped(body: str, quote: str) -> str:
    """Undo the escaping of a CSV cell or of a string literal."""
    first = body.find(quote)
    if first > 0 and body[first - 1] == "\\":
        return re.sub(rf"\\([\\{quote}])", r"\1", body)
    is_doubled = all(len(run) % 2 == 0 for run in re.findall(f"{quote}+", body[: body.rfind(quote)]))
    return body.replace(quote * 2, quote) if is_doubled and re.search(rf"{quote * 2}\w", body) else body


def _plain(line: str) -> str:
    """Without what terminals, editors and web pages add."""
    line = line.rstrip("\r\n")
    if line.isascii() and line.isprintable():
        return line
    return _INVISIBLE.sub("", line).translate(_TYPOGRAPHY).encode(errors="replace").decode()


def _first_call(text: str) -> str:
    """The text up to the bracket that closes the call; all of it, if none does."""
    depth = 0
    for piece in _PIECE.finditer(text):
        depth += {"(": 1, ")": -1}.get(piece[0], 0)
        if piece[0] == ")" and depth == 0:
            return text[: (_UPSTREAM.match(text, piece.end()) or piece).end()]
    return text


class _Log:
    """Reads the formats of 2025 (`test begin: CALL`) and 2026 (`>>> CASE`, then the call)."""

    def __init__(self) -> None:
        self.begun: deque[int] = deque(maxlen=_INTERLEAVED)
        self.expects_call = False

    def calls(self, line: str) -> list[str]:
        text = line.strip()
        if not text or text.startswith(_COMMENT):
            return []
        was_expected, self.expects_call = self.expects_call, text.startswith(_CASE)
        if _BEGIN in text:  # workers that share a log can glue their lines together
            calls = [_first_call(part.strip()) for part in text.split(_BEGIN)[1:] if part.strip()]
        elif _BARE_CALL.match(line) or (was_expected and _CALL.match(text)):
            calls = [listed_call(text) or text]
        elif _TAG.match(text) and (call := _tagged_call(text)):
            # An outcome repeats its call. It is news only in an excerpt, such as grep leaves.
            return [] if hash(call) in self.begun else self.begin([call])
        else:
            self.expects_call |= was_expected and not text.startswith("<<<")  # a warning came first
            return []
        return self.begin(calls)

    def begin(self, calls: list[str]) -> list[str]:
        self.begun.extend(map(hash, calls))
        return calls


def _tagged_call(text: str) -> str | None:
    last_field = max(text.rfind(" | paddle."), 0)  # the message before it may name a function too
    found = _BARE_CALL.search(text, last_field)
    return found and _first_call(text[found.start() :])


def encoding_of(head: bytes, name: str) -> str:
    """The codec for a file that begins with these bytes. It leaves a byte order mark in the text."""
    if head.startswith(_PACKED):
        raise OpdiffError(f"{name} is an archive or a spreadsheet; unpack it, or save it as plain text")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 4, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    if sum(0 < byte < 9 or 13 < byte < 26 for byte in head) > max(len(head) / 50, 2):
        raise OpdiffError(f"{name} is not a text file; give a call list or a log")
    return "utf-8"


def read_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """The lines of a file or a pipe. Bytes that don't decode become U+FFFD."""
    head = stream.read(4096)
    whole = io.BufferedReader(_Rewound(head, stream))
    with io.TextIOWrapper(whole, encoding_of(head, name), "replace", newline="") as text:
        while line := text.readline(MAX_LINE):
            yield line
            while len(line) == MAX_LINE and not line.endswith(("\n", "\r")):
                line = text.readline(MAX_LINE)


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

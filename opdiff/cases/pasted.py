"""Pick the calls out of a line, whatever is around them: a bullet, quotes, a table, a sentence or a log's tag.

A call that is damaged is picked out too, with its damage, so that it gets reported.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FRAMEWORKS = (
    r"(?<![A-Za-z_])(?<![A-Za-z]\.)(?:paddle|torch|F|nn\.functional)\.(?!Size\()[\w.]{1,200} ?[(\ufffd]"
)
_OWN = r"(?<![\w.])(?!tuple\()[A-Za-z_][\w.]{0,200}\((?:\w{1,99}=)?(?:list\[)?Tensor\(\["
FRAMEWORK_CALL = re.compile(_FRAMEWORKS, re.ASCII)
_START = re.compile(f"{_FRAMEWORKS}|{_OWN}", re.ASCII)
_ANY_START = re.compile(r"[A-Za-z_][\w.]{0,200}\(", re.ASCII)
_LEAD_IN = re.compile(r"""(?:[-*+•>\s`'"]|\d{1,9}[.),]|\[[ xX]?\]){0,99}""")
_ALIAS = re.compile(r"^(?:F|nn\.functional)\.")

_STRING = re.compile(r""""[^"]*"|'[^']*'""")
_BRACKET_OR_STRING = re.compile(rf"[()]|{_STRING.pattern}")
_UPSTREAM = re.compile(r"(\s*upstream(_strides)?\s*=\s*\[[^][]*\]){1,2}")
# What follows is meant as part of the call, so running the call without it would be another call.
_ATTACHED = re.compile(r"[A-Za-z_\[]|\.\w|[\s\ufffd]*upstream\b|,?\s*\w+\s*=\s*\[|\s*[+*/@] ?[\w(]", re.ASCII)
_MORE_ARGUMENTS = re.compile(r"\s*[,)]")
_COMMENT = re.compile(r"""[`'",;\s]*(?:#(?!\d)|//)""")
_LINE_SYNTAX = re.compile(r"\WTensor ?[(\ufffd]|list\[|tuple\(|, \)")
_LITERAL_FIRST = re.compile(rf"{_FRAMEWORKS}\s*(?:\w+=)?[-\d\[]")
_PYTHON = re.compile(
    r"^[ \t>]{0,99}(import \w|from [\w.]{1,200} import |def \w{1,200}\(|[\w, ]{1,99} = [\w.]{1,200}\()|"
    r"\((paddle|torch|np)\.[a-z_]{1,99}\(",
    re.MULTILINE,
)
_LINE_TENSOR = re.compile(r"(?<![\w.])Tensor ?\((\[|paddle)")
PYTHON_ADVICE = (
    "this is Python, which check never runs. To run it and check its calls, use `opdiff run script.py`"
)

_INVISIBLE = re.compile(r"\x1b\[[\d;]{0,20}[mK]|[\x00\x1a\ufeff\u200b-\u200f\u2060]")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TYPOGRAPHY = _FULL_WIDTH | str.maketrans("“”‘’【】、\xa0\u202f\u3000\u2212", "\"\"''[],   -")


class FoundCall(NamedTuple):
    call: str
    starts_line: bool
    """Whether only a bullet, quotes or spaces come before it."""

    @property
    def is_in_line_syntax(self) -> bool:
        """Whether it has a form that Python source and error messages don't."""
        return bool(_LINE_SYNTAX.search(self.call))

    @property
    def has_values(self) -> bool:
        """As opposed to a mention such as `paddle.add(x, y)`, or a printed tensor."""
        return self.is_in_line_syntax or bool(_LITERAL_FIRST.match(self.call))


def is_python(text: str) -> bool:
    """Whether it is a program, as opposed to lines or a log."""
    return bool(_PYTHON.search(text)) and not _LINE_TENSOR.search(text)


def plain(line: str) -> str:
    """Without what terminals, editors, input methods and web pages add."""
    line = line.rstrip("\r\n")
    if line.isascii() and line.isprintable():
        return line
    return _INVISIBLE.sub("", line).translate(_TYPOGRAPHY).encode(errors="replace").decode()


def find_calls(text: str) -> Iterator[FoundCall]:
    """Everything on the line that is spelt like a call, up to a comment."""
    lead_in = _LEAD_IN.match(text)
    assert lead_in
    at = first = lead_in.end()
    start = _START.match(text, at) or (_is_own_call(text, at) or _START.search(text, at))
    if start and (quote := text[start.start() - 1 : start.start()]) in ('"', "'"):
        text = text[: start.start()] + _unescaped(text[start.start() :], quote)
    is_overclosed = text.count(")", first) > text.count("(", first)
    while start:
        at = call_end(text, start.start())
        if _ATTACHED.match(text, at) or (is_overclosed and _MORE_ARGUMENTS.match(text, at)):
            at = len(text)
        call = _ALIAS.sub("paddle.nn.functional.", text[start.start() : at].rstrip())
        yield FoundCall(call, start.start() == first)
        start = None if _COMMENT.match(text, at) else _START.search(text, at)


def call_end(text: str, start: int = 0) -> int:
    """Where the call's last bracket closes; the end of the text, if it doesn't."""
    depth = 0
    for token in _BRACKET_OR_STRING.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == ")" and depth == 0:
            return (_UPSTREAM.match(text, token.end()) or token).end()
    return len(text)


def open_brackets(text: str) -> int:
    """How many brackets a call on this line leaves open."""
    if balance(text) == 0 and text.endswith(")"):  # most lines, so it is worth a shortcut
        return 0
    if not (start := _START.search(text)) or balance(call := text[start.start() :]) <= 0:
        return 0
    return balance(call) if balance(_STRING.sub("", call)) > 0 else 0


def balance(text: str) -> int:
    return text.count("(") + text.count("[") - text.count(")") - text.count("]")


def _is_own_call(text: str, at: int) -> re.Match[str] | None:
    """A user's own operator can have any name. `print(paddle.add(...))` is not one."""
    return None if FRAMEWORK_CALL.search(text, at) else _ANY_START.match(text, at)


def _unescaped(body: str, quote: str) -> str:
    """Undo the escaping of a CSV cell or of a string literal."""
    first = body.find(quote)
    if first > 0 and body[first - 1] == "\\":
        return re.sub(rf"\\([\\{quote}])", r"\1", body)
    is_doubled = all(len(run) % 2 == 0 for run in re.findall(f"{quote}+", body[: body.rfind(quote)]))
    return body.replace(quote * 2, quote) if is_doubled and re.search(rf"{quote * 2}\w", body) else body

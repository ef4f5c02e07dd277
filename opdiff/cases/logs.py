"""The one reader of arguments, files and cells: it finds the calls in lists, pasted text and PaddleAPITest's logs.

Everything that looks like a call is returned. In a list, so is any other text, to be reported as invalid;
in a log, such text is a message. A log's outcome repeats its call, and counts only in an excerpt that lacks it.
"""

import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from opdiff.cases import pasted
from opdiff.cases.pasted import FRAMEWORK_CALL, FoundCall, balance, find_calls, plain
from opdiff.cases.reading import MAX_LINE, bounded, is_cut
from opdiff.text.phrases import say

NO_OUTCOME = "no outcome"
FAILED_ON_GPU = "failed-on-gpu"
BITWISE = "  # bitwise"

_LOOK_AHEAD = 1 << 20  # characters that are searched for a log line, to tell a log from a list
_INTERLEAVED = 256  # how many calls may begin before the outcome of the first is logged

_BEGIN = "test begin:"
_CASE = ">>> CASE "
_BANNER = ">>> TEST RUN"
_OUTCOME = re.compile(
    r"""(?<![\w\]]) \[ (pass | skip | oom | timeout | not\ compare | \w{1,20}\ error | [a-z]{1,20}_\w{1,40}) \]
      | \[ (?: \d+/\d+\ [\d.]+% | case ) \]\ (\w+)\ \|    # the console of 2026
      | <<<\ CASE\ \w+\ \|\ (\w+)""",
    re.VERBOSE | re.IGNORECASE,
)
_FAILURE = re.compile(
    r"(accuracy|paddle|torch|cuda|both)[ _]error|paddle_(accuracy|bitwise|cuda|crash)|not compare"
    r"|oom|timeout|fail|crash(ed)?",
    re.IGNORECASE,
)
_ON_GPU = re.compile(r"\bGPU \d")
_USES_GPUS = re.compile(r"Compute: [1-9]\d* GPU")
_TESTS_CPU = re.compile(r"test_cpu(=|: )true", re.IGNORECASE)

_COMMENT = ("#", "//")
_FENCE = ("```", "~~~")
_PLAIN_CALL = re.compile(r"paddle\.[\w.]+\([^#/|;`]*, \)")
_MARGIN = re.compile(r"^(?:[>\s]|\.\.\. )+|(?:\s#[^\"']{0,200}|\\)$")
_UPSTREAM = re.compile(r"[>\s]*upstream\s*=")


class LoggedCall(str):
    """A call, with what its log says became of it."""

    outcome = ""
    on_gpu = False
    is_mention = False
    """Whether it has only appeared in a message so far, such as the list of options."""


def gpu_failure(call: object) -> str | None:
    """The log's word for how this call failed on a GPU, if it did. After a crash it is `NO_OUTCOME`."""
    if not (isinstance(call, LoggedCall) and call.on_gpu):
        return None
    has_failed = not call.outcome or _FAILURE.fullmatch(call.outcome)
    return (call.outcome or NO_OUTCOME) if has_failed else None


def gpu_warning(line: object) -> str | None:
    """What to say if this line is run on a CPU, where its verdict must not read as "fixed"."""
    if not (outcome := gpu_failure(line)):
        return None
    logged = say("In the log this call failed on a GPU ({outcome}).", outcome=outcome)
    if outcome == NO_OUTCOME:
        logged = say("In the log this call began on a GPU, and has no outcome: it may have failed there.")
    return say(
        "{logged} Now it ran on the CPU, which has other kernels, so this doesn't show that it is fixed. On the GPU machine, use sides such as --subject paddle@cuda:gpu --reference torch@cuda:cuda.",
        logged=logged,
    )


def needs_gpu_warning(device: str, verdict: str) -> bool:
    return device == "cpu" and verdict not in ("invalid", "no-twin", "too-large", "error")


def with_comment(call: Any) -> Any:
    """A call that the log compared bit for bit says so itself, since a sweep keeps only its text."""
    return call + BITWISE if getattr(call, "outcome", "").lower() == "paddle_bitwise" else call


def calls_in(text: str) -> Iterator[str]:
    """The calls in a list or a log, in order."""
    return (call for _, call in numbered_calls(io.StringIO(text, newline="")))


def only_call(text: str) -> str:
    """The call in this text; or if it doesn't hold exactly one, the text."""
    calls = list(calls_in(text)) if len(text) <= MAX_LINE else []
    return calls[0] if len(calls) == 1 else text


def numbered_calls(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each call with the number of its first line, counted from 1."""
    whole, head, size = unwrapped(lines), [], 0
    for line in whole:
        head.append(line)
        if (size := size + len(line[1])) > _LOOK_AHEAD:
            break
    log = _Log() if any(is_log_line(text) for _, text in head) else None
    if not log and pasted.is_python(program := "\n".join(text for _, text in head)):
        yield 1, program  # to be refused whole, since its calls make no sense alone
        return
    for number, text in chain(head, whole):
        if log is None and is_log_line(text):
            log = _Log()
        if log is None:
            yield from ((number, call) for call in _listed_calls(text))
        else:
            log.read(number, text)
            while len(log.recent) > _INTERLEAVED:
                yield log.recent.popleft()
    yield from log.recent if log else ()


def is_log_line(text: str) -> bool:
    if _BEGIN not in text and text.startswith("paddle."):
        return False
    text = plain(text).lstrip()
    has_mark = any(mark in text for mark in (_BEGIN, _CASE, _BANNER))
    return not text.startswith(_COMMENT) and bool(has_mark or _outcome(text))


def _listed_calls(line: str) -> list[str]:
    """The calls on one line of a list, or else its text."""
    text = plain(line).strip()
    if is_cut(text) or (_PLAIN_CALL.fullmatch(text) and text.count(", )") == 1 and balance(text) == 0):
        return [text]
    if text.startswith(_COMMENT) or not text.strip("[],;> \t"):
        return []
    calls = [found.call for found in find_calls(text) if found.starts_line or found.has_values]
    return calls or ([] if text.lstrip("> ").startswith(_FENCE) else [text])


def _outcome(text: str) -> str:
    call = FRAMEWORK_CALL.search(text)
    found = _OUTCOME.search(text, 0, call.start() if call else len(text))
    return found[found.lastindex or 0] if found else ""


def unwrapped(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Join the lines of a call that a formatter or a terminal has wrapped. One that never closes is left."""
    held: list[tuple[int, str]] = []
    parts: list[str] = []
    depth = size = 0
    for number, line in enumerate(chain(lines, [_FENCE[0]]), 1):  # a fence ends the last call
        text = plain(bounded(line.removesuffix("\n")))
        has_room = held and size <= MAX_LINE
        if has_room and (_continues(text) if depth > 0 else _gives_upstream(held[0][1], text)):
            part = "" if text.lstrip().startswith(_COMMENT) else _MARGIN.sub("", text).rstrip()
            parts.append(part if depth > 0 else f" {part}")
            held.append((number, text))
            depth, size = depth + balance(part), size + len(text) + 1
            continue
        if len(held) > 1 and depth <= 0:
            parts.insert(0, _MARGIN.sub("", held[0][1]).rstrip())
            held = [(held[0][0], "".join(part + " " * part.endswith(",") for part in parts))]
        yield from held
        held, parts, size = [(number, text)], [], len(text)
        depth = 0 if is_cut(text) or text.lstrip().startswith(_COMMENT) else pasted.open_brackets(text)


def _continues(text: str) -> bool:
    return not (FRAMEWORK_CALL.search(text) or is_log_line(text) or text.lstrip() in _FENCE or is_cut(text))


def _gives_upstream(before: str, text: str) -> bool:
    return bool(_UPSTREAM.match(text)) and not before.lstrip().startswith(_COMMENT) and "(" in before


class _Log:
    """Reads the formats of 2025 (`test begin: CALL`) and 2026 (`>>> CASE`, then the call)."""

    def __init__(self) -> None:
        self.recent: deque[tuple[int, LoggedCall]] = deque()
        """The calls whose outcome may yet come."""
        self.uses_gpus = self.tests_cpu = False
        self.header = self.previous = ""

    def read(self, number: int, line: str) -> None:
        text = line.strip()
        if not text or text.startswith(_COMMENT):
            return
        if is_cut(text):
            self.begin(number, text)
        elif _BEGIN in text:
            self.read_beginning(number, text)
        elif _CASE in text:
            self.header = text
            for found in find_calls(text):  # if a line end was lost
                self.read_other(number, found, is_indented=False)
        elif outcome := _outcome(text):
            self.read_outcome(number, text, outcome)
        else:
            self.uses_gpus |= bool(_USES_GPUS.match(text))
            self.tests_cpu |= bool(_TESTS_CPU.search(text))
            for found in find_calls(text):
                self.read_other(number, found, is_indented=line[0].isspace())
        self.previous = text

    def read_beginning(self, number: int, text: str) -> None:
        """Workers that share a log can glue their lines together, and warnings to them."""
        before, *parts = map(str.strip, text.split(_BEGIN))
        self.read(number, before)
        for part in parts:
            call, after = part[: (end := pasted.call_end(part))], part[end:]
            if call:
                self.begin(number, next((found.call for found in find_calls(call)), call), before)
            self.read(number, before := after)

    def read_other(self, number: int, found: FoundCall, is_indented: bool) -> None:
        """A line that is neither a beginning nor an outcome: the call of a case, a pasted call, or a message."""
        is_source = self.previous.startswith('File "')  # in a traceback
        if not (found.is_in_line_syntax if is_source else found.has_values):
            is_bare = FRAMEWORK_CALL.match(found.call) and not found.call.endswith("()")  # `f() got ...`
            if not (found.starts_line and is_bare and (self.header or not is_indented)):
                return
        if found.starts_line or self.header:
            self.begin(number, found.call, self.header)
            self.header = ""
        elif not self.find(found.call):
            self.begin(number, found.call).is_mention = True

    def read_outcome(self, number: int, text: str, outcome: str) -> None:
        found = [x for x in find_calls(text) if not x.call.endswith("()")]
        named = [x.call for x in found if x.is_in_line_syntax] or [x.call for x in found[-1:]]
        calls = [self.find(call) or self.begin(number, call, text.partition(call)[0]) for call in named]
        is_end = "<<< CASE" in text
        for call in calls or [call for _, call in islice(reversed(self.recent), 1)]:
            if not (call.outcome and (is_end or _FAILURE.fullmatch(call.outcome))):
                call.outcome = outcome
            call.on_gpu |= "cuda" in outcome.lower() and not self.tests_cpu
        self.header = "" if is_end else self.header

    def find(self, text: str) -> LoggedCall | None:
        return next((call for _, call in reversed(self.recent) if call == text), None)

    def begin(self, number: int, text: str, header: str = "") -> LoggedCall:
        if self.recent and (last := self.recent[-1][1]).is_mention and last == text:
            self.recent.pop()
        call = LoggedCall(text)
        names_gpu = _ON_GPU.search(header) or (self.uses_gpus and "CPU" not in header)
        call.on_gpu = bool(names_gpu) and not self.tests_cpu
        self.recent.append((number, call))
        return call

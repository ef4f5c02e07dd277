"""Move or copy the lines with a certain outcome from one call list to another.

The destination is written first and each file is replaced whole, so an interruption can at worst leave
a line in both. A line that the destination has already is not added, so running again finishes the job.
"""

from __future__ import annotations

import contextlib
import fcntl
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import get_args

from opdiff.cases import stored
from opdiff.cases.files import encoding_of
from opdiff.cases.logs import BITWISE, is_log_line, only_call, unwrapped
from opdiff.durable import opened_folder, replacing
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Cause, Verdict
from opdiff.sweeps.rows import UNSTABLE, Names, Row, Selection, is_unstable, known_names

_MARK = "\ufeff"
_EXPLICIT = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def criteria(cause: Names, verdict: Names, api: Names) -> Callable[[Row], bool]:
    """A line must meet every kind that is given, by any one of its values."""
    causes = known_names(cause, (*get_args(Cause), UNSTABLE), "cause")
    verdicts, apis = known_names(verdict, get_args(Verdict), "verdict"), Selection.of(api)
    if not (causes or verdicts or apis.apis):
        raise OpdiffError("say which lines to take, with --cause, --verdict or --api")

    def are_met(row: Row) -> bool:
        own = {d["cause"] for d in row["differences"]} | ({UNSTABLE} if is_unstable(row) else set())
        has_cause = not causes or not own.isdisjoint(causes)
        return has_cause and (not verdicts or row["verdict"] in verdicts) and row["case"] in apis

    return are_met


def triage(
    rows: Iterable[Row], source: Path, destination: Path, copy: bool, dry_run: bool
) -> tuple[list[str], int]:
    """Returns the lines that these rows stand for, and how many of them the destination lacked.

    Lines are recognised by their call, not their number, so the source may have been edited since the sweep.
    """
    if not source.is_file():
        raise OpdiffError(f"there is no file {source}")
    if destination.exists() and destination.samefile(source):
        raise OpdiffError(f"{source} and {destination} are the same file")
    if not destination.resolve().parent.is_dir() or destination.is_dir():
        raise OpdiffError(f"{destination} must be a file in a folder that exists")
    wanted = {row["case"].removesuffix(BITWISE) for row in rows}
    with _locked(source, destination), stored.looked_up_in([stored.folder_of(source)]):
        origin = _ListFile.read(source)
        target = _ListFile.read(destination, like=origin)
        taken = [line for line in origin.entries() if only_call(line) in wanted]
        present, missing = Counter(call for call in map(only_call, target.entries()) if call in wanted), []
        for line in taken:  # a call that the source has twice ends up in the destination twice
            present[call := only_call(line)] -= 1
            if present[call] < 0:
                missing.append(line)
        if not dry_run:
            stored.copy(taken, stored.folder_of(destination))
        if missing and not dry_run:
            target.write(target.followed_by(missing))
        if taken and not (dry_run or copy):
            origin.write(line for line in origin.entries() if only_call(line) not in wanted)
    return [line.rstrip("\r\n") for line in taken], len(missing)


@contextlib.contextmanager
def _locked(*paths: Path) -> Iterator[None]:
    """Only one triage changes a file at a time. Its folder holds the lock, since the file itself is replaced."""
    with contextlib.ExitStack() as stack:
        for folder in sorted({path.resolve().parent for path in paths}):
            with contextlib.suppress(OSError):  # some network file systems can't lock a folder
                fcntl.flock(stack.enter_context(opened_folder(folder)), fcntl.LOCK_EX)
        yield


@dataclass(frozen=True)
class _ListFile:
    """A call list whose lines can be written back to the byte."""

    path: Path
    encoding: str
    mark: str
    newline: str

    @classmethod
    def read(cls, path: Path, like: _ListFile | None = None) -> _ListFile:
        """A file that is missing or empty will be saved `like` the other."""
        head = b""
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            head = file.read(1 << 16)
        if like and not head:
            return cls(path, like.encoding, like.mark, like.newline)
        encoding = encoding_of(head[:4096], str(path))
        if encoding in ("utf-16", "utf-32", "utf-8-sig"):  # these drop the mark and the byte order
            encoding = next(name for name in _EXPLICIT if head.startswith(_MARK.encode(name)))
        text = head.decode(encoding, "replace")
        newline = next((end for end in ("\r\n", "\n", "\r") if end in text), like.newline if like else "\n")
        return cls(path, encoding, _MARK if text.startswith(_MARK) else "", newline)

    @property
    def errors(self) -> str:
        return "surrogateescape" if self.encoding == "utf-8" else "surrogatepass"

    def lines(self) -> Iterator[str]:
        """With their line ends, but without the byte order mark, which belongs to the file."""
        if not self.path.exists():
            return
        with open(self.path, encoding=self.encoding, errors=self.errors, newline="") as file:
            try:
                file.read(len(self.mark))
                for line in file:
                    if is_log_line(line):
                        raise OpdiffError(f"{self.path} is a log, and triage works on call lists")
                    yield line
            except UnicodeDecodeError as error:
                raise OpdiffError(f"{self.path} is not whole {self.encoding}: {error.reason}") from None

    def entries(self) -> Iterator[str]:
        """The same, but the lines of a wrapped call come as one."""
        lines, starts = self.lines(), (number for number, _ in unwrapped(self.lines()))
        yield from ("".join(islice(lines, end - start)) for start, end in pairwise(starts))
        yield "".join(lines)

    def followed_by(self, more: list[str]) -> Iterator[str]:
        line = "\n"
        for line in self.lines():
            yield line
        yield "" if line.endswith(("\n", "\r")) else self.newline
        yield from (line.rstrip("\r\n") + self.newline for line in more)

    def write(self, lines: Iterable[str]) -> None:
        with replacing(self.path) as file:
            try:
                file.write(self.mark.encode(self.encoding))
                file.writelines(line.encode(self.encoding, self.errors) for line in lines)
            except UnicodeEncodeError:
                problem = f"a line has characters that {self.path} can't hold in {self.encoding}"
                raise OpdiffError(problem) from None

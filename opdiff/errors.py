"""The errors that users are meant to read."""


class OpdiffError(Exception):
    """Something that the user can correct. The message names the cause and what to do next."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback through our internals."""
        return [f"{type(self).__name__}: {self}"]


class LineError(OpdiffError, ValueError):
    """A line that can't be read. `column` counts from 1."""

    def __init__(self, reason: str, line: str, column: int) -> None:
        super().__init__(reason, line, column)
        self.reason, self.line, self.column = reason, line, column

    def __str__(self) -> str:
        start = max(0, self.column - 60)
        excerpt = "".join(c if c.isprintable() else " " for c in self.line[start : start + 100])
        return f"column {self.column}: {self.reason}\n  {excerpt}\n  {'^':>{self.column - start}}"


class UnknownKeyword(OpdiffError, TypeError):
    """A keyword that a public function lacks."""


class SideError(OpdiffError):
    """A side that is misspelt, not installed, or lacks the device."""


class BrokenSide(SideError):
    """A side that starts, but fails a trivial call. Its failures are not blamed on its framework."""


class NothingCompared(OpdiffError):
    """Ends a notebook whose call a side can't run. Its report is finished, and says so."""


class OutOfTime(OpdiffError):
    """A search has used up its time."""


class NoTwin(OpdiffError):
    """Raised by a twin for an argument that torch can't express."""

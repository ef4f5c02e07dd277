"""What ran on a side, and the pieces of source that belong to it."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Role = Literal["runs", "other-device", "declaration", "caller", "refers", "registration", "backward", "test"]
"""`docs/source.md` says what each means."""

_MOST_LINES = 60


@dataclass(frozen=True)
class Quote:
    symbol: str
    file: str
    """The path in the framework's repository."""
    line: int
    excerpt: str | None = None
    role: Role = "runs"
    device: str | None = None
    """`CPU` or `CUDA`, if the code is for that one only."""
    url: str | None = None
    caveat: str | None = None
    from_checkout: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}


@dataclass
class Kernel:
    """A kernel; or what launches some: a `composite` in Python, or a `derivative` of torch's."""

    name: str
    phase: str
    kind: Literal["kernel", "composite", "derivative"] = "kernel"
    backend: str = ""
    layout: str = ""
    dtype: str = ""
    quotes: list[Quote] = field(default_factory=list)

    @property
    def main(self) -> Quote | None:
        """The code that runs; or the declaration that explains a missing gradient."""
        return next((quote for quote in self.quotes if quote.role in ("runs", "declaration")), None)

    @property
    def formula(self) -> list[Quote]:
        """`main`, and the functors beside it: a gradient has one for each input."""
        functors = [q for q in self.quotes if q.role == "runs" and not q.symbol.endswith("Kernel")]
        return functors if self.main in functors else [self.main] if self.main else []

    @property
    def is_sparse(self) -> bool:
        return self.layout.startswith("SPARSE")

    @property
    def registered_as(self) -> str:
        """The sparse `sin_grad` is `sin_coo_grad`."""
        form = self.layout.removeprefix("SPARSE").lower() if self.is_sparse else ""
        return re.sub("(_grad)?$", rf"{form}\1", self.name, count=1)

    def to_dict(self) -> dict[str, Any]:
        data = {key: value for key, value in vars(self).items() if value and key != "quotes"}
        related = [quote.to_dict() for quote in self.quotes if quote is not self.main]
        return data | (self.main.to_dict() if self.main else {}) | ({"related": related} if related else {})


@dataclass
class SideSource:
    kernels: list[Kernel] = field(default_factory=list)
    raised_at: list[Quote] = field(default_factory=list)
    """The places that the side's error messages name."""
    why_none: str = ""
    """Why there are no kernels."""
    died_in: str = ""
    """The phase in which the side crashed or hung."""
    last: Kernel | None = None
    """The kernel that started last."""


def line_of(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1


def shortened(text: str) -> str:
    lines = text.rstrip().split("\n")
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 10], "..."])

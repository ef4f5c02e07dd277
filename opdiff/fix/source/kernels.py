"""What ran on a side, and the pieces of source that belong to it."""

import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from opdiff.judge.findings import Difference

Role = Literal["runs", "other-device", "declaration", "caller", "refers", "registration", "backward", "test"]
"""`docs/source.md` says what each means."""

MARK = "<-- here"
_NUMBER = re.compile(r"(?<![\w.])\d+\.?\d*(?:[eE][-+]?\d+)?")
_MOST_LINES = 60


@dataclass(frozen=True)
class Quote:
    symbol: str = ""
    file: str = ""
    """The path in the framework's repository. Without one, there is only the `reason`."""
    line: int = 0
    excerpt: str | None = None
    role: Role = "runs"
    device: str | None = None
    """`CPU` or `CUDA`, if the code is for that one only."""
    url: str | None = None
    caveat: str | None = None
    from_checkout: bool = False
    reason: str | None = None
    """Why this is the guilty place."""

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
        """The sparse `sin_grad` is `sin_coo_grad`, and `det` is `determinant`."""
        form = self.layout.removeprefix("SPARSE").lower() if self.is_sparse else ""
        return re.sub("(_grad)?$", rf"{form}\1", re.sub("^det(?=_|$)", "determinant", self.name), count=1)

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
    guilty: list[Quote] = field(default_factory=list)
    excerpts: list[Quote] = field(default_factory=list)
    """What a pull request quotes."""


def line_of(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1


def line_with(difference: Difference, path: Path, among: Iterable[int], or_anywhere: bool = False) -> int:
    """The first line that has the mechanism's constant, or 0. A factor comes from sizes; 1 and 2 are everywhere."""
    if (size := abs(difference.constant or 0)) in (0, 1, 2) or difference.mechanism_kind == "factor":
        return 0
    lines = dict(enumerate(re.sub("(//|#).*", "", path.read_text("utf-8", "replace")).split("\n"), 1))
    numbers = ((n, x) for n in [*among, *(lines if or_anywhere else ())] for x in _NUMBER.findall(lines[n]))
    return next((n for n, number in numbers if math.isclose(float(number), size, rel_tol=1e-3)), 0)


def around(path: Path, line: int) -> str:
    lines = path.read_text("utf-8", "replace").split("\n")
    lines[line - 1] += f"  // {MARK}"
    return textwrap.dedent("\n".join(lines[max(0, line - 5) : line + 4])).strip("\n")


def shortened(text: str) -> str:
    lines = text.rstrip().split("\n")
    end = max([_MOST_LINES, *(i + 10 for i, line in enumerate(lines) if line.endswith(MARK))])
    return "\n".join(lines if len(lines) <= end else [*lines[: end - 5], "..."])

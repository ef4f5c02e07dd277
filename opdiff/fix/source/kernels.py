"""The kernels that a call runs on one side, read from the worker's log, and their pieces of source."""

import json
import re
import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from opdiff.checks.examine import plan_for
from opdiff.checks.record import Record
from opdiff.sides import calls, pool
from opdiff.sides.messages import Packed

Role = Literal["runs", "other-device", "declaration", "caller", "refers", "registration", "backward", "test"]
"""`docs/source.md` says what each means."""

MARK = "<-- here"
_MOST_LINES = 60
# Paddle logs a kernel's key, and then the kernel that it chose, whose layout tells a view's or a sparse one.
_EVENT = re.compile(
    rf"^{calls.MARK}(?P<note>.*)$"
    r"|\] (?P<name>\w+) (?:API|api (?P<sparse>sparse)) kernel key: \[(?P<backend>\w+), [^,]+, (?P<dtype>\w+)\]"
    r'|\] \w+ (?:API |api sparse )?kernel: \{"input":\[\s*(?:"|backend: )\w+, +(?:layout: )?(?P<layout>STRIDED|SPARSE_\w+)',
    re.MULTILINE,
)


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

    @property
    def is_python(self) -> bool:
        return self.file.endswith(".py")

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
class Observed:
    package: Path = Path()
    """The framework's folder."""
    kernels: list[Kernel] = field(default_factory=list)
    """Each once, in the order of their first launch."""
    last: Kernel | None = None
    launches: int = 0
    """How many kernels forward launched."""
    launcher: dict[str, Any] | None = None
    """The innermost Python function that launched them all: its `file`, `function` and the `lines` that ran."""
    functions: list[dict[str, Any]] = field(default_factory=list)  # the same, of each that launched any


def observe(record: Record, index: int) -> Observed:
    """Run the call again. Left out are the copies and conversions that the runner makes around it."""
    assert record.case is not None
    plan = plan_for(record.case, record.settings)
    side, call = plan.settings.sides[index], plan.calls_with(record.inputs)[index]
    if record.directions:
        call.upstream = {where: Packed.of(g) for where, g in record.upstream.items()}
        call.directions = {name: Packed.of(v) for name, v in record.directions.items()}
        call.differentiate = tuple(record.directions)
    with tempfile.NamedTemporaryFile(prefix="opdiff-") as log:
        pool.answer(side, "watcher.watch", call, log.name, timeout=record.settings.timeout)
        pool.refresh(side)  # the call may be one that damages its worker
        seen = _read(log.read().decode("latin-1"))  # one character a byte, as the worker counts
    ours = {"to_dense_grad", "to_sparse_coo_grad"} if call.sparse else set()
    if call.receiver or call.route == "function":
        ours |= {"assign"} - {x.name for x in seen.kernels if x.phase == "forward"}
    return replace(seen, kernels=[x for x in seen.kernels if x.phase == "forward" or x.name not in ours])


def _read(log: str) -> Observed:
    seen, phase, launched = Observed(), "", list[int]()
    found: list[Kernel] = []
    for event in _EVENT.finditer(log):
        note = json.loads(event["note"] or "{}")
        if name := event["name"] or note.get("kernel"):
            key = event.groupdict("")
            found.append(Kernel(name, phase, "kernel", key["backend"], key["sparse"].upper(), key["dtype"]))
            if phase == "forward":
                launched.append(event.start())
                seen.launches, seen.launcher = len(launched), None
        elif event["layout"] and found:
            found[-1].layout = event["layout"]
        elif "node" in note:
            found.append(Kernel(note["node"], phase, "derivative"))
        elif "package" in note:
            seen.package = Path(note["package"])
        elif "phase" in note:
            phase, launched = note["phase"], []
        elif "start" in note:
            seen.functions.append(note)
            if launched and note["start"] <= launched[0]:
                seen.launcher = seen.launcher or note
    seen.kernels = [kernel for i, kernel in enumerate(found) if kernel not in found[:i]]
    seen.last = seen.kernels[seen.kernels.index(found[-1])] if found else None
    return seen


def line_of(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1


def shortened(text: str) -> str:
    lines = text.rstrip().split("\n")
    end = max([_MOST_LINES, *(i + 10 for i, line in enumerate(lines) if line.endswith(MARK))])
    return "\n".join(lines if len(lines) <= end else [*lines[: end - 5], "..."])

"""Watch what a call runs. The worker writes a log as it goes, so a crash loses none of it.

Paddle's own lines go into the log as they are. Each of ours is `MARK`, and then an object in JSON.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opdiff.cases.case import Case
from opdiff.sides.calls import Call
from opdiff.sides.messages import Packed

MARK = "opdiff: "


@dataclass(frozen=True)
class Watch:
    """Asks a worker to run the call once more, and to add what it runs to the file `log`."""

    call: Call
    log: str | None
    """Without one, a Paddle worker answers with each `Step` of the call."""


@dataclass(eq=False)
class Step:
    """An operator's call inside a composite. The values of the tensors in `case` are `Packed`."""

    api: str
    file: str
    line: int
    case: Case | None = None
    upstream: Packed | None = None


@dataclass(frozen=True)
class UsesNumpy:
    """Asks whether a user's function converts a tensor to numpy, or accepts only numpy arrays."""

    call: Call


@dataclass(frozen=True)
class Legacy:
    """Asks a Paddle worker for the `Operator` behind a call that runs this kernel and gave these outputs."""

    kernel: str
    call: Call
    options: dict[str, Any]
    outputs: list[Packed]


@dataclass(frozen=True)
class Operator:
    """A call under the names of Paddle's older static graph."""

    type: str
    inputs: dict[str, str | list[str]]
    """The call's tensors in each input, in the kernel's order."""
    attrs: dict[str, Any]
    outputs: list[str]
    """In the order of the call's."""

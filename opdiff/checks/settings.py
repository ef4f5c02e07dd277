"""Everything but the case that decides a result."""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass, field, replace
from typing import Any

import psutil

from opdiff.cases.case import Case
from opdiff.cases.logs import BITWISE
from opdiff.errors import OpdiffError, OutOfTime, SideError
from opdiff.judge.standard import Standard
from opdiff.sides.named import resolve
from opdiff.sides.recorded import Recorded
from opdiff.sides.side import Side

TIMEOUT = 60.0


@dataclass(frozen=True)
class Settings:
    subject: Side
    reference: Side
    seed: int = 0
    standard: Standard = field(default_factory=Standard)
    timeout: float = TIMEOUT
    """Seconds for one run on one side."""
    memory: int = psutil.virtual_memory().total * 3 // 4
    """Bytes that one call may need."""
    confirm: bool = True
    """Repeat a difference in fresh workers before believing it. A crash is always repeated."""
    order: int = 1
    """2 also compares second derivatives."""
    deadline: float = math.inf
    """On the monotonic clock. After it, no run is started."""

    @classmethod
    def of(
        cls,
        subject: str | Side = "paddle",
        reference: str | Side = "torch",
        seed: int = 0,
        *,
        timeout: float = TIMEOUT,
        order: int = 1,
        **standard: Any,
    ) -> Settings:
        """From what a user typed. `standard` holds fields of `Standard`."""
        if not (hasattr(seed, "__index__") and seed >= 0):
            raise OpdiffError(f"the seed must be a whole number, 0 or more, not {seed!r}")
        if not (isinstance(timeout, int | float) and 0 < timeout < 1e7):
            raise OpdiffError(f"the timeout must be a positive number of seconds, not {timeout!r}")
        if isinstance(order, bool) or order not in (1, 2):
            raise OpdiffError(f"the order must be 1, or 2 for second derivatives, not {order!r}")
        for name in ("rtol", "atol"):
            if (value := standard.get(name)) is None:
                continue
            if not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise OpdiffError(f"{name} must be a number, 0 or more, not {value!r}")
            if standard.get("bitwise"):
                raise OpdiffError(f"ask for either bit-identical results or {name}, not both")
        sides = resolve(subject), resolve(reference)
        return cls(*sides, int(seed), Standard(**standard), timeout, order=int(order))

    def for_case(self, case: Case) -> Settings:
        """torch's own call is checked on torch. A side is compared with the truth, and not with itself."""
        subject, reference = self.sides
        if home(case) == "torch" and subject == Side("paddle", "paddle") and reference.framework != "paddle":
            subject = resolve("torch")
        functions = case.callables and case.callables.functions
        is_itself = type(subject) is Side and replace(subject, name=reference.name) == reference
        if is_itself and not (functions and functions[0] != functions[1]) and not self.standard.bitwise:
            reference = resolve("truth")
        return replace(self, subject=subject, reference=reference)

    def for_line(self, line: Case | str) -> Settings:
        """A call that its log compared bit for bit keeps that standard."""
        if isinstance(line, str) and line.endswith(BITWISE) and not self.standard.is_fixed:
            return replace(self, standard=replace(self.standard, bitwise=True))
        return self

    def on_sides(self, subject: str | None = None, reference: str | None = None) -> Settings:
        """With the sides that are named, and the others ready to start, also if they were loaded from a file."""
        sides = _side(self.subject, subject, "subject"), _side(self.reference, reference, "reference")
        return replace(self, subject=sides[0], reference=sides[1])

    def time_left(self) -> float:
        """Seconds for the next run. Raises `OutOfTime`."""
        if time.monotonic() > self.deadline:
            raise OutOfTime("the time budget has run out")
        return self.timeout

    def require_live(self) -> None:
        """For work that changes the call."""
        for side in self.sides:
            if isinstance(side, Recorded):
                raise SideError(side.cannot_start)

    @property
    def is_resolved(self) -> bool:
        """False for a loaded result, whose sides can't be started."""
        return self.subject.is_resolved and self.reference.is_resolved

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.subject, self.reference


def home(case: Case) -> str:
    """The framework that the line is written for. A user's own operator is Paddle's."""
    return "torch" if case.api.startswith("torch.") else "paddle"


def _side(old: Side, named: str | None, role: str) -> Side:
    """A saved name means what it means on this machine. A saved path would choose a program to run."""
    if named is not None:
        return resolve(named)
    if old.is_resolved:
        return old
    advice = f'name the side to use, as in rerun({role}="{old.framework}")'
    if os.sep in old.name:
        raise SideError(
            f"the file gives the {role} as a path, {old.name!r}, which is not run automatically; {advice}"
        )
    try:
        return resolve(old.name)
    except SideError as error:
        raise SideError(f"{error}; or {advice}") from None

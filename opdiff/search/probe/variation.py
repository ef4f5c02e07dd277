"""One way in which a probe changes the call that it started from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from opdiff.cases.case import Case


class Trust(IntEnum):
    """How sure a probe is that a call is valid, which decides whether a refusal is a finding."""

    GUESS = 0
    """Neither side's refusal is, unless the judge knows that the call is valid."""
    LIKELY = 1
    """Paddle's refusal is, if the twin takes the call."""
    VALID = 2


@dataclass(frozen=True, eq=False)
class Variation:
    label: str
    apply: Callable[[Case], Case]
    trust: Trust = Trust.VALID
    value: object = None
    """What it sets an argument to, if it does."""

    @property
    def is_mode(self) -> bool:
        """Whether it sets a mode or a flag, which is likely to be valid in some call, if not in this one."""
        return isinstance(self.value, str | bool)


def guess(label: str, change: Callable[..., Case], *args: object) -> Variation:
    """The variation `change(*args, case)`, which may not suit the operator."""
    return Variation(label, partial(change, *args), Trust.GUESS)

"""One way in which a probe changes the call that it started from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from opdiff.cases.case import Case
from opdiff.ops.binding import bind
from opdiff.shrink.editing import with_tensors
from opdiff.shrink.validity import recipe_of


class Trust(IntEnum):
    """How sure a probe is that a call is valid, which decides whether a refusal is a finding."""

    GUESS = 0
    """Neither side's refusal is, unless the judge knows that the call is valid."""
    LIKELY = 1
    """Paddle's refusal is, if the twin takes the call."""
    VALID = 2


@dataclass(frozen=True)
class Variation:
    label: str
    apply: Callable[[Case], Case]
    trust: Trust = Trust.VALID
    is_word: bool = False
    """It sets a mode or a flag, which is likely to be valid in some call, if not in this one."""


def redrawn(case: Case) -> Case:
    """Values that were valid for other shapes or options are left for their recipes to draw."""
    binding = bind(case)
    names = [name for name in binding.inputs if recipe_of(binding, name)]
    return with_tensors(case, {name: replace(binding.inputs[name].spec, values=None) for name in names})

"""What a predicate returns if its cause holds."""

from __future__ import annotations

from dataclasses import dataclass

from opdiff.judge.findings import Right
from opdiff.judge.truth import Truth


@dataclass(frozen=True)
class Support:
    evidence: str
    right: Right | None = None
    """Who is right, where the evidence itself says what the result must be. Otherwise the true values decide."""
    remarks: tuple[str, ...] = ()
    truth: Truth | None = None
    """The true values, if they had to be made for this cause."""

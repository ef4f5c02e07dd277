"""Check one call."""

from __future__ import annotations

from opdiff.api.result import Result
from opdiff.cases.case import Case
from opdiff.engine.examine import examine
from opdiff.engine.settings import TIMEOUT, Settings
from opdiff.errors import OpdiffError
from opdiff.search.scale import examine_scaled
from opdiff.sides.side import Side


def check(
    line_or_case: str | Case,
    subject: str | Side = "paddle",
    reference: str | Side = "torch",
    seed: int = 0,
    audit: bool = False,
    *,
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    bitwise: bool = False,
    timeout: float = TIMEOUT,
    scale_down: bool = False,
) -> Result:
    """Run a call forward and backward on two sides, and say whether they differ, why, and who is right.

    A referee tells rounding from faults, unless `rtol`, `atol` or `bitwise` sets the standard.
    With `audit`, errors that both sides share become notes. `timeout` is seconds for each run.
    With `scale_down`, a large call is tried at about a million elements. `order=2` adds second derivatives.
    """
    if not isinstance(line_or_case, str | Case):
        raise OpdiffError(f"check takes a line or a Case, not a {type(line_or_case).__name__}")
    standard = {"audit": audit, "rtol": rtol, "atol": atol, "bitwise": bitwise}
    settings = Settings.of(subject, reference, seed, timeout=timeout, order=order, **standard)
    return Result._of((examine_scaled if scale_down else examine)(line_or_case, settings))

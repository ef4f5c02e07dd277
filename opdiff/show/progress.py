"""Progress bars, on stderr. A report has no use for them."""

from __future__ import annotations

import os
import sys
from typing import Any

from tqdm import tqdm

_LOG_SECONDS = 15


def progress_bar(shown: bool, **options: Any) -> tqdm[Any]:
    """Gone afterwards, unless the options say otherwise."""
    is_headless = bool(os.environ.get("OPDIFF_HEADLESS"))
    return tqdm(disable=is_headless or not shown, **{"leave": False, "mininterval": 0.5} | options)


def stage_bar(stage: str, total: int, *, shown: bool, done: int = 0, unit: str = "call") -> tqdm[Any]:
    """For a stage of a sweep. A log file gets an update now and then, since it keeps every one."""
    is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return progress_bar(
        shown and total > 0,
        desc=stage,
        total=total,
        initial=done,
        unit=unit,
        leave=True,
        mininterval=0.2 if is_live else _LOG_SECONDS,
        maxinterval=_LOG_SECONDS,
        miniters=1,
        smoothing=0.05,
        dynamic_ncols=True,
    )

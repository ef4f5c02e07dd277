"""The progress bar of a sweep's stages."""

from __future__ import annotations

import os
import sys

from tqdm import tqdm

_LOG_SECONDS = 15


def bar(stage: str, total: int, *, shown: bool, done: int = 0, unit: str = "call") -> tqdm:
    """On stderr. A log file gets an update now and then, since it keeps every one."""
    is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=stage,
        total=total,
        initial=done,
        unit=unit,
        disable=not (shown and total) or bool(os.environ.get("OPDIFF_HEADLESS")),
        mininterval=0.2 if is_live else _LOG_SECONDS,
        maxinterval=_LOG_SECONDS,
        miniters=1,
        smoothing=0.05,
        dynamic_ncols=True,
    )

"""How long work shows its progress, and how it ends when it is interrupted."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm.auto import tqdm

_LOG_SECONDS = 15


def progress_bar(shown: bool, **options: Any) -> tqdm[Any]:
    """A widget in a notebook, text on stderr elsewhere, and nothing in a report. It is removed at the end."""
    is_headless = bool(os.environ.get("OPDIFF_HEADLESS"))
    return tqdm(disable=is_headless or not shown, **{"leave": False, "mininterval": 0.5} | options)


def stage_bar(stage: str, total: int, *, shown: bool, done: int = 0, unit: str = "call") -> tqdm[Any]:
    """For a stage of a sweep. A log file gets an update now and then, since it keeps every one."""
    is_live = sys.stderr.isatty() or _in_notebook()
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
        dynamic_ncols=not _in_notebook(),
    )


@dataclass
class Ending:
    interrupted: bool = False


@contextmanager
def until_interrupted() -> Iterator[Ending]:
    """Ctrl-C or the stop button ends only this block, with one line. The caller returns what it has so far."""
    ending = Ending()
    try:
        yield ending
    except KeyboardInterrupt:
        ending.interrupted = True
        stream = sys.stdout if _in_notebook() else sys.stderr  # a notebook paints stderr red
        print("Interrupted; this is what was found so far.", file=stream)


@contextmanager
def without_traceback() -> Iterator[None]:
    """Raise an interrupt as usual, but make IPython show one line in place of a traceback."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["_render_traceback_"] = lambda: ["Interrupted."]
        raise


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")

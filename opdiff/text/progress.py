"""How long work shows its progress, and how it ends when it is interrupted."""

from __future__ import annotations

import inspect
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace
from typing import Any, TypeVar

from tqdm import tqdm

from opdiff.configs import hint
from opdiff.errors import UnknownKeyword

_LOG_SECONDS = 15
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _NotebookBar(tqdm):
    """A line of text that is updated in place. A widget would be dead once the notebook is opened again."""

    @staticmethod
    def status_printer(file: Any) -> Callable[[str], None]:
        from IPython.display import Pretty, display

        line = display(Pretty(""), display_id=True)
        return lambda text: line.update(Pretty(text))


def progress_bar(shown: bool, **options: Any) -> tqdm[Any]:
    """In the cell of a notebook, on stderr elsewhere, and nothing in a report. It is removed at the end."""
    is_hidden = bool(os.environ.get("OPDIFF_HEADLESS")) or not shown
    options = {"disable": is_hidden, "leave": False, "mininterval": 0.5} | options
    return _NotebookBar(file=io.StringIO(), ascii=False, **options) if _in_notebook() else tqdm(**options)


def stage_bar(stage: str, total: int, *, shown: bool, done: int = 0) -> tqdm[Any]:
    """For a stage of a sweep. A log file gets an update now and then, since it keeps every one."""
    is_live = sys.stderr.isatty() or _in_notebook()
    return progress_bar(
        shown and total > 0,
        desc=stage,
        total=total,
        initial=done,
        unit="call",
        leave=True,
        mininterval=0.2 if is_live else _LOG_SECONDS,
        maxinterval=_LOG_SECONDS,
        miniters=1,
        smoothing=0.05,
        dynamic_ncols=not _in_notebook(),
    )


@contextmanager
def until_interrupted() -> Iterator[SimpleNamespace]:
    """Ctrl-C or the stop button ends only this block, with one line. The caller returns what it has so far."""
    ending = SimpleNamespace(interrupted=False)
    try:
        yield ending
    except KeyboardInterrupt:
        ending.interrupted = True
        stream = sys.stdout if _in_notebook() else sys.stderr  # a notebook paints stderr red
        print("Interrupted; this is what was found so far.", file=stream)


def without_traceback() -> Callable[[_Function], _Function]:
    """For a public function: IPython shows an interrupt, or a mistyped keyword and its correction, as one line."""

    def decorate(function: Any) -> Any:
        spec = inspect.getfullargspec(function)
        known = [name for name in spec.args + spec.kwonlyargs if name != "self"]

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if name := next((name for name in kwargs if name not in known and not spec.varkw), None):
                raise UnknownKeyword(f"{function.__name__} has no keyword {name!r}; {hint(name, known)}")
            try:
                return function(*args, **kwargs)
            except KeyboardInterrupt as interrupt:
                vars(interrupt)["_render_traceback_"] = lambda: ["Interrupted."]
                raise

        return call

    return decorate


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")

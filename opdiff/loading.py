"""Open what was saved."""

import os
from pathlib import Path
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.models.trace import is_trace, load_trace
from opdiff.results import saving
from opdiff.results.result import Result


def load(path: str | os.PathLike[str]) -> Any:
    """The `Result` or the trace that `save` wrote to this file, or the sweep in this folder. No framework is needed."""
    if not isinstance(path, str | os.PathLike):
        raise OpdiffError(f"load takes the path of a saved result or of a sweep, not a {type(path).__name__}")
    path = Path(path).expanduser()
    if path.is_dir():
        from opdiff.sweeps.outcome import load_sweep

        return load_sweep(path)
    return load_trace(path) if is_trace(path) else Result._of(saving.read(path))

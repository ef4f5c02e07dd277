"""Check every call in lists and logs, and reduce the failures to their root causes."""

from opdiff.sweeps.outcome import Sweep, load_sweep

__all__ = ["Sweep", "load_sweep"]

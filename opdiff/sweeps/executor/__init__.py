"""Run a job on many items: in processes of this machine, or on a Dask cluster."""

from opdiff.sweeps.executor.base import Executor, identity
from opdiff.sweeps.executor.placement import Gpus, Placement

__all__ = ["Executor", "Gpus", "Placement", "identity"]

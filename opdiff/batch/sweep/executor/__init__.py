"""Run a job on many items: in processes of this machine, or on a Dask cluster."""

from opdiff.batch.sweep.executor.base import Executor, identity
from opdiff.batch.sweep.executor.placement import Gpus, Placement

__all__ = ["Executor", "Gpus", "Placement", "identity"]

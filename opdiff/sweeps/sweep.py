"""Check every call in lists and logs."""

from __future__ import annotations

import os
from pathlib import Path

from opdiff.checks.settings import TIMEOUT
from opdiff.sweeps import Sweep
from opdiff.sweeps.executor import Gpus, Placement
from opdiff.sweeps.inputs import Names, Paths, Selection, expand
from opdiff.sweeps.options import MEMORY, Options
from opdiff.sweeps.run import run_sweep


def sweep(
    paths: Paths,
    out: str | os.PathLike[str],
    subject: str = "paddle",
    reference: str = "torch",
    seed: int = 0,
    audit: bool = False,
    *,
    order: int = 1,
    api: Names = (),
    dtype: Names = (),
    rtol: float | None = None,
    atol: float | None = None,
    bitwise: bool = False,
    diagnose: bool = True,
    scale_down: bool = False,
    timeout: float = TIMEOUT,
    memory: float = MEMORY,
    workers: int | None = None,
    gpus: Gpus = None,
    scheduler: str | None = None,
    report: bool = True,
    progress: bool = True,
) -> Sweep:
    """Check each call in these files or globs, and group the failing lines by their fault.

    Results go to `out/results.jsonl` as they come, and the same call resumes an interrupted sweep.
    `api` and `dtype` filter the calls. `timeout` is seconds for each run, and `memory` GB for each call.
    The work is spread over all cores, or over `workers` processes, `gpus`, or a Dask `scheduler`;
    `workers=0` uses the sides that `check` keeps warm. `report` also writes `out/report.html`.
    `order=2` adds second derivatives.
    """
    standard = {"audit": audit, "rtol": rtol, "atol": atol, "bitwise": bitwise, "diagnose": diagnose}
    return run_sweep(
        expand(paths),
        Path(out).expanduser(),
        Options(subject, reference, seed, timeout, memory, standard, scale_down, order),
        Selection.of(api, dtype),
        Placement(workers, gpus, scheduler),
        report=report,
        progress=progress,
    )

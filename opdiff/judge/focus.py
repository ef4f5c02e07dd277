"""Narrow a large elementwise trial to its suspect elements, so that experiments stay cheap."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge.compare import ulps, unlike_bits
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import Difference
from opdiff.judge.standard import Standard
from opdiff.judge.trial import Trial
from opdiff.sides.calls import Run

LARGE = 1 << 20
_WITNESSES = 1 << 12
_WORST_OF_A_BATCH = 256


@dataclass(frozen=True)
class Focus:
    trial: Trial
    shape: tuple[int, ...]
    at: Array
    complete: bool
    """False if there were too many suspects to keep them all."""

    def widened(self, difference: Difference) -> Difference:
        """The difference in terms of the whole tensor."""
        mask = None
        if difference.mask is not None:
            mask = np.zeros(self.shape, bool)
            mask.flat[self.at] = difference.mask
        return replace(difference, mask=mask, truth=None)


def focus(trial: Trial, standard: Standard) -> Focus | None:
    out = trial.runs[0].array("out")
    if not trial.facts.elementwise or out is None or out.size <= LARGE:
        return None
    results = [x for run in trial.runs for x in run.values.values() if isinstance(x, np.ndarray)]
    if any(x.shape != out.shape for x in (*results, *trial.inputs.values())):
        return None

    kept, complete = [np.linspace(0, out.size - 1, _WITNESSES, dtype=int)], True
    for where in trial.runs[0].values:
        a, b = (run.array(where) for run in trial.runs)
        room = LARGE
        for at, x, y in unlike_bits(a, b) if a is not None and b is not None else ():
            found = np.flatnonzero(
                standard.fails(x, y) if standard.is_fixed else Dispute(trial, where, (x, y)).apart
            )
            if room < found.size > _WORST_OF_A_BATCH:
                worst = np.argpartition(-ulps(x[found], y[found]), _WORST_OF_A_BATCH)[:_WORST_OF_A_BATCH]
                found, complete = found[worst], False
            kept.append(at[found])
            room -= found.size
    at = np.unique(np.concatenate(kept))

    def picked(arrays: dict) -> dict:
        return {key: x.flat[at] if isinstance(x, np.ndarray) else x for key, x in arrays.items()}

    first, second = (Run(picked(run.values)) for run in trial.runs)
    narrowed = replace(
        trial, inputs=picked(trial.inputs), runs=(first, second), fed=lambda: picked(trial.fed())
    )
    narrowed.locate = lambda position, _: trial.locate(at[position], out.shape)
    return Focus(narrowed, out.shape, at, complete)

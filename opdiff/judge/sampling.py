"""Examine a large result through a sample of its elements, and carry what is found over to the others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opdiff.comparison.measure import is_identical, pick
from opdiff.dtypes import Array
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import is_near, spread
from opdiff.judge.thresholds import SAMPLE
from opdiff.judge.trial import Trial
from opdiff.sides.calls import Run

_WORST = 256


@dataclass(frozen=True)
class Extent:
    mask: Array
    count: int
    is_exact: bool = True


@dataclass(frozen=True)
class Suspects:
    positions: Array
    excesses: Array

    @property
    def sample(self) -> Array:
        if self.positions.size <= SAMPLE:
            return self.positions
        worst = np.argpartition(-self.excesses, _WORST)[:_WORST]
        return self.positions[np.union1d(worst, spread(self.positions.size, SAMPLE))]

    def extent(self, pair: ResultPair, rows: Array) -> Extent:
        """The elements that these rows stand for.

        The other suspects, finite or not, go with the rows if all examined ones of their kind do. If only
        some do, the count is an estimate and the mask holds the examined ones.
        """
        mask = np.zeros(pair.shape, bool)
        mask.reshape(-1)[pair.at[rows]] = True
        estimated = 0.0
        for is_infinite in (False, True) if self.positions.size > SAMPLE else ():
            alike = self.positions[np.isinf(self.excesses) == is_infinite]
            belongs = rows[pair.given & (np.isinf(pair.gap) == is_infinite)]
            if belongs.all() and belongs.size:
                mask.reshape(-1)[alike] = True
            elif belongs.any():
                estimated += belongs.mean() * (alike.size - belongs.size)
        return Extent(mask, int(np.count_nonzero(mask) + estimated), not estimated)


def narrow_down(trial: Trial, pairs: list[ResultPair]) -> None:
    """Run the experiments of a large elementwise call on the examined elements alone, if that gives the same results."""
    arrays = [x for run in trial.runs for x in run.values.values() if isinstance(x, np.ndarray)]
    shapes = {x.shape for x in (*arrays, *trial.inputs.values())}
    if not (pairs and trial.facts.elementwise and len(shapes) == 1 and trial.is_large):
        return
    at = np.unique(np.concatenate([pair.at for pair in pairs]))

    def picked(values: dict[Any, Any]) -> dict[Any, Any]:
        return {key: pick(x, at) if isinstance(x, np.ndarray) else x for key, x in values.items()}

    first, second = (Run(picked(run.values)) for run in trial.runs)
    small = replace(trial, inputs=picked(trial.inputs), runs=(first, second), fed=lambda: picked(trial.fed()))
    for side, again in enumerate(small.rerun()):
        for pair in pairs if side not in trial.recorded else ():
            now, was = again.array(pair.key), small.runs[side].array(pair.key)
            if now is None or was is None or not (is_identical(now, was) or is_near(now, was)):
                return  # the fault depends on the size, or on an element's position
    for pair in pairs:
        pair.run_on(small, at.shape, np.searchsorted(at, pair.at))

"""One result on both sides, at the elements that are examined, and what becomes of them under an intervention.

A large result is examined through a sample of its elements, and what is found is carried over to the others.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, is_identical, pick
from opdiff.dtypes import Array
from opdiff.judge.interventions import Intervention, jitter, repeat
from opdiff.judge.sizes import is_float64, is_near, largest, magnitude, spread, typical
from opdiff.judge.standard import Tolerance
from opdiff.judge.thresholds import ACCURATE, EPS32, EPS64, GROSS, JITTER, MARGIN, SAMPLE, VANISHES
from opdiff.judge.trial import Trial
from opdiff.keys import Key
from opdiff.sides.calls import Run

Values = tuple[Array, Array]
"""The subject's and the reference's, widened."""

JITTERS = 5
_WORST = 256


class ResultPair:
    """Every array here has a row for each examined element: the given ones, and others from all over."""

    def __init__(self, trial: Trial, key: Key, results: Values, positions: Array) -> None:
        self.trial, self.key, self.results = trial, key, results
        self.tolerance = Tolerance.of(trial, key, *results)
        self.shape, everywhere = results[0].shape, spread(results[0].size)
        self.at = np.union1d(positions, everywhere)
        """Each row's flat position in the result as the user knows it."""
        self.given = np.isin(self.at, positions)
        self.everywhere = np.searchsorted(self.at, everywhere)
        """The rows that stand for the tensor as a whole."""
        self.values: Values = dtypes.widen(pick(results[0], self.at)), dtypes.widen(pick(results[1], self.at))
        self.gap = distance(*self.values)
        self.sensitivity: Array | float = 0.0
        """How much each element moves for a relative change in the inputs, where that may excuse an error."""
        self.stands_alone = self.no_rows
        """The rows that have been shown to carry none of their neighbours' noise."""
        self.run_on(trial, self.shape, self.at)

    def run_on(self, trial: Trial, shape: tuple[int, ...], at: Array) -> None:
        """Experiments use this trial, where the result has this shape and the rows lie at these positions."""
        self.trial, self.run_shape, self.run_at = trial, shape, at
        self._seen: dict[Any, list[Array | None]] = {}
        trial.memo.setdefault("pairs", []).append(self)

    @property
    def no_rows(self) -> Array:
        return np.zeros(self.at.shape, bool)

    @property
    def unit(self) -> float:
        """What a 1 inside the formula amounts to in this result."""
        return largest(self.trial.upstream.values()) if self.key.is_gradient else 1

    def element(self, row: int) -> str:
        """How to refer to one element: `grad:x[2, 0]`."""
        return f"{self.key}{[int(n) for n in np.unravel_index(self.at[row], self.shape)] or ''}"

    def worst(self, mask: Array, most: int) -> Array:
        """Rows within the mask, the worst first. Half are the worst, and the others are spread out."""
        rows = np.flatnonzero(mask)
        ranked = rows[np.argsort(-self.excess(self.values)[rows], kind="stable")]
        others = ranked[(most + 1) // 2 :]
        return np.concatenate([ranked[: (most + 1) // 2], others[spread(others.size, most // 2)]])

    # Rounding

    def allowed(self, *values: Array, conditioned: bool = True) -> Array:
        """The error that rounding explains in these values, with or without their sensitivity to the inputs."""
        share = 0.5 if self.tolerance.eps > EPS32 else 1  # 16-bit kernels round few intermediates
        sizes = magnitude(*values) + share * conditioned * self.sensitivity
        usual = typical(sizes[self.everywhere]) or max(typical(magnitude(x[self.everywhere])) for x in values)
        return self.tolerance.allowed(sizes, np.where(self.stands_alone, 0, usual))

    def relative_gap(self, values: Values) -> Array:
        """Relative to an element's own size, or to its neighbours' if it is as noisy as they."""
        return self.excess(values, conditioned=False) * (self.tolerance.limit * self.tolerance.eps or 1)

    def excess(self, values: Values, conditioned: bool = True) -> Array:
        """The gap, as a multiple of what rounding explains."""
        gap = distance(*values)
        return np.where(gap > 0, gap / self.allowed(*values, conditioned=conditioned), 0)

    def cured(self, before: Values, after: Values | None) -> Array:
        """Where an intervention has made the sides agree.

        They must be far closer than before, or a fault just over the limit would be cured by any change.
        """
        if after is None:
            return self.no_rows
        if not self.tolerance.eps:
            return np.asarray(distance(*after) == 0)
        was, now = (self.excess(values, conditioned=False) for values in (before, after))
        is_close = now <= np.clip(was / MARGIN, ACCURATE / self.tolerance.limit, MARGIN)
        # A tiny element may be as wrong as ever, and only have got larger neighbours to hide among.
        gap = distance(*after)
        hides = (gap > GROSS * distance(*before)) & (gap > magnitude(*after) + self.tolerance.quantum)
        # A selection may just have fallen on other elements, and left zeros here.
        has_moved = (after[0] == 0) & self.tolerance.mixes & (now[~self.given] > MARGIN).any()
        return np.asarray(is_close & ~hides & ~has_moved)

    def measure_sensitivity(self, jitters: int = JITTERS) -> Array:
        """In float64, and on the side that is less sensitive. A jump is no sensitivity."""

        def moves(side: int, step: float) -> Array:
            runs = (self.each(jitter, step, draw, wide=True)[side] for draw in range(1, jitters + 1))
            gaps = [distance(moved, bases[side]) for moved in runs if moved is not None]
            return np.max([np.zeros(self.at.shape), *(np.where(np.isfinite(x), x, 0) for x in gaps)], axis=0)

        bases: list[Any] = self.each(repeat, wide=True)
        found = [np.full(self.at.shape, np.nan)]
        for side in (side for side in (0, 1) if bases[side] is not None):
            moved = moves(side, JITTER)
            if (steep := moved * VANISHES > JITTER * magnitude(bases[side])).any():
                moved = np.where(steep & (moves(side, JITTER * VANISHES) > GROSS * moved), 0, moved)
            found.append(np.where(np.isfinite(bases[side]), moved / JITTER, np.nan))
        return np.nan_to_num(np.fmin.reduce(found), posinf=0)

    @cached_property
    def predicted_noise(self) -> Array:
        """The noise between the sides in float64, scaled to this dtype: what their algorithms really lose."""
        runs = [self.wide, *(self.both(jitter, JITTER, draw, wide=True) for draw in range(JITTERS + 1))]
        gaps = [a - b for a, b in filter(None, runs)]
        if len(gaps) < 2:
            return np.zeros(self.at.shape)
        noise = np.max([np.nan_to_num(np.abs(gap - gaps[0]), posinf=0) for gap in gaps], axis=0)
        return noise * (dtypes.eps(self.coarsest) / EPS64)

    # Float64

    @cached_property
    def coarsest(self) -> str:
        """The least precise dtype among the result and the inputs."""
        return max([self.tolerance.dtype, *self.trial.input_dtypes], key=dtypes.eps)

    @cached_property
    def can_widen(self) -> bool:
        """Whether a run in float64 is another run than the one that is judged."""
        return dtypes.eps(self.coarsest) >= EPS32 or bool(self.trial.recorded)

    @cached_property
    def wide(self) -> Values | None:
        """Both sides' results in float64, if both can compute them."""
        return self.both(repeat, wide=True) if self.can_widen else self.values

    @cached_property
    def agree_in_float64(self) -> Array:
        """As well as float32 could, since a float64 kernel may hold a constant in float32."""
        if self.wide is None or not self.can_widen:
            return self.no_rows
        gap, sizes = distance(*self.wide), magnitude(*self.wide) + self.sensitivity
        sizes = np.maximum(sizes, self.tolerance.mixes * typical(sizes[self.everywhere]))
        rounding = ACCURATE * EPS32 * sizes + self.tolerance.quantum
        near = np.maximum(rounding, np.nan_to_num(self.gap, posinf=0) * VANISHES)
        return np.asarray((gap <= near * bool(self.tolerance.eps)) & (gap <= self.gap / MARGIN))

    # Interventions

    def both(self, intervention: Intervention, *args: Any, wide: bool = False) -> Values | None:
        a, b = self.each(intervention, *args, wide=wide)
        return None if a is None or b is None else (a, b)

    def each(self, intervention: Intervention, *args: Any, wide: bool = False) -> list[Array | None]:
        """The rows on each side after an intervention; None for a side that has no such result then.

        One run serves all pairs of the trial, and only their rows are kept.
        """
        if (key := (intervention, args, wide)) not in self._seen:
            pairs: list[ResultPair] = self.trial.memo["pairs"]
            change, runs = intervention(self.trial, *args), [Run(), Run()]
            if change is not None:
                runs = self.trial.rerun(**change, wide=wide, backward=any(x.key.is_gradient for x in pairs))
            for pair in pairs:
                pair._seen[key] = [pair.rows_of(run, wide) for run in runs]
        return self._seen[key]

    def rows_of(self, run: Run, wide: bool = False) -> Array | None:
        result = run.array(self.key)
        if result is None or result.shape != self.run_shape:
            return None
        if wide and dtypes.is_inexact(result.dtype) and not is_float64(result):
            return None
        return dtypes.widen(pick(result, self.run_at))


class SuspectPair(ResultPair):
    """A pair for the elements that exceed the tolerance, or for a sample of them with the worst ones."""

    def __init__(self, trial: Trial, key: Key, results: Values, positions: Array, excesses: Array) -> None:
        self.suspects, self.is_infinite = positions, np.isinf(excesses)
        if positions.size > SAMPLE:
            worst = np.argpartition(-excesses, _WORST)[:_WORST]
            positions = positions[np.union1d(worst, spread(positions.size, SAMPLE))]
        super().__init__(trial, key, results, positions)

    def extent(self, rows: Array) -> tuple[Array, int]:
        """The mask and the count of the elements that these rows stand for.

        The other suspects, finite or not, go with the rows if all examined ones of their kind do. If only
        some do, the count is an estimate and the mask holds the examined ones.
        """
        mask, estimated = np.zeros(self.shape, bool), 0.0
        mask.reshape(-1)[self.at[rows]] = True
        for is_infinite in (False, True) if self.suspects.size > SAMPLE else ():
            alike = self.suspects[self.is_infinite == is_infinite]
            belongs = rows[self.given & (np.isinf(self.gap) == is_infinite)]
            if belongs.all() and belongs.size:
                mask.reshape(-1)[alike] = True
            elif belongs.any():
                estimated += belongs.mean() * (alike.size - belongs.size)
        return mask, int(np.count_nonzero(mask) + np.ceil(estimated))


def narrow_down(trial: Trial, pairs: Sequence[ResultPair]) -> None:
    """Run the experiments of a large elementwise call on the examined elements alone, if that gives the same results."""
    arrays = [x for run in trial.runs for x in run.values.values() if isinstance(x, np.ndarray)]
    shapes = {x.shape for x in (*arrays, *trial.inputs.values())}
    if not (pairs and trial.facts.elementwise and len(shapes) == 1 and trial.is_large):
        return
    at = np.unique(np.concatenate([pair.at for pair in pairs]))
    small = trial.at(shapes.pop(), at)
    for side, again in enumerate(small.rerun()):
        for pair in pairs if side not in trial.recorded else ():
            now, was = again.array(pair.key), small.runs[side].array(pair.key)
            if now is None or was is None or not (is_identical(now, was) or is_near(now, was)):
                return  # the fault depends on the size, or on an element's position
    for pair in pairs:
        pair.run_on(small, at.shape, np.searchsorted(at, pair.at))

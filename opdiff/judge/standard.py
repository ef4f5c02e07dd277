"""What counts as agreement, and the quick pass that finds the elements which miss it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import coarser, differing_bits, distance, pick, rounding_limit, same_bits
from opdiff.dtypes import Array
from opdiff.judge.sizes import magnitude, smallest, spread, typical
from opdiff.judge.thresholds import EPS32, GROSS, VANISHES
from opdiff.judge.trial import Trial
from opdiff.keys import Key


@dataclass(frozen=True)
class Standard:
    """Without `rtol`, `atol` or `bitwise`, the judge tells rounding from faults."""

    rtol: float | None = None
    atol: float | None = None
    bitwise: bool = False
    audit: bool = False
    """Also examine the results that agree, and note the errors that both sides share."""
    diagnose: bool = True
    """Run the experiments that find a cause. Without them, differing values are `unexplained`."""

    @property
    def is_fixed(self) -> bool:
        return self.bitwise or self.rtol is not None or self.atol is not None

    def fails(self, a: Array, b: Array) -> Array:
        """Where the subject's values miss a fixed standard."""
        if self.bitwise:
            return np.asarray(~same_bits(a, b))
        return np.asarray(distance(a, b) > (self.atol or 0) + (self.rtol or 0) * magnitude(b))


@dataclass(frozen=True)
class Tolerance:
    """How far apart two correct results can be."""

    dtype: str
    """The coarsest precision that was involved: a gradient passes through the outputs' too."""
    terms: float
    """An estimate, from the shapes alone, of how many terms are added up for one element."""
    mixes: bool
    """Whether an element depends on many inputs, which makes it as noisy as its neighbours."""
    inputs: tuple[Array, ...] = ()
    """The floating ones."""
    at_most: float = np.inf
    """A lower limit than rounding's, for a result that is known to be off as a whole."""

    @classmethod
    def of(cls, trial: Trial, key: Key, a: Array, b: Array) -> Tolerance:
        outputs = [x for run in trial.runs for x in run.outputs.values()]
        involved = [coarser(a, b), *(dtypes.name_of(x.dtype) for x in outputs if key.is_gradient)]
        arrays, mixes = [*trial.inputs.values(), *outputs], not trial.facts.elementwise
        longest = max((n for x in arrays for n in x.shape), default=1) if mixes else 1
        shrinks = max((x.size for x in arrays), default=1) / max(a.size, 1)
        if key.is_gradient and mixes and shrinks > (channels := max([1, *a.shape])):
            shrinks *= a.size / channels  # a shared weight has a term for each place in its channel
        floats = tuple(x for x in trial.inputs.values() if dtypes.is_inexact(x.dtype))
        return cls(max(involved, key=dtypes.eps), max(longest, shrinks), mixes or shrinks > 1, floats)

    @property
    def eps(self) -> float:
        return dtypes.eps(self.dtype)

    @property
    def limit(self) -> float:
        return min(rounding_limit(self.eps, self.terms), self.at_most) if self.eps else 0.0

    @property
    def lead(self) -> float:
        """A side whose error is this share of the other's does far better: by three digits, or half of all."""
        return max(VANISHES, float(self.eps**0.5))

    @property
    def quantum(self) -> float:
        """The error allowed at zero. Hardware may flush subnormals, but not those of float16 and float8."""
        if not self.eps:
            return 0.0
        tiny = float(dtypes.finfo(self.dtype).tiny)
        return tiny if tiny < EPS32**2 else 2 * tiny * self.eps

    def allowed(self, sizes: Array, usual: Array | float = 0.0) -> Array:
        """The error that rounding explains, for elements of these sizes among others of the `usual` size."""
        return np.asarray(self.limit * self.eps * np.maximum(sizes, usual * self.mixes) + self.quantum)

    def hidden_by_neighbours(self, a: Array, b: Array, usual: float) -> Array:
        """Elements with no digit in common, which pass only because their neighbours are far larger.

        The noise of those neighbours is seldom so small, or leaves both values on one side of zero.
        """
        gap, sizes = distance(a, b), magnitude(a, b)
        unlike_noise = (gap < VANISHES * self.eps * usual) | ((a.real > 0) & (b.real > 0) & (gap > sizes))
        return np.asarray((gap > GROSS * sizes + self.quantum) & unlike_noise)

    def cancelled(self, a: Array, b: Array, terms: Array | float, count: int) -> Array:
        """Elements that have lost digits, so far below their terms that chance brings none of `count` there."""
        larger = np.maximum(magnitude(a), magnitude(b))
        is_lossy = distance(a, b) > self.allowed(larger)
        return np.asarray(is_lossy & (count * larger < VANISHES * terms))


def find_suspects(a: Array, b: Array, tolerance: Tolerance, standard: Standard) -> tuple[Array, Array]:
    """The flat positions that need a closer look, and by what factor each exceeds the tolerance."""
    everywhere = spread(a.size)
    usual = typical(magnitude(pick(a, everywhere), pick(b, everywhere))) if tolerance.mixes else 0.0
    positions, excesses = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
    for at, x, y in differing_bits(a, b):
        x, y = dtypes.widen(x), dtypes.widen(y)
        gap, sizes = distance(x, y), magnitude(x, y)
        allowed = tolerance.allowed(sizes, usual)
        found = standard.fails(x, y) if standard.is_fixed else gap > allowed
        if usual and not standard.is_fixed and (gap > VANISHES * sizes).any():
            found = found | tolerance.hidden_by_neighbours(x, y, usual)
            if tolerance.eps >= EPS32 and (lossy := tolerance.cancelled(x, y, usual, a.size)).any():
                found = found | (lossy & (gap > VANISHES * smallest(tolerance.inputs)))
        if found.any():
            positions.append(at[found])
            finite = np.minimum(gap[found] / allowed[found], np.finfo(np.float32).max)
            excesses.append(np.where(np.isinf(gap[found]), np.inf, finite).astype(np.float32))
    return np.concatenate(positions), np.concatenate(excesses)

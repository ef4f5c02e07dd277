"""One result on which the sides disagree, and the questions that every experiment asks about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge import noise
from opdiff.judge.compare import coarser, distance, same_bits
from opdiff.judge.trial import Arrays, Trial
from opdiff.sides.calls import Run

Pair = tuple[Array, Array]


@dataclass
class Dispute:
    trial: Trial
    where: str
    results: Pair
    """The subject's and the reference's, as they came."""
    sensitivity: Array | float = 0.0
    trusted: tuple[int, ...] = (1, 0)
    """The sides whose forward is fit to be differentiated numerically."""

    @classmethod
    def over(cls, trial: Trial, where: str) -> Dispute | None:
        """None unless both sides have the result, in one shape."""
        a, b = (run.array(where) for run in trial.runs)
        return None if a is None or b is None or a.shape != b.shape else cls(trial, where, (a, b))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    @property
    def input_name(self) -> str | None:
        """For a gradient, the input that it belongs to."""
        return self.where.removeprefix("grad:") if self.where.startswith("grad:") else None

    @cached_property
    def dtype(self) -> str:
        """The coarsest precision that was involved: a gradient passes through the outputs' too."""
        outputs = [x for run in self.trial.runs for x in run.outputs.values()] if self.input_name else []
        return max([coarser(*self.results), *(dtypes.name_of(x.dtype) for x in outputs)], key=dtypes.eps)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether this is a floating result that a run in float64 could improve."""
        involved = [dtypes.eps(self.dtype), *(dtypes.eps(x.dtype) for x in self.trial.inputs.values())]
        return dtypes.is_inexact(self.dtype) and max(involved) > 1e-10

    @cached_property
    def values(self) -> Pair:
        return dtypes.widen(self.results[0]), dtypes.widen(self.results[1])

    @cached_property
    def gap(self) -> Array:
        return distance(*self.values)

    @cached_property
    def limit(self) -> float:
        return noise.limit(self.trial, self.where, self.dtype)

    @cached_property
    def floor(self) -> Array:
        return self.floor_at(*self.values)

    def floor_at(self, *values: Array) -> Array:
        return noise.floor(self.trial, noise.magnitude(*values) + self.sensitivity, self.dtype)

    @cached_property
    def apart(self) -> Array:
        """Where the sides are further apart than rounding explains."""
        return np.asarray(self.gap > self.limit * self.floor)

    @cached_property
    def wide(self) -> Pair | None:
        """Both sides' results in float64, if both can compute them."""
        if not self.is_narrow:
            return self.values
        pair = self.pair(self.trial.wide)
        return pair if pair and all(noise.is_wide(x, self.shape) for x in pair) else None

    @cached_property
    def agree_when_wide(self) -> Array:
        if self.wide is None or not self.is_narrow:
            return np.zeros(self.shape, bool)
        gap = distance(*self.wide)
        return np.asarray((gap <= self.floor_at(*self.wide) * self.limit / 8) & (gap <= self.gap / 16))

    def pair(self, runs: list[Run]) -> Pair | None:
        """This result from two re-runs, widened, if both have it in the same shape."""
        a, b = (run.array(self.where) for run in runs)
        if a is None or b is None or not a.shape == b.shape == self.shape:
            return None
        return dtypes.widen(a), dtypes.widen(b)

    def again(self, changed: Arrays, upstream: Arrays | None = None, **options: Any) -> Pair | None:
        """This result on both sides, with some inputs changed."""
        return self.pair(self.trial.rerun(changed, upstream, backward=bool(self.input_name), **options))

    def agree(self, pair: Pair | None) -> Array:
        """Where the two results of an experiment are equal but for rounding, and far closer than before.

        Without the second condition, a fault just over the limit would seem cured by any change at all.
        """
        if pair is None:
            return np.zeros(self.shape, bool)
        sizes = noise.magnitude(*self.values)
        conditioning = np.clip(np.nan_to_num(self.sensitivity / sizes), 1, 8)
        before = np.nan_to_num(self.gap / noise.floor(self.trial, sizes, self.dtype), posinf=np.inf)
        floors = np.minimum(self.limit * conditioning, np.maximum(before / 8, 2))
        gap, sizes = distance(*pair), noise.magnitude(*pair)
        # A tiny element may be as wrong as ever, and only have got larger neighbours to hide among.
        persists = (gap > self.gap / 16) & (gap > sizes)
        return np.asarray(
            (gap <= floors * noise.floor(self.trial, sizes, self.dtype)) & ~(persists & self.apart)
        )

    def cured_by(self, changed: Arrays, upstream: Arrays | None = None) -> Array:
        """Where the sides agree, on a finite value, once inputs that the element depends on are changed."""
        trial = self.trial
        pairs = [(x, trial.floats[name]) for name, x in changed.items()]
        pairs += [(g, trial.upstream[where]) for where, g in (upstream or {}).items()]
        touched = np.zeros(self.shape, bool)
        for new, old in pairs:
            moved = ~same_bits(new, old)
            touched |= moved if trial.facts.elementwise and moved.shape == self.shape else moved.any()
        pair = self.again(changed, upstream) if touched.any() else None
        return self.agree(pair) & np.isfinite(pair[0]) & touched if pair else self.agree(None)

    def element(self, position: int) -> str:
        """How to refer to one element: `grad:x[2, 0]`."""
        return f"{self.where}{self.trial.locate(position, self.shape) or ''}"

    def worst(self, mask: Array, most: int) -> Array:
        """Flat positions within the mask: half are the worst, and the others are spread out."""
        at = np.flatnonzero(mask)
        if at.size > most:
            with np.errstate(all="ignore"):
                score = self.gap.reshape(-1)[at] / np.maximum(self.floor.reshape(-1)[at], 1e-300)
            spread = at[np.linspace(0, at.size - 1, most // 2, dtype=int)]
            at = np.union1d(at[np.argpartition(-score, most - most // 2 - 1)[: most - most // 2]], spread)
        return at

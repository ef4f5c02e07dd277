"""One difference, the samples that show it, and the test that a guess must pass on them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.errors import OutOfTime
from opdiff.judge.findings import SIDES, Difference
from opdiff.judge.sizes import largest, magnitude, spread, typical
from opdiff.judge.thresholds import EPS32, GROSS, MARGIN
from opdiff.judge.tolerance import Tolerance
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.sides.calls import Run
from opdiff.sides.worker.numeric import Loss
from opdiff.text.phrases import say

Vary = Callable[[Mapping[str, Any]], Callable[[Rerun], list[Run]]]
"""Given other values for some arguments, a `Trial.execute` for that call."""

MISFIT = (LookupError, TypeError, ValueError, ArithmeticError)
"""What a guess raises if it doesn't suit a call's shapes or dtypes, or if a run has no result."""

_ELEMENTS, _SECONDS = 10**8, 20  # for all runs and predictions of one search
_OUTLIERS = 0.02  # a few elements of a large result are always ill-conditioned


@dataclass(frozen=True)
class Guess:
    kind: str
    sentence: str
    predict: Callable[[Sample], Any] | None
    """The wrong side's values, masked where they aren't predicted. None if the guess has made its own test."""
    constant: float | None = None


@dataclass
class Sample:
    """A call and both sides' values, all widened."""

    fault: Fault
    inputs: Arrays
    upstream: Arrays
    changed: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that are not those of the original call."""
    is_near: bool = True
    """Whether the elements that differed at first may be expected to differ again."""

    def run(self, side: int, wide: bool) -> Run:
        trial, key = self.fault.trial, self.fault.key
        self.fault.spend()
        if self.changed and self.fault.vary:
            trial = replace(trial, execute=self.fault.vary(self.changed))
        return trial.rerun(self.inputs, self.upstream, backward=key.is_gradient, sides=(side,), wide=wide)[0]

    def but(self, inputs: Arrays | None = None, upstream: Arrays | None = None, **changed: Any) -> Sample:
        fed = upstream or self.upstream
        return Sample(self.fault, self.inputs | (inputs or {}), fed, {**self.changed, **changed})

    @cached_property
    def wrong_run(self) -> Run:
        return self.run(self.fault.side, self.fault.is_wide)

    @cached_property
    def right_run(self) -> Run:
        return self.run(1 - self.fault.side, self.fault.has_float64)

    @cached_property
    def wrong(self) -> Array:
        return self.fault.values(self.wrong_run)

    @cached_property
    def right(self) -> Array:
        return self._slopes() if self.fault.is_random else self.fault.values(self.right_run)

    def _slopes(self) -> Array:
        """The other side draws other numbers, so a random call's true gradient comes from its own forward."""
        name, slopes = self.fault.key.input, np.full(self.wrong.shape, np.nan)

        def forward(x: Array) -> list[Array]:
            run = self.but({name: x}).wrong_run
            return [run.outputs[where] for where in run.outputs if where in self.upstream]

        loss = Loss(forward, self.inputs[name], list(self.upstream.values()), is_elementwise=False)
        slopes.flat[spread(slopes.size, 4)] = loss.gradient(spread(slopes.size, 4)).value
        return slopes

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return {**self.fault.trial.arguments(self.inputs), **self.changed}

    @cached_property
    def floats(self) -> Arrays:
        return {name: x for name, x in self.inputs.items() if dtypes.is_inexact(x.dtype) and x.size}

    @cached_property
    def gap(self) -> Array:
        is_alike = self.wrong.shape == self.right.shape
        return distance(self.wrong, self.right) if is_alike else np.full(self.wrong.shape, np.inf)

    @cached_property
    def allowed(self) -> Array:
        """The error that rounding explains in the wrong side's values."""
        fault, sizes = self.fault, magnitude(self.wrong)
        usual = typical(sizes) if fault.tolerance.mixes or not self.is_near else 0
        floor = 0 if self.is_near else min(1, largest(self.floats.values()))
        allowed = fault.precision * np.maximum(sizes, max(usual, floor))
        return np.asarray(allowed + (0 if fault.is_wide else fault.tolerance.quantum))

    @cached_property
    def differs(self) -> Array:
        differs = (self.gap > 2 * self.allowed) & self.known
        if self.is_near and self.gap.shape == self.fault.mask.shape:
            differs |= self.fault.mask & self.known & (self.gap > GROSS * magnitude(self.wrong, self.right))
        return np.asarray(differs)

    @cached_property
    def known(self) -> Array:
        """The elements that a guess must give: not those of another difference, or outside the domain."""
        fault = self.fault
        if not self.wrong.shape == self.right.shape == fault.mask.shape:
            return np.ones(self.wrong.shape, bool)
        has_left = np.isnan(self.right) & (
            fault.is_random or not np.isnan(fault.first.right[fault.mask]).any()
        )
        return np.asarray(~has_left & ~(fault.foreign & self.is_near))

    def bears_out(self, guess: Guess) -> bool:
        """The prediction must be within rounding of the wrong side, and far closer to it than the right side is."""
        assert guess.predict
        self.fault.spend()
        predicted = guess.predict(self)
        values = np.ma.getdata(predicted)
        if values.shape != self.wrong.shape:
            return False
        if self.fault.tolerance.eps and not self.fault.is_wide:
            values = dtypes.cast(values, self.fault.dtype)
        error, given = distance(values, self.wrong), ~np.ma.getmaskarray(predicted)
        misses = error > self.allowed + self.fault.precision * np.nan_to_num(self.gap, posinf=0)
        shares = np.nan_to_num(error / self.gap, nan=1).clip(max=1)[self.differs & given]
        if shares.size and (shares.mean() > 1 / 4 or misses[self.differs & given].mean() > _OUTLIERS):
            return False
        misses &= self.known & given
        return bool(misses.sum() <= _OUTLIERS * self.differs.sum())


class Fault:
    """A difference, with one side taken as the wrong one. Raises one of `MISFIT` if it has no values."""

    def __init__(self, trial: Trial, difference: Difference, side: int, foreign: Any, vary: Vary | None):
        """`foreign` marks the elements of the result's other differences."""
        self.trial, self.key, self.side, self.vary, self.foreign = (
            trial,
            difference.where,
            side,
            vary,
            foreign,
        )
        own, other = (self.values(trial.runs[i], widen=False) for i in (side, 1 - side))
        self.dtype, self.tolerance = own.dtype, Tolerance.of(trial, self.key, own, other)
        self.mask = np.ones(own.shape, bool) if difference.mask is None else np.asarray(difference.mask)
        self.is_live, self.is_random = side not in trial.recorded, trial.holds(trial.facts.random)
        self.words = {"side": trial.names[side], "other": trial.names[1 - side]}
        is_true = difference.right == SIDES[1 - side]
        self.words["right"] = (
            say("the true result") if is_true else say("the result of {other}", **self.words)
        )
        self._cost = max(x.size for x in (own, *trial.inputs.values()))
        self._left, self._deadline = _ELEMENTS, time.monotonic() + _SECONDS
        self.first = first = Sample(
            self, {k: dtypes.widen(x) for k, x in trial.inputs.items()}, trial.upstream
        )

        self.has_float64 = 1 - side not in trial.recorded
        self.has_float64 = self.has_float64 and first.right_run.array(self.key) is not None
        self.is_wide = self.is_live and self.has_float64
        if not self.has_float64:
            first.right_run = trial.runs[1 - side]
        self.is_wide = self.is_wide and (self.is_random or self._recurs(first.wrong_run.array(self.key), own))
        if not self.is_wide:
            first.wrong_run = trial.runs[side]
        self.mask = self.mask & (first.gap > 0) & ~(self.is_random and np.isnan(first.right))
        first.differs = self.mask

    def _recurs(self, wide: Array | None, own: Array) -> bool:
        """Whether the side has the same fault in float64, where guesses are far easier to tell apart."""
        if wide is None or wide.shape != own.shape or not self.tolerance.eps:
            return False
        right = self.first.right
        gap = distance(own, right) if right.shape == own.shape else magnitude(own)
        return bool(np.mean((distance(wide, own) < gap / 2)[self.mask]) > 3 / 4)

    @cached_property
    def precision(self) -> float:
        """The relative error of a right guess. A float64 kernel may hold a constant in float32."""
        rounding = self.tolerance.limit * self.tolerance.eps
        if not self.is_wide:
            return rounding
        relative = np.median((self.first.gap / magnitude(self.first.wrong))[self.mask])
        return float(np.clip(relative / MARGIN**2, 2.0**-44, 2 * MARGIN * EPS32))

    @cached_property
    def witness(self) -> tuple[Any, ...]:
        """The element to which constants are fitted. The others then test them."""
        clarity = np.nan_to_num(self.first.gap / (self.first.allowed + 1e-300), posinf=0)
        return np.unravel_index(np.argmax(np.where(self.mask, clarity, -1)), self.mask.shape)

    def values(self, run: Run, widen: bool = True) -> Array:
        if (array := run.array(self.key)) is None or not array.size:
            raise LookupError(self.key)
        return dtypes.widen(array) if widen else array

    def spend(self) -> None:
        self._left -= self._cost
        if self._left < 0 or time.monotonic() > self._deadline:
            raise OutOfTime("the search for a mechanism has used up its budget")

    def sample(self, inputs: Arrays, upstream: Arrays, is_near: bool = True, **changed: Any) -> Sample | None:
        """None if a side has no result for it. The reference goes first, since it is less likely to crash."""
        if not self.is_wide:
            fed = self.trial.fed()
            inputs = {k: dtypes.widen(dtypes.cast(x, self.trial.inputs[k].dtype)) for k, x in inputs.items()}
            upstream = {k: dtypes.widen(dtypes.cast(g, fed[k].dtype)) for k, g in upstream.items()}
        new = Sample(self, self.first.inputs | inputs, upstream, changed, is_near)
        try:
            for values in ("wrong", "right") if self.side else ("right", "wrong"):
                getattr(new, values)
        except MISFIT:
            return None
        return new

    @cached_property
    def samples(self) -> list[Sample]:
        """The call with new values: close to the first ones, at other scales, and ordinary."""
        rng, first = np.random.default_rng(0), self.first

        def drawn(x: Array, low: float, high: float) -> Array:
            turn = np.exp(1j * rng.uniform(0, 6, x.shape)) if np.iscomplexobj(x) else 1
            return np.asarray(rng.uniform(low, high, x.shape) * turn)

        def shaken(x: Array, phase: int) -> Array:
            """Equal values stay equal, and so do ties and symmetry."""
            return np.asarray(x * (1 + np.nan_to_num(np.sin(999 * np.log(np.abs(x)) + phase)) / 4))

        top = largest(first.floats.values()) or 1
        near: list[Any] = [lambda x, k=k: shaken(x, k) for k in (1, 2, 3)]
        scales = {3, 0.77, -1, 1 / 32, 32, *(top ** (-k / 4) for k in (1, 2, 3) if abs(np.log2(top)) > 5)}
        near += [lambda x, k=k: x * k for k in [*sorted(scales), *(1, 1) * self.key.is_gradient]]
        ranges = (0.1, 0.9), (-0.9, -0.1), (-3, 3), (1, 9), (-1e-3, 1e-3)
        far = [lambda x, ends=ends: drawn(x, *ends) for ends in ranges]
        found = []
        for change in (near + far) * self.is_live:
            inputs = {name: np.asarray(change(x)) for name, x in first.floats.items()}
            fed = {
                k: g * drawn(g, 0.5, 2) if change in near else drawn(g, -2, 2)
                for k, g in first.upstream.items()
            }
            if self.key.is_gradient or any(distance(x, first.inputs[k]).any() for k, x in inputs.items()):
                found.append(self.sample(inputs, fed, change in near))
        return [sample for sample in found if sample]

    def confirms(self, guess: Guess, also: Iterable[Sample] = ()) -> bool:
        """It must hold everywhere, and where the fault shows anew: on two samples, or in a dump on more elements."""
        if guess.predict is None:
            return True
        try:
            if not self.first.bears_out(guess) or not all(x.bears_out(guess) for x in [*self.samples, *also]):
                return False
        except MISFIT:
            return False
        return (
            sum(x.differs.any() for x in self.samples) >= 2 if self.is_live else self.mask.sum() >= MARGIN / 2
        )


Family = Callable[[Fault], Iterator[Guess]]

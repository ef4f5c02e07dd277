"""One difference, the samples that show it, and the test that a guess must pass on them."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, permutations
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.errors import OutOfTime
from opdiff.judge.findings import SIDES, Difference
from opdiff.judge.sizes import aligned, largest, magnitude, spread, typical
from opdiff.judge.standard import Tolerance
from opdiff.judge.thresholds import EPS32, GROSS, MARGIN
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.mechanisms.wording import SENTENCES
from opdiff.sides.calls import Run
from opdiff.sides.worker.numeric import Loss
from opdiff.text.phrases import say

Vary = Callable[[Mapping[str, Any]], Callable[[Rerun], list[Run]]]
"""Given other values for some arguments, a `Trial.execute` for that call."""
Predict = Callable[["Sample"], Any]
"""Gives the wrong side's values, masked where it has no opinion."""
MISFIT = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, NameError)
"""What a guess raises if it doesn't suit a call's shapes or dtypes, or if a run has no result."""

_ELEMENTS, _SECONDS = 5 * 10**7, 20  # for all runs and predictions of one search
_OUTLIERS = 0.02  # a few elements of a large result are always ill-conditioned


class Guess(NamedTuple):
    kind: str
    sentence: str
    predict: Predict | None
    """None if the guess has passed an experiment of its own."""
    constant: float | None


@dataclass
class Sample:
    """A call and both sides' values, all widened. A side runs when its values are first needed."""

    fault: Fault
    inputs: Arrays
    upstream: Arrays
    changed: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that are not those of the original call."""
    is_near: bool = True
    """Whether the elements that differed at first may be expected to differ again."""

    def but(self, inputs: Arrays, upstream: Arrays | None = None, changed: Any = None) -> Sample:
        return Sample(self.fault, self.inputs | inputs, self.upstream | (upstream or {}), changed or {})

    def _run(self, side: int, wide: bool) -> Run:
        trial, vary, backward = self.fault.trial, self.fault.vary, self.fault.key.is_gradient
        self.fault.spend()
        trial = replace(trial, execute=vary(self.changed)) if self.changed and vary else trial
        return trial.rerun(self.inputs, self.upstream, backward=backward, sides=(side,), wide=wide)[0]

    @cached_property
    def wrong_run(self) -> Run:
        return self._run(self.fault.side, self.fault.is_wide)

    @cached_property
    def right_run(self) -> Run:
        return self._run(1 - self.fault.side, self.fault.has_float64)

    @cached_property
    def wrong(self) -> Array:
        return dtypes.widen(self.fault.values(self.wrong_run))

    @cached_property
    def right(self) -> Array:
        if not self.fault.is_random:
            return dtypes.widen(self.fault.values(self.right_run))
        # The other side draws other numbers, so the true gradient comes from this side's own forward.
        name, slopes = self.fault.key.input, np.full(self.wrong.shape, np.nan)

        def forward(x: Array) -> list[Array]:
            outputs = self.but({name: x}, {}, self.changed).wrong_run.outputs
            return [y for where, y in outputs.items() if where in self.upstream]

        loss = Loss(forward, self.inputs[name], list(self.upstream.values()), is_elementwise=False)
        slopes.flat[spread(slopes.size, 2)] = loss.gradient(spread(slopes.size, 2)).value
        return slopes

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return {**self.fault.trial.arguments(self.inputs), **self.changed}

    @cached_property
    def floats(self) -> Arrays:
        return {name: x for name, x in self.inputs.items() if dtypes.is_inexact(x.dtype) and x.size}

    @property
    def numbers(self) -> dict[str, float]:
        return {name: x for name, x in self.arguments.items() if type(x) in (int, float)}

    @cached_property
    def aligned(self) -> Arrays:
        """The inputs, and for a gradient the output and its upstream `g`, as the result's elements see them."""
        shape, found, own = self.wrong.shape, {}, {}
        if self.fault.key.is_gradient and "out" in self.upstream:
            own = {"out": np.asarray(self.right_run.array("out")), "g": self.upstream["out"]}
        for name, x in (self.inputs | own).items():
            leading = x.reshape(x.shape + (1,) * (len(shape) - x.ndim))  # as ids select rows
            fits = (aligned(y, shape) for y in ((x, leading) if name in self.floats else (leading, x)))
            found[name] = next((y for y in fits if y is not None), None)
        return {name: x for name, x in found.items() if x is not None}

    @cached_property
    def derived(self) -> Arrays:
        """The aligned arrays, and what kernels commonly divide by or compare."""
        arrays = self.aligned
        found = ({"out": self.right} if "out" in arrays or not self.fault.key.is_gradient else {}) | arrays
        floats = [name for name in arrays if name in self.floats][:3]
        found |= {f"{a} - {b}": arrays[a] - arrays[b] for a, b in permutations(floats, 2)}
        found |= {f"hypot({a}, {b})": np.hypot(abs(arrays[a]), abs(arrays[b])) for a, b in pairwise(floats)}
        found |= {say("the divisor of g"): abs(arrays["g"] / self.right)} if "g" in arrays else {}
        for name, x in ((name, arrays[name]) for name in floats):
            found |= {f"1 - {name}": 1 - x, f"{name} * (1 - {name})": x * (1 - x)}
            for axis in [*reversed(range(x.ndim)), None]:
                squares = (abs(x) ** 2).sum(axis, keepdims=True)
                found[f"norm({name}, axis={axis})"] = np.sqrt(squares)
                found[f"rms({name}, axis={axis})"] = np.sqrt(squares * squares.size / x.size)
                found[f"std({name}, axis={axis})"] = x.std(axis, keepdims=True)
                found[f"std({name}, axis={axis}, ddof=1)"] = x.std(axis, ddof=1, keepdims=True)
                found[f"sum({name}, axis={axis})"] = x.sum(axis, keepdims=True)
        return found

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
        quantum = 0 if fault.is_wide else fault.tolerance.quantum
        return np.asarray(fault.precision * np.maximum(sizes, max(usual, floor)) + quantum)

    @cached_property
    def known(self) -> Array:
        """The elements that a guess must give: not those of another difference, or outside the domain."""
        fault, right = self.fault, self.right if self.right.shape == self.wrong.shape else self.gap
        has_left = np.isnan(right) & (fault.is_random or not np.isnan(fault.first.right).any())
        return np.asarray(~has_left & ~(fault.foreign if self.is_near else np.False_))

    @cached_property
    def differs(self) -> Array:
        is_expected = self.fault.mask if self.is_near else False
        is_gross = is_expected & (self.gap > GROSS * magnitude(self.wrong))
        return np.asarray(((self.gap > 2 * self.allowed) | is_gross) & self.known)

    def bears_out(self, predict: Predict) -> bool:
        """A prediction must be within rounding of the wrong side, and far closer to it than the right side is."""
        fault, predicted = self.fault, predict(self)
        fault.spend()
        values, given = np.ma.getdata(predicted), self.known & ~np.ma.getmaskarray(predicted)
        if values.shape != self.wrong.shape:
            return False
        is_rounded = fault.tolerance.eps and not fault.is_wide
        error = distance(dtypes.cast(values, fault.dtype) if is_rounded else values, self.wrong)
        misses = given & (error > self.allowed + fault.precision * np.nan_to_num(self.gap, posinf=0))
        shares = np.fmin(error / self.gap, 1)[self.differs & given]
        return bool(shares.sum() <= shares.size / 4 and misses.sum() <= _OUTLIERS * shares.size)


class Fault:
    """A difference, with one side taken as the wrong one. Raises one of `MISFIT` if it has no values."""

    def __init__(
        self, trial: Trial, found: Difference, side: int, foreign: Any, vary: Vary | None, may_widen: bool
    ) -> None:
        """`foreign` marks the elements of the result's other differences."""
        self.trial, self.key, self.side, self.foreign = trial, found.where, side, foreign
        own, other = self.values(trial.runs[side]), self.values(trial.runs[1 - side])
        self.dtype, self.tolerance = own.dtype, Tolerance.of(trial, self.key, own, other)
        self.mask = np.ones(own.shape, bool) if found.mask is None else np.asarray(found.mask)
        self.is_live, self.is_random = side not in trial.recorded, trial.holds(trial.facts.random)
        self.is_finite = all(np.isfinite(x).all() for x in trial.floats.values())
        self.is_blamed, self.vary = found.right == SIDES[1 - side], vary
        theirs = say("the result of {other}", other=trial.names[1 - side])
        self.right_name = say("the true result") if self.is_blamed else theirs
        self._cost = max(x.size for x in (own, *trial.inputs.values()))
        self._left, self._deadline = _ELEMENTS, time.monotonic() + _SECONDS
        self.spend(64 if self.is_live else 4)  # give up at once if not even one guess could be tested

        self.first = first = Sample(self, trial.inputs | trial.floats, trial.upstream)
        self.has_float64 = 1 - side not in trial.recorded  # until the run has shown otherwise
        if not self.has_float64 or first.right_run.array(self.key) is None:
            self.has_float64, first.right_run = False, trial.runs[1 - side]
        self.is_wide = may_widen and self.is_live and self.has_float64
        if not (self.is_wide and (self.is_random or self._recurs_in_float64(own))):
            self.is_wide, first.wrong_run = False, trial.runs[side]
        self.mask = first.differs = np.asarray(self.mask & (first.gap > 0) & first.known)

    def _recurs_in_float64(self, own: Array) -> bool:
        """There, guesses are far easier to tell apart."""
        wide, right = self.first.wrong_run.array(self.key), self.first.right
        if wide is None or not wide.shape == own.shape == right.shape or not self.tolerance.eps:
            return False
        return bool(np.mean((distance(wide, own) < distance(own, right) / 2)[self.mask]) > 3 / 4)

    @cached_property
    def precision(self) -> float:
        """The relative error of a right guess. A float64 kernel may hold a constant in float32."""
        relative = np.median((self.first.gap / magnitude(self.first.wrong))[self.mask])
        wide = float(np.clip(relative / MARGIN**2, 2.0**-44, 2 * MARGIN * EPS32))
        return wide if self.is_wide else self.tolerance.limit * self.tolerance.eps

    @cached_property
    def witness(self) -> tuple[Any, ...]:
        """The element to which constants are fitted. The others then test them."""
        clarity = np.nan_to_num(self.first.gap / (self.first.allowed + 1e-300), posinf=0)
        return np.unravel_index(np.argmax(np.where(self.mask, clarity, -1)), self.mask.shape)

    def values(self, run: Run) -> Array:
        if (array := run.array(self.key)) is None or not array.size:
            raise LookupError(self.key)
        return array

    def spend(self, passes: int = 1) -> None:
        self._left -= passes * self._cost
        if self._left < 0 or time.monotonic() > self._deadline:
            raise OutOfTime("the search for a mechanism has used up its budget")

    def guess(self, key: str, predict: Predict | None, c: Any = None, kind: str = "", **words: Any) -> Guess:
        """`key` is one of `SENTENCES`, and `c` the constant."""
        side, other = self.trial.names[self.side], self.trial.names[1 - self.side]
        sentence = say(SENTENCES[key], side=side, other=other, right=self.right_name, c=text(c or 0), **words)
        return Guess(kind or key.partition(":")[0], sentence, predict, c and float(c))

    def sample(self, inputs: Arrays, fed: Arrays, is_near: bool = True, changed: Any = None) -> list[Sample]:
        """Empty if a side has no result for it. The reference goes first, since it is less likely to crash."""
        if not self.is_wide:
            inputs = {k: dtypes.widen(dtypes.cast(x, self.trial.inputs[k].dtype)) for k, x in inputs.items()}
            fed = {k: dtypes.widen(dtypes.cast(fed[k], g.dtype)) for k, g in self.trial.fed().items()}
        inputs = self.first.inputs | {name: np.asarray(x) for name, x in inputs.items()}
        new = Sample(self, inputs, fed, changed or {}, is_near)
        with suppress(*MISFIT):
            return [new] if (new.wrong if self.side else new.right).size and new.gap.size else []
        return []

    @cached_property
    def samples(self) -> list[Sample]:
        """The call with new values: close to the first ones, at other scales, and ordinary."""
        rng, first = np.random.default_rng(0), self.first

        def drawn(x: Array, low: float, high: float) -> Array:
            turn = np.exp(1j * rng.uniform(0, 6, x.shape)) if np.iscomplexobj(x) else 1
            return np.asarray(rng.uniform(low, high, x.shape) * turn)

        floats, top = list(first.floats.items()), 0.9 * largest(first.floats.values()) or 1
        scales = [3, 0.77, -1, 1 / 32, -32, *(top ** (-k / 4) for k in (1, 2, 3) if abs(np.log2(top)) > 5)]
        shakes = {k: np.nan_to_num(np.sin(999 * np.log(np.abs(x)))) / 4 for k, x in floats}  # they keep ties
        near = [{k: x * (1 + way * shakes[k]) for k, x in floats} for way in (1, -1)]
        near += [{k: x * scale for k, x in floats} for scale in scales] + [{}, {}]
        far = [{k: drawn(x, 0.1, 0.9)} for k, x in floats[:3] if len(floats) > 1]
        for ends in (0.1, 0.9), (-0.9, -0.1), (-3, 3), (1, 9), (-1e-3, 1e-3):
            far.append({k: drawn(x, *ends) for k, x in floats})
        found = []
        for i, inputs in enumerate((near + far) * self.is_live):
            is_near = i < len(near) and not self.is_random
            fed = {k: g * drawn(g, 0.5, 2) if is_near else drawn(g, -2, 2) for k, g in first.upstream.items()}
            if self.key.is_gradient or any(distance(x, first.inputs[k]).any() for k, x in inputs.items()):
                found += self.sample(inputs, fed, is_near)
        return found

    def confirms(self, guess: Guess) -> bool:
        """It must hold everywhere, and the fault must show anew: on two samples, or in a dump's other elements."""
        with suppress(*MISFIT):
            if not (predict := guess.predict):
                return True
            if self.first.bears_out(predict) and all(x.bears_out(predict) for x in self.samples):
                shown = sum(x.differs.any() for x in self.samples) if self.is_live else self.mask.sum() // 2
                return bool(shown >= 2)
        return False


def roundings(number: float, most: int = 3) -> list[float]:
    """What a programmer may have typed for a measured constant, the likeliest first."""
    typed = [float(f"{number:.{digits}g}") for digits in range(1, most + 1)]
    typed.insert(1, float(np.sign(number) * 2 ** np.round(np.log2(abs(number)))))
    return [x for x in dict.fromkeys(typed) if abs(x - number) < abs(number) / 10]


def text(number: float) -> str:
    return f"{number + 0:.7g}".replace("nan", "NaN")

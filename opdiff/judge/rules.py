"""Say in one sentence what differs, and where: by a condition on the inputs or the position, if it survives new inputs."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance, pick, same_bits
from opdiff.dtypes import Array, number_text
from opdiff.judge import interventions as do
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import aligned, magnitude
from opdiff.judge.thresholds import MOST, VANISHES
from opdiff.judge.trial import Arrays, Trial
from opdiff.text.phrases import say

_GRID, _ROUNDS = 64, 3


class Rule(NamedTuple):
    text: str
    is_exact: bool = True
    """False if it also holds at some elements that agree."""


class RuleFinder:
    def __init__(self, trial: Trial, pair: ResultPair, mask: Array) -> None:
        """`trial` is the whole one, and `mask` has the shape of its result."""
        self.trial, self.pair, self.mask, self.first = trial, pair, mask, int(np.argmax(mask))
        self.inputs = {k: view for k, x in trial.inputs.items() if (view := self._beside(k, x)) is not None}
        is_aligned = all(g.shape == pair.run_shape for g in pair.trial.upstream.values())
        self.is_pointwise = trial.facts.elementwise and is_aligned and len(self.inputs) == len(trial.inputs)

    def find(self) -> Rule | None:
        if self.mask.all():
            return None
        candidates = (self._non_finite(), self._ties(), self._halves(), self._points(), self._ranges())
        text = next(itertools.chain(*candidates), None)
        return Rule(text) if text else self._position()

    def _beside(self, name: str, x: Array) -> Array | None:
        """The input, if it has one element for each element, or for each row, of the result."""
        shape = self.mask.shape
        if self.trial.facts.elementwise:
            return aligned(x, shape)
        if dtypes.is_inexact(x.dtype):
            return x if x.shape == shape and self.pair.key.input in ("", name) else None
        is_prefix = x.ndim and x.shape == shape[: x.ndim]
        return aligned(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape) if is_prefix else None

    # Testing a rule on new inputs

    def _differs(self, changed: Arrays, upstream: Arrays | None = None) -> Array | None:
        """Where the sides then differ in the way that they do now."""
        pair, is_stand_in = self.pair, bool(self.trial.recorded)
        a, b = (run.array(pair.key) for run in self.trial.rerun(changed, upstream, wide=is_stand_in))
        if a is None or b is None or a.shape != b.shape:
            return None
        gap = distance(a, b)
        if np.isinf(distance(*(np.asarray(result.flat[self.first]) for result in pair.results))):
            return np.isinf(gap)
        return np.asarray(gap > pair.tolerance.allowed(magnitude(a, b)))

    def _differs_along(self, position: int, varied: Arrays) -> Array | None:
        """Run one element's call again with many values of some inputs."""
        shape = next(iter(varied.values())).shape
        point = {name: np.full(shape, x.flat[position]) for name, x in self.inputs.items()}
        upstream = {where: np.full(shape, g.flat[position]) for where, g in self.trial.fed().items()}
        differs = self._differs(point | varied, upstream)
        return differs if differs is not None and differs.shape == shape else None

    def _value_reproduces(self, name: str) -> bool:
        """The value that the rule names must cause the difference at any position."""
        value = self.inputs[name].flat[self.first]
        return self._reproduces({name: np.full(self._everywhere[name].shape, value)})

    def _reproduces(self, changed: Arrays) -> bool:
        if self.is_pointwise:
            differs = self._differs_along(self.first, self._everywhere | changed)
        else:
            differs = self._differs(changed)
        return differs is not None and bool(differs.size and differs.mean() >= MOST)

    @cached_property
    def _everywhere(self) -> Arrays:
        """The inputs, or an elementwise operator's at a sample of the elements."""
        if not self.is_pointwise:
            return self.trial.inputs
        return {name: pick(x, self.pair.at[self.pair.everywhere]) for name, x in self.inputs.items()}

    def _steps_off(self, name: str, value: float, steps: list[int]) -> Array:
        """Values so many small steps from this one, which the input's dtype tells from it."""
        dtype = self.inputs[name].dtype
        if not dtypes.is_inexact(dtype):
            return np.add(value, np.array(steps).astype(dtype))
        return value + np.array(steps) * max(VANISHES, dtypes.eps(dtype.name)) * (abs(value) or 1)

    # Candidates, each of which holds at just the differing elements

    def _fits(self, name: str, holds: Array) -> bool:
        return np.array_equal(holds, self.mask) and self._value_reproduces(name)

    def _non_finite(self) -> Iterator[str]:
        for name, x in self.inputs.items():
            value = x.flat[self.first]
            if np.isnan(value) and self._fits(name, np.isnan(x)):
                yield say("{name} is NaN", name=name)
            elif np.isinf(value) and self._fits(name, x == value):
                yield f"{name} = {number_text(value)}"
            elif np.isinf(value) and self._fits(name, np.isinf(x)):
                yield say("{name} is infinite", name=name)

    def _ties(self) -> Iterator[str]:
        """Either input must cause the difference when it takes the other's values."""
        for (a, x), (b, y) in itertools.combinations(self.inputs.items(), 2):
            is_one_kind = dtypes.is_inexact(x.dtype) == dtypes.is_inexact(y.dtype)
            if not is_one_kind or x.flat[self.first] != y.flat[self.first]:
                continue
            x_all, y_all = self._everywhere[a], self._everywhere[b]
            fits = x_all.shape == y_all.shape and np.array_equal(x == y, self.mask)
            if fits and self._reproduces({a: y_all}) and self._reproduces({b: x_all}):
                yield f"{a} = {b}"

    def _halves(self) -> Iterator[str]:
        for name in self.trial.floats if self.is_pointwise else ():
            x = dtypes.widen(self.inputs[name])
            if np.iscomplexobj(x) or (value := x.flat[self.first]) % 1 != 0.5:
                continue
            others = value + np.array([-0.125, 0.125, 1, 2]) * np.sign(value)
            differs = self._differs_along(self.first, {name: others})
            if differs is None or differs[:2].any() or not differs[3]:
                continue
            if differs[2] and self._fits(name, x % 1 == 0.5):
                yield say("{name} is halfway between two integers", name=name)
            elif not differs[2] and self._fits(name, abs(x) % 2 == abs(value) % 2):
                yield f"|{name}| mod 2 = {abs(value) % 2}"

    def _points(self) -> Iterator[str]:
        """One value, beside which the sides agree. Where elements mix, only 0 or an index can be one."""
        for name, x in self.inputs.items():
            value = x.flat[self.first]
            if not (self.is_pointwise or value == 0 or not dtypes.is_inexact(x.dtype)):
                continue
            if np.array_equal(x == value, self.mask):
                text = f"{name} = {number_text(value) if value else 0}"
            elif x.dtype.kind == "f" and np.array_equal(abs(x) == abs(value), self.mask):
                text = f"|{name}| = {number_text(abs(value))}"
            else:
                continue
            if self._is_isolated(name) and self._value_reproduces(name):
                yield text

    def _is_isolated(self, name: str) -> bool:
        if not self.is_pointwise or self.inputs[name].dtype == bool:
            return True
        beside = self._steps_off(name, self.inputs[name].flat[self.first], [-2, -1, 1, 2])
        differs = self._differs_along(self.first, {name: beside})
        return differs is not None and not differs.any()

    def _ranges(self) -> Iterator[str]:
        for name in self.trial.floats if self.is_pointwise else ():
            if (found := self._range(name)) and self._value_reproduces(name):
                yield found

    def _range(self, name: str) -> str | None:
        """`x < a`, `x > b`, both, or a bound on |x|, with each bound found by re-running in between."""
        x, mask = self.inputs[name], self.mask
        if np.iscomplexobj(x) or np.isnan(x[mask]).any():
            return None
        options = []
        for label, key in ((name, x), (f"|{name}|", abs(x))):
            if not (others := key[~mask & ~np.isnan(key)]).size:
                return None
            low, high = others.min(), others.max()
            if not np.array_equal((key < low) | (key > high), mask):
                continue
            terms = []
            for signs, edge, beyond in (("<≤", low, key < low), (">≥", high, key > high)):
                if beyond.any():
                    nearest = key[beyond].max() if "<" in signs else key[beyond].min()
                    bound = self._bound(name, int(np.argmax(key == nearest)), float(nearest), float(edge))
                    terms.append(bound and f"{label} {signs[float(bound) == float(nearest)]} {bound}")
            options += [terms] if all(terms) else []
        if not options:
            return None
        # A bound such as 5.4e-20 is one on the magnitude, even if no input happens to be negative.
        is_about_size = "e" in str(options[-1][0]).rpartition(" ")[2]
        terms = min(reversed(options) if is_about_size else options, key=len)
        return terms[0] if len(terms) == 1 else say("{a} or {b}", a=terms[0], b=terms[1])

    def _bound(self, name: str, position: int, inside: float, outside: float) -> str | None:
        """The roundest number at which the sides start to agree, going from `inside` to `outside`."""
        if not np.isfinite([inside, outside]).all():
            return None
        sign = -1 if inside and float(self.inputs[name].flat[position]) == -inside else 1
        further = self._steps_off(name, inside, [1 if inside > outside else -1])
        if (differs := self._differs_along(position, {name: sign * further})) is None or not differs.all():
            return None  # a point, and no range
        near, far = inside, outside
        for _ in range(_ROUNDS):
            grid = (np.geomspace if np.sign(near) * np.sign(far) > 0 else np.linspace)(near, far, _GRID)
            differs = self._differs_along(position, {name: sign * grid})
            if differs is None or not differs[0] or differs.all():
                if (near, far) == (inside, outside):
                    return None  # this input isn't what decides
                break
            first = int(np.argmin(differs))
            near, far = float(grid[first - 1]), float(grid[first])
        if near * np.sign(far) <= 0:
            return "0"
        candidates = (f"{float(f'{(near + far) / 2:.{digits}g}'):.9g}" for digits in (2, 3, 4, 6, 9))
        low, high = sorted([inside, outside])
        return next((text for text in candidates if low <= float(text) <= high), None)

    def _position(self) -> Rule | None:
        """The differences start or end at some index, and stay there when the values move or are drawn anew."""
        mask = self.mask
        for axis, length in enumerate(mask.shape):
            others = tuple(set(range(mask.ndim)) - {axis})
            at = np.flatnonzero(mask.any(others))
            if at.size == length or at[-1] - at[0] + 1 != at.size or (at[0] and at[-1] < length - 1):
                continue
            rolls = {name: np.flatnonzero(np.equal(x.shape, length)) for name, x in self.trial.inputs.items()}
            moved = {k: np.roll(self.trial.inputs[k], 1, tuple(x)) for k, x in rolls.items() if x.size}
            redrawn = (do.redraw(self.trial) or {}).get("changed", {})
            if not moved or not all(self._stays(others, x) for x in (moved, redrawn) if x):
                return None
            if axis == 0 and at[0] == 1 and mask.ndim > 2:
                text = say("the first index is 1 or more: in every batch after the first")
            elif at.size == 1:
                text = say("the index along axis {axis} is {index}", axis=axis, index=at[0])
            elif at[0]:
                text = say("the index along axis {axis} is {first} or more", axis=axis, first=at[0])
            else:
                text = say("the index along axis {axis} is below {end}", axis=axis, end=at.size)
            return Rule(text, bool(mask.take(at, axis).all()))
        return None

    def _stays(self, across: tuple[int, ...], changed: Arrays) -> bool:
        differs, mask = self._differs(changed), self.mask
        if differs is None or differs.shape != mask.shape:
            return False
        return np.array_equal(differs.any(across), mask.any(across))


def summarise(pair: ResultPair, rows: Array, extent: str, follows: str | None) -> str:
    a, b = (pick(result, pair.at[rows]) for result in pair.results)
    values = tuple(number_text(x[np.argmax(pair.gap[rows])]).replace("nan", "NaN") for x in (a, b))
    if same_bits(a, a[:1]).all() and same_bits(b, b[:1]).all():
        text = "{a} gives {a_value} where {b} gives {b_value}, in {extent}."
    else:
        text = "{a} and {b} differ in {extent}. At worst {a} gives {a_value} where {b} gives {b_value}."
    summary = pair.trial.say(text, value=values, extent=extent)
    text = "{summary} This follows from the difference in {where}."
    return say(text, summary=summary, where=follows) if follows else summary


def describe_extent(mask: Array, count: int, rule: Rule | None) -> str:
    """A count beyond the mask's is an estimate."""
    size = f"{mask.size:,}"
    if count == mask.size:
        few = {1: say("the only element"), 2: say("both elements")}
        return few.get(count) or say("all {size} elements", size=size)
    if count > np.count_nonzero(mask):
        return say("about {count} of {size} elements", count=f"{float(f'{count:.2g}'):,.0f}", size=size)
    text = say("{count} of {size} elements", count=f"{count:,}", size=size)
    if rule is None:
        return text
    if rule.is_exact:
        return say("{extent}: exactly where {rule}", extent=text, rule=rule.text)
    return say("{extent}, all of them where {rule}", extent=text, rule=rule.text)

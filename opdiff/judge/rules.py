"""Describe the differing elements by a condition on the inputs or the position, if it survives new inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array, number_text
from opdiff.judge.compare import distance
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import aligned, magnitude, pick
from opdiff.judge.thresholds import MOST
from opdiff.judge.trial import Arrays, Trial
from opdiff.phrases import say

_GRID, _ROUNDS = 64, 3


class Rule(NamedTuple):
    text: str
    is_exact: bool = True
    """False if it also holds at some elements that agree."""


class RuleFinder:
    def __init__(self, trial: Trial, pair: ResultPair, mask: Array) -> None:
        """`trial` is the whole one, and `mask` has the shape of its result."""
        self.trial, self.pair, self.mask, self.first = trial, pair, mask, int(np.argmax(mask))
        self.inputs = {
            name: view for name, x in trial.inputs.items() if (view := self._beside(name, x)) is not None
        }
        self.is_pointwise = (
            trial.facts.elementwise
            and self.inputs.keys() == trial.inputs.keys()
            and all(g.shape == pair.run_shape for g in pair.trial.upstream.values())
        )

    def find(self, at_a_point: bool) -> Rule | None:
        """`at_a_point`: the cause is known to lie in particular values, not in a range of them."""
        if self.mask.all():
            return None
        for text, holds, names in self._special_values(at_a_point):
            if np.array_equal(holds, self.mask) and self._survives(names):
                return Rule(text)
        for name in self.trial.floats if self.is_pointwise else ():
            if (found := self._halves(name) or self._range(name)) and self._survives([name]):
                return Rule(found)
        return self._position()

    def _beside(self, name: str, x: Array) -> Array | None:
        """The input, if it has one element for each element, or for each row, of the result."""
        shape = self.mask.shape
        if self.trial.facts.elementwise:
            return aligned(x, shape)
        if dtypes.is_inexact(x.dtype):
            return x if x.shape == shape and self.pair.key.input in ("", name) else None
        is_prefix = x.ndim and x.shape == shape[: x.ndim]
        return aligned(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape) if is_prefix else None

    # Running it on new inputs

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

    def _survives(self, names: list[str]) -> bool:
        """The values that the rule blames must bring the difference wherever they are put."""
        if self.is_pointwise:
            others = {name: pick(x, self.pair.at[self.pair.everywhere]) for name, x in self.inputs.items()}
            blamed = {name: np.full(others[name].shape, self.inputs[name].flat[self.first]) for name in names}
            differs = self._differs_along(self.first, others | blamed)
        else:
            inputs = self.trial.inputs
            differs = self._differs(
                {name: np.full(inputs[name].shape, self.inputs[name].flat[self.first]) for name in names}
            )
        return differs is not None and bool(differs.size and differs.mean() >= MOST)

    # Candidates

    def _special_values(self, at_a_point: bool) -> Iterator[tuple[str, Array, list[str]]]:
        inputs, first = self.inputs, self.first
        for name, x in inputs.items():
            if np.isnan(x.flat[first]):
                yield say("{name} is NaN", name=name), np.isnan(x), [name]
            elif np.isinf(x.flat[first]):
                yield f"{name} = {number_text(x.flat[first])}", x == x.flat[first], [name]
                yield say("{name} is infinite", name=name), np.isinf(x), [name]
        for name, x in inputs.items():
            value = x.flat[first]
            if (at_a_point and self.is_pointwise) or value == 0 or not dtypes.is_inexact(x.dtype):
                yield f"{name} = {number_text(value) if value else 0}", x == value, [name]
                if x.dtype.kind == "f":
                    yield f"|{name}| = {number_text(abs(value))}", abs(x) == abs(value), [name]
        for (a, x), (b, y) in itertools.combinations(inputs.items(), 2):
            if x.flat[first] == y.flat[first] and dtypes.is_inexact(x.dtype) == dtypes.is_inexact(y.dtype):
                yield f"{a} = {b}", x == y, [a, b]

    def _halves(self, name: str) -> str | None:
        x = dtypes.widen(self.inputs[name])
        if np.iscomplexobj(x) or (value := x.flat[self.first]) % 1 != 0.5:
            return None
        differs = self._differs_along(
            self.first, {name: value + np.array([-0.125, 0.125, 1, 2]) * np.sign(value)}
        )
        if differs is None or differs[:2].any():
            return None
        if not differs[3]:  # only a threshold that happens to be a half
            rule, holds = f"{name} = {number_text(value)}", x == value
        elif differs[2]:
            rule, holds = say("{name} is halfway between two integers", name=name), x % 1 == 0.5
        else:
            rule, holds = f"|{name}| mod 2 = {abs(value) % 2}", abs(x) % 2 == abs(value) % 2
        return rule if np.array_equal(holds, self.mask) else None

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
        return next(
            (text for text in candidates if min(inside, outside) <= float(text) <= max(inside, outside)), None
        )

    def _position(self) -> Rule | None:
        """The differences start or end at some index, and stay there when the values move to other places."""
        mask = self.mask
        for axis, length in enumerate(mask.shape):
            others = tuple(set(range(mask.ndim)) - {axis})
            at = np.flatnonzero(mask.any(others))
            if at.size == length or at[-1] - at[0] + 1 != at.size or (at[0] and at[-1] < length - 1):
                continue
            rolls = {name: np.flatnonzero(np.equal(x.shape, length)) for name, x in self.trial.inputs.items()}
            moved = {
                name: np.roll(self.trial.inputs[name], 1, tuple(axes))
                for name, axes in rolls.items()
                if axes.size
            }
            differs = self._differs(moved) if moved else None
            if (
                differs is None
                or differs.shape != mask.shape
                or not np.array_equal(differs.any(others), mask.any(others))
            ):
                return None
            if axis == 0 and at[0] == 1 and mask.ndim > 2:
                text = say("the first index is 1 or more: in every batch after the first")
            elif at[0]:
                text = say("the index along axis {axis} is {first} or more", axis=axis, first=at[0])
            else:
                text = say("the index along axis {axis} is below {end}", axis=axis, end=at.size)
            return Rule(text, bool(mask.take(at, axis).all()))
        return None

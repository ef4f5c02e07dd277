"""Gradients by finite differences, each with a bound on its error. This needs numpy alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opdiff.dtypes import Array

Function = Callable[[Array], Sequence[Array]]

_ROUNDINGS = 8  # the error that one value of the function may have, in eps


class Slopes(NamedTuple):
    value: Array
    bound: Array
    """How far away the true value may be. At a kink it spans the slopes on both sides; inf if nothing is known."""
    is_smooth: Array
    """False at a kink, a jump or a pole."""


class Loss:
    """sum(upstream * function(x)). Unless `is_elementwise` is given, experiments find it out."""

    @np.errstate(all="ignore")
    def __init__(
        self, function: Function, x: Array, upstream: Sequence[Array], is_elementwise: bool | None = None
    ) -> None:
        self.function, self.input, self.x = function, x, _joined([x])
        self.g, self.y = np.conj(_joined(upstream)), self._at(self.x)
        sizes = np.abs(self.y[np.isfinite(self.y)])
        self.hidden = min(1.0, sizes.max(initial=0))  # a tiny value may be what is left of larger terms
        self.eps = self._precision()
        self.is_elementwise = self.y.size == x.size and (
            self._is_elementwise() if is_elementwise is None else is_elementwise
        )

    @np.errstate(all="ignore")
    def gradient(self, at: Array, within: float = 0.0, usual: float = 1.0) -> Slopes:
        """At these flat positions. More step sizes are tried until the bound is `within` this, or by default tight.

        An element that is 0 is taken to have the `usual` size.
        """
        size = np.ldexp(0.5, np.frexp(np.where(self.x[at] == 0, usual, np.abs(self.x[at])))[1])
        real = self._along(1, at, size, within)
        if not np.iscomplexobj(self.x):
            return real
        imag = self._along(1j, at, size, within)
        return Slopes(real.value + 1j * imag.value, real.bound + imag.bound, real.is_smooth & imag.is_smooth)

    def _along(self, direction: complex, at: Array, size: Array, within: float) -> Slopes:
        """A step in proportion to the element suits 1/x near 0, and one of ordinary size suits a sum.

        A long step may pass over a pole, so its result must lie within the bound that is known.
        """
        best = Slopes(np.zeros(at.size), np.full(at.size, np.inf), np.zeros(at.size, bool))
        step, todo = 2.0 ** np.floor(0.3 * np.log2(self.eps)), np.flatnonzero(np.isfinite(self.x[at]))
        steps = [step * np.minimum(size, 1), 2 * step * np.maximum(size, 1), np.full(at.size, step**1.5)]
        for h in (*steps, np.maximum(size, 1) / 16):
            if not todo.size:
                break
            new = self._slopes(at[todo], h[todo], direction)
            fits = np.abs(new.value - best.value[todo]) <= best.bound[todo] + new.bound
            is_better = fits & (new.bound < best.bound[todo])
            for kept, found in zip(best, new, strict=True):
                kept[todo[is_better]] = found[is_better]
            is_tight = best.bound <= (within or 4 * self.eps**0.5 * np.abs(best.value))
            todo = np.setdiff1d(todo, np.flatnonzero(is_tight & best.is_smooth))
        return best

    def _slopes(self, at: Array, h: Array, direction: complex) -> Slopes:
        """Central differences at two steps, extrapolated. What they disagree by is part of the bound."""
        (up, size), (down, _), (near_up, _), (near_down, _) = (
            self._rise(at, k * h * direction) for k in (1, -1, 0.5, -0.5)
        )
        far, near = (up - down) / (2 * h), (near_up - near_down) / h
        kink = (4 * (near_up + near_down) - (up + down)) / h
        slope, truncation = (4 * near - far) / 3, 2 * np.abs(far - near) + np.abs(kink) / 2
        noise = _ROUNDINGS * self.eps * (size + np.abs(slope * self.x[at])) / h
        is_stationary = np.abs(near_up) + np.abs(near_down) <= 0.4 * (np.abs(up) + np.abs(down))
        is_smooth = (truncation <= 2.0**-10 * np.abs(slope) + noise) | is_stationary
        is_felt = (self.x[at] + h * direction / 2).astype(self.input.dtype) != self.x[at]
        return Slopes(slope, np.where(is_felt, truncation + noise, np.inf), is_smooth)

    def _rise(self, at: Array, h: Array) -> tuple[Array, Array]:
        """What the loss gains when each of these elements alone is moved, and the size of the terms that moved."""
        if self.is_elementwise:
            moved = self.x.copy()
            moved[at] += h
            g, y = self.g[at], self.y[at]
            return (g * (self._at(moved)[at] - y)).real, np.abs(g) * (np.abs(y) + self.hidden)
        # An output that doesn't move may be independent, or may have lost the step in rounding.
        terms = np.abs(self.g) * np.maximum(np.abs(self.y), self.hidden)
        rise, size = np.zeros(at.size), np.full(at.size, terms.max(initial=0, where=np.isfinite(terms)))
        lost = self.y[~np.isfinite(self.y) & (self.g != 0)]
        if np.isnan(lost).any():  # any element may have a share in a NaN, and none would show it
            return rise + np.nan, size
        for n, i in enumerate(at):
            moved = self.x.copy()
            moved[i] += h[n]
            y = self._at(moved)
            felt = _changed(y, self.y) & (self.g != 0)
            gain = (self.g[felt] * (y[felt] - self.y[felt])).sum().real
            rise[n] = gain if felt.any() or not lost.size else np.nan
            size[n] += np.linalg.norm(self.g[felt] * self.y[felt])
        return rise, size

    def _at(self, x: Array) -> Array:
        return _joined(self.function(x.astype(self.input.dtype).reshape(self.input.shape)))

    def _precision(self) -> float:
        """A function may narrow its float64 input. That shows in its values' digits, or as noise."""
        y = self._at(self.x * (1 + np.pi * 2.0**-12))
        y = np.stack([y, self.y])[:, _changed(y, self.y) & np.isfinite(y) & np.isfinite(self.y)].real
        narrow = [kind for kind in (np.float16, np.float32) if y.size and (y.astype(kind) == y).all()]
        stated = max(float(np.finfo(kind).eps) for kind in (*narrow[:1], self.input.dtype))
        # Over so short a distance, the fourth difference of a smooth function is rounding alone.
        nearby = [self._at(self.x * (1 + k * np.pi * 2.0**-20)) for k in range(1, 5)]
        noise = np.abs(np.diff([self.y, *nearby], 4, axis=0)[0]) / (np.abs(self.y) + self.hidden)
        noise = noise[np.isfinite(noise) & (noise > 0)]
        measured = min(2 * float(np.median(noise)), 2.0**-22) if noise.size else 0
        return measured if measured > 32 * stated else stated  # a fourth difference multiplies plain rounding

    def _is_elementwise(self) -> bool:
        """Any two positions differ in some bit, so moving the elements with each bit shows any link between them."""
        positions, rng = np.arange(self.x.size), np.random.default_rng(0)
        for bit in range(self.x.size.bit_length()):
            for value in (0, 1):
                is_moved = (positions >> bit & 1) == value
                shift = rng.uniform(-1, 1, self.x.size) * np.maximum(np.abs(self.x), 2.0**-10) * 2.0**-7
                if _changed(self._at(np.where(is_moved, self.x + shift, self.x)), self.y)[~is_moved].any():
                    return False
        return True


def _joined(arrays: Sequence[Array]) -> Array:
    """Flat, in float64 or complex128."""
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def _changed(a: Array, b: Array) -> Array:
    return (a != b) & ~(np.isnan(a) & np.isnan(b))

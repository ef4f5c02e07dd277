"""Gradients by finite differences, each with a bound on its error. This needs numpy alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from opdiff.dtypes import Array

MOST = 10_000
"""Elements of one input, unless the function is elementwise in it. Each costs 4 to 12 calls."""

_ROUNDINGS = 8  # that one value of the function is allowed
_SHARP = 256  # a bound this near to the best that the precision allows is not worth another step


class TooMany(Exception):
    pass


@np.errstate(all="ignore")
def gradient(
    function: Callable[[Array], Sequence[Array]], x: Array, upstream: Sequence[Array]
) -> tuple[Array, Array]:
    """The gradient of sum(upstream * function(x)), and how far from it the true one may be.

    At a kink the bound spans the slopes on both sides. Where nothing can be said, it is inf.
    """
    if np.iscomplexobj(x):
        real, real_bound = gradient(
            lambda part: function((part + 1j * x.imag).astype(x.dtype)), x.real, upstream
        )
        imag, imag_bound = gradient(
            lambda part: function((x.real + 1j * part).astype(x.dtype)), x.imag, upstream
        )
        return real + 1j * imag, real_bound + imag_bound
    loss = _Loss(function, x, upstream)
    slope, bound = np.zeros(x.size), np.full(x.size, np.inf)
    step, todo = 2.0 ** np.floor(np.log2(loss.eps) / 4 - 1), np.flatnonzero(np.isfinite(loss.x))
    for scale in (np.ones(x.size), 2.0 ** (np.frexp(loss.x)[1] - 1), np.full(x.size, step**0.5)):
        found, error = loss.slopes(todo, step * scale[todo])
        is_better = error < bound[todo]
        slope[todo[is_better]], bound[todo[is_better]] = found[is_better], error[is_better]
        todo = todo[bound[todo] > _SHARP * step**2 * np.abs(slope[todo]) / 16]
    return slope.reshape(x.shape), bound.reshape(x.shape)


class _Loss:
    def __init__(
        self, function: Callable[[Array], Sequence[Array]], x: Array, upstream: Sequence[Array]
    ) -> None:
        self.function, self.shape, self.dtype, self.x = (
            function,
            x.shape,
            x.dtype,
            x.reshape(-1).astype(float),
        )
        self.g, self.y = np.conj(_joined(upstream)), self.at(self.x)
        sizes = np.abs(self.y[np.isfinite(self.y)])
        self.hidden = min(1.0, sizes.max(initial=0))  # a tiny value may be what is left of larger terms
        self.eps, self.is_elementwise = self._precision(), self._is_elementwise()
        if x.size > MOST and not self.is_elementwise:
            raise TooMany

    def at(self, x: Array) -> Array:
        return _joined(self.function(x.astype(self.dtype).reshape(self.shape)))

    def slopes(self, at: Array, h: Array) -> tuple[Array, Array]:
        """Central differences at two steps, extrapolated. What they disagree by is part of the bound."""
        (up, size), (down, _), (near_up, _), (near_down, _) = (
            self._rise(at, k * h) for k in (1, -1, 0.5, -0.5)
        )
        far, near = (up - down) / (2 * h), (near_up - near_down) / h
        kink = (4 * (near_up + near_down) - (up + down)) / h
        slope = (4 * near - far) / 3
        noise = _ROUNDINGS * self.eps * (size + np.abs(slope * self.x[at])) / h
        is_felt = (self.x[at] + h / 2).astype(self.dtype) != self.x[at]
        return slope, np.where(is_felt, 2 * np.abs(far - near) + np.abs(kink) / 2 + noise, np.inf)

    def _rise(self, at: Array, h: Array) -> tuple[Array, Array]:
        """What the loss gains when each of these elements alone is moved, and the size of the terms that moved."""
        if self.is_elementwise:
            moved = self.x.copy()
            moved[at] += h
            g, y = self.g[at], self.y[at]
            return (g * (self.at(moved)[at] - y)).real, np.abs(g) * (np.abs(y) + self.hidden)
        rise, size = np.zeros(at.size), np.full(at.size, np.abs(self.g).max(initial=0) * self.hidden)
        lost = self.y[~np.isfinite(self.y) & (self.g != 0)]
        if np.isnan(lost).any():  # any element may have a share in a NaN, and none would show it
            return rise + np.nan, size
        for n, i in enumerate(at):
            moved = self.x.copy()
            moved[i] += h[n]
            y = self.at(moved)
            felt = _changed(y, self.y) & (self.g != 0)
            rise[n] = (
                (self.g[felt] * (y[felt] - self.y[felt])).sum().real
                if felt.any() or not lost.size
                else np.nan
            )
            size[n] += np.linalg.norm(self.g[felt] * self.y[felt])
        return rise, size

    def _precision(self) -> float:
        """A function may narrow its float64 input. That shows in its values' digits, or as noise."""
        y = self.at(self.x * (1 + np.pi * 2.0**-12))
        y = y[_changed(y, self.y) & np.isfinite(y)].real
        narrow = [kind for kind in (np.float16, np.float32) if y.size and (y.astype(kind) == y).all()]
        stated = max(float(np.finfo(kind).eps) for kind in (*narrow[:1], self.dtype))
        # Over so short a way, the fourth difference of a smooth function is rounding alone.
        noise = np.diff([self.at(self.x * (1 + k * np.pi * 2.0**-20)) for k in range(5)], 4, axis=0)[0]
        noise = np.abs(noise) / (np.abs(self.y) + self.hidden)
        noise = noise[np.isfinite(noise) & (noise > 0)]
        return float(np.clip(2 * np.median(noise) if noise.size else 0, stated, max(stated, 2.0**-22)))

    def _is_elementwise(self) -> bool:
        """Any two positions differ in some bit, so moving the elements with each bit shows any link between them."""
        if self.y.size != self.x.size:
            return False
        positions, rng = np.arange(self.x.size), np.random.default_rng(0)
        for bit in range(self.x.size.bit_length()):
            for value in (0, 1):
                is_moved = (positions >> bit & 1) == value
                shift = rng.uniform(-1, 1, self.x.size) * np.maximum(np.abs(self.x), 2.0**-10) * 2.0**-7
                if _changed(self.at(np.where(is_moved, self.x + shift, self.x)), self.y)[~is_moved].any():
                    return False
        return True


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def _changed(a: Array, b: Array) -> Array:
    return (a != b) & ~(np.isnan(a) & np.isnan(b))

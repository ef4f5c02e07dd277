"""What an experiment returns, and the changes of input that several of them make."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge.findings import Cause
from opdiff.judge.truth import Opinion

SMALL, LARGE = 1e-3, 16.0


@dataclass(frozen=True)
class Claim:
    cause: Cause
    mask: Array
    evidence: tuple[str, ...]
    opinion: Opinion | None = None
    """Who is right, if the experiment settles that itself. Otherwise the true values decide."""


def ordinary(x: Array, seed: int = 0) -> Array:
    """Values in the shape of x that lie inside nearly every domain, no two alike.

    Different inputs get different values, or else a distance between two of them would vanish.
    """
    return np.random.default_rng((seed, zlib.crc32(x.flat[:64].tobytes()))).uniform(0.25, 0.75, x.shape)


def lifted(x: Array, zeros: bool = False) -> Array:
    """Tiny values raised to an ordinary size; with `zeros`, also zeros and values that touch ±1."""
    size = np.abs(x)
    tiny = (size < SMALL) & (zeros | (size > 0))
    x = np.where(tiny, np.where(x.real < 0, -1, 1) * ordinary(x) / 4, x)
    return np.where(np.abs(size - 1) < SMALL, 0.9 * x, x) if zeros else x


def lowered(x: Array) -> Array:
    """Large finite values brought down to single digits, in the same order."""
    size = np.abs(x)
    return np.where((size > LARGE) & np.isfinite(size), x / size * (3 + np.log(np.log(size))), x)


def tamed(x: Array) -> Array:
    return lowered(lifted(x))

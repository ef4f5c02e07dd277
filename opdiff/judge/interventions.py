"""The ways in which the judge changes a call. Each gives arguments for `Trial.rerun`, or None if it doesn't apply."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import is_identical
from opdiff.dtypes import Array
from opdiff.judge.sizes import largest, magnitude, typical
from opdiff.judge.thresholds import BESIDE_ZERO, GROSS, HUGE, LARGE, SMALL
from opdiff.judge.trial import Arrays, Trial
from opdiff.sides.calls import FILL_BYTES

Change = dict[str, Any] | None
Intervention = Callable[..., Change]

TF32_BITS = 10
"""The bits of a float32's fraction that tensor cores read in TF32."""


def repeat(trial: Trial) -> Change:
    return {}


def refill_memory(trial: Trial) -> Change:
    return {"fill_byte": FILL_BYTES[1]}


def make_contiguous(trial: Trial) -> Change:
    return {"contiguous": True} if trial.is_strided else None


def fit_float32(trial: Trial, narrow: bool) -> Change:
    """Give the inputs values that float32 can hold, and compute in float32 or as before."""
    change = _each(trial, lambda x: dtypes.cast(x, dtypes.narrowed(x.dtype.name)), upstream_too=True)
    return (change or {}) | {"narrow": narrow}


def neighbour(trial: Trial, n: int) -> Change:
    """Nearly the same inputs with other last digits, which their dtypes hold exactly: float64 gets the same ones."""
    factor = 1 - GROSS / (n + np.pi)
    return {"changed": {k: dtypes.cast(x * factor, trial.inputs[k].dtype) for k, x in trial.floats.items()}}


def round_to_tf32(trial: Trial, mode: str) -> Change:
    """Libraries round to "even" or "away" from 0 before a tensor core reads; left to itself it will "truncate"."""

    def rounded(x: Array) -> Array:
        fraction, exponent = np.frexp(x)
        steps = np.ldexp(fraction, TF32_BITS + 1)
        whole = np.rint(steps) if mode == "even" else np.trunc(steps + np.copysign(mode == "away", x) / 2)
        return np.asarray(np.ldexp(whole, exponent - TF32_BITS - 1))

    return _each(trial, lambda x: x if np.iscomplexobj(x) else rounded(x), upstream_too=True)


def replace_nan(trial: Trial, value: float | None = None) -> Change:
    return _each(trial, lambda x: np.where(np.isnan(x), _ordinary(x) if value is None else value, x), True)


def replace_inf(trial: Trial) -> Change:
    """NaN goes too, or else it would hide the effect."""
    if not any(np.isinf(x).any() for x in (*trial.floats.values(), *trial.upstream.values())):
        return None
    return _each(trial, lambda x: np.where(np.isfinite(x), x, _ordinary(x)), True)


def move_zeros(trial: Trial, size: float) -> Change:
    """Give the zeros this size and keep their signs; or with a size of 0, turn -0 into +0."""

    def moved(x: Array) -> Array:
        if not size:
            return x + 0.0
        if np.iscomplexobj(x):
            return moved(x.real) + 1j * moved(x.imag)
        return np.where(x == 0, np.copysign(size, x), x)

    def scalar(x: float) -> float:
        return float(moved(np.asarray(x))) if isinstance(x, float) else x

    return (change := _each(trial, moved)) and change | {"scalars": scalar}


def approach_inf(trial: Trial, further: bool) -> Change:
    """Huge numbers for the infinite inputs. Further out they come in the opposite order, and no factor is quite 0."""
    if all(np.isfinite(x).all() for x in trial.floats.values()):
        return None
    rng, zero = np.random.default_rng(0), further * BESIDE_ZERO

    def approached(x: Array) -> Array:
        spread = rng.uniform(1, 2, x.shape)
        huge = np.sign(x.real) * ((3 - spread) * HUGE**2 if further else spread * HUGE)
        return np.where(np.isinf(x), huge, np.where(x == 0, zero, x))

    change = _each(trial, approached)
    return change and change | {"scalars": lambda x: (x or zero) if isinstance(x, float) else x}


def redraw(trial: Trial, sign: int = 1, upstream_too: bool = False) -> Change:
    return _each(trial, lambda x: sign * _ordinary(x, sign < 0), upstream_too)


def rescale(trial: Trial, factor: float, upstream_too: bool = False) -> Change:
    return _each(trial, lambda x: x * factor, upstream_too)


def raise_to(trial: Trial, power: float) -> Change:
    """Raise the inputs' sizes to a power, and so the size of any product of them."""
    return _each(trial, lambda x: np.where(magnitude(x) > 0, x * magnitude(x) ** (power - 1), x))


def scale_down(trial: Trial, factor: float) -> Change:
    """Where elements don't mix, their ratios needn't stay, and none is brought so low that it could underflow."""
    if not trial.facts.elementwise:
        return rescale(trial, factor)
    return _each(trial, lambda x: x * np.clip(1 / magnitude(x), factor, 1))


def thin_out(trial: Trial, share: float, upstream: bool) -> Change:
    """Zero all but a share of the upstream gradient, or of the largest input, so that sums have few terms."""
    rng = np.random.default_rng(0)
    arrays = trial.upstream if upstream else dict(sorted(trial.floats.items(), key=lambda x: x[1].size)[-1:])
    thinned = {name: np.where(rng.random(x.shape) < share, x, 0) for name, x in arrays.items()}
    return {"upstream" if upstream else "changed": thinned} if thinned else None


def jitter(trial: Trial, step: float, draw: int, share: float = 1) -> Change:
    """Draw 0 moves all elements alike, and so keeps ties, symmetry and the drift of a sum of equal terms."""
    rng = np.random.default_rng(draw)

    def jittered(x: Array) -> Array:
        change = rng.uniform(-1, 1, x.shape if draw else ())
        change = change + np.copysign(0.5, change)
        if np.iscomplexobj(x) and draw:
            change = change * np.exp(1j * rng.uniform(0, np.pi, x.shape))
        if share < 1:
            change = change * (rng.random(x.shape) < share)
        return x * (1 + step * change)

    return _each(trial, jittered, True)


def nudge(trial: Trial, step: float, direction: int, only: str | None = None) -> Change:
    """Step off every special value, zero too. Directions come in opposite pairs, and the first has one sign."""
    rng = np.random.default_rng(direction // 2)
    others = largest(trial.floats.values()) or 1  # the scale for a tensor of zeros

    def nudged(x: Array) -> Array:
        size = magnitude(x)
        size = np.where(size > 1e-300, size, min(typical(size * (size > 1e-300)) or others, 1))
        signs = rng.choice([-1, 1], x.shape) if direction > 1 else 1
        return x + (-1) ** direction * step * signs * size * rng.uniform(0.25, 1, x.shape)

    return {"changed": {only: nudged(trial.floats[only])}} if only else _each(trial, nudged)


def leave_point(trial: Trial, step: float) -> Change:
    """The least move off every special value: up from zero, and otherwise towards it."""
    rng = np.random.default_rng(0)

    def moved(x: Array) -> Array:
        change = np.where(x == 0, BESIDE_ZERO, -step * np.where(np.isfinite(x), x, 0))
        return x + change * rng.uniform(1, 2, x.shape)

    return _each(trial, moved)


def moderate(trial: Trial, which: str, way: float = 1.0, factor: float = 1.0) -> Change:
    """Bring extreme inputs part of the way to moderate sizes, keeping their signs and order; then rescale.

    `which` is "large", "tiny", "both", or "edges" for the tiny ones together with those at 0 and ±1.
    """

    def moderated(x: Array) -> Array:
        start = np.where(x == 0, BESIDE_ZERO, x) if which == "edges" else x
        size = np.abs(start)
        end = _moderate_sizes(size, which, keeps_ratios=not trial.facts.elementwise)
        if which == "edges":
            end = np.where(x == 0, 2 * SMALL, np.where(np.abs(size - 1) < SMALL, size * (1 - 2 * SMALL), end))
        moves = (end != size) & np.isfinite(size) & (size > 0)
        return factor * np.where(moves, start / size * size ** (1 - way) * end**way, x)

    change = _each(trial, moderated)
    if which == "both" and way == 1 and (fed := _changed(trial.upstream, moderated)):
        return (change or {}) | {"upstream": fed}
    return change


def _moderate_sizes(size: Array, which: str, keeps_ratios: bool) -> Array:
    top, lowers, lifts = largest([size]), which in ("large", "both"), which != "large"
    if keeps_ratios and ((lowers and top > LARGE) or (lifts and 0 < top < SMALL)):
        size = np.ldexp(size, -np.frexp(top)[1])
    compressed = 2 + np.log(np.abs(np.log(size)))
    return np.select([lowers & (size > LARGE), lifts & (size < SMALL)], [compressed, 1 / compressed], size)


def moderate_others(trial: Trial) -> Change:
    """Large numbers outside the floating inputs: scalars, and an elementwise call's integers, which are no indices."""

    def lowered(value: float) -> float:
        is_number = isinstance(value, float) or trial.facts.elementwise
        return type(value)(np.copysign(2, value)) if is_number and LARGE < abs(value) < np.inf else value

    integers = {k: x for k, x in trial.inputs.items() if x.dtype.kind == "i" and trial.facts.elementwise}
    changed = _changed(integers, lambda x: np.where(np.abs(x) > LARGE, 2 * np.sign(x), x))
    return {"changed": changed, "scalars": lowered} if changed or _alters_scalars(trial, lowered) else None


def cast_scalars(trial: Trial, dtype: str, shift: int = 0) -> Change:
    """Pass the scalar arguments through a type, after a shift. Small integers, which may be axes, stay."""

    def passed(value: float) -> float:
        if isinstance(value, int) and (abs(value) < 128 or abs(value) >= 2**63 or dtype == "bool"):
            return value
        result = dtypes.cast(np.asarray(value + shift), dtype).real
        return type(value)(result) if isinstance(value, float) or np.isfinite(result) else value

    return {"scalars": passed} if _alters_scalars(trial, passed) else None


def _alters_scalars(trial: Trial, change: Callable[[float], float]) -> bool:
    arguments = trial.arguments(trial.inputs).values()
    flat = [y for x in arguments for y in (x if isinstance(x, list | tuple) else [x])]
    return any(change(x) != x for x in flat if isinstance(x, int | float) and not isinstance(x, bool))


def cast_integers(trial: Trial, dtype: str) -> Change:
    """Pass the integer inputs through a floating type, short of wrapping around."""

    def passed(x: Array) -> Array:
        top = np.nextafter(np.array(np.iinfo(x.dtype).max, dtype), 0, dtype=dtype)
        return np.minimum(x.astype(dtype), top).astype(x.dtype)

    integers = {name: x for name, x in trial.inputs.items() if x.dtype.kind == "i" and x.itemsize >= 4}
    return {"changed": changed} if (changed := _changed(integers, passed)) else None


def shrink_integers(trial: Trial, most: int) -> Change:
    """Fold the larger integers into the upper half of a smaller range, keeping their signs."""

    def folded(x: Array) -> Array:
        wide = x.astype(np.int64)
        return np.where(magnitude(x) > most, np.sign(wide) * (most - wide % (most // 2 + 1)), wide)

    integers = {name: x for name, x in trial.inputs.items() if x.dtype.kind in "iu" and largest([x]) > most}
    return {"changed": {name: folded(x) for name, x in integers.items()}} if integers else None


def _ordinary(x: Array, seed: int = 0) -> Array:
    """Values that lie inside nearly every domain. Other inputs get others, or else their distance would vanish."""
    return np.random.default_rng((int(seed), zlib.crc32(x.flat[:64].tobytes()))).uniform(0.25, 0.75, x.shape)


def _each(trial: Trial, change: Callable[[Array], Array], upstream_too: bool = False) -> Change:
    inputs = _changed(trial.floats, change)
    upstream = _changed(trial.upstream, change) if upstream_too else None
    return {"changed": inputs, "upstream": upstream} if inputs or upstream else None


def _changed(arrays: Arrays, change: Callable[[Array], Array]) -> Arrays | None:
    new = {name: np.asarray(change(x)) for name, x in arrays.items()}
    return None if all(is_identical(new[name], x) for name, x in arrays.items()) else new

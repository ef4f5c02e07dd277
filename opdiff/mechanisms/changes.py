"""The wrong side gives what the right one does after some change: of an argument, an input or the result."""
# ruff: noqa: B007, B023

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.mechanisms.fault import MISFIT, Fault, Guess, Sample, roundings, text
from opdiff.text.phrases import say

_MODES = "mean sum none, floor trunc, constant reflect replicate circular, nearest bilinear bicubic, NCHW NHWC, L U, backward ortho forward, linear lower higher midpoint nearest, left right, ij xy, add assign, none tanh"
_POSITIVE = np.outer(10.0 ** np.arange(-40, 5), np.arange(100, 1000)).ravel()  # all with three digits
_SIGNED = np.concatenate([-_POSITIVE[::-1], _POSITIVE])


class Change(NamedTuple):
    kind: str
    how: str
    apply: Callable[[Array], Any]
    constant: float | None = None


def other_argument(fault: Fault) -> Iterator[Guess]:
    def guess(changed: dict[str, Any], dtype: str = "") -> Guess:
        key = "narrow: argument" if dtype else "argument"
        used, asked = (", ".join(f"{k}={values[k]!r}" for k in changed) for values in (changed, given))
        return fault.guess(key, lambda x: x.but({}, {}, changed).right, used=used, asked=asked, dtype=dtype)

    given = fault.first.arguments if fault.vary and (fault.is_blamed or not fault.side) else {}
    rank = max((x.ndim for x in fault.first.inputs.values()), default=0)
    for (name, x), dtype in product(given.items(), ("float32", "float16", "bfloat16")):
        yield from [guess({name: float(dtypes.cast(x, dtype))}, dtype)] if type(x) is float else ()
    for name, x in given.items():
        yield from (guess({name: y}) for y in _alternatives(x, rank) if repr(y) != repr(x))
    for a, b in combinations(fault.first.numbers if given else (), 2):
        yield guess({a: given[b], b: given[a]})
    for name, x in ((name, x) for name, x in given.items() if type(x) is float):
        for steps in (_SIGNED[x < _SIGNED], _SIGNED[(x > _SIGNED) & (x * _SIGNED > 0)][::-1]):
            yield from _solved(fault, lambda c: guess({name: c}), steps)


def _alternatives(x: Any, rank: int) -> list[Any]:
    match x:
        case bool():
            return [not x]
        case int():
            return [*dict.fromkeys([0, 1, -x, x - 1, x + 1, -1, *range(rank), -100]), None]
        case float():
            return [1.0, 0.0, -x, 1 - x, 2.0, *([1 / x, x * x, abs(x) ** 0.5] if x else []), None]
        case str():
            return [mode for modes in map(str.split, _MODES.split(",")) if x in modes for mode in modes]
        case list() | tuple() if all(type(n) is int for n in x):
            return [x[::-1], [-n for n in x], x[:1] * len(x), x[:1], x[1:], [0] * len(x), [1] * len(x)]
    return [*range(rank)] if x is None else []


def _solved(fault: Fault, guess: Callable[[float], Any], steps: Array) -> Iterator[Guess]:
    """Guesses with the constant at which the witness passes its wrong value. `steps` lead away from no change."""
    right, wrong = (1.0 * x[fault.witness].real for x in (fault.first.right, fault.first.wrong))

    def has_passed(c: float) -> bool:
        with suppress(*MISFIT):
            value = float(guess(float(c)).predict(fault.first)[fault.witness].real)
            is_short = (value < wrong) == (right < wrong) and abs(value - wrong) > 1e-14 * abs(wrong)
            return not (is_short or (np.isnan(value) and np.isnan(right)))
        return True

    if steps.size and has_passed(steps[-1]) and (i := bisect_left(steps, True, key=has_passed)):
        with suppress(*MISFIT):  # if twice the constant does as well, it only breaks a tie
            if fault.first.bears_out(guess(2 * float(steps[i])).predict):
                return
        yield from map(guess, dict.fromkeys(roundings(steps[i]) + roundings(steps[i - 1])))


def _places(fault: Fault) -> dict[str, list[str]]:
    """What can be changed, and the inputs or upstream gradients that it stands for. The first is the result."""
    first, floats = fault.first, list(fault.first.floats)[:4]
    found: dict[str, list[str]] = {"": []}
    found |= {name: [name] for name, x in first.inputs.items() if name in floats or x.dtype == bool}
    found |= {say("the inputs"): floats} if len(floats) > 1 else {}
    for where in list(first.upstream)[: 3 * fault.key.is_gradient]:
        found[say("the upstream gradient of {where}", where=where)] = [f"g:{where}"]
    return found


def _guess(fault: Fault, place: str, change: Change, key: str = "input") -> Guess:
    def predict(x: Sample) -> Any:
        inputs = {k: np.asarray(change.apply(x.inputs[k])) for k in names if k in x.inputs}
        fed = {k: np.asarray(change.apply(g)) for k, g in x.upstream.items() if is_both or f"g:{k}" in names}
        right = x.but(inputs, fed).right if place else x.right
        return change.apply(right) if is_both or not place else right

    names, is_both, key = _places(fault)[place], key == "both", key if place else "result"
    return fault.guess(key, predict, change.constant, change.kind, name=place, how=change.how)


def fixed_change(fault: Fault) -> Iterator[Guess]:
    first, places = fault.first, _places(fault)
    for place, c in product(filter(None, places), (0, 1, np.inf, -np.inf)):
        neutral = Change("ignored-input", say("set to {c}", c=c), lambda x: np.full_like(x, c))
        yield _guess(fault, place, neutral, "ignored-input: neutral")
    for place, names in places.items():
        like = first.inputs.get(names[0], first.upstream.get("out", first.wrong)) if place else first.wrong
        for change in (Change(*parts) for parts in _changes(like, fault.is_wide and fault.is_finite)):
            yield _guess(fault, place, change)
            if change.kind in ("rearranged", "narrow") and names == list(first.floats):
                yield _guess(fault, place, change, "both")
    for a, b in combinations(list(first.floats)[:4], 2):
        yield fault.guess("swapped", lambda x: x.but({a: x.inputs[b], b: x.inputs[a]}).right, a=a, b=b)
    for key in first.right_run.values.keys() - {fault.key}:
        yield fault.guess("swapped: results", lambda x: x.right_run.values[key], where=fault.key, source=key)


def _changes(like: Array, can_nudge: bool) -> Iterator[tuple[str, str, Callable[[Array], Any]]]:
    def cut(part: slice, x: Array) -> Array:
        copy = np.array(x, order="C")
        (copy.reshape(-1) if axis is None else np.moveaxis(copy, axis, 0))[part] = 0
        return copy

    def truncated(x: Array) -> Any:
        return np.ldexp(np.trunc(np.ldexp(np.frexp(x)[0], bits)), np.frexp(x)[1] - bits)

    if np.iscomplexobj(like):
        yield "conjugated", say("conjugated"), np.conj
        yield "conjugated", say("without the imaginary part"), lambda x: x.real + 0j
    for a, b in combinations(range(like.ndim), 2):
        yield "rearranged", say("transposed (axes {a} and {b})", a=a, b=b), lambda x: x.swapaxes(a, b)
        how = say("transposed, and read in the old shape")
        yield "rearranged", how, lambda x: x.swapaxes(a, b).reshape(x.shape)
    yield "rearranged", say("written in column-major order"), lambda x: x.reshape(x.shape[::-1]).T
    for axis, n in [*enumerate(like.shape)][::-1] + [(None, like.size)] * (like.ndim > 1):
        name = say("all axes") if axis is None else say("axis {axis}", axis=axis)
        yield "rearranged", say("reversed along {axis}", axis=name), lambda x: np.flip(x, axis)
        for k in dict.fromkeys((1, -1, n // 2, -(n // 2)) * (n > 2)):
            how = say("rolled by {k} along {axis}", k=k, axis=name)
            yield "rearranged", how, lambda x: np.roll(x, k, axis)
        for k in sorted({1, *(n % 2**i for i in range(2, 13))} - {0, n}):
            how = say("with the last {k} of {n} places along {axis} taken as 0", k=k, n=n, axis=name)
            yield "dropped", how, partial(cut, slice(-k, None))
        how = say("with the first place along {axis} taken as 0", axis=name)
        yield "dropped", how, partial(cut, slice(1))
    yield "rearranged", say("reversed along the last two axes"), lambda x: np.flip(x, (-2, -1))
    yield from [("sign", say("negated"), np.negative), ("sign", say("without the sign"), np.abs)]
    for dtype in ("float32", "float16", "bfloat16") * (like.dtype.kind in "fi"):
        how = say("rounded to {dtype}", dtype=dtype)
        yield "narrow", how, lambda x: dtypes.cast(x, dtype).astype(x.dtype)
    for dtype, bits in {"bfloat16": 8, "TF32": 11}.items():
        yield "narrow", say("truncated to {dtype}", dtype=dtype), truncated
    yield "narrow", say("truncated to {dtype}", dtype="int64"), np.trunc
    for c in (0, -np.inf, np.inf) * bool(np.isnan(like).any()):
        yield "fill", say("with {c} in place of NaN", c=c), lambda x: np.where(np.isnan(x), c, x)
    if can_nudge:  # which way a tie or a kink is decided
        yield "ties", say("moved up by a tiny step"), lambda x: x + abs(x) * 1e-14 + 1e-30
        yield "ties", say("moved down by a tiny step"), lambda x: x - abs(x) * 1e-14 - 1e-30
        yield "ties", say("moved away from 0 by a tiny step"), lambda x: x * (1 + 1e-14)
        for which, step in ((say("the first"), -1e-15), (say("the last"), 1e-15)):
            how = say("with ties broken in favour of {which}", which=which)
            yield "ties", how, lambda x: x + step * abs(x) * np.arange(x.size).reshape(x.shape)


def fitted_change(fault: Fault) -> Iterator[Guess]:
    """A clamp, an added constant or a factor on an input, whose value is searched for."""

    def relative(c: float, x: Array) -> Any:
        return np.maximum(x, x.max(-1, keepdims=True) + c)

    def guess(c: float) -> Guess:
        return _guess(fault, place, Change(kind, say(how.template, c=text(c)), partial(apply, c), c))

    up, down, deep = _POSITIVE, _POSITIVE[::-1], _SIGNED[_SIGNED <= -1]
    right, wrong = (1.0 * x[fault.witness].real for x in (fault.first.right, fault.first.wrong))
    forms: list[tuple[str, Any, Callable[..., Any], list[Array]]] = [
        ("clamp", say("clamped to at least {c} after its maximum is subtracted", c=0), relative, [deep]),
        ("clamp", say("clamped to at least {c}", c=0), np.maximum, [_SIGNED]),
        ("clamp", say("clamped to at most {c}", c=0), np.minimum, [_SIGNED[::-1]]),
        ("clamp", say("clamped to [-{c}, {c}]", c=0), lambda c, x: x.clip(-c, c), [down]),
        ("clamp", say("clamped to [{c}, 1 - {c}]", c=0), lambda c, x: x.clip(c, 1 - c), [up[up < 0.5]]),
        ("added-constant", say("with {c} added", c=0), np.add, [up, -up]),
        ("factor", say("multiplied by {c}", c=0), np.multiply, [up[up > 1], down[down < 1]]),
    ]
    for place, (kind, how, apply, ways) in list(product(_places(fault), forms))[1:]:
        yield from [guess(0)] * (apply is np.maximum)
        yield from (found for steps in ways for found in _solved(fault, guess, steps))
    for place, (kind, how, apply, _) in product([""], forms[1:]):  # constants with many digits come last
        yield from (guess(c) for measured in (wrong, -wrong, wrong - right) for c in roundings(measured, 7))

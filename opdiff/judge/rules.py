"""Describe a set of elements by a condition on the inputs that holds at exactly those elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array, number_text
from opdiff.judge import noise
from opdiff.judge.compare import distance
from opdiff.judge.dispute import Dispute
from opdiff.judge.truth import aligned
from opdiff.phrases import say

_GRID, _ROUNDS = 64, 3


def find_rule(dispute: Dispute, mask: Array, at_a_point: bool) -> str | None:
    """`at_a_point`: the cause is known to lie in particular values, not in a range of them."""
    if mask.all():
        return None
    inputs = _inputs(dispute)
    for rule, holds in _special_values(inputs, mask, at_a_point):
        if np.array_equal(holds, mask):
            return rule
    if dispute.trial.facts.elementwise and inputs.keys() == dispute.trial.inputs.keys():
        rules = (
            rule(dispute, inputs, name, mask) for rule in (_halves, _range) for name in dispute.trial.floats
        )
        return next(filter(None, rules), None)
    return None


def _inputs(dispute: Dispute) -> dict[str, Array]:
    """The inputs that have one element for each element, or for each row, of the result."""
    found, shape = {}, dispute.shape
    for name, x in dispute.trial.inputs.items():
        if dispute.trial.facts.elementwise:
            view = aligned(x, shape)
        elif dtypes.is_inexact(x.dtype):
            view = x if x.shape == shape and dispute.input_name in (None, name) else None
        else:
            is_prefix = x.ndim and x.shape == shape[: x.ndim]
            view = aligned(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape) if is_prefix else None
        if view is not None:
            found[name] = view
    return found


def _special_values(inputs: dict[str, Array], mask: Array, at_a_point: bool) -> Iterator[tuple[str, Array]]:
    first = int(np.argmax(mask))
    for name, x in inputs.items():
        if np.isnan(x.flat[first]):
            yield say("{name} is NaN", name=name), np.isnan(x)
        elif np.isinf(x.flat[first]):
            yield f"{name} = {number_text(x.flat[first])}", x == x.flat[first]
            yield say("{name} is infinite", name=name), np.isinf(x)
    for (a, x), (b, y) in itertools.combinations(inputs.items(), 2):
        if x.flat[first] == y.flat[first] and dtypes.is_inexact(x.dtype) == dtypes.is_inexact(y.dtype):
            yield f"{a} = {b}", x == y
    for name, x in inputs.items():
        value = x.flat[first]
        if at_a_point or value == 0 or not dtypes.is_inexact(x.dtype):
            yield f"{name} = {number_text(value)}", x == value
            if x.dtype.kind == "f":
                yield f"|{name}| = {number_text(abs(value))}", abs(x) == abs(value)


def _halves(dispute: Dispute, inputs: dict[str, Array], name: str, mask: Array) -> str | None:
    x, first = dtypes.widen(inputs[name]), int(np.argmax(mask))
    if np.iscomplexobj(x) or x.flat[first] % 1 != 0.5:
        return None
    value = x.flat[first]
    steps = np.array([-0.125, 0.125, 1, 2]) * np.sign(value)
    if (differs := _differs_along(dispute, inputs, name, first, value + steps)) is None or differs[:2].any():
        return None
    if not differs[3]:  # only a threshold that happens to be a half
        rule, holds = f"{name} = {number_text(value)}", x == value
    elif differs[2]:
        rule, holds = say("{name} is halfway between two integers", name=name), x % 1 == 0.5
    else:
        rule, holds = f"|{name}| mod 2 = {abs(value) % 2}", abs(x) % 2 == abs(value) % 2
    return rule if np.array_equal(holds, mask) else None


def _range(dispute: Dispute, inputs: dict[str, Array], name: str, mask: Array) -> str | None:
    """`x < a`, `x > b`, both, or a bound on |x|, with each bound found by re-running in between."""
    x = inputs[name]
    if np.iscomplexobj(x) or np.isnan(x[mask]).any():
        return None
    options = []
    for label, key in ((name, x), (f"|{name}|", abs(x))):
        others = key[~mask & ~np.isnan(key)]
        if not others.size:
            return None
        low, high = others.min(), others.max()
        if not np.array_equal((key < low) | (key > high), mask):
            continue
        terms = []
        for sign, edge, beyond in (("<", low, key < low), (">", high, key > high)):
            if beyond.any():
                nearest = key[beyond].max() if sign == "<" else key[beyond].min()
                position = int(np.argmax(key == nearest))
                bound = _bound(dispute, inputs, name, position, float(nearest), float(edge))
                terms.append(
                    bound
                    and f"{label} {sign if float(bound) != nearest else '≤' if sign == '<' else '≥'} {bound}"
                )
        if all(terms):
            options.append(terms)
    if not options:
        return None
    terms = min(reversed(options), key=len) if _is_about_size(options[-1][0]) else min(options, key=len)
    return terms[0] if len(terms) == 1 else say("{a} or {b}", a=terms[0], b=terms[1])


def _is_about_size(term: str | None) -> bool:
    """A bound such as 5.4e-20 is one on the magnitude, even if no input happens to be negative."""
    return term is not None and "e" in term.rpartition(" ")[2]


def _bound(
    dispute: Dispute, inputs: dict[str, Array], name: str, position: int, inside: float, outside: float
) -> str | None:
    """The roundest number at which the sides start to agree, going from `inside` to `outside`."""
    if not np.isfinite([inside, outside]).all():
        return None
    sign = -1 if inside and float(inputs[name].flat[position]) == -inside else 1
    near, far = inside, outside
    for _ in range(_ROUNDS):
        grid = (np.geomspace if np.sign(near) * np.sign(far) > 0 else np.linspace)(near, far, _GRID)
        differs = _differs_along(dispute, inputs, name, position, sign * grid)
        if differs is None or not differs[0] or differs.all():
            if (near, far) == (inside, outside):
                return None  # this input isn't what decides
            break
        first = int(np.argmin(differs))
        near, far = float(grid[first - 1]), float(grid[first])
    if near * np.sign(far) <= 0:
        return "0"
    middle = (near + far) / 2
    candidates = (f"{float(f'{middle:.{digits}g}'):.9g}" for digits in (2, 3, 4, 6, 9))
    return next(
        (text for text in candidates if min(inside, outside) <= float(text) <= max(inside, outside)), None
    )


def _differs_along(
    dispute: Dispute, inputs: dict[str, Array], name: str, position: int, values: Array
) -> Array | None:
    """Run one element's call again with many values of one input."""
    trial = dispute.trial
    if any(g.shape != dispute.shape for g in trial.upstream.values()):
        return None
    point = {key: np.full(values.shape, x.flat[position]) for key, x in inputs.items()}
    upstream = {where: np.full(values.shape, g.flat[position]) for where, g in trial.upstream.items()}
    a, b = (run.array(dispute.where) for run in trial.rerun(point | {name: values}, upstream))
    if a is None or b is None or not a.shape == b.shape == values.shape:
        return None
    gap = distance(a, b)
    if np.isinf(distance(*(np.asarray(result.flat[position]) for result in dispute.results))):
        return np.isinf(gap)
    return gap > dispute.limit * noise.floor(trial, noise.magnitude(a, b), dispute.dtype)

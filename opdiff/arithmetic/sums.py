"""The order in which a side adds up a sum, a mean, a running sum or a sum of products."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.arithmetic.experiments import Arrays, Experiments, Explanation, Sample
from opdiff.arithmetic.formulas import WIDER, fma
from opdiff.comparison.measure import same_bits
from opdiff.dtypes import Array
from opdiff.text.phrases import say

_SPELLED, _MOST_TERMS, _MOST_VALUES = 32, 2**14, 2**22
_MOST_PROBES = 8000  # small calls on one side: about two seconds
Order = Any  # a term's number; or a list of orders, which are added from left to right


class _Sum(NamedTuple):
    factors: dict[str, list[str]]  # the subscript of each tensor in a term, with {} for the summed axes
    lengths: tuple[int, ...]
    running: int = 0  # for a running sum 1, or -1 if it starts from the end

    def view(self, name: str, x: Array) -> Array:
        """A factor with the summed axes in front."""
        summed = [i for i, part in enumerate(self.factors[name]) if part == "{}"]
        spread = x[tuple(None if part == "None" else slice(None) for part in self.factors[name])]
        return np.moveaxis(spread, summed, range(len(summed)))

    def terms(self, arrays: Arrays) -> Array:
        """By factor, by term, and by element of the result."""
        views = np.broadcast_arrays(*(self.view(name, arrays[name]) for name in self.factors))
        return np.reshape(views, (len(views), math.prod(self.lengths), -1))[:, :: self.running or 1]


def _candidates(arrays: Arrays, shape: tuple[int, ...]) -> Iterator[_Sum]:
    for name, x in arrays.items():
        for start, stop in product(range(x.ndim), range(x.ndim, 0, -1)):
            lengths, before, after = x.shape[start:stop], [":"] * start, [":"] * (x.ndim - stop)
            kept = ["None"] * len(lengths) if len(shape) == x.ndim and before + after else []
            at, alike = before + ["{}"] * len(lengths), [k for k in arrays if arrays[k].shape == x.shape]
            if lengths and x.size == math.prod(shape):
                yield from (_Sum({name: at + after}, lengths, step) for step in (1, -1))
            elif lengths and x.size == math.prod(shape + lengths):
                yield from (_Sum(dict.fromkeys((name, k), at + kept + after), lengths) for k in alike)
    for (a, x), (b, y) in permutations(arrays.items(), 2):
        if x.ndim == y.ndim == 2 and (x.shape[1], shape) == (len(y), (len(x), y.shape[1])):
            yield _Sum({a: [":", "{}", "None"], b: ["{}", "None", ":"]}, (len(y),))


def explain_sum(side: Experiments) -> Explanation | None:
    """The call's own values show what is summed. Nothing is fitted to the samples that test an order."""
    own = side.known, side.result
    for layout in _candidates({k: x for k, x in side.known.items() if k != "out"}, side.result.shape):
        n = math.prod(layout.lengths)
        if not 1 < n <= _MOST_TERMS or (size := own[1].size * (1 if layout.running else n)) > _MOST_VALUES:
            continue
        factors, y = _stacked(layout, [own])
        terms = dtypes.widen(factors).prod(0)
        total, scale = (x.cumsum(0) if layout.running else x.sum(0) for x in (terms, np.abs(terms)))
        for divisor in (1, n):
            is_near = np.abs(dtypes.widen(y) * divisor - total) <= scale * min(50 * dtypes.eps(y.dtype), 0.02)
            samples = [own, *side.fresh(1024)][: 1 + _MOST_VALUES // size] if is_near.mean() > 0.9 else []
            if samples and (found := _explain(side, layout, divisor, samples)):
                return found
    return None


def _stacked(layout: _Sum, samples: list[Sample]) -> tuple[Array, Array]:
    name = next(iter(layout.factors))
    ys = [layout.terms({name: y.reshape(x[name].shape)}) if layout.running else y.ravel() for x, y in samples]
    return np.dstack([layout.terms(x) for x, _ in samples]), np.concatenate(ys, -1)


def _explain(side: Experiments, layout: _Sum, divisor: int, samples: list[Sample]) -> Explanation | None:
    (factors, y), own, n = _stacked(layout, samples), side.result.dtype.name, math.prod(layout.lengths)
    fusings = dict.fromkeys([0, *(n - n % width for width in (1, 8, 16, 32) if len(factors) == 2)])
    endings, partly = [f"({{}}) / {n}", f"({{}}) * {1 / n}"] if divisor > 1 else ["{}"], None
    for order in _orders(side, layout, divisor):
        for dtype, fused in product(dict.fromkeys([own, WIDER[own]]), fusings):
            t = (x := dtypes.cast(factors, dtype)).prod(0)
            total = _added(order, fused, t.__getitem__, np.add, lambda k, c, x=x: fma(x[0, k], x[1, k], c))
            for ending, last in product(endings, dict.fromkeys([own, dtype])):
                z = dtypes.cast(t.cumsum(0) if layout.running else total, last)
                z = z * z.dtype.type(1 / n) if "*" in ending else z / z.dtype.type(divisor)
                holds = same_bits(dtypes.cast(z, own), y).reshape(len(samples), -1).min(0)
                cast = ending.format(f"{own}({{}})") if last == own else f"{own}({ending})"
                how = layout, order, fused, own, dtype, ending if dtype == own else cast
                if holds.all():
                    return _described(*how)
                if holds[0] and len(samples) > 24 and not (partly or layout.running):
                    facts = {"text": _described(*how).summary, "count": holds.sum(), "size": holds.size}
                    partly = Explanation(say("{text} That holds for {count} of the {size} results.", **facts))
    return partly


def _added(order: Order, fused: int, term: Any, add: Any, fuse: Callable[..., Any]) -> Any:
    """The products of the first `fused` terms are not rounded."""
    if isinstance(order, int):
        return term(order)
    total = _added(order[0], fused, term, add, fuse)
    for part in order[1:]:
        is_fused = isinstance(part, int) and part < fused
        total = fuse(part, total) if is_fused else add(total, _added(part, fused, term, add, fuse))
    return total


def _orders(side: Experiments, layout: _Sum, divisor: int) -> Iterator[Order]:
    """From first to last; as measured; and in interleaved partial sums, which is all that a dump allows."""
    yield (terms := [*range(math.prod(layout.lengths))])
    if side.is_live and not layout.running:
        with suppress(OverflowError, RecursionError):
            yield _measured(side, layout, divisor, terms, [])
    for lanes in (2**k for k in range(1, 9) if 2**k <= len(terms) and not layout.running):
        sums: list[Order] = [terms[i::lanes] for i in range(lanes)]
        yield sums
        while half := len(sums) // 2:
            sums = [[a, b] for a, b in zip(sums[:half], sums[half:], strict=True)]
        yield sums[0]


def _measured(side: Experiments, layout: _Sum, divisor: int, terms: list[int], costs: list[int]) -> Order:
    """A huge term and its negative absorb every small term that is added before the two meet.

    So the result counts the terms outside the smallest partial sum that holds both (the method of FPRev).
    """
    (first, *others), (name, *_), trials = terms, layout.factors, []
    if len(others) < 2:
        return terms if others else first
    costs.append(len(others) * (1 + side.size // 10_000))
    if sum(costs) > _MOST_PROBES:
        raise OverflowError
    huge, small = 2.0 ** (dtypes.finfo(side.result.dtype).maxexp - 2), 2.0 ** (-14 if divisor > 1 else -24)
    ones = {id(side.known[factor]): np.ones_like(side.known[factor]) for factor in layout.factors}
    for k in others:
        new = ones | {id(side.known[name]): (x := np.full_like(side.known[name], small))}
        for i, value in ((first, huge), (k, -huge)):
            layout.view(name, x)[np.unravel_index(i, layout.lengths)] = value
        inputs = {key: new.get(id(x), x) for key, x in side.record.inputs.items()}
        trials.append((inputs, {key: new.get(id(g), g) for key, g in side.record.upstream.items()}))
    outside = np.nan_to_num(np.rint([float(y.flat[0]) * divisor / small for _, y in side.run(trials)]))
    groups = [np.compress(outside == count, others).tolist() for count in np.unique(outside)[::-1]]
    return [first, *(_measured(side, layout, divisor, group, costs) for group in groups)]


def _described(layout: _Sum, order: Order, fused: int, own: str, dtype: str, ending: str) -> Explanation:
    def term(k: int, sign: str = " * ") -> str:
        index = np.unravel_index(n - 1 - k if layout.running < 0 else k, layout.lengths)
        texts = [f"{name}[{', '.join(at).format(*index)}]" for name, at in layout.factors.items()]
        return sign.join(text if dtype == own else f"{dtype}({text})" for text in texts)

    def formula(order: Order) -> str:
        def add(*texts: str) -> str:
            return " + ".join(f"({text})" if " + " in text else text for text in texts)

        return ending.format(_added(order, fused, term, add, lambda k, c: f"fma({term(k, ', ')}, {c})"))

    n, brief = math.prod(layout.lengths), ending.format(_brief(order))
    text = say("It adds the terms t in {dtype}, from left to right: {order}.", dtype=dtype, order=brief)
    if fused:
        text = say("{text} The first {count} products are fused (FMA).", text=text, count=fused)
    text = say("{text} The terms are counted from the last.", text=text) if layout.running < 0 else text
    if n > _SPELLED or (layout.running and ":" in term(0)):
        return Explanation(text)
    running = (formula(order[: k + 1]) for k in range(n)[:: layout.running or 1])
    return Explanation(text, f"[{', '.join(running)}]" if layout.running else formula(order))


def _brief(order: list[Order]) -> str:
    """A slice stands for evenly spaced terms at the start of a partial sum."""
    steps = np.diff(order[: next((i for i, k in enumerate(order) if not isinstance(k, int)), None)])
    count = 1 + next((i for i, step in enumerate(steps) if step != steps[0]), len(steps))
    texts = [f"t[{k}]" if isinstance(k, int) else f"({_brief(k)})" for k in order]
    if count > 2:
        texts[:count] = [f"t[{order[0]}:{order[count - 1] + 1}:{steps[0]}]".replace(":1]", "]")]
    return re.sub(r"\((t\[[\d:]+\])\)", r"\1", " + ".join(texts))

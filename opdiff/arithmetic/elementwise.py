"""The formula of a result in which each element depends on the elements at its own position."""

from contextlib import suppress
from functools import partial

import numpy as np

from opdiff.arithmetic.experiments import Experiments, Explanation, Sample
from opdiff.arithmetic.formulas import Node
from opdiff.arithmetic.guesses import guesses
from opdiff.arithmetic.rewriting import Search
from opdiff.dtypes import Array
from opdiff.text.phrases import say

_POINTS = 192  # elements that the search looks at
_VECTOR = 64  # elements: a multiple of every processor's vector


def explain_elementwise(side: Experiments, solved: list[Node]) -> Explanation | None:
    """`solved` gathers what was found. The other side tries that first, so that equal formulas read alike."""
    head = np.arange(side.result.size) < 2 ** (side.result.size.bit_length() - 1)  # before any scalar tail
    if not (formula := _solve(side, side.fresh(2 * _POINTS, 2), head, solved)):
        return None
    misses = side.misses(formula, samples := [*side.fresh(), (side.known, side.result)])
    is_rare = side.is_live and 0 < misses.any(0).mean() <= 0.5 and misses[:, head].mean() < 0.01
    if is_rare and (other := _solve(side, samples, misses.sum(0) > 0, solved)):
        samples += side.fresh()
        misses, other_misses = side.misses(formula, samples), side.misses(other, samples)
        if not other_misses.any():
            formula, misses = other, other_misses
        elif not ((tail := misses.any(0)) & other_misses.any(0)).any() and len(samples) > 16:
            facts = {"formula": formula, "other": other, "count": tail.sum(), "first": tail.argmax()}
            text = say(
                "Most elements are {formula}. The other {count}, from flat index {first}, are {other}, as in the scalar tail of a vector loop.",
                **facts,
            )
            return Explanation(text)
    if not misses.any():
        return Explanation(say("Every bit is given by {formula}.", formula=formula), formula)
    facts = {"formula": formula, "share": int(100 * (1 - misses.mean()))}
    text = say("No formula gives every bit. The closest gives {share}% of the elements: {formula}.", **facts)
    return Explanation(text) if 4 * misses.mean() < np.mean(side.result != 0) and len(formula) < 80 else None


def _solve(side: Experiments, samples: list[Sample], positions: Array, solved: list[Node]) -> str:
    """The closest formula at these positions. Half of a dump's elements are kept back to test it."""
    target, known = np.hstack([y.ravel() for _, y in samples]), {}
    for name in side.known:
        with suppress(ValueError):  # it has another shape
            known[name] = np.hstack([np.broadcast_to(x[name], y.shape).ravel() for x, y in samples])
    at = np.flatnonzero(np.tile(positions, len(samples)) & np.isfinite([target, *known.values()]).all(0))
    if len(at := side.rng.permutation(at)[: min(_POINTS, len(at) // (2 - side.is_live))]) < 8 or not known:
        return ""
    is_vector, padded = positions[:_VECTOR].sum() == _VECTOR, len(at) + -len(at) % _VECTOR
    kernel = partial(_kernel, side, *((np.arange(len(at)), padded) if is_vector else (at, len(positions))))
    search = Search({name: x[at] for name, x in known.items()}, target[at], (kernel, side.kernel))
    found, hints = guesses(side, list(known))
    if not (node := search.closest(solved + found, hints)):
        return ""
    solved.append(node)
    formula = node.text(target.dtype.name)
    masked = [f"where(out != out, out, {formula})"] if np.isnan(known.get("out", 0)).any() else []
    return next((text for text in [formula, *masked] if not side.misses(text, samples).any()), formula)


def _kernel(side: Experiments, at: Array, size: int, name: str, *args: Array) -> Array:
    """Run it on arrays of this size with the values `at` their places, since a tail may round differently."""
    runs, run = np.unique(at // size, return_inverse=True)
    tables = np.ones((len(runs), len(args), size), args[0].dtype)
    tables[run, :, at % size] = np.stack(args, 1)
    return np.stack(side.kernels(name, list(tables)))[run, at % size]

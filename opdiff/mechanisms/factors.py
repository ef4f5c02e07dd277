"""The wrong result is the right one times something, or has a constant in a denominator."""
# ruff: noqa: B007, B023

from collections.abc import Callable, Iterator
from itertools import product
from math import log, pi, prod
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.mechanisms.fault import Fault, Guess, Predict, Sample, roundings, text
from opdiff.text.phrases import say

_FAMOUS = {"ln(2)": log(2), "ln(10)": log(10), "sqrt(2)": 2**0.5, "pi": pi, "(pi/180)": pi / 180}
_FAMOUS |= {f"1/{name}": 1 / value for name, value in _FAMOUS.items()}
_GUARDS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {  # what q becomes, and c given that
    "added-constant: root": (lambda q, c: q * np.sqrt(1 + c / q**2), lambda q, new: new**2 - q**2),
    "added-constant": (np.add, lambda q, new: new - q),
    "clamp": (np.maximum, lambda q, new: new),
}


def factor(fault: Fault) -> Iterator[Guess]:
    """On the whole result, or on the part of it that vanishes with one input."""

    def scaled(by: Predict) -> Predict:
        def predict(x: Sample) -> Any:
            rest = x.but({part: np.zeros_like(x.inputs[part])}, {}, x.changed).right if part else 0
            return rest + by(x) * (x.right - rest)

        return predict

    first = fault.first
    for part in ["", *list(first.floats)[:5]]:
        rest = scaled(lambda _: 0)(first) if part else 0
        ratio = np.median(((first.wrong - rest) / (first.right - rest)).real[fault.mask][::2])
        if ratio and np.isfinite(ratio) and first.bears_out(scaled(lambda _: ratio)):
            for shown, why, c, by in _reasons(fault, ratio, scaled):
                key = "factor: part" if part else "factor"
                yield fault.guess(key, scaled(by), c, name=part, factor=shown, why=why)


def _reasons(fault: Fault, ratio: float, scaled: Any) -> Iterator[tuple[str, str, float | None, Predict]]:
    """A factor is told in terms of the call only if it follows those terms when they change."""
    named = {k: n for k, n in _counts(fault.first).items() if n and (n != 1 or k == "1" or fault.is_live)}
    near = min(fault.precision, abs(ratio - 1) / 8)
    fits = [(a, b) for a, b in product(named, named) if abs(named[a] / named[b] / ratio - 1) < near]
    others = [(x, _counts(x)) for x in (_other_calls(fault) if fits and fault.is_live else ())]
    for a, b in sorted(fits, key=lambda pair: "1" not in pair):
        words = {"a": a, "b": b, "m": text(named[a]), "n": text(named[b])}
        why = say(": it divides by {b} ({n}), and not by {a} ({m})", **words)
        if not fault.is_live:
            why = say(": in this call, that equals ({a}) / ({b})", **words)
        elif a == "1":
            why = say(": it divides by {b} ({n}) once too often, or fails to multiply by it", **words)
        elif b == "1":
            why = say(": it fails to divide by {a} ({m}), or multiplies by it once too often", **words)
        varies = all(k == "1" or any(n.get(k) != named[k] for _, n in others) for k in (a, b))
        follows = all(a in n and b in n and x.bears_out(scaled(lambda _: n[a] / n[b])) for x, n in others)
        is_precise = near < 1e-4 or named[a] % 1 == named[b] % 1 == 0
        is_telling = is_precise and abs(abs(np.log2(ratio)) - 1) > near
        if (varies and follows) if fault.is_live else is_telling:  # in a dump, a size of 2 is mere chance
            shown = "{m}/{n}".format_map(words).removesuffix("/1")
            yield shown, why, None, lambda x: _counts(x)[a] / _counts(x)[b]
    plain = {text(k): k for k in roundings(ratio, 2)} | _FAMOUS
    plain |= {f"float32(1/{n:g}) * {n:g}": float(np.float32(1 / n)) * float(n) for n in named.values()}
    plain |= {text(k): k for k in roundings(ratio, 6)} | {f"1{k:+g}": 1 + k for k in roundings(ratio - 1)}
    yield from ((shown, "", k, lambda _: k) for shown, k in plain.items() if abs(k / ratio - 1) < near)


def _counts(sample: Sample) -> dict[str, float]:
    """The call's arguments, counts and sizes."""
    given, lengths = sample.numbers, dict[str, float]()
    found = {"1": 1, **given} | {f"1 - {name}": 1 - x for name, x in given.items() if 0 < x < 1}
    lists = {k: x for k, x in sample.arguments.items() if type(x) in (list, tuple)}
    found |= {f"prod({k})": prod(x) for k, x in lists.items() if {*map(type, x)} == {int}}
    for name, x in sorted(sample.inputs.items(), key=lambda item: dtypes.is_inexact(item[1].dtype)):
        for value, left_out in [*given.items(), ("0", 0), ("NaN", np.nan)]:
            count = say("the number of elements of {name} that are not {value}", name=name, value=value)
            kept = x == x if value == "NaN" else x != left_out
            found |= {count: kept.sum()} if not kept.all() or sample is not sample.fault.first else {}
        lengths[size := say("the number of elements of {name}", name=name)] = x.size
        lengths |= {f"{name}.shape[{axis}]": n for axis, n in enumerate(x.shape)}
        for where, y in {sample.fault.key: sample.right, **sample.right_run.outputs}.items():
            lengths[say("{count} for each element of {where}", count=size, where=where)] = x.size // y.size
    for where, y in sample.right_run.outputs.items():
        lengths |= {f"{where}.shape[{axis}]": n for axis, n in enumerate(y.shape)}
    found |= lengths | {say("{count} minus 1", count=name): n - 1 for name, n in lengths.items()}
    for name in (name for name, n in (lengths | given).items() if " " not in name and n > 0):
        found |= {f"sqrt({name})": found[name] ** 0.5, f"sqrt({name} - 1)": abs(found[name] - 1) ** 0.5}
    return found | {f"sum({name})": x.real.sum() for name, x in sample.floats.items()}


def _other_calls(fault: Fault) -> Iterator[Sample]:
    """The call with each number among its arguments changed, and with longer axes."""

    def longer(x: Array) -> Array:
        ends = [(0, (n + 1) * (m == n and axis in (i, None))) for i, m in enumerate(x.shape)]
        return np.pad(x, ends, "wrap") if x.ndim else x

    first, g = fault.first, fault.first.upstream
    for name, x in first.numbers.items() if fault.vary else ():
        yield from fault.sample({}, g, False, {name: x + 1 if type(x) is int else x * 0.75})
    axes = [(axis, n) for x in first.inputs.values() for axis, n in enumerate(x.shape)]
    for axis, n in dict.fromkeys([*axes, *((None, n) for _, n in axes)]):
        inputs = {name: longer(x) for name, x in first.inputs.items()}
        if outputs := fault.trial.rerun(inputs, backward=False, sides=(1,))[0].outputs:
            fed: Any = {k: np.resize(g[k], y.shape) for k, y in outputs.items() if k in g}
            yield from fault.sample(inputs, fed, False)


def guarded_denominator(fault: Fault) -> Iterator[Guess]:
    """An epsilon or a floor changes a quantity, and the result is proportional to a power of that."""

    def predict(x: Sample) -> Any:
        q, bare = x.derived[name], x.but({}, {}, without) if without else x
        return bare.right * np.nan_to_num(guarded(q, c) / q, nan=1) ** power

    first, at = fault.first, fault.witness
    for without in [{}, *({name: 0.0} for name, x in first.numbers.items() if fault.vary and 0 < x < 0.2)]:
        ratio = abs(first.wrong[at] / (first.but({}, {}, without) if without else first).right[at])
        # A norm and an rms give the same guess with other constants. A power of ten is the likelier one.
        for is_plain, name, power, key in product((True, False), first.derived, (-1, 1, -2, -0.5), _GUARDS):
            guarded, solve = _GUARDS[key]
            q = np.broadcast_to(first.derived[name], fault.mask.shape)[at].real
            is_new = power != 1 or key.endswith("root")  # else it is a plain change of an input or the result
            for c in roundings(solve(q, q * ratio ** (1 / power)), 2) if is_new else ():
                if c > 0 and is_plain == (np.log10(c) % 1 == 0):
                    yield fault.guess(key + " squared" * (power == -2 and "root" in key), predict, c, q=name)


def stray_array(fault: Fault) -> Iterator[Guess]:
    """An array of the call is a factor or a term on one side only."""
    operations = {"*": np.multiply, "/": np.divide, "+": np.add, "-": np.subtract}
    for name, (sign, f) in product(fault.first.derived, operations.items()):
        operand = f"({name})" if " - " in name else name
        yield fault.guess("formula: operand", lambda x: f(x.right, x.derived[name]), sign=sign, name=operand)
    for axis in [None, *range(fault.mask.ndim)] if fault.key.is_gradient else ():
        yield fault.guess("ties", lambda x: x.right * (x.right != 0).sum(axis, keepdims=True))

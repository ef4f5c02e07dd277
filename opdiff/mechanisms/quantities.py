"""The numbers and arrays of a call, by name, in whose terms a guess is told."""

import math
from itertools import pairwise, permutations

import numpy as np

from opdiff import dtypes
from opdiff.judge import sizes
from opdiff.judge.trial import Arrays
from opdiff.mechanisms.fault import Sample
from opdiff.text.phrases import say


def roundings(number: float, most: int = 3) -> list[float]:
    """What a programmer may have typed for a measured constant, the likeliest first."""
    typed = [float(f"{number:.{digits}g}") for digits in range(1, most + 1)]
    typed.insert(1, float(np.sign(number) * 2 ** np.round(np.log2(abs(number)))))
    return [x for x in dict.fromkeys(typed) if abs(x - number) < abs(number) / 10]


def numbers(sample: Sample) -> dict[str, float]:
    return {name: x for name, x in sample.arguments.items() if type(x) in (int, float)}


def counts(sample: Sample) -> dict[str, float]:
    """The call's arguments, counts and sizes."""
    given, lengths = numbers(sample), dict[str, float]()
    found = {"1": 1, **given} | {f"1 - {name}": 1 - x for name, x in given.items() if 0 < x < 1}
    lists = {k: x for k, x in sample.arguments.items() if type(x) in (list, tuple)}
    found |= {f"prod({k})": math.prod(x) for k, x in lists.items() if {*map(type, x)} == {int}}
    for name, x in sorted(sample.inputs.items(), key=lambda item: dtypes.is_inexact(item[1].dtype)):
        for value, left_out in [*given.items(), ("0", 0), ("NaN", np.nan)]:
            count = say("the number of elements of {name} that are not {value}", name=name, value=value)
            kept = x == x if value == "NaN" else x != left_out
            found |= {count: kept.sum()} if not kept.all() or sample is not sample.fault.first else {}
        lengths[size := say("the number of elements of {name}", name=name)] = x.size
        lengths |= {f"{name}.shape[{axis}]": n for axis, n in enumerate(x.shape)}
        for where, y in {sample.fault.key: sample.right, **sample.right_run.outputs}.items():
            lengths[say("{count} for each element of {where}", count=size, where=where)] = x.size // y.size
    lengths |= {
        f"{k}.shape[{i}]": n for k, y in sample.right_run.outputs.items() for i, n in enumerate(y.shape)
    }
    found |= lengths | {say("{count} minus 1", count=name): n - 1 for name, n in lengths.items()}
    roots = {name: n for name, n in (lengths | given).items() if " " not in name and n > 0}
    found |= {
        f"sqrt({k}{less})": abs(n - bool(less)) ** 0.5 for k, n in roots.items() for less in ("", " - 1")
    }
    return found | {f"sum({name})": x.real.sum() for name, x in sample.floats.items()}


def aligned(sample: Sample) -> Arrays:
    """The inputs, and for a gradient the output and its upstream `g`, as the result's elements see them."""
    shape, found, own = sample.wrong.shape, {}, {}
    if sample.fault.key.is_gradient and "out" in sample.upstream:
        own = {"out": np.asarray(sample.right_run.array("out")), "g": sample.upstream["out"]}
    for name, x in (sample.inputs | own).items():
        leading = x.reshape(x.shape + (1,) * (len(shape) - x.ndim))  # ids select rows, and rows are reduced
        fits = (sizes.aligned(y, shape) for y in ((x, leading) if name in sample.floats else (leading, x)))
        found[name] = next((y for y in fits if y is not None), None)
    return {name: x for name, x in found.items() if x is not None}


def derived(sample: Sample) -> Arrays:
    """The aligned arrays, and what kernels commonly divide by or compare."""
    if not (found := sample.quantities):
        arrays = aligned(sample)
        found |= {"out": sample.right} if "out" in arrays or not sample.fault.key.is_gradient else {}
        found |= arrays
        floats = [name for name in arrays if name in sample.floats][:3]
        found |= {f"{a} - {b}": arrays[a] - arrays[b] for a, b in permutations(floats, 2)}
        found |= {f"hypot({a}, {b})": np.hypot(abs(arrays[a]), abs(arrays[b])) for a, b in pairwise(floats)}
        found |= {say("the divisor of g"): abs(arrays["g"] / sample.right)} if "g" in arrays else {}
        for name, x in ((name, arrays[name]) for name in floats):
            found |= {f"1 - {name}": 1 - x, f"{name} * (1 - {name})": x * (1 - x)}
            for axis in [*reversed(range(x.ndim)), None]:
                squares = (abs(x) ** 2).sum(axis, keepdims=True)
                found[f"norm({name}, axis={axis})"] = np.sqrt(squares)
                found[f"rms({name}, axis={axis})"] = np.sqrt(squares * squares.size / x.size)
                found[f"std({name}, axis={axis})"] = x.std(axis, keepdims=True)
                found[f"std({name}, axis={axis}, ddof=1)"] = x.std(axis, ddof=1, keepdims=True)
                found[f"sum({name}, axis={axis})"] = x.sum(axis, keepdims=True)
    return found

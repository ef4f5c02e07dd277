"""The wrong side computes another formula: a well-known one, or any short one."""
# ruff: noqa: B023

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.judge.sizes import spread
from opdiff.mechanisms.fault import MISFIT, Fault, Guess, Sample

_UNARY = {name: getattr(np, name) for name in "exp log sqrt square tanh abs sign sin cos floor trunc".split()}
_UNARY |= {name: partial(dtypes.cast, dtype=name) for name in ("float16", "bfloat16")}
# Each function is rounded once, as a good math library's is.
_UNARY = {name: lambda x, f=f: f(dtypes.widen(x)).astype(x.dtype) for name, f in _UNARY.items()}
_BINARY = {"*": np.multiply, "/": np.divide, "+": np.add, "-": np.subtract}
_KNOWN = """
0.5 * X * (1 + tanh(0.7978845608 * (X + 0.044715 * X * X * X))); X / (1 + exp(-1.702 * X)); X * tanh(log(1 + exp(X)))
exp(X) / (1 + exp(X)); (exp(X) - exp(-X)) / 2; (exp(X) + exp(-X)) / 2; (exp(X) - exp(-X)) / (exp(X) + exp(-X))
(exp(2 * X) - 1) / (exp(2 * X) + 1); log(X + sqrt(X * X + 1)); log(1 / (1 + exp(-X))); floor(X + 0.5)
sqrt(X * X + Y * Y); log(exp(X) + exp(Y)); X - Y * trunc(X / Y); X - Y * floor(X / Y)
exp(X) / sum(exp(X)); log(sum(exp(X))); X - log(sum(exp(X))); log(exp(X - max(X)) / sum(exp(X - max(X))))
sqrt(sum(X * X)); mean(X * X) - mean(X) * mean(X)
"""


def _leaves(sample: Sample) -> dict[str, Any]:
    """In the dtype in which the wrong side ran, and with its own output."""
    arrays = sample.aligned | {k: x for k, x in sample.floats.items() if x.size > sample.wrong.size}
    if "out" in arrays and (own := np.asarray(sample.wrong_run.array("out"))).shape == sample.wrong.shape:
        arrays["out"] = np.where(np.isfinite(own), own, arrays["out"])
    dtype = sample.wrong.dtype if sample.fault.is_wide else sample.fault.dtype
    return {k: dtypes.cast(x, dtype) for k, x in (arrays | sample.numbers).items() if k.isidentifier()}


def _value(formula: str, leaves: dict[str, Any], axis: int | None = -1) -> Any:
    """A formula holds only names of the call and the words of this module."""
    reductions = {k: partial(getattr(np, k), axis=axis, keepdims=True) for k in ("sum", "mean", "max")}
    return eval(formula, {"__builtins__": {}, **_UNARY, **reductions}, leaves)


def other_formula(fault: Fault) -> Iterator[Guess]:
    names, leaves = list(fault.first.floats)[:2], _leaves(fault.first)
    # Too many formulas give NaN from inf; and the formula of a reference may just be the operator's own.
    if not (names and fault.is_finite) or (fault.side and fault.is_wide and not fault.is_blamed):
        return
    known = re.split(r"; |\n", _KNOWN.strip()) if {*names} <= {*leaves} else []
    known = [re.sub("[XY]", lambda match: names[-(match[0] == "Y")], formula) for formula in known]
    for formula in chain(known, _short_formulas(fault)):
        tree, key, part = ast.parse(formula), "formula" if fault.is_wide else "formula: rounded", ""
        for node in (ast.unparse(x) for x in ast.walk(tree) if isinstance(x, ast.BinOp | ast.Call)):
            with suppress(*MISFIT):
                wide = _value(node, {k: dtypes.widen(x) * np.longdouble(1) for k, x in leaves.items()})
                if (np.isinf(_value(node, leaves)) & np.isfinite(wide)).any():
                    key, part = "formula: overflow", node
        told = partial(fault.guess, key, formula=ast.unparse(tree), dtype=fault.dtype.name, part=part)
        for axis in (-1, 0, None) if re.search(r"(sum|mean)\(", formula) else (-1,):
            yield told(lambda x: _value(formula, _leaves(x), axis).reshape(x.wrong.shape))


def _short_formulas(fault: Fault) -> Iterator[str]:
    """Those of up to three operations, maybe times `g`, that fit some elements of each sample. Exact ones first."""
    samples = [x for x in [fault.first, *fault.samples] if x.gap.shape == fault.mask.shape and x.known.any()]
    names = [k for k, x in _leaves(fault.first).items() if x.shape in ((), fault.mask.shape)][:5]
    columns = []
    for x in samples:
        at = np.flatnonzero(x.differs if x.differs.any() else x.known)
        arrays = np.broadcast_arrays(x.wrong, x.allowed, *map(_leaves(x).__getitem__, names))
        columns.append([y.flat[at[spread(at.size, 32 // len(samples))]] for y in arrays])
    wanted, allowed, *given = map(np.concatenate, zip(*columns, strict=True))
    leaves = dict(zip(names, given, strict=True)) | {str(k): np.full_like(given[0], k) for k in (1, 2)}
    frames = {"{}": leaves["1"], "-{}": -leaves["1"]}
    frames |= {"g * {}": leaves["g"], "-g * {}": -leaves["g"]} if "g" in leaves else {}
    levels, found = [(list(leaves), np.array([*leaves.values()]))], []
    for size in (1, 2, 3):
        distinct: dict[bytes, tuple[str, Array]] = {}
        for template, left, right, values in _combinations(levels):
            for frame, by in frames.items():
                close = np.flatnonzero(distance(by[0] * values[:, 0], wanted[0]) <= allowed[0])
                errors = distance(by * values[close], wanted)
                for i, error in zip(close[fits := (errors <= allowed).all(1)], errors[fits], strict=True):
                    text = frame.format(template.format(left[i // len(right)], right[i % len(right)]))
                    found.append((np.count_nonzero(error), size, len(text), text))
            for operands, row in zip(product(left, right), values, strict=True) if size < 3 else ():
                distinct.setdefault(row.tobytes(), (template.format(*operands), row))
        levels.append(([text for text, _ in distinct.values()], np.array([x for _, x in distinct.values()])))
    yield from (formula for *_, formula in sorted(found)[:8])


def _combinations(levels: list[tuple[list[str], Array]]) -> Iterator[tuple[str, list[str], list[str], Array]]:
    """The formulas with one more operation than the last level has."""
    for name, function in _UNARY.items() if not np.iscomplexobj(levels[0][1]) else ():
        yield name + "({})", levels[-1][0], [""], function(levels[-1][1])
    for (sign, function), k in product(_BINARY.items(), range(len(levels))):
        (left, a), (right, b) = levels[k], levels[-1 - k]
        yield f"({{}} {sign} {{}})", left, right, function(a[:, None], b[None]).reshape(-1, a.shape[1])

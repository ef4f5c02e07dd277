"""Score mechanisms on planted faults: right, none or false. With a file of calls, count those that get one.

python benchmarks/mechanisms.py [--more] [--only WORD] [--calls configs/known_differences.txt]
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from more_faults import FAULTS
from torch.nn import functional as F

import opdiff

Rows = Iterator[tuple[str, str, Any]]
rng = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1, mean: float = 0) -> Any:
    return (rng.standard_normal(shape) * scale + mean).astype("float32")


def backward(forward: Any, gradient: Any) -> Any:
    """A function of x with its own gradient, which gets x, out and g."""

    def function(x: Any) -> Any:
        class Planted(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Any) -> Any:
                ctx.saved = x.detach(), forward(x)
                return ctx.saved[1].clone()

            @staticmethod
            def backward(ctx: Any, g: Any) -> Any:
                return gradient(*ctx.saved, g)

        return Planted.apply(x)

    return function


def running(x: Any, dtype: Any) -> Any:
    total = torch.zeros_like(x[..., 0], dtype=dtype)
    for term in x.unbind(-1):
        total = total + term.to(dtype)
    return total.to(x.dtype)


def standardized(x: Any, spread: Any) -> Any:
    return (x - x.mean(-1, keepdim=True)) / spread


def one_pass(x: Any) -> Any:
    return (x * x).mean(-1) - x.mean(-1) ** 2


KINDS = {"added-constant": "constant", "threshold": "clamp", "accumulator": "narrow", "swapped": "rearranged"}
IDS = torch.tensor([0, 2, 2, 1, 0])
X, WIDE, TINY = normal(4, 6), normal(4, 6, scale=30), normal(4, 6, scale=1e-4)
UNIT = rng.uniform(0.05, 0.95, (4, 6)).astype("float32")

# fmt: off
PLANTED: dict[str, Any] = {  # the faulty function, the right one, their arguments, and what the mechanism must say
    "biased variance": (lambda x: x.var(1, correction=0), lambda x: x.var(1), [X], r"5/6.*shape\[1\] minus 1"),
    "sum for mean": (lambda x: x.sum(0), lambda x: x.mean(0), [X], r"divide by x.shape\[0\]"),
    "no temperature": (lambda x, t: (x * 1.0).softmax(1), lambda x, t: (x / t).softmax(1), [X, 0.4], "t=1.0"),
    "no root of d": (lambda x, y: x @ y.T, lambda x, y: x @ y.T / x.shape[1] ** 0.5, [X, WIDE], r"sqrt\(x.shape\[1\]"),
    "log2": (torch.log2, torch.log, [UNIT], r"ln\(2\)"),
    "half gradient": (backward(torch.square, lambda x, out, g: g * x), torch.square, [X], "0.5 times"),
    "epsilon in a root": (lambda x: (x.square().sum(1) + 1e-8).sqrt(), lambda x: x.norm(dim=1), [TINY], "1e-08 under"),
    "epsilon in a gradient": (backward(torch.norm, lambda x, out, g: g * x / (out**2 + 1e-8).sqrt()), torch.norm, [TINY], "1e-08 under"),
    "epsilon in a log": (lambda x: (x + 1e-6).log(), torch.log, [UNIT * 1e-3], "1e-06 added"),
    "epsilon in a divisor": (lambda x, y: x / (y + 1e-6), lambda x, y: x / y, [X, UNIT * 1e-3], "1e-06"),
    "epsilon outside": (lambda x, eps: standardized(x, x.std(-1, False, True) + eps), lambda x, eps: F.layer_norm(x, x.shape[-1:], eps=eps), [X * 0.02, 1e-5], "outside"),
    "clamped input": (lambda x: x.clamp(max=20).exp(), torch.exp, [WIDE / 2], "at most 20"),
    "clamped result": (lambda x: (x * 2).clamp(-50, 50), lambda x: x * 2, [WIDE], r"\[-50, 50\]"),
    "clamped probability": (lambda x: x.clamp(0.1, 0.9).logit(), torch.logit, [UNIT], "0.1, 1 - 0.1"),
    "flushed": (lambda x: torch.where(x.abs() < 1e-4, 0, x.sin()), torch.sin, [TINY], "< 0.0001"),
    "other axis": (lambda x, axis: x.softmax(-1), lambda x, axis: x.softmax(axis), [X, 0], "for axis=-?1"),
    "other axis, unnamed": (lambda x: x.cumsum(0), lambda x: x.cumsum(1), [X], "transposed"),
    "flipped flag": (lambda x, down: x.sort(descending=not down)[0], lambda x, down: x.sort(descending=down)[0], [X, True], "down=False"),
    "default slope": (lambda x, slope: F.leaky_relu(x), lambda x, slope: F.leaky_relu(x, slope), [X, 0.3], "slope=0.01"),
    "default epsilon": (lambda x, eps: F.layer_norm(x, (6,)), lambda x, eps: F.layer_norm(x, (6,), eps=eps), [X, 0.01], "eps=1e-05"),
    "shift": (lambda x, k: x.roll(-k, 1), lambda x, k: x.roll(k, 1), [X, 2], "k=-2"),
    "no bias": (lambda x, w, b: x @ w.T + 0 * b, lambda x, w, b: x @ w.T + b, [X, UNIT, normal(4)], "b has no effect"),
    "no upstream": (backward(torch.exp, lambda x, out, g: out), torch.exp, [X], "upstream gradient of out has no effect|returns out"),
    "overwrites": (backward(lambda x: x[IDS], lambda x, out, g: torch.zeros_like(x).index_put((IDS,), g)), lambda x: x[IDS], [X], "overwrites"),
    "scatter overwrites": (lambda x, y: x.index_put((IDS,), x[IDS] + y), lambda x, y: x.index_add(0, IDS, y), [X, normal(5, 6)], "overwrites"),
    "transposed": (lambda x: x.inverse().T, torch.inverse, [normal(3, 3)], "transposed"),
    "reversed": (lambda x: x.flip(1).cumsum(1).flip(1), lambda x: x.cumsum(1), [X], "reversed"),
    "no conj": (lambda x, y: (x * y).sum(), lambda x, y: (x.conj() * y).sum(), [X + 1j * UNIT, UNIT + 1j * X], "conjugated"),
    "dropped tail": (lambda x: x[:, :16].sum(1), lambda x: x.sum(1), [normal(4, 19)], "last 3 of 19"),
    "tanh gelu": (lambda x: F.gelu(x, approximate="tanh"), lambda x: F.gelu(x), [X], "0.044715"),
    "naive softmax": (lambda x: x.exp() / x.exp().sum(1, keepdim=True), lambda x: x.softmax(1), [WIDE * 3], "overflows"),
    "naive log1p": (lambda x: (1 + x).log(), torch.log1p, [TINY / 100], r"log\((1 \+ x|x \+ 1)\)"),
    "wrong derivative": (backward(torch.tanh, lambda x, out, g: g * (1 - x * x)), torch.tanh, [X], r"x \* x"),
    "one-pass variance": (one_pass, lambda x: x.var(-1, False), [normal(4, 60, mean=300)], r"E\[x|mean\(x \* x"),
    "float16 accumulator": (lambda x: running(x, torch.float16), lambda x: x.sum(-1), [normal(4, 300, mean=1)], " float16 accumulator"),
    "bfloat16 input": (lambda x, y: x.bfloat16().to(x.dtype) @ y.bfloat16().to(x.dtype).T, lambda x, y: x @ y.T, [X, UNIT], "bfloat16"),
    "float16 inside": (lambda x: x.half().exp().to(x.dtype), torch.exp, [X], " float16"),
    "half away from zero": (lambda x: (x.abs() + 0.5).floor() * x.sign(), torch.round, [np.array([0.5, 1.5, -2.5, 3.2], "float32")], "away from 0"),
    "two faults at once": (lambda x: x.sin() * x.flip(0).cos().exp(), torch.sin, [X], "^$"),
}
# fmt: on


def score(found: opdiff.Result, expected: str) -> tuple[str, str]:
    mechanism = next((d.mechanism for d in found.differences if d.mechanism), "")
    return "right" if re.search(expected, mechanism) else "false" if mechanism else "none", mechanism


def planted(word: str) -> Rows:
    for name, (faulty, right, arguments, expected) in PLANTED.items():
        if re.search(word, name):
            found = opdiff.check(opdiff.Case.pair(faulty, right, *arguments), "torch", "torch")
            yield name, *score(found, expected)


def more(word: str) -> Rows:
    """These name a kind and a number. Whether a sentence of another kind is true takes reading."""
    for fault in (fault for fault in FAULTS if re.search(word, fault.name)):
        found = opdiff.check(opdiff.Case.pair(fault.faulty, fault.honest, **fault.args), "torch", "torch")
        told = next((d for d in found.differences if d.where == fault.where and d.mechanism), None)
        if told is None:
            yield fault.name, "right" if fault.kind == "none" else "none", ""
            continue
        has_number = not (fault.number and told.constant) or np.isclose(told.constant, fault.number, 1e-3, 0)
        is_expected = KINDS.get(told.mechanism_kind or "", told.mechanism_kind) == fault.kind and has_number
        yield fault.name, "right" if is_expected else "other", told.mechanism


def real(path: str) -> Rows:
    for line in (line.strip() for line in open(path) if line.startswith("paddle")):  # noqa: SIM115
        if (found := opdiff.check(line)).differences:
            mechanism = score(found, "")[1]
            yield line[:90], "told" if mechanism else "none", mechanism


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--calls")
    parser.add_argument("--more", action="store_true", help="the faults of more_faults.py")
    args = parser.parse_args()
    scores, seconds, start = Counter[str](), [], time.perf_counter()
    for name, outcome, mechanism in (
        real(args.calls) if args.calls else (more if args.more else planted)(args.only)
    ):
        seconds.append(time.perf_counter() - start)
        scores[outcome] += 1
        print(f"{outcome:5} {seconds[-1]:4.1f} s  {name}: {mechanism}", flush=True)
        start = time.perf_counter()
    print(dict(scores), f"median {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    main()

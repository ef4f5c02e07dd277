"""Do the formulas of `result.arithmetic` give every bit on new inputs?

    python benchmarks/arithmetic.py [NAME ...]

Each formula is evaluated here, with the frameworks in this process, on inputs that opdiff never saw.
"""

import re
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import paddle
import torch

import opdiff

SIZE, TRIALS = 1024, 20
GRADIENTS = {
    (0.05, 6): "reciprocal sqrt rsqrt log log2 log10 log1p",
    (-0.99, 0.99): "asin acos atanh",
    (0.01, 0.99): "logit",
    (-5, 5): "exp expm1 sin cos tan atan tanh asinh erf F.sigmoid F.silu F.softplus F.gelu",
}
SUMS, LENGTHS = "sum mean dot cumsum", (7, 32, 1000)
DESCRIBED = r".* in (\w+), from left to right: (.*?)\.(?: The first (\d+) products are fused \(FMA\)\.)?"
rng = np.random.default_rng(2024)


def tensor(framework: Any, array: Any) -> Any:
    return (
        paddle.to_tensor(array, stop_gradient=False)
        if framework is paddle
        else torch.tensor(array).requires_grad_()
    )


def function(framework: Any, name: str) -> Any:
    return getattr(framework.nn.functional if "F." in name else framework, name.removeprefix("F."))


def evaluate(formula: str, framework: Any, **known: Any) -> Any:
    def fma(a: Any, b: Any, c: Any) -> Any:
        return (np.float64(a) * np.float64(b) + np.float64(c)).astype(np.result_type(a, b, c))

    def kernel(name: str) -> Any:
        return lambda *args: function(framework, name)(*(tensor(framework, x) for x in args)).detach().numpy()

    scope = {name: kernel(name) for name in re.findall(r"(\w+)\(", formula)}
    scope |= {
        "fma": fma,
        "where": np.where,
        "float16": np.float16,
        "float32": np.float32,
        "float64": np.float64,
    }
    return np.asarray(eval(formula, scope | known))


def gradient_holds(name: str, domain: tuple[float, float], framework: Any, told: dict[str, Any]) -> bool:
    x, g = np.float32(rng.uniform(*domain, SIZE)), np.float32(rng.normal(size=SIZE))
    out = function(framework, name)(leaf := tensor(framework, x))
    out.backward(tensor(framework, g).detach())
    known = {"x": x, "g": g, "out": out.detach().numpy()}
    return (
        told["formula"]
        and evaluate(told["formula"], framework, **known).tobytes() == leaf.grad.numpy().tobytes()
    )


def sum_holds(name: str, n: int, framework: Any, told: dict[str, Any]) -> bool:
    x, y = rng.normal(size=(2, n)).astype("float32")
    args = [tensor(framework, a) for a in ((x, y) if name == "dot" else (x,))]
    out = function(framework, name)(*args, *[0] * (name == "cumsum")).detach().numpy()
    if told["formula"]:
        return evaluate(told["formula"], framework, x=x, y=y).tobytes() == out.tobytes()
    if not (said := re.fullmatch(DESCRIBED, told["summary"])):
        return False
    dtype, order, fused = np.dtype(said[1]).type, said[2], int(said[3] or 0)
    terms = [
        Term(a, b, dtype, k < fused)
        for k, (a, b) in enumerate(zip(x, y if name == "dot" else x**0, strict=True))
    ]
    add_up = (
        (lambda terms: np.array(list(accumulate(terms, initial=dtype(0)))[1:]))
        if name == "cumsum"
        else partial(sum, start=dtype(0))
    )
    order = re.sub(r"t\[\d+:[\d:]+\]", r"add_up(\g<0>)", order)
    return evaluate(order, framework, t=terms, add_up=add_up).tobytes() == out.tobytes()


class Term:
    """A product in a described sum. If it is fused, it is not rounded before it is added."""

    __array_ufunc__ = None

    def __init__(self, a: Any, b: Any, dtype: Any, is_fused: bool) -> None:
        self.rounded, self.dtype = dtype(a) * dtype(b), dtype
        self.added = np.float64(a) * np.float64(b) if is_fused else self.rounded

    def __add__(self, other: Any) -> Any:
        return self.rounded + other

    def __radd__(self, total: Any) -> Any:
        return self.dtype(total + self.added)


def measure(name: str, size: int, where: str, holds: Callable[..., bool]) -> list[str]:
    tensors = ", ".join([f'Tensor([{size}],"float32")'] * (2 if name == "dot" else 1))
    result = opdiff.check(f"paddle.{name.replace('F.', 'nn.functional.')}({tensors})", bitwise=True)
    start, cpu = time.perf_counter(), time.process_time()
    told = result.arithmetic(where).to_dict()
    print(
        f"{name} [{size}]: {time.perf_counter() - start:.1f} s, {time.process_time() - cpu:.1f} s of CPU here"
    )
    marks = []
    for framework, side in zip((paddle, torch), told.values(), strict=True):
        is_exact = all(holds(framework, side) for _ in range(TRIALS))
        marks.append("exact" if is_exact else "FALSE" if side["formula"] else "none")
        print(f"    {framework.__name__:7}{marks[-1]:6}{(side['formula'] or side['summary'])[:110]}")
    return marks


def main(wanted: list[str]) -> None:
    gradients = [
        measure(name, SIZE, "grad:x", partial(gradient_holds, name, domain))
        for domain, names in GRADIENTS.items()
        for name in names.split()
        if name in wanted or not wanted
    ]
    sums = [
        measure(name, n, "out", partial(sum_holds, name, n))
        for name in SUMS.split()
        for n in LENGTHS
        if name in wanted or not wanted
    ]
    for kind, rows in (("gradients", gradients), ("sums", sums)):
        false = sum(row.count("FALSE") for row in rows)
        print(
            f"{kind}: both sides exact for {rows.count(['exact'] * 2)} of {len(rows)}; {false} false formulas"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1:])

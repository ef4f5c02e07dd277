"""Judge simulated float16 and bfloat16 dumps: honest ones must match, and planted faults must be found.

An honest dump is Paddle's result in float32 for the same input bits, rounded once, as GPU kernels compute.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

import opdiff
from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs

Arrays = dict[str, Array]
F = "nn.functional."


def total(terms: Array, dtype: str) -> Array:
    """The running sums along the last axis, each rounded to the dtype."""
    return np.add.accumulate(dtypes.cast(terms, dtype), axis=-1).astype(float)


# The call, with T for the dtype; and its output with a narrow accumulator, if it has a long sum.
CALLS: dict[str, Callable[..., Array] | None] = {
    "sum(Tensor([8,4096],T), -1)": lambda t, x: total(x, t)[:, -1],
    "mean(Tensor([8,4096],T), -1)": lambda t, x: total(x, t)[:, -1] / 4096,
    "cumsum(Tensor([2,4096],T), -1)": lambda t, x: total(x, t),
    "var(Tensor([8,4096],T), -1)": lambda t, x: total((x - x.mean(-1)[:, None]) ** 2, t)[:, -1] / 4095,
    "logsumexp(Tensor([8,4096],T), -1)": lambda t, x: np.log(total(np.exp(x), t)[:, -1]),
    "linalg.norm(Tensor([8,4096],T), 2, -1)": lambda t, x: total(x * x, t)[:, -1] ** 0.5,
    "matmul(Tensor([8,2048],T), Tensor([2048,8],T))": lambda t, x, y: total(x[:, None] * y.T, t)[..., -1],
    F + "linear(Tensor([8,2048],T), Tensor([2048,8],T))": lambda t, x, w: total(x[:, None] * w.T, t)[..., -1],
    F + "softmax(Tensor([4,4096],T))": lambda t, x: np.exp(x) / total(np.exp(x), t)[:, -1:],
    F + "log_softmax(Tensor([4,4096],T))": lambda t, x: x - np.log(total(np.exp(x), t)[:, -1:]),
    F + "layer_norm(Tensor([256,64],T), list[64], Tensor([64],T), Tensor([64],T))": None,
    F + "conv2d(Tensor([2,8,12,12],T), Tensor([6,8,3,3],T), Tensor([6],T))": None,
    F + "avg_pool2d(Tensor([2,3,16,16],T), 3, 1)": None,
    F + "max_pool2d(Tensor([2,3,16,16],T), 2)": None,
    F + 'cross_entropy(Tensor([64,100],T), Tensor([64],"int64"), reduction="none")': None,
    F + 'embedding(Tensor([2048],"int64"), Tensor([8,16],T))': None,
    F + 'interpolate(Tensor([1,2,8,8],T), list[29,29], mode="bilinear")': None,
    "add(Tensor([512,32],T), Tensor([32],T))": None,
    "linalg.solve(Tensor([8,8],T), Tensor([8,8],T))": None,
    **{f"{name}(Tensor([16,67],T), Tensor([16,67],T))": None for name in ("multiply", "divide", "pow")},
    **{f"{name}(Tensor([16,67],T))": None for name in "exp log sqrt rsqrt tanh sin erf reciprocal".split()},
    **{f"{F}{name}(Tensor([16,67],T))": None for name in "sigmoid gelu silu softplus".split()},
}


def honest(case: opdiff.Case, inputs: Arrays, dtype: str) -> Arrays:
    upstream = dtypes.cast(np.random.default_rng(1).normal(size=8191), dtype)
    values = iter(inputs.values())

    def widened(leaf: object) -> object:
        if not isinstance(leaf, TensorSpec):
            return leaf
        return TensorSpec.of(next(values).astype("float32" if leaf.dtype == dtype else leaf.dtype))

    result = opdiff.check(case.map(widened).with_upstream(upstream), "paddle", "paddle")
    arrays = [*result.runs[0].values.items(), ("upstream", result.upstream["out"])]
    return inputs | {name: dtypes.cast(x, dtype) for name, x in arrays if isinstance(x, np.ndarray)}


def dumps(call: str, dtype: str, seed: int) -> Iterator[tuple[str, opdiff.Case, Arrays, str]]:
    """The kind of each dump, its case, its arrays, and the result that is wrong."""
    case = opdiff.Case.parse("paddle." + call.replace(",T)", f',"{dtype}")'))
    inputs = draw_inputs(bind(case), seed)
    good = honest(case, inputs, dtype)
    first = next(name for name, x in inputs.items() if dtypes.is_inexact(x.dtype))
    yield "honest", case, good, ""
    for where in ("out", f"grad:{first}"):
        cut = good[where].copy()
        cut.reshape(-1)[-max(3, cut.size // 50) :] = 0
        yield "zeroed tail", case, good | {where: cut}, where
    if narrow := CALLS[call]:
        out = narrow(dtype, *map(dtypes.widen, inputs.values()))
        yield "narrow accumulator", case, good | {"out": dtypes.cast(out, dtype)}, "out"
    inputs[first] = inputs[first].copy()
    inputs[first].reshape(-1)[5] = np.nan
    good = honest(case, inputs, dtype)
    if np.isnan(out := good["out"]).any():
        forward = {name: good[name] for name in (*inputs, "out")}
        yield "honest, with NaN", case, forward, ""
        yield (
            "NaN replaced by 0",
            case,
            forward | {"out": np.where(np.isnan(out), out.dtype.type(0), out)},
            "out",
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the calls that contain this")
    args = parser.parse_args()
    tried, right, causes = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    for call in (call for call in CALLS if args.only in call):
        for dtype in ("float16", "bfloat16"):
            for kind, case, arrays, where in dumps(call, dtype, args.seed):
                result = opdiff.check(case, opdiff.Recorded(arrays))
                found = [d for d in result.differences if d.where == where and d.right == "reference"]
                is_right = bool(found) if where else result.verdict == "match"
                tried[kind] += 1
                right[kind] += is_right
                causes.update((kind, d.cause) for d in found[:1])
                if not is_right:
                    told = [(d.where, d.cause, d.right) for d in result.differences]
                    print(f"{kind} {where}: {result.verdict} {told} {case}", file=sys.stderr, flush=True)
    print("| Dump | As expected | Causes |\n|:--|--:|:--|")
    for kind, count in tried.items():
        named = ", ".join(f"{cause} {n}" for (of, cause), n in causes.most_common() if of == kind)
        print(f"| {kind} | {right[kind]} of {count} | {named} |")
    return int(right != tried)


if __name__ == "__main__":
    sys.exit(main())

"""Judge simulated float16 and bfloat16 dumps: honest ones must match, and planted faults must be found.

An honest dump is Paddle's result in float32 for the same input bits, rounded once, as GPU kernels compute.
Honest kernels that round more often are simulated in `honest_kernels.py`.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import honest_kernels
import numpy as np

import opdiff
from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs

Arrays = dict[str, Array]
Dump = tuple[str, opdiff.Case, Arrays, str]
"""Its kind, its case, its arrays, and the result that is wrong."""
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
    "matmul(Tensor([64,256],T), Tensor([256,64],T))": None,
    **{f"{name}(Tensor([2048,64],T), -1)": None for name in ("sum", "mean", "var", "logsumexp")},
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


def in_float32(case: opdiff.Case, inputs: Arrays, dtype: str) -> Arrays:
    upstream = dtypes.cast(np.random.default_rng(1).normal(size=8191), dtype)
    values = iter(inputs.values())

    def widened(leaf: object) -> object:
        if not isinstance(leaf, TensorSpec):
            return leaf
        return TensorSpec.of(next(values).astype("float32" if leaf.dtype == dtype else leaf.dtype))

    result = opdiff.check(case.map(widened).with_upstream(upstream), "paddle", "paddle")
    arrays = [*result.runs[0].values.items(), ("upstream", result.upstream["out"])]
    return {name: x for name, x in arrays if isinstance(x, np.ndarray)}


def rounded(arrays: Arrays, dtype: str) -> Arrays:
    return {name: dtypes.cast(x, dtype) for name, x in arrays.items()}


def dumps(call: str, dtype: str, seed: int) -> Iterator[Dump]:
    case = opdiff.Case.parse("paddle." + call.replace(",T)", f',"{dtype}")'))
    inputs = draw_inputs(bind(case), seed)
    exact = in_float32(case, inputs, dtype)
    good = inputs | rounded(exact, dtype)
    first = next(name for name, x in inputs.items() if dtypes.is_inexact(x.dtype))
    yield "honest", case, good, ""
    for where in ("out", f"grad:{first}"):
        cut = good[where].copy()
        cut.reshape(-1)[-max(3, cut.size // 50) :] = 0
        yield "zeroed tail", case, good | {where: cut}, where
        for factor in (1.01, 0.99) if np.unique(exact[where]).size >= 256 else ():
            yield "bias of 1%", case, good | {where: dtypes.cast(factor * exact[where], dtype)}, where
    if narrow := CALLS[call]:
        out = narrow(dtype, *map(dtypes.widen, inputs.values()))
        yield "narrow accumulator", case, good | {"out": dtypes.cast(out, dtype)}, "out"
    inputs[first] = inputs[first].copy()
    inputs[first].reshape(-1)[5] = np.nan
    good = inputs | rounded(in_float32(case, inputs, dtype), dtype)
    if np.isnan(out := good["out"]).any():
        forward = {name: good[name] for name in (*inputs, "out")}
        yield "honest, with NaN", case, forward, ""
        yield (
            "NaN replaced by 0",
            case,
            forward | {"out": np.where(np.isnan(out), out.dtype.type(0), out)},
            "out",
        )


def other_dumps(seed: int, tensor_cores: Path | None) -> Iterator[Dump]:
    """Kernels that are honest though they round more than once, the same with a bias, and TF32."""
    rng = np.random.default_rng(seed)
    kernels = [x for dtype in ("float16", "bfloat16") for x in honest_kernels.simulated(dtype, rng)]
    for kind, case, out in [*kernels, *(honest_kernels.measured(tensor_cores) if tensor_cores else ())]:
        yield f"honest, {kind}", case, {"out": out}, ""
        if out.dtype != np.float32:
            yield (
                f"bias of 1%, {kind}",
                case,
                {"out": dtypes.cast(1.01 * dtypes.widen(out), out.dtype)},
                "out",
            )
    for case, out in honest_kernels.tf32(rng):
        yield "TF32", case, {"out": out}, "out"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the calls that contain this")
    parser.add_argument("--tensor-cores", type=Path, help="the model_validation folder of MATLAB-tensor-core")
    args = parser.parse_args()
    tried, right, causes = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    calls = [call for call in CALLS if args.only in call]
    planted = (
        x for call in calls for dtype in ("float16", "bfloat16") for x in dumps(call, dtype, args.seed)
    )
    others = (x for x in other_dumps(args.seed, args.tensor_cores) if args.only in x[1].api)
    for kind, case, arrays, where in chain(planted, others):
        result = opdiff.check(case, opdiff.Recorded(arrays))
        found = [d for d in result.differences if d.where == where and d.right == "reference"]
        found = [d for d in found if ("TF32" in d.evidence[0]) == (kind == "TF32")]
        is_right = bool(found) if where else result.verdict == "match"
        tried[kind] += 1
        right[kind] += is_right
        causes.update((kind, d.cause) for d in found[:1])
        if not is_right:
            told = [(d.where, d.cause, d.right) for d in result.differences]
            print(f"{kind} {where}: {result.verdict} {told} {case.brief(0)}", file=sys.stderr, flush=True)
    print("| Dump | As expected | Causes |\n|:--|--:|:--|")
    for kind, count in tried.items():
        named = ", ".join(f"{cause} {n}" for (of, cause), n in causes.most_common() if of == kind)
        print(f"| {kind} | {right[kind]} of {count} | {named} |")
    return int(right != tried)


if __name__ == "__main__":
    sys.exit(main())

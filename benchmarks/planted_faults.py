"""Plant faults, and count how many are found with their cause and side: `python benchmarks/planted_faults.py`.

In float32 they go into the twins of real operators, which run against real Paddle. In 16 bits, which Paddle's
CPU wheel lacks, both sides are torch. Then nothing is planted, and the alarms are counted.
With `--calls FILE`, they go into one matching call of each other operator in that list instead, in its own dtype.
"""

from __future__ import annotations

import argparse
import itertools
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import opdiff
from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.keys import OUT
from opdiff.ops import table
from opdiff.ops.late import F, Tensor, torch

# [2, 3] stands for a float32 tensor. N is 8, or 2,500 where one element in 100,000 is to be wrong.
CALLS = [
    *(f"{name}([N, 40])" for name in "exp log sqrt rsqrt sin cos tan tanh asin atan erf".split()),
    *(f"{name}([N, 40])" for name in "reciprocal square log1p expm1 logit lgamma sinh abs".split()),
    *(
        f"F.{name}([N, 40])"
        for name in "relu gelu silu sigmoid softplus elu softmax log_softmax normalize".split()
    ),
    *(f"{name}([N, 40], [N, 40])" for name in "add subtract multiply divide maximum atan2 hypot".split()),
    *(f"{name}([N, 40, 6], axis=-1)" for name in "sum mean max logsumexp std prod".split()),
    "cumsum([N, 40], axis=1)",
    "matmul([N, 64], [64, 40])",
    "F.linear([N, 32], [32, 40], [40])",
    "F.layer_norm([N, 40], list[40,], [40], [40])",
    "F.conv2d([N, 3, 6, 6], [3, 3, 3, 3])",
    "F.avg_pool2d([N, 3, 8, 8], 2)",
    'F.mse_loss([N, 40], [N, 40], reduction="none")',
    "F.mse_loss([N, 40], [N, 40])",
    "linalg.inv([N, 7, 7])",
    "linalg.norm([N, 40])",
]
HONEST = [
    "matmul([64, 1024], [1024, 64])",
    "F.conv2d([4, 16, 16, 16], [16, 16, 3, 3], [16], padding=1)",
    "F.softmax([32, 2000])",
    "F.layer_norm([64, 768], list[768,], [768], [768])",
    "linalg.inv([64, 64])",
    "sum([1000000])",
    "sum([100000, 4], axis=0)",
]
SCALES = (1e-3, 1e3, 1e9)

Function = Callable[..., Tensor]

HALF: dict[str, Function] = {
    "exp": lambda x: x.exp(),
    "tanh": lambda x: x.tanh(),
    "sigmoid": lambda x: x.sigmoid(),
    "gelu": lambda x: F.gelu(x),
    "silu": lambda x: F.silu(x),
    "softplus": lambda x: F.softplus(x),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "normalize": lambda x: F.normalize(x),
    "mean": lambda x: x.mean(-1),
    "var": lambda x: x.var(-1),
    "cumsum": lambda x: x.cumsum(-1),
    "matmul": lambda x: x @ x.flip(0).T,
}


def narrow_sum(x: Tensor) -> Tensor:
    """Along the last axis, in the tensor's own dtype. Backward is that of the honest sum."""
    total = torch.zeros_like(x[..., 0])
    for term in x.detach().unbind(-1):
        total = total + term
    return only_forward(lambda _: total, x.sum(-1))


# Each is honest with torch's sum, which accumulates in float32.
SUMMING: dict[str, Callable[[Tensor, Function], Tensor]] = {
    "sum": lambda x, total: total(x),
    "sum of magnitudes": lambda x, total: total(x.abs()),
    "norm": lambda x, total: total(x * x).sqrt(),
    "softmax": lambda x, total: (e := (x - x.amax(-1, True).detach()).exp()) / total(e)[..., None],
}


def line(call: str, n: int = 8) -> str:
    call = re.sub(r"(?<!list)(\[[^]]*\])", r'Tensor(\1,"float32")', call.replace("N", str(n)))
    return "paddle." + call.replace("F.", "nn.functional.")


def one_wrong(x: Tensor) -> Tensor:
    """1% off, in the first finite element from the middle on that is above the median."""
    flat = x.detach().reshape(-1)
    usable = (flat.isfinite() & (flat.abs() >= flat.nan_to_num(0, 0, 0).abs().median())).nonzero()[:, 0]
    factor = torch.ones_like(flat)
    factor[usable[len(usable) // 2]] = 1.01
    return x * factor.reshape(x.shape)


def zeroed_tail(x: Tensor) -> Tensor:
    flat = x.reshape(-1).clone()
    flat[-max(len(flat) // 8, 1) :] = 0
    return flat.reshape(x.shape)


def only_forward(change: Function, x: Tensor) -> Tensor:
    out = x.clone()
    out.data = change(x.detach())
    return out


@dataclass(frozen=True)
class Fault:
    name: str
    causes: tuple[str, ...]
    forward: Function | None = None
    backward: Function | None = None
    """What it does to the gradient of the first input."""
    detaches: bool = False

    def planted_in(self, honest: Function, dtype: str) -> Function:
        def faulty(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
            if "dtype-kernel" in self.causes and x.dtype != getattr(torch, dtype):
                return honest(x, *args, **kwargs)
            x = x.detach() if self.detaches else x.clone()
            if self.backward and x.requires_grad:
                x.register_hook(self.backward)
            out = honest(x, *args, **kwargs)
            return only_forward(self.forward, out) if self.forward else out

        return faulty


FORWARD, BACKWARD, KERNEL = ("forward-formula",), ("gradient-formula",), ("dtype-kernel",)
EVERYWHERE = [
    Fault("forward off by 1e-4", FORWARD, forward=lambda y: y * (1 + 1e-4)),
    Fault("backward off by 1e-4", BACKWARD, backward=lambda g: g * (1 + 1e-4)),
    Fault("gradient dropped", ("missing-gradient",), detaches=True),
    Fault("gradient negated", BACKWARD, backward=lambda g: -g),
    Fault("gradient zeroed", BACKWARD, backward=lambda g: g * 0),
]
IN_ALL_DTYPES = [
    *EVERYWHERE,
    Fault("one element in 1e5", FORWARD, forward=one_wrong),
    Fault("NaN replaced by 0", ("nan-propagation", "nan-fill"), forward=lambda y: y.nan_to_num(0)),
]
IN_ONE_DTYPE = [
    Fault("sign flipped", KERNEL, forward=lambda y: -y),
    Fault("tail zeroed", KERNEL, forward=zeroed_tail),
    Fault("gradient tripled", KERNEL, backward=lambda g: 3 * g),
]
SLIGHTLY_OFF = Fault("1.5% off", KERNEL, forward=lambda y: y * 1.015)


class Tally:
    def __init__(self) -> None:
        self.rows: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, row: str, causes: tuple[str, ...], right: str, record: Record, call: str) -> None:
        own = [d for d in record.differences if not d.follows]
        marks = {
            "planted": True,
            "found": bool(own),
            "cause": bool(own) and all(d.cause in causes for d in own),
            "side": bool(own) and all(d.right == right for d in own),
            "false cause": any(d.cause not in (*causes, "unexplained") for d in own),
            "wrong side": any(d.right not in (right, "undecided") for d in own),
        }
        marks["both"] = marks["cause"] and marks["side"]
        for counts in (self.rows[row], self.rows["all"]):
            counts.update({mark: int(holds) for mark, holds in marks.items()})
        if not marks["both"]:
            print(f"{row}: {call}: {[(d.where, d.cause, d.right, d.count) for d in own] or record.summary}")


def with_inputs(record: Record, change: Callable[[np.ndarray], np.ndarray]) -> opdiff.Case:
    assert record.case is not None
    arrays = map(change, record.inputs.values())
    return record.case.map(lambda x: TensorSpec.of(next(arrays)) if isinstance(x, TensorSpec) else x)


def with_a_nan(x: np.ndarray) -> np.ndarray:
    return np.where(np.arange(x.size).reshape(x.shape) == 0, np.nan, x)


def takes_effect(before: Record, after: Record, side: int) -> bool:
    """Negating zeros, say, plants nothing. Nor does a change that leaves only subnormal numbers."""
    for where in before.runs[side].values:
        old, new = (record.runs[side].array(where) for record in (before, after))
        if old is not None and new is None:
            return True
        if old is not None and new is not None:
            is_normal = ~(np.abs(dtypes.widen(old)) < float(dtypes.finfo(old.dtype).tiny))
            if not np.array_equal(old[is_normal].astype(float), new[is_normal].astype(float), equal_nan=True):
                return True
    return False


def plant(fault: Fault, before: Record, tally: Tally, call: str) -> None:
    """In the twin of a call that matches, so that only a difference that the fault makes counts."""
    assert before.case is not None
    op, out = table.find(before.case.api), before.runs[0].array(OUT)
    if before.verdict != "match" or op is None or out is None:
        return
    if "NaN" not in fault.name and np.isnan(out).all():
        return
    faulty = fault.planted_in(op.twin, dtype := before.case.tensors[0].dtype)
    vars(faulty)["__signature__"] = op.signature
    with patch.dict(table.entries(), {before.case.api: replace(op, twin=faulty)}):
        record = examine(before.case, before.settings)
    if takes_effect(before, record, 1):
        tally.add(f"{dtype}, {fault.name}", fault.causes, "subject", record, call)


def against_paddle(calls: list[str], tally: Tally) -> None:
    settings = replace(Settings.of(), confirm=False)
    plans = [*((fault, 1) for fault in IN_ALL_DTYPES), *itertools.product(IN_ONE_DTYPE, (1, *SCALES))]
    for call, (fault, scale) in itertools.product(calls, plans):
        text = line(call, 2500 if "1e5" in fault.name else 8)
        change = with_a_nan if "NaN" in fault.name else lambda x, scale=scale: x * np.float32(scale)
        case = with_inputs(examine(text, settings), change)
        plant(fault, examine(case, settings), tally, f"{call} × {scale:g}")


def in_a_list(lines: list[str], tally: Tally) -> None:
    """Each operator gets a fault in all dtypes and one in its own, in a call from a real tensor to a real tensor."""
    settings, rng = replace(Settings.of(), confirm=False), random.Random(0)
    done = {line(call).partition("(")[0] for call in CALLS}
    for text in rng.sample(lines, len(lines)):
        start = re.match(r'([\w.]+)\(Tensor\(\[[^]]*\],"float(32|64)"', text)
        if not start or start[1] in done or (before := examine(text, settings)).verdict != "match":
            continue
        if (out := before.runs[0].array(OUT)) is not None and out.dtype.kind == "f":
            done.add(start[1])
            for faults in (EVERYWHERE, IN_ONE_DTYPE):
                plant(rng.choice(faults), before, tally, text)


def half_inputs(
    shape: tuple[int, int], scales: tuple[float, ...], seed: int = 0
) -> Iterator[tuple[float, np.ndarray]]:
    for dtype, scale in itertools.product(("float16", "bfloat16"), scales):
        if scale < float(dtypes.finfo(dtype).max) ** 0.5:
            yield scale, dtypes.cast(scale * np.random.default_rng(seed).normal(size=shape), dtype)


def between_torch_sides(tally: Tally, seeds: int) -> None:
    settings = replace(Settings.of("torch", "torch"), confirm=False)

    def check(subject: Function, reference: Function, x: np.ndarray) -> Record:
        return examine(opdiff.Case.pair(subject, reference, x), settings)

    for (name, honest), (scale, x) in itertools.product(
        HALF.items(), half_inputs((16, 200), (1, 3, *SCALES))
    ):
        before = check(lambda x, honest=honest: honest(x), honest, x)
        for fault in (*IN_ONE_DTYPE, *([SLIGHTLY_OFF] if x.dtype == np.float16 else [])):
            if takes_effect(before, record := check(fault.planted_in(honest, x.dtype.name), honest, x), 0):
                tally.add(
                    f"{x.dtype}, {fault.name}", fault.causes, "reference", record, f"{name} × {scale:g}"
                )
    for (name, summing), (scale, x) in itertools.product(SUMMING.items(), half_inputs((16, 4096), (0.1, 1))):
        record = check(
            lambda x, f=summing: f(x, narrow_sum), lambda x, f=summing: f(x, lambda y: y.sum(-1)), x
        )
        tally.add(
            f"{x.dtype}, narrow accumulator", ("precision-loss",), "reference", record, f"{name} × {scale:g}"
        )

    verdicts: Counter[str] = Counter()
    for seed, (name, honest) in itertools.product(range(seeds), HALF.items()):
        for scale, x in half_inputs((16, 200), (0.1, 1, 3), seed):
            record = check(
                lambda x, f=honest: f(x.to(torch.promote_types(x.dtype, torch.float32))).to(x.dtype),
                honest,
                x,
            )
            verdicts[record.verdict] += 1
            if record.verdict != "match":
                print(f"alarm: {x.dtype} {name} × {scale:g}: {record.differences or record.summary}")
    print(f"nothing planted, 16-bit kernels against float32 ones that round once: {dict(verdicts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="for the float32 calls with nothing planted")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth float32 call")
    parser.add_argument("--calls", type=Path, help="a list of calls to plant the faults in instead")
    args, tally = parser.parse_args(), Tally()
    if args.calls:
        in_a_list(args.calls.read_text().splitlines()[:: args.every], tally)
    else:
        against_paddle(CALLS[:: args.every], tally)
        between_torch_sides(tally, max(args.seeds // 10, 1))
        for call in HONEST:
            verdicts = Counter(opdiff.check(line(call), seed=seed).verdict for seed in range(args.seeds))
            print(f"nothing planted, {call}: {dict(verdicts)}")
    for row, counts in sorted(tally.rows.items(), reverse=True):
        print(f"{row:32}", ", ".join(f"{mark} {count}" for mark, count in counts.items()))


if __name__ == "__main__":
    main()

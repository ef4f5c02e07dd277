"""Plant faults in the twins of real operators, and count how many the referee catches against real Paddle.

Then plant none, and count the alarms on calls whose rounding differs most: `python benchmarks/planted_faults.py`.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

import opdiff
from opdiff.engine.examine import examine
from opdiff.engine.settings import Settings
from opdiff.ops import table
from opdiff.ops.late import Tensor, torch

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

Change = Callable[[Tensor], Tensor]


def line(call: str, n: int = 8) -> str:
    call = re.sub(r"(?<!list)(\[[^]]*\])", r'Tensor(\1,"float32")', call.replace("N", str(n)))
    return "paddle." + call.replace("F.", "nn.functional.")


def one_wrong(x: Tensor) -> Tensor:
    """1% off, in the first finite element from the middle on that isn't tiny."""
    flat = x.detach().reshape(-1)
    usable = (flat.isfinite() & (flat.abs() >= flat.nan_to_num(0, 0, 0).abs().mean() / 2)).nonzero()[:, 0]
    factor = torch.ones_like(flat)
    factor[usable[len(usable) // 2]] = 1.01
    return x * factor.reshape(x.shape)


def only_forward(change: Change, x: Tensor) -> Tensor:
    out = x.clone()
    out.data = change(x.detach())
    return out


def only_backward(change: Change, x: Tensor) -> Tensor:
    x = x.clone()
    if x.requires_grad:
        x.register_hook(change)
    return x


# The fault's name, what it does to the first input, and what it does to the output.
FAULTS: dict[str, tuple[Change | None, Change | None]] = {
    "forward off by 1e-4": (None, lambda y: only_forward(lambda y: y * (1 + 1e-4), y)),
    "backward off by 1e-4": (lambda x: only_backward(lambda g: g * (1 + 1e-4), x), None),
    "one element in 1e5": (None, lambda y: only_forward(one_wrong, y)),
    "gradient dropped": (lambda x: x.detach(), None),
    "gradient negated": (lambda x: only_backward(lambda g: -g, x), None),
    "gradient zeroed": (lambda x: only_backward(lambda g: g * 0, x), None),
    "NaN replaced by 0": (None, lambda y: only_forward(lambda y: y.nan_to_num(0), y)),
}


@contextmanager
def planted(api: str, fault: str) -> Iterator[None]:
    op, (before, after) = table.find(api), FAULTS[fault]
    assert op is not None
    honest = op.twin

    def faulty(first: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        out = honest(before(first) if before else first, *args, **kwargs)
        return after(out) if after else out

    faulty.__signature__ = op.signature  # type: ignore[attr-defined]
    with patch.dict(table.entries(), {api: replace(op, twin=faulty)}):
        yield


def with_a_nan(text: str, settings: Settings) -> opdiff.Case:
    record = examine(text, settings)
    assert record.case is not None
    arrays = iter(record.inputs.values())
    first = next(arrays).copy()
    first.flat[0] = np.nan
    values = iter([first, *arrays])
    return record.case.map(lambda a: a.of(next(values)) if hasattr(a, "values") else a)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="for the calls with nothing planted")
    seeds = parser.parse_args().seeds

    settings = replace(Settings.of(), confirm=False)
    tried: Counter[str] = Counter()
    caught: Counter[str] = Counter()
    causes: dict[str, Counter[str]] = {fault: Counter() for fault in FAULTS}
    for call in CALLS:
        for fault in FAULTS:
            text = line(call, 2500 if "1e5" in fault else 8)
            case = with_a_nan(text, settings) if "NaN" in fault else opdiff.Case.parse(text)
            before = examine(case, settings)
            out = before.runs[0].array("out")
            if before.verdict != "match" or out is None or ("NaN" in fault and not np.isnan(out).any()):
                continue  # only a difference that the fault makes counts
            with planted(case.api, fault):
                record = examine(case, settings)
            tried[fault] += 1
            caught[fault] += record.verdict == "differs"
            causes[fault].update({f"{d.cause}/{d.right}" for d in record.differences})
            if record.verdict != "differs":
                print(f"missed: {fault}: {text}: {record.summary}")
    for fault in FAULTS:
        print(f"{caught[fault]:4} of {tried[fault]:3}  {fault:22} {dict(causes[fault].most_common())}")
    print(
        f"{caught.total()} of {tried.total()} caught in {len(CALLS)} calls: {caught.total() / tried.total():.1%}"
    )

    for call in HONEST:
        verdicts = Counter(examine(line(call), replace(settings, seed=seed)).verdict for seed in range(seeds))
        print(f"nothing planted, {call}: {dict(verdicts)}")


if __name__ == "__main__":
    main()

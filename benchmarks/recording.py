"""Record the examples in torch's docstrings and a transformer layer, and measure what recording costs."""

from __future__ import annotations

import argparse
import contextlib
import doctest
import io
import math
import random
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import paddle
import ported_models
import torch

import opdiff

HOMES = torch, torch.Tensor, torch.linalg, torch.fft, torch.special, torch.nn.functional, torch.nn
HAS_SIDE_EFFECTS = re.compile(r"set_|save|load|cuda|compile|use_deterministic|from_file|_mode|Parallel|hook")


def run(source: str) -> None:
    torch.manual_seed(0)
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np, "math": math}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(source, names)


def programs() -> Iterator[tuple[str, str]]:
    """The examples that run as they are, in a fixed random order."""
    docs = {getattr(home, name).__doc__: f"{home.__name__}.{name}" for home in HOMES for name in dir(home)
            if name[0] != "_" and callable(getattr(home, name))}  # fmt: skip
    for doc, name in random.Random(0).sample(list(docs.items()), len(docs)):
        with contextlib.suppress(Exception):
            source = "".join(example.source for example in doctest.DocTestParser().get_examples(doc))
            if source and not HAS_SIDE_EFFECTS.search(source):
                run(source)
                yield name, source


def docstrings(skip: int, count: int) -> None:
    verdicts: Counter[str] = Counter()
    for name, source in programs():
        try:
            with opdiff.record(memory=1 << 20) as calls:
                run(source)
            if not calls or any(x.kind == "too-large" for x in calls.not_recorded):
                continue  # it calls no operator, or is not small
            if (skip := skip - 1) >= 0:
                continue
            findings = calls.check(progress=False)
            verdict, text = str(findings.verdict), str(findings.to_markdown())
        except Exception as error:
            verdict, text = "the kit raised", repr(error)
        verdicts[verdict] += 1
        print(f"== {name}: {verdict}", *[text] * (verdict != "match"), sep="\n", flush=True)
        if verdicts.total() == count:
            break
    print(verdicts.total(), "programs:", dict(verdicts))


def step(model: Any, x: Any) -> list[Any]:
    """The output and the gradients."""
    model.zero_grad() if isinstance(model, torch.nn.Module) else model.clear_gradients()
    y = model(x)
    (y * y.detach().sin()).mean().backward()
    return [y, *(p.grad for p in model.parameters() if p.grad is not None)]


def transformer() -> None:
    x = np.random.default_rng(0).standard_normal((2, 8, 32)).astype("float32")
    for dropout in (0.0, 0.1):
        ours = paddle.nn.TransformerEncoderLayer(32, 4, 64, dropout)
        theirs = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout, batch_first=True)
        for model, tensor, optimizer in (
            (ours, paddle.to_tensor(x), paddle.optimizer.AdamW(parameters=ours.parameters())),
            (theirs, torch.tensor(x), torch.optim.AdamW(theirs.parameters())),
        ):
            with opdiff.record() as calls:
                step(model, tensor)
                optimizer.step()
            print(type(model).__module__, f"dropout {dropout}:", calls.check(progress=False))


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def cost() -> None:
    def recorded(work: Callable[[], Any]) -> Any:
        with opdiff.record():
            return work()

    ours, theirs, (x,) = ported_models.resnet(0, 8)
    for model, tensor in ((ours, paddle.to_tensor(x)), (theirs, torch.tensor(x))):
        plain = partial(step, model, tensor)
        bits = [[y.detach().numpy().tobytes() for y in work()] for work in (plain, partial(recorded, plain))]
        base, slow = (min(seconds(work) for _ in range(3)) for work in (plain, partial(recorded, plain)))
        with opdiff.record() as calls:
            plain()
        print(
            f"{type(model).__name__} on {list(x.shape)}: {slow:.2f} s of CPU against {base:.2f} s, or {slow / base:.1f}",
            f"times; {repr(calls).splitlines()[0]}; the same bits: {bits[0] == bits[1]}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("docstrings", "transformer", "cost"))
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--skip", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    parts: dict[str, Callable[[], None]] = {
        "docstrings": partial(docstrings, args.skip, args.count),
        "transformer": transformer,
        "cost": cost,
    }
    parts[args.part]()

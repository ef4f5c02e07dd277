"""Measure `check_model`: planted porting mistakes, false alarms on correct ports, time and memory.

python benchmarks/model_mistakes.py [mistakes] [second] [correct] [time] [memory] [--verbose]
"""

from __future__ import annotations

import argparse
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import ported_decoder
import ported_models
import torch
from paddle import nn

import opdiff

F = nn.functional
LABELS = np.array([0, 3, 1, 4])


@dataclass
class Setup:
    """The Paddle side of the hybrid model, as a mistake may change it."""

    model: Any
    optimizer: dict[str, Any]
    loss: dict[str, Any]
    after_copy: list[Callable[[], Any]]

    def layer(self, path: str) -> Any:
        return dict(self.model.named_sublayers(include_self=True))[path]


@dataclass(frozen=True)
class Mistake:
    name: str
    layer: str
    plant: Callable[[Setup], Any]
    word: str = ""
    """What the finding must say."""


def swapped(name: str, path: str, make: Callable[[], Any], word: str = "") -> Mistake:
    outer, _, last = path.rpartition(".")
    return Mistake(name, path, lambda s: s.layer(outer).add_sublayer(last, make()), word)


def rewritten(name: str, path: str, **methods: Any) -> Mistake:
    return Mistake(name, path, lambda s: vars(s.layer(path)).update(methods))


def stepped(name: str, **options: Any) -> Mistake:
    return Mistake(name, "optimizer", lambda s: s.optimizer.update(options), next(iter(options)))


def converted(name: str, path: str, change: Callable[[Any], Any], word: str) -> Mistake:
    return Mistake(name, path, lambda s: s.after_copy.append(lambda: change(s.layer(path))), word)


def frozen(name: str, path: str) -> Mistake:
    return Mistake(name, path, lambda s: setattr(s.layer(path).weight, "stop_gradient", True), "grad:weight")


def _swap_projections(attention: Any) -> None:
    q, k = attention.q_proj.weight.clone(), attention.k_proj.weight.clone()
    attention.q_proj.weight.set_value(k)
    attention.k_proj.weight.set_value(q)


MISTAKES = [
    swapped("LayerNorm's epsilon 1e-6", "mixer.norm1", lambda: nn.LayerNorm(16, 1e-6), "epsilon"),
    swapped("LayerNorm's epsilon 1e-12", "encoder.norm2", lambda: nn.LayerNorm(16, 1e-12), "epsilon"),
    swapped("BatchNorm's epsilon", "stem.1", lambda: nn.BatchNorm2D(8, epsilon=1e-3), "epsilon"),
    swapped("GroupNorm's epsilon", "stem.6", lambda: nn.GroupNorm(4, 16, 1e-6), "epsilon"),
    swapped("BatchNorm's momentum", "stem.1", lambda: nn.BatchNorm2D(8, 0.1), "momentum"),
    swapped("the number of groups", "stem.6", lambda: nn.GroupNorm(2, 16), "num_groups"),
    swapped("gelu's approximation", "mixer.mlp.1", lambda: nn.GELU(True), "approximate"),
    swapped("another activation", "mixer.mlp.1", nn.Silu),
    swapped("LeakyReLU's slope", "stem.2", nn.LeakyReLU, "negative_slope"),
    swapped("AvgPool's exclusive", "stem.7", lambda: nn.AvgPool2D(3, 2, 1), "exclusive"),
    swapped("MaxPool's ceil_mode", "stem.3", lambda: nn.MaxPool2D(3, 2, 1, ceil_mode=True), "ceil_mode"),
    swapped("SAME padding", "stem.0", lambda: nn.Conv2D(3, 8, 3, 2, "SAME"), "padding"),
    swapped("no padding", "stem.5", lambda: nn.Conv2D(8, 16, 3), "padding"),
    swapped("padding_mode", "stem.5", lambda: nn.Conv2D(8, 16, 3, 1, 1, padding_mode="reflect"), "padding_mode"),
    swapped("align_corners", "stem.4", lambda: nn.Upsample(None, 2, "bilinear", True), "align_corners"),
    swapped("align_mode", "stem.4", lambda: nn.Upsample(None, 2, "bilinear", align_mode=1), "align_mode"),
    swapped("dropout's rate", "mixer.mlp.2", lambda: nn.Dropout(0.5), "p is"),
    swapped("dropout's mode", "mixer.mlp.2", lambda: nn.Dropout(0.1, mode="downscale_in_infer"), "mode"),
    swapped("padding_idx", "embed", lambda: nn.Embedding(12, 16, 0), "padding_idx"),
    swapped("time_major", "gru", lambda: nn.GRU(16, 16, time_major=True), "time_major"),
    swapped("the number of heads", "encoder.self_attn", lambda: nn.MultiHeadAttention(16, 2, 0.1), "num_heads"),
    swapped("pre-norm", "encoder", lambda: nn.TransformerEncoderLayer(16, 4, 32, normalize_before=True), "normalize_before"),
    swapped("a lost bias", "head", lambda: nn.Linear(16, 5, bias_attr=False), "bias"),
    rewritten("no scale in attention", "mixer.attention", weigh=lambda scores: F.softmax(scores, -1)),
    rewritten("softmax's axis", "mixer.attention", weigh=lambda scores: F.softmax(scores / 4, 1)),
    rewritten("no scale on the embedding", "", scaled=lambda words: words),
    rewritten("a detached branch", "mixer", add=lambda x, branch: x + branch.detach()),
    rewritten("a lost residual", "mixer", add=lambda x, branch: branch),
    frozen("a frozen embedding", "embed"),
    frozen("a frozen convolution", "stem.5"),
    converted("a transposed square weight", "mixer.attention.out", lambda x: x.weight.set_value(x.weight.numpy().T.copy()), "transpose"),
    converted("swapped projections", "encoder.self_attn", _swap_projections, "belong in"),
    Mistake("label smoothing", "", lambda s: s.loss.update(label_smoothing=0.1), "label_smoothing"),
    stepped("weight decay", weight_decay=0.0),
    stepped("Adam's epsilon", epsilon=1e-6),
    stepped("Adam's beta2", beta2=0.99),
]  # fmt: skip


def copy_weights(ours: Any, theirs: Any) -> None:
    """A conversion such as a porter writes, for the mistakes that are planted in one."""
    given: dict[str, Any] = {name: x.numpy() for name, x in theirs.state_dict().items()}
    linear = {f"{path}.weight" for path, layer in ours.named_sublayers() if isinstance(layer, nn.Linear)}
    for name, x in ours.state_dict().items():
        outer, projection, last = ["", *name.split(".")][-3:]
        if projection in ("q_proj", "k_proj", "v_proj"):
            value: Any = np.split(given[f"encoder.{outer}.in_proj_{last}"], 3)["qkv".index(projection[0])]
        elif (
            value := given.get(name.replace("_mean", "running_mean").replace("_variance", "running_var"))
        ) is None:
            continue  # an RNN's second name for a weight
        x.set_value(np.ascontiguousarray(value.T if name in linear else value))


def check(mistakes: Sequence[Mistake], seed: int) -> Any:
    ours, theirs, inputs = ported_models.hybrid(seed)
    setup = Setup(ours, {}, {}, [])
    for mistake in sorted(mistakes, key=lambda m: (len(m.layer), "frozen" in m.name)):
        mistake.plant(setup)
    if setup.after_copy:
        copy_weights(ours, theirs)
        for change in setup.after_copy:
            change()
    losses = (
        lambda out: F.cross_entropy(out, paddle.to_tensor(LABELS), **setup.loss),
        lambda out: torch.nn.functional.cross_entropy(out, torch.tensor(LABELS)),
    )
    optimizers = (
        paddle.optimizer.AdamW(parameters=ours.parameters(), **setup.optimizer),
        torch.optim.AdamW(theirs.parameters()),
    )
    options: dict[str, Any] = {
        "loss": losses,
        "optimizers": optimizers,
        "weights": "keep" if setup.after_copy else "copy",
    }
    return opdiff.check_model(ours, theirs, *inputs, steps=3, progress=False, **options)


def score(mistakes: Sequence[Mistake], seed: int, verbose: bool) -> tuple[bool, bool]:
    """Whether exactly the planted layers are blamed, and whether each setting is named."""
    findings = check(mistakes, seed)
    blamed = [found for found in findings if found.origin == "port"]
    alone = {path for found in blamed for path in (found.layer, *found.also_in)} == {
        mistake.layer for mistake in mistakes
    }
    named = all(any(m.word in repr(x) for x in blamed if x.layer == m.layer) for m in mistakes)
    if verbose or not (alone and named):
        print(f"\n== {', '.join(m.name for m in mistakes)}: alone {alone}, named {named}\n{findings}")
    return alone, named


def planted(verbose: bool) -> None:
    rng = random.Random(0)
    triples: list[list[Mistake]] = []
    while len(triples) < 20:
        triple = rng.sample(MISTAKES, 3)
        if len({mistake.layer for mistake in triple}) == 3:
            triples.append(triple)
    for title, groups in (("one at a time", [[m] for m in MISTAKES]), ("three together", triples)):
        alone, named = map(sum, zip(*(score(g, seed, verbose) for seed, g in enumerate(groups)), strict=True))
        print(f"{title}: {alone} of {len(groups)} found at their layers alone, {named} with the cause named")


def second(verbose: bool) -> None:
    names = list(ported_decoder.MISTAKES)
    rng = random.Random(0)
    triples = [set(rng.sample(names, 3)) for _ in range(12)]
    for title, groups in (("none", [set()] * 5), ("one", [{name} for name in names]), ("three", triples)):
        alone = 0
        for seed, wrong in enumerate(groups):
            args, options = ported_decoder.arguments(wrong, seed)
            findings = opdiff.check_model(*args, progress=False, **options)
            blamed = {path for x in findings if x.origin == "port" for path in (x.layer, *x.also_in)}
            alone += (is_right := blamed == {ported_decoder.MISTAKES[name] for name in wrong})
            if verbose or not is_right:
                print(f"\n== {', '.join(wrong)}\n{findings}")
        print(
            f"the second port, with {title} planted: {alone} of {len(groups)} blame exactly the right layers"
        )


def correct(verbose: bool) -> None:
    for make in (ported_models.resnet, ported_models.transformer, ported_models.lstm, ported_models.hybrid):
        alarms, real = 0, set()
        for seed in range(5):
            ours, theirs, inputs = make(seed)
            for mode in ("train", "eval"):
                for model in (ours, theirs):
                    getattr(model, mode)()
                findings = opdiff.check_model(ours, theirs, *inputs, seed=seed, progress=False)
                alarms += (count := sum(found.origin == "port" for found in findings))
                real |= {
                    f"{x.case and x.case.api} {x.differences[0].where}"
                    for x in findings
                    if x.origin == "framework"
                }
                if verbose or count:
                    print(findings)
        print(f"{make.__name__}: {alarms} false alarms in 10 checks; between the frameworks: {sorted(real)}")


def plain(ours: Any, theirs: Any, inputs: Sequence[Any]) -> None:
    ours.clear_gradients(False)
    theirs.zero_grad()
    ours(paddle.to_tensor(inputs[0])).sum().backward()
    theirs(torch.tensor(inputs[0])).sum().backward()


def checked(ours: Any, theirs: Any, inputs: Sequence[Any]) -> None:
    opdiff.check_model(ours, theirs, *inputs, progress=False)


def timed(verbose: bool) -> None:
    for size in (64, 224):
        x = np.random.default_rng(0).normal(size=(2, 3, size, size)).astype("float32")
        _timed(size, (*ported_models.resnet(0)[:2], [x]))


def _timed(size: int, port: Any) -> None:
    for clock in (time.perf_counter, time.process_time):
        times: list[list[float]] = [[], []]
        for _ in range(6):
            for run, taken in zip((plain, checked), times, strict=True):
                start = clock()
                run(*port)
                taken.append(clock() - start)
        base, ours = (statistics.median(taken[1:]) for taken in times)
        print(
            f"ResNet-18 at {size}, {clock.__name__}: {ours:.2f} s against {base:.2f}, {ours / base:.1f} times"
        )


def peaks(run: Callable[..., None]) -> None:
    """The most resident memory that a run adds to that of the models, in MB."""

    def resident(field: str) -> int:
        return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) // 1024

    ours, theirs, (x,) = ported_models.resnet(0, 40)
    base = resident("VmRSS:")
    for batch in (2, 20, 40):  # rising, so that each sets a new peak
        run(ours, theirs, [x[:batch]])
        print(f"{run.__name__}, batch {batch}: {resident('VmHWM:') - base} MB")


def memory(verbose: bool) -> None:
    for run in ("plain", "checked"):  # each in a new process
        script = f"import model_mistakes as m; m.peaks(m.{run})"
        subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    parts = {"mistakes": planted, "second": second, "correct": correct, "time": timed, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.verbose)

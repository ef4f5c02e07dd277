"""Losses of label sequences, summed over all their alignments."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.families.common.rows import functional, tensors
from opdiff.ops.families.nn._scores import distribution, np_log_softmax, reduced
from opdiff.ops.inputs import Draw, Recipe
from opdiff.ops.late import F, Tensor, torch


def _symbols(scores: str) -> Recipe:
    """Any class but the blank."""

    def recipe(draw: Draw) -> Array:
        values = draw.rng.integers(0, max(draw.specs[scores].shape[-1] - 1, 1), draw.shape)
        return values + (values >= draw.args["blank"])

    return recipe


def _lengths(draw: Draw, longest: int) -> Array:
    return draw.plant(draw.uniform((longest + 1) // 2, longest), [longest])


def _alignable_lengths(draw: Draw) -> Array:
    """Short enough for a blank between any two labels, so that the loss is finite."""
    room = (np.resize(draw.args["input_lengths"], draw.shape) + 1) // 2
    return np.minimum(_lengths(draw, draw.specs["labels"].shape[-1]), room)


def _aligned(log_p: Array, symbols: Array, blank: int) -> Array:
    """The log-probability of all alignments. The states are the symbols, with blanks around each."""
    states = np.insert(symbols, range(len(symbols) + 1), blank)
    may_skip = np.append([False, False], states[2:] != states[:-2])[: len(states)]
    reached = np.where(np.arange(len(states)), -np.inf, 0)
    for step in log_p:
        before = np.append([-np.inf, -np.inf], reached)
        ways = [reached, before[1:-1], np.where(may_skip, before[:-2], -np.inf)]
        reached = np.logaddexp.reduce(ways) + step[states]
    return np.logaddexp.reduce(reached[-2:])


def _ctc(
    log_probs: Array,
    labels: Array,
    input_lengths: Array,
    label_lengths: Array,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Any:
    symbols = [row[:n] for row, n in zip(labels, label_lengths, strict=True)]
    if any(blank in row for row in symbols) or (reduction == "mean" and not label_lengths.all()):
        return None
    log_p = np_log_softmax(log_probs, -1)
    loss = -np.array([_aligned(log_p[:n, i], symbols[i], blank) for i, n in enumerate(input_lengths)])
    loss = np.where(loss == np.inf, 0, loss) if zero_infinity else loss
    return reduced(loss / label_lengths if reduction == "mean" else loss, reduction)


@functional(
    definition=_ctc,
    labels=_symbols("log_probs"),
    input_lengths=lambda draw: _lengths(draw, draw.specs["log_probs"].shape[0]),
    label_lengths=_alignable_lengths,
    example=f"{tensors([5, 2, 4])}, {tensors([2, 3], dtype='int32')}, {tensors([2], [2], dtype='int64')}",
)
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    if norm_by_times:
        raise NoTwin("norm_by_times rescales the gradient alone, which torch can't")
    log_probs = log_probs.log_softmax(-1)  # despite their name, Paddle's are logits
    return F.ctc_loss(log_probs, labels, input_lengths, label_lengths, blank, reduction, zero_infinity)


@functional(
    input=lambda draw: np.log(distribution(draw)),
    label=_symbols("input"),
    input_lengths=lambda draw: _lengths(draw, draw.specs["input"].shape[1]),
    label_lengths=lambda draw: _lengths(draw, draw.specs["label"].shape[-1]),
    example=f"{tensors([2, 3, 3, 4])}, {tensors([2, 2], [2], [2], dtype='int32')}, fastemit_lambda=0.0",
)
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> Tensor:
    if fastemit_lambda:
        raise NoTwin("FastEmit rescales part of the gradient, which torch can't; pass fastemit_lambda=0.0")
    if input.ndim != 4 or input.size(2) != label.size(-1) + 1:
        raise NoTwin("the input needs a row for each number of labels emitted, from none to all")
    samples = zip(input, label.tolist(), input_lengths.tolist(), label_lengths.tolist(), strict=False)
    losses = [-_transduced(log_p[:steps], symbols[:n], blank) for log_p, symbols, steps, n in samples]
    return reduced(torch.stack(losses), reduction)


def _transduced(log_p: Tensor, symbols: list[int], blank: int) -> Tensor:
    """The log-probability of all alignments. `reached[u]` is that of having emitted u symbols so far."""
    reached = [log_p.new_zeros(())]
    for step in log_p:
        for u, symbol in enumerate(symbols):
            emitted = reached[u] + step[u, symbol]
            reached[u + 1 : u + 2] = [
                torch.logaddexp(reached[u + 1], emitted) if reached[u + 1 :] else emitted
            ]
        reached = [total + step[u, blank] for u, total in enumerate(reached)]
    return reached[-1]

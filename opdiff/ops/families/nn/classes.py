"""Losses over classes: cross entropy and its relatives, for single labels and for sequences."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.facts import Convention
from opdiff.ops.families.common.rows import Call, defined_as, drawn_with, functional, tensors
from opdiff.ops.families.nn.activations import np_log_softmax
from opdiff.ops.families.nn.losses import Weight, distribution, loss_of, reduced
from opdiff.ops.inputs import Draw, Index, Recipe, Within, anything, usually
from opdiff.ops.late import F, Tensor, torch

_WITH_LABELS = f"{tensors([4, 3])}, {tensors([4], dtype='int64')}"
_WITH_COLUMN = f"{tensors([4, 3])}, {tensors([4, 1], dtype='int64')}"


def labels(scores: str, axis: int = -1) -> Recipe:
    """Classes along an axis of `scores`, with `ignore_index` among them; for soft labels, distributions."""

    def recipe(draw: Draw) -> Any:
        along, shape = draw.args.get("axis", axis), draw.specs[scores].shape
        smoothed = bool(draw.args.get("label_smoothing"))
        is_soft = draw.args.get("soft_label") or (smoothed and draw.shape == shape)
        if is_soft and draw.dtype in dtypes.FLOATS:
            return distribution(draw, along)
        classes = shape[along] if -len(shape) <= along < len(shape) else 1
        fits = not smoothed and draw.dtype != "uint8"  # smoothing starts from one-hot rows
        return Index(classes, including=draw.args.get("ignore_index") if fits else None)(draw)

    return recipe


def _nll(log_p: Array, label: Array, weight: Array | None, ignore_index: int, reduction: str) -> Array | None:
    """The classes lie along the last axis."""
    kept = label != ignore_index
    index = np.where(kept, label, 0).astype(int)
    weights = kept * (1.0 if weight is None else weight[index])
    if np.any(index < 0) or (reduction == "mean" and not weights.sum()):
        return None
    picked = np.take_along_axis(log_p, index.reshape(*log_p.shape[:-1], 1), -1).reshape(label.shape)
    loss = np.where(kept, -weights * picked, 0)
    return loss.sum() / weights.sum() if reduction == "mean" else reduced(loss, reduction)


@loss_of("nll_loss", "ignore_index reduction", label=labels("input", 1), weight=Weight, example=_WITH_LABELS)
def _nll_loss(
    input: Array, label: Array, weight: Array | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Array | None:
    return _nll(np.moveaxis(input, 1, -1), label, weight, ignore_index, reduction)


def _cross_entropy(input: Array, label: Array, weight: Any, axis: int, reduction: str, call: Call) -> Any:
    log_p = np_log_softmax(input, axis) if call.use_softmax else np.log(input)
    count, smoothing = input.shape[axis], call.label_smoothing
    if not (call.soft_label or smoothing):
        return _nll(np.moveaxis(log_p, axis, -1), label, weight, call.ignore_index, reduction)
    if weight is None and not call.soft_label and label.dtype.kind == "i" and label.size < input.size:
        picked = np.arange(count) == label.reshape(*np.delete(input.shape, axis), 1)
        if not picked.any(-1).all() or np.any(label == call.ignore_index):
            return None
        terms = (picked * (1 - smoothing) + smoothing / count) * np.moveaxis(log_p, axis, -1)
        return reduced(-terms.sum(-1).reshape(label.shape), reduction)
    if weight is not None or label.shape != input.shape:
        return None
    smoothed = label * (1 - smoothing) + smoothing / count
    return reduced(-(smoothed * log_p).sum(axis, keepdims=True), reduction)


def _weighted_soft(input: Array, label: Array, weight: Array, axis: int, call: Call, by_class: bool) -> Array:
    log_p, count = np.moveaxis(np_log_softmax(input, axis), axis, -1), input.shape[axis]
    is_soft = label.shape == input.shape and label.dtype.kind == "f"
    shares = np.moveaxis(label, axis, -1) if is_soft else np.eye(count)[label.reshape(log_p.shape[:-1])]
    smoothed = shares * (1 - call.label_smoothing) + call.label_smoothing / count
    if by_class:
        loss = -(smoothed * log_p) @ weight
        total = loss.size if is_soft else (shares @ weight).sum()
    else:
        loss, total = -(smoothed * log_p).sum(-1) * (smoothed @ weight), (smoothed @ weight).sum()
    loss = np.expand_dims(loss, axis) if call.soft_label or label.ndim == input.ndim else loss
    return loss.sum() / total if call.reduction == "mean" else reduced(loss, call.reduction)


_WEIGHTED_SOFT_LABELS = Convention(
    "With soft labels Paddle weights each sample by its expected class weight, and torch weights each class.",
    ("forward-formula", "gradient-formula"),
    lambda weight, soft_label, label_smoothing: weight is not None and bool(soft_label or label_smoothing),
    {"paddle": partial(_weighted_soft, by_class=False), "torch": partial(_weighted_soft, by_class=True)},
)


@usually
def _scores(draw: Draw) -> Array:
    return anything(draw) if draw.args["use_softmax"] else distribution(draw, draw.args["axis"])


@functional(example=f"{_WITH_LABELS}, ignore_index=1")
@defined_as(_cross_entropy, conventions=(_WEIGHTED_SOFT_LABELS,))
@drawn_with(input=_scores, label=labels("input"), weight=Weight)
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Tensor:
    classes = 1 if input.ndim > 1 else 0  # the axis where torch expects them
    scores, kept_axis = input.movedim(axis, classes), label.ndim == input.ndim
    options: dict[str, Any] = {"weight": weight, "reduction": reduction}
    if soft := label.shape == input.shape and (soft_label or (label_smoothing and label.is_floating_point())):
        target = label.movedim(axis, classes)
    else:
        target, options["ignore_index"] = (label.squeeze(axis) if kept_axis else label).long(), ignore_index
    if use_softmax:
        loss = F.cross_entropy(scores, target, label_smoothing=label_smoothing, **options)
    elif label_smoothing or (soft and weight is not None):
        raise NoTwin("torch smooths labels, and weights soft ones, only for logits")
    elif soft:
        loss = reduced(-torch.xlogy(target, scores).sum(classes), reduction)
    else:
        indices = torch.arange(scores.size(classes)).reshape(-1, *[1] * (scores.ndim - 2))
        is_picked = target.unsqueeze(classes) == indices  # the logarithm of another class's 0 would make NaN
        loss = F.nll_loss(torch.where(is_picked, scores, 1).log(), target, **options)
    return loss.unsqueeze(axis) if reduction == "none" and (kept_axis or soft_label) else loss


def _softmax_loss(logits: Array, label: Array, return_softmax: bool, axis: int, call: Call) -> Any:
    settings = Call(**vars(call), use_softmax=True, label_smoothing=0)
    loss = _cross_entropy(logits, label, None, axis, "none", settings)
    return (loss, np.exp(np_log_softmax(logits, axis))) if return_softmax and loss is not None else loss


@functional(label=labels("logits"), definition=_softmax_loss, example=_WITH_COLUMN)
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,  # chooses between two algorithms for the same function
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    label = label if label.ndim == logits.ndim else label.unsqueeze(axis)
    loss = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (loss, logits.softmax(axis)) if return_softmax else loss


@functional(logits=Within(-0.95, 0.95), label=labels("logits"), example=_WITH_LABELS)
def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: bool | None = None,  # there is only one process
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    index = label.reshape(-1, 1).long()
    with_margin = torch.cos(margin1 * logits.gather(1, index).acos() + margin2) - margin3
    scores = scale * logits.scatter(1, index, with_margin)
    loss = reduced(-scores.log_softmax(1).gather(1, index), reduction)
    return (loss, scores.softmax(1)) if return_softmax else loss


@functional(input=distribution, label=labels("input"), example=_WITH_COLUMN)
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5) -> Tensor:
    truth = F.one_hot(label.squeeze(-1).long(), input.size(-1))
    overlap, total = (input * truth).flatten(1).sum(1), (input + truth).flatten(1).sum(1)
    return (1 - 2 * overlap / (total + epsilon)).mean()


def _margins(input: Array, label: Array, p: int, weight: Any, call: Call, weight_inside: bool) -> Array:
    is_right = np.arange(input.shape[1]) == label[:, None]
    gaps = np.where(is_right, 0, call.margin - input[is_right][:, None] + input)
    w = 1 if weight is None else weight[label, None]
    hinges = np.maximum(w * gaps, 0) ** p if weight_inside else w * np.maximum(gaps, 0) ** p
    return reduced(hinges.mean(1), call.reduction)


_WEIGHTED_MARGINS = Convention(
    "Paddle documents the class weight inside the hinge and its power, and torch outside.",
    ("forward-formula",),
    lambda p, weight: weight is not None and (p != 1 or np.any(weight < 0)),
    {"paddle": partial(_margins, weight_inside=True), "torch": partial(_margins, weight_inside=False)},
)


@functional(label=labels("input"), weight=Weight, conventions=(_WEIGHTED_MARGINS,), example=_WITH_LABELS)
@defined_as(partial(_margins, weight_inside=False))  # which Paddle 3.3 computes too
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor = None,
    reduction: str = "mean",
) -> Tensor:
    return F.multi_margin_loss(input, label.long(), p, margin, weight, reduction=reduction)


def _label_sets(draw: Draw) -> Array:
    """Each row has some distinct classes, and then -1."""
    shape = draw.shape or (1,)
    sizes = draw.rng.integers(1, max(shape[-1], 2), (*shape[:-1], 1))
    return np.where(np.arange(shape[-1]) < sizes, draw.rng.random(shape).argsort(), -1)


def _multi_label_margin(input: Array, label: Array, reduction: str) -> Array:
    losses = []
    for scores, row in zip(input, label, strict=True):
        right = row[np.logical_and.accumulate(row >= 0)]
        losses.append(np.maximum(1 - scores[right, None] + np.delete(scores, right), 0).sum() / len(scores))
    return reduced(np.array(losses), reduction)


@functional(label=_label_sets, example=f"{tensors([3, 4])}, {tensors([3, 4], dtype='int64')}")
@defined_as(_multi_label_margin)
def multi_label_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    return F.multilabel_margin_loss(input, label.long(), reduction=reduction)


def _heap_loss(input: Array, label: Array, num_classes: int, weight: Array, bias: Any, call: Call) -> Any:
    """The sum over the inner nodes on each label's path. Odd nodes are their parents' positive class."""
    nodes = (label.reshape(-1, 1) + num_classes) >> np.arange(num_classes.bit_length())
    parents = np.maximum(nodes // 2 - 1, 0)
    scores = np.einsum("nd,npd->np", input, weight[parents]) + (0 if bias is None else bias.ravel()[parents])
    costs = np.where(nodes > 1, np.logaddexp(0, np.where(nodes % 2, -scores, scores)), 0)
    return costs.sum(1, keepdims=True) if call.path_table is None and label.min() >= 0 else None


@functional(definition=_heap_loss, example=f"{_WITH_COLUMN}, 4, {tensors([3, 3])}")
@drawn_with(label=Index(lambda num_classes: num_classes))
@drawn_with(path_table=Index(lambda weight: len(weight)), path_code=Index(2))
def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Tensor = None,
    path_table: Tensor = None,
    path_code: Tensor = None,
    is_sparse: bool = False,  # how the gradient is stored
) -> Tensor:
    if path_table is None or path_code is None:  # the default tree is a heap, with the classes as its leaves
        ancestors = (label.reshape(-1, 1) + num_classes) >> torch.arange((num_classes - 1).bit_length())
        path_table, path_code = ancestors // 2 - 1, ancestors % 2
    of_nodes = F.linear(input, weight, None if bias is None else bias.flatten())
    scores = of_nodes.gather(1, path_table.clamp(min=0))
    losses = F.binary_cross_entropy_with_logits(scores, path_code.to(scores.dtype), reduction="none")
    return torch.where(path_table >= 0, losses, 0).sum(1, keepdim=True)


@functional(example=f"{_WITH_LABELS}, {tensors([3, 3])}, list[list[{tensors([3, 2], [2, 3])}]], list[2, 5]")
@drawn_with(label=Index(lambda cutoffs: max(cutoffs, default=1)))
def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: list[list[Tensor]],
    cutoffs: list[int],
    head_bias: Tensor = None,
) -> tuple[Tensor, Tensor]:
    head = F.linear(input, head_weight.T, head_bias).log_softmax(-1)
    log_p = [head[..., : cutoffs[0]]]
    clusters = zip(pairwise(cutoffs), tail_weights, strict=False)
    for cluster, ((low, high), (narrow, widen)) in enumerate(clusters):
        within = (input @ narrow @ widen).log_softmax(-1).narrow(-1, 0, high - low)
        log_p.append(head[..., cutoffs[0] + cluster, None] + within)
    output = torch.cat(log_p, -1).gather(-1, label.long().unsqueeze(-1)).squeeze(-1)
    return output, -output.mean()


# Losses of label sequences, summed over all their alignments

_FRAMES = f"{tensors([5, 2, 4])}, {tensors([2, 3], dtype='int32')}, {tensors([2], [2], dtype='int64')}"
_LATTICE = f"{tensors([2, 3, 3, 4])}, {tensors([2, 2], [2], [2], dtype='int32')}, fastemit_lambda=0.0"


def _symbols(scores: str, draw: Draw) -> Array:
    """Any class but the blank."""
    values = draw.rng.integers(0, max(draw.specs[scores].shape[-1] - 1, 1), draw.shape)
    return values + (values >= draw.args["blank"])


def _lengths(padded: str, axis: int, draw: Draw) -> Array:
    """At least half of an axis of another tensor, and once all of it."""
    longest = draw.specs[padded].shape[axis]
    return draw.plant(draw.uniform((longest + 1) // 2, longest), [longest])


def _alignable_lengths(draw: Draw) -> Array:
    """Short enough for a blank between any two labels, so that the loss is finite."""
    room = (np.resize(draw.args["input_lengths"], draw.shape) + 1) // 2
    return np.minimum(_lengths("labels", -1, draw), room)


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


def _ctc(log_probs: Array, labels: Array, label_lengths: Array, blank: int, call: Call) -> Any:
    symbols = [row[:n] for row, n in zip(labels, label_lengths, strict=True)]
    if any(blank in row for row in symbols) or (call.reduction == "mean" and not label_lengths.all()):
        return None
    log_p = np_log_softmax(log_probs, -1)
    loss = -np.array([_aligned(log_p[:n, i], symbols[i], blank) for i, n in enumerate(call.input_lengths)])
    loss = np.where(loss == np.inf, 0, loss) if call.zero_infinity else loss
    return reduced(loss / label_lengths if call.reduction == "mean" else loss, call.reduction)


@functional(definition=_ctc, labels=partial(_symbols, "log_probs"), example=_FRAMES)
@drawn_with(input_lengths=partial(_lengths, "log_probs", 0), label_lengths=_alignable_lengths)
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


@functional(input=lambda draw: np.log(distribution(draw)), label=partial(_symbols, "input"), example=_LATTICE)
@drawn_with(input_lengths=partial(_lengths, "input", 1), label_lengths=partial(_lengths, "label", -1))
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
            is_new = u + 1 == len(reached)
            reached[u + 1 : u + 2] = [emitted if is_new else torch.logaddexp(reached[u + 1], emitted)]
        reached = [total + step[u, blank] for u, total in enumerate(reached)]
    return reached[-1]

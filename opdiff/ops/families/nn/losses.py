"""Losses that compare a prediction with a target of its own shape, and losses on embeddings."""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.facts import evaluate
from opdiff.ops.families.common.operands import in_one_dtype
from opdiff.ops.families.common.rows import FLOAT32, defined_as, definition_of, entry, functional, tensors
from opdiff.ops.inputs import Draw, Index, Within, anything, usually
from opdiff.ops.late import F, Tensor, torch

_Probability = Within(0, 1)
Weight = Within(0.25, 2)


def loss_of(name: str, keywords: str = "reduction", function: str = "", **data: Any) -> Any:
    """A loss by its definition. `function` is torch's name for it, if that is another."""
    return definition_of(f"nn.functional.{name}", f"nn.functional.{function or name}", keywords, **data)


def reduced(loss: Tensor, reduction: str | None) -> Tensor:
    """Reduce a tensor or an array of losses."""
    if reduction not in ("mean", "sum", "none", None):
        raise NoTwin(f"there is no reduction {reduction!r}")
    return loss.mean() if reduction == "mean" else loss.sum() if reduction == "sum" else loss


def distribution(draw: Draw, axis: int = -1) -> Array:
    """Probabilities that sum to 1 along an axis."""
    values = draw.rng.uniform(0.05, 1, draw.shape)
    return values / values.sum(axis, keepdims=True) if -values.ndim <= axis < values.ndim else values


def _signs(draw: Draw) -> Array:
    """Labels that are 1 or -1."""
    return draw.plant(np.array(draw.rng.choice([-1, 1], draw.shape)), [1, -1])


# Regression

loss_of("mse_loss")(lambda input, label, reduction="mean": reduced((input - label) ** 2, reduction))
loss_of("l1_loss")(lambda input, label, reduction="mean": reduced(abs(input - label), reduction))


@functional(exact=lambda input, label: (input - label) ** 2)
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return F.mse_loss(input, label, reduction="none")


def _huber(input: Array, label: Array, reduction: str, delta: float, is_huber: bool) -> Array | None:
    error = abs(input - label)
    loss = np.where(error < delta, error**2 / 2, delta * (error - delta / 2))
    return reduced(loss if is_huber else loss / delta, reduction) if delta > 0 else None


@functional(definition=_huber)
def smooth_l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True
) -> Tensor:
    if is_huber and delta != 1:  # at 1 the two are the same
        return F.huber_loss(*in_one_dtype(input, label), reduction=reduction, delta=delta)
    return F.smooth_l1_loss(input, label, reduction=reduction, beta=delta)


@usually
def _rates(draw: Draw) -> Array:
    return anything(draw) if draw.args["log_input"] else draw.uniform(0.1, 4)


@loss_of("poisson_nll_loss", "eps reduction", input=_rates, label=Within(0.1, 4))
def _poisson(
    input: Array,
    label: Array,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
) -> Array:
    loss = np.exp(input) - label * input if log_input else input - label * np.log(input + epsilon)
    stirling = label * np.log(label) - label + np.log(2 * np.pi * label) / 2
    return reduced(loss + np.where(label > 1, stirling, 0) if full else loss, reduction)


@loss_of("gaussian_nll_loss", variance=Weight)
def _gaussian(
    input: Array,
    label: Array,
    variance: Array,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
) -> Any:
    clamped = np.maximum(variance[..., None] if variance.shape == input.shape[:-1] else variance, epsilon)
    loss = (np.log(clamped) + (input - label) ** 2 / clamped + (np.log(2 * np.pi) if full else 0)) / 2
    return None if clamped.ndim != input.ndim or np.any(variance < 0) else reduced(loss, reduction)


# Probabilities

_TARGETS: dict[str, Any] = {"label": _Probability, "weight": Weight}


def _weighted(loss: Array, weight: Array | None) -> Array:
    return loss if weight is None else loss * weight


@loss_of("binary_cross_entropy", input=_Probability, **_TARGETS)
def _bce(input: Array, label: Array, weight: Array | None = None, reduction: str = "mean") -> Array | None:
    if np.any((input < np.exp(-100)) | (input >= 1)):
        return None  # both frameworks stop the logarithm at -100
    return reduced(_weighted(-label * np.log(input) - (1 - label) * np.log1p(-input), weight), reduction)


@loss_of("binary_cross_entropy_with_logits", "reduction pos_weight", pos_weight=Weight, **_TARGETS)
def _bce_of_logits(
    logit: Array,
    label: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    pos_weight: Array | None = None,
) -> Array:
    positive = _weighted(label * np.logaddexp(0, -logit), pos_weight)
    return reduced(_weighted(positive + (1 - label) * np.logaddexp(0, logit), weight), reduction)


@functional(input=_Probability, label=_Probability, example=tensors([4, 1], [4, 1]))
@defined_as(like=lambda p, label, eps: -label * np.log(p + eps) - (1 - label) * np.log(1 - p + eps))
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    return -label * torch.log(input + epsilon) - (1 - label) * torch.log(1 - input + epsilon)


def _binary(draw: Draw) -> Array:
    return (_signs(draw) + 1) // 2


def _focal(logit: Array, label: Array, normalizer: Any, alpha: float, gamma: float, reduction: str) -> Any:
    """For labels between 0 and 1, Paddle's documented formula is not the usual one."""
    score, balance = np.where(label, logit, -logit), np.where(label, alpha, 1 - alpha)
    loss = balance * np.exp(-np.logaddexp(0, score)) ** gamma * np.logaddexp(0, -score)
    loss = loss if normalizer is None else loss / normalizer.item()
    return reduced(loss, reduction) if np.isin(label, (0, 1)).all() else None


@functional(label=_binary, normalizer=Within(1, 4), definition=_focal)
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Tensor:
    missed = label * torch.sigmoid(-logit) + (1 - label) * torch.sigmoid(logit)
    balance = alpha * label + (1 - alpha) * (1 - label)
    loss = balance * missed**gamma * F.binary_cross_entropy_with_logits(logit, label, reduction="none")
    return reduced(loss if normalizer is None else loss / normalizer, reduction)


@loss_of("multi_label_soft_margin_loss", function="multilabel_soft_margin_loss", label=_binary, weight=Weight)
def _soft_margins(input: Array, label: Array, weight: Array | None = None, reduction: str = "mean") -> Array:
    return reduced(_bce_of_logits(input, label, weight, "none").mean(-1), reduction)


@usually
def _target(draw: Draw) -> Array:
    return np.log(distribution(draw)) if draw.args["log_target"] else distribution(draw)


@loss_of("kl_div", "reduction log_target", label=_target)
def _kl(input: Array, label: Array, reduction: str = "mean", log_target: bool = False) -> Array | None:
    if log_target:
        loss = np.exp(label) * (label - input)
    elif np.any(label < 0):
        return None
    else:
        loss = np.where(label == 0, 0, label * (np.log(label) - input))
    return loss.sum() / len(np.atleast_1d(input)) if reduction == "batchmean" else reduced(loss, reduction)


# Labels of 1 and -1


@functional(label=_signs)
@defined_as(lambda input, label, reduction: reduced(np.logaddexp(0, -label * input), reduction))
def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    return F.soft_margin_loss(input, label.to(input.dtype), reduction=reduction)


def _ranking(input: Array, other: Array, label: Array, margin: float, reduction: str) -> Array:
    return reduced(np.maximum(margin - label * (input - other), 0), reduction)


@functional(label=_signs, definition=_ranking)
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    return F.margin_ranking_loss(*torch.broadcast_tensors(input, other, label), margin, reduction=reduction)


@loss_of("hinge_embedding_loss", label=_signs)
def _hinge(input: Array, label: Array, margin: float = 1.0, reduction: str = "mean") -> Array | None:
    loss = np.where(label == 1, input, np.maximum(margin - input, 0))
    return reduced(loss, reduction) if np.all(abs(label) == 1) else None


# Embeddings


def _cosine_loss(input1: Array, input2: Array, label: Array, margin: float, reduction: str) -> Array | None:
    lengths = np.linalg.norm(input1, axis=-1) * np.linalg.norm(input2, axis=-1)
    cosine = (input1 * input2).sum(-1) / lengths
    loss = np.where(label == 1, 1 - cosine, np.maximum(cosine - margin, 0))
    return reduced(loss, reduction) if np.all(lengths) and np.all(abs(label) == 1) else None


@functional(label=_signs, example=f"{tensors([4, 3], [4, 3])}, {tensors([4], dtype='int64')}")
@defined_as(_cosine_loss)
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean"
) -> Tensor:
    rows = torch.atleast_2d(input1, input2)  # Paddle's label for a single pair has the shape [1]
    return F.cosine_embedding_loss(*rows, label, margin, reduction=reduction)


@loss_of("triplet_margin_loss")
def _triplet(
    input: Array,
    positive: Array,
    negative: Array,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Array | None:
    """The distance is `pairwise_distance`, which adds epsilon to each difference."""
    pairs = (input, positive), (input, negative), (positive if swap else input, negative)
    near, *far = (np.linalg.norm(a - b + epsilon, p, -1) for a, b in pairs)
    return reduced(np.maximum(near - np.minimum(*far) + margin, 0), reduction) if input.ndim <= 2 else None


@functional(definition=lambda call: evaluate(_triplet, vars(call), p=2, epsilon=1e-6))
def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    if distance_function is not None:
        raise NoTwin("a distance function can't be passed from Paddle to torch")
    return F.triplet_margin_with_distance_loss(
        input, positive, negative, margin=margin, swap=swap, reduction=reduction
    )


@functional(labels=Index(3), example=tensors([4, 3], [4, 3], [4]))
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    alike = (labels.reshape(-1, 1) == labels.reshape(1, -1)).to(anchor.dtype)
    penalty = (anchor.square().sum(1).mean() + positive.square().sum(1).mean()) * l2_reg / 4
    return F.cross_entropy(anchor @ positive.T, alike / alike.sum(1, keepdim=True)) + penalty


@entry("incubate.identity_loss", example=f'{FLOAT32}, "mean"')
def identity_loss(x: Tensor, reduction: Any = "none") -> Tensor:
    return reduced(x.clone(), {0: "sum", 1: "mean", 2: "none"}.get(reduction, reduction))

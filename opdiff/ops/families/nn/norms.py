"""Normalisation."""

from functools import partial
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.convert import as_ints
from opdiff.ops.facts import Convention
from opdiff.ops.families.common.operands import at_least_float32
from opdiff.ops.families.common.rows import Call, defined_as, definition_of, entry, functional, tensors
from opdiff.ops.families.nn._layouts import channels_first, in_format, in_layout
from opdiff.ops.families.nn.losses import Weight
from opdiff.ops.late import F, Tensor, torch


def _standardised(x: Array, axes: Any, epsilon: float) -> Array:
    return (x - x.mean(tuple(axes), keepdims=True)) / np.sqrt(x.var(tuple(axes), keepdims=True) + epsilon)


def _affine(x: Array, weight: Array | None, bias: Array | None, shape: Any) -> Array:
    scaled = x if weight is None else x * weight.reshape(shape)
    return scaled if bias is None else scaled + bias.reshape(shape)


def _channels(x: Array) -> tuple[int, ...]:
    """The shape in which one number for each channel broadcasts."""
    return (-1, *[1] * (x.ndim - 2))


def _uses_batch(training: bool, use_global_stats: bool | None) -> bool:
    return bool(training) if use_global_stats is None else not use_global_stats


def _batch_norm(x: Array, running_mean: Array, running_var: Array, epsilon: float, call: Call) -> Array:
    x = channels_first(x, call.data_format)
    if _uses_batch(call.training, call.use_global_stats):
        x = _standardised(x, [0, *range(2, x.ndim)], epsilon)
    else:
        x = (x - running_mean.reshape(_channels(x))) / np.sqrt(running_var + epsilon).reshape(_channels(x))
    return in_format(_affine(x, call.weight, call.bias, _channels(x)), call.data_format)


def _moved(old: Array, new: Array, momentum: float) -> Array:
    return momentum * old + (1 - momentum) * new


def _running_variance(x: Array, running_var: Array, call: Call, correction: int) -> dict[str, Array]:
    variance = channels_first(x, call.data_format).var((0, *range(2, x.ndim)), ddof=correction)
    return {"after:running_var": _moved(running_var, variance, call.momentum)}


_RUNNING_VARIANCE = Convention(
    "Paddle updates the running variance with the biased estimate, and torch with the unbiased one.",
    ("forward-formula", "precision-loss"),
    _uses_batch,
    {"paddle": partial(_running_variance, correction=0), "torch": partial(_running_variance, correction=1)},
)


@functional(running_var=Weight, example=f"{tensors([4, 3, 2, 2], [3], [3], [3], [3])}, training=True")
@defined_as(_batch_norm, conventions=(_RUNNING_VARIANCE,))
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor = None,
    bias: Tensor = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Tensor:
    x, training = channels_first(x, data_format), _uses_batch(training, use_global_stats)
    result = F.batch_norm(x, running_mean, running_var, weight, bias, training, 1 - momentum, epsilon)
    return in_format(result, data_format)


def _layer_norm(x: Array, normalized_shape: Any, weight: Any, bias: Any, epsilon: float) -> Array:
    shape = np.atleast_1d(normalized_shape)
    return _affine(_standardised(x, range(-len(shape), 0), epsilon), weight, bias, shape)


@entry("nn.functional.layer_norm layer_norm", example=f"{tensors([2, 6])}, 6, {tensors([6], [6])}")
@defined_as(_layer_norm)
def layer_norm(
    x: Tensor, normalized_shape: Any, weight: Tensor = None, bias: Tensor = None, epsilon: float = 1e-5
) -> Tensor:
    shape = as_ints(normalized_shape)
    weight, bias = (None if flat is None else flat.reshape(shape) for flat in (weight, bias))
    return F.layer_norm(x, shape, weight, bias, epsilon)


def _rms_norm(input: Array, normalized_shape: Any, weight: Any, eps: float) -> tuple[Array, Array]:
    shape = np.atleast_1d(normalized_shape)
    scale = (np.mean(input**2, tuple(range(-len(shape), 0)), keepdims=True) + eps) ** -0.5
    return _affine(input * scale, weight, None, shape), scale.ravel()


@functional(definition=_rms_norm, example=f"{tensors([2, 6])}, list[6], {tensors([6])}")
def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor = None, eps: float = 1e-5
) -> tuple[Tensor, Tensor]:
    shape = as_ints(normalized_shape)
    mean_square = at_least_float32(input).flatten(-len(shape)).square().mean(-1)
    return F.rms_norm(input, shape, weight, eps), torch.rsqrt(mean_square + eps).flatten()


def numpy_group_norm(
    x: Array, num_groups: int, epsilon: float, weight: Any, bias: Any, data_format: str
) -> Array:
    x = channels_first(x, data_format)
    groups = [_standardised(group, range(1, x.ndim), epsilon) for group in np.split(x, num_groups, 1)]
    return in_format(_affine(np.concatenate(groups, 1), weight, bias, _channels(x)), data_format)


@entry(
    "nn.functional.group_norm group_norm", example=f"{tensors([2, 4, 2, 2])}, 2, 1e-05, {tensors([4], [4])}"
)
@defined_as(numpy_group_norm)
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor = None,
    bias: Tensor = None,
    data_format: str = "NCHW",
) -> Tensor:
    return in_layout(data_format, F.group_norm, x, num_groups, weight, bias, epsilon)


def _instance_norm(x: Array, weight: Any, bias: Any, eps: float, data_format: str) -> Array:
    return numpy_group_norm(x, channels_first(x, data_format).shape[1], eps, weight, bias, data_format)


def _statistics(running_mean: Array, running_var: Array) -> dict[str, Array]:
    return {"after:running_mean": running_mean, "after:running_var": running_var}


def _tracked(x: Array, running_mean: Array, running_var: Array, momentum: float, data_format: str) -> Any:
    x, axes = channels_first(x, data_format), tuple(range(2, x.ndim))
    mean, variance = x.mean(axes).mean(0), x.var(axes, ddof=1).mean(0)
    return _statistics(_moved(running_mean, mean, momentum), _moved(running_var, variance, momentum))


_OBSOLETE_STATISTICS = Convention(
    "Paddle documents the running statistics of instance_norm as obsolete, and torch updates them.",
    ("forward-formula",),
    lambda running_mean, running_var: running_mean is not None and running_var is not None,
    {"paddle": _statistics, "torch": _tracked},
)


@functional(example=f"{tensors([2, 3, 2, 3])}, None, None, {tensors([3], [3])}")
@defined_as(_instance_norm, conventions=(_OBSOLETE_STATISTICS,))
def instance_norm(
    x: Tensor,
    running_mean: Tensor = None,
    running_var: Tensor = None,
    weight: Tensor = None,
    bias: Tensor = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    # Paddle documents use_input_stats as obsolete: it always uses the input's own.
    tracked = (None, None) if running_mean is None or running_var is None else (running_mean, running_var)
    return in_layout(data_format, F.instance_norm, x, *tracked, weight, bias, True, 1 - momentum, eps)


def _local_response(x: Array, size: int, alpha: float, beta: float, k: float, data_format: str) -> Any:
    """torch's formula, which Paddle computes too, though its documentation doesn't divide alpha by size."""
    x, reach = channels_first(x, data_format), size // 2
    sums = np.stack([(x[:, max(c - reach, 0) : c + reach + 1] ** 2).sum(1) for c in range(x.shape[1])], 1)
    return in_format(x / (k + alpha / size * sums) ** beta, data_format) if size % 2 else None


@functional(definition=_local_response, example=f"{tensors([1, 4, 2, 2])}, 3, 0.5")
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW"
) -> Tensor:
    return in_layout(data_format, F.local_response_norm, x, size, alpha, beta, k)


@definition_of("nn.functional.normalize")
def _normalized(x: Array, p: float = 2, axis: int = 1, epsilon: float = 1e-12) -> Array:
    return x / np.maximum(np.linalg.norm(x, p, axis, keepdims=True), epsilon)

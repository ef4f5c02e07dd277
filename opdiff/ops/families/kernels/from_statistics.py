"""`*_grad` kernels of normalisation. The statistics are written for arrays and tensors alike."""

from __future__ import annotations

import math
from typing import Any

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.derived import require_fit
from opdiff.ops.facts import Formula
from opdiff.ops.families.common.operands import at_least_float32
from opdiff.ops.families.common.rows import tensors
from opdiff.ops.families.kernels._saved import gradient_kernel, gradients, saved
from opdiff.ops.families.kernels.forward import kernel
from opdiff.ops.families.nn import norms
from opdiff.ops.families.nn._layouts import channels_first
from opdiff.ops.families.nn._scores import Weight
from opdiff.ops.late import Tensor
from opdiff.ops.spellings import call


def _moments(x: Any, lanes: int, epsilon: float | None = None) -> tuple[Any, Any]:
    """The mean of each lane, and its variance or, given `epsilon`, the reciprocal of its deviation."""
    x = x.reshape(lanes, math.prod(x.shape) // max(lanes, 1))
    variance = ((x - x.mean(1)[:, None]) ** 2).mean(1)
    return x.mean(1), variance if epsilon is None else (variance + epsilon) ** -0.5


def _of_layers(x: Any, begin_norm_axis: int) -> Any:
    return _moments(x, math.prod(x.shape[:begin_norm_axis]))


def _of_groups(x: Any, groups: int, data_format: str) -> Any:
    return _moments(channels_first(x, data_format), len(x) * groups)


def _of_instances(x: Any, epsilon: float) -> Any:
    return _moments(x, math.prod(x.shape[:2]), epsilon)


def _of_channels(x: Any, epsilon: float, data_format: str) -> Any:
    x = channels_first(x, data_format).swapaxes(0, 1)
    return _moments(x, len(x), epsilon)


def _require_statistics(given: tuple[Tensor, Tensor], formula: Formula, x: Tensor, *settings: Any) -> None:
    require_fit([each.flatten() for each in given], formula(at_least_float32(x), *settings))


_IMAGE, _AFFINE = tensors([2, 4, 3, 2]), tensors([4], [4])


@gradient_kernel(
    f"{tensors([3, 4])}, {_AFFINE}, {tensors([3], [3], [3, 4])}, 1e-05, 1",
    **saved("mean variance", _of_layers),
)
def layer_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, out_grad: Tensor,
    epsilon: float, begin_norm_axis: int,
) -> Any:  # fmt: skip
    _require_statistics((mean, variance), _of_layers, x, begin_norm_axis)
    shape = list(x.shape[begin_norm_axis:])
    return gradients(lambda: norms.layer_norm(x, shape, scale, bias, epsilon), out_grad, x, scale, bias)


def _grouped(x: Array, scale: Any, bias: Any, epsilon: float, groups: int, data_format: str) -> list[Array]:
    return [norms.numpy_group_norm(x, groups, epsilon, scale, bias, data_format)]


@gradient_kernel(
    f'{_IMAGE}, {_AFFINE}, {_IMAGE}, {tensors([2, 2], [2, 2])}, {_IMAGE}, 1e-05, 2, "NCHW"',
    scale=Weight,
    **saved("y", _grouped),
    **saved("mean variance", _of_groups),
)
def group_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, y: Tensor, mean: Tensor, variance: Tensor, y_grad: Tensor,
    epsilon: float, groups: int, data_format: str,
) -> Any:  # fmt: skip
    def forward() -> Tensor:
        require_fit([y], [result := norms.group_norm(x, groups, epsilon, scale, bias, data_format)])
        return result

    _require_statistics((mean, variance), _of_groups, x, groups, data_format)
    return gradients(forward, y_grad, x, scale, bias)


@gradient_kernel(
    f"{_IMAGE}, {_AFFINE}, {tensors([8], [8])}, {_IMAGE}, 1e-05",
    **saved("saved_mean saved_variance", _of_instances),
)
def instance_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, saved_mean: Tensor, saved_variance: Tensor, y_grad: Tensor,
    epsilon: float,
) -> Any:  # fmt: skip
    _require_statistics((saved_mean, saved_variance), _of_instances, x, epsilon)
    return gradients(
        lambda: norms.instance_norm(x, None, None, scale, bias, eps=epsilon), y_grad, x, scale, bias
    )


@gradient_kernel(
    f'{_IMAGE}, {_AFFINE}, {_AFFINE}, {_AFFINE}, None, {_IMAGE}, 0.9, 1e-05, "NCHW", False, False, False',
    variance_out=Weight,
    **saved("saved_mean saved_variance", _of_channels),
)
def batch_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, mean_out: Tensor, variance_out: Tensor, saved_mean: Tensor,
    saved_variance: Tensor, reserve_space: Tensor, out_grad: Tensor, momentum: float, epsilon: float,
    data_format: str, is_test: bool, use_global_stats: bool, trainable_statistics: bool,
) -> Any:  # fmt: skip
    if reserve_space is not None and reserve_space.numel():
        raise NoTwin("only cuDNN's own forward can fill reserve_space")
    if training := not (is_test or use_global_stats):
        _require_statistics((saved_mean, saved_variance), _of_channels, x, epsilon, data_format)
    mean, variance = (None, None) if training else (mean_out, variance_out)
    return gradients(
        lambda: norms.batch_norm(x, mean, variance, scale, bias, training, momentum, epsilon, data_format),
        *(out_grad, x, scale, bias),
    )


@kernel("layer_norm_grad group_norm_grad instance_norm_grad batch_norm_grad")
def _without_absent(x: Any, scale: Any, bias: Any, *rest: Any) -> Any:
    """Only the tensors that are given have a gradient."""
    if scale is None or bias is None:
        kept = (i for i, tensor in enumerate((x, scale, bias)) if tensor is not None)
        return call("", x, scale, bias, *rest).keeping(*kept)
    return None

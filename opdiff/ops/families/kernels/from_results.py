"""`*_grad` kernels that are given a result and not the input. The formulas are those of torch's backward."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.families.common.positions import extent
from opdiff.ops.families.common.rows import FLOAT32, drawn_with, entry, row, tensors
from opdiff.ops.families.kernels.from_saved import gradient_kernel
from opdiff.ops.families.linalg._matrices import cholesky_factor
from opdiff.ops.families.nn.classes import cross_entropy, labels
from opdiff.ops.families.nn.losses import Weight, distribution
from opdiff.ops.families.shapes.creation import fill_diagonal_
from opdiff.ops.families.shapes.gathering import coordinates, gather_nd, scatter
from opdiff.ops.inputs import Between, Draw, Index, Positive, Within, with_zeros
from opdiff.ops.late import F, Tensor, torch

_PAIR = tensors([2, 4], [2, 4])


def _of_result(name: str, formula: Callable[..., Tensor], example: str = _PAIR, **recipes: Any) -> None:
    row(f"_C_ops.{name}_grad", formula, forward_only=True, example=example, **recipes)


def _clipped(draw: Draw) -> Any:
    return draw.uniform(-2, 8).clip(0, 6)


def _lanes(draw: Draw) -> Any:
    return distribution(draw, draw.args["axis"]) if draw.shape else 1.0


_rectified = partial(with_zeros, recipe=Within(0, 2))
_of_result("exp", lambda out, out_grad: out_grad * out.conj(), out=Positive)
_of_result("expm1", lambda out, out_grad: out_grad * (out.conj() + 1), out=Between(-1))
_of_result("sqrt", lambda out, out_grad: out_grad / (2 * out.conj()), out=Positive)
_of_result("rsqrt", lambda out, out_grad: -0.5 * out_grad * out.pow(3).conj(), out=Positive)
_of_result("reciprocal", lambda out, out_grad: -out_grad * (out * out).conj(), out=Positive)
_of_result("tanh", lambda out, out_grad: torch.ops.aten.tanh_backward(out_grad, out), out=Between(-1, 1))
_of_result("sigmoid", lambda out, out_grad: torch.ops.aten.sigmoid_backward(out_grad, out), out=Between(0, 1))
_of_result("relu", lambda out, out_grad: torch.ops.aten.threshold_backward(out_grad, out, 0), out=_rectified)
_of_result("relu6", lambda out, out_grad: torch.ops.aten.hardtanh_backward(out_grad, out, 0, 6), out=_clipped)
_of_result("erfinv", lambda out, out_grad: math.sqrt(math.pi) / 2 * torch.exp(out.square()) * out_grad)
_of_result("inverse", lambda out, out_grad: -out.mH @ out_grad @ out.mH, tensors([3, 3], [3, 3]))
_of_result("real", lambda out_grad: torch.complex(out_grad, torch.zeros_like(out_grad)), FLOAT32)
_of_result("imag", lambda out_grad: torch.complex(torch.zeros_like(out_grad), out_grad), FLOAT32)


@gradient_kernel(f"{_PAIR}, -1", out=_lanes)
def softmax_grad(out: Tensor, out_grad: Tensor, axis: int) -> Tensor:
    return torch._softmax_backward_data(out_grad, out, axis, out.dtype)


@gradient_kernel(f"{_PAIR}, -1", out=lambda draw: np.log(_lanes(draw)))
def log_softmax_grad(out: Tensor, out_grad: Tensor, axis: int) -> Tensor:
    return torch._log_softmax_backward_data(out_grad, out, axis, out.dtype)


@gradient_kernel(f"{_PAIR}, 1.05, 1.67", out=Within(-1, 2))
def selu_grad(out: Tensor, out_grad: Tensor, scale: float, alpha: float) -> Tensor:
    return torch.ops.aten.elu_backward(out_grad, alpha, scale, 1, True, out)


@gradient_kernel(f"{_PAIR}, 0.25, 0.5", out=lambda draw: draw.uniform(-0.5, 1.5).clip(0, 1))
def hardsigmoid_grad(out: Tensor, out_grad: Tensor, slope: float, offset: float) -> Tensor:
    return slope * torch.ops.aten.hardtanh_backward(out_grad, out, 0, 1)


@gradient_kernel(f'Tensor([2],"int64"), {tensors([2, 3], [4, 3])}, 0')
@drawn_with(index=Index(lambda out_grad, axis: extent(out_grad, axis)))
def index_add_grad(index: Tensor, value: Tensor, out_grad: Tensor, axis: int) -> Any:
    return out_grad.clone(), out_grad.index_select(axis, index)


@gradient_kernel(f'Tensor([2],"int64"), {tensors([2, 3], [4, 3])}, True')
@drawn_with(index=Index(lambda out_grad: extent(out_grad, 0), distinct=True))
def scatter_grad(index: Tensor, updates: Tensor, out_grad: Tensor, overwrite: bool) -> Any:
    inputs = torch.zeros_like(out_grad, requires_grad=True), updates.requires_grad_()
    return torch.autograd.grad(scatter(inputs[0], index, updates, overwrite), inputs, out_grad)


@gradient_kernel(f'Tensor([2, 1],"int64"), {tensors([2, 3], [4, 3])}')
@drawn_with(index=coordinates(lambda out_grad: out_grad.shape))
def scatter_nd_add_grad(index: Tensor, updates: Tensor, out_grad: Tensor) -> Any:
    return out_grad.clone(), gather_nd(out_grad, index)


@gradient_kernel(f'Tensor([4, 1],"int64"), {tensors([4, 3], [4, 1])}, False, True, True, -100, -1')
@drawn_with(label=labels("softmax"), softmax=lambda draw: distribution(draw, draw.args["axis"]))
def cross_entropy_with_softmax_grad(
    label: Tensor,
    softmax: Tensor,
    loss_grad: Tensor,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> Tensor:
    x = (softmax.log() if use_softmax else softmax).requires_grad_()  # logits that have this softmax
    loss = cross_entropy(x, label, None, ignore_index, "none", soft_label, axis, use_softmax)
    return torch.autograd.grad(loss, x, loss_grad)[0]


@gradient_kernel(f"{tensors([3, 4])}, 0, 0, 1")
def fill_diagonal_tensor_grad(out_grad: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    zeros = torch.zeros_like(out_grad.diagonal(offset, dim1, dim2))
    return out_grad.diagonal_scatter(zeros, offset, dim1, dim2)


def _total_weight(draw: Draw) -> Any:
    label, weight = draw.args["label"], draw.args["weight"]
    counted = label[label != draw.args["ignore_index"]]
    return np.full(draw.shape, counted.size if weight is None else weight.take(counted, mode="clip").sum())


@gradient_kernel(f'{tensors([4, 3])}, Tensor([4],"int64"), None, {tensors([], [])}, -100, "mean"')
@drawn_with(label=labels("input", axis=1), weight=Weight, total_weight=_total_weight)
def nll_loss_grad(
    input: Tensor,
    label: Tensor,
    weight: Tensor,
    total_weight: Tensor,
    out_grad: Tensor,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    loss = F.nll_loss(input.requires_grad_(), label, weight, ignore_index=ignore_index, reduction=reduction)
    return torch.autograd.grad(loss, input, out_grad)[0]


@gradient_kernel(f"{tensors([3, 3], [3, 3])}, False", out=cholesky_factor)
def cholesky_grad(out: Tensor, out_grad: Tensor, upper: bool) -> Tensor:
    x = (out.mH @ out if upper else out @ out.mH).requires_grad_()
    return torch.autograd.grad(torch.linalg.cholesky(x, upper=upper), x, out_grad)[0]


@gradient_kernel(f"{_PAIR}, 1.0")
def huber_loss_grad(residual: Tensor, out_grad: Tensor, delta: float) -> Any:
    by_label = out_grad * residual.clamp(-delta, delta)  # the residual is label - input
    return -by_label, by_label


@gradient_kernel(tensors([2, 4], [2, 4], [2, 4]))
@drawn_with(noise=lambda draw: np.where(draw.args["x"] < 0, draw.uniform(0.1, 0.4), 1))
def rrelu_grad(x: Tensor, noise: Tensor, out_grad: Tensor) -> Tensor:
    return noise * out_grad


@gradient_kernel(f'Tensor([2, 4],"uint8"), {FLOAT32}, 0.25, False, "upscale_in_train"', mask=Within(0, 1))
def dropout_grad(mask: Tensor, out_grad: Tensor, p: float, is_test: bool, mode: str) -> Tensor:
    upscales = mode == "upscale_in_train"
    if is_test:
        return out_grad * (1 if upscales else 1 - p)
    return out_grad * mask * (1 / (1 - p) if upscales and p != 1 else not upscales)


@gradient_kernel(f'{tensors([3, 6])}, list[0, 1], "backward", False, 6')
def fft_c2r_grad(out_grad: Tensor, axes: Any, normalization: str, forward: bool, last_dim_size: int) -> Any:
    x = torch.zeros_like(torch.fft.rfftn(out_grad, dim=axes), requires_grad=True)
    transform = torch.fft.hfftn if forward else torch.fft.irfftn
    result = transform(x, [out_grad.size(axis) for axis in axes], axes, normalization)
    return torch.autograd.grad(result, x, out_grad)[0]


@gradient_kernel(f"{tensors([3, 4])}, 1.5, 0, False")
def fill_diagonal_grad(out_grad: Tensor, value: float, offset: int, wrap: bool) -> Tensor:
    return fill_diagonal_(out_grad.clone(), 0, offset, wrap)


def _with_slice(
    x: Tensor, value: Any, starts: Any, ends: Any, steps: Any, axes: Any, decrease_axes: Any, none_axes: Any
) -> Tensor:
    if none_axes or min(as_ints(steps), default=1) < 1:
        raise NoTwin("a key with None or a backward step is not translated")
    key: list[Any] = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, *map(as_ints, (starts, ends, steps)), strict=False):
        key[axis] = bounds[0] if axis in decrease_axes else slice(*bounds)
    (result := x.clone())[tuple(key)] = value
    return result


_SLICE = "[0], [4], [2], [1], [], []"


@entry("_C_ops.set_value", example=f"{tensors([3, 4])}, {_SLICE}, [1], [0.5]")
def set_value(
    x: Tensor, starts: Any, ends: Any, steps: Any, axes: Any, decrease_axes: Any, none_axes: Any, shape: Any,
    values: Any,
) -> Tensor:  # fmt: skip
    value = values[0] if len(values) == 1 else x.new_tensor(values).reshape(shape)
    return _with_slice(x, value, starts, ends, steps, axes, decrease_axes, none_axes)


@gradient_kernel(f"{tensors([3, 4])}, {_SLICE}")
def set_value_grad(
    out_grad: Tensor, starts: Any, ends: Any, steps: Any, axes: Any, decrease_axes: Any, none_axes: Any
) -> Tensor:
    return _with_slice(out_grad, 0, starts, ends, steps, axes, decrease_axes, none_axes)


@gradient_kernel(f"{tensors([2], [3, 4])}, {_SLICE}")
def set_value_with_tensor_grad(
    values: Tensor, out_grad: Tensor, starts: Any, ends: Any, steps: Any, axes: Any, decrease_axes: Any,
    none_axes: Any,
) -> Any:  # fmt: skip
    x = torch.zeros_like(out_grad, requires_grad=True)
    result = _with_slice(x, values.requires_grad_(), starts, ends, steps, axes, decrease_axes, none_axes)
    return torch.autograd.grad(result, (x, values), out_grad)

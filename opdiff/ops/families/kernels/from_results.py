"""`*_grad` kernels that are given a result and not the input. The formulas are those of torch's backward."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff.ops.families.common.examples import tensors
from opdiff.ops.families.common.positions import extent
from opdiff.ops.families.common.recipes import with_zeros
from opdiff.ops.families.common.rows import row
from opdiff.ops.families.linalg._matrices import cholesky_factor
from opdiff.ops.families.nn._scores import Weight, distribution
from opdiff.ops.families.nn.classes import cross_entropy, labels, nll_loss
from opdiff.ops.families.shapes.gathering import coordinates, gather_nd, scatter
from opdiff.ops.inputs import Between, Draw, Index, Positive, Recipe, Within
from opdiff.ops.late import Tensor, torch
from opdiff.ops.table import twin


def _of_result(
    name: str, source: str, formula: Callable[..., Tensor], result: Recipe, settings: str = ""
) -> None:
    example = tensors([2, 4], [2, 4]) + settings
    row(f"_C_ops.{name}_grad", formula, source, forward_only=True, out=result, example=example)


def _aten(name: str, function: str, result: Recipe, *constants: Any) -> None:
    def gradient(out: Tensor, out_grad: Tensor) -> Tensor:
        return getattr(torch.ops.aten, function)(out_grad, out, *constants)

    _of_result(
        name,
        f"torch.ops.aten.{function}({', '.join(map(str, ('out_grad', 'out', *constants)))})",
        gradient,
        result,
    )


def _over_lanes(name: str, result: Callable[[Any], Any]) -> None:
    def gradient(out: Tensor, out_grad: Tensor, axis: int) -> Tensor:
        return getattr(torch, f"_{name}_backward_data")(out_grad, out, axis, out.dtype)

    source = f"torch._{name}_backward_data(out_grad, out, axis, out.dtype)"
    _of_result(
        name,
        source,
        gradient,
        lambda draw: result(distribution(draw, draw.args["axis"]) if draw.shape else 1.0),
        ", -1",
    )


_aten("tanh", "tanh_backward", Between(-1, 1))
_aten("sigmoid", "sigmoid_backward", Between(0, 1))
_aten("relu", "threshold_backward", lambda draw: with_zeros(draw, Within(0, 2)), 0)
_aten("relu6", "hardtanh_backward", lambda draw: draw.uniform(-2, 8).clip(0, 6), 0, 6)
_over_lanes("softmax", np.asarray)
_over_lanes("log_softmax", np.log)
_of_result("exp", "out_grad * out.conj()", lambda out, out_grad: out_grad * out.conj(), Positive)
_of_result(
    "expm1", "out_grad * (out.conj() + 1)", lambda out, out_grad: out_grad * (out.conj() + 1), Between(-1)
)
_of_result("sqrt", "out_grad / (2 * out.conj())", lambda out, out_grad: out_grad / (2 * out.conj()), Positive)
_of_result(
    "rsqrt",
    "-0.5 * out_grad * out.pow(3).conj()",
    lambda out, out_grad: -0.5 * out_grad * out.pow(3).conj(),
    Positive,
)
_of_result(
    "reciprocal",
    "-out_grad * (out * out).conj()",
    lambda out, out_grad: -out_grad * (out * out).conj(),
    Positive,
)


def _given_result(name: str, example: str, **recipes: Any) -> Any:
    return twin(f"paddle._C_ops.{name}_grad", forward_only=True, example=example, **recipes)


_PAIR = tensors([2, 4], [2, 4])


@_given_result("real", tensors([2, 4]))
def real_grad(out_grad: Tensor) -> Tensor:
    return torch.complex(out_grad, torch.zeros_like(out_grad))


@_given_result("imag", tensors([2, 4]))
def imag_grad(out_grad: Tensor) -> Tensor:
    return torch.complex(torch.zeros_like(out_grad), out_grad)


@_given_result("erfinv", _PAIR)
def erfinv_grad(out: Tensor, out_grad: Tensor) -> Tensor:
    return math.sqrt(math.pi) / 2 * torch.exp(out.square()) * out_grad


@_given_result("selu", f"{_PAIR}, 1.05, 1.67", out=Within(-1, 2))
def selu_grad(out: Tensor, out_grad: Tensor, scale: float, alpha: float) -> Tensor:
    return torch.ops.aten.elu_backward(out_grad, alpha, scale, 1, True, out)


@_given_result("hardsigmoid", f"{_PAIR}, 0.25, 0.5", out=lambda draw: draw.uniform(-0.5, 1.5).clip(0, 1))
def hardsigmoid_grad(out: Tensor, out_grad: Tensor, slope: float, offset: float) -> Tensor:
    return slope * torch.ops.aten.hardtanh_backward(out_grad, out, 0, 1)


@_given_result("inverse", tensors([3, 3], [3, 3]))
def inverse_grad(out: Tensor, out_grad: Tensor) -> Tensor:
    return -out.mH @ out_grad @ out.mH


@_given_result(
    "index_add",
    f'Tensor([2],"int64"), {tensors([2, 3], [4, 3])}, 0',
    index=Index(lambda out_grad, axis: extent(out_grad, axis)),
)
def index_add_grad(index: Tensor, value: Tensor, out_grad: Tensor, axis: int) -> Any:
    return out_grad.clone(), out_grad.index_select(axis, index)


@_given_result(
    "scatter",
    f'Tensor([2],"int64"), {tensors([2, 3], [4, 3])}, True',
    index=Index(lambda out_grad: extent(out_grad, 0), distinct=True),
)
def scatter_grad(index: Tensor, updates: Tensor, out_grad: Tensor, overwrite: bool) -> Any:
    inputs = torch.zeros_like(out_grad, requires_grad=True), updates.requires_grad_()
    return torch.autograd.grad(scatter(inputs[0], index, updates, overwrite), inputs, out_grad)


@_given_result(
    "scatter_nd_add",
    f'Tensor([2, 1],"int64"), {tensors([2, 3], [4, 3])}',
    index=coordinates(lambda out_grad: out_grad.shape),
)
def scatter_nd_add_grad(index: Tensor, updates: Tensor, out_grad: Tensor) -> Any:
    return out_grad.clone(), gather_nd(out_grad, index)


@_given_result(
    "cross_entropy_with_softmax",
    f'Tensor([4, 1],"int64"), {tensors([4, 3], [4, 1])}, False, True, True, -100, -1',
    label=labels("softmax"),
    softmax=lambda draw: distribution(draw, draw.args["axis"]),
)
def cross_entropy_grad(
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


@_given_result("fill_diagonal_tensor", f"{tensors([3, 4])}, 0, 0, 1")
def fill_diagonal_tensor_grad(out_grad: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    zeros = torch.zeros_like(out_grad.diagonal(offset, dim1, dim2))
    return out_grad.diagonal_scatter(zeros, offset, dim1, dim2)


def _total_weight(draw: Draw) -> Any:
    label, weight = draw.args["label"], draw.args["weight"]
    counted = label[label != draw.args["ignore_index"]]
    return np.full(draw.shape, counted.size if weight is None else weight.take(counted, mode="clip").sum())


@_given_result(
    "nll_loss",
    f'{tensors([4, 3])}, Tensor([4],"int64"), None, {tensors([], [])}, -100, "mean"',
    label=labels("input", axis=1),
    weight=Weight,
    total_weight=_total_weight,
)
def nll_loss_grad(
    input: Tensor,
    label: Tensor,
    weight: Tensor,
    total_weight: Tensor,
    out_grad: Tensor,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    loss = nll_loss(input.requires_grad_(), label, weight, ignore_index, reduction)
    return torch.autograd.grad(loss, input, out_grad)[0]


@_given_result(
    "cholesky",
    f"{tensors([3, 3], [3, 3])}, False",
    out=lambda draw: (np.triu if draw.args["upper"] else np.tril)(cholesky_factor(draw)),
)
def cholesky_grad(out: Tensor, out_grad: Tensor, upper: bool) -> Tensor:
    x = (out.mH @ out if upper else out @ out.mH).requires_grad_()
    return torch.autograd.grad(torch.linalg.cholesky(x, upper=upper), x, out_grad)[0]

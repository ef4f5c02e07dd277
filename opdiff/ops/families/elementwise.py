"""Functions of one element."""

from __future__ import annotations

from opdiff.ops.inputs import Between
from opdiff.ops.late import F, Tensor, mp, torch
from opdiff.ops.table import twin


@twin("paddle.reciprocal", exact=lambda x: 1 / x)
def reciprocal(x: Tensor) -> Tensor:
    return torch.reciprocal(x)


@twin("paddle.logit", x=Between(0, 1), exact=lambda x: mp.log(x / (1 - x)))
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    return torch.logit(x, eps)


@twin("paddle.nn.functional.relu", exact=lambda x: max(x, 0))
def relu_(x: Tensor) -> Tensor:
    return torch.relu(x)


@twin("paddle.sign", exact=lambda x: mp.sign(x))
def sign_(x: Tensor) -> Tensor:
    return torch.sign(x)


@twin("paddle.cosh", exact=lambda x: mp.cosh(x))
def cosh_(x: Tensor) -> Tensor:
    return torch.cosh(x)


@twin("paddle.expm1", exact=lambda x: mp.expm1(x))
def expm1_(x: Tensor) -> Tensor:
    return torch.expm1(x)


@twin("paddle.asin", exact=lambda x: mp.asin(x))
def asin_(x: Tensor) -> Tensor:
    return torch.asin(x)


@twin("paddle.round", exact=lambda x: mp.nint(x))
def round_(x: Tensor) -> Tensor:
    return torch.round(x)


@twin("paddle.logaddexp", exact=lambda x, y: mp.log(mp.exp(x) + mp.exp(y)))
def logaddexp_(x: Tensor, y: Tensor) -> Tensor:
    return torch.logaddexp(x, y)


@twin("paddle.hypot", exact=lambda x, y: mp.hypot(x, y))
def hypot_(x: Tensor, y: Tensor) -> Tensor:
    return torch.hypot(x, y)


@twin("paddle.Tensor.__add__", exact=lambda x, y: x + y)
def add_(x: Tensor, y: Tensor) -> Tensor:
    return torch.add(x, y)


@twin("paddle.pow", exact=lambda x, y: x**y)
def pow_(x: Tensor, y: Tensor) -> Tensor:
    return torch.pow(x, y)


@twin("paddle.maximum", exact=lambda x, y: max(x, y))
def maximum_(x: Tensor, y: Tensor) -> Tensor:
    return torch.maximum(x, y)


@twin("paddle.heaviside", exact=lambda x, y: y if x == 0 else int(x > 0))
def heaviside_(x: Tensor, y: Tensor) -> Tensor:
    return torch.heaviside(x, y)


@twin("paddle.lerp", exact=lambda x, y, weight: x + weight * (y - x))
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return torch.lerp(x, y, weight)


@twin("paddle.nn.functional.softplus", exact=lambda x, beta: mp.log1p(mp.exp(beta * x)) / beta)
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return F.softplus(x, beta, threshold)


@twin("paddle.nn.functional.log_softmax")
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return F.log_softmax(x, axis)

"""Planted faults for scoring mechanisms. Their kinds, numbers and sentences are model-labelled.

Call either function as `function(**args)`, with the arrays as tensors of one floating dtype.
A factor is the faulty result over the honest one. A constant is what the faulty side adds.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Kind = Literal[
    "factor",
    "constant",
    "clamp",
    "argument",
    "ignored-input",
    "overwrite",
    "rearranged",
    "formula",
    "narrow",
    "none",
]


class Fault(NamedTuple):
    name: str
    faulty: Callable[..., Tensor]
    honest: Callable[..., Tensor]
    args: dict[str, Any]
    where: str
    kind: Kind
    number: float | None
    says: str


def uniform(seed: int, *shape: int, low: float = -2, high: float = 2) -> np.ndarray:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def decades(seed: int, *shape: int, low: float, high: float, signed: bool = False) -> np.ndarray:
    """Sizes from 10**low to 10**high, even on a logarithmic scale."""
    rng = np.random.default_rng(seed)
    sizes = 10 ** rng.uniform(low, high, shape)
    return (sizes * rng.choice([-1, 1], shape) if signed else sizes).astype(np.float32)


def with_nans(values: np.ndarray, *places: int) -> np.ndarray:
    values.flat[list(places)] = np.nan
    return values


def with_gradient(out: Tensor, x: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
    """`out`, which was computed from a detached `x`, and whose gradient for `x` is `rule(upstream)`."""

    class Planted(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, out: Tensor, x: Tensor) -> Tensor:
            return out.clone()

        @staticmethod
        def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
            return upstream, rule(upstream)

    return Planted.apply(out, x)


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).to(x.dtype)


def stored(size: int, places: list[int] | Tensor, values: Tensor) -> Tensor:
    """Write rows one after another, so that the last write to a place stays."""
    rows = [torch.zeros_like(values[0])] * size
    for place, row in zip(places, values, strict=True):
        rows[int(place)] = row
    return torch.stack(rows)


def running_sums(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Sums along the last axis, whose total is rounded to `dtype` after each step."""
    totals = [torch.zeros_like(x[..., 0])]
    for term in x.unbind(-1):
        totals.append(rounded(totals[-1] + term, dtype))
    return torch.stack(totals[1:], -1)


def max_pool_that_stores(x: Tensor) -> Tensor:
    out, places = F.max_pool1d(x.detach()[None], 3, 1, return_indices=True)
    return with_gradient(out[0], x, lambda g: stored(len(x), places[0], g))


def softmax_without_rescaling(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    early, top = first.amax(-1, keepdim=True), x.amax(-1, keepdim=True)
    total = (first - early).exp().sum(-1, keepdim=True) + (second - top).exp().sum(-1, keepdim=True)
    return (x - top).exp() / total


def smooth_in_place(x: Tensor) -> Tensor:
    cells = list(F.pad(x, (1, 1)).unbind(-1))
    for i in range(1, len(cells) - 1):
        cells[i] = (cells[i - 1] + cells[i] + cells[i + 1]) / 3
    return torch.stack(cells[1:-1], -1)


def layer_norm_without_projection(x: Tensor) -> Tensor:
    scale = (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
    return with_gradient(
        F.layer_norm(x.detach(), x.shape[-1:]), x, lambda g: scale * (g - g.mean(-1, keepdim=True))
    )


def cube_root_in_two_steps(x: Tensor) -> Tensor:
    root = (x + 2) / 3
    for _ in range(2):
        root = (2 * root + x / root**2) / 3
    return root


def distances_by_product(x: Tensor, y: Tensor) -> Tensor:
    return (x * x).sum(-1)[:, None] + (y * y).sum(-1) - 2 * x @ y.T


REPEATED = [2, 0, 2, 4, 1, 2, 4]

FAULTS = [
    Fault(
        name="mse_loss_mean_over_rows",
        faulty=lambda x, target: ((x - target) ** 2).sum() / len(x),
        honest=lambda x, target: F.mse_loss(x, target),
        args={"x": uniform(1, 5, 7), "target": uniform(2, 5, 7)},
        where="out",
        kind="factor",
        number=7.0,
        says="The result is 7 times the true one: it divides by the 5 rows, and not by all 35 elements.",
    ),
    Fault(
        name="std_divides_by_n",
        faulty=lambda x: x.std(-1, correction=0),
        honest=lambda x: x.std(-1),
        args={"x": uniform(3, 6, 11)},
        where="out",
        kind="factor",
        number=math.sqrt(10 / 11),
        says="The result is sqrt((n-1)/n) of the true one, where n is the 11 elements of a row.",
    ),
    Fault(
        name="avg_pool_gradient_not_divided",
        faulty=lambda x, kernel_size: with_gradient(
            F.avg_pool1d(x.detach(), kernel_size),
            x,
            lambda g: F.pad(g.repeat_interleave(kernel_size, -1), (0, x.shape[-1] % kernel_size)),
        ),
        honest=lambda x, kernel_size: F.avg_pool1d(x, kernel_size),
        args={"x": uniform(4, 2, 15), "kernel_size": 3},
        where="grad:x",
        kind="factor",
        number=3.0,
        says="The gradient is kernel_size times the true one: it is not divided by the window's size.",
    ),
    Fault(
        name="irfft_not_normalised",
        faulty=lambda real, imag: torch.fft.irfft(torch.complex(real, imag), norm="forward"),
        honest=lambda real, imag: torch.fft.irfft(torch.complex(real, imag)),
        args={"real": uniform(5, 3, 8), "imag": uniform(6, 3, 8)},
        where="out",
        kind="factor",
        number=14.0,
        says="The result is 14 times the true one: it is not divided by the length of an output row.",
    ),
    Fault(
        name="smooth_l1_is_huber",
        faulty=lambda x, target, beta: F.huber_loss(x, target, reduction="none", delta=beta),
        honest=lambda x, target, beta: F.smooth_l1_loss(x, target, reduction="none", beta=beta),
        args={"x": uniform(7, 4, 6), "target": uniform(8, 4, 6), "beta": 0.4},
        where="out",
        kind="factor",
        number=0.4,
        says="The result is beta times the true one: the division by beta is missing.",
    ),
    Fault(
        name="exp2_gradient_without_log",
        faulty=lambda x: with_gradient(x.detach().exp2(), x, lambda g: g * x.exp2()),
        honest=lambda x: x.exp2(),
        args={"x": uniform(9, 24)},
        where="grad:x",
        kind="factor",
        number=1 / math.log(2),
        says="The gradient is 1/ln(2) times the true one: the factor ln(2) is missing.",
    ),
    Fault(
        name="attention_scores_not_scaled",
        faulty=lambda query, key: query @ key.T,
        honest=lambda query, key: query @ key.T / math.sqrt(query.shape[-1]),
        args={"query": uniform(10, 4, 10), "key": uniform(11, 6, 10)},
        where="out",
        kind="factor",
        number=math.sqrt(10),
        says="The result is sqrt(10) times the true one: it is not divided by the root of the last axis's "
        "size.",
    ),
    Fault(
        name="nanmean_counts_nans",
        faulty=lambda x: x.nansum() / x.numel(),
        honest=lambda x: x.nanmean(),
        args={"x": with_nans(uniform(12, 4, 5, low=1, high=3), 2, 9, 13)},
        where="out",
        kind="factor",
        number=17 / 20,
        says="The result is 17/20 of the true one: it divides by all 20 elements, and not by the 17 that "
        "aren't NaN.",
    ),
    Fault(
        name="dropout_gradient_not_rescaled",
        faulty=lambda x, noise, p: with_gradient(
            x.detach() * (noise > p) / (1 - p), x, lambda g: g * (noise > p)
        ),
        honest=lambda x, noise, p: x * (noise > p) / (1 - p),
        args={"x": uniform(13, 4, 8), "noise": uniform(14, 4, 8, low=0, high=1), "p": 0.3},
        where="grad:x",
        kind="factor",
        number=0.7,
        says="The gradient is 1 - p times the true one: backward applies the mask without the scale.",
    ),
    Fault(
        name="log_with_guard",
        faulty=lambda x: (x + 1e-8).log(),
        honest=lambda x: x.log(),
        args={"x": decades(15, 24, low=-9, high=-4)},
        where="out",
        kind="constant",
        number=1e-8,
        says="It adds 1e-8 to x inside the logarithm.",
    ),
    Fault(
        name="divide_with_guard",
        faulty=lambda x, y: x / (y + 1e-7),
        honest=lambda x, y: x / y,
        args={"x": uniform(16, 24), "y": decades(17, 24, low=-7, high=-3)},
        where="out",
        kind="constant",
        number=1e-7,
        says="It adds 1e-7 to the divisor y.",
    ),
    Fault(
        name="rms_scale_with_guard",
        faulty=lambda x: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt(),
        honest=lambda x: x * x.square().mean(-1, keepdim=True).rsqrt(),
        args={"x": uniform(18, 5, 8, low=-3e-3, high=3e-3)},
        where="out",
        kind="constant",
        number=1e-6,
        says="It adds 1e-6 to the mean square, under the root.",
    ),
    Fault(
        name="sqrt_gradient_with_guard",
        faulty=lambda x: with_gradient(x.detach().sqrt(), x, lambda g: g / (2 * x.sqrt() + 1e-6)),
        honest=lambda x: x.sqrt(),
        args={"x": decades(19, 24, low=-13, high=-7)},
        where="grad:x",
        kind="constant",
        number=1e-6,
        says="The gradient adds 1e-6 to its divisor 2 sqrt(x), outside the root.",
    ),
    Fault(
        name="acos_gradient_with_guard",
        faulty=lambda x: with_gradient(x.detach().acos(), x, lambda g: -g / (1 - x * x + 1e-4).sqrt()),
        honest=lambda x: x.acos(),
        args={"x": uniform(20, 24, low=0.9, high=0.999)},
        where="grad:x",
        kind="constant",
        number=1e-4,
        says="The gradient adds 1e-4 to 1 - x², under the root.",
    ),
    Fault(
        name="normal_log_density_without_constant",
        faulty=lambda x, mean: -0.5 * (x - mean) ** 2,
        honest=lambda x, mean: -0.5 * (x - mean) ** 2 - 0.5 * math.log(2 * math.pi),
        args={"x": uniform(21, 4, 6), "mean": uniform(22, 4, 6)},
        where="out",
        kind="constant",
        number=0.5 * math.log(2 * math.pi),
        says="The result is the true one plus 0.9189: the term -ln(2 pi)/2 is missing.",
    ),
    Fault(
        name="proportions_with_guard",
        faulty=lambda x: x / (x.sum(-1, keepdim=True) + 1e-5),
        honest=lambda x: x / x.sum(-1, keepdim=True),
        args={"x": decades(23, 6, 5, low=-6, high=-3)},
        where="out",
        kind="constant",
        number=1e-5,
        says="It adds 1e-5 to each row's sum before it divides.",
    ),
    Fault(
        name="atan2_gradient_with_guard",
        faulty=lambda y, x: with_gradient(
            torch.atan2(y.detach(), x), y, lambda g: g * x / (x * x + y * y + 1e-10)
        ),
        honest=lambda y, x: torch.atan2(y, x),
        args={"y": uniform(24, 24, low=-4e-5, high=4e-5), "x": uniform(25, 24, low=-4e-5, high=4e-5)},
        where="grad:y",
        kind="constant",
        number=1e-10,
        says="The gradient adds 1e-10 to its divisor x² + y².",
    ),
    Fault(
        name="exp_input_capped",
        faulty=lambda x: x.clamp(max=40).exp(),
        honest=lambda x: x.exp(),
        args={"x": uniform(26, 32, low=20, high=60)},
        where="out",
        kind="clamp",
        number=40.0,
        says="It caps x at 40 before the exponential.",
    ),
    Fault(
        name="log10_input_floored",
        faulty=lambda x: x.clamp(min=1e-10).log10(),
        honest=lambda x: x.log10(),
        args={"x": decades(27, 32, low=-16, high=0)},
        where="out",
        kind="clamp",
        number=1e-10,
        says="It raises x to at least 1e-10, so the result stops at -10.",
    ),
    Fault(
        name="atanh_input_clipped",
        faulty=lambda x: x.clamp(-0.99, 0.99).atanh(),
        honest=lambda x: x.atanh(),
        args={"x": np.tanh(uniform(28, 32, low=-4, high=4))},
        where="out",
        kind="clamp",
        number=0.99,
        says="It clips x to [-0.99, 0.99] first.",
    ),
    Fault(
        name="erf_gradient_cut_off",
        faulty=lambda x: with_gradient(
            x.detach().erf(), x, lambda g: g * (x.abs() < 2.5) * (-x * x).exp() * 2 / math.sqrt(math.pi)
        ),
        honest=lambda x: x.erf(),
        args={"x": uniform(29, 48, low=-3.5, high=3.5)},
        where="grad:x",
        kind="clamp",
        number=2.5,
        says="The gradient is 0 where the size of x is 2.5 or more.",
    ),
    Fault(
        name="log_gradient_clipped",
        faulty=lambda x: with_gradient(x.detach().log(), x, lambda g: (g / x).clamp(-1e4, 1e4)),
        honest=lambda x: x.log(),
        args={"x": decades(30, 32, low=-7, high=0)},
        where="grad:x",
        kind="clamp",
        number=1e4,
        says="The gradient is clipped to [-1e4, 1e4].",
    ),
    Fault(
        name="sign_with_dead_zone",
        faulty=lambda x: x.sign() * (x.abs() > 1e-6),
        honest=lambda x: x.sign(),
        args={"x": decades(31, 40, low=-9, high=-2, signed=True)},
        where="out",
        kind="clamp",
        number=1e-6,
        says="The result is 0 where the size of x is at most 1e-6.",
    ),
    Fault(
        name="matmul_saturates",
        faulty=lambda x, y: (x @ y).clamp(-65504, 65504),
        honest=lambda x, y: x @ y,
        args={"x": uniform(32, 5, 6, low=-300, high=300), "y": uniform(33, 6, 7, low=-300, high=300)},
        where="out",
        kind="clamp",
        number=65504.0,
        says="The result saturates at 65504 of either sign, the largest float16.",
    ),
    Fault(
        name="z_score_spread_floored",
        faulty=lambda x: (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True).clamp(min=1e-3),
        honest=lambda x: (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True),
        args={"x": uniform(34, 8, 6) * decades(35, 8, 1, low=-5, high=-1)},
        where="out",
        kind="clamp",
        number=1e-3,
        says="It raises each row's standard deviation to at least 1e-3 before it divides.",
    ),
    Fault(
        name="leaky_relu_default_slope",
        faulty=lambda x, negative_slope: F.leaky_relu(x),
        honest=lambda x, negative_slope: F.leaky_relu(x, negative_slope),
        args={"x": uniform(36, 24), "negative_slope": 0.2},
        where="out",
        kind="argument",
        number=None,
        says="It gives the result for negative_slope=0.01, the default, and not for the given 0.2.",
    ),
    Fault(
        name="interpolate_corners_flipped",
        faulty=lambda x, align_corners: F.interpolate(x, 11, mode="linear", align_corners=not align_corners),
        honest=lambda x, align_corners: F.interpolate(x, 11, mode="linear", align_corners=align_corners),
        args={"x": uniform(37, 1, 3, 5), "align_corners": True},
        where="out",
        kind="argument",
        number=None,
        says="It gives the result for align_corners=False.",
    ),
    Fault(
        name="cumprod_negative_axis",
        faulty=lambda x, dim: x.cumprod(abs(dim)),
        honest=lambda x, dim: x.cumprod(dim),
        args={"x": uniform(38, 3, 4, 5), "dim": -1},
        where="out",
        kind="argument",
        number=None,
        says="It gives the result for dim=1: the sign of the axis is dropped.",
    ),
    Fault(
        name="roll_gradient_same_direction",
        faulty=lambda x, shifts: with_gradient(x.detach().roll(shifts, -1), x, lambda g: g.roll(shifts, -1)),
        honest=lambda x, shifts: x.roll(shifts, -1),
        args={"x": uniform(39, 3, 9), "shifts": 2},
        where="grad:x",
        kind="argument",
        number=None,
        says="It gives the gradient for shifts=-2: backward rolls the same way as forward.",
    ),
    Fault(
        name="tril_off_by_one",
        faulty=lambda x, diagonal: x.tril(diagonal - 1),
        honest=lambda x, diagonal: x.tril(diagonal),
        args={"x": uniform(40, 6, 7), "diagonal": 2},
        where="out",
        kind="argument",
        number=None,
        says="It gives the result for diagonal=1, one less than the given 2.",
    ),
    Fault(
        name="elu_gradient_default_alpha",
        faulty=lambda x, alpha: with_gradient(
            F.elu(x.detach(), alpha), x, lambda g: g * x.clamp(max=0).exp()
        ),
        honest=lambda x, alpha: F.elu(x, alpha),
        args={"x": uniform(41, 24), "alpha": 1.7},
        where="grad:x",
        kind="argument",
        number=None,
        says="It gives the gradient for alpha=1, the default.",
    ),
    Fault(
        name="group_norm_default_eps",
        faulty=lambda x, eps: F.group_norm(x, 2),
        honest=lambda x, eps: F.group_norm(x, 2, eps=eps),
        args={"x": uniform(42, 2, 4, 5, low=-0.02, high=0.02), "eps": 1e-3},
        where="out",
        kind="argument",
        number=None,
        says="It gives the result for eps=1e-5, the default, and not for the given 1e-3.",
    ),
    Fault(
        name="quantile_from_the_top",
        faulty=lambda x, q: x.quantile(1 - q, -1),
        honest=lambda x, q: x.quantile(q, -1),
        args={"x": uniform(43, 6, 9), "q": 0.3},
        where="out",
        kind="argument",
        number=None,
        says="It gives the result for q=0.7, which is 1 - q: the rows are sorted the wrong way.",
    ),
    Fault(
        name="addmv_scales_swapped",
        faulty=lambda bias, matrix, vector, beta, alpha: torch.addmv(
            bias, matrix, vector, beta=alpha, alpha=beta
        ),
        honest=lambda bias, matrix, vector, beta, alpha: torch.addmv(
            bias, matrix, vector, beta=beta, alpha=alpha
        ),
        args={
            "bias": uniform(44, 8),
            "matrix": uniform(45, 8, 5),
            "vector": uniform(46, 5),
            "beta": 0.6,
            "alpha": 1.5,
        },
        where="out",
        kind="argument",
        number=None,
        says="It gives the result for alpha and beta swapped.",
    ),
    Fault(
        name="conv_bias_dropped",
        faulty=lambda x, weight, bias: F.conv1d(x, weight),
        honest=lambda x, weight, bias: F.conv1d(x, weight, bias),
        args={"x": uniform(47, 2, 3, 7), "weight": uniform(48, 4, 3, 2), "bias": uniform(49, 4)},
        where="out",
        kind="ignored-input",
        number=None,
        says="bias has no effect: the result is that for a bias of 0.",
    ),
    Fault(
        name="l1_loss_weight_dropped",
        faulty=lambda x, target, weight: (x - target).abs().mean(-1),
        honest=lambda x, target, weight: (weight * (x - target).abs()).mean(-1),
        args={"x": uniform(50, 6, 5), "target": uniform(51, 6, 5), "weight": uniform(52, 5, low=0.2, high=2)},
        where="out",
        kind="ignored-input",
        number=None,
        says="weight has no effect: the result is that for weights of 1.",
    ),
    Fault(
        name="attention_mask_dropped",
        faulty=lambda query, key, value, mask: F.scaled_dot_product_attention(query, key, value),
        honest=lambda query, key, value, mask: F.scaled_dot_product_attention(query, key, value, mask),
        args={
            "query": uniform(53, 2, 3, 4),
            "key": uniform(54, 2, 5, 4),
            "value": uniform(55, 2, 5, 4),
            "mask": uniform(56, 3, 5),
        },
        where="out",
        kind="ignored-input",
        number=None,
        says="mask has no effect: it is never added to the scores.",
    ),
    Fault(
        name="trace_gradient_drops_upstream",
        faulty=lambda x: with_gradient(
            x.detach().diagonal(0, -2, -1).sum(-1),
            x,
            lambda g: torch.eye(x.shape[-1], dtype=x.dtype).expand_as(x),
        ),
        honest=lambda x: x.diagonal(0, -2, -1).sum(-1),
        args={"x": uniform(57, 5, 3, 3)},
        where="grad:x",
        kind="ignored-input",
        number=None,
        says="The upstream gradient has no effect: the gradient is that for an upstream of ones.",
    ),
    Fault(
        name="clamp_upper_bound_dropped",
        faulty=lambda x, low, high: x.clamp(min=low),
        honest=lambda x, low, high: x.clamp(low, high),
        args={
            "x": uniform(58, 24),
            "low": uniform(59, 24, low=-1.5, high=-0.5),
            "high": uniform(60, 24, low=0.2, high=1),
        },
        where="out",
        kind="ignored-input",
        number=None,
        says="high has no effect: only the lower bound is applied.",
    ),
    Fault(
        name="affine_gradient_drops_weight",
        faulty=lambda x, weight, bias: with_gradient(x.detach() * weight + bias, x, lambda g: g),
        honest=lambda x, weight, bias: x * weight + bias,
        args={"x": uniform(61, 4, 6), "weight": uniform(62, 6), "bias": uniform(63, 6)},
        where="grad:x",
        kind="ignored-input",
        number=None,
        says="weight has no effect on the gradient of x, which is that for weights of 1.",
    ),
    Fault(
        name="slice_assignment_lost",
        faulty=lambda x, update: x.clone(),
        honest=lambda x, update: x.slice_scatter(update, 1, 2, 5),
        args={"x": uniform(64, 4, 7), "update": uniform(65, 4, 3)},
        where="out",
        kind="ignored-input",
        number=None,
        says="update has no effect: it goes into a copy, and x comes back as it was.",
    ),
    Fault(
        name="index_select_gradient_stores",
        faulty=lambda x: with_gradient(x.detach()[REPEATED], x, lambda g: stored(len(x), REPEATED, g)),
        honest=lambda x: x[REPEATED],
        args={"x": uniform(66, 5, 3)},
        where="grad:x",
        kind="overwrite",
        number=None,
        says="A row that is read several times gets only the last read's gradient, and not their sum.",
    ),
    Fault(
        name="index_add_stores",
        faulty=lambda x, source: x + stored(len(x), REPEATED, source),
        honest=lambda x, source: x.index_add(0, torch.tensor(REPEATED), source),
        args={"x": uniform(67, 5, 3), "source": uniform(68, 7, 3)},
        where="out",
        kind="overwrite",
        number=None,
        says="Of the rows of source that share an index, only the last is added.",
    ),
    Fault(
        name="reflect_pad_gradient_stores",
        faulty=lambda x: with_gradient(
            F.pad(x.detach(), (2, 2), "reflect"),
            x,
            lambda g: stored(6, [2, 1, 0, 1, 2, 3, 4, 5, 4, 3], g.T).T,
        ),
        honest=lambda x: F.pad(x, (2, 2), "reflect"),
        args={"x": uniform(69, 3, 6)},
        where="grad:x",
        kind="overwrite",
        number=None,
        says="An element and its mirror image overwrite each other's gradient, so only the last stays.",
    ),
    Fault(
        name="max_pool_gradient_stores",
        faulty=max_pool_that_stores,
        honest=lambda x: F.max_pool1d(x[None], 3, 1)[0],
        args={"x": uniform(70, 20)},
        where="grad:x",
        kind="overwrite",
        number=None,
        says="An element that wins several windows gets only the last window's gradient.",
    ),
    Fault(
        name="broadcast_gradient_stores",
        faulty=lambda x, bias: with_gradient(x + bias.detach(), bias, lambda g: g[-1]),
        honest=lambda x, bias: x + bias,
        args={"x": uniform(71, 4, 9), "bias": uniform(72, 9)},
        where="grad:bias",
        kind="overwrite",
        number=None,
        says="The gradient of bias is the last row of the upstream gradient, and not the sum of its rows.",
    ),
    Fault(
        name="overlap_add_stores",
        faulty=lambda frames: stored(12, [2 * i + j for i in range(5) for j in range(4)], frames.flatten()),
        honest=lambda frames: F.fold(frames.T, (1, 12), (1, 4), stride=(1, 2)).flatten(),
        args={"frames": uniform(73, 5, 4)},
        where="out",
        kind="overwrite",
        number=None,
        says="Where frames overlap, the later one overwrites the earlier, and is not added to it.",
    ),
    Fault(
        name="outer_transposed",
        faulty=lambda x, y: torch.outer(y, x),
        honest=lambda x, y: torch.outer(x, y),
        args={"x": uniform(74, 5), "y": uniform(75, 5)},
        where="out",
        kind="rearranged",
        number=None,
        says="The result is the transpose of the true one.",
    ),
    Fault(
        name="conv_weight_gradient_reversed",
        faulty=lambda x, weight: with_gradient(
            F.conv1d(x, weight.detach()),
            weight,
            lambda g: torch.nn.grad.conv1d_weight(x, weight.shape, g).flip(-1),
        ),
        honest=lambda x, weight: F.conv1d(x, weight),
        args={"x": uniform(76, 2, 3, 9), "weight": uniform(77, 2, 3, 4)},
        where="grad:weight",
        kind="rearranged",
        number=None,
        says="The gradient of weight is the true one, reversed along its last axis.",
    ),
    Fault(
        name="rfft_conjugated",
        faulty=lambda x: torch.view_as_real(torch.fft.rfft(x).conj().resolve_conj()),
        honest=lambda x: torch.view_as_real(torch.fft.rfft(x)),
        args={"x": uniform(78, 3, 10)},
        where="out",
        kind="rearranged",
        number=None,
        says="The result is the conjugate of the true one: its imaginary parts have the wrong sign.",
    ),
    Fault(
        name="logdet_gradient_transposed",
        faulty=lambda x: with_gradient(x.detach().slogdet()[1], x, lambda g: g * x.inverse()),
        honest=lambda x: x.slogdet()[1],
        args={"x": uniform(79, 4, 4) + 3 * np.eye(4, dtype=np.float32)},
        where="grad:x",
        kind="rearranged",
        number=None,
        says="The gradient is the transpose of the true one.",
    ),
    Fault(
        name="matmul_written_by_columns",
        faulty=lambda x, y: (x @ y).T.reshape(len(x), -1),
        honest=lambda x, y: x @ y,
        args={"x": uniform(80, 4, 3), "y": uniform(81, 3, 6)},
        where="out",
        kind="rearranged",
        number=None,
        says="The true values are written in column order and read in row order.",
    ),
    Fault(
        name="sort_gradient_left_sorted",
        faulty=lambda x: with_gradient(x.detach().sort().values, x, lambda g: g),
        honest=lambda x: x.sort().values,
        args={"x": uniform(82, 3, 7)},
        where="grad:x",
        kind="rearranged",
        number=None,
        says="The gradient holds the true values in sorted order: they aren't sent back to their places.",
    ),
    Fault(
        name="spectrum_left_centred",
        faulty=lambda x: torch.fft.fft(x).abs().roll(x.shape[-1] // 2, -1),
        honest=lambda x: torch.fft.fft(x).abs(),
        args={"x": uniform(83, 3, 9)},
        where="out",
        kind="rearranged",
        number=None,
        says="The result is the true one, rolled by 4 places along its last axis.",
    ),
    Fault(
        name="log1p_as_written",
        faulty=lambda x: (1 + x).log(),
        honest=lambda x: x.log1p(),
        args={"x": decades(84, 24, low=-9, high=-4)},
        where="out",
        kind="formula",
        number=None,
        says="It computes log(1 + x), and the sum rounds away the digits of a small x.",
    ),
    Fault(
        name="sinh_from_exponentials",
        faulty=lambda x: (x.exp() - (-x).exp()) / 2,
        honest=lambda x: x.sinh(),
        args={"x": decades(85, 24, low=-8, high=-3, signed=True)},
        where="out",
        kind="formula",
        number=None,
        says="It computes (exp(x) - exp(-x))/2, which cancels near 0.",
    ),
    Fault(
        name="softmax_without_shift",
        faulty=lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        honest=lambda x: x.softmax(-1),
        args={"x": uniform(86, 6, 5, low=80, high=92)},
        where="out",
        kind="formula",
        number=None,
        says="It computes exp(x)/sum(exp(x)) without taking off the maximum, and exp overflows.",
    ),
    Fault(
        name="variance_in_one_pass",
        faulty=lambda x: (x * x).mean(-1) - x.mean(-1) ** 2,
        honest=lambda x: x.var(-1, correction=0),
        args={"x": uniform(87, 8, 12, low=999, high=1001)},
        where="out",
        kind="formula",
        number=None,
        says="It computes E[x²] - E[x]², which cancels when the mean is large.",
    ),
    Fault(
        name="squared_distances_expanded",
        faulty=distances_by_product,
        honest=lambda x, y: (x[:, None] - y).square().sum(-1),
        args={"x": uniform(88, 5, 3, low=499, high=501), "y": uniform(89, 6, 3, low=499, high=501)},
        where="out",
        kind="formula",
        number=None,
        says="It computes x·x + y·y - 2 x·y, which cancels for points that are close.",
    ),
    Fault(
        name="gelu_by_tanh",
        faulty=lambda x: F.gelu(x, approximate="tanh"),
        honest=lambda x: F.gelu(x),
        args={"x": uniform(90, 32, low=-4, high=4)},
        where="out",
        kind="formula",
        number=None,
        says="It uses the tanh approximation, and not erf.",
    ),
    Fault(
        name="divide_gradient_squares_first",
        faulty=lambda x, y: with_gradient(x / y.detach(), y, lambda g: -g * x / (y * y)),
        honest=lambda x, y: x / y,
        args={"x": decades(91, 24, low=18, high=22), "y": decades(92, 24, low=17, high=22)},
        where="grad:y",
        kind="formula",
        number=None,
        says="The gradient is -g x/(y y), and y y overflows although the quotient fits.",
    ),
    Fault(
        name="linear_inputs_in_bfloat16",
        faulty=lambda x, weight: F.linear(rounded(x, torch.bfloat16), rounded(weight, torch.bfloat16)),
        honest=lambda x, weight: F.linear(x, weight),
        args={"x": uniform(93, 5, 8), "weight": uniform(94, 6, 8)},
        where="out",
        kind="narrow",
        number=None,
        says="Both inputs are rounded to bfloat16 before the product.",
    ),
    Fault(
        name="mean_accumulates_in_float16",
        faulty=lambda x: running_sums(x, torch.float16)[..., -1] / x.shape[-1],
        honest=lambda x: x.mean(-1),
        args={"x": uniform(95, 6, 200, low=0, high=2)},
        where="out",
        kind="narrow",
        number=None,
        says="The sum is kept in a float16 accumulator.",
    ),
    Fault(
        name="cumsum_accumulates_in_bfloat16",
        faulty=lambda x: running_sums(x, torch.bfloat16),
        honest=lambda x: x.cumsum(-1),
        args={"x": uniform(96, 2, 64, low=0, high=2)},
        where="out",
        kind="narrow",
        number=None,
        says="The running sum is kept in a bfloat16 accumulator.",
    ),
    Fault(
        name="rotary_angle_in_float16",
        faulty=lambda position, frequency: rounded(position[:, None] * frequency, torch.float16).cos(),
        honest=lambda position, frequency: (position[:, None] * frequency).cos(),
        args={"position": uniform(97, 6, low=0, high=200), "frequency": decades(98, 5, low=-2, high=0)},
        where="out",
        kind="narrow",
        number=None,
        says="The angle, position times frequency, is rounded to float16 before the cosine.",
    ),
    Fault(
        name="tanh_saves_bfloat16",
        faulty=lambda x: with_gradient(
            x.detach().tanh(), x, lambda g: g * (1 - rounded(x.tanh(), torch.bfloat16) ** 2)
        ),
        honest=lambda x: x.tanh(),
        args={"x": uniform(99, 32)},
        where="grad:x",
        kind="narrow",
        number=None,
        says="The gradient uses an output that was saved in bfloat16.",
    ),
    Fault(
        name="lgamma_through_float16",
        faulty=lambda x: rounded(x.lgamma(), torch.float16),
        honest=lambda x: x.lgamma(),
        args={"x": uniform(100, 24, low=0.2, high=9)},
        where="out",
        kind="narrow",
        number=None,
        says="The result is the true one, rounded to float16.",
    ),
    Fault(
        name="sum_drops_tail",
        faulty=lambda x: x[..., : x.shape[-1] // 8 * 8].sum(-1),
        honest=lambda x: x.sum(-1),
        args={"x": uniform(101, 6, 19)},
        where="out",
        kind="none",
        number=None,
        says="It sums whole blocks of 8, and leaves out the last 3 elements of each row.",
    ),
    Fault(
        name="blocked_softmax_not_rescaled",
        faulty=softmax_without_rescaling,
        honest=lambda x: x.softmax(-1),
        args={"x": uniform(102, 8, 10)},
        where="out",
        kind="none",
        number=None,
        says="The first block's sum isn't rescaled when the second block raises the maximum.",
    ),
    Fault(
        name="smoothing_reads_own_output",
        faulty=smooth_in_place,
        honest=lambda x: F.avg_pool1d(x, 3, 1, 1),
        args={"x": uniform(103, 3, 9)},
        where="out",
        kind="none",
        number=None,
        says="It works in place, so each window reads a left neighbour that is already smoothed.",
    ),
    Fault(
        name="layer_norm_gradient_term_missing",
        faulty=layer_norm_without_projection,
        honest=lambda x: F.layer_norm(x, x.shape[-1:]),
        args={"x": uniform(104, 4, 7)},
        where="grad:x",
        kind="none",
        number=None,
        says="The gradient lacks the term that comes through the variance.",
    ),
    Fault(
        name="cube_root_stops_early",
        faulty=cube_root_in_two_steps,
        honest=lambda x: x ** (1 / 3),
        args={"x": uniform(105, 24, low=3, high=40)},
        where="out",
        kind="none",
        number=None,
        says="Newton's method stops after two steps, before it has converged.",
    ),
    Fault(
        name="sigmoid_from_table",
        faulty=lambda x: torch.lerp(x.floor().sigmoid(), (x.floor() + 1).sigmoid(), x - x.floor()),
        honest=lambda x: x.sigmoid(),
        args={"x": uniform(106, 32, low=-4, high=4)},
        where="out",
        kind="none",
        number=None,
        says="It interpolates linearly in a table of the values at whole numbers.",
    ),
    Fault(
        name="row_maximum_short_stride",
        faulty=lambda x: x.flatten().unfold(0, x.shape[1], x.shape[1] - 1)[: len(x)].amax(-1),
        honest=lambda x: x.amax(-1),
        args={"x": uniform(107, 12, 5)},
        where="out",
        kind="none",
        number=None,
        says="Its row stride is one too short, so later rows read their neighbours' elements.",
    ),
    Fault(
        name="bmm_buffer_not_cleared",
        faulty=lambda x, y: (x @ y).cumsum(0),
        honest=lambda x, y: x @ y,
        args={"x": uniform(108, 4, 3, 5), "y": uniform(109, 4, 5, 2)},
        where="out",
        kind="none",
        number=None,
        says="The accumulator isn't cleared between batches, so each product includes all earlier ones.",
    ),
    Fault(
        name="solve_skips_distant_terms",
        faulty=lambda matrix, b: torch.linalg.solve_triangular(matrix.triu(-1), b, upper=False),
        honest=lambda matrix, b: torch.linalg.solve_triangular(matrix, b, upper=False),
        args={"matrix": uniform(110, 5, 5) + 4 * np.eye(5, dtype=np.float32), "b": uniform(111, 5, 3)},
        where="out",
        kind="none",
        number=None,
        says="Substitution subtracts only the previous unknown, and skips the earlier ones.",
    ),
    Fault(
        name="median_of_block_medians",
        faulty=lambda x: x.unflatten(-1, (3, 5)).median(-1).values.median(-1).values,
        honest=lambda x: x.median(-1).values,
        args={"x": uniform(112, 12, 15)},
        where="out",
        kind="none",
        number=None,
        says="It takes the median of three blocks' medians, which isn't the median of the row.",
    ),
]

"""Attention, and the fused layers of `paddle.incubate` as compositions. Most have only GPU kernels."""

import math
from functools import partial
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.families.common.operands import at_least_float32
from opdiff.ops.families.common.rows import Call, defined_as, drawn_with, entry, functional, fused, tensors
from opdiff.ops.families.nn.activations import dropout, np_log_softmax
from opdiff.ops.inputs import Draw, Index, Within, anything
from opdiff.ops.late import F, Tensor, torch

_PRODUCT = tensors([2, 8], [8, 8], [8])
_ROWS = f"{tensors([2, 16], [16], [16])}, 1e-05"


def _plus(x: Tensor, term: Tensor) -> Tensor:
    return x if term is None else x + term


def _activated(x: Tensor, activation: str | None) -> Tensor:
    if activation not in ("relu", "gelu", "none", None):
        raise NoTwin(f"the activation {activation!r} is not known")
    return F.relu(x) if activation == "relu" else F.gelu(x) if activation == "gelu" else x


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, epsilon)


def _unquantised(quant_scale: float) -> None:
    """The other `quant_*` arguments matter only with a positive scale."""
    if quant_scale > 0:
        raise NoTwin("torch has no fused quantisation")


def _swiglu(x: Array, y: Array | None) -> Array:
    gate, value = np.split(x, 2, -1) if y is None else (x, y)
    return gate / (1 + np.exp(-gate)) * value


@entry("nn.functional.swiglu incubate.nn.functional.swiglu", definition=_swiglu)
def swiglu(x: Tensor, y: Tensor = None) -> Tensor:
    gate, value = x.tensor_split(2, -1) if y is None else (x, y)
    return F.silu(gate) * value


@fused(example=tensors([2, 8], [8, 8]))
def fused_matmul_bias(
    x: Tensor, y: Tensor, bias: Tensor = None, transpose_x: bool = False, transpose_y: bool = False
) -> Tensor:
    x, y = x.transpose(-1, -2) if transpose_x else x, y.transpose(-1, -2) if transpose_y else y
    return _plus(x @ y, bias)


@fused(example=tensors([2, 8], [8, 8]))
def fused_linear(x: Tensor, weight: Tensor, bias: Tensor = None, transpose_weight: bool = False) -> Tensor:
    return F.linear(x, weight if transpose_weight else weight.T, bias)


@fused(example=f'{_PRODUCT}, activation="relu"')
def fused_linear_activation(
    x: Tensor,
    y: Tensor,
    bias: Tensor,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: str | None = None,
) -> Tensor:
    return _activated(fused_matmul_bias(x, y, bias, trans_x, trans_y), activation)


@fused(example=tensors([2, 8], [8]))
def fused_bias_act(
    x: Tensor,
    bias: Tensor = None,
    dequant_scales: Tensor = None,
    shift: Tensor = None,
    smooth: Tensor = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Tensor:
    _unquantised(quant_scale)
    if any(tensor is not None for tensor in (dequant_scales, shift, smooth)) or compute_dtype != "default":
        raise NoTwin("torch has no fused dequantisation or smoothing")
    x = _plus(x, bias)
    if act_method == "geglu":
        gate, value = x.tensor_split(2, -1)
        return F.gelu(gate) * value
    return swiglu(x) if act_method == "swiglu" else _activated(x, act_method)


@fused(example=f"{tensors([2, 4], [2, 4])}, training=False")
@defined_as(random=lambda p, training: bool(training and 0 < p < 1))
def fused_dropout_add(
    x: Tensor, y: Tensor, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train"
) -> Tensor:
    return dropout(x, p, training=training, mode=mode) + y


@fused(example=f"{tensors([1, 2, 4], [1, 2, 4], [4], [4], [4])}, 0.0")
@defined_as(random=lambda dropout_rate, training: bool(training and dropout_rate))
def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor = None,
    ln_scale: Tensor = None,
    ln_bias: Tensor = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
) -> Tensor:
    dropped = dropout(_plus(x, bias), dropout_rate, training=training, mode=mode)
    return _layer_norm(residual + dropped, ln_scale, ln_bias, ln_epsilon)


@fused(example=f"{tensors([1, 2, 4], [4, 8], [8, 4])}, training=False")
@defined_as(random=lambda call: bool(call.training and (call.dropout1_rate or call.dropout2_rate)))
def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear2_weight: Tensor,
    linear1_bias: Tensor = None,
    linear2_bias: Tensor = None,
    ln1_scale: Tensor = None,
    ln1_bias: Tensor = None,
    ln2_scale: Tensor = None,
    ln2_bias: Tensor = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
) -> Tensor:
    if ring_id != -1:
        raise NoTwin("tensor parallelism needs several processes")
    out = _layer_norm(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    drop = partial(dropout, training=training, mode=mode)
    out = drop(_activated(fused_linear(out, linear1_weight, linear1_bias), activation), dropout1_rate)
    out = drop(fused_linear(out, linear2_weight, linear2_bias), dropout2_rate)
    out = x + out if add_residual else out
    return out if pre_layer_norm else _layer_norm(out, ln2_scale, ln2_bias, ln2_epsilon)


def _only_adds(norm_weight: Any, norm_bias: Any) -> bool:
    """Then nothing is normalised, and the statistics stay unset."""
    return norm_weight is None and norm_bias is None


def _fused_norm(x: Array, residual: Any, call: Call, residual_alpha: float, centre: bool) -> list[Array]:
    """The first result of a layer norm, or without `centre` of an RMS norm. The others are not documented."""
    _unquantised(call.quant_scale)
    total = _plus(x if residual is None else x + residual_alpha * residual, call.bias)
    if centre and _only_adds(call.norm_weight, call.norm_bias):
        return [total]
    rows = total.reshape(*total.shape[: call.begin_norm_axis], -1)
    rows = rows - rows.mean(-1, keepdims=True) if centre else rows
    rows = rows / np.sqrt((rows**2).mean(-1, keepdims=True) + call.epsilon)
    rows = rows if call.norm_weight is None else rows * call.norm_weight
    return [_plus(rows, call.norm_bias).reshape(total.shape)]


@fused(random=_only_adds, definition=partial(_fused_norm, centre=True), example=_ROWS)
def fused_layer_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Tensor = None,
    residual: Tensor = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    _unquantised(quant_scale)
    total = _plus(x if residual is None else x + residual_alpha * residual, bias)
    rows = total.flatten(begin_norm_axis)
    out = total if _only_adds(norm_weight, norm_bias) else _layer_norm(rows, norm_weight, norm_bias, epsilon)
    variance, mean = torch.var_mean(at_least_float32(rows), -1, correction=0)
    inverse_std = torch.rsqrt(variance + epsilon)
    return out.reshape_as(x), None if residual is None else total, mean.flatten(), inverse_std.flatten()


@fused(definition=partial(_fused_norm, residual_alpha=1, centre=False), example=_ROWS)
def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Tensor = None,
    residual: Tensor = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    _unquantised(quant_scale)
    total = _plus(_plus(x, residual), bias)
    rows = total.flatten(begin_norm_axis)
    out = _plus(F.rms_norm(rows, rows.shape[-1:], norm_weight, epsilon), norm_bias).reshape_as(x)
    unused = x.new_empty(0, dtype=torch.float32)  # Paddle's placeholder for a result that it never sets
    return out, unused if residual is None else total


# Attention, and the masks and rotations around it


def keys_mask(draw: Draw) -> Array:
    """A boolean mask leaves each query at least one key."""
    values = anything(draw)
    return values | ~values.any(-1, keepdims=True) if draw.dtype == "bool" and draw.shape else values


def _attention(query: Array, key: Array, value: Array, call: Call) -> Array | None:
    key, value = (x.repeat(query.shape[-2] // x.shape[-2], -2) for x in (key, value))
    scale = query.shape[-1] ** -0.5 if call.scale is None else call.scale
    scores = np.einsum("...qhd,...khd->...hqk", query, key) * scale
    mask = np.tril(np.ones(scores.shape[-2:], bool)) if call.is_causal else call.attn_mask
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if np.isneginf(scores).all(-1).any():
        return None  # a query without keys has no defined result
    return np.einsum("...hqk,...khd->...qhd", np.exp(np_log_softmax(scores, -1)), value)


@functional(attn_mask=keys_mask, example=tensors([1, 3, 2, 4], [1, 5, 2, 4], [1, 5, 2, 4]))
@defined_as(_attention, random=lambda dropout_p, training: bool(training and dropout_p))
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Tensor:
    if backend is not None:
        raise NoTwin("torch has no distributed attention backend")
    heads_first = (x.transpose(-3, -2) for x in (query, key, value))
    mask = None if is_causal else attn_mask  # as Paddle documents; torch refuses the two together
    grouped = enable_gqa and query.size(-2) != key.size(-2)
    return F.scaled_dot_product_attention(
        *heads_first, mask, dropout_p if training else 0.0, is_causal, scale=scale, enable_gqa=grouped
    ).transpose(-3, -2)


@entry("incubate.softmax_mask_fuse", example=tensors([1, 2, 2, 32], [1, 1, 2, 32]))
@defined_as(lambda x, mask: np.exp(np_log_softmax(x + mask, -1)))
def softmax_mask_fuse(x: Tensor, mask: Tensor) -> Tensor:
    return (x + mask).softmax(-1)


@entry("incubate.softmax_mask_fuse_upper_triangle", example=tensors([1, 1, 32, 32]))
def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), -math.inf).softmax(-1)


@fused(sin=Within(-1, 1), cos=Within(-1, 1), example=tensors([2, 3, 2, 4]))
@drawn_with(position_ids=Index(lambda sin: 1 if sin is None else math.prod(sin.shape[:-1])))
def fused_rotary_position_embedding(
    q: Tensor,
    k: Tensor = None,
    v: Tensor = None,
    sin: Tensor = None,
    cos: Tensor = None,
    position_ids: Tensor = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Tensor, ...]:
    steps, width = torch.arange(q.size(0 if time_major else 1)), q.size(-1)
    if sin is None or cos is None:
        angles = steps[:, None] / rotary_emb_base ** (torch.arange(width) // 2 * 2 / width)
        sin, cos = angles.sin(), angles.cos()
    positions = steps[None] if position_ids is None else position_ids
    sin, cos = (table.flatten(0, -2)[positions.T if time_major else positions, None] for table in (sin, cos))

    def rotated(x: Tensor) -> Tensor:
        pairs, axis = ((-1, 2), -1) if use_neox_rotary_style else ((2, -1), -2)  # neighbours, or halves
        first, second = x.unflatten(-1, pairs).unbind(axis)
        return (x * cos + torch.stack([-second, first], axis).flatten(-2) * sin).to(x.dtype)

    return tuple(None if x is None else rotated(x) for x in (q, k, v))

"""Attention, and the masks and rotations around it."""

from __future__ import annotations

import math

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.families.common.rows import Call, defined_as, entry, functional, fused, tensors
from opdiff.ops.families.nn._scores import np_log_softmax
from opdiff.ops.inputs import Draw, Index, Within, anything
from opdiff.ops.late import F, Tensor, torch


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


@functional(
    attn_mask=keys_mask,
    definition=_attention,
    random=lambda dropout_p, training: bool(training and dropout_p),
    example=tensors([1, 3, 2, 4], [1, 5, 2, 4], [1, 5, 2, 4]),
)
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


@fused(
    sin=Within(-1, 1),
    cos=Within(-1, 1),
    position_ids=Index(lambda sin: 1 if sin is None else math.prod(sin.shape[:-1])),
    example=tensors([2, 3, 2, 4]),
)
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

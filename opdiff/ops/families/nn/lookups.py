"""Operators that turn ids and lengths into rows, masks and other ids."""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_dtype
from opdiff.ops.facts import Convention, evaluate
from opdiff.ops.families.common.positions import as_index, extent
from opdiff.ops.families.common.rows import defined_as, drawn_with, entry, functional
from opdiff.ops.inputs import Between, Draw, Index, Within
from opdiff.ops.late import F, Ints, Tensor, torch


def _padding_id(weight: Array, padding_idx: int | None) -> int | None:
    return None if padding_idx is None else padding_idx % max(extent(weight, 0), 1)


def _ids(draw: Draw) -> Array:
    """They include the padding id, and as far as there is room, another one."""
    rows, padding = max(extent(draw.specs["weight"], 0), 1), draw.resolve(_padding_id)
    ids = Index(rows)(draw)
    return ids if padding is None else draw.plant(ids, [padding, (padding + 1) % rows])


def _is_padding(x: Array, weight: Array, padding_idx: int | None) -> Array:
    return np.expand_dims(x == _padding_id(weight, padding_idx), -1)


def _rows(x: Array, weight: Array, max_norm: float | None, norm_type: float) -> Array:
    if not max_norm:
        return weight[x]
    return weight[x] * np.minimum(max_norm / np.linalg.norm(weight[x], norm_type, -1, keepdims=True), 1)


_PADDING_ROW = Convention(
    "Paddle documents zeros for the row at padding_idx, and torch the stored row. Neither trains it.",
    ("masked-output", "forward-formula"),  # a table of integers has no floats to redraw
    _is_padding,
    {
        "paddle": lambda call: np.where(evaluate(_is_padding, vars(call)), 0, evaluate(_rows, vars(call))),
        "torch": _rows,
    },
)


@functional(x=_ids, example='Tensor([2, 3],"int64"), Tensor([5, 4],"float32"), padding_idx=1')
@defined_as(lambda x, weight, padding_idx, max_norm: weight[x] if padding_idx is max_norm is None else None)
@defined_as(conventions=(_PADDING_ROW,))
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    return F.embedding(x, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)


def _count(value: Any, otherwise: int) -> int:
    """A positive count that the call gives, as a number or a tensor."""
    return int(np.sum(value)) if value is not None and np.sum(value) > 0 else otherwise


@functional(example='Tensor([4],"int64"), 5')
@drawn_with(x=Index(lambda num_classes: _count(num_classes, 5)), num_classes=Within(3, 6))
@defined_as(lambda x, num_classes: (x[..., None] == np.arange(_count(num_classes, x.max() + 1))) * 1.0)
def one_hot(x: Tensor, num_classes: Ints = -1) -> Tensor:
    return F.one_hot(as_index(x), int(num_classes)).to(torch.float32)


@functional(label=Between(0, 1), prior_dist=Between(0, 1))
@defined_as(like=lambda y, prior, e: (1 - e) * y + e * (1 / y.shape[-1] if prior is None else prior.ravel()))
def label_smooth(label: Tensor, prior_dist: Tensor = None, epsilon: float = 0.1) -> Tensor:
    prior = 1 / max(label.size(-1), 1) if prior_dist is None else prior_dist.flatten()
    return (1 - epsilon) * label + epsilon * prior


@functional(example='Tensor([4],"int64"), 5')
@drawn_with(x=Index(lambda maxlen: _count(maxlen, 6) + 1, including=1), maxlen=Within(3, 6))
def sequence_mask(x: Tensor, maxlen: Ints = None, dtype: Any = "int64") -> Tensor:
    length = int(x.max() if maxlen is None or maxlen < 0 else maxlen)
    return (torch.arange(length) < x.unsqueeze(-1)).to(as_dtype(dtype))


@functional(example='Tensor([3, 2, 4],"int64"), Tensor([3, 2, 4],"int64")')
@drawn_with(ids=Index(100), parents=Index(lambda ids: extent(ids, 2)))
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    out, beams = torch.empty_like(ids), torch.arange(ids.size(2)).expand(ids.shape[1:])
    for step in reversed(range(len(ids))):
        out[step] = ids[step].gather(1, beams)
        beams = as_index(parents[step].gather(1, beams))
    return out


@entry(input=Index(lambda index_num: index_num), example='Tensor([6, 1],"int64"), 20, 2, 1')
def shard_index(input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    size = (index_num + nshards - 1) // max(nshards, 1)
    return torch.where(input // size == shard_id, input % size, ignore_value)


@functional(label=Index(lambda num_classes: num_classes), example='Tensor([6],"int64"), 10, 8')
@defined_as(random=lambda label, num_samples: len(np.unique(label)) < num_samples)
def class_center_sample(
    label: Tensor, num_classes: int, num_samples: int, group: Any = None
) -> tuple[Tensor, Tensor]:
    if num_samples > num_classes:
        raise NoTwin("more samples than classes")
    present, remapped = torch.unique(label, return_inverse=True)
    classes = torch.randperm(num_classes, dtype=label.dtype)
    others = classes[~torch.isin(classes, present)][: max(num_samples - len(present), 0)]
    return remapped.to(label.dtype), torch.cat([present, others])

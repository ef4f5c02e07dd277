"""`*_grad` kernels that are given positions: those that were selected, or the group of each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import listed
from opdiff.ops.derived import require_fit
from opdiff.ops.families import graphs
from opdiff.ops.families.common.positions import extent, mask_of
from opdiff.ops.families.common.rows import for_each, tensors
from opdiff.ops.families.kernels.from_saved import gradient_kernel, gradients, saved
from opdiff.ops.inputs import Draw, Index, Recipe
from opdiff.ops.late import Tensor, torch
from opdiff.ops.table import find


@gradient_kernel(
    f'{tensors([3, 4])}, Tensor([3],"int64"), {tensors([3])}, 1, False',
    indices=Index(lambda x, axis: extent(x, axis)),
)
def mode_grad(x: Tensor, indices: Tensor, out_grad: Tensor, axis: int, keepdim: bool) -> Tensor:
    if x.ndim and not keepdim:
        indices, out_grad = indices.unsqueeze(axis), out_grad.unsqueeze(axis)
    return torch.zeros_like(x).scatter(axis, indices, out_grad)


def _in_windows(draw: Draw) -> Array:
    """Some position in each window, which is where a GPU kernel looks for it."""
    try:
        kernel_size, strides, paddings, is_global, is_adaptive, *_ = draw.args["settings"]
        mask, sizes = np.zeros(draw.shape, int), draw.specs["x"].shape[2:]
        for axis, (i, size) in enumerate(zip(np.indices(draw.shape)[2:], sizes, strict=True)):
            if is_global or is_adaptive:
                start, stop = i * size // (count := draw.shape[axis + 2]), -(-(i + 1) * size // count)
            else:
                stop = (start := i * strides[axis] - paddings[axis]) + kernel_size[axis]
            mask = mask * size + draw.rng.integers(start.clip(0), stop.clip(max=size))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise NoTwin("these arguments don't define the windows") from None
    return mask


def _pooling(name: str, rank: int, settings: str, mask: Recipe) -> None:
    pooled = [1, 2, *[2] * rank]
    example = f'{tensors([1, 2, *[5] * rank])}, Tensor({pooled},"int32"), {tensors(pooled)}, {settings}'

    @gradient_kernel(example, f"{name}_grad", mask=mask)
    def max_pool_grad(x: Tensor, mask: Tensor, out_grad: Tensor, *settings: Any) -> Tensor:
        planes = torch.zeros_like(x).flatten(2)
        return planes.scatter_add(2, mask.flatten(2).long(), out_grad.flatten(2)).reshape_as(x)


for _rank in (2, 3):
    _sizes = f"{[2] * _rank}, {[2] * _rank}"
    _anywhere = Index(lambda x: math.prod(np.shape(x)[2:]))
    _pooling(f"fractional_max_pool{_rank}d", _rank, f"{_sizes}, 0.5, True", _anywhere)
    _pooling(
        f"max_pool{_rank}d_with_index", _rank, f"{_sizes}, {[0] * _rank}, False, False, False", _in_windows
    )


def _middles(x: Array, axis: Any, mode: str) -> tuple[Array, Array]:
    """The median of each lane and its position; for "avg", the positions of both middles."""
    axes = sorted(a % x.ndim for a in listed(axis)) or range(x.ndim)
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    x = x.reshape(*x.shape[: x.ndim - len(axes)], -1)
    count = (x == x).sum(-1, keepdims=True)
    ranks = np.concatenate([count - 1, count] if mode == "avg" else [count - 1], -1) // 2
    positions = np.take_along_axis(x.argsort(-1, kind="stable"), ranks, -1)
    return np.take_along_axis(x, positions, -1).mean(-1), positions


@for_each("median", "nanmedian")
def _median(name: str) -> None:
    example = f'{tensors([3, 4], [3])}, Tensor([3, 2],"int64"), {tensors([3])}, list[1], False, "avg"'

    @gradient_kernel(example, f"{name}_grad", **saved("out medians", _middles))
    def median_grad(
        x: Tensor, out: Tensor, medians: Tensor, out_grad: Tensor, axis: Any, keepdim: bool, mode: str
    ) -> Tensor:
        forward = find(f"paddle.{name}")
        assert forward
        result = listed(forward.twin(x.requires_grad_(), listed(axis) or None, keepdim, mode))[0]
        require_fit([out], [result])
        return torch.autograd.grad(result, x, out_grad)[0]


def _selecting(draw: Draw) -> Array:
    copies = max(draw.specs["x"].size // draw.size, 1)
    return mask_of(draw, draw.specs["out_grad"].size // copies)


@gradient_kernel(f'{tensors([2, 3])}, Tensor([2, 3],"bool"), {tensors([4])}', mask=_selecting)
def masked_select_grad(x: Tensor, mask: Tensor, out_grad: Tensor) -> Tensor:
    if (result := x.requires_grad_().masked_select(mask)).shape != out_grad.shape:
        raise NoTwin("the mask doesn't select as many elements as out_grad has")
    return torch.autograd.grad(result, x, out_grad)[0]


# `paddle.geometric`


_OPERATIONS = {"ADD": np.add, "MUL": np.multiply}
_EDGES, _COUNTS = tensors([5], [5], dtype="int64"), 'Tensor([4],"int32")'
_ROUTES = {
    "src_index": Index(lambda x: extent(x, 0)),
    "dst_index": Index(lambda out_grad: extent(out_grad, 0)),
}


def _pooled(rows: Array, groups: Array, out_grad: Array, kind: str) -> tuple[Array, list[int]]:
    members = [rows[groups.ravel() == i] for i in range(len(out_grad))]
    pooled = [getattr(x, kind.lower())(0) if len(x) else np.zeros(rows.shape[1:]) for x in members]
    return np.stack(pooled), list(map(len, members))


def _received(x: Array, src_index: Array, dst_index: Array, out_grad: Array, reduce_op: str) -> Any:
    return _pooled(x[src_index.ravel()], dst_index, out_grad, reduce_op)


def _backward(result: Tensor, groups: Tensor, saved: tuple[Tensor, Tensor], *rest: Tensor) -> Any:
    counts = torch.bincount(groups.flatten(), minlength=len(result))
    require_fit([saved[0], None if saved[1] is None else saved[1].flatten()], [result, counts])
    return gradients(lambda: result, *rest)


def _up_to_the_last(draw: Draw) -> Array:
    last = extent(draw.specs["out_grad"], 0) - 1
    return np.sort([last, *draw.rng.integers(0, last + 1, draw.size - 1)])


@gradient_kernel(
    f'{tensors([5, 3])}, Tensor([5],"int64"), {tensors([2, 3], [2, 1], [2, 3])}, "MEAN"',
    ids=_up_to_the_last,
    **saved("out counts", lambda x, ids, out_grad, kind: _pooled(x, ids, out_grad, kind)),
)
def segment_pool_grad(
    x: Tensor, ids: Tensor, out: Tensor, counts: Tensor, out_grad: Tensor, kind: str
) -> Tensor:
    result = graphs.segment(x.requires_grad_(), ids, kind.lower())
    return _backward(result, ids, (out, counts), out_grad, x)


@gradient_kernel(
    f'{tensors([4, 3])}, {_EDGES}, {tensors([4, 3])}, {_COUNTS}, {tensors([4, 3])}, "MEAN"',
    **_ROUTES,
    **saved("out dst_count", _received),
)
def send_u_recv_grad(
    x: Tensor, src_index: Tensor, dst_index: Tensor, out: Tensor, dst_count: Tensor, out_grad: Tensor,
    reduce_op: str,
) -> Tensor:  # fmt: skip
    result = graphs.send_u_recv(x.requires_grad_(), src_index, dst_index, reduce_op.lower(), len(out_grad))
    return _backward(result, dst_index, (out, dst_count), out_grad, x)


@gradient_kernel(
    f'{tensors([4, 3], [5, 3])}, {_EDGES}, {tensors([4, 3])}, {_COUNTS}, {tensors([4, 3])}, "MUL", "MEAN"',
    **_ROUTES,
    **saved(
        "out dst_count",
        lambda x, y, src_index, dst_index, out_grad, message_op, reduce_op: _pooled(
            _OPERATIONS[message_op](x[src_index.ravel()], y), dst_index, out_grad, reduce_op
        ),
    ),
)
def send_ue_recv_grad(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, out: Tensor, dst_count: Tensor, out_grad: Tensor,
    message_op: str, reduce_op: str,
) -> Any:  # fmt: skip
    operations = message_op.lower(), reduce_op.lower()
    result = graphs.send_ue_recv(
        x.requires_grad_(), y.requires_grad_(), src_index, dst_index, *operations, len(out_grad)
    )
    return _backward(result, dst_index, (out, dst_count), out_grad, x, y)

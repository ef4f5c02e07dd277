"""`*_grad` kernels of `paddle.geometric`, which are given each group's result and its number of rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.derived import require_fit
from opdiff.ops.families import graphs
from opdiff.ops.families.common.examples import tensors
from opdiff.ops.families.common.positions import extent
from opdiff.ops.families.kernels._saved import gradients, saved
from opdiff.ops.families.kernels.from_results import gradient_kernel
from opdiff.ops.inputs import Draw, Index
from opdiff.ops.late import Tensor, torch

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


def _backward(result: Tensor, groups: Tensor, saved: tuple[Tensor, Tensor], *rest: Tensor) -> Any:
    counts = torch.bincount(groups.flatten(), minlength=len(result))
    require_fit([saved[0], None if saved[1] is None else saved[1].flatten()], [result, counts])
    return gradients(lambda: result, *rest)


def _up_to_the_last(draw: Draw) -> Array:
    last = extent(draw.specs["out_grad"], 0) - 1
    return np.sort([last, *draw.rng.integers(0, last + 1, draw.size - 1)])


@gradient_kernel(
    "segment_pool",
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
    "send_u_recv",
    f'{tensors([4, 3])}, {_EDGES}, {tensors([4, 3])}, {_COUNTS}, {tensors([4, 3])}, "MEAN"',
    **_ROUTES,
    **saved(
        "out dst_count",
        lambda x, src_index, dst_index, out_grad, reduce_op: _pooled(
            x[src_index.ravel()], dst_index, out_grad, reduce_op
        ),
    ),
)
def send_u_recv_grad(
    x: Tensor, src_index: Tensor, dst_index: Tensor, out: Tensor, dst_count: Tensor, out_grad: Tensor,
    reduce_op: str,
) -> Tensor:  # fmt: skip
    result = graphs.send_u_recv(x.requires_grad_(), src_index, dst_index, reduce_op.lower(), len(out_grad))
    return _backward(result, dst_index, (out, dst_count), out_grad, x)


@gradient_kernel(
    "send_ue_recv",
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

"""Segments, message passing and neighbours: `paddle.geometric`."""

import operator
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.families.common.positions import extent
from opdiff.ops.families.common.rows import Call, defined_as, drawn_with, entry, for_each, tensors
from opdiff.ops.inputs import Draw, Index, Within, anything, nonzero
from opdiff.ops.late import Ints, Tensor, torch

_NODES = 'Tensor([4, 3],"float32")'
_EDGES = 'Tensor([5],"int64"), Tensor([5],"int64")'
_MESSAGES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def _reduced(rows: Tensor, groups: Tensor, size: int, reduce_op: str) -> Tensor:
    """Reduce the rows of each group. A group without rows gives zeros."""
    out, groups = rows.new_zeros(size, *rows.shape[1:]), groups.flatten().long()
    if reduce_op == "sum":
        return out.index_add(0, groups, rows)
    index = groups.reshape(len(groups), *[1] * (rows.ndim - 1)).expand_as(rows)
    reduce = {"max": "amax", "min": "amin"}.get(reduce_op, reduce_op)
    if reduce == "mean" or not rows.is_floating_point():
        return out.scatter_reduce(0, index, rows, reduce, include_self=False)
    # torch's backward counts an excluded initial value among the ties, so it must equal no row.
    return out.index_fill(0, groups, torch.nan).scatter_reduce(0, index, rows, reduce, include_self=False)


def _numpy_reduced(rows: Array, groups: Array, size: int, reduce_op: str) -> Array | None:
    if rows.dtype.kind != "f":
        return None
    parts = (rows[groups.ravel() == i] for i in range(size))
    return np.stack([getattr(p, reduce_op)(0) if len(p) else np.zeros(rows.shape[1:]) for p in parts])


def _segment_ids(draw: Draw) -> Array:
    return np.sort(draw.rng.integers(0, draw.size // 2 + 1, draw.size)).reshape(draw.shape)


def segment(data: Tensor, segment_ids: Tensor, reduce_op: str) -> Tensor:
    if (segment_ids.flatten().diff() < 0).any():
        raise NoTwin("segment_ids must be sorted")
    lengths = torch.bincount(segment_ids.flatten())
    if not (data.is_floating_point() and data.numel()):  # which torch's own operator asks for
        return _reduced(data, segment_ids, len(lengths), reduce_op)
    out = torch.segment_reduce(data, reduce_op, lengths=lengths)
    is_empty = (lengths == 0).reshape(-1, *[1] * (data.ndim - 1))
    return out.masked_fill(is_empty, 0) if is_empty.any() else out


@for_each("sum", "mean", "max", "min")
def _segments(reduce_op: str) -> None:
    names = f"geometric.segment_{reduce_op} incubate.segment_{reduce_op}"

    @entry(names, segment_ids=_segment_ids, example=f'{_NODES}, Tensor([4],"int64")')
    @defined_as(lambda data, segment_ids: _numpy_reduced(data, segment_ids, segment_ids.max() + 1, reduce_op))
    def reduction(data: Tensor, segment_ids: Tensor) -> Tensor:
        return segment(data, segment_ids, reduce_op)


def _receivers(x: Any, out_size: Any) -> int:
    """The rows of the result: as many as x has, unless `out_size` is positive."""
    size = int(out_size.sum()) if hasattr(out_size, "shape") else out_size or 0
    return size if size > 0 else extent(x, 0)


def _message(left: Tensor, right: Tensor, message_op: str) -> Tensor:
    """Both have a row for each edge; what follows the rows broadcasts. A vector counts as a column."""
    if message_op not in _MESSAGES:
        raise NoTwin(f"message_op is one of {', '.join(_MESSAGES)}")
    ndim = max(left.ndim, right.ndim, 2)
    left, right = (rows[(slice(None),) + (None,) * (ndim - rows.ndim)] for rows in (left, right))
    return _MESSAGES[message_op](left, right)


def _operand(draw: Draw) -> Array:
    return nonzero(draw) if draw.specs["message_op"] == "div" else anything(draw)


_senders = Index(lambda x: extent(x, 0))
_ROUTES: dict[str, Any] = {
    "src_index": _senders,
    "dst_index": Index(_receivers),
    "out_size": Within(2, lambda x: extent(x, 0) + 2),
}


def _received(x: Array, src_index: Array, dst_index: Array, reduce_op: str, out_size: Ints) -> Array | None:
    return _numpy_reduced(x[src_index.ravel()], dst_index, _receivers(x, out_size), reduce_op)


@entry("geometric.send_u_recv", **_ROUTES, definition=_received, example=f"{_NODES}, {_EDGES}")
def send_u_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, reduce_op: str = "sum", out_size: Ints = None
) -> Tensor:
    return _reduced(x[src_index.flatten()], dst_index, _receivers(x, out_size), reduce_op)


@entry("incubate.graph_send_recv", **_ROUTES, example=f"{_NODES}, {_EDGES}")
def graph_send_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, pool_type: str = "sum", out_size: Ints = None
) -> Tensor:
    return send_u_recv(x, src_index, dst_index, pool_type, out_size)


def _received_with_edges(x: Array, y: Array, src_index: Array, dst_index: Array, call: Call) -> Array | None:
    rows, size = _message(x[src_index.ravel()], y, call.message_op), _receivers(x, call.out_size)
    return _numpy_reduced(rows, dst_index, size, call.reduce_op) if x.dtype.kind == "f" else None


@entry("geometric.send_ue_recv", y=_operand, **_ROUTES, example=f"{tensors([4, 3], [5, 3])}, {_EDGES}")
@defined_as(_received_with_edges)
def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: Ints = None,
) -> Tensor:
    rows = _message(x[src_index.flatten()], y, message_op)
    return _reduced(rows, dst_index, _receivers(x, out_size), reduce_op)


def _between(x: Array, y: Array, src_index: Array, dst_index: Array, message_op: str) -> Array | None:
    return _message(x[src_index.ravel()], y[dst_index.ravel()], message_op) if x.dtype.kind == "f" else None


@entry("geometric.send_uv", definition=_between, example=f"{_NODES}, {_NODES}, {_EDGES}")
@drawn_with(y=_operand, src_index=_senders, dst_index=Index(lambda y: extent(y, 0)))
def send_uv(x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, message_op: str = "add") -> Tensor:
    return _message(x[src_index.flatten()], y[dst_index.flatten()], message_op)


def _column_starts(draw: Draw) -> Array:
    edges = draw.specs["row"].size
    starts = np.sort(draw.rng.integers(0, edges + 1, draw.size))
    starts[0], starts[-1] = 0, edges
    return starts.reshape(draw.shape)


def _must_choose(colptr: Array, input_nodes: Array, sample_size: int) -> bool:
    return bool(sample_size >= 0 and (np.diff(colptr.ravel())[input_nodes] > sample_size).any())


@entry(
    "geometric.sample_neighbors",
    row=Index(lambda colptr: colptr.size - 1),
    colptr=_column_starts,
    input_nodes=Index(lambda colptr: colptr.size - 1, distinct=True),
    eids=Index(lambda row: row.size, distinct=True),
    perm_buffer=lambda draw: np.arange(draw.size),
    random=_must_choose,
    same_distribution=False,  # the chosen neighbours may come in any order
    example='Tensor([9],"int64"), Tensor([5],"int64"), Tensor([2],"int64"), 9',
)
def sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor = None,
    return_eids: bool = False,
    perm_buffer: Tensor = None,  # scratch space of a GPU kernel
) -> list[Tensor]:
    if return_eids and eids is None:
        raise NoTwin("return_eids needs eids")
    starts, chosen = colptr.flatten(), []
    for node in input_nodes.flatten().tolist():
        edges = torch.arange(int(starts[node]), int(starts[node + 1]))
        must_choose = 0 <= sample_size < len(edges)
        chosen.append(edges[torch.randperm(len(edges))[:sample_size]] if must_choose else edges)
    edges = torch.cat([torch.arange(0), *chosen])
    counts = torch.tensor([len(each) for each in chosen], dtype=torch.int32)
    return [row.flatten()[edges], counts, *([eids.flatten()[edges]] if return_eids else [])]


@entry(
    "geometric.reindex_graph",
    x=lambda draw: Index(2 * draw.size, distinct=True)(draw),
    neighbors=Index(lambda x: 2 * x.size),
    count=lambda draw: draw.rng.multinomial(draw.specs["neighbors"].size, [1 / draw.size] * draw.size),
    example='Tensor([3],"int64"), Tensor([7],"int64"), Tensor([3],"int32")',
)
def reindex_graph(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor = None,  # both are scratch space of a GPU kernel
    index_buffer: Tensor = None,
) -> tuple[Tensor, Tensor, Tensor]:
    nodes = x.new_tensor(list(dict.fromkeys(torch.cat([x, neighbors]).tolist())))  # by first appearance
    ranked, places = nodes.sort()
    sources = places[torch.searchsorted(ranked, neighbors)].to(x.dtype)
    return sources, torch.arange(len(x), dtype=x.dtype).repeat_interleave(count), nodes

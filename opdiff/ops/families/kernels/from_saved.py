"""`*_grad` kernels that are given what the forward saved: statistics, the factors of a matrix, or positions.

Recipes compute what the forward saved from the other inputs. A line whose own values don't fit has no twin.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import listed
from opdiff.ops.derived import require_fit
from opdiff.ops.facts import Formula, needs
from opdiff.ops.families import graphs
from opdiff.ops.families.common.operands import at_least_float32
from opdiff.ops.families.common.positions import extent, mask_of
from opdiff.ops.families.common.rows import below, drawn_with, for_each, tensors
from opdiff.ops.families.kernels.forward import kernel
from opdiff.ops.families.linalg._matrices import independent_columns, well_conditioned
from opdiff.ops.families.nn import norms
from opdiff.ops.families.nn._layouts import channels_first
from opdiff.ops.families.nn.losses import Weight
from opdiff.ops.inputs import Draw, Index, Recipe, anything
from opdiff.ops.late import Tensor, torch
from opdiff.ops.spellings import call
from opdiff.ops.table import find


def gradient_kernel(example: str, name: str = "", /, **recipes: Any) -> Any:
    """The entry of the kernel that has this name, or that of the decorated function."""
    return below("paddle._C_ops", name, forward_only=True, example=example, **recipes)


def saved(names: str, formula: Formula) -> dict[str, Recipe]:
    """Recipes for the tensors that a formula returns, in this order."""

    def recipe(index: int) -> Recipe:
        def values(draw: Draw) -> Array:
            arguments = (draw.args[name] for name in needs(formula))
            try:
                results = formula(*(dtypes.widen(x) if isinstance(x, np.ndarray) else x for x in arguments))
                return np.reshape(results[index], draw.shape)
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                raise NoTwin("what the forward saved can't be computed from the other arguments") from None

        return values

    return {name: recipe(index) for index, name in enumerate(names.split())}


def gradients(forward: Callable[..., Any], out_grad: Any, *inputs: Tensor) -> Any:
    leaves = [x.requires_grad_() for x in inputs if x is not None]
    found = torch.autograd.grad(forward(), leaves, out_grad)
    return found if len(found) > 1 else found[0]


# Normalisation. The statistics are written for arrays and tensors alike.


def _moments(x: Any, lanes: int, epsilon: float | None = None) -> tuple[Any, Any]:
    """The mean of each lane, and its variance or, given `epsilon`, the reciprocal of its deviation."""
    x = x.reshape(lanes, math.prod(x.shape) // max(lanes, 1))
    variance = ((x - x.mean(1)[:, None]) ** 2).mean(1)
    return x.mean(1), variance if epsilon is None else (variance + epsilon) ** -0.5


def _of_layers(x: Any, begin_norm_axis: int) -> Any:
    return _moments(x, math.prod(x.shape[:begin_norm_axis]))


def _of_groups(x: Any, groups: int, data_format: str) -> Any:
    return _moments(channels_first(x, data_format), len(x) * groups)


def _of_instances(x: Any, epsilon: float) -> Any:
    return _moments(x, math.prod(x.shape[:2]), epsilon)


def _of_channels(x: Any, epsilon: float, data_format: str) -> Any:
    x = channels_first(x, data_format).swapaxes(0, 1)
    return _moments(x, len(x), epsilon)


def _require_statistics(given: tuple[Tensor, Tensor], formula: Formula, x: Tensor, *settings: Any) -> None:
    require_fit([each.flatten() for each in given], formula(at_least_float32(x), *settings))


_IMAGE, _AFFINE = tensors([2, 4, 3, 2]), tensors([4], [4])


@gradient_kernel(f"{tensors([3, 4])}, {_AFFINE}, {tensors([3], [3], [3, 4])}, 1e-05, 1")
@drawn_with(**saved("mean variance", _of_layers))
def layer_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, out_grad: Tensor,
    epsilon: float, begin_norm_axis: int,
) -> Any:  # fmt: skip
    _require_statistics((mean, variance), _of_layers, x, begin_norm_axis)
    shape = list(x.shape[begin_norm_axis:])
    return gradients(lambda: norms.layer_norm(x, shape, scale, bias, epsilon), out_grad, x, scale, bias)


def _grouped(x: Array, scale: Any, bias: Any, epsilon: float, groups: int, data_format: str) -> list[Array]:
    return [norms.numpy_group_norm(x, groups, epsilon, scale, bias, data_format)]


@gradient_kernel(f'{_IMAGE}, {_AFFINE}, {_IMAGE}, {tensors([2, 2], [2, 2])}, {_IMAGE}, 1e-05, 2, "NCHW"')
@drawn_with(scale=Weight, **saved("y", _grouped), **saved("mean variance", _of_groups))
def group_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, y: Tensor, mean: Tensor, variance: Tensor, y_grad: Tensor,
    epsilon: float, groups: int, data_format: str,
) -> Any:  # fmt: skip
    def forward() -> Tensor:
        require_fit([y], [result := norms.group_norm(x, groups, epsilon, scale, bias, data_format)])
        return result

    _require_statistics((mean, variance), _of_groups, x, groups, data_format)
    return gradients(forward, y_grad, x, scale, bias)


@gradient_kernel(f"{_IMAGE}, {_AFFINE}, {tensors([8], [8])}, {_IMAGE}, 1e-05")
@drawn_with(**saved("saved_mean saved_variance", _of_instances))
def instance_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, saved_mean: Tensor, saved_variance: Tensor, y_grad: Tensor,
    epsilon: float,
) -> Any:  # fmt: skip
    _require_statistics((saved_mean, saved_variance), _of_instances, x, epsilon)
    forward = partial(norms.instance_norm, x, None, None, scale, bias, eps=epsilon)
    return gradients(forward, y_grad, x, scale, bias)


@gradient_kernel(f'{_IMAGE}, {tensors(*[[4]] * 6)}, None, {_IMAGE}, 0.9, 1e-05, "NCHW", False, False, False')
@drawn_with(variance_out=Weight, **saved("saved_mean saved_variance", _of_channels))
def batch_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, mean_out: Tensor, variance_out: Tensor, saved_mean: Tensor,
    saved_variance: Tensor, reserve_space: Tensor, out_grad: Tensor, momentum: float, epsilon: float,
    data_format: str, is_test: bool, use_global_stats: bool, trainable_statistics: bool,
) -> Any:  # fmt: skip
    if reserve_space is not None and reserve_space.numel():
        raise NoTwin("only cuDNN's own forward can fill reserve_space")
    if training := not (is_test or use_global_stats):
        _require_statistics((saved_mean, saved_variance), _of_channels, x, epsilon, data_format)
    running: tuple[Tensor, Tensor] = (None, None) if training else (mean_out, variance_out)
    forward = partial(norms.batch_norm, x, *running, scale, bias, training, momentum, epsilon, data_format)
    return gradients(forward, out_grad, x, scale, bias)


@kernel("layer_norm_grad group_norm_grad instance_norm_grad batch_norm_grad")
def _without_absent(x: Any, scale: Any, bias: Any, *rest: Any) -> Any:
    """Only the tensors that are given have a gradient."""
    if scale is None or bias is None:
        kept = (i for i, tensor in enumerate((x, scale, bias)) if tensor is not None)
        return call("", x, scale, bias, *rest).keeping(*kept)
    return None


# Factorisations. Where vectors have no fixed sign, the factors are used as given.


def _orthonormal(draw: Draw) -> Array:
    return np.linalg.qr(anything(draw)).Q if len(draw.shape) > 1 else anything(draw)


def _require_orthonormal(columns: Tensor) -> None:
    gram = columns.mH @ columns
    require_fit([gram], [torch.ones_like(gram).tril().triu()])


def _over_gaps(matrix: Tensor, values: Tensor, diagonal: Tensor) -> Tensor:
    """Element i, j divided by value j less value i, around another diagonal."""
    quotients = matrix / (values.unsqueeze(-2) - values.unsqueeze(-1))
    return quotients.diagonal_scatter(diagonal.to(matrix.dtype), 0, -2, -1)


def _skew(matrix: Tensor) -> Tensor:
    return matrix - matrix.mH


@gradient_kernel(tensors([3], [3, 3], [3], [3, 3]))
@drawn_with(out_w=lambda draw: np.atleast_1d(draw.uniform(0.2, 1)).cumsum(-1) - 1, out_v=_orthonormal)
def eigh_grad(out_w: Tensor, out_v: Tensor, out_w_grad: Tensor, out_v_grad: Tensor) -> Tensor:
    _require_orthonormal(out_v)
    return out_v @ _over_gaps(_skew(out_v.mH @ out_v_grad) / 2, out_w, out_w_grad) @ out_v.mH


def _unit_columns(draw: Draw) -> Array:
    columns = np.atleast_2d(well_conditioned(draw))
    return columns / np.linalg.norm(columns, axis=-2, keepdims=True)


@gradient_kernel(tensors([3], [3, 3], [3], [3, 3], dtype="complex64"), out_v=_unit_columns)
@drawn_with(out_w=lambda draw: np.atleast_1d(draw.uniform(0.2, 1)).real.cumsum(-1) * (1 + 0.5j) - 1)
def eig_grad(out_w: Tensor, out_v: Tensor, out_w_grad: Tensor, out_v_grad: Tensor) -> Tensor:
    if out_w_grad is None or out_v_grad is None:
        raise NoTwin("the twin needs a gradient for each factor")
    gram, inner = out_v.mH @ out_v, out_v.mH @ out_v_grad
    require_fit([lengths := gram.diagonal(0, -2, -1)], [torch.ones_like(lengths)])
    inner = inner - gram * inner.diagonal(0, -2, -1).real.unsqueeze(-2)  # the columns keep their length
    return torch.linalg.solve(out_v.mH, _over_gaps(inner, out_w.conj(), out_w_grad) @ out_v.mH)


@gradient_kernel(f'{tensors([3, 3], [3])}, "L", False', eigenvectors=_orthonormal)
def eigvalsh_grad(eigenvectors: Tensor, eigenvalues_grad: Tensor, uplo: str, is_test: bool) -> Tensor:
    return eigenvectors * eigenvalues_grad.unsqueeze(-2) @ eigenvectors.mH


@gradient_kernel(f"{tensors([4, 3], [4, 3], [3, 3], [3], [4, 3], [3, 3], [3])}, False")
@drawn_with(x=well_conditioned, **saved("u s vh", lambda x, full_matrices: np.linalg.svd(x, full_matrices)))
def svd_grad(
    x: Tensor, u: Tensor, vh: Tensor, s: Tensor, u_grad: Tensor, vh_grad: Tensor, s_grad: Tensor,
    full_matrices: bool,
) -> Tensor:  # fmt: skip
    if x.is_complex() or any(grad is None for grad in (u_grad, vh_grad, s_grad)):
        raise NoTwin("the twin needs real factors, and a gradient for each")
    u, v, u_grad, v_grad = (each[..., : s.size(-1)] for each in (u, vh.mT, u_grad, vh_grad.mT))
    row, column = s.unsqueeze(-2), s.unsqueeze(-1)
    require_fit([x], [u * row @ v.mT])
    _require_orthonormal(u)
    _require_orthonormal(v)
    left, right = u.mT @ u_grad, v.mT @ v_grad
    inside = _over_gaps(_skew(left) * row + column * _skew(right), s * s, s_grad)
    return (u @ inside + (u_grad - u @ left) / row) @ v.mT + u @ ((v_grad - v @ right) / row).mT


@gradient_kernel(f'{tensors([4, 3], [4, 3], [3, 3], [4, 3], [3, 3])}, "reduced"', x=independent_columns)
@drawn_with(**saved("q r", lambda x, mode: np.linalg.qr(x, "complete" if mode == "complete" else "reduced")))
def qr_grad(x: Tensor, q: Tensor, r: Tensor, q_grad: Tensor, r_grad: Tensor, mode: str) -> Tensor:
    require_fit([q, r], factors := torch.linalg.qr(x.requires_grad_(), mode))
    return torch.autograd.grad(factors, x, (q_grad, r_grad))[0]


def _eliminated(x: Array) -> tuple[Array, Array]:
    """LU with partial pivoting, packed as LAPACK does."""
    packed, pivots = x.copy(), np.zeros((*x.shape[:-2], min(x.shape[-2:])), int)
    for *batch, k in np.ndindex(pivots.shape):
        a = packed[tuple(batch)]
        best = k + np.argmax(abs(a[k:, k].real) + abs(a[k:, k].imag))
        a[[k, best]], pivots[(*batch, k)] = a[[best, k]], best + 1
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return packed, pivots


@gradient_kernel(f'{tensors([3, 3], [3, 3])}, Tensor([3],"int32"), {tensors([3, 3])}, True')
@drawn_with(x=independent_columns, **saved("out pivots", _eliminated))
def lu_grad(x: Tensor, out: Tensor, pivots: Tensor, out_grad: Tensor, pivot: bool) -> Tensor:
    require_fit([out, pivots], factors := torch.linalg.lu_factor_ex(x.requires_grad_(), pivot=pivot))
    return torch.autograd.grad(factors[0], x, out_grad)[0]


@gradient_kernel(f'{tensors([3, 3])}, Tensor([3],"int32"), {tensors(*[[3, 3]] * 5)}, True, True', y=Index(1))
def lu_unpack_grad(
    x: Tensor, y: Tensor, lower: Tensor, upper: Tensor, pmat: Tensor, l_grad: Tensor, u_grad: Tensor,
    unpack_ludata: bool, unpack_pivots: bool,
) -> Tensor:  # fmt: skip
    return gradients(lambda: torch.lu_unpack(x, y, unpack_pivots=False)[1:], (l_grad, u_grad), x)


# Positions: those that were selected, or the group of each row


@gradient_kernel(f'{tensors([3, 4])}, Tensor([3],"int64"), {tensors([3])}, 1, False')
@drawn_with(indices=Index(lambda x, axis: extent(x, axis)))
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


@for_each(2, 3)
def _poolings(rank: int) -> None:
    sizes, anywhere = f"{[2] * rank}, {[2] * rank}", Index(lambda x: math.prod(np.shape(x)[2:]))
    _pooling(f"fractional_max_pool{rank}d", rank, f"{sizes}, 0.5, True", anywhere)
    _pooling(f"max_pool{rank}d_with_index", rank, f"{sizes}, {[0] * rank}, False, False, False", _in_windows)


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


_EDGES = tensors([5], [5], dtype="int64")
_RECEIVED = f'{tensors([4, 3])}, Tensor([4],"int32"), {tensors([4, 3])}'
_ROUTES = {
    "src_index": Index(lambda x: extent(x, 0)),
    "dst_index": Index(lambda out_grad: extent(out_grad, 0)),
}


def _pooled(x: Array, ids: Array, out_grad: Array, kind: str) -> tuple[Array, list[int]]:
    members = [x[ids.ravel() == i] for i in range(len(out_grad))]
    pooled = [getattr(rows, kind.lower())(0) if len(rows) else np.zeros(x.shape[1:]) for rows in members]
    return np.stack(pooled), list(map(len, members))


def _received(
    x: Array, src_index: Array, dst_index: Array, out_grad: Array, reduce_op: str, y: Any, message_op: str
) -> Any:
    combine = {"ADD": np.add, "MUL": np.multiply}[message_op]
    return _pooled(combine(x[src_index.ravel()], y), dst_index, out_grad, reduce_op)


def _backward(result: Tensor, groups: Tensor, given: tuple[Tensor, Tensor], *rest: Tensor) -> Any:
    counts = torch.bincount(groups.flatten(), minlength=len(result))
    require_fit([given[0], None if given[1] is None else given[1].flatten()], [result, counts])
    return gradients(lambda: result, *rest)


def _up_to_the_last(draw: Draw) -> Array:
    last = extent(draw.specs["out_grad"], 0) - 1
    return np.sort([last, *draw.rng.integers(0, last + 1, draw.size - 1)])


@gradient_kernel(f'{tensors([5, 3])}, Tensor([5],"int64"), {tensors([2, 3], [2, 1], [2, 3])}, "MEAN"')
@drawn_with(ids=_up_to_the_last, **saved("out counts", _pooled))
def segment_pool_grad(
    x: Tensor, ids: Tensor, out: Tensor, counts: Tensor, out_grad: Tensor, kind: str
) -> Tensor:
    result = graphs.segment(x.requires_grad_(), ids, kind.lower())
    return _backward(result, ids, (out, counts), out_grad, x)


@gradient_kernel(f'{tensors([4, 3])}, {_EDGES}, {_RECEIVED}, "MEAN"')
@drawn_with(**_ROUTES, **saved("out dst_count", partial(_received, y=1, message_op="MUL")))
def send_u_recv_grad(
    x: Tensor, src_index: Tensor, dst_index: Tensor, out: Tensor, dst_count: Tensor, out_grad: Tensor,
    reduce_op: str,
) -> Tensor:  # fmt: skip
    result = graphs.send_u_recv(x.requires_grad_(), src_index, dst_index, reduce_op.lower(), len(out_grad))
    return _backward(result, dst_index, (out, dst_count), out_grad, x)


@gradient_kernel(f'{tensors([4, 3], [5, 3])}, {_EDGES}, {_RECEIVED}, "MUL", "MEAN"')
@drawn_with(**_ROUTES, **saved("out dst_count", _received))
def send_ue_recv_grad(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, out: Tensor, dst_count: Tensor, out_grad: Tensor,
    message_op: str, reduce_op: str,
) -> Any:  # fmt: skip
    operations = message_op.lower(), reduce_op.lower()
    result = graphs.send_ue_recv(
        x.requires_grad_(), y.requires_grad_(), src_index, dst_index, *operations, len(out_grad)
    )
    return _backward(result, dst_index, (out, dst_count), out_grad, x, y)

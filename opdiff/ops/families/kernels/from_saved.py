"""`*_grad` kernels that are given what the forward saved: the statistics of a norm, or the factors of a matrix.

Recipes compute what the forward saved from the other inputs. A line whose own values don't fit has no twin.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.derived import require_fit
from opdiff.ops.facts import Formula, needs
from opdiff.ops.families.common.operands import at_least_float32
from opdiff.ops.families.common.rows import below, tensors
from opdiff.ops.families.kernels.forward import kernel
from opdiff.ops.families.linalg._matrices import independent_columns, well_conditioned
from opdiff.ops.families.nn import norms
from opdiff.ops.families.nn._layouts import channels_first
from opdiff.ops.families.nn._scores import Weight
from opdiff.ops.inputs import Draw, Index, Recipe, anything
from opdiff.ops.late import Tensor, torch
from opdiff.ops.spellings import call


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


@gradient_kernel(
    f"{tensors([3, 4])}, {_AFFINE}, {tensors([3], [3], [3, 4])}, 1e-05, 1",
    **saved("mean variance", _of_layers),
)
def layer_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, out_grad: Tensor,
    epsilon: float, begin_norm_axis: int,
) -> Any:  # fmt: skip
    _require_statistics((mean, variance), _of_layers, x, begin_norm_axis)
    shape = list(x.shape[begin_norm_axis:])
    return gradients(lambda: norms.layer_norm(x, shape, scale, bias, epsilon), out_grad, x, scale, bias)


def _grouped(x: Array, scale: Any, bias: Any, epsilon: float, groups: int, data_format: str) -> list[Array]:
    return [norms.numpy_group_norm(x, groups, epsilon, scale, bias, data_format)]


@gradient_kernel(
    f'{_IMAGE}, {_AFFINE}, {_IMAGE}, {tensors([2, 2], [2, 2])}, {_IMAGE}, 1e-05, 2, "NCHW"',
    scale=Weight,
    **saved("y", _grouped),
    **saved("mean variance", _of_groups),
)
def group_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, y: Tensor, mean: Tensor, variance: Tensor, y_grad: Tensor,
    epsilon: float, groups: int, data_format: str,
) -> Any:  # fmt: skip
    def forward() -> Tensor:
        require_fit([y], [result := norms.group_norm(x, groups, epsilon, scale, bias, data_format)])
        return result

    _require_statistics((mean, variance), _of_groups, x, groups, data_format)
    return gradients(forward, y_grad, x, scale, bias)


@gradient_kernel(
    f"{_IMAGE}, {_AFFINE}, {tensors([8], [8])}, {_IMAGE}, 1e-05",
    **saved("saved_mean saved_variance", _of_instances),
)
def instance_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, saved_mean: Tensor, saved_variance: Tensor, y_grad: Tensor,
    epsilon: float,
) -> Any:  # fmt: skip
    _require_statistics((saved_mean, saved_variance), _of_instances, x, epsilon)
    return gradients(
        lambda: norms.instance_norm(x, None, None, scale, bias, eps=epsilon), y_grad, x, scale, bias
    )


@gradient_kernel(
    f'{_IMAGE}, {_AFFINE}, {_AFFINE}, {_AFFINE}, None, {_IMAGE}, 0.9, 1e-05, "NCHW", False, False, False',
    variance_out=Weight,
    **saved("saved_mean saved_variance", _of_channels),
)
def batch_norm_grad(
    x: Tensor, scale: Tensor, bias: Tensor, mean_out: Tensor, variance_out: Tensor, saved_mean: Tensor,
    saved_variance: Tensor, reserve_space: Tensor, out_grad: Tensor, momentum: float, epsilon: float,
    data_format: str, is_test: bool, use_global_stats: bool, trainable_statistics: bool,
) -> Any:  # fmt: skip
    if reserve_space is not None and reserve_space.numel():
        raise NoTwin("only cuDNN's own forward can fill reserve_space")
    if training := not (is_test or use_global_stats):
        _require_statistics((saved_mean, saved_variance), _of_channels, x, epsilon, data_format)
    mean, variance = (None, None) if training else (mean_out, variance_out)
    return gradients(
        lambda: norms.batch_norm(x, mean, variance, scale, bias, training, momentum, epsilon, data_format),
        *(out_grad, x, scale, bias),
    )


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


@gradient_kernel(
    tensors([3], [3, 3], [3], [3, 3]),
    out_w=lambda draw: np.atleast_1d(draw.uniform(0.2, 1)).cumsum(-1) - 1,
    out_v=_orthonormal,
)
def eigh_grad(out_w: Tensor, out_v: Tensor, out_w_grad: Tensor, out_v_grad: Tensor) -> Tensor:
    _require_orthonormal(out_v)
    return out_v @ _over_gaps(_skew(out_v.mH @ out_v_grad) / 2, out_w, out_w_grad) @ out_v.mH


def _unit_columns(draw: Draw) -> Array:
    columns = np.atleast_2d(well_conditioned(draw))
    return columns / np.linalg.norm(columns, axis=-2, keepdims=True)


@gradient_kernel(
    tensors([3], [3, 3], [3], [3, 3], dtype="complex64"),
    out_w=lambda draw: np.atleast_1d(draw.uniform(0.2, 1)).real.cumsum(-1) * (1 + 0.5j) - 1,
    out_v=_unit_columns,
)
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


@gradient_kernel(
    f"{tensors([4, 3], [4, 3], [3, 3], [3], [4, 3], [3, 3], [3])}, False",
    x=well_conditioned,
    **saved("u s vh", lambda x, full_matrices: np.linalg.svd(x, full_matrices)),
)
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


@gradient_kernel(
    f'{tensors([4, 3], [4, 3], [3, 3], [4, 3], [3, 3])}, "reduced"',
    x=independent_columns,
    **saved("q r", lambda x, mode: np.linalg.qr(x, "complete" if mode == "complete" else "reduced")),
)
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


@gradient_kernel(
    f'{tensors([3, 3], [3, 3])}, Tensor([3],"int32"), {tensors([3, 3])}, True',
    x=independent_columns,
    **saved("out pivots", _eliminated),
)
def lu_grad(x: Tensor, out: Tensor, pivots: Tensor, out_grad: Tensor, pivot: bool) -> Tensor:
    require_fit([out, pivots], factors := torch.linalg.lu_factor_ex(x.requires_grad_(), pivot=pivot))
    return torch.autograd.grad(factors[0], x, out_grad)[0]


@gradient_kernel(f'{tensors([3, 3])}, Tensor([3],"int32"), {tensors(*[[3, 3]] * 5)}, True, True', y=Index(1))
def lu_unpack_grad(
    x: Tensor, y: Tensor, lower: Tensor, upper: Tensor, pmat: Tensor, l_grad: Tensor, u_grad: Tensor,
    unpack_ludata: bool, unpack_pivots: bool,
) -> Tensor:  # fmt: skip
    return gradients(lambda: torch.lu_unpack(x, y, unpack_pivots=False)[1:], (l_grad, u_grad), x)

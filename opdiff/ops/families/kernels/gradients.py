"""`*_grad` kernels. Each is compared with torch's autograd of the twin of its forward."""

import functools
from collections.abc import Callable
from typing import Any

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.errors import NoTwin
from opdiff.ops.families.kernels.forward import F, each_kernel, kernel
from opdiff.ops.spellings import Form, Spelled, call, forms


def _backward(forward: Spelled | None, by: list[Any], out_grad: Any, *results: Any) -> Spelled:
    """`results` are those of the forward, as far as the kernel is given them."""
    assert forward
    if not by or not all(map(_is_inexact, by)):
        raise NoTwin("only floating tensors have a gradient")
    more = {"by": by, "out_grad": out_grad, "forward": results}
    return Spelled(f"backward:{forward.api}", forward.args, forward.kwargs | more)


def _is_inexact(value: Any) -> bool:
    """Whether this is a tensor that can have a gradient, or a list of them."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, TensorSpec) and dtypes.is_inexact(first.dtype)


def _usual(names: str, *, takes_out: bool = False, count: int | None = None, extra: int = 0) -> None:
    """Kernels that take the forward's tensors, perhaps its result, the result's gradient, and its settings.

    They return a gradient for the first `count` floating tensors. The last `extra` settings are their own.
    """

    @each_kernel(names, "paddle._C_ops.", "_grad")
    def gradient(forward: str, *args: Any) -> Spelled:
        last = max(i for i, value in enumerate(args) if _is_inexact(value))
        inputs, settings = args[: last - takes_out], args[last + 1 : len(args) - extra]
        by = [value for value in inputs if _is_inexact(value)][:count]
        out = args[last - 1] if takes_out else None
        return _backward(forms[forward](*inputs, *settings), by, args[last], out)


_usual(
    """abs acos acosh angle as_strided asin asinh atan atan2 atanh bicubic_interp bilinear_interp bmm
    broadcast_tensors celu complex concat conv2d conv2d_transpose conv3d conv3d_transpose copysign cos cosh
    cross depthwise_conv2d depthwise_conv2d_transpose diagonal digamma dot elementwise_pow embedding erf
    embedding_with_scaled_gradient
    fft_r2c fmax fmin fold frame gammaln gather gather_nd gelu grid_sample hardshrink hardswish hardtanh heaviside
    i0 identity_loss index_put index_sample index_select interp_antialias kron l1_norm leaky_relu lgamma linear_interp linear_v2 log
    log10 log1p log2 logit logsigmoid masked_fill matmul maximum mean_all meshgrid minimum mish
    multi_dot multiplex mv nearest_interp overlap_add pad pad3d polygamma pow prelu remainder renorm
    repeat_interleave repeat_interleave_with_tensor_index roll send_uv sin sinh slice softplus softshrink softsign square
    squeeze stack stanh strided_slice swish take_along_axis tan tanh_shrink thresholded_relu tile trace
    trilinear_interp unfold unsqueeze var view_shape tensor_unfold where"""
)
_usual("bce_loss kldiv_loss log_loss reduce_as sigmoid_cross_entropy_with_logits stft", count=1)
_usual("add subtract", extra=1)
_usual("divide", takes_out=True, extra=1)
_usual("lerp", takes_out=True, count=2)
_usual(
    """cholesky_solve cumprod det dist elu i0e i1 i1e frobenius_norm logcumsumexp logsumexp lp_pool2d lu_solve
    matrix_power maxout p_norm pool2d pool3d prod silu slogdet solve std triangular_solve""",
    takes_out=True,
)


@each_kernel("sum nansum mean max min amax amin", suffix="_grad")
def _reduction(name: str, x: Any, *rest: Any) -> Spelled:
    *out, out_grad, axis, keepdim, reduce_all = rest
    return _backward(call(name, x, None if reduce_all else axis, keepdim=keepdim), [x], out_grad, *out)


@each_kernel("addmm baddbmm", suffix="_grad")
def _product(name: str, input: Any, x: Any, y: Any, out_grad: Any, alpha: float, beta: float) -> Spelled:
    return _backward(call(name, input, x, y, beta, alpha), [input, x, y], out_grad)


def _by_x(forward: Spelled | None, out_grad: Any, *results: Any) -> Spelled:
    """The gradient of the forward's first argument alone."""
    assert forward
    return _backward(forward, [forward.args[0]], out_grad, *results)


@each_kernel("topk kthvalue cummax cummin", suffix="_grad")
def _selection(name: str, x: Any, indices: Any, out_grad: Any, *rest: Any) -> Spelled:
    return _by_x(call(name, x, *rest), out_grad, None, indices)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=lambda axis: order[axis] % len(order))


_FORMS: dict[str, Form] = {
    "reshape flatten": lambda x, out_grad: _by_x(call("reshape", x, list(out_grad.shape)), out_grad),
    "expand expand_as": lambda x, out_grad, shape: _by_x(call("expand", x, list(out_grad.shape)), out_grad),
    "cast": lambda x, out_grad: _by_x(call("cast", x, out_grad.dtype), out_grad),
    "clip": lambda x, out_grad, min, max: _by_x(call("clip", x, min, max), out_grad),
    "cumsum": lambda x, out_grad, *rest: _by_x(forms["paddle._C_ops.cumsum"](x, *rest), out_grad),
    "diag": lambda x, out_grad, offset: _by_x(call("diag", x, offset), out_grad),
    "svdvals": lambda x, out_grad: _by_x(call("linalg.svdvals", x), out_grad),
    "crop": lambda x, out_grad, offsets: _by_x(call("crop", x, list(out_grad.shape), offsets), out_grad),
    "squared_l2_norm": lambda x, out_grad: _by_x(call("_C_ops.squared_l2_norm", x), out_grad),
    "swiglu": lambda x, y, out_grad: _backward(
        call(F + "swiglu", x, y), [x, y] if y else [x], out_grad
    ).keeping(*range(2 if y else 1)),
    "put_along_axis": lambda x, indices, values, out, out_grad, axis, reduce, include_self: _backward(
        call("put_along_axis", x, indices, values, axis, reduce, include_self, False),
        *([x, values], out_grad, None if reduce in ("assign", "add") else out),
    ),
    "argsort": lambda index, x, out_grad, *rest: _by_x(call("compat.sort", x, *rest), out_grad, None, index),
    "rms_norm": lambda x, scale, invvar, out_grad, shape, epsilon: _backward(
        call(F + "rms_norm", x, shape, scale, epsilon), [x, scale], out_grad, None, invvar
    ),
    "fused_rms_norm_ext": lambda x, scale, invvar, out_grad, epsilon: _backward(
        call(F + "rms_norm", x, [x.shape[-1]], scale, epsilon), [x, scale], out_grad, None, invvar
    ),
    "slogdet_v2": lambda x, sign, logdet, sign_grad, logdet_grad: _by_x(
        call("compat.slogdet", x), [sign_grad, logdet_grad], sign, logdet
    ),
    "fused_softmax_mask": lambda out, out_grad: call("_C_ops.softmax_grad", out, out_grad, -1),
    "affine_grid": lambda x, out_grad, *rest: _by_x(call(F + "affine_grid", x, *rest), out_grad),
    "bilinear": lambda x, y, weight, out_grad: _backward(
        call(F + "bilinear", x, y, weight), [x, y, weight], out_grad
    ).keeping(0, 1, 2),
    "gammaincc": lambda x, y, out_grad: _backward(call("gammaincc", x, y), [y], out_grad),
    "unpool unpool3d": lambda x, indices, out, out_grad, *rest: _by_x(
        forms["paddle._C_ops.unpool"](x, indices, *rest), out_grad
    ),
    "gumbel_softmax": lambda *args: call("_C_ops.softmax_grad", *args),
    # A linear map has the same gradient at any input, so `out_grad` can stand in for one.
    "temporal_shift": lambda out_grad, seg_num, ratio, layout: _by_x(
        call(F + "temporal_shift", out_grad, seg_num, ratio, data_format=layout), out_grad
    ),
    # The gradient of a linear map is its transpose, which is an operator too.
    "assign assign_out_": lambda out_grad: call("assign", out_grad),
    "view_dtype": lambda x, out_grad, dtype: call("view", out_grad, x.dtype),
    "conj": lambda out_grad: call("conj", out_grad),
    "as_real": lambda out_grad: call("as_complex", out_grad),
    "as_complex": lambda out_grad: call("as_real", out_grad),
    "flip reverse": lambda out_grad, axis: call("flip", out_grad, axis),
    "tril": lambda out_grad, diagonal: call("tril", out_grad, diagonal),
    "triu": lambda out_grad, diagonal: call("triu", out_grad, diagonal),
    "transpose": lambda out_grad, perm: call("transpose", out_grad, _inverse(perm)),
    "split split_with_num": lambda out_grad, axis: call("concat", out_grad, axis),
    "unbind unstack": lambda out_grad, axis: call("stack", out_grad, axis),
    "pixel_shuffle": lambda out_grad, factor, layout: call(F + "pixel_unshuffle", out_grad, factor, layout),
    "pixel_unshuffle": lambda out_grad, factor, layout: call(F + "pixel_shuffle", out_grad, factor, layout),
    "channel_shuffle": lambda out_grad, groups, layout: call(
        F + "channel_shuffle", out_grad, out_grad.shape[layout.index("C")] // (groups or 1), layout
    ),
    "ceil floor rint round sign trunc poisson exponential_": lambda out_grad: call("zeros_like", out_grad),
    "fill gaussian_inplace uniform_inplace": lambda out_grad, *settings: call("zeros_like", out_grad),
    "label_smooth": lambda out_grad, epsilon: call("scale", out_grad, 1 - epsilon),
    "fft_c2c": lambda out_grad, axes, norm, forward: call(
        "fft.ifftn" if forward else "fft.fftn",
        *(out_grad, None, axes, {"forward": "backward", "backward": "forward"}.get(norm, norm)),
    ),
}


def _register(names: str, form: Callable[..., Any]) -> None:
    @kernel(" ".join(f"{name}_grad" for name in names.split()))
    @functools.wraps(form)
    def without_backward(*args: Any) -> Spelled:
        spelled = form(*args)
        return spelled._replace(api=f"forward:{spelled.api}")


for _names, _form in _FORMS.items():
    _register(_names, _form)

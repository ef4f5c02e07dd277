"""Kernels that share a public entry: each is that entry's call with its arguments in another form."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff.errors import NoTwin
from opdiff.ops.convert import listed
from opdiff.ops.spellings import AnyForm, Form, Spelled, call, form

F = "nn.functional."


def kernel(names: str) -> Callable[[AnyForm], AnyForm]:
    return form(" ".join(f"_C_ops.{name}" for name in names.split()))


def each_kernel(names: str, home: str = "", suffix: str = "") -> Callable[[Form], None]:
    """The form gets the name of the public function first. A name is `kernel`, or `kernel=function`."""

    def register(function: Form) -> None:
        for name, _, public in (name.partition("=") for name in names.split()):
            kernel(name + suffix)(functools.partial(function, home + (public or name)))

    return register


# By their home, the kernels whose arguments are the first ones of a public function
_SAME_ARGUMENTS = {
    "": """abs acos acosh add add_n addmm all allclose amax amin angle any as_complex as_real as_strided asin asinh
    assign atan atan2 atanh baddbmm bernoulli bincount binomial bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor bmm broadcast_tensors cast ceil clip complex concat conj copysign
    cos cosh crop cross cummax cummin diag diag_embed diagonal digamma dist divide dot equal equal_all erf erfinv
    exp expand expm1 flatten flip floor floor_divide fmax fmin gammaincc gammaln gather gather_nd greater_equal
    greater_than heaviside i0 i0e i1 i1e imag increment index_put index_sample index_select inverse is_empty
    isclose isfinite isinf isnan kron kthvalue lerp less_equal less_than lgamma log log10 log1p log2 logical_and
    logical_not logical_or logical_xor masked_fill masked_select matmul max maximum mean min minimum mode
    multinomial multiplex multiply mv nextafter nonzero not_equal numel poisson polygamma pow real reciprocal
    reduce_as remainder renorm reshape reverse roll round rsqrt scale scatter scatter_nd_add searchsorted
    shard_index sigmoid sign sin sinh split sqrt square squeeze stack standard_gamma stanh strided_slice subtract
    sum nansum tan tanh tile topk trace transpose tril triu trunc unbind unsqueeze unstack where meshgrid
    elementwise_pow=pow mean_all=mean rint=round shape64=shape split_with_num=split tensor_unfold=unfold
    view_dtype=view view_shape=view""",
    "linalg.": """cholesky cholesky_solve det eig eigh eigvals lu_solve lu_unpack matrix_power multi_dot slogdet
    solve svd svdvals triangular_solve""",
    F: """affine_grid bilinear celu channel_shuffle elu fold gather_tree gelu grid_sample gumbel_softmax hardshrink
    hardsigmoid hardswish hardtanh label_smooth leaky_relu linear log_loss log_softmax logsigmoid maxout one_hot
    pixel_shuffle pixel_unshuffle relu relu6 selu sequence_mask silu softmax softplus softshrink softsign swiglu
    swish thresholded_relu unfold tanh_shrink=tanhshrink""",
    "Tensor.": "fill_diagonal_tensor exponential_ random_ fill=fill_ fill_diagonal=fill_diagonal_",
    "signal.": "frame overlap_add",
    "incubate.": """identity_loss fused_softmax_mask=softmax_mask_fuse
    fused_softmax_mask_upper_triangle=softmax_mask_fuse_upper_triangle""",
    "incubate.nn.functional.": "fused_bias_act fused_rotary_position_embedding",
}
for _home, _names in _SAME_ARGUMENTS.items():
    each_kernel(_names, _home)(call)


def _refuse_if(is_unsupported: Any, what: str) -> None:
    if is_unsupported:
        raise NoTwin(f"{what} is not translated")


def _placed(count: int, names: str) -> None:
    """Kernels that take this many arguments of the public function, and then the device."""
    each_kernel(names)(lambda name, *args: call(name, *args[:count]))


_placed(2, "empty ones zeros empty_like ones_like zeros_like randperm")
_placed(3, "full full_like eye")
_placed(4, "arange linspace randint tril_indices triu_indices")
_placed(5, "logspace uniform")


@each_kernel("argmax argmin")
def _position(name: str, /, *args: Any, **kwargs: Any) -> Spelled:
    if len(args) != 5 or not isinstance(args[3], bool):  # since 3.2, it is the public function itself
        return call(name, *args, **kwargs)
    x, axis, keepdim, flatten, dtype = args
    return call(name, x, None if flatten else axis, keepdim, dtype)


@each_kernel("prod logsumexp frobenius_norm=linalg.vector_norm")
def _of_all(name: str, x: Any, axis: Any = None, keepdim: bool = False, reduce_all: Any = False) -> Spelled:
    return call(name, x, axis=None if reduce_all is True else axis, keepdim=keepdim)


def _asked(*extras: bool) -> list[int]:
    return [i for i, is_asked in enumerate((True, *extras)) if is_asked]


def _cross_entropy(
    x: Any, label: Any, soft: bool, use_softmax: bool, stable: bool, ignored: int, axis: int
) -> Spelled:
    if use_softmax:
        both = call(F + "softmax_with_cross_entropy", x, label, soft, ignored, stable, True, axis)
        return both.keeping(1, 0)
    return call(F + "cross_entropy", x, label, None, ignored, "none", soft, axis, False).keeping(1)


def _batch_norm(x: Any, mean: Any, variance: Any, scale: Any, bias: Any, *rest: Any) -> Spelled:
    is_test, momentum, epsilon, layout, use_global_stats, trainable_statistics = rest
    training = (trainable_statistics or not is_test) and not use_global_stats
    settings = training, momentum, epsilon, layout
    return call(F + "batch_norm", x, mean, variance, scale, bias, *settings).keeping(0)


_RANK = "linalg.matrix_rank"
_FORMS: dict[str, Form] = {
    "full_": lambda output, shape, value, dtype, place: call("full", shape, value, dtype),
    "full_with_tensor": lambda value, shape, dtype: call("full", shape, value, dtype),
    "assign_out_": lambda x, output: call("assign", x, output),
    "gaussian": lambda shape, mean, std, seed, dtype, place: call("randn", shape, dtype),
    "truncated_gaussian_random": lambda shape, mean, std, seed, a, b, dtype, _: call("randn", shape, dtype),
    "gaussian_inplace": lambda x, mean, std, seed: call("randn_like", x),
    "uniform_inplace": lambda x, *settings: call("rand_like", x),
    "logit": lambda x, eps: call("logit", x, eps or None),
    "mish": lambda x, threshold: call(F + "mish", x),
    "trunc_divide": lambda x, y: call("divide", x, y, rounding_mode="trunc"),
    "einsum": lambda operands, equation: call("einsum", equation, *operands).keeping(0),
    "expand_as": lambda x, y, shape=None: call("expand", x, shape) if y is None else call("expand_as", x, y),
    "index_add": lambda x, index, value, axis: call("index_add", x, index, axis, value),
    "take_along_axis": lambda arr, indices, axis: call("take_along_axis", arr, indices, axis, False),
    "put_along_axis": lambda arr, indices, values, axis, reduce, include_self=True: call(
        "put_along_axis", arr, indices, values, axis, reduce, include_self, False
    ),
    "repeat_interleave repeat_interleave_with_tensor_index": lambda x, repeats, axis, output_size=-1: call(
        "repeat_interleave", x, repeats, axis
    ),
    "histogram": lambda x, weight, bins, min, max, density: call(
        "histogram", x, bins, min, max, weight, density
    ),
    "var": lambda x, axis, keepdim, unbiased, correction: call(
        "var", x, axis, None, keepdim, correction=correction
    ),
    "variance": lambda x, axis, keepdim: Spelled("forward:paddle.var", (x, axis, False, keepdim), {}),
    "index_select_strided": lambda x, index, axis: call(
        "Tensor.__getitem__", x, (*[slice(None)] * (axis % len(x.shape)), index)
    ),
    "stft": lambda x, window, n_fft, hop_length, normalized, onesided: call(
        "signal.stft", x, n_fft, hop_length, None, window, False, normalized=normalized, onesided=onesided
    ),
    "fused_gemm_epilogue": lambda *args: call(f"incubate.{F}fused_linear_activation", *args).keeping(0),
    "max_with_index": lambda x, axis, keepdim, flatten: call("compat.max", x, axis, keepdim),
    "min_with_index": lambda x, axis, keepdim, flatten: call("compat.min", x, axis, keepdim),
    "l1_norm": lambda x: call("linalg.vector_norm", x, 1.0),
    "p_norm": lambda x, p, axis, epsilon, keepdim, asvector: call(
        "linalg.vector_norm", x, p, None if asvector else axis, keepdim
    ),
    "qr": lambda x, mode: call("linalg.qr", x, mode).keeping(*[1] if mode == "r" else []),
    "lu": lambda x, pivot: call("linalg.lu", x, pivot, True),
    "matrix_rank": lambda x, tol, default, hermitian: call(_RANK, x, None if default else tol, hermitian),
    "matrix_rank_tol": lambda x, tol, use_default_tol, hermitian: call(_RANK, x, tol, hermitian),
    "matrix_rank_atol_rtol": lambda x, atol, rtol, hermitian: call(_RANK, x, None, hermitian, atol, rtol),
    "unique": lambda x, index, inverse, counts, axis, dtype, is_sorted=True: call(
        "unique", x, index, inverse, counts, *axis or [None], dtype
    ).keeping(*_asked(index, inverse, counts)),
    "unique_consecutive": lambda x, inverse, counts, axis, dtype: call(
        "unique_consecutive", x, inverse, counts, *axis or [None], dtype
    ).keeping(*_asked(inverse, counts)),
    "eigvalsh": lambda x, uplo, is_test: call("linalg.eigvalsh", x, uplo).keeping(0),
    "assign_value_": lambda output, shape, dtype, values, place: call(
        "to_tensor", np.reshape(values, shape).tolist(), dtype
    ),
    "nll_loss": lambda *args: call(F + "nll_loss", *args).keeping(0),
    "cross_entropy_with_softmax": _cross_entropy,
    "hsigmoid_loss": lambda x, label, weight, bias, path, code, num_classes, is_sparse, *_: call(
        F + "hsigmoid_loss", x, label, num_classes, weight, bias, path, code, is_sparse
    ).keeping(0),
    "batch_norm": _batch_norm,
    "send_uv": lambda x, y, src, dst, op: call("geometric.send_uv", x, y, src, dst, op.lower()),
    "send_ue_recv": lambda x, y, src, dst, message_op, reduce_op, out_size: call(
        "geometric.send_ue_recv", x, y, src, dst, message_op.lower(), reduce_op.lower(), *listed(out_size)
    ),
    "pad": lambda x, paddings, value: call(F + "pad", x, paddings, "constant", value),
    "pad3d": lambda x, paddings, mode, value, layout: call(F + "pad", x, paddings, mode, value, layout),
    "prelu": lambda x, alpha, data_format, mode: call(F + "prelu", x, alpha, data_format),
    "temporal_shift": lambda x, seg_num, shift_ratio, data_format: call(
        F + "temporal_shift", x, seg_num, shift_ratio, data_format=data_format
    ),
    "embedding": lambda x, weight, padding_idx, sparse=False: call(
        F + "embedding", x, weight, None if padding_idx == -1 else padding_idx, sparse=sparse
    ),
    "embedding_with_scaled_gradient": lambda x, weight, padding_idx: call(
        F + "embedding", x, weight, None if padding_idx == -1 else padding_idx, scale_grad_by_freq=True
    ),
    "linear_v2": lambda x, weight, bias, transpose_weight=False: call(
        ("compat." if transpose_weight else "") + F + "linear", x, weight, bias
    ),
    "layer_norm": lambda x, scale, bias, epsilon, begin_norm_axis: call(
        F + "layer_norm", x, list(x.shape[begin_norm_axis:]), scale, bias, epsilon
    ),
    "rms_norm": lambda x, scale, shape, epsilon: call(F + "rms_norm", x, shape, scale, epsilon),
    "fused_rms_norm_ext": lambda x, scale, epsilon: call(F + "rms_norm", x, [x.shape[-1]], scale, epsilon),
    "group_norm": lambda x, scale, bias, epsilon, groups, data_format: call(
        F + "group_norm", x, groups, epsilon, scale, bias, data_format
    ),
    "instance_norm": lambda x, scale, bias, epsilon: call(
        F + "instance_norm", x, None, None, scale, bias, eps=epsilon
    ),
    "dropout": lambda x, seed_tensor, p, is_test, mode, seed, fix_seed: call(
        F + "dropout", x, p, training=not is_test, mode=mode
    ),
    "rrelu": lambda x, lower, upper, is_test: call(F + "rrelu", x, lower, upper, not is_test),
    "bce_loss": lambda input, label: call(F + "binary_cross_entropy", input, label, reduction="none"),
    "huber_loss": lambda input, label, delta: call(F + "smooth_l1_loss", input, label, "none", delta),
    "kldiv_loss": lambda x, label, reduction, log_target: call(F + "kl_div", x, label, reduction, log_target),
    "segment_pool": lambda x, segment_ids, kind: call(f"geometric.segment_{kind.lower()}", x, segment_ids),
    "send_u_recv": lambda x, src, dst, reduce_op, out_size: call(
        "geometric.send_u_recv", x, src, dst, reduce_op.lower(), *listed(out_size)
    ),
}
for _names, _form in _FORMS.items():
    kernel(_names)(_form)


@each_kernel("cumsum cumprod logcumsumexp")
def _scan(name: str, x: Any, axis: Any, *flags: bool) -> Spelled:
    *flatten, exclusive, reverse = flags
    _refuse_if(exclusive or reverse, "an exclusive or reversed scan")
    return call(name, x, None if any(flatten) else axis)


@each_kernel("median nanmedian")
def _median(name: str, x: Any, axis: Any, keepdim: bool, mode: str) -> Spelled:
    return call(name, x, listed(axis) if axis not in (None, []) else None, keepdim, mode).keeping(0)


@each_kernel("fractional_max_pool2d fractional_max_pool3d", F)
def _fractional(name: str, x: Any, size: Any, window: Any, random_u: float, return_mask: bool) -> Spelled:
    settings = window if any(window) else None, random_u or None, return_mask
    return call(name, x, size, *settings).keeping(*_asked(return_mask))


@kernel("std")
def _std(x: Any, axis: Any, keepdim: bool, unbiased: bool, correction: float) -> Spelled:
    _refuse_if(correction != unbiased, "a correction other than the one that `unbiased` stands for")
    return call("std", x, axis, unbiased, keepdim)


@kernel("flash_attn")
def _flash(q: Any, k: Any, v: Any, seed: Any, mask: Any, dropout: float, causal: bool, *rest: Any) -> Spelled:
    _, is_test, _ = rest
    _refuse_if(causal and q.shape[1] != k.shape[1], "a causal mask for unequal lengths")
    return call(F + "scaled_dot_product_attention", q, k, v, mask, dropout, causal, not is_test).keeping(0)


@kernel("sigmoid_cross_entropy_with_logits")
def _with_logits(x: Any, label: Any, pos_weight: Any, normalize: bool, ignore_index: int) -> Spelled:
    _refuse_if(normalize or ignore_index in (0, 1), "normalize, or an ignore_index that a label can have,")
    _refuse_if(pos_weight, "the kernel's pos_weight, which is not the public function's,")
    return call(F + "binary_cross_entropy_with_logits", x, label, None, "none")


@kernel("set_value_with_tensor")
def _set_value(x: Any, value: Any, starts: Any, ends: Any, steps: Any, axes: Any, *rest: Any) -> Spelled:
    _refuse_if(any(rest), "a key with ints or None")
    return call("slice_scatter", x, value, axes, starts, ends, steps)


@kernel("slice")
def _slice(x: Any, axes: Any, starts: Any, ends: Any, infer_flags: Any, decrease_axis: Any) -> Spelled:
    if not decrease_axis:
        return call("slice", x, axes, starts, ends)
    key: list[Any] = [slice(None)] * len(x.shape)
    for axis, start, end in zip(axes, starts, ends, strict=True):
        key[axis] = start if axis in decrease_axis else slice(start, end)
    return call("Tensor.__getitem__", x, tuple(key))


# Fourier transforms


@kernel("fft_c2c fft_r2c")
def _transform(x: Any, axes: Any, norm: str, forward: bool, onesided: bool = False) -> Spelled:
    kind = ("rfftn" if forward else "ihfftn") if onesided else ("fftn" if forward else "ifftn")
    return call(f"fft.{kind}", x, None, axes, norm)


@kernel("fft_c2r")
def _to_real(x: Any, axes: Any, norm: str, forward: bool, last_size: int) -> Spelled:
    sizes = [*(x.shape[axis] for axis in axes[:-1]), last_size] if last_size else None
    return call("fft.hfftn" if forward else "fft.irfftn", x, sizes, axes, norm)


# Windows


def _padding(paddings: Any, algorithm: str) -> Any:
    return paddings if algorithm == "EXPLICIT" else algorithm


@kernel("conv2d")
def _conv2d(x: Any, weight: Any, strides: Any, paddings: Any, algorithm: str, *rest: Any) -> Spelled:
    return call(f"{F}conv{len(x.shape) - 2}d", x, weight, None, strides, _padding(paddings, algorithm), *rest)


@kernel("conv3d depthwise_conv2d")
def _conv3d(
    x: Any, weight: Any, strides: Any, paddings: Any, algorithm: str, groups: int, dilations: Any, layout: str
) -> Spelled:
    return _conv2d(x, weight, strides, paddings, algorithm, dilations, groups, layout)


@kernel("depthwise_conv2d_bias depthwise_conv3d_bias")
def _with_bias(x: Any, weight: Any, bias: Any, *rest: Any) -> Spelled:
    spelled = _conv3d(x, weight, *rest)
    return spelled._replace(args=(x, weight, bias, *spelled.args[3:]))


@kernel("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def _conv_transpose(x: Any, weight: Any, strides: Any, paddings: Any, *rest: Any) -> Spelled:
    output_padding, output_size, algorithm, groups, dilations, layout = rest
    layout = layout if len(layout) == len(x.shape) else layout.replace("H", "DH")
    return call(
        f"{F}conv{len(x.shape) - 2}d_transpose",
        *(x, weight, None, strides, _padding(paddings, algorithm), output_padding or 0),
        groups=groups, dilation=dilations, output_size=output_size or None, data_format=layout,
    )  # fmt: skip


@kernel("pool2d pool3d lp_pool2d")
def _pool(x: Any, kernel_size: Any, strides: Any, paddings: Any, ceil_mode: bool, *rest: Any) -> Spelled:
    exclusive, layout, kind, is_global, is_adaptive, algorithm, *norm_type = rest
    name = f"{kind}_pool{len(x.shape) - 2}d"
    if is_global or is_adaptive:
        options = {} if layout[1] == "C" else {"data_format": layout}
        return call(f"{F}adaptive_{name}", x, 1 if is_global else kernel_size, **options)
    options = {"ceil_mode": ceil_mode, "data_format": layout}
    options |= {"exclusive": exclusive} if kind == "avg" else {}
    return call(F + name, x, *norm_type, kernel_size, strides, _padding(paddings, algorithm), **options)


@kernel("max_pool2d_with_index max_pool3d_with_index")
def _pool_with_index(
    x: Any, kernel_size: Any, strides: Any, paddings: Any, is_global: bool, is_adaptive: bool, ceil_mode: bool
) -> Spelled:
    name = f"max_pool{len(x.shape) - 2}d"
    if is_global or is_adaptive:
        return call(f"{F}adaptive_{name}", x, 1 if is_global else kernel_size, True)
    return call(F + name, x, kernel_size, strides, paddings, True, ceil_mode)


@kernel("unpool unpool3d")
def _unpool(
    x: Any, indices: Any, kernel_size: Any, strides: Any, paddings: Any, size: Any, layout: str
) -> Spelled:
    return call(f"{F}max_unpool{len(x.shape) - 2}d", x, indices, kernel_size, strides, paddings, layout, size)


@kernel("linear_interp bilinear_interp trilinear_interp bicubic_interp nearest_interp")
def _interp(x: Any, out_size: Any, size_tensor: Any, scale_tensor: Any, layout: str, *rest: Any) -> Spelled:
    *sizes, scale, mode, align_corners, align_mode = rest
    scale = scale_tensor or scale or None
    size = size_tensor or out_size or (None if scale else sizes[2 - len(x.shape) :])
    inner = "DHW"[2 - len(x.shape) :]
    layout = f"NC{inner}" if layout[1] == "C" else f"N{inner}C"
    return call(F + "interpolate", x, size, None if size else scale, mode, align_corners, align_mode, layout)


kernel("interp_antialias")(lambda *args: _interp(*args)._replace(kwargs={"antialias": True}))


@kernel("_run_custom_op")
def _custom(name: str, *arguments: Any) -> Spelled:
    """Only a user can give it a twin."""
    _refuse_if(not name.isidentifier(), "a name that is no identifier")
    return call(f"_C_ops._run_custom_op.{name}", *arguments)

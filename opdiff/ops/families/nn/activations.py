"""The activations and dropouts of `paddle.nn.functional`."""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_dtype, as_ints, as_number
from opdiff.ops.facts import Formula
from opdiff.ops.families.common import rows
from opdiff.ops.families.common.operands import is_plain_float
from opdiff.ops.families.common.rows import FLOAT32, defined_as, entry, functional, plain, tensors, unary
from opdiff.ops.families.nn._layouts import LAYOUTS, in_layout
from opdiff.ops.inputs import Within, spanning
from opdiff.ops.late import F, Ints, Tensor, mp, torch

_Wide = spanning(8)  # reaches past the kinks at 3 and 6
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + mp.exp(-x))


def _softplus(x: Any) -> Any:
    return mp.log1p(mp.exp(x))


def _elu(x: Any, alpha: float) -> Any:
    return x if x > 0 else alpha * mp.expm1(x)


def _leaky(x: Any, slope: Any) -> Any:
    return x if x >= 0 else slope * x


def _clamped(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


# Without parameters

unary("nn.functional.relu", lambda x: max(x, 0))
unary("nn.functional.relu6", lambda x: _clamped(x, 0, 6), x=_Wide)
unary("nn.functional.hardswish", lambda x: x * _clamped(x + 3, 0, 6) / 6, x=_Wide)
unary("nn.functional.sigmoid sigmoid", _sigmoid, "sigmoid")
unary("nn.functional.logsigmoid nn.functional.log_sigmoid", lambda x: -_softplus(-x))
unary("nn.functional.swish", lambda x: x * _sigmoid(x), "nn.functional.silu")
unary("nn.functional.mish", lambda x: x * mp.tanh(_softplus(x)))
unary("nn.functional.softsign", lambda x: x / (1 + abs(x)))
unary("nn.functional.tanhshrink", lambda x: x - mp.tanh(x))

# With parameters


def _activation(name: str, exact: Formula, function: str = "", **data: Any) -> None:
    plain(f"nn.functional.{name}", exact, f"nn.functional.{function or name}", exact=exact, **data)


_activation("elu", lambda x, alpha=1.0: _elu(x, alpha), like=lambda x, a: np.where(x > 0, x, a * np.expm1(x)))
_activation("celu", lambda x, alpha=1.0: x if x > 0 else alpha * mp.expm1(x / alpha))
_activation("leaky_relu", lambda x, negative_slope=0.01: _leaky(x, negative_slope))
_activation("hardtanh", lambda x, min=-1.0, max=1.0: _clamped(x, min, max))
_activation("hardshrink", lambda x, threshold=0.5: x if abs(x) > threshold else 0)
_activation("softshrink", lambda x, threshold=0.5: x - _clamped(x, -threshold, threshold))
_activation(
    "thresholded_relu", lambda x, threshold=1.0, value=0.0: x if x > threshold else value, "threshold"
)


@functional(exact=lambda x: x * _sigmoid(x), definition=lambda x: x / (1 + np.exp(-x)))
def silu(x: Tensor, inplace: bool = False) -> Tensor:
    if inplace:
        raise NoTwin("inplace=True overwrites an input that needs a gradient; leave it out")
    return F.silu(x)


def _uses_tanh(approximate: bool | str) -> bool:
    return approximate not in (False, "none")


def _gelu(x: Any, approximate: bool | str) -> Any:
    if _uses_tanh(approximate):
        return x * _sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))
    return x * mp.ncdf(x)


@functional(exact=_gelu)
def gelu(x: Tensor, approximate: bool | str = False) -> Tensor:
    return F.gelu(x, approximate="tanh" if _uses_tanh(approximate) else "none")


@functional(exact=lambda x, beta, threshold: x if beta * x > threshold else _softplus(beta * x) / beta)
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return F.softplus(x, beta, threshold)


@functional(exact=lambda x, scale, alpha: scale * _elu(x, alpha))
def selu(x: Tensor, scale: float = _SELU_SCALE, alpha: float = _SELU_ALPHA) -> Tensor:
    return F.selu(x) if (scale, alpha) == (_SELU_SCALE, _SELU_ALPHA) else scale * F.elu(x, alpha)


@functional(example=f"{FLOAT32}, training=False")
@defined_as(exact=lambda x, lower, upper: _leaky(x, (lower + upper) / 2))
@defined_as(random=lambda lower, upper, training: training and lower != upper)
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True) -> Tensor:
    return F.rrelu(x, lower, upper, training)


def _prelu(x: Array, weight: Array, data_format: str) -> Array:
    if weight.size == 1:
        return np.where(x > 0, x, weight.item() * x)
    slopes = weight.reshape(-1, *[1] * (x.ndim - 2 if data_format[1] == "C" else 0))
    return np.where(x > 0, x, slopes * x)


@functional(definition=_prelu, example=f'{FLOAT32}, Tensor([4],"float32")')
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW") -> Tensor:
    if weight.numel() == 1:
        return F.prelu(x, weight)
    return in_layout(data_format, F.prelu, x, weight)


@functional(exact=lambda x, slope, offset: _clamped(slope * x + offset, 0, 1), x=_Wide)
def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5) -> Tensor:
    return F.hardtanh(slope * x + offset, 0, 1)  # torch's own has a fixed slope, and 1/6 is not 0.1666667


# Along an axis


def np_log_softmax(x: Array, axis: int) -> Array:
    """Accurate also where one class dominates, since the largest term never enters the sum."""
    lanes = np.atleast_1d(x)
    shifted = lanes - lanes.max(axis, keepdims=True)
    others = np.exp(shifted)
    np.put_along_axis(others, lanes.argmax(axis, keepdims=True), 0, axis)
    return (shifted - np.log1p(others.sum(axis, keepdims=True))).reshape(x.shape)


@functional(definition=lambda x, axis: np.exp(np_log_softmax(x, axis)))
def softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    return torch.softmax(x, axis, dtype=as_dtype(dtype))


@entry("softmax special.softmax", example=f"{FLOAT32}, -1")
@defined_as(lambda input, dim: None if dim is None else np.exp(np_log_softmax(input, dim)))
def softmax_as_in_torch(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    return F.softmax(input, dim, dtype=as_dtype(dtype))


@functional(definition=np_log_softmax)
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    return torch.log_softmax(x, axis, dtype=as_dtype(dtype))


@functional(random=True)
def gumbel_softmax(x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Tensor:
    return F.gumbel_softmax(x, temperature, hard, dim=axis)


@rows.definition_of("nn.functional.glu")
def _glu(x: Array, axis: int = -1) -> Array:
    values, gates = np.split(x, 2, axis)
    return values / (1 + np.exp(-gates))


def _maxout(x: Array, groups: int, axis: int) -> Array:
    channels = np.moveaxis(x, axis, -1)
    return np.moveaxis(channels.reshape(*channels.shape[:-1], -1, groups).max(-1), -1, axis)


@functional(definition=_maxout, example='Tensor([1, 4, 2, 3],"float32"), 2')
def maxout(x: Tensor, groups: int, axis: int = 1) -> Tensor:
    axis = axis + x.ndim if axis < 0 else axis
    return x.unflatten(axis, (-1, groups)).max(axis + 1).values


# Dropout. Values are compared outside training, and at the rates 0 and 1.


_Rate = Within(0.1, 0.9)


def _drops(p: Any, training: bool) -> bool:
    return bool(training and np.any((p > 0) & (p < 1)))


def _inferred(x: Array, p: Any, training: bool, mode: str) -> Array | None:
    scales = {"upscale_in_train": 1, "downscale_in_infer": 1 - np.asarray(p).item()}
    return None if training else x * scales[mode]


def _is_documented(x: Array, p: Any, axis: Any, inplace: bool, mode: str) -> bool:
    is_plain = is_plain_float(x) and isinstance(p, float) and axis is None and not inplace
    return is_plain and mode == "downscale_in_infer"


@functional(p=_Rate, random=_drops, documented=_is_documented, example=f"{FLOAT32}, 0.25, training=False")
@defined_as(_inferred)
def dropout(
    x: Tensor,
    p: Any = 0.5,
    axis: Ints = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Tensor:
    if isinstance(inplace, str):
        raise NoTwin("the fifth argument is mode in some releases and inplace in others; write mode=...")
    p = as_number(p)
    if axis is None or not training:
        out = F.dropout(x, p, training, inplace)
    else:  # one draw serves all elements that share their position on these axes
        out = x * F.dropout(x.new_ones([n if a in as_ints(axis) else 1 for a, n in enumerate(x.shape)]), p)
    return out if mode == "upscale_in_train" else out * (1 - p)


@functional(random=_drops, example='Tensor([2, 3, 4],"float32")')
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return F.dropout1d(input, p, training, inplace)


@rows.for_each(2, 3)
def _of_channels(rank: int) -> None:
    @functional(name := f"dropout{rank}d", p=_Rate, random=_drops, example=tensors([2, 3, *[2] * rank]))
    def drop(x: Tensor, p: Any = 0.5, training: bool = True, data_format: str = LAYOUTS[rank]) -> Tensor:
        return in_layout(data_format, getattr(F, name), x, as_number(p), training)


plain("nn.functional.alpha_dropout", lambda x, p=0.5, training=True: ..., random=_drops)
plain("nn.functional.feature_alpha_dropout", lambda x, p=0.5, training=True: ..., random=_drops)

"""Random operators. Their generators differ, so values are compared only where the arguments fix them."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.errors import NoTwin
from opdiff.ops.convert import as_dtype, as_ints, as_number
from opdiff.ops.families._positions import Ints, extent, small_size
from opdiff.ops.families.creation import from_shape, from_tensor, result_type
from opdiff.ops.inputs import Index, Within
from opdiff.ops.late import F, Tensor, torch
from opdiff.ops.table import twin

_X = 'Tensor([2, 3],"float32")'
_probability = Within(0.1, 0.9)
_positive = Within(0.5, 4)

from_shape("rand", random=True)
from_shape("randn", "standard_normal", random=True)
from_tensor("randn_like", random=True)


@twin("paddle.rand_like", random=True, example=_X)
def rand_like(input: Tensor, *, dtype: Any = None, **placement: Any) -> Tensor:
    return torch.rand_like(input, dtype=result_type(dtype, placement, input.dtype))


@twin(
    "paddle.uniform",
    shape=small_size,
    min=Within(-2, -1),
    max=Within(1, 2),
    random=True,
    example="list[2,3,]",
)
def uniform(
    shape: Ints, dtype: Any = None, min: Any = 0, max: Any = 1.0, seed: int = 0, **placement: Any
) -> Tensor:
    return torch.empty(as_ints(shape), dtype=result_type(dtype, placement)).uniform_(
        as_number(min), as_number(max)
    )


def _limits(low: int, high: int | None) -> tuple[int, int]:
    return (0, low) if high is None else (low, high)


@twin("paddle.randint", shape=small_size, random=True, example="0, 9, list[2,3,]")
def randint(low: int = 0, high: int | None = None, shape: Ints = (1,), dtype: Any = None) -> Tensor:
    return torch.randint(*_limits(low, high), as_ints(shape), dtype=as_dtype(dtype))


@twin("paddle.randint_like", random=True, example=f"{_X}, 0, 9")
def randint_like(x: Tensor, low: int = 0, high: int | None = None, dtype: Any = None) -> Tensor:
    return torch.randint_like(x, *_limits(low, high), dtype=as_dtype(dtype))


@twin("paddle.randperm", random=True, example="5")
def randperm(n: int, dtype: Any = "int64", **placement: Any) -> Tensor:
    return torch.randperm(n, dtype=result_type(dtype, placement, torch.int64))


@twin("paddle.normal", std=_positive, shape=small_size, random=True, example="0.0, 2.0, list[2,3,]")
def normal(mean: Any = 0.0, std: Any = 1.0, shape: Ints = None) -> Tensor:
    """Composed, since torch.normal takes no complex mean."""
    if torch.is_tensor(mean):
        return mean + torch.randn_like(mean) * (
            std.reshape(mean.shape).to(mean.dtype) if torch.is_tensor(std) else std
        )
    if torch.is_tensor(std):
        return mean + torch.randn_like(std) * std
    if shape is None:
        raise NoTwin("without a tensor for mean or std, there must be a shape")
    return mean + torch.randn(as_ints(shape)) * std


@twin("paddle.log_normal", std=_positive, shape=small_size, random=True, example="0.0, 0.5, list[2,3,]")
def log_normal(mean: Any = 1.0, std: Any = 2.0, shape: Ints = None) -> Tensor:
    return normal(mean, std, shape).exp()


@twin(
    "paddle.bernoulli", x=_probability, random=lambda x, p: not np.isin(x if p is None else p, (0, 1)).all()
)
def bernoulli(x: Tensor, p: float | None = None) -> Tensor:
    return torch.bernoulli(x) if p is None else torch.bernoulli(x, p)


@twin(
    "paddle.binomial",
    count=Within(1, 9),
    prob=_probability,
    random=True,
    example=f'Tensor([2, 3],"int64"), {_X}',
)
def binomial(count: Tensor, prob: Tensor) -> Tensor:
    return torch.binomial(*torch.broadcast_tensors(count.to(prob.dtype), prob)).long()


@twin("paddle.poisson", x=_positive, random=True)
def poisson(x: Tensor) -> Tensor:
    return torch.poisson(x)


@twin("paddle.standard_gamma", x=_positive, random=True)
def standard_gamma(x: Tensor) -> Tensor:
    return torch._standard_gamma(x)


@twin("paddle.multinomial", x=_positive, num_samples=Within(1, lambda x: extent(x, -1)), random=True)
def multinomial(x: Tensor, num_samples: Ints = 1, replacement: bool = False) -> Tensor:
    return torch.multinomial(x, int(num_samples), replacement)


@twin(
    "paddle.nn.functional.class_center_sample",
    label=Index(lambda num_classes: num_classes),
    random=lambda label, num_samples: len(np.unique(label)) < num_samples,
    example='Tensor([6],"int64"), 10, 8',
)
def class_center_sample(
    label: Tensor, num_classes: int, num_samples: int, group: Any = None
) -> tuple[Tensor, Tensor]:
    if num_samples > num_classes:
        raise NoTwin("more samples than classes")
    present, remapped = torch.unique(label, return_inverse=True)
    classes = torch.randperm(num_classes, dtype=label.dtype)
    others = classes[~torch.isin(classes, present)][: max(num_samples - len(present), 0)]
    return remapped.to(label.dtype), torch.cat([present, others])


# Filling in place


@twin("paddle.Tensor.uniform_", random=True)
def uniform_(x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0) -> Tensor:
    return x.uniform_(min, max)


@twin("paddle.normal_", "paddle.Tensor.normal_", random=True)
def normal_(x: Tensor, mean: Any = 0.0, std: float = 1.0) -> Tensor:
    return x.normal_(0, std).add_(mean)


@twin("paddle.log_normal_", "paddle.Tensor.log_normal_", random=True)
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return x.log_normal_(mean, std)


@twin("paddle.bernoulli_", "paddle.Tensor.bernoulli_", p=_probability, random=True)
def bernoulli_(x: Tensor, p: Any = 0.5) -> Tensor:
    return x.bernoulli_(p)


@twin("paddle.cauchy_", random=True)
def cauchy_(x: Tensor, loc: float = 0, scale: float = 1) -> Tensor:
    return x.cauchy_(loc, scale)


@twin("paddle.geometric_", probs=_probability, random=True, example=f"{_X}, 0.3")
def geometric_(x: Tensor, probs: Any) -> Tensor:
    if torch.is_tensor(probs):
        raise NoTwin("torch takes one probability, not a tensor of them")
    return x.geometric_(probs)


@twin("paddle.Tensor.random_", random=True, example=f"{_X}, 0, 9")
def random_(x: Tensor, from_: int = 0, to: int | None = None) -> Tensor:
    return x.random_(from_, to)


@twin("paddle.Tensor.exponential_", random=True)
def exponential_(x: Tensor, lam: float = 1.0) -> Tensor:
    return x.exponential_(lam)


# Dropout


def _drops(p: Any, training: bool) -> bool:
    return bool(training and np.any((p > 0) & (p < 1)))


@twin("paddle.nn.functional.dropout", p=_probability, random=_drops, example=f"{_X}, 0.25, training=False")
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


@twin("paddle.nn.functional.dropout1d", random=_drops, example='Tensor([2, 3, 4],"float32")')
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return F.dropout1d(input, p, training, inplace)


@twin(
    "paddle.nn.functional.dropout2d", p=_probability, random=_drops, example='Tensor([2, 3, 2, 2],"float32")'
)
def dropout2d(x: Tensor, p: Any = 0.5, training: bool = True, data_format: str = "NCHW") -> Tensor:
    channels = data_format.find("C")
    return F.dropout2d(x.movedim(channels, 1), as_number(p), training).movedim(1, channels)


@twin(
    "paddle.nn.functional.dropout3d",
    p=_probability,
    random=_drops,
    example='Tensor([2, 3, 2, 2, 2],"float32")',
)
def dropout3d(x: Tensor, p: Any = 0.5, training: bool = True, data_format: str = "NCDHW") -> Tensor:
    channels = data_format.find("C")
    return F.dropout3d(x.movedim(channels, 1), as_number(p), training).movedim(1, channels)


@twin("paddle.nn.functional.alpha_dropout", random=_drops)
def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    return F.alpha_dropout(x, p, training)


@twin("paddle.nn.functional.feature_alpha_dropout", random=_drops)
def feature_alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    return F.feature_alpha_dropout(x, p, training)

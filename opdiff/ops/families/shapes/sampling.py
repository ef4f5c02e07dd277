"""Random operators. Their generators differ, so values are compared only where the arguments fix them."""

from functools import partial
from typing import Any

import numpy as np

from opdiff.errors import NoTwin
from opdiff.ops.convert import as_dtype, as_ints, as_number
from opdiff.ops.families.common.positions import extent, small_size
from opdiff.ops.families.common.rows import defined_as, entry
from opdiff.ops.families.shapes.creation import from_shape, from_tensor, result_type
from opdiff.ops.inputs import Within
from opdiff.ops.late import Ints, Tensor, torch

_X = 'Tensor([2, 3],"float32")'
_probability = Within(0.1, 0.9)
_positive = Within(0.5, 4)
_random = partial(entry, random=True)
_normal = partial(_random, distribution=lambda rng, size, mean, std: rng.normal(mean, std, size))
_log_normal = partial(_random, distribution=lambda rng, size, mean, std: rng.lognormal(mean, std, size))
# With a seed of its own, a call gives the same values each time.
_seedable = partial(_random, same_distribution=lambda seed: not seed)


from_shape("rand", random=True)
from_shape("randn standard_normal", random=True)
from_tensor("randn_like", random=True)


@_random(example=_X)
def rand_like(input: Tensor, *, dtype: Any = None, **placement: Any) -> Tensor:
    return torch.rand_like(input, dtype=result_type(dtype, placement, input.dtype))


@_seedable(shape=small_size, min=Within(-2, -1), max=Within(1, 2), example="list[2,3,]")
def uniform(
    shape: Ints, dtype: Any = None, min: Any = 0, max: Any = 1.0, seed: int = 0, **placement: Any
) -> Tensor:
    x = torch.empty(as_ints(shape), dtype=result_type(dtype, placement))
    return x.uniform_(as_number(min), as_number(max))


def _limits(low: int, high: int | None) -> tuple[int, int]:
    return (0, low) if high is None else (low, high)


@_random(shape=small_size, example="0, 9, list[2,3,]")
def randint(low: int = 0, high: int | None = None, shape: Ints = (1,), dtype: Any = None) -> Tensor:
    return torch.randint(*_limits(low, high), as_ints(shape), dtype=as_dtype(dtype))


@_random(example=f"{_X}, 0, 9")
def randint_like(x: Tensor, low: int = 0, high: int | None = None, dtype: Any = None) -> Tensor:
    return torch.randint_like(x, *_limits(low, high), dtype=as_dtype(dtype))


@_random(example="5")
def randperm(n: int, dtype: Any = "int64", **placement: Any) -> Tensor:
    return torch.randperm(n, dtype=result_type(dtype, placement, torch.int64))


@_normal(std=_positive, shape=small_size, example="0.0, 2.0, list[2,3,]")
def normal(mean: Any = 0.0, std: Any = 1.0, shape: Ints = None) -> Tensor:
    """Composed, since torch.normal takes no complex mean."""
    if torch.is_tensor(mean):
        std = std.reshape(mean.shape).to(mean.dtype) if torch.is_tensor(std) else std
        return mean + torch.randn_like(mean) * std
    if torch.is_tensor(std):
        return mean + torch.randn_like(std, dtype=torch.result_type(std, mean)) * std
    if shape is None:
        raise NoTwin("without a tensor for mean or std, there must be a shape")
    return mean + torch.randn(as_ints(shape), dtype=torch.result_type(mean, 1.0)) * std


@_log_normal(std=_positive, shape=small_size, example="0.0, 0.5, list[2,3,]")
def log_normal(mean: Any = 1.0, std: Any = 2.0, shape: Ints = None) -> Tensor:
    return normal(mean, std, shape).exp()


@entry(x=_probability, random=lambda x, p: not np.isin(x if p is None else p, (0, 1)).all())
def bernoulli(x: Tensor, p: float | None = None) -> Tensor:
    return torch.bernoulli(x) if p is None else torch.bernoulli(x, p)


@_random(count=Within(1, 9), prob=_probability, example=f'Tensor([2, 3],"int64"), {_X}')
@defined_as(distribution=lambda rng, size, count, prob: rng.binomial(count, prob, size))
def binomial(count: Tensor, prob: Tensor) -> Tensor:
    return torch.binomial(*torch.broadcast_tensors(count.to(prob.dtype), prob)).long()


@_random(x=_positive, distribution=lambda rng, size, x: rng.poisson(x, size))
def poisson(x: Tensor) -> Tensor:
    return torch.poisson(x)


@_random(x=_positive, distribution=lambda rng, size, x: rng.gamma(x, 1, size))
def standard_gamma(x: Tensor) -> Tensor:
    return torch._standard_gamma(x)


@_random(x=_positive, num_samples=Within(1, lambda x: extent(x, -1)))
def multinomial(x: Tensor, num_samples: Ints = 1, replacement: bool = False) -> Tensor:
    return torch.multinomial(x, int(num_samples), replacement)


# Filling in place


@_seedable("Tensor.uniform_")
def uniform_(x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0) -> Tensor:
    return x.uniform_(min, max)


@_normal("normal_ Tensor.normal_")
def normal_(x: Tensor, mean: Any = 0.0, std: float = 1.0) -> Tensor:
    return x.normal_(0, std).add_(mean)


@_log_normal("log_normal_ Tensor.log_normal_")
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return x.log_normal_(mean, std)


@_random("bernoulli_ Tensor.bernoulli_", p=_probability)
@defined_as(distribution=lambda rng, size, p: rng.binomial(1, p, size))
def bernoulli_(x: Tensor, p: Any = 0.5) -> Tensor:
    return x.bernoulli_(p)


@_random(distribution=lambda rng, size, loc, scale: loc + scale * rng.standard_cauchy(size))
def cauchy_(x: Tensor, loc: float = 0, scale: float = 1) -> Tensor:
    return x.cauchy_(loc, scale)


@_random(probs=_probability, example=f"{_X}, 0.3")
@defined_as(distribution=lambda rng, size, probs: rng.geometric(probs, size))
def geometric_(x: Tensor, probs: Any) -> Tensor:
    if torch.is_tensor(probs):
        raise NoTwin("torch takes one probability, not a tensor of them")
    return x.geometric_(probs)


@_random("Tensor.random_", example=f"{_X}, 0, 9")
def random_(x: Tensor, from_: int = 0, to: int | None = None, *, generator: None = None) -> Tensor:
    return x.random_(from_, to)


@_random("Tensor.exponential_", distribution=lambda rng, size, lam: rng.exponential(1, size) / lam)
def exponential_(x: Tensor, lam: float = 1.0) -> Tensor:
    return x.exponential_(lam)

"""Optimizer steps, and the kernels that training runs around them.

A step returns nothing: `out` is the parameter, and the state that it updates is compared as `after:`.
torch's optimizers keep a count of steps where these keep powers, so each twin composes the documented formula.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.facts import needs
from opdiff.ops.families.common.operands import at_least_float32
from opdiff.ops.families.common.rows import FLOAT32, entry, tensors
from opdiff.ops.families.kernels.forward import kernel
from opdiff.ops.inputs import Draw, Recipe, Within
from opdiff.ops.late import Tensor, torch
from opdiff.ops.spellings import Spelled, call
from opdiff.ops.table import twin

_STEPS = 3  # already taken
_X, _ONE = tensors([8]), tensors([1])
_OF_EACH_ELEMENT = re.compile(r"grad|master_param|velocity|moment\d?(_max)?|inf_norm|(avg|mean)_\w+|prev")
_Square = Within(0.1, 4)


def _power(beta: str) -> Recipe:
    return lambda draw: np.full(draw.shape, np.mean(draw.args[beta]) ** _STEPS)


def _master(draw: Draw) -> Array:
    """The parameter, with digits that it has lost."""
    param, spec = draw.args["param"], draw.specs["param"]
    if draw.path:  # a merged step has lists
        param, spec = param[draw.path[0] % len(param)], spec[draw.path[0] % len(spec)]
    param = dtypes.widen(param)
    return np.resize(param * (1 + dtypes.eps(spec.dtype) / 8 * draw.rng.random(param.shape)), draw.shape)


_RECIPES: dict[str, Recipe] = {
    **dict.fromkeys("moment2 moment2_max inf_norm avg_squared_grad avg_squared_update".split(), _Square),
    "learning_rate": Within(0.01, 0.1),
    "beta1": Within(0.8, 0.9),
    "beta2": Within(0.95, 0.999),
    "epsilon": Within(1e-8, 1e-6),
    "beta1_pow": _power("beta1"),
    "beta2_pow": _power("beta2"),
    "master_param": _master,
    "skip_update": lambda draw: np.zeros(draw.shape),
}


def _require_sizes(names: Sequence[str], *args: Any, **kwargs: Any) -> None:
    """A kernel walks its state as far as the parameter goes, and reads beyond one that is shorter."""
    tensors = {k: x for k, x in (dict(zip(names, args, strict=False)) | kwargs).items() if hasattr(x, "size")}
    for name in filter(_OF_EACH_ELEMENT.fullmatch, tensors) if "param" in tensors else ():
        if tensors[name].size != tensors["param"].size:
            raise NoTwin(f"{name} must have as many elements as param")


def _step(example: str, **recipes: Recipe) -> Any:
    def register(function: Any) -> Any:
        own: dict[str, Any] = {name: _RECIPES[name] for name in needs(function) if name in _RECIPES} | recipes
        twin(f"paddle._C_ops.{function.__name__}", forward_only=True, example=example, **own)(function)
        kernel(function.__name__)(functools.partial(_require_sizes, needs(function)))
        return function

    return register


def _move(param: Tensor, master: Tensor, multi_precision: bool, by: Tensor, scale: Any = 1) -> None:
    """With `multi_precision`, the float32 copy takes the step and the parameter is rounded from it."""
    weights = master if multi_precision and master is not None else param
    weights.copy_(at_least_float32(weights) * scale - by)
    if weights is not param:
        param.copy_(weights)


def _rate(learning_rate: Tensor, like: Tensor) -> Tensor:
    return learning_rate.reshape(()).to(at_least_float32(like).dtype)


def _average(state: Tensor, new: Tensor, keep: Any) -> Tensor:
    return state.mul_(keep).add_((1 - keep) * new)


@_step(f"{_X}, {_ONE}, {_X}, None, False")
def sgd_(
    param: Tensor, learning_rate: Tensor, grad: Tensor, master_param: Tensor, multi_precision: bool
) -> None:
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) * at_least_float32(grad))


@_step(f'{_X}, {_X}, {_X}, {_ONE}, None, 0.9, True, "l2_decay", 0.1, False, 1.0')
def momentum_(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    learning_rate: Tensor,
    master_param: Tensor,
    mu: float,
    use_nesterov: bool,
    regularization_method: str,
    regularization_coeff: float,
    multi_precision: bool,
    rescale_grad: float,
) -> None:
    grad = at_least_float32(grad) * rescale_grad
    if regularization_method == "l2_decay":
        grad = grad + regularization_coeff * (master_param if multi_precision else param)
    velocity.mul_(mu).add_(grad)
    direction = grad + mu * velocity if use_nesterov else velocity
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) * direction)


_ADAM = f"{_X}, {_X}, {_ONE}, {_X}, {_X}, None, {_ONE}, {_ONE}, None, None, 0.9, 0.999, 1e-08"


@_step(f"{_ADAM}, 1.0, 0.1, True, False, 1000, False, False, False")
def adamw_(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor,
    skip_update: Tensor,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    lr_ratio: float,
    coeff: float,
    with_decay: bool,
    lazy_mode: bool,  # this and the next matter only for sparse gradients
    min_row_size_to_use_multithread: int,
    multi_precision: bool,
    use_global_beta_pow: bool,
    amsgrad: bool,
) -> None:
    if skip_update is not None and skip_update.any():
        return
    grad, rate = at_least_float32(grad), _rate(learning_rate, grad) * lr_ratio
    first, second = _average(moment1, grad, beta1), _average(moment2, grad * grad, beta2)
    if amsgrad:
        second = moment2_max.copy_(torch.maximum(moment2_max, second))
    direction = first / (1 - beta1_pow) / (second.sqrt() / (1 - beta2_pow).sqrt() + epsilon)
    decay = 1 - rate * coeff * with_decay
    _move(param, master_param, multi_precision, rate * direction.reshape_as(param), decay)
    if not use_global_beta_pow:
        beta1_pow.mul_(beta1)
        beta2_pow.mul_(beta2)


@kernel("adam_")
def _adam(*args: Any) -> Spelled:
    _require_sizes(needs(adamw_), *args)
    return call("_C_ops.adamw_", *args[:13], 1.0, 0.0, False, *args[13:])


@_step(f"{_X}, {_X}, {_ONE}, {_X}, {_X}, {_ONE}, None, 0.9, 0.999, 1e-08, False")
def adamax_(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment: Tensor,
    inf_norm: Tensor,
    beta1_pow: Tensor,
    master_param: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    multi_precision: bool,
) -> None:
    _average(moment, grad, beta1)
    inf_norm.copy_(torch.maximum(beta2 * inf_norm + epsilon, grad.abs()))
    rate = _rate(learning_rate, grad) / (1 - beta1_pow)
    _move(param, master_param, multi_precision, rate * moment / inf_norm)


@_step(f"{_X}, {_X}, {_X}, {_ONE}, None, 1e-06, False", moment=_Square)
def adagrad_(
    param: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    master_param: Tensor,
    epsilon: float,
    multi_precision: bool,
) -> None:
    moment.add_((grad := at_least_float32(grad)) * grad)
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) * grad / (moment.sqrt() + epsilon))


@_step(f"{_X}, {_X}, {_X}, {_X}, {_ONE}, None, 0.95, 1e-06, False")
def adadelta_(
    param: Tensor,
    grad: Tensor,
    avg_squared_grad: Tensor,
    avg_squared_update: Tensor,
    learning_rate: Tensor,
    master_param: Tensor,
    rho: float,
    epsilon: float,
    multi_precision: bool,
) -> None:
    _average(avg_squared_grad, (grad := at_least_float32(grad)) * grad, rho)
    update = (avg_squared_update + epsilon).sqrt() / (avg_squared_grad + epsilon).sqrt() * grad
    _average(avg_squared_update, update * update, rho)
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) * update)


@_step(
    f"{_X}, {_X}, {_X}, {_X}, {_ONE}, {_X}, None, 1e-06, 0.95, 0.5, True, False",
    mean_square=Within(1, 4),
    mean_grad=Within(-0.9, 0.9),
)
def rmsprop_(
    param: Tensor,
    mean_square: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    mean_grad: Tensor,
    master_param: Tensor,
    epsilon: float,
    decay: float,
    momentum: float,
    centered: bool,
    multi_precision: bool,
) -> None:
    """Epsilon is under the root, as Paddle documents. torch's RMSprop adds it afterwards."""
    spread = _average(mean_square, (grad := at_least_float32(grad)) * grad, decay)
    if centered:
        spread = spread - _average(mean_grad, grad, decay).square()
    moment.mul_(momentum).add_(_rate(learning_rate, grad) * grad / (spread + epsilon).sqrt())
    _move(param, master_param, multi_precision, moment)


@_step(f"{_X}, {_X}, {_ONE}, {_X}, {_X}, {_ONE}, {_ONE}, None, None, 0.01, 0.9, 0.999, 1e-06, False, False")
def lamb_(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor,
    skip_update: Tensor,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    always_adapt: bool,
    multi_precision: bool,
) -> None:
    if skip_update is not None and skip_update.any():
        return
    grad, weights = at_least_float32(grad), master_param if multi_precision else param
    first, second = _average(moment1, grad, beta1), _average(moment2, grad * grad, beta2)
    direction = first / (1 - beta1_pow) / ((second / (1 - beta2_pow)).sqrt() + epsilon)
    direction = direction + weight_decay * weights
    if (weight_decay > 0 or always_adapt) and weights.any() and direction.any():
        direction = direction * (weights.norm() / direction.norm())
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) * direction)
    beta1_pow.mul_(beta1)
    beta2_pow.mul_(beta2)


@_step(f"{_X}, {_X}, {_ONE}, {_X}, {_X}, {_ONE}, None, False", n=Within(1, 4))
def asgd_(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    d: Tensor,
    y: Tensor,
    n: Tensor,
    master_param: Tensor,
    multi_precision: bool,
) -> None:
    d.sub_(y).add_(grad)
    y.copy_(grad)
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) / n * d)


@_step(
    f"{_X}, {_X}, {_ONE}, {_X}, {_X}, {_X}, {_X}, {_X}, None, 0.9, 0.999, 1e-08, 0.004, False",
    momentum_decay_pow=lambda draw: np.full(draw.shape, 0.96**_STEPS),
    mu_product=Within(0.05, 0.1),
)
def nadam_(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    momentum_decay_pow: Tensor,
    beta2_pow: Tensor,
    mu_product: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    master_param: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    momentum_decay: float,
    multi_precision: bool,
) -> None:
    grad, power = at_least_float32(grad), momentum_decay_pow.mul_(0.96)
    mu, next_mu = (beta1 * (1 - each**momentum_decay / 2) for each in (power, 0.96 * power))
    first, second = _average(moment1, grad, beta1), _average(moment2, grad * grad, beta2)
    first = (1 - mu) * grad / (1 - mu_product.mul_(mu)) + next_mu * first / (1 - mu_product * next_mu)
    direction = first / ((second / (1 - beta2_pow.mul_(beta2))).sqrt() + epsilon)
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) * direction)


@_step(
    f"{_X}, {_X}, {_ONE}, {_X}, {_X}, {_X}, {_X}, {_X}, None, 0.9, 0.999, 1e-08, False",
    rho=lambda draw: _STEPS * draw.args["beta2_pow"] / (1 - draw.args["beta2_pow"]),
)
def radam_(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    rho: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    master_param: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    multi_precision: bool,
) -> None:
    """After t steps, `rho` holds t * beta2**t / (1 - beta2**t)."""
    grad, steps = at_least_float32(grad), rho * (1 - beta2_pow) / beta2_pow + 1
    rho.copy_(steps * beta2_pow.mul_(beta2) / (1 - beta2_pow))
    direction = _average(moment1, grad, beta1) / (1 - beta1_pow.mul_(beta1))
    adaptive = (1 - beta2_pow).sqrt() / (_average(moment2, grad * grad, beta2).sqrt() + epsilon)
    length = (limit := 2 / (1 - beta2) - 1) - 2 * rho
    rectifier = ((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)).sqrt()
    direction = torch.where(length > 5, direction * rectifier * adaptive, direction)
    _move(param, master_param, multi_precision, _rate(learning_rate, grad) * direction)


@_step(
    f"{_X}, {_X}, {_X}, {_X}, None, {tensors([2], [2])}, False",
    learning_rate_range=lambda draw: np.resize([0.02, 0.09], draw.shape),
    etas=lambda draw: np.resize([0.5, 1.2], draw.shape),
)
def rprop_(
    param: Tensor,
    grad: Tensor,
    prev: Tensor,
    learning_rate: Tensor,
    master_param: Tensor,
    learning_rate_range: Tensor,
    etas: Tensor,
    multi_precision: bool,
) -> None:
    trend = grad * prev
    factor = torch.where(trend > 0, etas[1], torch.where(trend < 0, etas[0], 1))
    learning_rate.mul_(factor).clamp_(*learning_rate_range)
    prev.copy_(torch.where(trend < 0, 0, grad))
    _move(param, master_param, multi_precision, prev.sign() * learning_rate)


# Merged steps take a list for each tensor


def _each(count: int, *lists: Any) -> Any:
    """The arguments for each parameter. One value may serve them all, and an empty list means None."""
    return ([each[i % len(each)] if each else None for each in lists] for i in range(count))


_XS, _ONES = f"[{tensors([8], [3])}]", f"[{tensors([1], [1])}]"


@_step(
    f"{_XS}, {_XS}, {_ONES}, {_XS}, {_XS}, None, {_ONES}, {_ONES}, None, 0.9, 0.999, 1e-08, False, False, False"
)
def merged_adam_(
    param: Any, grad: Any, learning_rate: Any, moment1: Any, moment2: Any, moment2_max: Any, beta1_pow: Any,
    beta2_pow: Any, master_param: Any, beta1: Any, beta2: Any, epsilon: Any, multi_precision: bool,
    use_global_beta_pow: bool, amsgrad: bool,
) -> None:  # fmt: skip
    state = moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param
    settings = beta1, beta2, epsilon, 1.0, 0.0, False, False, 0, multi_precision, use_global_beta_pow, amsgrad
    for own in _each(len(param), param, grad, learning_rate, *state):
        adamw_(*[*own, None, *settings])


@_step(f'{_XS}, {_XS}, {_XS}, {_ONES}, None, 0.9, True, ["l2_decay", ""], [0.1, 0.0], False, 1.0')
def merged_momentum_(
    param: Any, grad: Any, velocity: Any, learning_rate: Any, master_param: Any, mu: float, use_nesterov: bool,
    regularization_method: Any, regularization_coeff: Any, multi_precision: bool, rescale_grad: float,
) -> None:  # fmt: skip
    lists = param, grad, velocity, learning_rate, master_param, regularization_method, regularization_coeff
    for *own, method, coeff in _each(len(param), *lists):
        momentum_(*[*own, mu, use_nesterov, method, coeff, multi_precision, rescale_grad])


# Around a step


@entry("_C_ops.squared_l2_norm", definition=lambda x: np.sum(x * x).reshape(1))
def squared_l2_norm(x: Tensor) -> Tensor:
    return x.square().sum().reshape(1)


@entry("_C_ops.clip_by_norm", forward_only=True, example=f"{FLOAT32}, 1.5")
def clip_by_norm(x: Tensor, max_norm: float) -> Tensor:
    return x * (max_norm / torch.linalg.vector_norm(x).clamp(min=max_norm))


@entry(
    "_C_ops.fused_linear_param_grad_add",
    forward_only=True,
    example=f"{tensors([4, 8], [4, 16], [8, 16], [16])}, True, True",
)
def fused_linear_param_grad_add(
    x: Tensor,
    dout: Tensor,
    dweight: Tensor,
    dbias: Tensor,
    multi_precision: bool = True,
    has_bias: bool = True,
) -> Any:
    """Adds a linear layer's gradients to those so far, in place."""
    x, dout = ((at_least_float32(t) if multi_precision else t).flatten(0, -2) for t in (x, dout))
    dweight = x.T @ dout if dweight is None else dweight.addmm_(x.T, dout)
    if not has_bias:
        return dweight, None
    return dweight, dout.sum(0) if dbias is None else dbias.add_(dout.sum(0))

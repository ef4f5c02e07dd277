"""Optimizer steps, and the kernels that training runs around them.

A step returns nothing: `out` is the parameter, and the state that it updates is compared as `after:`.
torch's optimizers keep a count of steps where these keep powers, so each twin composes the documented formula.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.families.common.operands import at_least_float32
from opdiff.ops.families.common.rows import FLOAT32, Call, drawn_with, entry, row, tensors
from opdiff.ops.families.kernels.forward import kernel
from opdiff.ops.inputs import Draw, Recipe, Within
from opdiff.ops.late import Tensor, torch
from opdiff.ops.spellings import Spelled, call

_STEPS = 3  # already taken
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


_ADAM = "param grad learning_rate[1] moment1 moment2 moment2_max? beta1_pow[1] beta2_pow[1] master_param?"
_INPUTS = {
    "sgd_": "param learning_rate[1] grad master_param?",
    "momentum_": "param grad velocity learning_rate[1] master_param?",
    "adamw_": f"{_ADAM} skip_update?",
    "adamax_": "param grad learning_rate[1] moment inf_norm beta1_pow[1] master_param?",
    "adagrad_": "param grad moment learning_rate[1] master_param?",
    "adadelta_": "param grad avg_squared_grad avg_squared_update learning_rate[1] master_param?",
    "rmsprop_": "param mean_square grad moment learning_rate[1] mean_grad master_param?",
    "lamb_": "param grad learning_rate[1] moment1 moment2 beta1_pow[1] beta2_pow[1] master_param? skip_update?",
    "asgd_": "param grad learning_rate[1] d y n[1] master_param?",
    "nadam_": "param grad learning_rate[1] momentum_decay_pow beta2_pow mu_product moment1 moment2 master_param?",
    "radam_": "param grad learning_rate[1] beta1_pow beta2_pow rho moment1 moment2 master_param?",
    "rprop_": "param grad prev learning_rate master_param? learning_rate_range[2] etas[2]",
    "merged_adam_": _ADAM,
    "merged_momentum_": "param grad velocity learning_rate[1] master_param?",
}
"""Each kernel's tensors. In its example, `a` has the parameter's size, `a[1]` has one element, and `a?` is None."""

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


def _names(inputs: str) -> list[str]:
    return re.findall(r"[a-z]\w*", inputs)


def _example(word: str, is_merged: bool) -> str:
    if word.endswith("?"):
        return "None"
    first, second = [[int(word[-2])]] * 2 if word.endswith("]") else ([8], [3])
    return f"[{tensors(first, second)}]" if is_merged else tensors(first)


def _step(loose: str = "", /, **settings: Any) -> Callable[[Callable[[Call], None]], Any]:
    """Register a formula, which gets the kernel's arguments by name, as the twin of the kernel of its name.

    `settings` follow the kernel's tensors, each with its value in the example. Those in `loose` may be tensors too.
    """

    def register(formula: Callable[[Call], None]) -> Any:
        inputs = _INPUTS[name := formula.__name__]
        is_merged = name.startswith("merged_")  # it takes a list for each tensor
        kinds: dict[str, Any] = dict.fromkeys(_names(inputs), Any if is_merged else Tensor)
        for key, value in settings.items():
            kinds[key] = Any if key in loose.split() or isinstance(value, list) else type(value)
        plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(key, plain, annotation=kinds[key]) for key in kinds])

        @functools.wraps(formula)
        def twin(*args: Any, **kwargs: Any) -> None:
            formula(Call(**signature.bind(*args, **kwargs).arguments))

        vars(twin)["__signature__"] = signature
        values = [*(_example(word, is_merged) for word in inputs.split()), *map(repr, settings.values())]
        example = ", ".join(values).replace("'", '"')
        recipes = {key: _RECIPES[key] for key in kinds if key in _RECIPES}
        entry(f"_C_ops.{name}", forward_only=True, example=example, **recipes)(twin)
        kernel(name)(functools.partial(_require_sizes, list(kinds)))
        return formula

    return register


def _move(step: Call, by: Tensor, scale: Any = 1) -> None:
    """With `multi_precision`, the float32 copy takes the step and the parameter is rounded from it."""
    weights = step.master_param if step.multi_precision and step.master_param is not None else step.param
    weights.copy_(at_least_float32(weights) * scale - by)
    if weights is not step.param:
        step.param.copy_(weights)


def _rate(step: Call) -> Tensor:
    return step.learning_rate.reshape(()).to(at_least_float32(step.grad).dtype)


def _average(state: Tensor, new: Tensor, keep: Any) -> Tensor:
    return state.mul_(keep).add_((1 - keep) * new)


def _moments(step: Call) -> tuple[Tensor, Tensor]:
    """Update the moving averages of the gradient and of its square."""
    grad = at_least_float32(step.grad)
    return _average(step.moment1, grad, step.beta1), _average(step.moment2, grad * grad, step.beta2)


@_step(multi_precision=False)
def sgd_(step: Call) -> None:
    _move(step, _rate(step) * at_least_float32(step.grad))


_L2_DECAY = {"regularization_method": "l2_decay", "regularization_coeff": 0.1}


@_step(mu=0.9, use_nesterov=True, **_L2_DECAY, multi_precision=False, rescale_grad=1.0)
def momentum_(step: Call) -> None:
    grad = at_least_float32(step.grad) * step.rescale_grad
    if step.regularization_method == "l2_decay":
        grad = grad + step.regularization_coeff * (step.master_param if step.multi_precision else step.param)
    velocity = step.velocity.mul_(step.mu).add_(grad)
    _move(step, _rate(step) * (grad + step.mu * velocity if step.use_nesterov else velocity))


_BETAS = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-08}
_SPARSE = {"lazy_mode": False, "min_row_size_to_use_multithread": 1000}  # only sparse gradients use them
_MODES = {"multi_precision": False, "use_global_beta_pow": False, "amsgrad": False}


@_step("beta1 beta2 epsilon", **_BETAS, lr_ratio=1.0, coeff=0.1, with_decay=True, **_SPARSE, **_MODES)
def adamw_(step: Call) -> None:
    if step.skip_update is not None and step.skip_update.any():
        return
    rate, (first, second) = _rate(step) * step.lr_ratio, _moments(step)
    if step.amsgrad:
        second = step.moment2_max.copy_(torch.maximum(step.moment2_max, second))
    direction = first / (1 - step.beta1_pow) / (second.sqrt() / (1 - step.beta2_pow).sqrt() + step.epsilon)
    _move(step, rate * direction.reshape_as(step.param), 1 - rate * step.coeff * step.with_decay)
    if not step.use_global_beta_pow:
        step.beta1_pow.mul_(step.beta1)
        step.beta2_pow.mul_(step.beta2)


@kernel("adam_")
def _adam(*args: Any) -> Spelled:
    _require_sizes(_names(_ADAM), *args)
    return call("_C_ops.adamw_", *args[:13], 1.0, 0.0, False, *args[13:])


@_step(**_BETAS, multi_precision=False)
def adamax_(step: Call) -> None:
    _average(step.moment, step.grad, step.beta1)
    step.inf_norm.copy_(torch.maximum(step.beta2 * step.inf_norm + step.epsilon, step.grad.abs()))
    _move(step, _rate(step) / (1 - step.beta1_pow) * step.moment / step.inf_norm)


@_step(epsilon=1e-06, multi_precision=False)
@drawn_with(moment=_Square)
def adagrad_(step: Call) -> None:
    step.moment.add_((grad := at_least_float32(step.grad)) * grad)
    _move(step, _rate(step) * grad / (step.moment.sqrt() + step.epsilon))


@_step(rho=0.95, epsilon=1e-06, multi_precision=False)
def adadelta_(step: Call) -> None:
    spread = _average(step.avg_squared_grad, (grad := at_least_float32(step.grad)) * grad, step.rho)
    update = (step.avg_squared_update + step.epsilon).sqrt() / (spread + step.epsilon).sqrt() * grad
    _average(step.avg_squared_update, update * update, step.rho)
    _move(step, _rate(step) * update)


@_step(epsilon=1e-06, decay=0.95, momentum=0.5, centered=True, multi_precision=False)
@drawn_with(mean_square=Within(1, 4), mean_grad=Within(-0.9, 0.9))
def rmsprop_(step: Call) -> None:
    """Epsilon is under the root, as Paddle documents. torch's RMSprop adds it afterwards."""
    spread = _average(step.mean_square, (grad := at_least_float32(step.grad)) * grad, step.decay)
    if step.centered:
        spread = spread - _average(step.mean_grad, grad, step.decay).square()
    _move(step, step.moment.mul_(step.momentum).add_(_rate(step) * grad / (spread + step.epsilon).sqrt()))


@_step(weight_decay=0.01, **_BETAS | {"epsilon": 1e-06}, always_adapt=False, multi_precision=False)
def lamb_(step: Call) -> None:
    if step.skip_update is not None and step.skip_update.any():
        return
    weights = step.master_param if step.multi_precision else step.param
    first, second = _moments(step)
    direction = first / (1 - step.beta1_pow) / ((second / (1 - step.beta2_pow)).sqrt() + step.epsilon)
    direction = direction + step.weight_decay * weights
    if (step.weight_decay > 0 or step.always_adapt) and weights.any() and direction.any():
        direction = direction * (weights.norm() / direction.norm())
    _move(step, _rate(step) * direction)
    step.beta1_pow.mul_(step.beta1)
    step.beta2_pow.mul_(step.beta2)


@_step(multi_precision=False)
@drawn_with(n=Within(1, 4))
def asgd_(step: Call) -> None:
    step.d.sub_(step.y).add_(step.grad)
    step.y.copy_(step.grad)
    _move(step, _rate(step) / step.n * step.d)


@_step(**_BETAS, momentum_decay=0.004, multi_precision=False)
@drawn_with(momentum_decay_pow=lambda draw: np.full(draw.shape, 0.96**_STEPS), mu_product=Within(0.05, 0.1))
def nadam_(step: Call) -> None:
    grad, power = at_least_float32(step.grad), step.momentum_decay_pow.mul_(0.96)
    mu, next_mu = (step.beta1 * (1 - each**step.momentum_decay / 2) for each in (power, 0.96 * power))
    product, (first, second) = step.mu_product.mul_(mu), _moments(step)
    first = (1 - mu) * grad / (1 - product) + next_mu * first / (1 - product * next_mu)
    direction = first / ((second / (1 - step.beta2_pow.mul_(step.beta2))).sqrt() + step.epsilon)
    _move(step, _rate(step) * direction)


@_step(**_BETAS, multi_precision=False)
@drawn_with(rho=lambda draw: _STEPS * draw.args["beta2_pow"] / (1 - draw.args["beta2_pow"]))
def radam_(step: Call) -> None:
    """After t steps, `rho` holds t * beta2**t / (1 - beta2**t)."""
    power, (first, second) = step.beta2_pow, _moments(step)
    count = step.rho * (1 - power) / power + 1
    step.rho.copy_(count * power.mul_(step.beta2) / (1 - power))
    direction = first / (1 - step.beta1_pow.mul_(step.beta1))
    adaptive = (1 - power).sqrt() / (second.sqrt() + step.epsilon)
    length = (limit := 2 / (1 - step.beta2) - 1) - 2 * step.rho
    rectifier = ((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)).sqrt()
    _move(step, _rate(step) * torch.where(length > 5, direction * rectifier * adaptive, direction))


@_step(multi_precision=False)
@drawn_with(learning_rate_range=lambda draw: np.resize([0.02, 0.09], draw.shape))
@drawn_with(etas=lambda draw: np.resize([0.5, 1.2], draw.shape))
def rprop_(step: Call) -> None:
    trend = step.grad * step.prev
    factor = torch.where(trend > 0, step.etas[1], torch.where(trend < 0, step.etas[0], 1))
    step.learning_rate.mul_(factor).clamp_(*step.learning_rate_range)
    step.prev.copy_(torch.where(trend < 0, 0, step.grad))
    _move(step, step.prev.sign() * step.learning_rate)


# Merged steps


def _each(step: Call, lists: str, **more: Any) -> Iterator[Call]:
    """The step of each parameter. One value in a list may serve them all, and an empty list means None."""
    given = {name: getattr(step, name) or [None] for name in _names(lists)}
    for i in range(len(step.param)):
        yield Call(**vars(step) | more | {name: each[i % len(each)] for name, each in given.items()})


@_step("beta1 beta2 epsilon", **_BETAS, **_MODES)
def merged_adam_(step: Call) -> None:
    for own in _each(step, _ADAM, skip_update=None, lr_ratio=1.0, coeff=0.0, with_decay=False):
        adamw_(own)


_DECAY_OF_EACH = {"regularization_method": ["l2_decay", ""], "regularization_coeff": [0.1, 0.0]}


@_step(mu=0.9, use_nesterov=True, **_DECAY_OF_EACH, multi_precision=False, rescale_grad=1.0)
def merged_momentum_(step: Call) -> None:
    for own in _each(step, _INPUTS["momentum_"] + " regularization_method regularization_coeff"):
        momentum_(own)


# Around a step

row("_C_ops.squared_l2_norm", lambda x: x.square().sum().reshape(1), like=lambda x: np.sum(x * x).reshape(1))

_LINEAR = f"{tensors([4, 8], [4, 16], [8, 16], [16])}, True, True"


@entry("_C_ops.clip_by_norm", forward_only=True, example=f"{FLOAT32}, 1.5")
def clip_by_norm(x: Tensor, max_norm: float) -> Tensor:
    return x * (max_norm / torch.linalg.vector_norm(x).clamp(min=max_norm))


@entry("_C_ops.fused_linear_param_grad_add", forward_only=True, example=_LINEAR)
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

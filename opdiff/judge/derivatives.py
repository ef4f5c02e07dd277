"""Gradients without a backward kernel: finite differences of a side's forward in float64."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from opdiff.comparison.measure import is_identical
from opdiff.dtypes import Array
from opdiff.judge.sizes import is_float64, is_near, magnitude, typical
from opdiff.judge.thresholds import EPS64, GROSS, VANISHES
from opdiff.judge.trial import Arrays, Trial, per_trial
from opdiff.sides.worker.numeric import Loss, Slopes


class _LossToTheEdge(Loss):
    """Beyond the edge of its domain the loss goes on as a parabola, which makes a difference there one-sided."""

    def _rise(self, at: Array, h: Array) -> tuple[Array, Array]:
        rise, size = super()._rise(at, h)
        if np.isnan(rise).all():
            return super()._rise(at, -2 * h)[0] - 3 * super()._rise(at, -h)[0], 4 * size
        return rise, size


class _Forward(NamedTuple):
    trial: Trial
    run: Callable[[Arrays], Arrays]
    """The outputs in float64, with some inputs changed."""
    base: Arrays


@per_trial
def finite_difference(trial: Trial, side: int, name: str, position: int, within: float) -> Slopes | None:
    """The gradient at one element of an input, if possible `within` this error; None at a kink, a jump or a pole."""
    if not (loss := _loss(trial, side, name)):
        return None
    sizes = {key: typical(magnitude(x)) for key, x in trial.floats.items()}
    usual = min(sizes[name] or max(sizes.values()) or 1, 1)
    found = Slopes(*(x[0] for x in loss.gradient(np.array([position]), GROSS * within, usual)))
    return found if found.is_smooth else None


@per_trial
def _loss(trial: Trial, side: int, name: str) -> Loss | None:
    if not (forward := _forward(trial, side)):
        return None
    plain, run, base = forward
    if not plain.facts.elementwise and not all(np.isfinite(out).all() for out in base.values()):
        return None  # an output that stays NaN or inf may still depend on the element

    def outputs(x: Array) -> list[Array]:
        moved = run({name: x})
        return [moved[k] if k in moved and moved[k].shape == y.shape else y * np.nan for k, y in base.items()]

    upstream = [plain.upstream[k] for k in base]
    return _LossToTheEdge(outputs, plain.floats[name], upstream, plain.facts.elementwise)


@per_trial
def unread_triangle(trial: Trial, side: int, name: str) -> Array | None:
    """The half of a square matrix that the forward ignores, since it takes the matrix for Hermitian."""
    x = trial.floats[name]
    is_square = x.ndim >= 2 and x.shape[-1] == x.shape[-2] > 1
    if trial.facts.elementwise or not is_square or not (forward := _forward(trial, side)):
        return None

    def is_unread(half: Array) -> bool:
        moved = forward.run({name: np.where(half, 2 * x + 1, x)})
        return bool(moved) and all(is_identical(out, forward.base[where]) for where, out in moved.items())

    lower = np.tri(x.shape[-1], k=-1, dtype=bool)
    unread = list(filter(is_unread, (lower, lower.T)))
    return np.broadcast_to(unread[0], x.shape) if len(unread) == 1 else None


def have_one_forward(trial: Trial) -> bool:
    """Whether the sides' outputs agree to the last digits of float64, as far as both have them."""
    a, b = (_forward(trial, side) for side in (0, 1))
    return not (a and b) or all(is_near(x, b.base.get(k, x), EPS64 / VANISHES) for k, x in a.base.items())


def adjoint(x: Array) -> Array:
    return np.swapaxes(x, -1, -2).conj()


@per_trial
def _forward(trial: Trial, side: int) -> _Forward | None:
    """The side's forward in float64, if that is the function whose gradient is judged.

    It must give the outputs that the side gave, in their order, unless the upstream gradient follows its choice.
    Contiguous inputs come first, since elements that share memory can't be moved one at a time.
    """
    plain = trial.plain(side) if trial.plain else trial

    def run(changed: Arrays, contiguous: bool) -> Arrays:
        (moved,) = plain.rerun(changed, backward=False, sides=(side,), wide=True, contiguous=contiguous)
        fed = plain.upstream  # shaped like the other side's output, if only this one's is empty
        return {k: out for k, out in moved.outputs.items() if k in fed and (out.size or not fed[k].size)}

    for contiguous in (True, False) if trial.is_strided else (True,):
        base, given = run({}, contiguous), trial.runs[side].outputs
        is_usable = all(is_float64(x) and x.shape == plain.upstream[k].shape for k, x in base.items())
        # Outputs that are all zeros on both sides have no order to keep. float64 shows the function that they mean.
        ordered = [k for k in given if k in base and any(np.any(x.outputs.get(k, 1)) for x in trial.runs)]
        if base and is_usable and (trial.plain or all(is_near(given[k], base[k], GROSS) for k in ordered)):
            return _Forward(plain, partial(run, contiguous=contiguous), base)
    return None

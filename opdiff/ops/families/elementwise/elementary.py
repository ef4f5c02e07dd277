"""Elementary and special functions, and rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.facts import Convention, Formula
from opdiff.ops.families.common.operands import is_integral
from opdiff.ops.families.common.rows import FLOAT32, binary, defined_as, entry, row, unary
from opdiff.ops.inputs import Between, Draw, Positive, Within, anything, nonzero, spanning, usually
from opdiff.ops.late import Tensor, mp, torch


def _inverse(name: str, x: Any) -> Any:
    """The branch cuts lie on the axes, where mpmath and C take different sides."""
    return None if isinstance(x, mp.mpc) and not (x.real and x.imag) else getattr(mp, name)(x)


def truncated(x: Any) -> Any:
    return mp.floor(x) if x >= 0 else mp.ceil(x)


# Signs and powers

unary("abs Tensor.__abs__", lambda x: abs(x))
unary("neg negative Tensor.__neg__", lambda x: -x)
unary("positive Tensor.__pos__", lambda x: x)
unary("sgn", lambda x: mp.sign(x))
unary("square", lambda x: x * x)
unary("sqrt", lambda x: mp.sqrt(x), x=Positive)
unary("rsqrt", lambda x: 1 / mp.sqrt(x), x=Positive)
unary("reciprocal", lambda x: 1 / x, x=usually(nonzero))
row("sign", lambda x: torch.sgn(x) if x.is_complex() else torch.sign(x), exact=lambda x: mp.sign(x))

# Exponentials and logarithms

unary("exp", lambda x: mp.exp(x))
unary("expm1 special.expm1", lambda x: mp.expm1(x))
unary("log", lambda x: mp.log(x), x=Positive)
unary("log2", lambda x: mp.log(x) / mp.ln2, x=Positive)
unary("log10", lambda x: mp.log(x) / mp.ln10, x=Positive)
unary("log1p", lambda x: mp.log1p(x), x=Between(-1))


def _logit(x: Any, eps: float | None) -> Any:
    if eps == 0 and not 0 <= x <= 1:  # the frameworks define it differently
        return None
    p = x if eps is None else min(max(x, mp.mpf(eps)), 1 - mp.mpf(eps))
    return mp.log(p / (1 - p))


def _log_odds(x: Array) -> Array:
    return np.log(x) - np.log1p(-x)


_ZERO_EPS = Convention(
    "With eps=0, Paddle gives NaN outside [0, 1], and torch clamps to [0, 1] first.",
    ("nan-fill", "hidden-constant", "forward-formula"),
    lambda x, eps: (eps == 0) & ((x < 0) | (x > 1)),
    {"paddle": lambda x: _log_odds(x), "torch": lambda x: _log_odds(x.clip(0, 1))},
)


@entry(x=Between(0, 1), exact=_logit, conventions=(_ZERO_EPS,))
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    return torch.logit(x, eps)


# Circular and hyperbolic functions

unary("sin", lambda x: mp.sin(x))
unary("cos", lambda x: mp.cos(x))
unary("tan", lambda x: mp.tan(x))
unary("asin", lambda x: _inverse("asin", x), x=Between(-1, 1))
unary("acos", lambda x: _inverse("acos", x), x=Between(-1, 1))
unary("atan", lambda x: _inverse("atan", x))
unary("sinh", lambda x: mp.sinh(x))
unary("cosh", lambda x: mp.cosh(x))
unary("tanh nn.functional.tanh", lambda x: mp.tanh(x))
unary("asinh", lambda x: _inverse("asinh", x))
unary("acosh", lambda x: _inverse("acosh", x), x=Between(1))
unary("atanh", lambda x: _inverse("atanh", x), x=Between(-1, 1))
unary("sinc", lambda x: mp.sincpi(x))
unary("deg2rad", lambda x: x * mp.pi / 180)
unary("rad2deg", lambda x: x * 180 / mp.pi)


@entry(exact=lambda x, scale_a, scale_b: scale_b * mp.tanh(scale_a * x))
def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return scale_b * torch.tanh(scale_a * x)


# Rounding

unary("floor", lambda x: mp.floor(x), x=spanning(9))
unary("ceil", lambda x: mp.ceil(x), x=spanning(9))
row("trunc", lambda input: torch.trunc(input), input=spanning(9), exact=lambda input: truncated(input))


@entry(x=spanning(9), exact=lambda x: x - truncated(x))
def frac(x: Tensor) -> Tensor:
    return x - torch.trunc(x) if is_integral(x) else torch.frac(x)


def _is_halfway(x: Array, decimals: int) -> Array:
    """Scaling by a power of ten rounds, and can itself land on a half."""
    scaled = np.stack([x.real, x.imag]) * 10.0**decimals
    slack = np.abs(scaled) * 2.0**-23 if decimals else 0
    return (np.abs(np.abs(scaled) % 1 - 0.5) <= slack).any(0)


def _nearest(at_half: Callable[[Array], Array]) -> Formula:
    def formula(x: Array, decimals: int) -> Array:
        if np.iscomplexobj(x):
            return formula(x.real, decimals) + 1j * formula(x.imag, decimals)
        scaled = x * 10.0**decimals
        whole = np.where(_is_halfway(x, decimals), at_half(np.floor(scaled) + 0.5), np.rint(scaled))
        return whole / 10.0**decimals

    return formula


_HALVES = Convention(
    "torch rounds a half to the even neighbour; Paddle promises only a nearest value, which both neighbours are.",
    ("forward-formula", "precision-loss"),
    _is_halfway,
    {"paddle": _nearest(lambda half: half + np.copysign(0.5, half)), "torch": _nearest(np.rint)},
)


@entry("round", x=spanning(9), conventions=(_HALVES,))
@defined_as(exact=lambda x, decimals: mp.nint(x * mp.mpf(10) ** decimals) / mp.mpf(10) ** decimals)
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    if x.is_complex():
        return torch.complex(round_(x.real, decimals), round_(x.imag, decimals))
    return torch.round(x, decimals=decimals) if decimals else torch.round(x)


@entry(x=spanning(9), elementwise=True, like=np.frexp)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    mantissa, exponent = torch.frexp(x)
    return mantissa, exponent.to(x.dtype)


# Error, gamma and Bessel functions

_FAR = 1e4  # beyond it, mpmath's recurrences and series take minutes


@usually
def _off_poles(draw: Draw) -> Array:
    """Gamma has a pole at every integer up to zero."""
    values = anything(draw)
    return abs(values) + 1 if values.dtype.kind == "i" else 2 * values + 1


unary("erf", lambda x: mp.erf(x))
unary("erfinv", lambda x: mp.erfinv(x), x=Between(-1, 1))

unary("i0", lambda x: mp.besseli(0, x), x=spanning(12))  # the kernels change series at 8
unary("i1", lambda x: mp.besseli(1, x), "special.i1", x=spanning(12))
unary("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), "special.i0e", x=spanning(12))
unary("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), "special.i1e", x=spanning(12))

unary("lgamma gammaln", lambda x: mp.loggamma(x).real, x=_off_poles)
unary("digamma", lambda x: mp.digamma(x), x=_off_poles)


@entry(x=_off_poles, exact=lambda x, n: mp.psi(n, x) if x > -_FAR / 100 else None, example=f"{FLOAT32}, 1")
def polygamma(x: Tensor, n: int) -> Tensor:
    return torch.polygamma(n, x)


def _multigammaln(x: Any, p: int) -> Any:
    if x <= (p - 1) / 2:  # torch documents the result as undefined
        return None
    return p * (p - 1) * mp.log(mp.pi) / 4 + mp.fsum(mp.loggamma(x - i / 2).real for i in range(p))


@entry(x=Within(lambda p: p / 2, lambda p: p / 2 + 4), exact=_multigammaln, example=f"{FLOAT32}, 2")
def multigammaln(x: Tensor, p: int) -> Tensor:
    return torch.special.multigammaln(x, p)


def _gamma_share(a: Any, start: Any, stop: Any) -> Any:
    """The share of gamma(a)'s integral that lies between two points."""
    if 1 / _FAR < a < _FAR and 0 <= start <= stop and (stop < _FAR or (stop == mp.inf and start < _FAR)):
        return mp.gammainc(a, start, stop, regularized=True)
    return None


# Paddle refuses the whole call if one element is negative, so no value is drawn beyond the edge.
_GAMMA_ARGUMENT = usually(Within(0.1, 4))
binary("gammainc", lambda x, y: _gamma_share(x, 0, y), "igamma", x=_GAMMA_ARGUMENT, y=_GAMMA_ARGUMENT)
binary("gammaincc", lambda x, y: _gamma_share(x, y, mp.inf), "igammac", x=_GAMMA_ARGUMENT, y=_GAMMA_ARGUMENT)

"""Error, gamma and Bessel functions."""

from __future__ import annotations

from typing import Any

from opdiff.dtypes import Array
from opdiff.ops.families.common.recipes import spanning, usually
from opdiff.ops.families.common.rows import FLOAT32, binary, entry, unary
from opdiff.ops.inputs import Between, Draw, Within, anything
from opdiff.ops.late import Tensor, mp, torch

_FAR = 1e4  # beyond it, mpmath's recurrences and series take minutes


def _off_poles(draw: Draw) -> Array:
    """Gamma has a pole at every integer up to zero."""
    values = anything(draw)
    return abs(values) + 1 if values.dtype.kind == "i" else 2 * values + 1


def _log_gamma(x: Any) -> Any:
    return mp.loggamma(x).real


unary("erf", lambda x: mp.erf(x))
unary("erfinv", lambda x: mp.erfinv(x), x=Between(-1, 1))

unary("i0", lambda x: mp.besseli(0, x), x=spanning(12))  # the kernels change series at 8
unary("i1", lambda x: mp.besseli(1, x), "special.i1", x=spanning(12))
unary("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), "special.i0e", x=spanning(12))
unary("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), "special.i1e", x=spanning(12))

unary("lgamma gammaln", _log_gamma, x=usually(_off_poles))
unary("digamma", lambda x: mp.digamma(x), x=usually(_off_poles))


@entry(
    x=usually(_off_poles),
    exact=lambda x, n: mp.psi(n, x) if x > -_FAR / 100 else None,
    example=f"{FLOAT32}, 1",
)
def polygamma(x: Tensor, n: int) -> Tensor:
    return torch.polygamma(n, x)


def _multigammaln(x: Any, p: int) -> Any:
    if x <= (p - 1) / 2:  # torch documents the result as undefined
        return None
    return p * (p - 1) * mp.log(mp.pi) / 4 + mp.fsum(_log_gamma(x - i / 2) for i in range(p))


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

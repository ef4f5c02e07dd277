"""True values and derivatives of elementwise functions, from the table's formulas, in mpmath."""

from collections.abc import Callable, Mapping
from typing import Any

import mpmath as mp
import numpy as np

from opdiff import dtypes
from opdiff.ops.facts import Formula, evaluate, needs

Number = Any  # mpf or mpc
_PRECISIONS = (160, 320, 2400)  # bits; the last outlasts any cancellation between float64 values
_STEP = mp.mpf(2) ** -70


class _Unknown(Exception):
    """The formula can't say: a pole, a kink, or arguments that it wasn't written for."""


def number(element: Any) -> Number:
    """An element of an array, exactly."""
    value = dtypes.widen(np.asarray(element)).item()
    with mp.workprec(_PRECISIONS[0]):
        return mp.mpc(value) if isinstance(value, complex) else mp.mpf(value)


def value(formula: Formula, arguments: Mapping[str, Any]) -> Number:
    """The function's value; NaN outside its domain, and wherever the formula can't say."""
    found = value_at(formula, _numbers(formula, arguments))
    return mp.nan if found is None else found


def derivative(formula: Formula, arguments: Mapping[str, Any], name: str) -> Number:
    """The derivative by one real argument; NaN where there is none."""
    point = _numbers(formula, arguments)
    found = slope(formula, lambda x: point | {name: x}, mp.mpf(point[name])) if name in point else mp.mpf(0)
    return mp.nan if found is None else found


def value_at(formula: Formula, arguments: Mapping[str, Any]) -> Number | None:
    """Like `value`, for arguments that are mpmath numbers already, but None where the formula can't say."""
    return _settled(lambda: _evaluate(formula, arguments))


def slope(formula: Formula, arguments: Callable[[Number], Mapping[str, Any]], x: Number) -> Number | None:
    """The derivative at x; one-sided at the edge of the domain. None at a kink or a pole."""
    step = _STEP * (min(abs(x), 1) or 1)

    def quotients() -> Number:
        here = _evaluate(formula, arguments(x))
        steps = (step, -step, step / 16, -step / 16)
        found = [(_evaluate(formula, arguments(x + h)) - here) / h for h in steps]
        if not (found := [q for q in found if mp.isfinite(q)]):
            raise _Unknown
        coarse, fine = max(map(abs, found[: len(found) // 2])), max(map(abs, found[len(found) // 2 :]))
        if fine < coarse / 8:  # the quotients vanish with the step
            return mp.mpf(0)
        if any(abs(q - found[0]) > coarse * 2**-30 for q in found):
            return mp.nan
        return sum(found) / len(found)

    result = _settled(quotients, extra=abs(mp.mag(x)) + 80 if x else 80) if mp.isfinite(x) else None
    return None if result is None or mp.isnan(result) else result


def _numbers(formula: Formula, arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: arguments[name] for name in needs(formula)}
    return {k: number(v) if isinstance(v, np.generic | np.ndarray) else v for k, v in given.items()}


def _settled(compute: Callable[[], Number], extra: int = 0) -> Number | None:
    """Raise the precision until the result stands. A zero may be mere cancellation, so it must last."""
    previous = None
    for bits in _PRECISIONS:
        with mp.workprec(bits + extra):
            try:
                result = compute()
            except _Unknown:
                return None
            if previous is not None and result and abs(result - previous) <= abs(result) * 2**-80:
                break
        previous = result
    return result


def _evaluate(formula: Formula, arguments: Mapping[str, Any]) -> Number:
    try:
        result = evaluate(formula, arguments)
        result = mp.mpmathify(int(result) if isinstance(result, bool) else result)
    except Exception as error:
        if isinstance(error, ValueError) and "pole" not in str(error):
            return mp.nan
        raise _Unknown from None
    is_complex = (isinstance(arguments[name], mp.mpc | complex) for name in needs(formula))
    if isinstance(result, mp.mpc) and not any(is_complex):
        return mp.nan if result.imag else result.real
    return result

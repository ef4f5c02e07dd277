"""Which of several formulas does each side compute?"""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff import dtypes
from opdiff.arithmetic.formulas import variables
from opdiff.checks.record import Record
from opdiff.comparison.measure import same_bits, ulps
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.ops.facts import Formula, evaluate, needs

if TYPE_CHECKING:
    import pandas as pd


def hypotheses(record: Record, formulas: Mapping[str, Formula], where: str | None = None) -> pd.DataFrame:
    """A row for each formula: whether each side matches it bit for bit, and how many ULP it is off."""
    import pandas as pd

    if not (isinstance(formulas, Mapping) and formulas and all(map(callable, formulas.values()))):
        raise OpdiffError('give the formulas by name, as in {"-g / x / x": lambda g, x: -g / x / x}')
    where = where or next((d.where for d in record.differences), next(iter(record.checked), "out"))
    matches, errors, second = {}, {}, {"v": record.directions} if record.directions else {}
    for side, run in zip(record.names, record.runs, strict=True):
        if (actual := run.array(where)) is not None:
            known = variables(record, record.inputs, out=run.outputs, g=record.upstream, **second)
            guesses = [_guess(name, formula, known, actual) for name, formula in formulas.items()]
            matches[side] = [bool(same_bits(guess, actual).all()) for guess in guesses]
            steps = [float(ulps(guess, actual).max(initial=0)) for guess in guesses]
            errors[f"ULP from {side}"] = np.array([int(n) if n < np.inf else n for n in steps], object)
    if not matches:
        there = ", ".join(record.checked) or f"none, since the verdict is {record.verdict}"
        raise OpdiffError(f"neither side has a result {where}; the results are {there}")
    return pd.DataFrame(matches | errors, list(formulas)).rename_axis(columns=where)


def _guess(name: str, formula: Formula, known: dict[str, Any], actual: Array) -> Array:
    if unknown := [parameter for parameter in needs(formula) if parameter not in known]:
        raise OpdiffError(f"the formula {name!r} asks for {unknown[0]}; it can have {', '.join(known)}")
    with np.errstate(all="ignore"):  # on copies, so that no formula can change the record
        guess = dtypes.cast(evaluate(formula, deepcopy(known)), actual.dtype)
    try:
        return np.broadcast_to(guess, actual.shape).copy()
    except ValueError:
        shapes = f"{list(guess.shape)}, but the result has {list(actual.shape)}"
        raise OpdiffError(f"the formula {name!r} gives the shape {shapes}") from None

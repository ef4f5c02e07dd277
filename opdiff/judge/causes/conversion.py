"""A value that passes through a type that can't hold it."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.judge import interventions as do
from opdiff.judge.findings import SIDES
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import magnitude
from opdiff.judge.thresholds import GROSS, MARGIN
from opdiff.text.phrases import say


def conversion(seen: Observations) -> Evidence:
    return _scalars(seen) or _integers(seen) or _raw_bits(seen) or _wrapped(seen) or _intermediate_wraps(seen)


def side_that_casts_scalars(seen: Observations, dtype: str) -> int | None:
    """With the scalar arguments passed through this type the sides agree, and this one's result is as it was."""
    pair = seen.pair
    after = pair.both(do.cast_scalars, dtype)
    if after is None or not seen.most(pair.cured(pair.values, after)):
        return None
    return seen.only_side(distance(after[side], pair.values[side]) == 0 for side in (0, 1))


def _input_dtypes(seen: Observations) -> list[str]:
    return list(dict.fromkeys(dtypes.name_of(x.dtype) for x in seen.pair.trial.inputs.values()))


def _scalars(seen: Observations) -> Evidence:
    """Cast to a tensor's dtype, or to a float where that costs more than the last digits of a floating result."""
    pair, trial = seen.pair, seen.pair.trial
    is_gross = not (trial.floats and pair.tolerance.eps) or seen.most(pair.relative_gap(pair.values) > GROSS)
    for dtype in dict.fromkeys(_input_dtypes(seen) + (["float64", "float32"] if is_gross else [])):
        if (side := side_that_casts_scalars(seen, dtype)) is not None and _uses_scalars(seen, side, dtype):
            evidence = say(
                "{side} casts the scalar arguments to {dtype}: when they are cast beforehand, its result does not change and the sides agree.",
                dtype=dtype,
                side=trial.names[side],
            )
            return Support(evidence, SIDES[1 - side])
    return None


def _uses_scalars(seen: Observations, side: int, dtype: str) -> bool:
    """A side that ignores a scalar is unmoved by its cast too. One that truncates it moves with the next integer."""
    if "int" not in dtype or not seen.pair.trial.floats:
        return True
    shifted = seen.pair.each(do.cast_scalars, dtype, 1)[side]
    return shifted is not None and seen.most(distance(shifted, seen.pair.values[side]) > 0)


def _integers(seen: Observations) -> Evidence:
    for dtype in ("float64", "float32"):
        if seen.cures(do.cast_integers, dtype):
            return say(
                "With the integer inputs rounded to values that {dtype} can hold, the sides agree.",
                dtype=dtype,
            )
        side = seen.unmoved_side(do.cast_integers, dtype)
        if side is not None and seen.most(
            seen.pair.gap <= MARGIN * dtypes.eps(dtype) * magnitude(*seen.before)
        ):
            return say(
                "{side} rounds the integer inputs to {dtype}: when they are rounded beforehand, only its result does not change.",
                dtype=dtype,
                side=seen.pair.trial.names[side],
            )
    return None


def _raw_bits(seen: Observations) -> Evidence:
    values = [x[seen.mask].real for x in seen.pair.values]
    for side, name in enumerate(seen.pair.trial.names):
        for dtype in (x for x in _input_dtypes(seen) if x in dtypes.FLOATS):
            floats = dtypes.cast(values[1 - side], dtype)
            bits = floats.view(f"u{floats.itemsize}")
            if (floats == values[1 - side]).all() and (bits == values[side]).all():
                evidence = say(
                    "The values of {side} are the raw bits of the {dtype} numbers.", side=name, dtype=dtype
                )
                return Support(evidence, SIDES[1 - side])
    return None


def _wrapped(seen: Observations) -> Evidence:
    values = [x[seen.mask] for x in seen.pair.values]
    if any(x.dtype.kind not in "iu" for x in values):
        return None
    for side, name in enumerate(seen.pair.trial.names):
        for dtype in ("int32", "int16", "int8", "uint8"):
            if (values[1 - side].astype(dtype) == values[side]).all():
                evidence = say(
                    "The values of {side} are the other side's, wrapped around in {dtype}.",
                    side=name,
                    dtype=dtype,
                )
                return Support(evidence, SIDES[1 - side])
        for dtype in ("float64", "float32") if seen.pair.results[side].dtype.kind == "i" else ():
            rounded, held = values[1 - side].astype(dtype), np.iinfo(seen.pair.results[side].dtype)
            if ((rounded == -float(held.min)) & (values[side] == held.min)).all():
                evidence = say(
                    "The values of {side} are the other side's, rounded up in {dtype} so that they wrap around.",
                    side=name,
                    dtype=dtype,
                )
                return Support(evidence, SIDES[1 - side])
    return None


def _intermediate_wraps(seen: Observations) -> Evidence:
    pair = seen.pair
    dtype = min((x.dtype for x in pair.results), key=lambda x: x.itemsize)
    is_gross = seen.most(pair.gap > GROSS * magnitude(*pair.values))
    if pair.trial.floats or dtype.kind not in "iu" or not is_gross:
        return None
    if not seen.resizing_cures(do.shrink_integers, int((np.iinfo(dtype).max / pair.tolerance.terms) ** 0.5)):
        return None
    return say(
        "An intermediate value wraps around: products of the inputs do not fit in {dtype}, and with smaller inputs the sides agree.",
        dtype=dtype.name,
    )

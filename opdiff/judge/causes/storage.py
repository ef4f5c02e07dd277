"""How values are stored: in a type that can't hold them, in memory that was never set, or in another layout."""

from itertools import product

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.judge import interventions as do
from opdiff.judge.findings import who_is_right
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import is_near, magnitude
from opdiff.judge.thresholds import GROSS, MARGIN


def conversion(seen: Observations) -> Evidence:
    return _scalars(seen) or _integers(seen) or _raw_bits(seen) or _wrapped(seen) or _intermediate_wraps(seen)


def side_that_casts_scalars(seen: Observations, dtype: str) -> int | None:
    """With the scalar arguments passed through this type the sides agree, and this one's result is as it was."""
    pair = seen.pair
    after = pair.both(do.cast_scalars, dtype)
    if after is None or not seen.most(pair.cured(pair.values, after)):
        return None
    return seen.only_side(distance(after[side], pair.values[side]) == 0 for side in (0, 1))


def _scalars(seen: Observations) -> Evidence:
    """Cast to a tensor's dtype, or to a float where that costs more than the last digits of a floating result."""
    pair, trial = seen.pair, seen.pair.trial
    is_gross = not (trial.floats and pair.tolerance.eps) or seen.most(pair.relative_gap(pair.values) > GROSS)
    for dtype in dict.fromkeys(trial.input_dtypes + (["float64", "float32"] if is_gross else [])):
        if (side := side_that_casts_scalars(seen, dtype)) is not None and _uses_scalars(seen, side, dtype):
            text = "{side} casts the scalar arguments to {dtype}: when they are cast beforehand, its result does not change and the sides agree."
            return seen.blame(side, text, dtype=dtype)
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
            text = "With the integer inputs rounded to values that {dtype} can hold, the sides agree."
            return seen.support(text, dtype=dtype)
        side = seen.unmoved_side(do.cast_integers, dtype)
        is_rounding = seen.pair.gap <= MARGIN * dtypes.eps(dtype) * magnitude(*seen.before)
        if side is not None and seen.most(is_rounding):
            text = "{side} rounds the integer inputs to {dtype}: when they are rounded beforehand, only its result does not change."
            return seen.support(text, side, dtype=dtype)
    return None


def _raw_bits(seen: Observations) -> Evidence:
    values = [x[seen.mask].real for x in seen.pair.values]
    for side, dtype in product((0, 1), (x for x in seen.pair.trial.input_dtypes if x in dtypes.FLOATS)):
        floats = dtypes.cast(values[1 - side], dtype)
        if (floats == values[1 - side]).all() and (floats.view(f"u{floats.itemsize}") == values[side]).all():
            text = "The values of {side} are the raw bits of the {dtype} numbers."
            return seen.blame(side, text, dtype=dtype)
    return None


def _wrapped(seen: Observations) -> Evidence:
    values = [x[seen.mask] for x in seen.pair.values]
    if any(x.dtype.kind not in "iu" for x in values):
        return None
    for side in (0, 1):
        for dtype in ("int32", "int16", "int8", "uint8"):
            if (values[1 - side].astype(dtype) == values[side]).all():
                text = "The values of {side} are the other side's, wrapped around in {dtype}."
                return seen.blame(side, text, dtype=dtype)
        for dtype in ("float64", "float32") if seen.pair.results[side].dtype.kind == "i" else ():
            rounded, held = values[1 - side].astype(dtype), np.iinfo(seen.pair.results[side].dtype)
            if ((rounded == -float(held.min)) & (values[side] == held.min)).all():
                text = "The values of {side} are the other side's, rounded up in {dtype} so that they wrap around."
                return seen.blame(side, text, dtype=dtype)
    return None


def _intermediate_wraps(seen: Observations) -> Evidence:
    pair = seen.pair
    dtype = min((x.dtype for x in pair.results), key=lambda x: x.itemsize)
    is_gross = seen.most(pair.gap > GROSS * magnitude(*pair.values))
    if pair.trial.floats or dtype.kind not in "iu" or not is_gross:
        return None
    if not seen.resizing_cures(do.shrink_integers, int((np.iinfo(dtype).max / pair.tolerance.terms) ** 0.5)):
        return None
    text = "An intermediate value wraps around: products of the inputs do not fit in {dtype}, and with smaller inputs the sides agree."
    return seen.support(text, dtype=dtype.name)


def unset_memory(seen: Observations) -> Evidence:
    depends = [seen.changes(side, do.refill_memory) for side in (0, 1)]
    if not any(depends) or seen.nondeterministic_side is not None:
        return None
    text = "{side} reads or returns uninitialised memory: its result changes when new memory is filled with other bytes."
    names = " / ".join(name for name, is_so in zip(seen.pair.trial.names, depends, strict=True) if is_so)
    return Support(seen.pair.trial.say(text, side=names), who_is_right([not x for x in depends], "neither"))


def layout(seen: Observations) -> Evidence:
    """If both sides change with the layout, the operator is meant to, and their agreement shows nothing."""
    if not seen.cures(do.make_contiguous) or (side := seen.unmoved_side(do.make_contiguous)) is None:
        return None
    trial = seen.pair.trial
    (again,) = trial.rerun(backward=False, sides=(side,), contiguous=True, wide=seen.in_float64)
    outputs = trial.runs[side].outputs
    is_kept = (is_near(x, again.outputs[k]) for k, x in outputs.items())
    if again.outputs.keys() != outputs.keys() or not all(is_kept):
        return None  # a gradient that stays while its forward changes is the one at fault
    text = "With the same values in contiguous tensors, {side} agrees with the other side, whose result is the same for both layouts."
    return seen.blame(1 - side, text)

"""Tell whether two samples come from one distribution. A sample has a row for each draw.

Only the rows are taken to be independent: the elements of one draw may hang together, as a softmax's do.
Each question, such as "is it above the median?", is put to every element and to the draws as a whole.
If the samples are alike, the differences d between their rows are symmetric about 0. By Hoeffding's
inequality, sum(d) then exceeds z * norm(d) with a probability below exp(-z * z / 2), whatever the distribution.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.sizes import magnitude, typical
from opdiff.judge.thresholds import VANISHES
from opdiff.text.phrases import say

_Z = 8.0  # 1.3e-14 for each question, and below 1e-9 for all that one result is asked
_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)

Answers = tuple[Array, Array]
"""By side, draw and element: where a question surely holds, and where it may, given rounding."""


def contrast(a: Array, b: Array, names: tuple[str, str], scale: float = 0.0) -> list[str]:
    """A sentence for each way in which the samples differ. Rounding errors are those of values of at least `scale`."""
    x = np.stack([dtypes.widen(a), dtypes.widen(b)]) * 1.0
    x = x.view(np.float64)  # the parts of a complex number are two elements
    is_finite = np.isfinite(x)
    if _differs((~is_finite, ~is_finite)) is not None:
        text = say(
            "Values that are NaN or inf: {share} for {side}, and {other_share} for {other}.",
            **_shares(~is_finite, names),
        )
        return [text]
    x = np.where(is_finite, x, 0.0)
    share, scale = max(4 * dtypes.eps(a.dtype), VANISHES), max(scale, typical(magnitude(x)))
    found: list[str] = []
    answers = [*_above_quantiles(x, share, scale), *_above_quantiles(np.abs(x), share, scale)]
    if (columns := next((at for at in map(_differs, answers) if at is not None), None)) is not None:
        found.append(_moments(x[..., columns], names))
    elif any(_differs((_with_next(surely), _with_next(maybe))) is not None for surely, maybe in answers):
        text = say(
            "Each single element has the same distribution in {side} and {other}, but the dependence between neighbouring elements differs.",
            side=names[0],
            other=names[1],
        )
        found.append(text)
    is_whole = x == np.rint(x)
    if _differs((np.abs(x - np.rint(x)) > share * (np.abs(x) + scale), ~is_whole)) is not None:
        found.append(
            say(
                "Values that are whole numbers: {share} for {side}, and {other_share} for {other}.",
                **_shares(is_whole, names),
            )
        )
    return found


def _above_quantiles(x: Array, share: float, scale: float) -> Iterator[Answers]:
    """Each limit lies just above a value that occurs, so that a frequent value is clearly below it."""
    for value in np.quantile(x, _QUANTILES, axis=(0, 1), method="lower"):
        slack = share * (np.abs(value) + scale)
        yield x > value + 3 * slack, x > value + slack


def _with_next(holds: Array) -> Array:
    return holds & np.roll(holds, 1, axis=-1)


def _differs(answers: Answers) -> slice | None:
    """The elements for which one side says yes more often: all, or the one in which it shows best."""
    surely, maybe = answers
    d = surely.astype(np.float32) - maybe[::-1]

    @np.errstate(invalid="ignore")
    def z(d: Array) -> Array:
        return np.nan_to_num(d.sum(axis=1) / np.linalg.norm(d, axis=1)).max(axis=0)

    each = z(d)
    if each.max() > max(_Z, whole := z(d.sum(axis=2))):
        return slice(each.argmax(), each.argmax() + 1)
    return slice(None) if whole > _Z else None


def _shares(holds: Array, names: tuple[str, str]) -> dict[str, str]:
    share, other_share = (f"{side.mean():.1%}" for side in holds)
    return {"side": names[0], "share": share, "other": names[1], "other_share": other_share}


def _moments(x: Array, names: tuple[str, str]) -> str:
    first, second = (f"{side.mean():.3g} ± {side.std():.3g}" for side in x)
    return say(
        "Over {count} draws, in a sample of {elements} of the elements, the mean and standard deviation are {first} for {side}, and {second} for {other}.",
        count=x.shape[1],
        elements=x.shape[2],
        first=first,
        side=names[0],
        second=second,
        other=names[1],
    )

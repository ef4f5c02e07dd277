"""Judge a random operator, whose sides can't be compared element by element.

Under a fixed seed each side is an ordinary function, so its gradient must be that of its own forward.
And many draws of both sides must come from one distribution.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import is_identical
from opdiff.dtypes import Array
from opdiff.judge.findings import SIDES, Cause, Difference, Judgement, Note, Right, who_is_right
from opdiff.judge.sizes import magnitude, spread, typical
from opdiff.judge.thresholds import ENOUGH, VANISHES
from opdiff.judge.trial import Arrays, Trial
from opdiff.keys import OUT, Key
from opdiff.ops.facts import evaluate
from opdiff.sides.calls import FILL_BYTES, Absent, thinned
from opdiff.sides.worker.numeric import Loss
from opdiff.text.phrases import say

_FEWEST, _MOST = 128, 512  # draws. Below 60, no difference at all could pass the test.
_BUDGET = 1 << 21  # elements in all draws, unless the fewest have more
_Z = 8.0  # 1.3e-14 for each question, and below 1e-9 for all that one result is asked
_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)

Answers = tuple[Array, Array]
"""By side, draw and element: where a question surely holds, and where it may, given rounding."""


def judge_draws(trial: Trial, shapes: Judgement) -> Judgement:
    """Go on from the verdict `random`. Values that are only unset or undefined stay as they are."""
    if trial.seed is None or not (drawn := _drawn(trial)):
        return shapes
    size = max(x.size for x in (*trial.inputs.values(), *trial.runs[0].outputs.values()))
    count = max(_FEWEST, min(_MOST, _BUDGET // size))
    samples = _draws(trial, count) if trial.holds(trial.facts.same_distribution) else [{}, {}]
    compared = [key for key in drawn if all(key in sample for sample in samples)]
    found = [d for key in compared if key.is_output and (d := _output(trial, key, samples))]
    origin, derived = found[0].where if found else None, []
    for key in (key for key in trial.runs[0].values if key.kind == "grad"):
        fits = [_fit(trial, side, key) for side in (0, 1)]
        derived += [key] if all(fit and fit.is_right for fit in fits) else []
        if difference := _against_forward(trial, key, fits):
            found.append(difference)
        elif key in compared and not origin:
            found += filter(None, [_gradient(trial, key, samples)])
    checked = list(dict.fromkeys([*shapes.checked, *compared, *derived, *(d.where for d in found)]))
    if found:
        note = Note(OUT, "random", say("The values are random, so single elements can't be compared."))
        return Judgement("differs", found[0].summary, None, checked, found, [*shapes.notes, note])
    text = say("The values are random. Shapes and dtypes agree.")
    if compared:
        text = say("{text} In {count} draws, no difference in distribution shows.", text=text, count=count)
    if derived:
        more = "{text} Under a fixed seed, each side agrees with finite differences of its own forward in {places}."
        text = say(more, text=text, places=", ".join(derived))
    return replace(shapes, summary=text, checked=checked)


def _draws(trial: Trial, count: int, **options: Any) -> list[Arrays]:
    """For each side and result, a row for each draw."""
    runs = trial.rerun(draws=count, **options)
    return [{key: x for key, x in run.values.items() if not isinstance(x, Absent)} for run in runs]


def _drawn(trial: Trial) -> list[Key]:
    """The results that follow the seed, and not what the memory held."""

    def same(key: Key, others: list[Arrays]) -> list[bool]:
        return [key in b and is_identical(a[key], b[key]) for a, b in zip(first, others, strict=True)]

    if trial.is_large:
        return []
    first, other_seed = _draws(trial, ENOUGH), _draws(trial, ENOUGH, reseed=1)
    keys = [Key(key) for key, x in first[0].items() if x.size and x.shape == first[1].get(key, x[:0]).shape]
    if not any(key.is_output and not all(same(key, other_seed)) for key in keys):
        return []
    again = _draws(trial, ENOUGH, fill_byte=FILL_BYTES[1])
    keys = [key for key in keys if key.kind != "after" and all(same(key, again))]
    return keys if any(key.is_output and not all(same(key, other_seed)) for key in keys) else []


# Distributions


def _cause(trial: Trial, formula: Cause) -> Cause:
    """NaN, inf or a layout may be behind it, and no experiment here tells them from the formula."""
    is_plain = not trial.is_strided and all(np.isfinite(x).all() for x in trial.floats.values())
    return formula if is_plain else "unexplained"


def _output(trial: Trial, key: Key, samples: list[Arrays]) -> Difference | None:
    a, b = (sample[key] for sample in samples)
    if not (evidence := contrast(a, b, trial.names)):
        return None
    right: Right = "undecided"
    if (true := _true_draws(trial, len(a)) if key == OUT and a.dtype.kind != "c" else None) is not None:
        true = dtypes.cast(true, a.dtype)
        names = [(name, say("the definition")) for name in trial.names]
        errors = [contrast(x, true, pair) for x, pair in zip((a, b), names, strict=True)]
        if any(errors):
            right = who_is_right([not error for error in errors], "neither")
            evidence += [error[0] for error in errors if error]
    summary = say("The sides draw from different distributions. {text}", text=evidence[0])
    return Difference(key, _cause(trial, "forward-formula"), right, summary, tuple(evidence[1:]))


def _true_draws(trial: Trial, count: int) -> Array | None:
    if (formula := trial.facts.distribution) is None:
        return None
    arguments, size = trial.arguments(trial.inputs | trial.floats), trial.runs[0].outputs[OUT].shape
    rng = np.random.default_rng(trial.seed)
    try:
        return np.stack([thinned(evaluate(formula, arguments, rng=rng, size=size)) for _ in range(count)])
    except (TypeError, ValueError):  # the definition has no such parameters
        return None


def _gradient(trial: Trial, key: Key, samples: list[Arrays]) -> Difference | None:
    """This reaches the call's own dtype, and a surrogate gradient, which no finite difference gives."""
    scale = max((typical(magnitude(g)) for g in trial.upstream.values()), default=0.0)
    if not (evidence := contrast(samples[0][key], samples[1][key], trial.names, scale)):
        return None
    text = say("The outputs have the same distribution, but their gradients do not. {text}", text=evidence[0])
    return Difference(key, _cause(trial, "gradient-formula"), "undecided", text, tuple(evidence[1:]))


# Gradients under a fixed seed


class _Fit(NamedTuple):
    """A side's gradient beside the slope of its own forward, at the flat position where they are furthest apart."""

    position: int
    value: str
    slope: str
    is_wrong: bool
    is_right: bool


def _fit(trial: Trial, side: int, key: Key) -> _Fit | None:
    """In float64, and contiguous, since elements that share memory can't be moved one at a time."""
    (run,) = trial.rerun(sides=(side,), wide=True, contiguous=True)
    x, given = trial.floats[key.input], run.get(key)
    if isinstance(given, Absent) and given.kind == "none":
        given = np.zeros_like(x)
    fed = [where for where, y in run.outputs.items() if where in trial.upstream and y.itemsize >= 8]
    if not (isinstance(given, np.ndarray) and given.shape == x.shape and x.size and fed):
        return None
    largest = np.argsort(-magnitude(given), axis=None)[: ENOUGH // 2]  # dropout leaves many zeros
    at = np.union1d(spread(x.size, ENOUGH // 2), largest)

    def forward(moved: Array) -> list[Array]:
        (again,) = trial.rerun({key.input: moved}, backward=False, sides=(side,), wide=True, contiguous=True)
        return [again.outputs.get(where, np.full(run.outputs[where].shape, np.nan)) for where in fed]

    if not all(np.allclose(y, run.outputs[k]) for k, y in zip(fed, forward(x), strict=True)):
        return None  # without backward, it takes a kernel that draws other numbers
    slopes = Loss(forward, x, [trial.upstream[where] for where in fed], is_elementwise=False).gradient(at)
    sizes = np.abs(slopes.value)
    excess = np.nan_to_num(np.abs(given.flat[at] - slopes.value) - 2 * slopes.bound - VANISHES * sizes)
    i, is_telling = excess.argmax(), bool((sizes > ENOUGH * slopes.bound).any())
    shown = f"{given.flat[at[i]]:.5g}", f"{slopes.value[i]:.5g}"
    return _Fit(int(at[i]), *shown, is_wrong=excess[i] > 0, is_right=excess[i] <= 0 and is_telling)


def _against_forward(trial: Trial, key: Key, fits: list[_Fit | None]) -> Difference | None:
    """A side is blamed only if the other shows that the gradient is meant to be the derivative."""
    for side, (fit, other) in enumerate((fits, fits[::-1])):
        if not (fit and fit.is_wrong and other and other.is_right):
            continue
        text = "With a fixed seed, the gradient of {other} is the derivative of its own output, but the gradient of {side} is not."
        where = "In float64, at flat position {position}, {side} gives {value}, and finite differences give {slope}."
        evidence = trial.say(where, side, **fit._asdict())
        cause: Cause = "missing-gradient" if trial.runs[side].array(key) is None else "gradient-formula"
        return Difference(key, cause, SIDES[1 - side], trial.say(text, side), (evidence,))
    return None


# The test of two samples


def contrast(a: Array, b: Array, names: tuple[str, str], scale: float = 0.0) -> list[str]:
    """A sentence for each way in which two samples differ. Rounding errors are those of values of at least `scale`.

    A sample has a row for each draw. Only the rows are taken to be independent: the elements of one draw may hang
    together, as a softmax's do. Each question, such as "is it above the median?", is put to every element and to the
    draws as a whole. If the samples are alike, the differences d between their rows are symmetric about 0. By Hoeffding's
    inequality, sum(d) then exceeds z * norm(d) with a probability below exp(-z * z / 2), whatever the distribution.
    """
    x = np.stack([dtypes.widen(a), dtypes.widen(b)]) * 1.0
    x = x.view(np.float64)  # the parts of a complex number are two elements
    is_finite, sides = np.isfinite(x), {"side": names[0], "other": names[1]}
    if _differs((~is_finite, ~is_finite)) is not None:
        text = "Values that are NaN or inf: {share} for {side}, and {other_share} for {other}."
        return [say(text, **sides, **_shares(~is_finite))]
    x = np.where(is_finite, x, 0.0)
    share, scale = max(4 * dtypes.eps(a.dtype), VANISHES), max(scale, typical(magnitude(x)))
    found: list[str] = []
    answers = [*_above_quantiles(x, share, scale), *_above_quantiles(np.abs(x), share, scale)]
    if (columns := next((at for at in map(_differs, answers) if at is not None), None)) is not None:
        first, second = (f"{side.mean():.3g} ± {side.std():.3g}" for side in x[..., columns])
        sizes = {"count": x.shape[1], "elements": x[..., columns].shape[2]}
        text = "Over {count} draws, in a sample of {elements} of the elements, the mean and standard deviation are {first} for {side}, and {second} for {other}."
        found.append(say(text, **sizes, **sides, first=first, second=second))
    elif any(_differs((_with_next(surely), _with_next(maybe))) is not None for surely, maybe in answers):
        text = "Each single element has the same distribution in {side} and {other}, but the dependence between neighbouring elements differs."
        found.append(say(text, **sides))
    is_whole = x == np.rint(x)
    if _differs((np.abs(x - np.rint(x)) > share * (np.abs(x) + scale), ~is_whole)) is not None:
        text = "Values that are whole numbers: {share} for {side}, and {other_share} for {other}."
        found.append(say(text, **sides, **_shares(is_whole)))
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


def _shares(holds: Array) -> dict[str, str]:
    return {"share": f"{holds[0].mean():.1%}", "other_share": f"{holds[1].mean():.1%}"}

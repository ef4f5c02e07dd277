"""Differences that need no look at the digits: a gradient that is missing, a shape, a dtype."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array, number_text
from opdiff.judge import conventions, truth
from opdiff.judge.findings import SIDES, Difference, Note, who_is_right
from opdiff.judge.interventions import redraw
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import is_near, largest, spread
from opdiff.judge.thresholds import GROSS, SAMPLE
from opdiff.judge.trial import Trial
from opdiff.keys import OUT, Key
from opdiff.sides.calls import Absent
from opdiff.text.phrases import say


def one_gradient(trial: Trial, key: Key, diagnose: bool) -> Difference:
    """One side computes a gradient, and the other doesn't."""
    side = int(trial.runs[0].array(key) is None)
    gradient, absent = trial.runs[side].array(key), trial.runs[1 - side].values[key]
    assert gradient is not None and isinstance(absent, Absent)
    name, other = trial.names[1 - side], trial.names[side]
    facts = {"side": name, "other": other, "name": key.input, "message": absent.message}
    if absent.kind == "raises":
        summary = say(
            "{other} computes the gradient of {name}, and {side} raises in backward: {message}", **facts
        )
    elif absent.kind == "refused":
        summary = say("{other} computes the gradient of {name}, and {side} refuses to: {message}", **facts)
    elif gradient.any() or not gradient.size:
        summary = say("{side} gives no gradient for {name}, and {other} computes one.", **facts)
    else:
        summary = say("{side} gives no gradient for {name}, and {other} gives zeros.", **facts)
    found = Difference(key, "missing-gradient", "undecided", summary, refused=absent.kind == "refused")
    if absent.kind == "raises":
        owed = say("{side} accepts the call in forward, so its backward must not raise.", **facts)
        found = replace(found, cause="raises", right=SIDES[side], evidence=(owed,))
    return _verified(trial, found, gradient, side) if diagnose else found


def _verified(trial: Trial, found: Difference, gradient: Array, side: int) -> Difference:
    """Check the only gradient that there is against the forward that it belongs to."""
    significant = np.flatnonzero(np.isfinite(gradient) & ((gradient != 0) | (not gradient.any())))
    pair = ResultPair(trial, found.where, (gradient, gradient), significant[spread(significant.size)])
    name = trial.names[side]
    if (known := truth.from_forward(pair, pair.given, side)) is None:
        return found
    if (np.abs(known.values) <= known.bound).all() and not gradient.any():
        zero = say("Finite differences are zero too: the output does not change with this input.")
        elsewhere = [pair.each(redraw, sign)[side] for sign in (1, -1)]
        if any(x is not None and largest([x]) for x in elsewhere):
            zero = say(
                "The gradient is zero only at these inputs. On other inputs, {side} gives a gradient that is not zero.",
                side=name,
            )
        elif found.cause == "missing-gradient" and not found.refused:  # which is one way to say zero
            return replace(found, right="both", evidence=(zero,))
        return replace(found, right=SIDES[side], evidence=(*found.evidence, zero))
    if (truth.errors(pair, known)[side] > 1).any():
        pair.sensitivity = pair.measure_sensitivity()
    error = distance(pair.values[side][known.rows], known.values)
    if ((truth.errors(pair, known)[side] > 1) & (error > GROSS**2 * largest([gradient]))).any():
        doubt = say("Finite differences don't confirm the gradient of {side} either.", side=name)
        return replace(found, right="undecided", evidence=(doubt,))
    shown = int(np.argmax(np.abs(known.values)))
    if error[shown] > GROSS * abs(known.values[shown]):  # too rough to confirm anything
        return found
    confirmed = say(
        "Finite differences in float64 confirm the gradient of {side}: {truth} for {element}.",
        side=name,
        truth=truth.value_text(known.values[shown], np.asarray(known.bound)[shown], pair.tolerance.dtype),
        element=pair.element(known.rows[shown]),
    )
    theirs = trial.runs[1 - side].outputs
    is_true = all(is_near(x, theirs.get(k, x), GROSS) for k, x in trial.runs[side].outputs.items())
    values = known.whole(pair) if is_true else None  # the derivative of a doubtful output is no true value
    return replace(found, right=SIDES[side], evidence=(*found.evidence, confirmed), truth=values)


def no_gradient(trial: Trial, key: Key) -> Note | None:
    """Neither side has this gradient. It gets a note if one of them raised."""
    for name, run in zip(trial.names, trial.runs, strict=True):
        if isinstance(absent := run.get(key), Absent) and absent.kind != "none":
            text = say(
                "Neither side computes this gradient. When it is requested, {side} raises {message}",
                side=name,
                message=absent.message,
            )
            return Note(key, "no-gradient", text)
    return None


def other_outputs(trial: Trial) -> Difference:
    listed = [", ".join(list(run.outputs)[:8]) or "None" for run in trial.runs]
    summary = say(
        "{a} returns {a_outputs}, and {b} returns {b_outputs}.",
        a=trial.names[0], a_outputs=listed[0], b=trial.names[1], b_outputs=listed[1],
    )  # fmt: skip
    return Difference(OUT, "shape", "undecided", summary)


def other_shape(trial: Trial, key: Key, a: Array, b: Array) -> Difference:
    summary = say(
        "{a} gives the shape {a_shape}, and {b} gives {b_shape}.",
        a=trial.names[0], a_shape=list(a.shape), b=trial.names[1], b_shape=list(b.shape),
    )  # fmt: skip
    if key.is_gradient:
        shape = trial.inputs[key.input].shape
        evidence = say("A gradient has the shape of its input, {shape}.", shape=list(shape))
        return Difference(
            key, "shape", who_is_right([a.shape == shape, b.shape == shape]), summary, (evidence,)
        )
    expected = truth.defined(trial, trial.facts.definition).get(key)
    if expected is None:
        return Difference(key, "shape", "undecided", summary)
    right = who_is_right([is_near(x, expected) for x in (a, b)])
    evidence = say("By the definition, the result has the shape {shape}.", shape=list(expected.shape))
    return Difference(key, "shape", right, summary, (evidence,), truth=np.ma.array(expected))


def other_dtype(trial: Trial, key: Key, a: Array, b: Array) -> Difference:
    """It has a mask if one side's values are the other's, cast to a dtype that can't hold them."""
    kinds = [dtypes.name_of(x.dtype) for x in (a, b)]
    summary = say(
        "{a} gives {a_dtype}, and {b} gives {b_dtype}.",
        a=trial.names[0], a_dtype=kinds[0], b=trial.names[1], b_dtype=kinds[1],
    )  # fmt: skip
    for side, (narrow, whole) in enumerate([(a, b), (b, a)]):
        if dtypes.is_inexact(narrow.dtype) and dtypes.is_inexact(whole.dtype):
            lost = np.isinf(narrow) & np.isfinite(whole)  # rounding to the narrower float is expected
        else:
            changes = (dtypes.cast(narrow, whole.dtype) != whole) & ~np.isnan(whole)
            lost = changes | (distance(narrow, whole) > 0)
        if not lost.any() or (distance(dtypes.cast(whole, narrow.dtype), narrow)[lost] > 0).any():
            continue
        at = np.flatnonzero(lost)
        evidence = say(
            "{dtype} can't hold the result: {value} becomes {wrapped}.",
            dtype=kinds[side], value=number_text(whole.flat[at[0]]), wrapped=number_text(narrow.flat[at[0]]),
        )  # fmt: skip
        is_right = not dtypes.is_inexact(whole.dtype) and narrow.dtype != bool
        if not is_right:
            pair = ResultPair(trial, key, (a, b), at[spread(at.size, SAMPLE)])
            known = truth.establish(pair, pair.given, ())
            is_right = known is not None and truth.weigh(pair, known) == SIDES[1 - side]
        right = SIDES[1 - side] if is_right else "undecided"
        return Difference(key, "dtype", right, summary, (evidence,), count=at.size, mask=np.asarray(lost))
    if excuse := conventions.excuse(trial, "dtype"):
        return Difference(key, "dtype", "both", summary, (excuse,))
    asked = trial.arguments(trial.inputs).get("dtype") if key == OUT else None
    if (asked := getattr(asked, "name", asked)) in kinds:
        evidence = say("The call asks for {dtype}.", dtype=asked)
        return Difference(key, "dtype", SIDES[kinds.index(asked)], summary, (evidence,))
    return Difference(key, "dtype", "undecided", summary)

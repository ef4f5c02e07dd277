"""Differences that need no look at the digits: a side without results, a missing gradient, a shape, a dtype."""

from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array, number_text
from opdiff.judge import conventions, truth
from opdiff.judge.findings import SIDES, Difference, Judgement, Note, Right, who_is_right
from opdiff.judge.interventions import redraw
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import is_near, largest, spread
from opdiff.judge.thresholds import GROSS, SAMPLE
from opdiff.judge.trial import Arrays, Trial
from opdiff.keys import OUT, Key
from opdiff.sides.calls import FILL_BYTES, Absent, Failure, Run
from opdiff.text.phrases import say

_FAILURES = {
    "crash": "{side} died in {phase} ({signal}).{output}",
    "timeout": "{side} hung in {phase}: {message}.",
    "too-large": "{side} ran out of memory in {phase}: {message}",
    "no-kernel": "{side} has no kernel for this call: {message}",
    "no-twin": "There is no twin for this call: {message}",
    "error": "opdiff failed while running {side}, which is not the framework's fault: {message}",
    "raises": "{side} raises {message}",
}


def describe_failure(side: str, failure: Failure) -> str:
    facts = {"side": side, "phase": failure.phase, "message": failure.message, "signal": failure.signal}
    return say(_FAILURES[failure.kind], **facts, output=f" {failure.message}" if failure.message else "")


def judge_failure(trial: Trial, diagnose: bool) -> Judgement | None:
    failures = [(trial.names[i], run.failure) for i, run in enumerate(trial.runs) if run.failure]
    kinds = {failure.kind: (name, failure) for name, failure in reversed(failures)}
    if not failures:
        return None
    for kind in ("crash", "timeout", "too-large", "no-kernel", "no-twin"):
        if kind in kinds:
            return Judgement(kind, describe_failure(*kinds[kind]))
    if len(failures) == 2 and "raises" in kinds:  # a twin may trip over a call that is invalid anyway
        first, second = (describe_failure(*failure) for failure in failures)
        return Judgement("rejected", say("Neither side accepts the call. {a} {b}", a=first, b=second))
    if "error" in kinds:
        return Judgement("error", describe_failure(*kinds["error"]))
    side, message = int(trial.runs[0].failure is None), failures[0][1].message
    summary = trial.say("{other} computes a result, and {side} raises {message}", side, message=message)
    found = Difference(OUT, "raises", "undecided", summary)
    if diagnose and (weighed := _weigh_refusal(trial, side, message)):
        found = replace(found, right=weighed[0], evidence=(weighed[1],))
    return Judgement("differs", summary, differences=[found])


def _weigh_refusal(trial: Trial, side: int, message: str) -> tuple[Right, str] | None:
    """A refusal is usually a choice, so it takes evidence to call it right or wrong."""
    other, outputs = 1 - side, trial.runs[1 - side].outputs

    def again(side: int, changed: Arrays | None = None, **options: Any) -> Run:
        return trial.rerun(changed, backward=False, sides=(side,), **options)[0]

    refilled = again(other, fill_byte=FILL_BYTES[1])
    has_died = refilled.failure is not None and refilled.failure.kind == "crash"
    is_stable = all(is_near(x, outputs[k]) for k, x in refilled.outputs.items() if k in outputs)
    if not trial.facts.random and (has_died or not is_stable):
        text = "The result of {other} is garbage: it depends on what the memory held before."
        return SIDES[side], trial.say(text, side)
    if excuse := conventions.excuse(trial, "raises"):
        return "both", excuse
    expected = truth.defined(trial, trial.facts.definition)
    if not all(key in outputs and is_near(outputs[Key(key)], x) for key, x in expected.items()):
        return None
    filled = {name: np.ones([n or 1 for n in x.shape]) for name, x in trial.inputs.items() if not x.size}
    is_mixed = trial.facts.elementwise and len(set(trial.input_dtypes)) > 1
    if side not in trial.twins and trial.holds(trial.facts.documented):
        text = "The documentation of {side} allows this form of the call."
    elif expected and message.startswith("SystemError"):
        text = "That is an internal error, not a deliberate refusal, and the result of {other} matches the definition."
    elif trial.is_strided and not again(side, contiguous=True).failure:
        text = "{side} accepts the same values in contiguous tensors."
    elif filled and expected and not again(side, filled).failure:
        text = "{side} accepts the call when no tensor is empty, and the result of {other} matches the definition."
    elif is_mixed and "Type promotion only support" in message:
        text = "{side} documents which dtypes it promotes, and these are not among them."
        return "both", trial.say(text, side)
    else:
        return None
    return SIDES[other], trial.say(text, side)


def one_gradient(trial: Trial, key: Key, diagnose: bool) -> Difference:
    """One side computes a gradient, and the other doesn't."""
    side = int(trial.runs[0].array(key) is None)
    gradient, absent = trial.runs[side].array(key), trial.runs[1 - side].values[key]
    assert gradient is not None and isinstance(absent, Absent)
    if absent.kind == "raises":
        text = "{other} computes the gradient of {name}, and {side} raises in backward: {message}"
    elif absent.kind == "refused":
        text = "{other} computes the gradient of {name}, and {side} refuses to: {message}"
    elif gradient.any() or not gradient.size:
        text = "{side} gives no gradient for {name}, and {other} computes one."
    else:
        text = "{side} gives no gradient for {name}, and {other} gives zeros."
    summary = trial.say(text, 1 - side, name=key.input, message=absent.message)
    found = Difference(key, "missing-gradient", "undecided", summary, refused=absent.kind == "refused")
    if absent.kind == "raises":
        owed = trial.say("{side} accepts the call in forward, so its backward must not raise.", 1 - side)
        found = replace(found, cause="raises", right=SIDES[side], evidence=(owed,))
    return _verified(trial, found, gradient, side) if diagnose else found


def _verified(trial: Trial, found: Difference, gradient: Array, side: int) -> Difference:
    """Check the only gradient that there is against the forward that it belongs to."""
    significant = np.flatnonzero(np.isfinite(gradient) & ((gradient != 0) | (not gradient.any())))
    pair = ResultPair(trial, found.where, (gradient, gradient), significant[spread(significant.size)])
    if (known := truth.from_forward(pair, pair.given, side)) is None:
        return found
    if (np.abs(known.values) <= known.bound).all() and not gradient.any():
        text = "Finite differences are zero too: the output does not change with this input."
        if any(x is not None and largest([x]) for x in [pair.each(redraw, sign)[side] for sign in (1, -1)]):
            text = "The gradient is zero only at these inputs. On other inputs, {side} gives a gradient that is not zero."
        elif found.cause == "missing-gradient" and not found.refused:  # which is one way to say zero
            return replace(found, right="both", evidence=(say(text),))
        return replace(found, right=SIDES[side], evidence=(*found.evidence, trial.say(text, side)))
    if (truth.errors(pair, known)[side] > 1).any():
        pair.sensitivity = pair.measure_sensitivity()
    error = distance(pair.values[side][known.rows], known.values)
    if ((truth.errors(pair, known)[side] > 1) & (error > GROSS**2 * largest([gradient]))).any():
        doubt = trial.say("Finite differences don't confirm the gradient of {side} either.", side)
        return replace(found, right="undecided", evidence=(doubt,))
    shown = int(np.argmax(np.abs(known.values)))
    if error[shown] > GROSS * abs(known.values[shown]):  # too rough to confirm anything
        return found
    true = truth.value_text(known.values[shown], np.asarray(known.bound)[shown], pair.tolerance.dtype)
    text = "Finite differences in float64 confirm the gradient of {side}: {truth} for {element}."
    text = trial.say(text, side, truth=true, element=pair.element(known.rows[shown]))
    theirs = trial.runs[1 - side].outputs
    is_true = all(is_near(x, theirs.get(k, x), GROSS) for k, x in trial.runs[side].outputs.items())
    values = known.whole(pair) if is_true else None  # the derivative of a doubtful output is no true value
    return replace(found, right=SIDES[side], evidence=(*found.evidence, text), truth=values)


def uncompared(trial: Trial, key: Key) -> Note | None:
    """The note for a gradient that a side has no kernel for; or that neither has, if one of them raised."""
    both_lack_it = all(run.array(key) is None for run in trial.runs)
    for side, run in enumerate(trial.runs):
        if not isinstance(absent := run.get(key), Absent) or absent.kind == "none":
            continue
        if both_lack_it:
            text = "Neither side computes this gradient. When it is requested, {side} raises {message}"
            return Note(key, "no-gradient", trial.say(text, side, message=absent.message))
        if absent.kind == "no-kernel":
            return Note(key, "no-kernel", trial.say(_FAILURES["no-kernel"], side, message=absent.message))
    return None


def other_outputs(trial: Trial) -> Difference:
    outputs = tuple(", ".join(list(run.outputs)[:8]) or "None" for run in trial.runs)
    summary = trial.say("{a} returns {a_outputs}, and {b} returns {b_outputs}.", outputs=outputs)
    return Difference(OUT, "shape", "undecided", summary)


def other_shape(trial: Trial, key: Key, a: Array, b: Array) -> Difference:
    shapes = list(a.shape), list(b.shape)
    summary = trial.say("{a} gives the shape {a_shape}, and {b} gives {b_shape}.", shape=shapes)
    if key.is_gradient:
        shape = trial.inputs[key.input].shape
        evidence = say("A gradient has the shape of its input, {shape}.", shape=list(shape))
        right = who_is_right([a.shape == shape, b.shape == shape])
        return Difference(key, "shape", right, summary, (evidence,))
    if (expected := truth.defined(trial, trial.facts.definition).get(key)) is None:
        return Difference(key, "shape", "undecided", summary)
    right = who_is_right([is_near(x, expected) for x in (a, b)])
    evidence = say("By the definition, the result has the shape {shape}.", shape=list(expected.shape))
    return Difference(key, "shape", right, summary, (evidence,), truth=np.ma.array(expected))


def other_dtype(trial: Trial, key: Key, a: Array, b: Array) -> Difference:
    """It has a mask if one side's values are the other's, cast to a dtype that can't hold them."""
    kinds = dtypes.name_of(a.dtype), dtypes.name_of(b.dtype)
    summary = trial.say("{a} gives {a_dtype}, and {b} gives {b_dtype}.", dtype=kinds)
    for side, (narrow, whole) in enumerate([(a, b), (b, a)]):
        if dtypes.is_inexact(narrow.dtype) and dtypes.is_inexact(whole.dtype):
            lost = np.isinf(narrow) & np.isfinite(whole)  # rounding to the narrower float is expected
        else:
            changes = (dtypes.cast(narrow, whole.dtype) != whole) & ~np.isnan(whole)
            lost = changes | (distance(narrow, whole) > 0)
        if not lost.any() or (distance(dtypes.cast(whole, narrow.dtype), narrow)[lost] > 0).any():
            continue
        at = np.flatnonzero(lost)
        value, wrapped = (number_text(x.flat[at[0]]) for x in (whole, narrow))
        facts = {"dtype": kinds[side], "value": value, "wrapped": wrapped}
        evidence = say("{dtype} can't hold the result: {value} becomes {wrapped}.", **facts)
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

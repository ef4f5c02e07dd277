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
    difference = _one_side_raises(trial, int(trial.runs[0].failure is None), diagnose)
    return Judgement("differs", difference.summary, differences=[difference])


def _one_side_raises(trial: Trial, side: int, diagnose: bool) -> Difference:
    """A refusal is usually a choice, so it takes evidence to call it right or wrong."""
    failure = trial.runs[side].failure
    assert failure is not None
    names = {"side": trial.names[side], "other": trial.names[1 - side], "message": failure.message}
    summary = say("{other} computes a result, and {side} raises {message}", **names)
    found = _weigh_refusal(trial, side, names) if diagnose else None
    return Difference(OUT, "raises", found[0] if found else "undecided", summary, found[1:] if found else ())


def _weigh_refusal(trial: Trial, side: int, names: dict[str, str]) -> tuple[Right, str] | None:
    other, outputs = 1 - side, trial.runs[1 - side].outputs

    def again(side: int, changed: Arrays | None = None, **options: Any) -> Run:
        return trial.rerun(changed, backward=False, sides=(side,), **options)[0]

    refilled = again(other, fill_byte=FILL_BYTES[1])
    has_died = refilled.failure is not None and refilled.failure.kind == "crash"
    is_stable = all(is_near(x, outputs[k]) for k, x in refilled.outputs.items() if k in outputs)
    if not trial.facts.random and (has_died or not is_stable):
        text = say("The result of {other} is garbage: it depends on what the memory held before.", **names)
        return SIDES[side], text
    if excuse := conventions.excuse(trial, "raises"):
        return "both", excuse
    expected = truth.defined(trial, trial.facts.definition)
    if not all(key in outputs and is_near(outputs[Key(key)], x) for key, x in expected.items()):
        return None
    filled = {name: np.ones([n or 1 for n in x.shape]) for name, x in trial.inputs.items() if not x.size}
    is_mixed = trial.facts.elementwise and len({x.dtype for x in trial.inputs.values()}) > 1
    if side not in trial.twins and trial.holds(trial.facts.documented):
        text = say("The documentation of {side} allows this form of the call.", **names)
    elif expected and names["message"].startswith("SystemError"):
        text = say(
            "That is an internal error, not a deliberate refusal, and the result of {other} matches the definition.",
            **names,
        )
    elif trial.is_strided and not again(side, contiguous=True).failure:
        text = say("{side} accepts the same values in contiguous tensors.", **names)
    elif filled and expected and not again(side, filled).failure:
        text = say(
            "{side} accepts the call when no tensor is empty, and the result of {other} matches the definition.",
            **names,
        )
    elif is_mixed and "Type promotion only support" in names["message"]:
        text = say("{side} documents which dtypes it promotes, and these are not among them.", **names)
        return "both", text
    else:
        return None
    return SIDES[other], text


def describe_failure(side: str, failure: Failure) -> str:
    facts = {"side": side, "phase": failure.phase, "message": failure.message, "signal": failure.signal}
    match failure.kind:
        case "crash":
            output = f" {failure.message}" if failure.message else ""
            return say("{side} died in {phase} ({signal}).{output}", **facts, output=output)
        case "timeout":
            return say("{side} hung in {phase}: {message}.", **facts)
        case "too-large":
            return say("{side} ran out of memory in {phase}: {message}", **facts)
        case "no-kernel":
            return say("{side} has no kernel for this call: {message}", **facts)
        case "no-twin":
            return say("There is no twin for this call: {message}", **facts)
        case "error":
            return say(
                "opdiff failed while running {side}, which is not the framework's fault: {message}", **facts
            )
    return say("{side} raises {message}", **facts)


def one_gradient(trial: Trial, key: Key, diagnose: bool) -> Difference:
    """One side computes a gradient, and the other doesn't."""
    side = int(trial.runs[0].array(key) is None)
    gradient, absent = trial.runs[side].array(key), trial.runs[1 - side].values[key]
    assert gradient is not None and isinstance(absent, Absent)
    name, other = trial.names[1 - side], trial.names[side]
    facts = {"side": name, "other": other, "name": key.input, "message": absent.message}
    if absent.kind == "raises":
        text = say(
            "{other} computes the gradient of {name}, and {side} raises in backward: {message}", **facts
        )
    elif absent.kind == "refused":
        text = say("{other} computes the gradient of {name}, and {side} refuses to: {message}", **facts)
    elif gradient.any() or not gradient.size:
        text = say("{side} gives no gradient for {name}, and {other} computes one.", **facts)
    else:
        text = say("{side} gives no gradient for {name}, and {other} gives zeros.", **facts)
    found = Difference(key, "missing-gradient", "undecided", text, refused=absent.kind == "refused")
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
    true = truth.value_text(known.values[shown], np.asarray(known.bound)[shown], pair.tolerance.dtype)
    facts = {"side": name, "truth": true, "element": pair.element(known.rows[shown])}
    text = say(
        "Finite differences in float64 confirm the gradient of {side}: {truth} for {element}.", **facts
    )
    theirs = trial.runs[1 - side].outputs
    is_true = all(is_near(x, theirs.get(k, x), GROSS) for k, x in trial.runs[side].outputs.items())
    values = known.whole(pair) if is_true else None  # the derivative of a doubtful output is no true value
    return replace(found, right=SIDES[side], evidence=(*found.evidence, text), truth=values)


def uncompared(trial: Trial, key: Key) -> Note | None:
    """The note for a gradient that a side has no kernel for; or that neither has, if one of them raised."""
    both_lack_it = all(run.array(key) is None for run in trial.runs)
    for name, run in zip(trial.names, trial.runs, strict=True):
        if not isinstance(absent := run.get(key), Absent) or absent.kind == "none":
            continue
        facts = {"side": name, "message": absent.message}
        if both_lack_it:
            text = say(
                "Neither side computes this gradient. When it is requested, {side} raises {message}", **facts
            )
            return Note(key, "no-gradient", text)
        if absent.kind == "no-kernel":
            return Note(key, "no-kernel", say("{side} has no kernel for this call: {message}", **facts))
    return None


def other_outputs(trial: Trial) -> Difference:
    facts = truth.by_side(trial, outputs=[", ".join(list(run.outputs)[:8]) or "None" for run in trial.runs])
    summary = say("{a} returns {a_outputs}, and {b} returns {b_outputs}.", **facts)
    return Difference(OUT, "shape", "undecided", summary)


def other_shape(trial: Trial, key: Key, a: Array, b: Array) -> Difference:
    facts = truth.by_side(trial, shape=[list(a.shape), list(b.shape)])
    summary = say("{a} gives the shape {a_shape}, and {b} gives {b_shape}.", **facts)
    if key.is_gradient:
        shape = trial.inputs[key.input].shape
        evidence = say("A gradient has the shape of its input, {shape}.", shape=list(shape))
        right = who_is_right([a.shape == shape, b.shape == shape])
        return Difference(key, "shape", right, summary, (evidence,))
    expected = truth.defined(trial, trial.facts.definition).get(key)
    if expected is None:
        return Difference(key, "shape", "undecided", summary)
    right = who_is_right([is_near(x, expected) for x in (a, b)])
    evidence = say("By the definition, the result has the shape {shape}.", shape=list(expected.shape))
    return Difference(key, "shape", right, summary, (evidence,), truth=np.ma.array(expected))


def other_dtype(trial: Trial, key: Key, a: Array, b: Array) -> Difference:
    """It has a mask if one side's values are the other's, cast to a dtype that can't hold them."""
    kinds = [dtypes.name_of(x.dtype) for x in (a, b)]
    summary = say("{a} gives {a_dtype}, and {b} gives {b_dtype}.", **truth.by_side(trial, dtype=kinds))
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

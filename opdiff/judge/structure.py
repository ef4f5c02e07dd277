"""Differences that need no look at the digits: a gradient that is missing, a shape, a dtype."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array, number_text
from opdiff.judge import noise, truth
from opdiff.judge.compare import distance
from opdiff.judge.dispute import Dispute
from opdiff.judge.findings import SIDES, Difference, Note, Right
from opdiff.judge.trial import Trial
from opdiff.judge.truth import Opinion
from opdiff.phrases import say
from opdiff.sides.calls import Absent


def one_gradient(trial: Trial, where: str, diagnose: bool) -> Difference:
    """One side computes a gradient, and the other doesn't."""
    side = int(trial.runs[0].array(where) is None)
    gradient, absent = trial.runs[side].array(where), trial.runs[1 - side].values[where]
    assert gradient is not None and isinstance(absent, Absent)
    facts = {"side": trial.names[1 - side], "other": trial.names[side], "name": where.removeprefix("grad:")}
    if absent.kind == "raises":
        summary = say(
            "{other} computes the gradient of {name}, and {side} raises in backward: {message}",
            **facts,
            message=absent.message,
        )
    elif absent.kind == "refused":
        summary = say(
            "{other} computes the gradient of {name}, and {side} refuses to: {message}",
            **facts,
            message=absent.message,
        )
    elif gradient.any() or not gradient.size:
        summary = say("{side} gives no gradient for {name}, and {other} computes one.", **facts)
    else:
        summary = say("{side} gives no gradient for {name}, and {other} gives zeros.", **facts)
    known = _verified(Dispute(trial, where, (gradient, gradient)), side) if diagnose else Opinion()
    return Difference(
        *(
            where,
            "raises" if absent.kind == "raises" else "missing-gradient",
            known.right,
            summary,
            known.evidence,
        ),
        refused=absent.kind == "refused",
        truth=known.true_values(gradient.shape),
    )


def _verified(dispute: Dispute, side: int) -> Opinion:
    """Check the only gradient that there is against the forward that it belongs to."""
    gradient, name = dispute.values[side], dispute.trial.names[side]
    telling = np.isfinite(gradient) & ((gradient != 0) | (not gradient.any()))
    known = truth.from_forward(dispute, np.asarray(telling), (side,))
    if known is None:
        return Opinion()
    if (np.abs(known.values) <= known.slack).all() and not gradient.any():
        return Opinion(
            "undecided", (say("Finite differences are zero too: the output doesn't move with this input."),)
        )
    dispute = Dispute(
        dispute.trial,
        dispute.where,
        dispute.results,
        noise.sensitivity(dispute.trial, dispute.where, dispute.shape),
    )
    if (truth.scores(dispute, known)[side] > dispute.limit).any():
        return Opinion(
            "undecided", (say("Finite differences don't confirm the gradient of {side} either.", side=name),)
        )
    evidence = say(
        "Finite differences in float64 confirm the gradient of {side}: {truth} for {element}.",
        side=name,
        truth=f"{known.values[0]:.7g}",
        element=dispute.element(known.at[0]),
    )
    return Opinion(SIDES[side], (evidence,), known)


def no_gradient(trial: Trial, where: str) -> Note | None:
    """Neither side has this gradient. That is worth a word if one of them raised."""
    for name, run in zip(trial.names, trial.runs, strict=True):
        absent = run.values.get(where)
        if isinstance(absent, Absent) and absent.kind != "none":
            text = say(
                "Neither side computes this gradient; asked for it, {side} raises {message}",
                side=name,
                message=absent.message,
            )
            return Note(where, "no-gradient", text)
    return None


def other_outputs(trial: Trial) -> Difference:
    listed = [", ".join(list(run.outputs)[:8]) or "None" for run in trial.runs]
    summary = say(
        "{a} returns {a_outputs}, and {b} returns {b_outputs}.",
        a=trial.names[0], a_outputs=listed[0], b=trial.names[1], b_outputs=listed[1],
    )  # fmt: skip
    return Difference("out", "shape", "undecided", summary)


def other_shape(trial: Trial, where: str, a: Array, b: Array) -> Difference:
    names = {"a": trial.names[0], "b": trial.names[1]}
    summary = say(
        "{a} gives the shape {a_shape}, and {b} gives {b_shape}.",
        **names,
        a_shape=list(a.shape),
        b_shape=list(b.shape),
    )
    if where.startswith("grad:"):
        shape = trial.inputs[where.removeprefix("grad:")].shape
        evidence = say("A gradient has the shape of its input, {shape}.", shape=list(shape))
        return Difference(where, "shape", _only([a.shape == shape, b.shape == shape]), summary, (evidence,))
    expected = truth.defined(trial).get(where)
    if expected is None:
        return Difference(where, "shape", "undecided", summary)
    right = _only([noise.is_near(x, expected) for x in (a, b)])
    evidence = say("By the definition, the result has the shape {shape}.", shape=list(expected.shape))
    return Difference(where, "shape", right, summary, (evidence,), truth=np.ma.array(expected))


def other_dtype(trial: Trial, where: str, a: Array, b: Array) -> tuple[Difference, bool]:
    """The difference, and whether it accounts for the values too."""
    kinds = [dtypes.name_of(x.dtype) for x in (a, b)]
    names = {"a": trial.names[0], "b": trial.names[1]}
    summary = say(
        "{a} gives {a_dtype}, and {b} gives {b_dtype}.", **names, a_dtype=kinds[0], b_dtype=kinds[1]
    )
    wide = int(_holds_more(b, a))
    narrow, whole = (a, b)[1 - wide], (a, b)[wide]
    lost = distance(a, b) > 0
    if dtypes.is_inexact(narrow.dtype):  # rounding to the narrower float is expected; overflowing it is not
        lost &= np.isinf(narrow)
    if not lost.any() or (distance(dtypes.cast(whole.real, narrow.dtype), narrow)[lost] > 0).any():
        return Difference(where, "dtype", "undecided", summary), False
    first = int(np.argmax(lost))
    evidence = say(
        "{dtype} can't hold the result: {value} becomes {wrapped}.",
        dtype=kinds[1 - wide], value=number_text(whole.flat[first]), wrapped=number_text(narrow.flat[first]),
    )  # fmt: skip
    known = truth.opinion(Dispute(trial, where, (a, b)), np.asarray(lost))
    wrapped = narrow.dtype.kind in "iu" and whole.dtype.kind in "iu"
    right = SIDES[wide] if wrapped or known.right == SIDES[wide] else "undecided"
    difference = Difference(
        where, "dtype", right, summary, (evidence,), count=int(lost.sum()), mask=np.asarray(lost)
    )
    return difference, not dtypes.is_inexact(narrow.dtype) and bool((lost == (distance(a, b) > 0)).all())


def _holds_more(x: Array, y: Array) -> bool:
    return (dtypes.is_inexact(x.dtype), x.dtype.kind != "b", x.itemsize) > (
        dtypes.is_inexact(y.dtype),
        y.dtype.kind != "b",
        y.itemsize,
    )


def _only(good: list[bool]) -> Right:
    return SIDES[good.index(True)] if good[0] != good[1] else "undecided"

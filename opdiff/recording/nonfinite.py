"""Find the call in which a harmful NaN or inf was born, and say why it was."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.checks.plan import Plan
from opdiff.checks.record import Record
from opdiff.dtypes import Array, number_text
from opdiff.judge.trial import Rerun
from opdiff.keys import Key
from opdiff.recording.findings import sentences
from opdiff.recording.graph import Recording, Step, Value
from opdiff.recording.recorded_call import RecordedCall
from opdiff.sides.side import NUMERIC
from opdiff.text.blocks import Block, Code, Headline, Table, Text
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

Examine = Callable[[RecordedCall], Record]
_TAME = 80  # no usual function of a smaller number overflows in float64
_ENDS = 4  # the calls that are shown from each end of a path


@dataclass(eq=False, repr=False)
class NonFinite(Viewable, RecordedCall):
    """The call in which a NaN or an inf was born that reached the loss or a gradient."""

    phase: str = "forward"
    path: list[RecordedCall] = field(default_factory=list)
    """The calls that it passed through, from this one on."""
    cause: str = "unexplained"
    """Or `undefined`, `overflow`, `intermediate-overflow`, `kernel` or `given`."""
    summary: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    """The value of each at that element; or its least and its largest, if it has another shape."""
    record: Record | None = None

    def to_dict(self) -> dict[str, Any]:
        told = {
            name: str(getattr(self, name)) for name in ("api", "layer", "line", "phase", "cause", "summary")
        }
        inputs = {name: _text(x) for name, x in self.inputs.items()}
        return told | {"inputs": inputs, "path": [_place(call) for call in self.path]}

    def _blocks(self) -> list[Block]:
        places = [place for place, _ in groupby(map(_place, self.path))]
        places = [*places[:_ENDS], "…", *places[-_ENDS:]] if places[2 * _ENDS + 1 :] else places
        is_forward, path = self.phase == "forward", " → ".join(places)
        row = [_text(x) for x in self.inputs.values()]
        return [
            Headline(say("non-finite"), [self.layer or self.line, self.api, say(self.phase), self.cause]),
            Text(self.summary),
            *([Table(list(self.inputs), [row])] if row else []),
            Text(
                say("Its path to the loss: {path}", path=path)
                if is_forward
                else say("Its path to the gradient: {path}", path=path)
            ),
            Text(say("Called at {line}.", line=self.line), quiet=True),
            *([Code(self.code, "python")] if self.code else []),
        ]


class _Trail(NamedTuple):
    """How a step came to give values that aren't finite."""

    previous: int | None
    is_given: bool
    """They were written as such, like a mask's -inf, or came from outside the recording."""


def first_nonfinite(recording: Recording, examine: Examine) -> NonFinite | None:
    """A value counts only if it reaches a loss or a leaf's gradient; without backward, a result that nothing uses."""
    steps, trails, losses = recording.steps, _trails(recording.steps), set(recording.losses())
    last = max((x.producer or 0 for x in losses), default=-1)
    ends = [y for step in steps[last + 1 :] for y in step.outputs.values() if _is_end(y, steps)]
    for value in [*recording.arrivals, *ends]:
        is_result = (value in losses or not value.gradient) and not value.magnitude.is_finite
        if is_result and (trail := trails.get(value.producer)) and (value.is_scalar or not trail.is_given):
            path = [value.producer or 0]
            while (previous := trails[path[-1]].previous) is not None:
                path.append(previous)
            return _explained([steps[i] for i in path[::-1]], None, trails[path[-1]].is_given, examine)
        if value.is_leaf and value.gradient and not value.gradient.is_finite and value.users:
            return _explained(*_backward_path(recording, value, examine), False, examine)
    return None


def _is_end(value: Value, steps: list[Step]) -> bool:
    """A test such as `isnan` is no use of it."""
    return not any(y.is_float for i in value.users for y in steps[i].outputs.values())


def _trails(steps: list[Step]) -> dict[int | None, _Trail]:
    trails: dict[int | None, _Trail] = {}

    def suspicion(x: Value) -> tuple[bool, ...]:
        nan, high, _ = x.magnitude.nonfinite
        return nan > 0, x.producer in trails and not trails[x.producer].is_given, high > 0

    for i, (call, inputs, outputs) in enumerate(steps):
        if all(y.magnitude.is_finite for y in outputs.values()):
            continue
        source = max((x for x in inputs if not x.magnitude.is_finite), key=suspicion, default=None)
        literals = [x for x in (*call.bare.args, *call.bare.kwargs.values()) if isinstance(x, float)]
        had_nan, is_computed, had_high = suspicion(source) if source else (False, False, False)
        had_nan, had_high = had_nan or any(map(math.isnan, literals)), had_high or math.inf in literals
        nan, high, _ = np.sum([y.magnitude.nonfinite for y in outputs.values()], axis=0)
        is_new = not (source or had_high or -math.inf in literals) or nan or (high and not had_high)
        if is_new and not (is_computed or had_nan):
            trails[i] = _Trail(None, False)
        else:
            trails[i] = _Trail(
                source.producer if source and source.producer in trails else None, not is_computed
            )
    return trails


def _backward_path(recording: Recording, value: Value, examine: Examine) -> tuple[list[Step], Value]:
    """From the birth to this leaf; and the value whose gradient was the first that is not finite."""
    path: list[Step] = []
    order = {x: i for i, x in enumerate(recording.arrivals) if x.gradient and not x.gradient.is_finite}

    def earliest(step: Step) -> int:
        return min((order[y] for y in step.outputs.values() if y in order), default=len(recording.arrivals))

    while True:
        senders = sorted((recording.steps[i] for i in recording.senders(value) or value.users), key=earliest)
        guilty = (x for x in senders if x.call.is_kept and any(_nonfinite(x, examine(x.call), value)))
        path.append(step := next(guilty, senders[0]) if senders[1:] else senders[0])
        if earliest(step) == len(recording.arrivals) or not recording.arrivals[earliest(step)].users:
            return path[::-1], value
        value = recording.arrivals[earliest(step)]


def _nonfinite(step: Step, record: Record, source: Value | None) -> Iterator[Key]:
    """The subject's results that are not finite: among its outputs, or else the gradient of this input."""
    names = [name for name, x in zip(record.inputs, step.inputs, strict=False) if x is source]
    for where in [Key.of("grad", name) for name in names] if source else record.runs[0].outputs:
        if (array := record.runs[0].array(where)) is not None and not np.isfinite(array).all():
            yield where


def _explained(path: list[Step], source: Value | None, is_given: bool, examine: Examine) -> NonFinite:
    call = path[0].call
    found = NonFinite(
        **vars(call), phase="backward" if source else "forward", path=[step.call for step in path]
    )
    if not call.is_kept:
        found.summary = say("Its inputs were beyond the limit on memory. Record only the step that fails.")
        return found
    found.record = record = examine(call)
    if (where := next(_nonfinite(path[0], record, source), None)) is None:
        found.summary = say(
            "This call gives finite values when it runs alone. It may be random, gradients may overflow as they add up, or a custom backward may be at fault."
        )
        return found
    array: Any = record.runs[0].array(where)
    index = np.unravel_index(np.argmax(2 * np.isnan(array) + ~np.isfinite(array)), array.shape)
    upstream = {Key(k).upstream_name: g for k, g in record.upstream.items() if source}
    found.inputs = {
        name: _at(x, index, array.shape) for name, x in (record.inputs | upstream).items() if x.size
    }
    found.cause, reason = _cause(record, where, index, is_given)
    found.summary = say(
        "{where} is {value} at {index}, and {count} of its {size} elements are not finite. {text}",
        where=where, value=number_text(array[index]), index=list(map(int, index)),
        count=np.count_nonzero(~np.isfinite(array)), size=array.size, text=reason,
    )  # fmt: skip
    return found


def _cause(record: Record, where: Key, index: tuple[Any, ...], is_given: bool) -> tuple[str, str]:
    own: Any = record.runs[0].array(where)

    def element(array: Array | None) -> Any:
        return array[index] if array is not None and array.shape == own.shape else None

    def in_float64(limit: float) -> Any:
        assert record.case
        plan = Plan(record.case, replace(record.settings, reference=record.settings.subject))
        inputs = {name: _clipped(x, limit) for name, x in record.inputs.items()}
        upstream = record.upstream if where.is_gradient else None
        return element(plan.execute(Rerun(inputs, upstream, (0,), wide=True))[0].array(where))

    if is_given:
        return "given", say(
            "It was given to this call. No recorded call computed it, so look at the data and the weights."
        )
    wide, other, dtype = in_float64(math.inf), element(record.runs[1].array(where)), own.dtype.name
    is_wide_finite, is_other_finite = (x is not None and np.isfinite(x) for x in (wide, other))
    if is_wide_finite and not np.isfinite(dtypes.cast(wide, dtype)):
        return "overflow", say(
            "The true value, {value}, overflows {dtype}.", value=f"{wide:.3g}", dtype=dtype
        )
    theirs = (
        say("{side} gives {value}.", side=record.names[1], value=number_text(other))
        if is_other_finite
        else ""
    )
    if is_wide_finite:
        text = say(
            "An intermediate is out of the range of {dtype}: in float64 the result is {value}.",
            value=f"{wide:.3g}",
            dtype=dtype,
        )
        return "intermediate-overflow", sentences(text, "" if record.reference.name in NUMERIC else theirs)
    if is_other_finite:
        return "kernel", sentences(say("float64 does not help, but the other side avoids it."), theirs)
    if wide is None:
        return "unexplained", say("The call can't run in float64, so the cause is not known.")
    if (tame := in_float64(_TAME)) is not None and np.isfinite(tame):
        return "overflow", say("The inputs are so large that float64 overflows too.")
    if where.is_gradient:
        return "undefined", say(
            "The derivative is undefined or infinite there, so a wider dtype does not help."
        )
    return "undefined", say("The function is undefined or infinite there, so a wider dtype does not help.")


def _clipped(x: Array, limit: float) -> Array:
    is_float = dtypes.name_of(x.dtype) in dtypes.FLOATS
    return (
        np.where(np.isfinite(x), np.clip(dtypes.widen(x), -limit, limit), dtypes.widen(x)) if is_float else x
    )


def _at(x: Array, index: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    try:
        return np.broadcast_to(x, shape)[index]
    except ValueError:
        return x.min(), x.max()


def _text(value: Any) -> str:
    return " … ".join(dict.fromkeys(map(number_text, value if isinstance(value, tuple) else [value])))


def _place(call: RecordedCall) -> str:
    return f"{call.api.rpartition('.')[2]} ({call.layer or call.line})"

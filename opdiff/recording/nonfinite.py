"""Find the call in which a harmful NaN or inf was born, and say why it was."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.plan import Plan
from opdiff.checks.record import Record
from opdiff.dtypes import Array, number_text
from opdiff.judge.findings import Note
from opdiff.judge.trial import Rerun
from opdiff.keys import Key
from opdiff.recording.findings import Finding, sentences
from opdiff.recording.graph import RecordedCall, Recording, Step, Value
from opdiff.text.blocks import Block, Text
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

Examine = Callable[[RecordedCall], Record]
_TAME = 80  # no usual function of a smaller number overflows in float64
_SHOWN = 4  # calls from each end of a path


@dataclass(eq=False, repr=False)
class NonFinite(Viewable, RecordedCall):
    """The call in which a NaN or an inf was born that reached the loss or a gradient. It is the first in `path`."""

    phase: str = "forward"
    path: list[RecordedCall] = field(default_factory=list)
    cause: str = "unexplained"
    reason: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    """Each one's value at that element; or its least and its largest, if it has another shape."""
    record: Record | None = None

    @property
    def sentences(self) -> list[str]:
        places = [f"{x.api.rpartition('.')[2]} ({x.layer or x.line})" for x in self.path]
        places[_SHOWN:-_SHOWN] = ["…"] if places[2 * _SHOWN :] else []
        facts = {"phase": self.phase, "api": self.api, "line": self.line}
        birth = say("The first harmful NaN or inf is born in the {phase} of {api}, at {line}.", **facts)
        return [birth, self.reason, say("Its path: {path}.", path=" → ".join(places))]

    @property
    def summary(self) -> str:
        return sentences(*self.sentences)

    def lead(self, findings: list[Finding]) -> list[str]:
        """Make this call the weightiest finding, even if the sides agree on it. Returns what is left to say."""
        place, left = (self.line, self.layer, self.api), self.sentences
        own = [x for x in findings if (x.line, x.layer, x.case and x.case.api) == place]
        if self.record and not own:
            record = replace(self.record, verdict="non-finite", agreement=None, differences=[])
            record.summary, left = sentences(*left[1:]), left[:1]
            findings += (own := [self.finding(record)])
        for x in own:
            x.effect, x.notes = np.inf, [Note(self.phase, self.cause, self.summary), *x.notes]
        return left

    def _blocks(self) -> list[Block]:
        return list(map(Text, self.sentences))


def first_nonfinite(recording: Recording, examine: Examine) -> NonFinite | None:
    """A value counts if it reaches a loss or a leaf's gradient; after the last backward, a result that nothing uses."""
    steps, trails = recording.steps, _trails(recording.steps)
    losses = {x for x in recording.arrivals if x.producer is not None and not recording.senders(x)}
    later = steps[max((x.producer or 0 for x in losses), default=-1) + 1 :]
    used = {x for step in steps for x in step.inputs if any(y.is_float for y in step.outputs.values())}
    ends = [y for step in later for y in step.outputs.values() if y not in used]
    for value in [*recording.arrivals, *ends]:
        is_result = (value in losses or not value.gradient) and not value.magnitude.is_finite
        if is_result and value.producer in trails and (value.size == 1 or trails[value.producer][1]):
            path = [value.producer]
            while (previous := trails[path[0]][0]) in trails:
                path.insert(0, previous)
            return _explained([steps[i or 0] for i in path], None, not trails[path[0]][1], examine)
        if value.is_leaf and value.gradient and not value.gradient.is_finite and value.users:
            return _explained(*_backward_path(recording, value, examine), False, examine)
    return None


def _trails(steps: list[Step]) -> dict[int | None, tuple[int | None, bool]]:
    """For each step with outputs that aren't finite: the step that it has them from, and whether they were computed.

    If not, they came from outside or were written as such, like a mask's -inf. To turn those into NaN is a birth.
    """
    trails: dict[int | None, tuple[int | None, bool]] = {}
    for i, (call, inputs, outputs) in enumerate(steps):
        if all(y.magnitude.is_finite for y in outputs.values()):
            continue
        literals = [x for x in (*call.bare.args, *call.bare.kwargs.values()) if isinstance(x, float)]
        sources = [(math.isnan(x), False, x > 0, -1) for x in literals if not math.isfinite(x)]
        for x in (x for x in inputs if not x.magnitude.is_finite):
            producer, (nan, high, _) = -1 if x.producer is None else x.producer, x.magnitude.nonfinite
            sources.append((nan > 0, producer in trails and trails[producer][1], high > 0, producer))
        had_nan, is_computed, had_high, producer = max(sources, default=(False, False, False, -1))
        nan, high, _ = np.sum([y.magnitude.nonfinite for y in outputs.values()], axis=0)
        is_born = (not sources or nan or (high and not had_high)) and not (is_computed or had_nan)
        trails[i] = (None, True) if is_born else (producer, is_computed)
    return trails


def _backward_path(recording: Recording, value: Value, examine: Examine) -> tuple[list[Step], Value]:
    """From the birth to this leaf; and the value whose gradient was the first that is not finite."""
    path: list[Step] = []
    spoilt = [x for x in recording.arrivals if x.gradient and not x.gradient.is_finite]
    order = {x: i for i, x in enumerate(spoilt) if x.users}

    def earliest(step: Step) -> int:
        return min((order[y] for y in step.outputs.values() if y in order), default=len(spoilt))

    while True:  # a gradient is the sum of what its senders give, and only a replay tells their shares apart
        senders = sorted((recording.steps[i] for i in recording.senders(value) or value.users), key=earliest)
        guilty = (x for x in senders if x.call.is_kept and _nonfinite(x, examine(x.call), value))
        path.insert(0, next(guilty, senders[0]) if senders[1:] else senders[0])
        if earliest(path[0]) == len(spoilt):
            return path, value
        value = spoilt[earliest(path[0])]


def _nonfinite(step: Step, record: Record, source: Value | None) -> list[Key]:
    """The subject's results that are not finite: among its outputs, or else the gradient of this input."""
    inputs = zip(record.inputs, step.inputs, strict=False)
    gradients = [Key.of("grad", name) for name, x in inputs if x is source]
    arrays = {where: record.runs[0].array(where) for where in gradients or record.runs[0].outputs}
    return [where for where, x in arrays.items() if x is not None and not np.isfinite(x).all()]


def _explained(path: list[Step], source: Value | None, is_given: bool, examine: Examine) -> NonFinite:
    call, phase = path[0].call, "backward" if source else "forward"
    found = NonFinite(**vars(call), phase=phase, path=[step.call for step in path])
    if not call.is_kept:
        found.reason = say("Its inputs were beyond the limit on memory. Record only the step that fails.")
        return found
    found.record = record = examine(call)
    if not (places := _nonfinite(path[0], record, source)):
        found.reason = say(
            "This call gives finite values when it runs alone. It may be random, gradients may overflow as they add up, or a custom backward may be at fault."
        )
        return found
    array: Any = record.runs[0].array(where := places[0])
    index = np.unravel_index(np.argmax(2 * np.isnan(array) + ~np.isfinite(array)), array.shape)
    given = record.inputs | {Key(k).upstream_name: g for k, g in record.upstream.items() if source}
    found.inputs = {name: _at(x, index, array.shape) for name, x in given.items() if x.size}
    texts = [f"{name} = {' … '.join(map(number_text, np.unique(x)))}" for name, x in found.inputs.items()]
    facts = {"where": where, "index": list(map(int, index)), "inputs": ", ".join(texts) or call.bare.brief(0)}
    element = say("{where} is {value} at {index}, for {inputs}.", value=number_text(array[index]), **facts)
    outside = say("No recorded call computed that value, so look at the data and the weights.")
    found.cause, why = ("given", outside) if is_given else _cause(record, where, index)
    if (other := record.runs[1].array(where)) is not None and other.shape == array.shape:
        theirs = say("{side} gives {value}.", side=record.names[1], value=number_text(other[index]))
        why = sentences(why, "" if record.reference.name == "truth" else theirs)
    found.reason = sentences(element, why)
    return found


def _cause(record: Record, where: Key, index: tuple[Any, ...]) -> tuple[str, str]:
    def in_float64(limit: float) -> Any:
        def clipped(x: Array) -> Array:
            return np.where(np.isfinite(x), x.clip(-limit, limit), x) if x.dtype == np.float64 else x

        assert record.case
        plan = Plan(record.case, replace(record.settings, reference=record.settings.subject))
        inputs = {name: clipped(dtypes.widen(x)) for name, x in record.inputs.items()}
        (run,) = plan.execute(Rerun(inputs, record.upstream if where.is_gradient else None, (0,), wide=True))
        return None if (x := run.array(where)) is None or x.shape != own.shape else x[index]

    own: Any = record.runs[0].array(where)
    other = record.runs[1].array(where)
    if (wide := in_float64(math.inf)) is None:
        return "unexplained", say("The call can't run in float64, so the cause is not known.")
    facts = {"value": f"{wide:.3g}", "dtype": own.dtype.name}
    if np.isfinite(dtypes.cast(wide, own.dtype)):
        text = say("An intermediate is out of the range of {dtype}: float64 gives {value}.", **facts)
        return "intermediate", text
    if np.isfinite(wide):
        return "overflow", say("The result overflows {dtype}: float64 gives {value}.", **facts)
    if other is not None and other.shape == own.shape and np.isfinite(other[index]):
        return "kernel", say("float64 does not help, but the other side avoids it.")
    if (tame := in_float64(_TAME)) is not None and np.isfinite(tame):
        return "overflow", say("The inputs are so large that float64 overflows too.")
    if where.is_gradient and any(np.all(_at(g, index, own.shape) == 0) for g in record.upstream.values()):
        text = say("The derivative is not finite there, and an upstream gradient of 0 makes that NaN.")
        return "undefined", text
    return "undefined", say("The mathematics is undefined or infinite there, so a wider dtype does not help.")


def _at(x: Array, index: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    try:
        return np.broadcast_to(x, shape)[index]
    except ValueError:
        return x.min(), x.max()

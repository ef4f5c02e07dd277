"""Compare a compiled function with its eager self, and look for the one operator that shows the difference."""

from dataclasses import replace

from opdiff.cases.arguments import DType, Place, TensorSpec
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.dtypes import is_inexact
from opdiff.judge.standard import Standard
from opdiff.recording.findings import listed
from opdiff.recording.graph import RecordedCall
from opdiff.recording.recorder import Recorder
from opdiff.sides.messages import Packed
from opdiff.sides.worker.intercept import Snapshot, interceptor
from opdiff.text.phrases import say

_MOST_OPERATORS = 8  # to compile one by one
_SLOWER = 10  # a compiler needs this many times the time limit


def examine_compiled(call: RecordedCall, settings: Settings) -> tuple[RecordedCall, Record]:
    """The call to blame, which is this one or one of its operators', and its record."""
    compiled, eager = (replace(settings.subject, name=name) for name in ("compiled", "eager"))
    settings = replace(settings, timeout=_SLOWER * settings.timeout, confirm=False)
    settings = replace(settings, subject=compiled, reference=eager)
    record = call.examine(settings)
    if record.agreement == "signed-zero":  # a compiler owes its eager self the sign
        record = call.examine(settings := replace(settings, standard=Standard(bitwise=True)))
    if (failure := record.runs[0].failure) and call.has_returned:
        text = say("It ran in your process, but not in a worker: {message}", message=failure.message)
        return call, replace(record, verdict="error", summary=text, differences=[])
    assert call.bare.callables and call.bare.callables.functions
    snapshot = call.bare.callables.functions[1]
    if record.verdict != "differs" or record.runs[1].failure or not isinstance(snapshot, Snapshot):
        return call, record
    alone = replace(settings, subject=replace(compiled, mode=snapshot.mode))
    operators = _operators(call, snapshot, record)
    text = say("The function calls {names}.", names=listed([x.api for x in operators]))
    record.differences = [replace(d, evidence=(*d.evidence, text)) for d in record.differences]
    for inner in operators[:_MOST_OPERATORS]:
        own = inner.examine(alone)
        if {d.cause for d in own.differences} & {d.cause for d in record.differences}:
            call, record = replace(inner, layer=call.layer, line=call.line, code=call.code), own
            break
    found = record.differences
    record.differences = [replace(d, right="reference") if d.right == "undecided" else d for d in found]
    return call, record


def _operators(call: RecordedCall, eager: Snapshot, record: Record) -> list[RecordedCall]:
    """Record a copy of the function, on the same inputs."""
    here, arrays = interceptor(call.framework, call.device), iter(record.inputs.values())

    def argument(x: object) -> object:
        if not isinstance(x, TensorSpec):
            return here.constant(x) if isinstance(x, DType | Place) else x
        tensor = here.laid_out(Packed.of(next(arrays)), x.strides or ())
        if not x.stop_gradient and is_inexact(x.dtype):
            here.track(tensor)
        return tensor

    with here.replaying():
        case = call.bare.map(argument)
        with (recorder := Recorder(record.settings.memory, False)).running():
            eager(*case.args, **case.kwargs)
    return [inner for inner in recorder.recording.calls if inner.bare.tensors]

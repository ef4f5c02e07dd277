"""Check each call of a recording alone, and rank what differs by its effect."""

from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.examine import explained
from opdiff.checks.plan import Plan
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import distance
from opdiff.errors import OpdiffError, SideError
from opdiff.judge.standard import Standard
from opdiff.judge.thresholds import EPS32
from opdiff.keys import OUT
from opdiff.recording.findings import Finding, Point, listed
from opdiff.recording.graph import RecordedCall, Recording
from opdiff.recording.nonfinite import NonFinite, first_nonfinite
from opdiff.recording.recorder import COMPILERS, Recorder
from opdiff.recording.report import Findings
from opdiff.recording.screening import UNLIKE, screen
from opdiff.shrink.faults import SymptomKey, faults
from opdiff.shrink.symptom import signature, symptoms
from opdiff.sides.named import resolve
from opdiff.sides.worker.intercept import Snapshot, interceptor
from opdiff.sides.worker.runner import Runner
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar

RECORDED = "recorded"
_MOST_OPERATORS = 8  # to compile one by one
_SLOWER = 10  # a compiler needs this many times the time limit
_ROUNDS_SETTINGS = say("It rounds its settings to float32, as Paddle's optimizers do. Nothing else differs.")


class Checker:
    def __init__(self, recording: Recording, subject: Any, reference: Any, **options: Any) -> None:
        self.recording = replace(recording, omissions=dict(recording.omissions))
        self.sides, self.options = {"subject": subject, "reference": reference}, options
        self.frameworks = {"paddle", *(call.framework for call in recording.calls)}

    def settings(self, call: RecordedCall) -> Settings:
        """In a recording of both frameworks, a subject is for the calls of its own."""
        own = f"{call.framework}:{call.device}".removesuffix(":cpu")
        subject, reference = (own if side == RECORDED else side for side in self.sides.values())
        if subject and resolve(subject).framework in self.frameworks - {call.framework}:
            subject = reference = None
        if call.framework == "torch" and not (reference and resolve(reference).framework != "paddle"):
            reference = "torch" if RECORDED in self.sides.values() else "truth"
        return Settings.of(subject or own, reference or "torch", **self.options)

    def examine(self, call: RecordedCall, confirm: bool) -> tuple[RecordedCall, Record]:
        """The call to blame, and its record."""
        settings = replace(self.settings(call), confirm=confirm)
        if call.api in COMPILERS:
            return _examine_compiled(call, settings)
        dumps: dict[str, Any] = {role: call.recorded for role, side in self.sides.items() if side == RECORDED}
        return call, call.examine(replace(settings, **dumps))

    def first_nonfinite(self) -> NonFinite | None:
        return first_nonfinite(self.recording, lambda call: call.examine(self.settings(call)))

    def findings(self, progress: bool) -> Findings:
        recording, is_replay = self.recording, RECORDED in self.sides.values()
        found: dict[object, Finding] = {}
        confirmed: set[str] = set()  # in fresh workers, which takes too long to do for every call
        points, used = [], {x.call for x in recording.steps if any(y.users for y in x.outputs.values())}
        born, notes = self.first_nonfinite(), []
        for call in progress_bar(progress, iterable=recording.calls, unit="call"):
            if is_replay and not call.results:
                recording.omit("not-recorded", call.api, say("Its results were not kept."))
                continue
            if born and not is_replay and not all(np.isfinite(g).all() for g in call.upstream.values()):
                call = replace(call, upstream={})  # a spoilt gradient tests nothing, so it gets a seeded one
            try:
                blamed, record = self.examine(call, call.api not in confirmed)
            except SideError:
                raise
            except OpdiffError as error:
                recording.omit("invalid", call.api, str(error))  # results that fit no live run
                continue
            if record.verdict in ("match", "differs"):
                points.append(_point(call, record))
                if is_replay and call.upstream and not call.is_replayed:
                    reason = say("Its gradients were not kept, so only its outputs were compared.")
                    recording.omit("not-recorded", call.api, reason, "no-twin")
            is_optimizers = "._C_ops." in call.api and call.api.endswith("_")
            if is_optimizers and {d.cause for d in record.differences} == {"conversion"}:
                notes.append(say("{what}: {reason}", what=call.api, reason=_ROUNDS_SETTINGS))
            elif record.verdict in ("differs", "crash", "timeout"):
                confirmed.add(call.api)
                effect = _effect(blamed, record, call in used) if recording.arrivals else 0.0
                kind = blamed.layer, blamed.line, blamed.api, signature(record)
                if kind not in found or effect > found[kind].effect:
                    found[kind] = blamed.finding(record, effect)
            elif record.verdict == "no-kernel":
                reason = say(
                    'A side has no kernel for their dtypes. Name one that has, or use record(results=True) and check("recorded").'
                )
                recording.omit(record.verdict, call.api, reason, record.verdict)
            elif record.verdict != "match":
                is_fine = record.verdict in ("random", "ill-conditioned")
                recording.omit(record.verdict, call.api, record.summary, None if is_fine else record.verdict)
        if not points and all(x.kind == "random" for x in recording.omissions):
            recording.shortfall = "random"
        count = {"compared": len(points), "calls": len(recording.calls)}
        scope = say("{compared} of {calls} distinct calls were compared, each with its real inputs.", **count)
        findings, lead = _one_for_each_fault(list(found.values())), []
        for x in (x for x in findings if x.case and not x.case.callables):
            x.differences = explained(x).differences
        if born and (recording.arrivals or born.path[1:]) and not (findings and born.cause == "given"):
            recording.shortfall, lead = "non-finite", born.lead(findings)
        findings.sort(key=lambda x: -x.effect)
        omissions = list(recording.omissions)
        return Findings(findings, scope, points, omissions, notes, recording.shortfall, _lead=lead)


def _one_for_each_fault(found: list[Finding]) -> list[Finding]:
    """Of the calls that one line of a layer makes to one operator: those with the largest effect."""
    places = [f"{x.path} {x.line} {x.case and x.case.api}" for x in found]
    pairs = zip(places, map(symptoms, found), strict=True)
    shown = [{SymptomKey(place, x.place, x.kind): x.right for x in own} for place, own in pairs]
    groups = [[i for i, call in enumerate(shown) if call.keys() & fault] for fault in faults(shown)]
    best = {max(group, key=lambda i: found[i].effect) for group in groups}
    return [x for i, x in enumerate(found) if i in best or not shown[i]]


@np.errstate(all="ignore")
def _effect(call: RecordedCall, record: Record, is_used: bool) -> float:
    """The share by which its differences change the call's term in the loss, to first order, or its gradients.

    It is at most 1. So is a failure's, and that of an output that was used without a gradient, such as an index.
    """
    shares = [float(bool(record.runs[0].failure) or (is_used and not call.upstream))]
    for where in {d.where for d in record.differences if d.where.kind != "after" and call.upstream}:
        a, b = (run.array(where) for run in record.runs)
        if a is None or b is None or a.shape != b.shape:
            return 1.0
        weights = np.abs(dtypes.widen(call.upstream.get(where, np.ones(()))))
        apart, size = (np.sum(weights * x, where=weights != 0) for x in (distance(a, b), np.abs(b)))
        shares.append(np.fmin(apart / size, 1) if apart else 0.0)
    return float(max(shares))


def _point(call: RecordedCall, record: Record) -> Point:
    """Rounding explains any error that the judge has passed."""
    (a, b), differs = record.runs, record.verdict == "differs"
    found = {key: screen(a.array(key), b.array(key), thorough=differs) for key in a.values | b.values}
    found = {OUT: UNLIKE} if a.failure or b.failure else found
    errors = ([x.error for key, x in found.items() if key.is_gradient == back] for back in (False, True))
    own: Any = tuple(max(x, default=None) for x in errors)
    limit = max((x.limit for x in found.values()), default=0) or EPS32
    rounding: Any = tuple(limit if differs else max(limit, x or 0) for x in own)
    return Point(call.label, call.layer, own, rounding)


def _examine_compiled(call: RecordedCall, settings: Settings) -> tuple[RecordedCall, Record]:
    """Compare a compiled function with its eager self, and blame the one operator that shows the difference, if any."""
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
    job = Plan(call.bare, record.settings).calls_with(record.inputs)[1]
    here, recorder = interceptor(call.framework, call.device), Recorder(record.settings.memory, False)
    with here.replaying():
        args, kwargs = (runner := Runner(here)).arguments(job, runner.leaves(job, job.differentiate))
        with recorder.running():
            eager(*args, **kwargs)
    return [inner for inner in recorder.recording.calls if inner.bare.tensors]

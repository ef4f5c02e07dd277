"""Check each call of a recording alone, and rank what differs by its effect."""

from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.explain import explained
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import distance
from opdiff.errors import OpdiffError, SideError
from opdiff.judge.findings import Note
from opdiff.recording.compiled import examine_compiled
from opdiff.recording.findings import Finding, Point, sentences
from opdiff.recording.gaps import gaps
from opdiff.recording.graph import RecordedCall, Recording
from opdiff.recording.nonfinite import NonFinite, first_nonfinite
from opdiff.recording.recorder import COMPILERS
from opdiff.recording.report import Findings
from opdiff.shrink.symptom import signature
from opdiff.sides.named import resolve
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar

RECORDED = "recorded"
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
            return examine_compiled(call, settings)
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
            except OpdiffError as error:
                if isinstance(error, SideError):
                    raise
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
                    found[kind] = _finding(blamed, record, effect)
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
        counts = {"compared": len(points), "calls": len(recording.calls)}
        scope = say(
            "{compared} of {calls} distinct calls were compared, each with its real inputs.", **counts
        )
        findings, lead = list(found.values()), []
        for x in (x for x in findings if x.case and not x.case.callables):
            x.differences = explained(x).differences
        if born and (recording.arrivals or born.path[1:]) and not (findings and born.cause == "given"):
            recording.shortfall, lead = "non-finite", _lead(born, findings)
        findings.sort(key=lambda x: -x.effect)
        return Findings(
            findings, scope, points, [*recording.omissions], notes, recording.shortfall, lead=lead
        )


def _lead(born: NonFinite, findings: list[Finding]) -> list[str]:
    """Have the birth's call come first among the findings, even if the sides agree on it. Returns what is left to say."""
    place, lead = (born.line, born.layer, born.api), born.sentences
    own = [x for x in findings if (x.line, x.layer, x.case and x.case.api) == place]
    if born.record and not own:
        summary, lead = sentences(*lead[1:]), lead[:1]
        record = replace(born.record, verdict="non-finite", summary=summary, agreement=None, differences=[])
        findings += (own := [_finding(born, record)])
    for x in own:
        x.effect, x.notes = np.inf, [Note(born.phase, born.cause, born.summary), *x.notes]
    return lead


def _finding(call: RecordedCall, record: Record, effect: float = 0.0) -> Finding:
    return Finding._of(
        record, path=call.layer, origin="framework", line=call.line, code=call.code, effect=effect
    )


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
    found = gaps(record.runs)
    floor = max((x.limit for x in found.values()), default=0)
    return Point.of(call.label, call.layer, found, floor, record.verdict == "differs")

"""The whole check of a port: each layer, the weights, the whole models, and the optimizers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.errors import SideError
from opdiff.judge.thresholds import GROSS, MARGIN, VANISHES
from opdiff.models.alignment import CallPair, align
from opdiff.models.diagnosis import Diagnosis
from opdiff.models.optimizers import OptimizerCheck
from opdiff.models.port import Port
from opdiff.models.storage import Values
from opdiff.models.trace import RECURRENT, STEP, Edge, LayerCall, outer_paths
from opdiff.models.tracer import ModelRaises
from opdiff.models.trial import Fix, LayerTrial
from opdiff.recording.calls import Calls
from opdiff.recording.findings import LOSS, Finding, Omission, Point, listed, place, sentences
from opdiff.recording.report import Findings
from opdiff.recording.screening import Screening, sample, screen
from opdiff.sides.calls import Run
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar

_SHORTFALLS = ("no-kernel", "random", "no-twin")


class Comparison:
    """Of all layers, in one of the original's runs."""

    def __init__(self, port: Port, run: str, bar: Any) -> None:
        self.port, self.run, top = port, run, port.original.runs[run]
        port.use_run(run)
        with port.model.lent(port.model.layers, {x.name: x.expected() for x in port.copied}, port.dtype):
            self.top, failure = align(port, top.inner[0] if top.path == STEP and not port.model.loss else top)
            trials = {x: LayerTrial(port, x, x.inner, is_replayed=bool(failure)) for x in self.top.walk()}
            self.root, self.diagnosis = next(x for x in trials if not x.port.path), Diagnosis(port, trials)
            self.pairs = [pair for pair in trials if pair.port.path != STEP or len(pair.inner) < 2]
            bar.reset(len(self.pairs))
            for pair in self.pairs:
                bar.set_description_str(place(pair.port.path), refresh=False)
                self.diagnosis.examine(pair)
                trials[pair].forget()
                bar.update()
            self.findings = self._findings()
            self._run_whole()

    def _findings(self) -> list[Finding]:
        """In the order of execution. A framework's convention is told once, for all layers that it holds in."""
        port, once = self.port, dict[object, Finding]()
        found = [
            *port.weight_findings([x for x in port.unlike if self.diagnosis.wrong.get(x, not x.is_reordered)])
        ]
        for edge in (x for x in self.root.port.outputs if x.given and not any(map(_is_dtypes, found))):
            kinds = edge.values.dtype, self.root.edges[edge].values.dtype
            if dtypes.eps(kinds[0]) != dtypes.eps(kinds[1]):
                text = port.differing(say("The dtype of {name}", name=edge.name), *kinds)
                found.append(port.noticed("", "dtype", text))
        ends = {pair.port.path: i for i, pair in reversed(list(enumerate(self.pairs)))}
        found += self.diagnosis.findings
        for x in sorted(
            found, key=lambda x: next(ends[path] for path in outer_paths(x.path) if path in ends)
        ):
            kept = once.setdefault(((x.origin == "framework" and not x.line) or x.path, x.line, x.summary), x)
            kept.also_in = tuple(dict.fromkeys([kept.path, *kept.also_in, x.path]))[1:]
        return list(once.values())

    def _run_whole(self) -> None:
        """The port with nothing replaced: how far it ends from the original, and how that builds up."""
        whole = self.diagnosis.whole(self.top)
        replay = whole.replay()
        self.nan = [] if replay.failure else _origin_of_nan(whole, replay.calls[self.root.port])
        self.points = [self._point(pair, replay.calls.get(pair.port)) for pair in self.pairs]
        if replay.failure:
            self.answer: str = say("The whole port raises: {message}", message=replay.failure.message)
            forward, backward, agree = np.inf, None, False
        else:
            ends = [_drift(x.values, y.values) for x, y in _outputs(self.root, replay.calls[self.root.port])]
            forward, limit = max((x.error for x in ends), default=0), max((x.limit for x in ends), default=0)
            backward = _gradient_error(whole.results(replay.calls), whole.expected)
            agree = forward <= limit and (backward or 0) <= MARGIN * limit
        if (
            all(x.differences[0].where.kind == "after" for x in self.findings)
            and not self.diagnosis.omissions
        ):
            agree = (forward <= VANISHES and (backward or 0) <= GROSS) or not whole.differences
            if not agree:
                text = say(
                    "Each layer agrees on the original's inputs, so the difference builds up between them."
                )
                self.findings.append(
                    self.diagnosis.add(whole, [replace(whole.differences[0], evidence=(text,))], "")
                )
        if not replay.failure:
            errors = {"a": f"{forward:.2g}", "b": say("unknown") if backward is None else f"{backward:.2g}"}
            sizes = say("The relative error is {a} in their outputs, and {b} in their gradients.", **errors)
            self.answer = sentences(
                say("The whole models agree.") if agree else say("The whole models differ."), sizes
            )

    def _point(self, pair: CallPair, whole: LayerCall | None) -> Point:
        found, is_blamed = self.diagnosis.trials[pair].screenings, pair in self.diagnosis.blamed
        real = [(key.is_gradient, x) for key, x in found.items() if is_blamed or not x.is_suspect]
        own: Any = tuple(max((x.error for back, x in real if back == i), default=None) for i in (0, 1))
        limit = max([dtypes.eps(self.run), *(x.limit for _, x in real)])
        ends = [((x.values, y.values), (x.gradient, y.gradient)) for x, y in _outputs(pair, whole)]
        drift: Any = (
            tuple(_drift(x, y).error if x and y else None for x, y in ends[0]) if ends else (None, None)
        )
        return Point(pair.label, pair.port.path, own, (limit, limit), drift)

    def omissions(self) -> Iterator[Omission]:
        port, wrong = self.port, self.diagnosis.wrong
        yield from self.diagnosis.omissions
        for side, outputs, weights in zip(
            port.names, self.root.unpaired("outputs"), port.unpaired, strict=True
        ):
            reason = say("These outputs or weights of {side} have no counterpart.", side=side)
            yield from (Omission("unpaired", x.name, reason) for x in list[Any]([*outputs, *weights]))
        if self.root.is_lopsided:
            reason = say(
                "Its backward can't be compared, since an output without a counterpart has a gradient."
            )
            yield Omission("unpaired", place(""), reason)
        reason = say("The port keeps these weights in another form, so their gradients were not compared.")
        yield from (
            Omission("unpaired", x.name, reason) for x in port.unlike if not wrong.get(x, not x.is_reordered)
        )
        used = {name for call in self.top.port.walk() for name in (call.path, *call.gradients)}
        idle = [x.path for x in port.trace.weights.values() if x.trained and used.isdisjoint((x.path, x.tie))]
        yield from (
            Omission("unused", path, say("The port never uses them on these inputs.")) for path in idle
        )

    def notes(self) -> Iterator[str]:
        diagnosis, tops = self.diagnosis, (self.top.port, self.top.original)
        yield from diagnosis.notes
        if paths := [path or say("the model") for path in diagnosis.harmless.values()]:
            yield say(
                "In {names} the sides differ only on the way, so they were compared whole.",
                names=listed(paths),
            )
        if paths := [
            x.port.path
            for x in self.pairs
            if any(s.has_leak for s in diagnosis.trials[x].screenings.values())
        ]:
            yield say(
                "In {names}, one side has tiny values where the other has zeros, as Paddle's softmax gives at masked places. They are too small to reach the output.",
                names=listed([*map(place, paths)]),
            )
        called = {call.path for call in tops[1].walk()}  # torch's attention calls none of its projections
        paired = {pair.port.path for pair in self.top.walk()}
        paired |= {ours for ours, theirs in self.port.pairs.items() if theirs not in called}
        if paths := [call.path for call in tops[0].walk() if call.path not in (*paired, LOSS)]:
            yield say(
                "Unpaired layers of the port count as their container's own code: {names}.",
                names=listed(paths),
            )
        recurrent = [
            x.settings["dropout"].value for x in self.port.trace.layers.values() if x.kind in RECURRENT
        ]
        if any(recurrent) or any(call.dropouts for top in tops for call in top.walk()):
            yield say("Dropout dropped nothing on either side. Its rate and its scaling were compared.")


def compare(
    port: Port, weights: str, optimizers: Callable[[], OptimizerCheck] | None, progress: bool
) -> Findings:
    runs, lacking = list(port.original.runs), dict(port.original.no_kernel)
    with progress_bar(progress, desc="whole models", unit="layer") as bar:
        try:
            first = _compared(port, runs.pop(0), bar)
        except ModelRaises:
            if not runs or port.model.autocasts:
                raise
            first = _compared(port, runs.pop(), bar)  # its own code casts to 16 bits
        found, omissions, notes, points = first.findings, [*first.omissions()], [*first.notes()], first.points
        scope = [
            say("{count} calls of layers were compared one by one, forward and backward.", count=len(points))
        ]
        scope += [say("That was in {dtype}.", dtype=port.dtype)] * bool(port.dtype)
        if (excused := _autocast(port)) or any(map(_is_dtypes, found)):
            runs, lacking = [], {}
        for run in runs:  # add what only 16 bits show
            try:
                again = _compared(port, run, bar)
            except ModelRaises as error:
                if error.failure.kind != "no-kernel":
                    raise
                lacking[run] = str(error)
                continue
            new = {x.path for x in again.findings} - {path for x in found for path in (x.path, *x.also_in)}
            found += [x for x in again.findings if x.path in new]
            points = list(
                {x.label: x for x in (*points, *(x for x in again.points if x.path in new))}.values()
            )
            scope.append(say("They were then compared in {dtype}.", dtype=run))
            lacking.update((run, x.reason) for x in again.diagnosis.omissions if x.kind == "no-kernel")
        for run, message in lacking.items():
            reason = say("The models can't run in it on this device: {message}", message=message)
            excused = Omission("no-kernel", run, reason)
        if optimizers:
            bar.set_description_str("optimizers")
            found += (check := optimizers()).findings()
            notes += check.notes
            scope.append(
                say("Steps of the optimizers that were compared: {count}.", count=len(check.gradients))
            )
    if weights == "auto" and port.weights:
        kept = say("The port's weights come from the original's, so they were checked as they are.")
        copied = say("The port's weights are unrelated to the original's, so it ran with the original's.")
        scope.append(kept if port.keeps_weights else copied)
    if port.overwritten and weights == "auto":
        reason = say(
            'These buffers differ, and got the original\'s values. If your code computes them, that is a mistake. If they are learned or random, use weights="copy".'
        )
        omissions.append(Omission("no-twin", listed(port.overwritten), reason))
    elif port.overwritten:
        notes.insert(
            0, say("These buffers differ, and were copied too: {names}.", names=listed(port.overwritten))
        )
    shortfall: Any = next((x.kind for x in omissions if x.kind in _SHORTFALLS), None)
    shortfall = "non-finite" if first.nan else shortfall
    return Findings(
        found, sentences(*scope), points, omissions, notes, shortfall, excused, [*first.nan, first.answer]
    )


def _compared(port: Port, run: str, bar: Any) -> Comparison:
    """Which way a user's own class takes a square weight shows only in a run, which is then repeated."""
    for weight in (turned := (comparison := Comparison(port, run, bar)).diagnosis.turned):
        weight.transposed = not weight.transposed
    return Comparison(port, run, bar) if turned else comparison


def _is_dtypes(finding: Finding) -> bool:
    return finding.differences[0].cause == "dtype"


def _autocast(port: Port) -> Omission | None:
    sides = (port.model.build, sorted(port.model.autocasts)), (port.original.build, port.original.autocasts)
    asked = [f"{build.name} {dtype}" for build, kinds in sides for dtype in kinds]
    reason = say(
        "It was turned off, since the frameworks cast different operators. opdiff.record() checks the operators as autocast runs them."
    )
    return Omission("no-twin", f"autocast ({', '.join(asked)})", reason) if asked else None


def _origin_of_nan(whole: LayerTrial, root: LayerCall) -> list[str]:
    """Two models that both return NaN agree on nothing, so say which of the port's calls makes it."""
    if not any(np.isnan(edge.values.read()).any() for edge in root.outputs):
        return []
    calls, text = Calls(), say("The port's output has NaN.")
    whole.with_fixes(Fix("", "", around=lambda _: calls)).run()
    with suppress(SideError):  # the other framework may not be installed
        if born := calls.first_nonfinite():
            return [text, *born.sentences]
    return [text]


def _outputs(pair: CallPair, call: LayerCall | None) -> list[tuple[Edge, Edge]]:
    """The paired outputs in another run of the call, each with the original's."""
    given = {edge.name: edge.given for edge in pair.port.outputs if edge.given}
    return [(edge, given[edge.name]) for edge in (call.outputs if call else ()) if edge.name in given]


def _drift(ours: Values, theirs: Values) -> Screening:
    return screen(ours.read(), theirs.read(), thorough=False)


def _gradient_error(ours: Run, theirs: Run) -> float | None:
    """Of all gradients as one vector, from a sample of each. A missing one counts as zeros."""
    errors = sizes = 0.0
    for both in ((ours.array(key), theirs.array(key)) for key in theirs.values if key.is_gradient):
        a, b = (np.zeros(1) if x is None else sample(x) for x in both)
        count = max(getattr(x, "size", 0) for x in both)
        errors += count * np.mean(distance(a, b) ** 2)
        sizes += count * np.mean(np.nan_to_num(np.abs(b), posinf=0) ** 2)
    return float(np.sqrt(errors / sizes)) if sizes else np.inf if errors else None

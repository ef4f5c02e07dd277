"""Check a ported model against its original: each layer, the weights, the whole models, and the optimizers."""

import itertools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError, SideError
from opdiff.judge.thresholds import GROSS, MARGIN, VANISHES
from opdiff.models.alignment import CallPair, align
from opdiff.models.diagnosis import Diagnosis
from opdiff.models.model import Model
from opdiff.models.optimizers import OptimizerCheck
from opdiff.models.port import Port
from opdiff.models.trace import RECURRENT, STEP, Edge, Trace, Values, outer_paths
from opdiff.models.tracer import ModelRaises, traced
from opdiff.models.trial import LayerTrial, gradient_error
from opdiff.recording.findings import LOSS, Finding, Omission, Point, listed, place, sentences
from opdiff.recording.report import Findings
from opdiff.recording.screening import Screening, screen
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar, without_traceback

Loss = Callable[[Any], Any]
_one_at_a_time = threading.RLock()  # a run changes the frameworks for the whole process
_SKIPPED = ("no-kernel", "random", "no-twin")


@without_traceback()
def check_model(
    paddle_model: Any,
    torch_model: Any,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Loss | tuple[Loss, Loss] | None = None,
    weights: str = "auto",
    optimizers: tuple[Any, Any] | None = None,
    steps: int = 1,
    pairs: dict[str, str] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Findings:
    """Find the layers in which a port differs from its original, and say why. Neither is changed.

    The port comes first. Either may be Paddle's or torch's, and the original may be a trace, which has the inputs.
    `loss` takes a model's output: one function for both, or the port's and the original's. Weights that come from
    the original's are checked as they are, and unrelated ones get its values; `weights="keep"` or "copy" forces one
    of the two. `optimizers` are compared over `steps` steps. `pairs` maps the port's paths to the original's.
    """
    losses = loss if isinstance(loss, list | tuple) else (loss, loss)
    if loss is not None and not (len(losses) == 2 and all(map(callable, losses))):
        raise OpdiffError("loss is a function of the output, or a pair of them with the port's first")
    if weights not in ("auto", "copy", "keep"):
        raise OpdiffError(f'weights must be "auto", "copy" or "keep", not {weights!r}')
    if not (hasattr(steps, "__index__") and steps >= 1):
        raise OpdiffError(f"steps must be a whole number, 1 or more, not {steps!r}")
    seed = Settings.of(seed=seed).seed
    with _running(), (model := _adapter(paddle_model, losses[0])).steady():
        if isinstance(original := torch_model, Trace):
            _require_fit(original, bool(inputs or kwargs), loss, optimizers)
        else:
            live = _adapter(torch_model, losses[1])
            _require_optimizers(optimizers, model, live)
            original = _traced(live, inputs, kwargs, seed)
        port = Port(model, original, pairs or {}, weights, seed)
        stepping = partial(OptimizerCheck, port, live, optimizers, int(steps)) if optimizers else None
        return _findings(port, stepping, progress)


@without_traceback()
def trace(
    model: Any, *inputs: Any, kwargs: Mapping[str, Any] | None = None, loss: Loss | None = None, seed: int = 0
) -> Trace:
    """Run a model forward and backward, and keep all that `check_model` needs of an original. It is not changed.

    `trace(...).save(path)` writes a file, which `opdiff.load` opens on a machine that lacks this framework.
    """
    if not (loss is None or callable(loss)):
        raise OpdiffError("loss is a function of the model's output")
    with _running():
        found = _traced(_adapter(model, loss), inputs, kwargs, Settings.of(seed=seed).seed)
    for weight in found.weights.values():  # the model may be trained before the trace is used
        first = found.weights[weight.tie]
        weight.values = Values.of(np.array(weight.values.read())) if weight is first else first.values
    return found


@contextmanager
def _running() -> Iterator[None]:
    with _one_at_a_time, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # each would come once for every run of every layer
        yield


def _adapter(model: Any, loss: Loss | None) -> Model:
    """Only the model's own framework is imported."""
    if _is_a(model, "paddle.nn", "Layer"):
        from opdiff.models.paddle_model import PaddleModel

        return PaddleModel(model, loss)
    if _is_a(model, "torch.nn", "Module"):
        from opdiff.models.torch_model import TorchModel

        return TorchModel(model, loss)
    raise OpdiffError(f"a model must be a paddle.nn.Layer or a torch.nn.Module, not a {type(model).__name__}")


def _traced(model: Model, inputs: Sequence[Any], kwargs: Any, seed: int) -> Trace:
    if not isinstance(kwargs or {}, Mapping):
        raise OpdiffError('kwargs maps names to the model\'s arguments, as in {"attention_mask": mask}')
    if not (inputs or kwargs):
        raise OpdiffError("the model's inputs are missing, as in check_model(port, original, batch)")
    return traced(model, (list(inputs), dict(kwargs or {})), seed)


def _require_fit(original: Trace, has_inputs: bool, loss: Any, optimizers: Any) -> None:
    if has_inputs:
        raise OpdiffError("a trace has its own inputs and kwargs, so give check_model none")
    if optimizers is not None:
        raise OpdiffError("optimizers can only be compared with the original itself, and not with its trace")
    if loss is not None and STEP not in original.layers:
        raise OpdiffError("this trace has no loss; leave loss out, or make it with trace(..., loss=...)")


def _require_optimizers(optimizers: Any, *models: Model) -> None:
    homes = [{"paddle": "paddle.optimizer", "torch": "torch.optim"}[model.side.name] for model in models]
    is_pair = isinstance(optimizers, list | tuple) and len(optimizers) == 2
    if optimizers is not None and not (is_pair and all(map(_is_a, optimizers, homes, ["Optimizer"] * 2))):
        raise OpdiffError("optimizers is a pair: the port's optimizer, then the original's")


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Comparison:
    """Of all layers, in one of the original's runs."""

    def __init__(self, port: Port, run: str, bar: Any) -> None:
        self.port, self.run, top = port, run, port.original.runs[run]
        port.use_run(run)
        with port.model.lent(port.model.layers, {x.name: x.expected() for x in port.copied}, port.dtype):
            self.top, failure = align(port, top.inner[0] if top.path == STEP and not port.model.loss else top)
            trials = {x: LayerTrial(port, x, x.inner, is_replayed=bool(failure)) for x in self.top.walk()}
            self.diagnosis = Diagnosis(port, self.top, trials)
            self.pairs = [pair for pair in trials if pair.port.path != STEP or len(pair.inner) < 2]
            for pair in trials:
                self.diagnosis.allow_for_conventions(pair)
                if not trials[pair].suspects:  # make room for further runs
                    trials[pair].forget()
            bar.reset(len(self.pairs))
            for pair in self.pairs:
                bar.set_description_str(place(pair.port.path), refresh=False)
                self.diagnosis.examine(pair)
                trials[pair].forget()
                bar.update()
            self.findings, self.nan = self._findings(), list[str]()
            self.answer = self._run_whole()

    def _findings(self) -> list[Finding]:
        """In the order of execution. A framework's convention is told once, for all layers that it holds in."""
        port, root, once = self.port, self.top.root, dict[object, Finding]()
        found = list(port.weight_findings([x for x in port.unlike if self.diagnosis.is_wrong(x)]))
        for edge in (x for x in root.port.outputs if x.given and not any(map(_is_dtypes, found))):
            kinds = edge.values.dtype, root.edges[edge].values.dtype
            if dtypes.eps(kinds[0]) != dtypes.eps(kinds[1]):
                text = port.differing(say("The dtype of {name}", name=edge.name), *kinds)
                found.append(port.noticed("", "dtype", text))
        ends = {pair.port.path: i for i, pair in reversed(list(enumerate(self.pairs)))}
        found += self.diagnosis.findings
        found.sort(key=lambda x: next(ends[path] for path in outer_paths(x.path) if path in ends))
        for x in found:
            kept = once.setdefault(((x.origin == "framework" and not x.line) or x.path, x.line, x.summary), x)
            kept.also_in = tuple(dict.fromkeys([kept.path, *kept.also_in, x.path]))[1:]
        return list(once.values())

    def _run_whole(self) -> str:
        """The port with nothing replaced: how far it ends from the original, and how that builds up."""
        whole = self.diagnosis.whole(self.top)
        replay, outputs = whole.replay(), self.top.root.port.outputs
        self.points = [self._point(pair, replay.edges) for pair in self.pairs]
        ends = [_drift(x.values, y.values) for x, y in self.top.root.outputs_in(replay.edges)]
        forward, limit = max((x.error for x in ends), default=0), max((x.limit for x in ends), default=0)
        backward = None if replay.failure else gradient_error(whole.results_of(replay), whole.expected)
        agree = forward <= limit and (backward or 0) <= MARGIN * limit
        is_explained = any(x.differences[0].where.kind != "after" for x in self.findings)
        if not (is_explained or self.diagnosis.omissions):
            is_close = not replay.failure and forward <= VANISHES and (backward or 0) <= GROSS
            if not (agree := is_close or not whole.differences):
                text = say("Each layer agrees on its own, so the difference builds up between them.")
                first = replace(whole.differences[0], evidence=(text,))
                self.findings.append(self.diagnosis.add(whole, [first], ""))
        if replay.failure:
            return say("The whole port raises: {message}", message=replay.failure.message)
        if any(np.isnan(replay.edges.get(x, x).values.read()).any() for x in outputs):
            self.nan = [say("The port's output has NaN."), *self._origin_of_nan(whole)]
        errors = {"a": f"{forward:.2g}", "b": say("unknown") if backward is None else f"{backward:.2g}"}
        sizes = say("The relative error is {a} in their outputs, and {b} in their gradients.", **errors)
        return sentences(say("The whole models agree.") if agree else say("The whole models differ."), sizes)

    def _origin_of_nan(self, whole: LayerTrial) -> list[str]:
        """Two models that both return NaN agree on nothing, so the call that makes it becomes a finding."""
        calls, born = whole.recorded(), None
        with suppress(SideError):  # the other framework may not be installed
            born = calls.first_nonfinite()
        return [] if not born else born.sentences if self.findings else born.lead(self.findings)

    def _point(self, pair: CallPair, whole: Mapping[Edge, Edge]) -> Point:
        found, is_blamed = self.diagnosis.trials[pair].screenings, pair in self.diagnosis.blamed
        real = [(key.is_gradient, x) for key, x in found.items() if is_blamed or not x.is_suspect]
        own: Any = tuple(max((x.error for back, x in real if back == i), default=None) for i in (0, 1))
        limit, drift = max([dtypes.eps(self.run), *(x.limit for _, x in real)]), list[Any]([None, None])
        for ours, theirs in pair.outputs_in(whole)[:1]:
            ends = (ours.values, theirs.values), (ours.gradient, theirs.gradient)
            drift = [_drift(x, y).error if x and y else None for x, y in ends]
        return Point(pair.label, pair.port.path, own, (limit, limit), tuple(drift))

    def omissions(self) -> Iterator[Omission]:
        port, root = self.port, self.top.root
        yield from self.diagnosis.omissions
        for side, outputs, weights in zip(port.names, root.unpaired("outputs"), port.unpaired, strict=True):
            reason = say("These outputs or weights of {side} have no counterpart.", side=side)
            yield from (Omission("unpaired", x.name, reason) for x in list[Any]([*outputs, *weights]))
        if root.is_lopsided:
            reason = say("Its backward can't be compared, since an unpaired output has a gradient.")
            yield Omission("unpaired", place(""), reason)
        reason = say("The port keeps these weights in another form, so their gradients were not compared.")
        for weight in itertools.filterfalse(self.diagnosis.is_wrong, port.unlike):
            yield Omission("unpaired", weight.name, reason)
        used = {name for call in self.top.port.walk() for name in (call.path, *call.gradients)}
        for x in port.trace.weights.values():
            if x.trained and used.isdisjoint((x.path, x.tie)):
                yield Omission("unused", x.path, say("The port never uses them on these inputs."))

    def notes(self) -> Iterator[str]:
        port, diagnosis = self.port, self.diagnosis
        ours, theirs = ([*top.walk()] for top in (self.top.port, self.top.original))
        yield from diagnosis.notes
        if names := listed([path or say("the model") for path in diagnosis.harmless.values()]):
            yield say("In {names} only inner results differ, so they were compared whole.", names=names)
        leaking = [x for x in self.pairs if any(s.has_leak for s in diagnosis.trials[x].screenings.values())]
        if leaking:
            yield say(
                "In {names}, one side has tiny values where the other has zeros, as Paddle's softmax gives at masked places. They are too small to reach the output.",
                names=listed([place(x.port.path) for x in leaking]),
            )
        called = {call.path for call in theirs}  # torch's attention calls none of its projections
        paired = {LOSS, *(pair.port.path for pair in self.top.walk())}
        paired |= {path for path, other in port.pairs.items() if other not in called}
        if names := listed([call.path for call in ours if call.path not in paired]):
            yield say("These unpaired layers count as their container's own code: {names}.", names=names)
        rates = [x.settings["dropout"].value for x in port.trace.layers.values() if x.kind in RECURRENT]
        if any(rates) or any(call.dropouts for call in ours + theirs):
            yield say("Dropout dropped nothing on either side. Its rate and its scaling were compared.")


def _findings(port: Port, optimizers: Callable[[], OptimizerCheck] | None, progress: bool) -> Findings:
    runs, lacking = list(port.original.runs), dict(port.original.no_kernel)
    with progress_bar(progress, desc="whole models", unit="layer") as bar:
        try:
            first = _compared(port, runs.pop(0), bar)
        except ModelRaises:
            if not runs or port.model.autocasts:
                raise
            first = _compared(port, runs.pop(), bar)  # its own code casts to 16 bits
        found, omissions, notes = first.findings, [*first.omissions()], [*first.notes()]
        points, count = {x.label: x for x in first.points}, len(first.points)
        scope = [say("{count} calls of layers were compared one by one, forward and backward.", count=count)]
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
            points |= {x.label: x for x in again.points if x.path in new}
            scope.append(say("They were then compared in {dtype}.", dtype=run))
            lacking.update((run, x.reason) for x in again.diagnosis.omissions if x.kind == "no-kernel")
        for run, message in lacking.items():
            reason = say("The models can't run in it on this device: {message}", message=message)
            excused = Omission("no-kernel", run, reason)
        if optimizers:
            bar.set_description_str("optimizers")
            found += (check := optimizers()).findings()
            notes, count = notes + check.notes, len(check.gradients)
            scope.append(say("Steps of the optimizers that were compared: {count}.", count=count))
    if port.chooses_weights and port.weights:
        kept = say("The port's weights come from the original's, so they were checked as they are.")
        copied = say("The port's weights are unrelated to the original's, so it ran with the original's.")
        scope.append(kept if port.keeps_weights else copied)
    if (names := listed(port.overwritten)) and port.chooses_weights:
        reason = say(
            'These buffers differ, and got the original\'s values. If your code computes them, that is a mistake. If they are learned or random, use weights="copy".'
        )
        omissions.append(Omission("no-twin", names, reason))
    elif names:
        notes.insert(0, say("These buffers differ, and were copied too: {names}.", names=names))
    shortfall: Any = (
        "non-finite" if first.nan else next((x.kind for x in omissions if x.kind in _SKIPPED), None)
    )
    lead = [*first.nan, first.answer]
    return Findings(found, sentences(*scope), [*points.values()], omissions, notes, shortfall, excused, lead)


def _compared(port: Port, run: str, bar: Any) -> Comparison:
    """Which way a user's own class takes a square weight shows only in a run, which is then repeated."""
    for weight in (turned := (comparison := Comparison(port, run, bar)).diagnosis.turned):
        weight.transposed = not weight.transposed
    return Comparison(port, run, bar) if turned else comparison


def _is_dtypes(finding: Finding) -> bool:
    return any(x.cause == "dtype" for x in finding.differences[:1])


def _autocast(port: Port) -> Omission | None:
    sides = (port.model.build, sorted(port.model.autocasts)), (port.original.build, port.original.autocasts)
    asked = [f"{build.name} {dtype}" for build, kinds in sides for dtype in kinds]
    reason = say(
        "It was turned off, since the frameworks cast different operators. opdiff.record() checks the operators as autocast runs them."
    )
    return Omission("no-twin", f"autocast ({', '.join(asked)})", reason) if asked else None


def _drift(ours: Values, theirs: Values) -> Screening:
    return screen(ours.read(), theirs.read(), thorough=False)

"""A layer's own code as a trial for the judge.

Its inputs are the layer's, its weights, and the outputs of the paired layers that it calls.
Its outputs are the layer's, and what it passes to those layers. The original's results come from its trace.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import coarser, distance
from opdiff.dtypes import Array
from opdiff.judge.findings import Difference
from opdiff.judge.sizes import largest
from opdiff.judge.standard import Standard
from opdiff.judge.thresholds import GROSS, MARGIN, VANISHES
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.judge.verdict import judge
from opdiff.keys import OUT, Key
from opdiff.models.alignment import CallPair
from opdiff.models.model import patched, widened
from opdiff.models.pairing import WeightPair
from opdiff.models.port import Port, with_cause
from opdiff.models.trace import Edge, Layer, LayerCall, Values, Weight, outer_paths, total_gradients
from opdiff.models.tracer import ModelRaises, Replay
from opdiff.ops.facts import Facts
from opdiff.recording.calls import Calls
from opdiff.recording.screening import UNLIKE, Screening, is_noise_at_zero, sample, screen
from opdiff.sides.calls import Absent, Failure, Run
from opdiff.text.phrases import say

_NONE, _AS_IT_WAS = Absent("none"), Rerun({}, {})
_FORGOTTEN = Values.of(np.empty(0))
_SCALE = 0.7  # not a power of 2, which would round as before
_RECORDED = Run(failure=Failure("no-kernel", "setup", "its results were recorded"))


@dataclass(frozen=True, eq=False)
class Fix:
    """A change to the port that may make it agree."""

    path: str = ""
    """The layer to blame if it does."""
    summary: str = ""
    change: str = ""
    """What is changed, in words."""
    around: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Is entered for the forward pass."""
    weights: Mapping[str, Array] = field(default_factory=dict)
    edges: Mapping[Edge, Array] = field(default_factory=dict)


@dataclass
class LayerTrial:
    port: Port
    pair: CallPair
    cuts: Sequence[CallPair]
    """The calls inside it that are no part of it."""
    fixes: Sequence[Fix] = ()
    is_replayed: bool = True
    """If not, its results are those of the aligned run."""
    dtype: str = "bool"
    """A coarser dtype to compare in."""
    corrections: Mapping[Key, Array] = field(default_factory=dict)
    """Expected results in place of the original's."""

    def with_fixes(self, *fixes: Fix) -> LayerTrial:
        return replace(self, fixes=(*self.fixes, *fixes), is_replayed=True) if fixes else self

    # What it consists of

    @cached_property
    def calls(self) -> list[list[LayerCall]]:
        """Each side's calls that are a part of it."""
        cuts = {call for cut in self.cuts for call in (cut.port, cut.original)}
        return [[x for x in top.walk(cuts) if x not in cuts] for top in (self.pair.port, self.pair.original)]

    @cached_property
    def paths(self) -> list[dict[str, None]]:
        return [dict.fromkeys(call.path for call in calls) for calls in self.calls]

    @cached_property
    def layers(self) -> tuple[Layer, Layer]:
        return self.port.trace.layers[self.pair.port.path], self.port.original.layers[self.pair.original.path]

    @cached_property
    def sources(self) -> dict[str, Edge]:
        """The paired inputs, by name."""
        found = {x.name: x for x in self.pair.port.inputs}
        found |= {self._local(f"{cut.label}.{x.name}"): x for cut in self.cuts for x in cut.port.outputs}
        return {name: x for name, x in found.items() if x.given}

    @cached_property
    def sinks(self) -> dict[Key, Edge]:
        found = {OUT.item(self._local(f"{c.label}.{x.name}")): x for c in self.cuts for x in c.port.inputs}
        found |= {Key(x.name): x for x in self.pair.port.outputs}
        return {key: x for key, x in found.items() if x.given}

    def cut_at(self, where: Key) -> LayerCall | None:
        """The inner call to which this result is passed."""
        edge = self.sinks.get(where) or self.sources.get(where.input)
        return next((x.port for x in self.cuts if edge in (*x.port.inputs, *x.port.outputs)), None)

    def _local(self, path: str) -> str:
        return path.removeprefix(f"{self.pair.port.path}.")

    @cached_property
    def graded(self) -> list[set[str]]:
        """The weights to whose gradients each side adds."""
        return [{name for call in calls for name in call.gradients} for calls in self.calls]

    @cached_property
    def weights(self) -> dict[str, WeightPair]:
        """Those that it uses, by their name in the trial."""
        found: dict[str, WeightPair] = {}
        for x in self.port.weights:
            if x.port.path in self.paths[0]:
                found[x.port.tie] = x
            elif x.port.tie in self.graded[0] or x.original.tie in self.graded[1]:
                found.setdefault(x.port.tie, x)
        names = {self._local(weight.name): weight for weight in found.values()}
        return {f"self.{name}" if name in self.sources else name: weight for name, weight in names.items()}

    @cached_property
    def lone_weights(self) -> list[list[Weight]]:
        """The unpaired ones that each side trains here."""
        return [[x for x in self.port.unpaired[side] if x.tie in self.graded[side]] for side in (0, 1)]

    # Results

    @cached_property
    def compared(self) -> dict[Key, Edge | WeightPair]:
        """What each result is about. Gradients are compared only if the same ones come back to both sides."""
        found: dict[Key, Edge | WeightPair] = {**self.sinks}
        is_fed_alike = all(x.values.shape == x.onward.values.shape for x in self.sinks.values())
        if has_backward := is_fed_alike and not self.pair.is_lopsided:
            found |= {Key.of("grad", name): x for name, x in self.sources.items() if x.onward.tracked}
        ours, theirs = ({name for call in calls for name in call.updates} for calls in self.calls)
        untied = {x for both in self.port.untied for x in both}
        for name, x in ((name, x) for name, x in self.weights.items() if x not in self.port.unlike):
            if self.pair.label == self.pair.port.path and (x.name in ours or x.original.name in theirs):
                found[Key.of("after", name)] = x
            if has_backward and x.port.trained and x.original.trained and x not in untied:
                found[Key.of("grad", name)] = x
        return found

    def results(self, side: int, calls: Sequence[LayerCall], edge_for: Callable[[Edge], Edge | None]) -> Run:
        """Of a side's calls in some run. `edge_for` gives that run's edge for each of the aligned run."""
        gradients, values = total_gradients(calls), dict[Key, Any]()
        updates = {name: x for call in calls[::-1] for name, x in call.updates.items()}
        for key, x in self.compared.items():
            if isinstance(x, Edge):
                found = (edge := edge_for(x)) and (edge.values if key.is_output else edge.gradient)
                values[key] = found.read() if found else _NONE
                continue
            own = x.original if side else x.port
            if found := gradients.get(own.tie) if key.is_gradient else updates.get(own.name):
                values[key] = x.for_port(found.read()) if side else found.read()
            else:
                values[key] = _NONE if key.is_gradient else x.expected() if side else self.inputs[key.input]
        return Run({key: x for key, x in values.items() if x is not _NONE or not key.is_output})

    @cached_property
    def expected(self) -> Run:
        return Run(self.results(1, self.calls[1], lambda x: x.given).values | dict(self.corrections))

    def replay(self, rerun: Rerun = _AS_IT_WAS) -> Replay:
        """What `rerun` lacks keeps its usual values."""
        model, dtype, inputs = self.port.model, "float64" if rerun.wide else self.port.dtype, rerun.inputs
        replay = Replay(model, dtype, self.pair.port, {cut.port for cut in self.cuts})
        given = {x: inputs[name] for name, x in self.sources.items() if name in inputs}
        given |= {edge: x for fix in self.fixes for edge, x in fix.edges.items()}
        replay.changed = {x: replace(x.onward, values=Values.of(array)) for x, array in given.items()}
        for x, gradient in ((self.sinks[Key(key)], g) for key, g in (rerun.upstream or {}).items()):
            replay.changed[x] = replace(x.onward, gradient=Values.of(gradient))
        weights = {name: x for fix in self.fixes for name, x in fix.weights.items()}
        weights |= {weight.name: inputs[name] for name, weight in self.weights.items() if name in inputs}
        with model.lent(self._scope, weights, dtype), suppress(ModelRaises):
            with patched(model, is_wide=rerun.wide), ExitStack() as stack:
                for fix in self.fixes:
                    stack.enter_context(fix.around())
                replay.forward(self.pair.port.path, self.pair.port.arguments)
            if rerun.upstream is not None:
                replay.backward()
        return replay

    @cached_property
    def _scope(self) -> list[str]:
        """The layers whose tensors it may use."""
        model, cuts = self.port.model, {cut.port.path for cut in self.cuts}
        inside = [path for path in model.below[self.pair.port.path] if cuts.isdisjoint(outer_paths(path))]
        owners = [model.slots[name][0] for x in self.weights.values() for name in (x.name, x.port.tie)]
        return [path for path in dict.fromkeys([*inside, *self.paths[0], *owners]) if path in model.layers]

    def recorded(self) -> Calls:
        """The operators that it calls."""
        calls = Calls()
        self.with_fixes(Fix(around=lambda: calls)).replay()
        return calls

    def run(self, rerun: Rerun = _AS_IT_WAS) -> Run:
        return self.results_of(self.replay(rerun))

    def results_of(self, replay: Replay) -> Run:
        if replay.failure:
            return Run(failure=replay.failure)
        return self.results(0, [*replay.top.walk()], replay.edges.get)

    @cached_property
    def runs(self) -> tuple[Run, Run]:
        """In one dtype, since only the values matter inside a model."""
        ours = self.run() if self.is_replayed else self.results(0, self.calls[0], lambda x: x)
        theirs = Run(self.expected.values)
        for key in ours.values:
            if (a := ours.array(key)) is not None and (b := theirs.array(key)) is not None:
                dtype = max(coarser(a, b), self.dtype, key=dtypes.eps) if dtypes.eps(a.dtype) else "int64"
                ours.values[key], theirs.values[key] = dtypes.cast(a, dtype), dtypes.cast(b, dtype)
        return ours, theirs

    @cached_property
    def inputs(self) -> Arrays:
        model, fixed = self.port.model, {name: x for fix in self.fixes for name, x in fix.weights.items()}
        found = {name: x.onward.values.read() for name, x in self.sources.items()}
        for name, x in self.weights.items():
            found[name] = np.array(fixed[x.name] if x.name in fixed else model.held(x.name), order="C")
        return {name: dtypes.cast(x, widened(x.dtype.name, self.port.dtype)) for name, x in found.items()}

    def upstream(self) -> Arrays:
        return {key: x.onward.gradient.read() for key, x in self.sinks.items() if x.onward.gradient}

    def forget(self) -> None:
        """Let go of the arrays, also the aligned run's gradients. What was concluded stays."""
        for name in ("expected", "runs", "inputs") if self.screenings else ():
            vars(self).pop(name, None)
        for call in self.calls[0]:
            call.gradients = dict.fromkeys(call.gradients, _FORGOTTEN)
        for edge in self.sources.values():
            edge.gradient = edge.gradient and _FORGOTTEN
        self.is_replayed = True

    # Verdicts

    @cached_property
    def screenings(self) -> dict[Key, Screening]:
        ours, theirs = self.runs
        edges = [x.values for x in (*self.sources.values(), *self.sinks.values())]
        longest, most = max([1, *(n for x in edges for n in x.shape)]), max([1, *(x.size for x in edges)])

        def screened(key: Key, noise: float = 0) -> Screening:
            a, b = ours.array(key), theirs.array(key)
            terms = most // max(getattr(b, "size", 1), 1)
            if key.is_gradient and key.input in self.weights and b is not None:
                # A term for each place in a channel. Kernels add them one by one, which has wide tails.
                terms = int(MARGIN) * most // max([1, *b.shape])
            return screen(a, b, max(longest, terms), noise=noise)

        found = {OUT: UNLIKE} if ours.failure else {key: screened(key) for key in theirs.values}
        keys = [key for key, x in found.items() if x.is_suspect and key.is_gradient and x.error < GROSS]
        if keys and not any(x.is_suspect and key.is_output for key, x in found.items()):
            found |= {key: screened(key, MARGIN * noise) for key, noise in self._own_rounding(keys)}
        return found

    def _own_rounding(self, keys: Sequence[Key]) -> Iterator[tuple[Key, float]]:
        """How much the port's gradients lose where large terms cancel, as behind a sharp softmax.

        Backward is linear. So with its upstream gradient scaled, and its inputs a step away, only rounding changes.
        """
        tracked = {name: x.onward.values.read() for name, x in self.sources.items() if x.onward.tracked}
        nearby = {name: x + x * dtypes.eps(x.dtype) for name, x in tracked.items()}
        again = self.run(Rerun(nearby, {key: g * _SCALE for key, g in self.upstream().items()}))
        for key in keys:
            if (a := again.array(key)) is not None and (b := self.runs[0].array(key)) is not None:
                yield key, largest([a / _SCALE - b])

    @cached_property
    def suspects(self) -> list[Key]:
        return [key for key, screening in self.screenings.items() if screening.is_suspect]

    def for_judge(self, keys: Container[Key]) -> Trial:
        """The original can't run again, so the port stands in for it in float64."""

        def narrowed(run: Run) -> Run:
            shown = {key: x for key, x in run.values.items() if key in keys or key.is_output}
            dense = {key: x if x is _NONE else np.asarray(x, order="C") for key, x in shown.items()}
            return Run(dense, run.failure)

        def execute(rerun: Rerun) -> list[Run]:
            run = narrowed(self.run(rerun)) if rerun.wide or 0 in rerun.sides else _RECORDED
            return [run if rerun.wide or side == 0 else _RECORDED for side in rerun.sides]

        runs = narrowed(self.runs[0]), narrowed(self.runs[1])
        return Trial(self.port.names, self.inputs, runs, Facts(), execute, dict, self.upstream, recorded=(1,))

    @cached_property
    def differences(self) -> list[Difference]:
        """Among the outputs; or if those agree, among the other results."""
        for is_output in (True, False):
            keys = [key for key in self.suspects if key.is_output == is_output]
            found = judge(self.for_judge(keys), Standard(diagnose=False)).differences if keys else []
            found = [x for x in found if not x.count or (x.where in keys and not self._is_noise(x))]
            if found := found or [*self._biased(keys)]:
                return found
        return []

    def _is_noise(self, difference: Difference) -> bool:
        """The judge can't see the original's own noise, since that side can't run again."""
        a, b = (np.asarray(run.array(difference.where))[difference.mask] for run in self.runs)
        found = self.screenings[difference.where]
        noise = found.noise * (np.asarray(difference.mask).mean() < 1 / 2)  # an error in most is real
        return bool((is_noise_at_zero(a, b, found.usual) | (distance(a, b) < noise)).all())

    def _biased(self, keys: Sequence[Key]) -> Iterator[Difference]:
        """Too small for one element to show. It is not the port's own rounding if it stays in float64."""
        keys = [key for key in keys if self.screenings[key].is_biased]
        wide = self.run(Rerun({}, {}, wide=True)) if keys else Run()
        for key in (key for key in keys if screen(wide.array(key), self.runs[1].array(key)).is_biased):
            text = say("Nearly all elements are off in one direction, also in float64. That is not rounding.")
            yield with_cause(self.runs, key, "unexplained", self.size(key), text)

    def agrees(self) -> bool:
        """What is far beyond rounding needs no judge, which would run a large container many times in float64."""
        outputs = [x for key, x in self.screenings.items() if key.is_output]
        limit = min(MARGIN * max((x.limit for x in outputs), default=0), GROSS) or GROSS
        if any(x.is_suspect and x.error > limit for x in outputs):
            return False
        is_off = self.suspects and (gradient_error(*self.runs) or 0) > MARGIN * limit
        return not (is_off or self.differences)

    @property
    def is_far_off(self) -> bool:
        return self.error_in(self) >= VANISHES

    def error_in(self, other: LayerTrial) -> float:
        """The other trial's largest error in the results that differ in this one."""
        found = [other.screenings.get(difference.where, UNLIKE) for difference in self.differences]
        return max((x.error for x in found if x.is_suspect), default=0.0)

    def first_mending(self, fixes: Iterable[Fix]) -> LayerTrial | None:
        """The trial with the first fix that makes it agree, or at least its outputs if those differ."""
        for other in map(self.with_fixes, fixes if self.differences else ()):
            if self.error_in(other) * MARGIN < self.error_in(self):
                outputs_agree = not any(x.where.is_output for x in other.differences)
                if not other.differences or (outputs_agree and self.differences[0].where.is_output):
                    return other
        return None

    def size(self, key: Key) -> str:
        error = f"{self.screenings.get(key, UNLIKE).error:.2g}"
        return say("The relative error of {where} is {error}.", where=key, error=error)


def gradient_error(ours: Run, theirs: Run) -> float | None:
    """Of all gradients as one vector, from a sample of each. A missing one counts as zeros."""
    errors = sizes = 0.0
    for both in ((ours.array(key), theirs.array(key)) for key in theirs.values if key.is_gradient):
        a, b = (np.zeros(1) if x is None else sample(x) for x in both)
        count = max(getattr(x, "size", 0) for x in both)
        errors += count * np.mean(distance(a, b) ** 2)
        sizes += count * np.mean(np.nan_to_num(np.abs(b), posinf=0) ** 2)
    return float(np.sqrt(errors / sizes)) if sizes else np.inf if errors else None

"""Say why each pair of layers differs, inner ones first. A cause is told only if changing it mends the layer."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from opdiff import dtypes
from opdiff.errors import SideError
from opdiff.judge.findings import Cause, Difference
from opdiff.judge.thresholds import MARGIN
from opdiff.judge.trial import Rerun
from opdiff.keys import OUT, Key
from opdiff.mechanisms.search import with_mechanisms
from opdiff.models import fixes
from opdiff.models.alignment import CallPair
from opdiff.models.pairing import WeightPair
from opdiff.models.port import Port, with_cause
from opdiff.models.trace import RECURRENT, Edge, outer_paths
from opdiff.models.trial import Fix, LayerTrial
from opdiff.recording.findings import Finding, Omission, listed, place
from opdiff.recording.screening import UNLIKE, sample, screen
from opdiff.text.phrases import say

_NUMBERING = re.compile("(idx|index|id|number)$")


@dataclass
class Diagnosis:
    port: Port
    top: CallPair
    trials: dict[CallPair, LayerTrial]
    findings: list[Finding] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blamed: set[CallPair] = field(default_factory=set)
    harmless: dict[CallPair, str] = field(default_factory=dict)
    """The pairs whose difference is gone at the end of a layer around them, and that layer's path."""
    wrong: dict[WeightPair, bool] = field(default_factory=dict)
    """For weights with other values: whether that is a mistake, or the form that the port's code needs."""
    turned: set[WeightPair] = field(default_factory=set)
    """The square weights that were copied in the wrong layout."""
    _firsts: dict[object, tuple[LayerTrial, list[Finding]]] = field(default_factory=dict)
    _wholes: dict[object, LayerTrial] = field(default_factory=dict)

    def allow_for_conventions(self, pair: CallPair) -> None:
        """Expect of the port what its own framework's formula gives."""
        trial = self.trials[pair]
        expected, convention = fixes.batch_norm_convention(trial)
        if convention:
            self.add(trial, convention).origin = "framework"
        self.trials[pair] = replace(trial, corrections=expected) if expected else trial

    def examine(self, pair: CallPair) -> None:
        """Layers with the same code and settings share their findings, so only the first is looked into."""
        trial = self.with_right_weights(self.trials[pair])
        count, (first, shared) = len(self.findings), self._firsts.get(key := _code_of(trial), (None, []))
        is_unlike = first and first.suspects and first.suspects != trial.suspects
        if pair in self.harmless or (is_unlike and not trial.differences):
            return
        if not first or (trial.suspects and not (shared and first.suspects)):
            self.explain(trial)
            self._firsts[key] = trial, self.findings[count:]
            return
        for finding in shared:
            self.blamed.add(pair)
            if (at := first.pair.port.path) in outer_paths(finding.path):
                finding.also_in += (pair.port.path + finding.path.removeprefix(at),)

    def add(self, trial: LayerTrial, differences: list[Difference], path: str | None = None) -> Finding:
        judged, path = trial.for_judge(trial.expected.values), trial.pair.port.path if path is None else path
        parts = {"runs": judged.runs, "inputs": trial.inputs, "upstream": trial.upstream()}
        return self.keep(trial, self.port.finding(path, differences, trial.layers, **parts))

    def keep(self, trial: LayerTrial, finding: Finding) -> Finding:
        """Its effect is its error, times how much the loss depends on that result beside the model's output."""

        def share(edge: Edge) -> float:
            terms = sample(edge.gradient.read()) * sample(edge.values.read()) if edge.gradient else 0
            return float(np.linalg.norm(terms)) * edge.values.size**0.5

        where, root = finding.differences[0].where, self.top.root
        finding.effect = trial.screenings.get(where, UNLIKE).error if where.kind != "after" else 0.0
        if where in trial.sinks and (whole := sum(map(share, root.original.outputs))):
            finding.effect = float(np.nan_to_num(finding.effect * share(trial.sinks[where].onward) / whole))
        self.findings.append(finding)
        self.blamed.add(trial.pair)
        return finding

    def confirm(self, trial: LayerTrial, mended: LayerTrial, fix: Fix, cause: Cause, where: Key) -> None:
        change = listed([x.change for x in mended.fixes[len(trial.fixes) :]])
        evidence = [trial.size(where), say("With {fix} in the port, that difference is gone.", fix=change)]
        if where not in trial.suspects:
            evidence = [say("Rounding hides it on these inputs. In float64 it changes {where}.", where=where)]
        elif where in mended.suspects and mended.differences:
            evidence[1] = say("With {fix} in the port, most of that difference is gone.", fix=change)
        path = _innermost(trial, where) if fix.path == trial.pair.port.path and not fix.edges else fix.path
        self.add(trial, [with_cause(trial.runs, where, cause, fix.summary, *evidence)], path)

    def omit(self, trial: LayerTrial, kind: str, reason: str) -> None:
        self.omissions.append(Omission(kind, place(trial.pair.port.path), reason))

    def is_wrong(self, weight: WeightPair) -> bool:
        return self.wrong.get(weight, not weight.is_reordered)

    def with_right_weights(self, trial: LayerTrial) -> LayerTrial:
        """A wrong weight is a finding of its own, and must not hide another in the same layer."""
        tied = [x for both in self.port.untied for x in both if x in self.port.copied]  # it can hold only one
        if tied := [x for x in trial.weights.values() if x in tied and trial.suspects]:
            trial = trial.with_fixes(fixes.weight_fix(tied))
        unlike = [x for x in trial.weights.values() if x in self.port.unlike and not x.is_reordered]
        if not unlike:
            return trial
        mended = trial.with_fixes(fixes.weight_fix(unlike))
        is_needed = self.is_harmless(trial) if trial.differences else not mended.agrees()
        self.wrong |= dict.fromkeys(unlike, not is_needed)
        return trial if is_needed else mended

    def explain(self, trial: LayerTrial) -> None:
        port = self.port
        if trial.suspects and (failure := trial.runs[0].failure) and failure.kind == "no-kernel":
            return self.omit(trial, "no-kernel", failure.message)
        for text in _dropouts(trial):
            self.add(trial, [Difference(OUT, "setting", "undecided", text)])
        if trial.suspects and _is_random(trial):
            reason = say("A side draws random numbers there, other than by dropout.")
            return self.omit(trial, "random", reason)
        trial, idle = self.by_settings(self.in_coarsest_dtype(trial))
        if mended := trial.first_mending(fixes.transposing_fixes(trial)):
            (weight,) = (x for x in trial.weights.values() if x.name in mended.fixes[-1].weights)
            if weight in port.copied and (weight.port.layout or weight.original.layout):
                return self.turned.add(weight)
            return self.confirm(trial, mended, mended.fixes[-1], "weights", trial.differences[0].where)
        if self.is_harmless(trial) or self.lacks_weights(trial):
            return None
        if trial.differences:
            return self.explain_code(trial, idle)
        shown = [x for x in idle if port.trace.layers[x.path].kind and not trial.pair.is_transposed]
        return self.notes.extend(without_effect(place(fix.path), fix.summary) for fix in shown)

    def in_coarsest_dtype(self, trial: LayerTrial) -> LayerTrial:
        """Where the original's own code rounds to a narrower dtype, the sides can agree only that far."""
        dtype = max((name for call in trial.calls[1] for name in call.dtypes), key=dtypes.eps, default="bool")
        results = [x for key in trial.suspects if (x := trial.runs[1].array(key)) is not None]
        is_coarser = any(0 < dtypes.eps(x.dtype) < dtypes.eps(dtype) for x in results)
        if is_coarser and not (trial := replace(trial, dtype=dtype)).differences:
            names = {"layer": place(trial.pair.port.path), "dtype": dtype}
            text = say("In {layer} the original uses {dtype}, and the sides agree that far.", **names)
            self.notes.append(text)
        return trial

    def by_settings(self, trial: LayerTrial) -> tuple[LayerTrial, list[Fix]]:
        """Blame those that matter. Returns the trial with them changed, and the others."""
        found, blamed = list(fixes.setting_fixes(trial)), {}
        options = [trial.with_fixes(*chosen) for chosen in (found, *([fix] for fix in found if found[1:]))]
        best = min(options, key=lambda x: (trial.error_in(x), not {*x.suspects} <= {*trial.suspects}))
        for fix in (chosen := best.fixes[len(trial.fixes) :]):
            without = trial.with_fixes(*(other for other in chosen if other is not fix))
            if trial.error_in(without) > MARGIN * trial.error_in(best):
                blamed[fix] = max((x.where for x in trial.differences), key=without.suspects.__contains__)
            elif not trial.error_in(best) and not best.differences:
                a, b = (x.run(Rerun({}, None, wide=True)) for x in (without, best))
                moved = [k for k in a.values if k in b.values and screen(a.array(k), b.array(k)).is_suspect]
                blamed |= {fix: moved[0]} if moved else {}
        mended = best if blamed and len(blamed) == len(chosen) else trial.with_fixes(*blamed)
        for fix, where in blamed.items():
            self.confirm(trial, mended, fix, "setting", where)
        if blamed and mended.suspects and not any(x.where.is_output for x in trial.differences):
            # A setting may mend a gradient and spoil the output, as padding_idx does in Paddle.
            mended = replace(mended, corrections={**mended.corrections, **mended.runs[0].outputs})
        return mended, [fix for fix in found if fix not in blamed]

    def is_harmless(self, trial: LayerTrial) -> bool:
        """Whether a large difference is gone where this layer or one around it ends, as when work is divided otherwise.

        A small one could merely get lost there. Other layers that differ are kept out in further tries.
        """
        pair = trial.pair
        for around in self.top.around(pair) if trial.is_far_off else ():
            others = {x for x in around.walk() if self.trials[x].suspects and pair not in x.walk()}
            for cuts in (_outermost(around, chosen) for chosen in (set(), others & self.blamed, others)):
                if pair in self.harmless:
                    return True
                if (around, cuts) != (pair, trial.cuts) and self.whole(around, cuts).agrees():
                    inside = {*around.walk()} - {x for cut in cuts for x in cut.walk()}
                    gross = [x for x in inside if self.trials[x].is_far_off]
                    self.harmless |= dict.fromkeys([pair, *gross], around.port.path)
        return pair in self.harmless

    def whole(self, pair: CallPair, cuts: Sequence[CallPair] = ()) -> LayerTrial:
        return self._wholes.setdefault((pair, *cuts), LayerTrial(self.port, pair, cuts))

    def lacks_weights(self, trial: LayerTrial) -> bool:
        """If each side has weights of its own, they may be the same ones in another form."""
        port, (ours, theirs) = self.port, trial.lone_weights
        paths = trial.pair.port.path, trial.pair.original.path
        if bool(ours) != bool(theirs):
            names = listed([weight.name for weight in ours + theirs])
            text: str = say("Only {side} has and trains {names}.", side=port.names[bool(theirs)], names=names)
        elif ours and trial.layers[0].kind and (ours[0].path, theirs[0].path) == paths:
            shapes = (list(weights[0].values.shape) for weights in (ours, theirs))
            text = port.differing(say("The shape of {name}", name=ours[0].name), *shapes)
        elif ours and trial.differences and not port.keeps_weights:
            other = min(theirs, key=lambda weight: abs(weight.values.size - ours[0].values.size))
            reason = say(
                'Some of its weights are unpaired, and were not copied. If the layers are the same, add pairs={entry}. If one side fuses them, load your own conversion and use weights="keep".',
                entry=json.dumps({ours[0].path: other.path}),
            )
            self.omit(trial, "no-twin", reason)
            return True
        else:
            return False
        self.keep(trial, port.noticed(paths[0], "weights", text))
        return True

    def explain_code(self, trial: LayerTrial, idle: Sequence[Fix]) -> None:
        where = trial.differences[0].where
        reordered = [x for x in trial.weights.values() if x in self.port.unlike and x.is_reordered]
        groups = [[*group] for _, group in groupby(reordered, lambda x: x.port.path)]
        choices = [*groups, reordered] if groups[1:] else groups
        if mended := trial.first_mending(map(fixes.weight_fix, choices)):
            self.blamed.add(trial.pair)
            return self.wrong.update({x: True for x in reordered if x.name in mended.fixes[-1].weights})
        if mended := trial.first_mending(fixes.mask_fixes(trial, self.top.around(trial.pair))):
            return self.confirm(trial, mended, mended.fixes[-1], "unexplained", where)
        advice = say("No operator that it calls accounts for that, so compare the two layers' code.")
        try:
            found, trial = fixes.by_operators(trial)
        except SideError:
            found = []
            advice = say("Without the original's framework and device, its operators can't be checked.")
        if [self.keep(trial, finding) for finding in found] and not trial.differences:
            return None
        if not found and (mended := fixes.by_arguments(trial)):
            return self.confirm(trial, mended, mended.fixes[-1], "setting", where)
        judged = trial.for_judge([x.where for x in trial.differences])
        first, *rest = with_mechanisms(judged, trial.differences)
        also = [say("Also, {text}", text=fix.summary) for fix in idle]
        evidence = *first.evidence, *_circumstances(trial, first, reordered), advice, *also
        self.add(trial, [replace(first, evidence=evidence), *rest], _innermost(trial, first.where))
        return None


def without_effect(layer: str, text: str) -> str:
    return say("In {layer}, {text} On these inputs that has no effect.", layer=layer, text=text)


def _code_of(trial: LayerTrial) -> str:
    """What both layers are made of, without their number in the model."""
    port, parts = trial.port, list[object]([len(x) for x in trial.lone_weights])
    for trace, paths in zip((port.trace, port.original), trial.paths, strict=True):
        for path, layer in ((path, trace.layers[path]) for path in paths):
            settings = [x for name, x in layer.settings.items() if layer.kind or not _NUMBERING.search(name)]
            parts += [re.sub(r"\d+", "", path) if "." in path else path, layer.source, settings]
    for layer in (port.model.layers[path] for path in trial.paths[0] if path in port.model.layers):
        held = [x for y in vars(layer).values() for x in (y.values() if isinstance(y, dict) else [y])]
        parts += [id(x.__code__) for x in held if hasattr(x, "__code__")]  # hooks, and replaced methods
    return repr(parts)


def _dropouts(trial: LayerTrial) -> Iterator[str]:
    """What no result shows while dropout drops nothing. A recurrent layer's is inside its kernel."""
    counts = [sorted({n for call in calls for n in call.dropouts}) for calls in trial.calls]
    if all(counts) and counts[0] != counts[1]:
        sizes = (", ".join(map(str, own)) for own in counts)
        yield trial.port.differing(say("The number of elements that dropout drops together"), *sizes)
    if len(rates := {x.settings["dropout"].value: 0 for x in trial.layers if x.kind in RECURRENT}) > 1:
        yield trial.port.differing("dropout", *rates)


def _is_random(trial: LayerTrial) -> bool:
    before, _ = trial.port.model.random_state(), trial.replay(Rerun({}, None))
    return any(call.is_random for call in trial.calls[1]) or trial.port.model.random_state() != before


def _circumstances(trial: LayerTrial, difference: Difference, reordered: list[WeightPair]) -> Iterator[str]:
    where, (ours, theirs) = difference.where, trial.layers
    if difference.count and not difference.evidence:
        yield trial.size(where)
    if (call := trial.cut_at(where)) and where.is_output:
        yield say("{where} is what its own code passes to {layer}.", where=where, layer=call.path)
    elif call:
        yield say("{where} is what its own code passes back to {layer}.", where=where, layer=call.path)
    if ours.kind != theirs.kind:
        yield trial.port.differing(say("The layer's class"), ours.class_name, theirs.class_name)
    lone = [x.name for weights in trial.lone_weights for x in weights]
    if names := listed([x.name for x in reordered] + lone):
        yield say("Check the conversion of {names}, which each side keeps in its own form.", names=names)


def _outermost(pair: CallPair, chosen: set[CallPair]) -> list[CallPair]:
    return [x for inner in pair.inner for x in ([inner] if inner in chosen else _outermost(inner, chosen))]


def _innermost(trial: LayerTrial, where: Key) -> str:
    """The port's layer to blame. It may be an unpaired one inside, if all that it was given is known to be right."""
    right = {x.onward.values for x in trial.sources.values()}
    right |= {x.values for key, x in trial.sinks.items() if key not in trial.suspects}
    back = {x.onward.values for name, x in trial.sources.items() if f"grad:{name}" not in trial.suspects}
    around = [call for call in trial.calls[0][1:] if (cut := trial.cut_at(where)) and cut in call.walk()]
    sound = [call for call in around if all(x.values in right for x in call.inputs if x.tracked)]
    if where.is_gradient:  # the gradients that came back to it must be right too
        sound = [call for call in sound if all(x.values in back for x in call.outputs if x.gradient)]
    return (sound or [trial.pair.port])[-1].path

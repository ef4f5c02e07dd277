"""A port and its original, with their layers and weights paired."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case, Pair
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import same_bits
from opdiff.judge.findings import Cause, Difference
from opdiff.keys import OUT, Key
from opdiff.models.model import Model, widened
from opdiff.models.pairing import Pairs, WeightPair, pair_layers, pair_weights, related, unpaired
from opdiff.models.trace import Layer, LayerCall, Trace
from opdiff.models.tracer import ModelRaises, Tracer, main_dtype
from opdiff.recording.findings import Finding, listed
from opdiff.recording.screening import are_same, sample, screen
from opdiff.sides.calls import Run
from opdiff.sides.side import Side
from opdiff.text.phrases import say

_TITLES = {"paddle": "Paddle", "torch": "torch"}


class Port:
    def __init__(self, model: Model, original: Trace, by_hand: Pairs, weights: str, seed: int) -> None:
        self.model, self.trace, self.original, self.seed = model, model.described(), original, seed
        titles = _TITLES[model.side.framework], _TITLES[original.build.framework]
        self.names = titles if len({*titles}) > 1 else (say("the port"), say("the original"))
        self.use_run(next(iter(original.runs)))
        self.pairs = pair_layers(self.trace, original, by_hand, self._run)
        self.weights = pairs = pair_weights(self.trace, original, self.pairs)
        ours, theirs = [x.port for x in pairs], [x.original for x in pairs]
        self.unpaired = unpaired(self.trace, ours), unpaired(original, theirs)
        # One trained weight shows a conversion. A few frozen ones don't: both models may compute a table.
        self.chooses_weights = weights == "auto"
        found = related(pairs) if self.chooses_weights else {}
        trained = [is_related for x, is_related in found.items() if x.original.trained]
        self.keeps_weights = weights == "keep" or any(trained) or 2 * sum(found.values()) > len(found)
        for i in (i for i, x in enumerate(pairs) if self.keeps_weights and x.may_turn and x.is_transposed):
            pairs[i] = WeightPair(ours[i], theirs[i], True)
        tables = [x for x in pairs if x.original.is_buffer and not original.layers[x.original.path].kind]
        kept = pairs if self.keeps_weights else [x for x in tables if found.get(x)]
        self.unlike = [weight for weight in kept if not weight.is_same]
        """The weights that keep values other than the original's."""
        retyped = {x for x in kept if x.port.values.dtype != x.original.values.dtype and x.is_same}
        self.copied = {*pairs} - {*kept} | retyped
        self.overwritten = [x.name for x in tables if x in self.copied and not x.is_same]
        self.untied: list[tuple[WeightPair, WeightPair]] = []
        """Weights that are one tensor on one side only."""
        firsts: dict[tuple[int, str], WeightPair] = {}
        for x in pairs:
            a, b = firsts.setdefault((0, x.port.tie), x), firsts.setdefault((1, x.original.tie), x)
            self.untied += [(x, a if b is x else b)] * (a is not b)

    def _run(self) -> LayerCall:
        with suppress(ModelRaises), self.model.lent(self.model.layers, {}, self.dtype):  # it will raise again
            (tracer := Tracer(self.model, self.dtype)).forward("", self.original.inputs)
        return tracer.top

    def use_run(self, run: str) -> None:
        """Set `dtype`, which is what the port's narrower floats are widened to for this run of the original."""
        wanted = widened(main_dtype(self.trace) or run, run)
        tensors: list[Any] = [*self.trace.weights.values(), *self.original.runs[run].inputs]
        is_narrower = wanted != run or any(widened(x.values.dtype, run) != x.values.dtype for x in tensors)
        self.dtype = wanted if (is_narrower or len(self.original.runs) > 1) and "16" not in run else None

    def differing(self, name: str, a: object, b: object) -> str:
        values = {"name": name, "a": a, "port": self.names[0], "b": b, "original": self.names[1]}
        return say("{name} is {a} in {port} and {b} in {original}.", **values)

    def finding(self, path: str, found: list[Difference], layers: Sequence[Layer], **parts: Any) -> Finding:
        """It is shown and saved as an operator's Result is. `parts` are its `runs`, `inputs` and `upstream`."""
        inputs, build = parts.get("inputs", {}), self.original.build
        sources = Pair((layers[0].source, layers[1].source), tuple(inputs))
        case = Case(layers[0].class_name, tuple(map(TensorSpec.of, inputs.values())), callables=sources)
        other = Side(build.name, build.framework, device=build.device)
        settings = Settings(self.model.side, other, self.seed)
        record = Record(case, settings, self.model.build, build, "differs", found[0].summary)
        vars(record).update({"upstream": {}} | parts, differences=found)
        ours, theirs = record.runs
        record.checked = [k for k in ours.values if ours.array(k) is not None and theirs.array(k) is not None]
        return Finding.at(path, "port", record)

    def noticed(
        self, path: str, cause: Cause, *texts: str, where: Key = OUT, of: WeightPair | None = None
    ) -> Finding:
        """A finding that needed no run. It may show a weight's values."""
        arrays = (of.port.values.read(), of.expected()) if of else ()
        runs = tuple(Run({OUT: np.array(x, order="C")}) for x in arrays) or (Run(), Run())
        layers = self.trace.layers[path], self.original.layers[self.pairs.get(path, "")]
        finding = self.finding(path, [with_cause(runs, where, cause, *texts)], layers, runs=runs)
        finding.effect = screen(*arrays).error if of else 0.0
        return finding

    def weight_findings(self, wrong: Sequence[WeightPair]) -> Iterator[Finding]:
        """What is tied, frozen or typed otherwise, and one finding for each layer with `wrong` values."""
        text: str
        for x, other in self.untied:
            names = {"a": x.name, "b": other.name, "side": self.names[x.port.tie != other.port.tie]}
            text = say("{a} and {b} are one tensor in {side} only, so the models train differently.", **names)
            yield self.noticed(x.port.path, "weights", text)
        for x in (x for x in self.weights if x.port.trained != x.original.trained and x.port.tie == x.name):
            text = say("{name} is frozen in {side} only.", name=x.name, side=self.names[x.port.trained])
            where = Key.of("grad", x.name.rpartition(".")[2])
            yield self.noticed(x.port.path, "missing-gradient", text, where=where)
        for path, (first, *rest) in ((path, [*x]) for path, x in groupby(wrong, self._owner)):
            others = [say("These differ too: {names}.", names=listed([x.name for x in rest]))] if rest else []
            yield self.noticed(path, "weights", self._misconverted(first), *others, of=first)
        if retyped := [x for x in self.weights if self._has_other_dtype(x)]:
            x, which = retyped[0], say("That holds for {names}.", names=listed([x.name for x in retyped]))
            kinds = x.port.values.dtype, x.original.values.dtype
            text = self.differing(say("The dtype of the weights"), *kinds)
            path = x.port.path if x.port.path == retyped[-1].port.path else ""
            yield self.noticed(path, "dtype", text, which)

    def _owner(self, weight: WeightPair) -> str:
        """Its layer; or the built-in attention, for a projection that is no layer on one side."""
        path, outer = weight.port.path, weight.port.path.rpartition(".")[0]
        kinds = self.trace.layers[outer].kind, self.original.layers[self.pairs.get(outer, "")].kind
        return outer if kinds == ("attention", "attention") else path

    def _has_other_dtype(self, weight: WeightPair) -> bool:
        """Paddle's norms keep float32 weights in a 16-bit model."""
        kinds = {weight.port.values.dtype, weight.original.values.dtype}
        is_norms = self.trace.layers[weight.port.path].kind.endswith("norm") and "float64" not in kinds
        return len(kinds) > 1 and "float" in weight.port.values.dtype and not is_norms

    def _misconverted(self, weight: WeightPair) -> str:
        ours, names = weight.port.values.read(), {"name": weight.name, "other": weight.original.name}
        if weight.is_transposed:
            return say("{name} is the transpose of what it should be.", name=weight.name)
        others = (x for x in self.weights if x.port.values.shape == ours.shape and np.ptp(sample(ours)))
        if other := next((x for x in others if are_same(ours, x.expected())), None):
            return say("{name} holds the values that belong in {other}.", name=weight.name, other=other.name)
        if weight.is_reordered:
            return say("{name} holds the values of the original's {other} in a wrong order.", **names)
        return say("{name} does not hold the values of the original's {other}.", **names)


def with_cause(runs: Sequence[Run], where: Key, cause: Cause, summary: str, *evidence: str) -> Difference:
    """A difference whose cause is known, with the elements marked that are not identical."""
    a, b = (run.array(where) for run in runs)
    mask = None if a is None or b is None or a.shape != b.shape else np.asarray(~same_bits(a, b))
    count = 0 if mask is None else int(mask.sum())
    return Difference(where, cause, "undecided", summary, evidence, count=count, mask=mask)

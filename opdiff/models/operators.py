"""Look for a layer's difference in the operators that its code calls: in one's results, or in one's arguments."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any
from unittest import mock

from opdiff import nests
from opdiff.checks.examine import explained
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.judge.thresholds import MARGIN
from opdiff.keys import OUT, Key
from opdiff.models.trace import Values
from opdiff.models.tracer import Replay
from opdiff.models.trial import Fix, LayerTrial
from opdiff.ops.table import find
from opdiff.recording.findings import Finding
from opdiff.sides.named import resolve
from opdiff.sides.worker.adapter import dtype_of
from opdiff.sides.worker.intercept import Invocation, intercepted, location
from opdiff.text.phrases import say

Site = tuple[str, str]
"""An operator, and the line that calls it."""
_MOST_TRIES = 64


def by_operators(trial: LayerTrial) -> tuple[list[Finding], LayerTrial]:
    """The calls that differ on equal arguments and part the layers, and the trial with the reference's results.

    Raises `SideError` if the original's framework is not here.
    """
    builds = trial.port.model.build, trial.port.original.build
    ours, theirs = (f"{build.name}:{build.device}".removesuffix(":cpu") for build in builds)
    if ours == theirs or (builds[0].name, builds[1].name) == ("torch", "paddle"):  # such calls have no twin
        return [], trial
    settings = Settings(resolve(ours), resolve(theirs), trial.port.seed)
    records = [(call, call.examine(settings)) for call in trial.recorded() if not call.api.endswith(".clone")]
    records = [(call, x) for call, x in records if x.verdict == "differs" and not x.runs[1].failure]
    grafts = {number: record for call, record in records for number in call.numbers}
    graft = Fix(around=lambda replay: intercepted(partial(_grafted, replay, grafts), builds[0].name))
    if not records or trial.error_in(mended := trial.with_fixes(graft)) * MARGIN >= trial.error_in(trial):
        return [], trial
    text = say("The framework causes it: with the original's results for this call, it is gone.")
    found: dict[object, Finding] = {}
    for call, record in ((call, x) for call, x in records if (call.api, call.line) not in found):
        first, *rest = (record := explained(record)).differences
        record.differences = [replace(first, evidence=(*first.evidence, text)), *rest]
        found[call.api, call.line] = Finding.at(trial.pair.port.path, "framework", record, call.line)
    return list(found.values()), mended


def _grafted(replay: Replay, records: Mapping[int, Record], call: Invocation) -> Any:
    """Have these calls, by number, give the reference's results, forward and backward."""
    model, result = replay.model, call.run()
    if (record := records.get(call.number)) is None:
        return result
    for name, x in zip(record.inputs, call.tensors, strict=False):
        if (gradient := record.runs[1].array(Key.of("grad", name))) is not None and model.is_tracked(x):
            replay.roots.append((x.clone(), Values.of(gradient)))

    def tensor(where: Key, own: Any) -> Any:
        array = record.runs[1].array(where)
        return own if array is None else model.leaf(array, dtype_of(own), model.is_tracked(own)).clone()

    return nests.mapped(result, OUT, model.is_tensor, tensor)


def by_arguments(trial: LayerTrial) -> LayerTrial | None:
    """The trial mended by another value for one argument, in every call that one line makes to one operator."""
    calls: dict[Site, Invocation] = {}
    changes: dict[Site, tuple[int, str, Any]] = {}

    def handle(call: Invocation) -> Any:
        calls.setdefault(site := (call.api, location()[1]), call)
        if site not in changes:
            return call.run()
        (position, name, new), args, function = changes[site], call.args, call.framework.resolve(call.api)
        if position < len(args):
            return function(*args[:position], new, *args[position + 1 :], **call.kwargs)
        return function(*args, **call.kwargs | {name: new})

    def fix(site: Site, position: int, name: str, old: Any, new: Any) -> Fix:
        values = {"name": name, "old": repr(old), "operator": site[0].rpartition(".")[2], "line": site[1]}
        text, change = (
            say("{name} is {old} in the call of {operator} at {line}.", **values),
            f"{name}={new!r}",
        )
        return Fix(path, text, change, lambda _: mock.patch.dict(changes, {site: (position, name, new)}))

    path, framework = trial.pair.port.path, trial.port.model.side.framework
    layers = [trial.port.original.layers[other] for other in trial.paths[1]]
    known = [x for layer in layers for x in (*layer.constants, *(s.value for s in layer.settings.values()))]
    trial.with_fixes(Fix(around=lambda _: intercepted(handle, framework))).run()  # this notes the calls
    tries = [(rank, site, *rest) for site, call in calls.items() for rank, *rest in _tries(call, known)]
    with intercepted(handle, framework):  # once for all tries, since it is slow to set up
        return trial.first_mending(fix(*rest) for _, *rest in sorted(tries, key=itemgetter(0))[:_MOST_TRIES])


def _tries(call: Invocation, known: list[Any]) -> Iterator[tuple[int, int, str, Any, Any]]:
    """A switch is flipped. A number or a word takes its default, or one from the original's code.

    Sizes are left alone, since a wrong one can make a kernel end the process.
    """
    if not (op := find(call.api)):
        return
    with suppress(TypeError):
        bound = op.signature.bind(*call.args, **{k: x for k, x in call.kwargs.items() if k != "name"})
        bound.apply_defaults()
        for position, (name, old) in enumerate(bound.arguments.items()):
            is_number = type(old) is float or (type(old) is int and op.facts.elementwise)
            kinds = (int, float) if is_number else (str,) if type(old) is str else ()
            others: list[Any] = [not old] if type(old) is bool else [-1, 1] if name in ("axis", "dim") else []
            rests = [1 - x for x in known if type(x) is float and name == "momentum"]
            others += [x for x in (op.signature.parameters[name].default, *known, *rests) if type(x) in kinds]
            ranked = sorted(
                dict.fromkeys(x for x in others if x != old), key=lambda x: type(x) is not type(old)
            )
            yield from ((rank, position, name, old, new) for rank, new in enumerate(ranked))

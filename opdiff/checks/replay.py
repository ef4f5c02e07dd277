"""A plan in which one side, or both, has already run.

Each recorded side has a stand-in: its framework on the CPU, which answers the judge's runs in float64.
"""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from opdiff import dtypes
from opdiff.cases import msprobe
from opdiff.cases.case import Case
from opdiff.checks.fitting import fitted, from_bits, narrow_dtype, require_known, require_shape, with_inputs
from opdiff.checks.plan import Plan, with_parameters
from opdiff.checks.settings import Settings, home
from opdiff.comparison.measure import is_identical
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Judgement, Note
from opdiff.judge.trial import Arrays, Rerun
from opdiff.keys import Key
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Build, Failure, Run
from opdiff.sides.files import present_arrays
from opdiff.sides.messages import Packed
from opdiff.sides.named import resolve
from opdiff.sides.recorded import Recorded
from opdiff.sides.side import Side
from opdiff.sides.worker.loading import backward_edges
from opdiff.text.phrases import say

_NAMES_HINT = " Results are named out, grad:x or grad_x, and upstream."
_HALF = ("float16", "bfloat16")


class Replay(Plan):
    """`settings` holds the stand-ins. Raises `OpdiffError` for an array that doesn't fit the call."""

    def __init__(self, case: Case, settings: Settings, is_ideal: bool = False) -> None:
        """With `is_ideal`, the reference runs in float64 and is audited, so that it stands for the truth."""
        self.dumps = {i: side for i, side in enumerate(settings.sides) if isinstance(side, Recorded)}
        self.recorded = tuple(self.dumps)
        subject, reference = (
            resolve(side.framework or usual) if isinstance(side, Recorded) else side
            for side, usual in zip(settings.sides, (home(case), "torch"), strict=True)
        )
        case = with_parameters(case, subject) if home(case) == "torch" else case
        for dump in self.dumps.values():
            if dump.line and Case.parse(dump.line).brief(0) != case.brief(0):
                raise OpdiffError(f"{dump.name} was recorded for another call: {dump.line}")
            case = with_inputs(case, dump.inputs, dump.name, _NAMES_HINT)
        super().__init__(case, replace(settings, subject=subject, reference=reference))
        self.names = [side.name for side in settings.sides]
        for i, dump in self.dumps.items():
            if not dump.line and [where for where in dump.results if where.is_output] == ["out[0]"]:
                runs = super().execute(Rerun(self.inputs, None, (i, 1 - i)))
                self.dumps[i] = dump.unwrapped() if any("out" in run.outputs for run in runs) else dump
        self.given = {i: self._results(i, dump) for i, dump in self.dumps.items()}
        self.fed = self._upstream()
        self.truth_is_from_twin = False
        self.widened = ""
        """Why the live side's results are its float64 ones, rounded; if they are."""
        self.unjudged: list[Key] = []
        """The gradients that were recorded without their upstream gradient, and aren't those of the seed's."""
        self.is_half = any(y.dtype.name in _HALF for run in self.given.values() for y in run.outputs.values())
        if is_ideal:
            self.has_ideal_reference = True
            self._widen(1, say("The reference is a run in float64 on this machine, rounded."))
        if (self.is_half or is_ideal) and not settings.standard.is_fixed:  # a CPU may share the dump's fault
            self.settings = replace(self.settings, standard=replace(settings.standard, audit=True))
        for call in self.calls:
            self.unrecorded = [name for name in call.differentiate if not self._has_gradient(name)]
            call.differentiate = tuple(name for name in call.differentiate if self._has_gradient(name))
            call.upstream = {where: Packed.of(dtypes.widen(g)) for where, g in self.fed.items()}

    def builds(self) -> list[Build]:
        def build(i: int, side: Side) -> Build:
            dump = self.dumps.get(i)
            return dump.build(side.framework) if dump else replace(pool.builds(side)[0], name=self.names[i])

        return [build(i, side) for i, side in enumerate(self.settings.sides)]

    def upstream(self, runs: tuple[Run, Run]) -> Arrays:
        return self.fed

    def run(self, inputs: Arrays) -> tuple[Run, Run]:
        runs = {i: Run(dict(run.values)) for i, run in self.given.items()}
        for i in {0, 1} - runs.keys():
            runs[i] = self._live(i, inputs)
        shapes = [{where: y.shape for where, y in runs[i].outputs.items()} for i in (0, 1)]
        if shapes[0] != shapes[1]:
            self._require_outputs(inputs, runs)
        for i in self.dumps:  # a dump that leaves out a changed input is not blamed for that
            unknown = {where for where in runs[1 - i].values if where.kind == "after"} - runs[i].values.keys()
            for where in unknown if not self.dumps[i].line else ():
                del runs[1 - i].values[where]
        return runs[0], runs[1]

    def execute(self, rerun: Rerun) -> list[Run]:
        if rerun.wide:
            return list(map(partial(self._or_twin, rerun), rerun.sides, super().execute(rerun)))
        live = tuple(i for i in rerun.sides if i not in self.dumps)
        its = replace(rerun, sides=live)
        runs = iter(() if not live else [self._rounded(its)] if self.widened else super().execute(its))
        impossible = Failure("no-kernel", "setup", "its results were recorded")
        return [next(runs) if i in live else Run(failure=impossible) for i in rerun.sides]

    def _or_twin(self, rerun: Rerun, side: int, run: Run) -> Run:
        """An operator that only GPUs have can't stand in for its dump, so the twin does."""
        lacks_kernel = run.failure is not None and run.failure.kind == "no-kernel"
        if not (lacks_kernel and side in self.dumps and self.calls[1 - side].route == "twin"):
            return run
        self.truth_is_from_twin = True
        return super().execute(replace(rerun, sides=(1 - side,)))[0]

    def revise(self, judgement: Judgement) -> bool:
        return self._drop_gradients(judgement) or self._widen_reference(judgement)

    def _drop_gradients(self, judgement: Judgement) -> bool:
        """A dump without an upstream gradient is tried with the seed's. If the gradients then differ, skip them."""
        if self.unjudged or self.case.upstream or any(dump.upstream for dump in self.dumps.values()):
            return False
        differing = (d.where for d in judgement.differences if d.where.is_gradient and d.count)
        if not any(map(self._has_values, differing)):
            return False
        self.unjudged = [k for k in map(Key, judgement.checked) if k.is_gradient and self._has_values(k)]
        for run in self.given.values():
            run.values = {where: x for where, x in run.values.items() if where not in self.unjudged}
        for call in self.calls:
            call.differentiate = tuple(filter(self._has_gradient, call.differentiate))
        return True

    def _widen_reference(self, judgement: Judgement) -> bool:
        """Errors of a 16-bit CPU kernel say nothing about the dump, or about that framework on a GPU."""
        is_on_cpu = self.recorded == (0,) and self.settings.reference.device == "cpu"
        wrong = [d for d in judgement.differences if d.right in ("subject", "neither")]
        lossy = [d for d in wrong if d.cause in ("precision-loss", "unexplained")]
        if self.widened or self.settings.standard.is_fixed or not (lossy and self.is_half and is_on_cpu):
            return False
        reason = say(
            "The 16-bit CPU kernel of {side} is inexact in {places}, so its float64 results were rounded instead. With that kernel: {text}",
            side=self.names[1],
            places=", ".join(dict.fromkeys(d.where for d in lossy)),
            text=lossy[0].summary,
        )
        self._widen(1, reason)
        return True

    def _widen(self, side: int, reason: str) -> None:
        """Rename the side, so that no sentence or table shows these values as those of its 16-bit kernel."""
        self.widened = reason
        self.names[side] += " (float64)"

    def annotate(self, judgement: Judgement, runs: tuple[Run, Run]) -> None:
        if self.widened and judgement.agreement == "bit-identical" and not self.settings.standard.bitwise:
            judgement.agreement = "rounding"
            judgement.summary = say("The dump equals the float64 results, rounded to its dtype.")
        if self.unjudged:
            text = say(
                "{places} can't be judged, because the dump lacks the upstream gradient that was passed to backward. Add it as upstream.",
                places=", ".join(self.unjudged),
            )
            judgement.notes.append(Note(self.unjudged[0], "no-upstream", text))
            if judgement.verdict == "match":
                judgement.summary = say("Only forward was compared. {text}", text=judgement.summary)
        assumed = [name for name, x in self.binding.inputs.items() if x.spec.values is None and x.spec.size]
        if assumed and not any(dump.line for dump in self.dumps.values()):
            _require_inputs(judgement, assumed)
        judgement.notes += [Note("out", "recorded", text) for text in self._caveats(judgement, assumed)]

    def _caveats(self, judgement: Judgement, assumed: list[str]) -> Iterator[str]:
        if self.truth_is_from_twin and judgement.differences:
            yield say(
                "The operator has no float64 kernel on this machine, so the true values come from its twin only."
            )
        if places := ", ".join(Key.of("grad", name) for name in self.unrecorded):
            yield say("Not recorded, and so not checked: {places}.", places=places)
        if self.widened:
            yield self.widened
        if judgement.differences and assumed:
            yield say(
                "No values were given for {names}, so those of seed {seed} were used. If the recorded run had other values, this finding is not valid.",
                names=", ".join(assumed),
                seed=self.settings.seed,
            )

    def _has_values(self, where: Key) -> bool:
        return all(run.array(where) is not None for run in self.given.values())

    def _has_gradient(self, name: str) -> bool:
        return all(Key.of("grad", name) in run.values for run in self.given.values())

    def _results(self, side: int, dump: Recorded) -> Run:
        specs = {name: tensor.spec for name, tensor in self.binding.inputs.items()}
        outputs = [where for where, x in dump.results.items() if where.is_output and x is not None]
        if not outputs:
            raise OpdiffError(f"{dump.name} lacks out, the result of forward")
        known = [*outputs, *(Key.of("grad", name) for name in self.calls[0].differentiate)]
        known += [Key.of("after", name) for name in specs]
        require_known([k for k, x in dump.results.items() if x is not None], known, dump.name, "the results")
        values: dict[Key, Array | Absent] = {}
        for where in (where for where in known if where in dump.results):
            array, what, spec = dump.results[where], f"{where} of {dump.name}", specs.get(where.input)
            if array is None:
                values |= {where: dump.absence(where)} if where.is_gradient else {}
                continue
            if spec and not dump.line:
                require_shape(array, spec.shape, what)
            dtype = dump.dtype_of(where) or (array.dtype.name if dump.line else spec and spec.dtype)
            dtype = dtype or self._output_dtype(side, where, array)
            values[where] = array = from_bits(array, dtype, what)
            # A tensor often gets into numpy through float32, or into Python as a float.
            if dtype in dtypes.FLOATS and array.dtype.name in dtypes.FLOATS:
                exact = dtypes.cast(array, dtype)
                if exact.itemsize < array.itemsize and is_identical(exact, array):
                    values[where] = exact
        return Run(values)

    def _output_dtype(self, side: int, where: Key, array: Array) -> str | None:
        """The dtype that the call gives here, if the array may stand for another than its own."""
        narrow, own = narrow_dtype(self.case, array), array.dtype.name
        if not narrow and all(x.dtype == own for x in self.case.tensors if x.dtype in dtypes.FLOATS):
            return None
        runs = super().execute(Rerun(self.inputs, None, (side, 1 - side)))
        return next((y.dtype.name for run in runs if (y := run.array(where)) is not None), narrow)

    def _upstream(self) -> Arrays:
        assumed = super().upstream((self.given.get(0, Run()), self.given.get(1, Run())))
        given: Arrays = {}
        for i, dump in self.dumps.items():
            outputs = {where: y for where, y in self.given[i].outputs.items() if dtypes.is_inexact(y.dtype)}
            require_known(dump.upstream, outputs, f"the upstream of {dump.name}", "the floating outputs")
            for where, y in outputs.items():
                if where in dump.upstream:
                    g = _fitted_upstream(dump, where, y)
                    if not is_identical(given.setdefault(where, g), g):
                        raise OpdiffError(f"the two recorded sides were given different upstream:{where}")
                elif dump.upstream:  # an output that the loss didn't use
                    assumed[where] = assumed[where] * 0
        return assumed | given

    def _live(self, side: int, inputs: Arrays) -> Run:
        rerun = Rerun(inputs, self.fed, (side,))
        if self.widened:
            return self._rounded(rerun)
        run = self._alone(self.settings.sides[side], self.calls_with(inputs)[side])
        if "no-kernel" not in run.problems or (rounded := self._rounded(rerun)).failure:
            return run
        reason = say(
            "{side} has no kernel for this dtype on this machine, so its float64 results were rounded.",
            side=self.names[side],
        )
        self._widen(side, reason)
        return rounded

    def _rounded(self, rerun: Rerun) -> Run:
        """The live side's run in float64, in the dtypes of the dump."""
        inputs = {k: dtypes.cast(x, self.binding.inputs[k].spec.dtype) for k, x in rerun.inputs.items()}
        (run,) = super().execute(replace(rerun, inputs=inputs, wide=True))
        for where, x in run.values.items():
            like = inputs.get(where.input, self.given[1 - rerun.sides[0]].array(where))
            if not isinstance(x, Absent) and like is not None and dtypes.widest(like.dtype) == x.dtype.name:
                run.values[where] = dtypes.cast(x, like.dtype)
        return run

    def _require_outputs(self, inputs: Arrays, runs: dict[int, Run]) -> None:
        """Outputs that no live run has are a mistake in the dump, unless the recording script wrote it."""
        for i, dump in self.dumps.items():
            if dump.line:
                continue
            (own,) = self.execute(Rerun(inputs, None, (i,), wide=True))
            if (expected := runs[1 - i] if own.failure else own).failure:
                continue
            if missing := [where for where in expected.outputs if where not in runs[i].outputs]:
                outputs = ", ".join(expected.outputs)
                raise OpdiffError(f"{dump.name} lacks {missing[0]}; the outputs are {outputs}")
            require_known(runs[i].outputs, expected.outputs, dump.name, "the outputs")
            for where, y in expected.outputs.items():
                require_shape(runs[i].outputs[where], y.shape, f"{where} of {dump.name}")


def _fitted_upstream(dump: Recorded, where: Key, y: Array) -> Array:
    """One number stands for all elements."""
    g = dump.upstream[where]
    if g.ndim and g.shape != y.shape:
        shapes = f"{list(y.shape)}, and its upstream {list(g.shape)}"
        raise OpdiffError(f"{where} of {dump.name} has the shape {shapes}")
    g = g if g.ndim else g.repeat(y.size).reshape(y.shape)
    return fitted(g, y.shape, dtypes.name_of(y.dtype), f"upstream:{where} of {dump.name}")


def _require_inputs(judgement: Judgement, assumed: list[str]) -> None:
    """Only an output that mostly agrees shows that the dump was made from the seed's inputs."""
    for d in judgement.differences:
        if d.where.is_output and d.mask is not None and 2 * d.count > d.mask.size:
            raise OpdiffError(
                f"the dump lacks the values of {', '.join(assumed)}, and those of the seed give another {d.where}; "
                "add the inputs that the kernel was given"
            )


def from_msprobe(line: str, file: str, name: str, settings: Settings) -> tuple[Case, Settings]:
    """An entry as the subject. Its backward is the graph's last node, and counts if that leads to the inputs."""
    side, files = resolve("torch"), partial(msprobe.files, file)
    plan = Plan(Case.parse(line), replace(settings, subject=side, reference=side))
    names, given = list(plan.binding.inputs), files(f"{name}.forward", "input_args", "input_kwargs")
    inputs = present_arrays(dict(zip(names, filter(None, given), strict=True)), "")
    results = {"out": files(f"{name}.forward", "output")}
    if (gradients := files(f"{name}.backward", "output")) and not plan.run(inputs)[0].failure:
        function = pickle.dumps(partial(backward_edges, plan.case.api))
        call = replace(plan.calls_with(inputs)[0], route="function", function=function, receiver=None)
        edges = pool.run([(side, call)], settings.timeout)[0].array("out")
        if edges is not None and len(edges) == len(gradients) and edges.min() >= -1:
            results["upstream"] = files(f"{name}.backward", "input")
            results |= {f"grad:{names[i]}": g for i, g in zip(edges, gradients, strict=True) if i >= 0 and g}
    return plan.case, replace(settings, subject=Recorded(results, "dump", inputs=inputs, framework="torch"))

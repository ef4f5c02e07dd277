"""How each side is to run a case."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from opdiff import dtypes
from opdiff.cases.arguments import DType, walk
from opdiff.cases.case import Case
from opdiff.checks.record import side_names, upstream_of
from opdiff.checks.settings import Settings, home
from opdiff.errors import NoTwin, OpdiffError
from opdiff.judge.findings import Judgement, Note
from opdiff.judge.sizes import is_near
from opdiff.judge.thresholds import EPS64, MARGIN
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.ops.binding import bind, undeclared_argument
from opdiff.ops.drawing import Arguments, draw_inputs
from opdiff.ops.facts import Facts
from opdiff.ops.for_torch import RANDOM
from opdiff.ops.table import find, is_in_place, suggestion
from opdiff.sides import pool
from opdiff.sides.calls import Build, Call, Run, Upstream
from opdiff.sides.messages import Packed
from opdiff.sides.shipping import import_path, ship
from opdiff.sides.side import Side
from opdiff.text.phrases import say


class Plan:
    """Raises `NoTwin` if a side has nothing to run."""

    recorded: tuple[int, ...] = ()
    """The sides whose results were given."""
    has_ideal_reference = False

    def __init__(self, case: Case, settings: Settings) -> None:
        if all(side.framework == home(case) for side in settings.sides):
            case = with_parameters(case, settings.subject)
        self.case, self.settings, self.binding = case, settings, bind(case)
        self.names = [side.name for side in settings.sides]
        self.calls = [self._call(0), self._call(1)]
        """Each side's call, without its input values."""

    @cached_property
    def inputs(self) -> Arrays:
        """The values that the case gives, and the others drawn from the seed."""
        return draw_inputs(self.binding, self.settings.seed)

    @property
    def twin_source(self) -> str | None:
        op = self.binding.op
        return op.source if op and any(call.route == "twin" for call in self.calls) else None

    @cached_property
    def facts(self) -> Facts:
        op = None if self.binding.misfit else self.binding.op
        if home(self.case) == "torch" and (op is None or (self.binding.is_lent and not self._twin_agrees())):
            return Facts(random=bool(RANDOM.search(self.case.api)))
        facts = op.facts if op else Facts()
        is_kernel = "._C_ops." in self.case.api  # its twin leaves out a kernel's own seed and limits
        return replace(facts, same_distribution=False) if facts.random and is_kernel else facts

    def _twin_agrees(self) -> bool:
        """Whether torch's own call is the function that the entry describes, by their results in float64."""
        binding, side = self.binding, self.settings.subject.on_cpu()
        if not (binding.op and binding.twin_call and binding.op.is_builtin):
            return True  # the entry was written for torch's function
        rerun = Rerun(self.inputs, None, wide=True, contiguous=True)
        args, kwargs = binding.twin_call
        twin = replace(self.calls[0], api=binding.api, route="twin", args=args, kwargs=kwargs, receiver=None)
        a, b = (self._alone(side, self._changed(call, rerun)).outputs for call in (self.calls[0], twin))
        return bool(a) and a.keys() == b.keys() and all(is_near(a[k], b[k], MARGIN * EPS64) for k in a)

    def builds(self) -> list[Build]:
        return pool.builds(*self.settings.sides)

    def upstream(self, runs: tuple[Run, Run]) -> Arrays:
        return upstream_of(self.case, self.settings.seed, runs)

    def revise(self, judgement: Judgement) -> bool:
        """Whether this judgement has changed the plan, so that the call must be run again."""
        return False

    def annotate(self, judgement: Judgement, runs: tuple[Run, Run]) -> None:
        """Add what the reader should know about how the runs were made, or could be."""
        is_twins_own = all(not r.failure or c.route == "twin" for r, c in zip(runs, self.calls, strict=True))
        if judgement.verdict == "error" and is_twins_own and (odd := undeclared_argument(self.binding)):
            judgement.verdict = "no-twin"
            judgement.summary = say("There is no twin for this call: {message}", message=odd)
        if judgement.verdict == "no-kernel" and not self.case.callables:
            judgement.notes.append(Note("out", "elsewhere", _other_routes(self.settings.reference, runs[1])))

    def calls_with(self, inputs: Arrays) -> list[Call]:
        packed = {name: Packed.of(array) for name, array in inputs.items()}
        return [replace(call, inputs=packed) for call in self.calls]

    def run(self, inputs: Arrays) -> tuple[Run, Run]:
        calls = list(zip(self.settings.sides, self.calls_with(inputs), strict=True))
        subject, reference = pool.run(calls, self.settings.time_left())
        return subject, reference

    def trial(self, inputs: Arrays, runs: tuple[Run, Run]) -> Trial:
        can_draw = not (self.recorded or any(side.is_compiled for side in self.settings.sides))
        return Trial(
            side_names(*self.names),
            inputs,
            runs,
            self.facts,
            self.execute,
            self.arguments,
            lambda: self.upstream(runs),
            sparse=tuple(self.calls[0].sparse),
            recorded=self.recorded,
            frameworks=(self.settings.subject.framework, self.settings.reference.framework),
            twins=tuple(side for side, call in enumerate(self.calls) if call.route == "twin"),
            is_strided=bool(self.calls[0].strides or self.calls[0].upstream_strides),
            seed=self.calls[0].seed if can_draw else None,
            has_ideal_reference=self.has_ideal_reference,
        )

    def execute(self, rerun: Rerun) -> list[Run]:
        """One of the judge's experiments."""
        jobs = [(self.settings.sides[i], self._changed(self.calls[i], rerun)) for i in rerun.sides]
        if rerun.wide:  # torch_npu would compute it in float32
            jobs = [(side.on_cpu() if side.device.startswith("npu") else side, call) for side, call in jobs]
        runs = pool.run(jobs, self.settings.time_left())
        for i, (side, call) in enumerate(jobs):
            if rerun.wide and side.device != "cpu" and runs[i].failure:  # the device may have no float64
                runs[i] = self._alone(side.on_cpu(), call)
        return runs

    def arguments(self, inputs: Arrays) -> Mapping[str, Any]:
        return Arguments(self.binding.named, inputs.__getitem__)

    def _alone(self, side: Side, call: Call) -> Run:
        return pool.run([(side, call)], self.settings.time_left())[0]

    def _call(self, index: int) -> Call:
        case, binding, side = self.case, self.binding, self.settings.sides[index]
        specs = {name: tensor.spec for name, tensor in binding.inputs.items()}
        free = {k: x.spec for k, x in binding.inputs.items() if not (x.spec.stop_gradient or x.is_constant)}
        floats = (name for name, x in free.items() if dtypes.is_inexact(x.dtype) and "float8" not in x.dtype)
        call = Call(
            *(case.api, "api", binding.args, binding.kwargs, {}),
            differentiate=tuple(floats),
            upstream=Upstream(self.settings.seed, case.upstream),
            listed=binding.op is not None and not binding.is_lent,
            strides={name: spec.strides for name, spec in specs.items() if spec.strides and spec.size},
            upstream_strides=case.upstream_strides or (),
            memory=self.settings.memory,
            path=() if binding.op and binding.op.is_builtin else import_path(),
        )
        if case.callables:
            call.route, call.function = "function", self._users_function(index)
            return call
        if is_in_place(case.api):
            call.receiver = "x" if "x" in specs else next(iter(specs), None)
        if binding.op:
            call.seed = self.settings.seed % 2**31 if binding.op.facts.random else None
            sparse, call.module = binding.op.sparse, binding.op.module
            call.sparse = {n: sparse[x.parameter] for n, x in binding.inputs.items() if x.parameter in sparse}
        if side.framework != home(case):
            return self._as_twin(call, side)
        call.keep = binding.keep
        return call

    def _as_twin(self, call: Call, side: Side) -> Call:
        api, op = self.case.api, self.binding.op
        if side.framework != "torch":
            text = say(
                "{api} is a torch operator, so both sides must be torch; or write Paddle's call", api=api
            )
            raise NoTwin(text)
        if op is None and not self.binding.misfit:
            meant = None if "._C_ops." in api else suggestion(api)
            hint = say("Did you mean {meant}?", meant=meant) if meant else say("Add one with @opdiff.twin.")
            raise NoTwin(say("the table has no entry for {api}. {hint}", api=self.binding.api, hint=hint))
        if op is None or self.binding.twin_call is None:
            facts = {"api": api, "reason": self.binding.misfit}
            raise NoTwin(say("the twin of {api} can't take these arguments: {reason}", **facts))
        call.api, call.route, (call.args, call.kwargs) = self.binding.api, "twin", self.binding.twin_call
        if not op.is_builtin:
            call.function = ship(op.twin, pool.builds(side)[0])
        return call

    def _users_function(self, index: int) -> bytes:
        pair, sides = self.case.callables, self.settings.sides
        if not (pair and pair.functions):
            advice = "define them and use Case.pair"
            raise OpdiffError(f"a saved pair holds only the text of its functions; {advice}")
        which = index if sides[0].framework == sides[1].framework else int(sides[index].framework == "torch")
        return ship(pair.functions[which], pool.builds(sides[index])[0])

    def _changed(self, call: Call, rerun: Rerun) -> Call:
        def argument(value: Any, _: object) -> Any:
            if rerun.scalars and isinstance(value, float | int) and not isinstance(value, bool):
                return rerun.scalars(value)
            if isinstance(value, DType):
                return replace(value, name=rerun.dtype(value.name))
            return rerun.dtype(value) if isinstance(value, str) and value in dtypes.NAMES else value

        inputs, strides = {}, {}
        for name, array in rerun.inputs.items():
            spec = self.binding.inputs[name].spec
            inputs[name] = Packed.of(dtypes.cast(array, rerun.dtype(spec.dtype)))
            if name in call.strides and inputs[name].bits.shape == spec.shape and not rerun.contiguous:
                strides[name] = call.strides[name]
        return replace(
            call,
            args=walk(call.args, argument),
            kwargs={key: walk(value, argument) for key, value in call.kwargs.items()},
            inputs=inputs,
            strides=strides,
            upstream_strides=() if rerun.contiguous else call.upstream_strides,
            differentiate=() if rerun.upstream is None else call.differentiate,
            upstream={where: Packed.of(dtypes.widen(g)) for where, g in (rerun.upstream or {}).items()},
            wide=rerun.wide,
            fill_byte=rerun.fill_byte,
            seed=None if call.seed is None else call.seed + rerun.reseed,
            draws=rerun.draws,
        )


def _other_routes(reference: Side, run: Run) -> str:
    dump = say(
        "To judge the kernel of a GPU machine, `opdiff dump LINE` writes a script to run there, and `opdiff check dump.npz` reads its results; opdiff.Recorded takes arrays that you already have."
    )
    text = say(
        "{dump} {side} supports this dtype on this machine: `--subject {side} --audit` compares it with the true values.",
        dump=dump,
        side=reference.name,
    )
    return dump if reference.framework != "torch" or run.failure else text


def with_parameters(case: Case, side: Side) -> Case:
    """The case with the names that the side has for its parameters, if the table has none."""
    if case.callables or case.parameters or find(case.api) or side.cannot_start:
        return case
    are_tensors = tuple(bool(replace(case, args=(x,), kwargs={}).tensors) for x in case.args)
    return case._with_parameters(pool.parameters(side, case.api, are_tensors))

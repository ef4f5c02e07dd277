"""Run one side on new inputs, and test a formula against what it gives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.arithmetic.formulas import evaluate, variables
from opdiff.cases.arguments import Slot, TensorSpec
from opdiff.checks.plan import Plan
from opdiff.checks.record import Record
from opdiff.comparison.measure import same_bits
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import OUT, Key
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.sides import pool
from opdiff.sides.calls import Call, Run
from opdiff.sides.messages import Packed

Arrays = dict[str, Array]
Sample = tuple[Arrays, Array]  # the floating tensors that a formula can name, and the result


class Explanation(NamedTuple):
    summary: str
    formula: str | None = None


class Experiments:
    """For one result of one side. Without a `plan`, as for a loaded result, nothing can run."""

    def __init__(self, record: Record, plan: Plan | None, index: int, where: Key) -> None:
        self.record, self.where, self.rng = record, where, np.random.default_rng(0)
        self.known, self.result = self._sample(record.inputs, record.upstream, record.runs[index])
        self.size = max(x.size for x in (self.result, *record.inputs.values()))
        self.side = (plan or record).settings.sides[index]
        self.is_live = bool(plan and not record.settings.sides[index].cannot_start)
        self.call = plan.calls[index] if plan else None

    def run(self, trials: Sequence[tuple[Arrays, Arrays]]) -> list[Sample]:
        """The call on each pair of inputs and upstream gradients."""
        assert self.call
        call = self.call if self.where.is_gradient else replace(self.call, differentiate=())
        wide = [(x, {where: dtypes.widen(g) for where, g in upstream.items()}) for x, upstream in trials]
        runs = self._run([replace(call, inputs=_packed(x), upstream=_packed(g)) for x, g in wide])
        return [self._sample(*trial, run) for trial, run in zip(trials, runs, strict=True)]

    def fresh(self, elements: int = 4096, runs: int = 32) -> list[Sample]:
        """This many elements and runs, if they are small; each time others. A dump has only its own."""
        count = min(max(elements // self.result.size, runs), 96, 2**20 // self.size or 1)
        own = self.known, self.result
        return self.run([self._draw(i % 2 > 0) for i in range(count)]) if self.is_live else [own]

    def misses(self, formula: str, samples: list[Sample]) -> Array:
        """Where the formula fails, by sample and flat position. Its kernels run in the call's own shapes."""
        return ~np.array([same_bits(evaluate(formula, x, self.kernel), y).ravel() for x, y in samples])

    def kernel(self, name: str, *args: Any) -> Array:
        return self.kernels(name, [[np.asarray(x) for x in args]])[0]

    def kernels(self, name: str, trials: Sequence[Sequence[Array]]) -> list[Array]:
        """One of the side's functions; NaN if it has none for this dtype. A dump's stand-in runs them."""
        if name in ("sqrt", "abs", "sign") and not self.is_live:  # IEEE 754 defines these
            return [getattr(np, name)(*args) for args in trials]
        named = [dict(zip("ab", args, strict=False)) for args in trials]
        api = f"{self.side.framework}.{name}"
        calls = [Call(api, "api", (*map(Slot, x),), {}, _packed(x)) for x in named]
        runs = self._run(calls) if self.call and not self.side.cannot_start else [Run()] * len(calls)
        return [run.outputs.get(OUT, np.full_like(named[i]["a"], np.nan)) for i, run in enumerate(runs)]

    def _run(self, calls: list[Call]) -> list[Run]:
        side, limit = self.side, self.record.settings.timeout
        runs = pool.run_batches([(side, calls)], limit)[0] if self.size < 2**14 else [None] * len(calls)
        return [run or pool.run([(side, calls[i])], limit)[0] for i, run in enumerate(runs)]

    def _draw(self, is_near: bool) -> tuple[Arrays, Arrays]:
        """Floats from the table's recipes, or near the call's own."""
        inputs, case, rng = self.record.inputs, self.record.case, self.rng
        floats = {k: x for k, x in inputs.items() if dtypes.is_inexact(x.dtype)}
        if is_near or not case:
            drawn = {k: dtypes.widen(x) * rng.uniform(0.8, 1, x.shape) for k, x in floats.items()}
        else:
            blank = case.map(lambda x: replace(x, values=None) if isinstance(x, TensorSpec) else x)
            drawn = draw_inputs(bind(blank), int(rng.integers(2**31)))
        fed = {k: dtypes.cast(rng.normal(size=g.shape), g.dtype) for k, g in self.record.upstream.items()}
        return inputs | {k: dtypes.cast(drawn[k], x.dtype) for k, x in floats.items()}, fed

    def _sample(self, inputs: Arrays, upstream: Arrays, run: Run) -> Sample:
        if (result := run.array(self.where)) is None:
            raise OpdiffError(run.failure.message if run.failure else self.where)
        more: dict[str, Any] = {"out": run.outputs, "g": upstream} if self.where.is_gradient else {}
        known = variables(self.record, inputs, **more).items()
        arrays = {name: x for name, x in known if name.isidentifier() and isinstance(x, np.ndarray)}
        return {name: x for name, x in arrays.items() if "float" in x.dtype.name}, result


def _packed(arrays: Arrays) -> dict[str, Packed]:
    return {name: Packed.of(x) for name, x in arrays.items()}

"""The judge's view of a case: two runs, their inputs, and a way to run again with others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import pick
from opdiff.dtypes import Array
from opdiff.judge.thresholds import LARGE_TENSOR
from opdiff.ops.facts import Facts, Formula, evaluate
from opdiff.sides.calls import FILL_BYTES, Failure, Run
from opdiff.text.phrases import say

Arrays = dict[str, Array]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rerun:
    """What to change for an experiment. Arrays are rounded to the case's dtypes, unless it is `wide` or `narrow`."""

    inputs: Arrays
    upstream: Arrays | None
    """By output; None skips backward."""
    sides: tuple[int, ...] = (0, 1)
    wide: bool = False
    """In float64 or complex128."""
    narrow: bool = False
    """With float32 or complex64 in place of those."""
    contiguous: bool = False
    scalars: Callable[[Any], Any] | None = None
    """Applied to every Python float and int among the arguments."""
    fill_byte: int = FILL_BYTES[0]
    reseed: int = 0
    """Added to the seed of a random operator."""
    draws: int = 0
    """Run this often. Each result then has a row for each draw, with its `thinned` elements."""

    def dtype(self, own: str) -> str:
        """What stands in for one of the case's dtypes."""
        return dtypes.widest(own) if self.wide else dtypes.narrowed(own) if self.narrow else own


@dataclass
class Trial:
    names: tuple[str, str]
    """What to call the subject and the reference."""
    inputs: Arrays
    runs: tuple[Run, Run]
    facts: Facts
    execute: Callable[[Rerun], list[Run]]
    arguments: Callable[[Arrays], Mapping[str, Any]]
    """The call's arguments by name, given its tensors: what the table's formulas need."""
    fed: Callable[[], Arrays]
    """Makes `upstream`, which most trials never look at."""
    sparse: tuple[str, ...] = ()
    """The inputs whose zeros aren't stored, so that nothing can be differentiated by them."""
    is_strided: bool = False
    """Whether an input has a layout of its own."""
    recorded: tuple[int, ...] = ()
    """The sides whose results were given. `execute` answers their wide runs with a live stand-in, and no others."""
    frameworks: tuple[str, str] = ("", "")
    """Whose documentation each side is held to."""
    twins: tuple[int, ...] = ()
    """The sides that run a twin, and not the call as it is written."""
    plain: Callable[[int], Trial] | None = None
    """If the outputs here are canonical forms: a side's trial with its real outputs and upstream."""
    seed: int | None = None
    """What the sides' generators start from, if the call may be random and both can draw again at little cost."""
    has_ideal_reference: bool = False
    """The reference is the truth. No kernel of the dtype need be as accurate, so conditioning is always an excuse."""
    memo: dict[Any, Any] = field(default_factory=dict, init=False)
    """What serves every result of the trial."""

    @cached_property
    def upstream(self) -> Arrays:
        """The gradient that was fed to each output, widened."""
        return {where: dtypes.widen(gradient) for where, gradient in self.fed().items()}

    @cached_property
    def floats(self) -> Arrays:
        """The floating inputs, widened."""
        return {name: dtypes.widen(x) for name, x in self.inputs.items() if dtypes.is_inexact(x.dtype)}

    @property
    def input_dtypes(self) -> list[str]:
        return [dtypes.name_of(x.dtype) for x in self.inputs.values()]

    @property
    def is_large(self) -> bool:
        """Whether further runs take noticeable time."""
        return any(x.size > LARGE_TENSOR for x in (*self.inputs.values(), *self.runs[1].outputs.values()))

    def holds(self, fact: bool | Formula) -> bool:
        """A fact of the table, which may depend on the call's arguments."""
        return bool(evaluate(fact, self.arguments(self.inputs)) if callable(fact) else fact)

    def say(self, template: str, about: int = 0, **facts: object) -> str:
        """Fill in the sides' names, as `side` and `other` or as `a` and `b`. A tuple `x` gives `a_x` and `b_x`."""
        fields = {"side": self.names[about], "other": self.names[1 - about]}
        fields |= {"a": self.names[0], "b": self.names[1]}
        fields |= {f"{'ab'[i]}_{k}": x[i] for k, x in facts.items() if isinstance(x, tuple) for i in (0, 1)}
        return say(template, **{k: x for k, x in (fields | facts).items() if f"{{{k}}}" in template})

    def at(self, shape: tuple[int, ...], positions: Array) -> Trial:
        """An elementwise call whose results have this shape, cut down to these flat positions."""

        def picked(values: dict[Any, Any]) -> dict[Any, Any]:
            arrays = {key: np.broadcast_to(x, shape) for key, x in values.items() if np.ndim(x)}
            return values | {key: pick(x, positions) for key, x in arrays.items()}

        a, b = (Run(picked(run.values)) for run in self.runs)
        return replace(self, inputs=picked(self.inputs), runs=(a, b), fed=lambda: picked(self.fed()))

    def rerun(
        self,
        changed: Arrays | None = None,
        upstream: Arrays | None = None,
        *,
        backward: bool = True,
        **options: Any,
    ) -> list[Run]:
        """Run again with some inputs changed. `options` are fields of `Rerun`."""
        fed = (self.upstream if upstream is None else upstream) if backward else None
        rerun = Rerun(self.inputs | (changed or {}), fed, **options)
        if "hung" in self.memo:  # every further experiment might cost as much again
            return [Run(failure=Failure("timeout", "setup", "")) for _ in rerun.sides]
        runs = self.execute(rerun)
        if any(run.failure and run.failure.kind == "timeout" for run in runs):
            self.memo["hung"] = True
        for key in (key for key in self.runs[0].values if key.kind == "after"):
            untouched = dtypes.cast(rerun.inputs[key.input], rerun.dtype(self.inputs[key.input].dtype.name))
            for run in (run for run in runs if not run.failure):
                run.values.setdefault(key, untouched)
        return runs


def per_trial(function: _Function) -> _Function:
    """Cache a function of a trial, for as long as the trial is being judged."""

    @wraps(function)
    def cached(trial: Trial, *args: Any) -> Any:
        if (key := (function, *args)) not in trial.memo:
            trial.memo[key] = function(trial, *args)
        return trial.memo[key]

    return cast(_Function, cached)

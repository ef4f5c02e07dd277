"""A Paddle model and the torch model that it should equal: paired, and run whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.foreign import to_numpy
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import OUT
from opdiff.models import nests
from opdiff.models.findings import place
from opdiff.models.gaps import gap
from opdiff.models.model import LOSS, Model, dtype_of
from opdiff.models.pairing import Models, kind, pair
from opdiff.models.tracing import Mend, Seen, Tracer, Visit, tensor_for
from opdiff.models.weights import Weight, link, tensors, unlinked

_ALIKE = 1e-3  # whole models that end this close have tensors of other sizes by design


class Port:
    def __init__(self, models: Models, inputs: Sequence[Any], by_hand: Mapping[str, str], seed: int) -> None:
        self.models, self.seed = models, seed
        self.inputs = [_given(models, model, inputs) for model in models]
        self.pairs = pair(models, by_hand, lambda: [self._order(side) for side in (0, 1)])
        self.weights = link(models, self.pairs)
        self.unpaired = [unlinked(model, side, self.weights) for side, model in enumerate(models)]

    def _order(self, side: int) -> list[str]:
        tracer = Tracer(self.models[side])
        with suppress(Exception):  # it will raise again, and be reported then
            tracer.run(self.inputs[side], self.seed)
        return list(dict.fromkeys(visit.path for top in tracer.tops for visit in top.walk()))

    def trace(
        self, side: int, values: Mapping[Weight, Array], mend: Mend | None = None, *, whole: bool = False
    ) -> Tracer:
        """With `whole`, every weight gets its gradient."""
        model, lone = self.models[side], {slot.path for slot in self.unpaired[side]}
        spared = {path for path in model.layers if kind(model, path) in ("conv", "linear")} - lone
        tracer = Tracer(model, mend, () if whole else spared)
        try:
            return tracer.run(self.inputs[side], self.seed, tensors(model, side, values))
        except Exception as error:
            path = tracer.open[-1].path if tracer.open else ""
            message = " ".join(f"{type(error).__name__}: {error}".split())[:600]
            if path == LOSS and isinstance(error, TypeError):
                message += ". It gets only the model's output: write lambda out: criterion(out, labels)"
            raise OpdiffError(f"the {model.side.name} model raises in {place(path)}: {message}") from error

    def traces(self, kept: Mapping[Weight, Array]) -> tuple[Tracer, Tracer]:
        """Where a Paddle layer's output has another size by mistake, the model goes on with torch's."""
        theirs = self.trace(1, {})
        paths = {other: path for path, other in self.pairs.items() if path}
        others = {(paths[v.path], v.nth): v for v in theirs.tops[0].walk() if v.path in paths}

        def mend(visit: Visit, result: Any) -> Any:
            other, model = others.get((visit.path, visit.nth)), self.models[0]
            if not (other and model.is_tensor(result) and isinstance(other.result, Seen)):
                return result
            is_fed_alike = _size(visit.inputs) == _size(other.inputs)
            is_other = math.prod(result.shape) != other.result.value.size
            return tensor_for(model, other.result) if is_fed_alike and is_other else result

        try:
            ours = self.trace(0, kept)
        except OpdiffError:
            return self.trace(0, kept, mend), theirs
        visits = [(visit, others.get((visit.path, visit.nth), visit)) for visit in ours.tops[0].walk()]
        ends = zip(ours.tops[0].outputs.values(), theirs.tops[0].outputs.values(), strict=False)
        has_other_sizes = any(_size(a.outputs) != _size(b.outputs) for a, b in visits)
        if has_other_sizes and any(gap(a.value, b.value).relative > _ALIKE for a, b in ends):
            with suppress(OpdiffError):
                ours = self.trace(0, kept, mend)
        return ours, theirs


def _given(models: Models, model: Model, inputs: Sequence[Any]) -> list[Any]:
    """The inputs, with a `Seen` for each array. The first gets a gradient, and so do those that ask for one."""
    floats = (x for path in model.layers for x in model.own(path).values() if x.is_floating_point())
    dtype, count = next(map(dtype_of, floats), "float64"), itertools.count()

    def is_array(value: Any) -> bool:
        return isinstance(value, np.ndarray) or any(m.is_tensor(value) for m in models)

    def seen(_: object, value: Any) -> Seen:
        array = np.array(to_numpy(value), order="C")
        if dtypes.name_of(array.dtype) not in dtypes.NAMES:
            raise OpdiffError(
                f"a model's input can't hold {array.dtype}; use one of {', '.join(dtypes.NAMES)}"
            )
        is_numpys_default = isinstance(value, np.ndarray) and array.dtype == np.float64
        asks = any(m.is_tensor(value) and m.is_tracked(value) for m in models)
        tracked = (next(count) == 0 or asks) and dtypes.is_inexact(array.dtype)
        return Seen(dtypes.cast(array, dtype) if is_numpys_default else array, tracked)

    return nests.mapped(list(inputs), OUT, is_array, seen)


def _size(seen: Mapping[Any, Seen]) -> int:
    return next((x.value.size for x in seen.values()), 0)

"""A Paddle model and the torch model that it should equal: paired, and run whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array, to_numpy
from opdiff.errors import OpdiffError
from opdiff.keys import OUT
from opdiff.models.model import LOSS, Models, described, patched, widened
from opdiff.models.pairing import pair
from opdiff.models.tracing import Mend, Seen, Tracer, Visit, is_seen, tensor_for
from opdiff.models.weights import Weight, link, tensors, unlinked
from opdiff.recording import nests
from opdiff.recording.findings import place
from opdiff.recording.gaps import gap

_ALIKE = 1e-3  # whole models that end this close have tensors of other sizes by design


class NoKernel(OpdiffError):
    """A model can't run in its dtype on its device."""


class Port:
    def __init__(self, models: Models, inputs: Sequence[Any], by_hand: Mapping[str, str], seed: int) -> None:
        self.models, self.seed = models, seed
        floats = [model.floats() for model in models]
        mains = [max(counts, key=counts.__getitem__) for counts in floats if counts]
        self.inputs = _given(models, inputs, mains[-1] if mains else None)
        others = [x.value.dtype.name for x in nests.leaves(self.inputs, OUT, is_seen).values()]
        halves = [name for name in (*mains, *floats[0], *floats[1], *others) if name.endswith("float16")]
        self.half = next(iter(halves), None)
        """The 16-bit dtype of any weight or input."""
        self.wide = (
            max(["float32", *mains], key=dtypes.FLOATS[::-1].index) if halves or len({*mains}) > 1 else None
        )
        """What to compare them in, unless they can be taken as they are."""
        with self.widened(self.wide):
            self.pairs = pair(models, by_hand, lambda: [self._order(side) for side in (0, 1)])
        self.weights = link(models, self.pairs)
        self.unpaired = [unlinked(model, side, self.weights) for side, model in enumerate(models)]

    @contextmanager
    def widened(self, dtype: str | None) -> Iterator[None]:
        """Have the weights and the inputs in at least this dtype."""

        def wider(_: object, seen: Seen) -> Seen:
            return Seen(dtypes.cast(seen.value, widened(seen.value.dtype.name, dtype)), seen.tracked)

        with ExitStack() as stack:
            if dtype:
                stack.enter_context(patched(self, inputs=nests.mapped(self.inputs, OUT, is_seen, wider)))
                for model in self.models:
                    stack.enter_context(model.lent(model.layers, dtype=dtype))
            yield

    @contextmanager
    def loaded(self, dtype: str | None) -> Iterator[None]:
        """Have torch's weights in both models."""
        with self.widened(dtype), ExitStack() as stack:
            values = {weight: weight.value() for weight in self.weights}
            for side, model in enumerate(self.models):
                stack.enter_context(model.lent(model.layers, tensors(side, values)))
            yield

    def _order(self, side: int) -> list[str]:
        tracer = Tracer(self.models[side])
        with suppress(Exception):  # it will raise again, and be reported then
            tracer.run(self.inputs, self.seed)
        return list(dict.fromkeys(visit.path for top in tracer.tops for visit in top.walk()))

    def trace(
        self, side: int, values: Mapping[Weight, Array], mend: Mend | None = None, *, whole: bool = False
    ) -> Tracer:
        """With `whole`, every weight gets its gradient."""
        model, lone = self.models[side], {slot.path for slot in self.unpaired[side]}
        spared = {path for path in model.layers if model.kind(path) in ("conv", "linear")} - lone
        tracer = Tracer(model, mend, () if whole else spared)
        try:
            return tracer.run(self.inputs, self.seed, tensors(side, values))
        except Exception as error:
            path = tracer.open[-1].path if tracer.open else ""
            message = described(error)
            if path == LOSS and isinstance(error, TypeError):
                message += ". It gets only the model's output: write lambda out: criterion(out, labels)"
            failure = NoKernel if model.lacks_kernel(error) else OpdiffError
            raise failure(f"the {model.side.name} model raises in {place(path)}: {message}") from error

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


def _given(models: Models, inputs: Sequence[Any], dtype: str | None) -> list[Any]:
    """The inputs, with a `Seen` for each array. numpy's floats get `dtype`, which numpy may not have.

    The first gets a gradient, and so do those that ask for one.
    """
    count = itertools.count()

    def is_array(value: Any) -> bool:
        return isinstance(value, np.ndarray) or any(m.is_tensor(value) for m in models)

    def seen(_: object, value: Any) -> Seen:
        array = np.array(to_numpy(value), order="C")
        if dtypes.name_of(array.dtype) not in dtypes.NAMES:
            raise OpdiffError(
                f"a model's input can't hold {array.dtype}; use one of {', '.join(dtypes.NAMES)}"
            )
        is_numpys = isinstance(value, np.ndarray) and array.dtype in (np.float32, np.float64)
        asks = any(m.is_tensor(value) and m.is_tracked(value) for m in models)
        tracked = (next(count) == 0 or asks) and dtypes.is_inexact(array.dtype)
        return Seen(dtypes.cast(array, dtype) if dtype and is_numpys else array, tracked)

    return nests.mapped(list(inputs), OUT, is_array, seen)


def _size(seen: Mapping[Any, Seen]) -> int:
    return next((x.value.size for x in seen.values()), 0)

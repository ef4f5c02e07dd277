"""Variations of a call's form: the dtypes, shapes, layouts and lengths that a probe tries."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial, reduce
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.ops.binding import bind
from opdiff.shrink import editing
from opdiff.shrink.editing import dense_strides, tensors, with_fields, with_shapes, with_tensors, with_values
from opdiff.shrink.validity import Unsuitable, free_inputs, is_elementwise, is_opaque, redrawn

DTYPES = "float32 float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64 complex128".split()
ODD = 19  # two vectors of eight and a tail
RANKS = "other ranks"
_MOST_TENSORS = 4
LONG_DTYPES = ("float32", "float16", "bfloat16")
SHORTEST = 4096  # twice the count at which float16 stops counting
_LONG, _LONGEST = 20_000, 2_000_000
_MOST_ELEMENTS = 200_000
_TENTH = 0.1

Change = Callable[[Case], Case]


class Trust(IntEnum):
    """How sure a probe is that a call is valid, which decides whether a refusal is a finding."""

    GUESS = 0
    """Neither side's refusal is, unless the judge knows that the call is valid."""
    LIKELY = 1
    """Paddle's refusal is, if the twin takes the call."""
    VALID = 2


@dataclass(frozen=True, eq=False)
class Variation:
    """One way in which a probe changes the call that it started from."""

    label: str
    changes: Sequence[Change]
    trust: Trust = Trust.GUESS
    value: object = None
    """What it sets an argument to, if it does."""

    @property
    def is_mode(self) -> bool:
        """Whether it sets a mode or a flag, which is likely to be valid in some call, if not in this one."""
        return isinstance(self.value, str | bool)

    def apply(self, case: Case) -> Case:
        return reduce(lambda changed, change: change(changed), self.changes, case)


def resize(sizes: Mapping[int, int]) -> list[Change]:
    return [partial(editing.resized, sizes=sizes), redrawn]


def reshape(shapes: Mapping[str, Any]) -> list[Change]:
    return [partial(with_shapes, shapes=shapes), redrawn]


def main_dtype(case: Case) -> str | None:
    """The dtype of the data, as opposed to that of indices and masks."""
    specs, free = tensors(case), free_inputs(case)
    inexact = (x.dtype for x in specs.values() if dtypes.is_inexact(x.dtype))
    return next(inexact, None) or next((specs[name].dtype for name in free), None)


def _data(case: Case) -> list[str]:
    main, free = main_dtype(case), free_inputs(case)
    takes_all = dtypes.is_inexact(main or "") or is_elementwise(bind(case))
    return [name for name, x in tensors(case).items() if x.dtype == main and (takes_all or name in free)]


def retyped(dtype: str, case: Case, names: Sequence[str] = ()) -> Case:
    """The data, or only these inputs, in another dtype."""
    others = {name for name, x in tensors(case).items() if x.dtype != dtype}
    return with_fields(case, others.intersection(names or _data(case)), dtype=dtype, values=None)


def dtypes_for(case: Case) -> list[str]:
    """The call's own first. A recipe for floats, rounded to integers, would no longer be valid."""
    main, binding = main_dtype(case), bind(case)
    if main is None:
        return []
    needs_recipe = not is_elementwise(binding) and any(is_opaque(binding, name) for name in _data(case))
    others = [d for d in DTYPES if not needs_recipe or dtypes.is_inexact(d) == dtypes.is_inexact(main)]
    return list(dict.fromkeys([main, *others]))


def mixed_dtypes(case: Case) -> Iterator[Variation]:
    """Type promotion between tensors."""
    data = _data(case)
    if len(data) < 2 or not is_elementwise(bind(case)):
        return
    for name, dtype in itertools.product(data[:2], ("int64", "float64")):
        yield Variation("mixed dtypes", [partial(retyped, dtype, names=[name])], Trust.LIKELY)


def scalar_operands(case: Case) -> Iterator[Variation]:
    """A Python number for the last tensor. Some of them don't fit the dtype of the others."""
    data = _data(case)
    if len(data) > 1 and is_elementwise(bind(case)) and data[-1] in editing.arguments(case):
        for number in (2, 0.1, -1.5, 0, 300, 70000.0) if data[-1] in free_inputs(case) else (2, 2.5):
            yield Variation(f"{data[-1]}={number}", [partial(_with_scalar, data[-1], number)])


def _with_scalar(name: str, number: float, case: Case) -> Case:
    """Integer tensors hold what the number would be cast to."""
    case = editing.with_arguments(case, {name: number})
    free = {k: x for k, x in tensors(case).items() if k in free_inputs(case) and x.dtype in dtypes.INTEGERS}
    near = np.array([int(number), 1, 2, 3])
    return with_values(case, {name: near[: x.size] for name, x in free.items()})


def sizes_of(case: Case) -> list[int]:
    return list(dict.fromkeys(n for x in case.tensors for n in reversed(x.shape) if n > 1))


def shape_variations(case: Case) -> Iterator[Variation]:
    specs = dict(list(tensors(case).items())[:_MOST_TENSORS])
    # A tiny tensor is valid only if the counts among the arguments, such as `k`, are 1 too.
    counts_of_one = partial(editing.map_integers, change=lambda n: min(n, 1))
    for n in sizes_of(case)[:4]:
        yield Variation("empty tensors", resize({n: 0}), Trust.LIKELY)
        yield Variation("axes of length 1", resize({n: 1}))
        yield Variation("axes of length 1", [counts_of_one, *resize({n: 1})])
        yield Variation("odd lengths", resize({n: ODD}))
        yield Variation("whole vectors", resize({n: 32}))
    takes_any_shape = is_elementwise(binding := bind(case)) and not (binding.op and binding.op.sparse)
    scalars = reshape(dict.fromkeys(specs, ()))
    yield Variation("0-d tensors", scalars, Trust.LIKELY if takes_any_shape else Trust.GUESS)
    yield Variation("0-d tensors", [counts_of_one, *scalars])
    yield Variation(RANKS, reshape({name: (x.size,) for name, x in specs.items()}))
    for batch in ((3,), (2, 3)):
        yield Variation(RANKS, reshape({name: (*batch, *x.shape) for name, x in specs.items()}))
    yield from _batches(specs)
    yield from _unequal_lengths(specs)
    # A twin that is composed of several calls may broadcast labels or lengths that the operator doesn't.
    data = {name: x for name, x in specs.items() if takes_any_shape or name in free_inputs(case)}
    for name, x in data.items() if len(data) > 1 else ():
        shapes = [(), (1,), x.shape[1:], *((*x.shape[:i], 1, *x.shape[i + 1 :]) for i in range(len(x.shape)))]
        yield from (Variation("broadcasting", reshape({name: shape})) for shape in dict.fromkeys(shapes))
    for name, step in itertools.product(specs, (1, 2)):
        yield Variation("non-contiguous tensors", [partial(_strided, name, step)], Trust.VALID)


def for_modes(case: Case) -> Iterator[Variation]:
    """What a mode may need: square matrices, or labels that are like the data."""
    if len(sizes := sizes_of(case)) > 1:
        yield Variation("square matrices", resize({sizes[1]: sizes[0]}))
    if any(x.dtype in dtypes.INTEGERS for x in case.tensors) and dtypes.is_inexact(case.tensors[0].dtype):
        yield Variation("labels like the data", [_with_labels_like_data])


def _with_labels_like_data(case: Case) -> Case:
    data = TensorSpec(case.tensors[0].shape, case.tensors[0].dtype)
    return with_tensors(case, {k: data for k, x in tensors(case).items() if x.dtype in dtypes.INTEGERS})


def _batches(specs: Mapping[str, TensorSpec]) -> Iterator[Variation]:
    """A batch is a new first axis or the present one, of one tensor or of all that share its size."""
    for n, label in ((0, "empty batches"), (1, "axes of length 1"), (2, RANKS)):
        yield Variation(label, reshape({name: (n, *x.shape) for name, x in specs.items()}))
        for name, x in list(specs.items())[:2] if len(specs) > 1 else ():
            yield Variation(label, reshape({name: (n, *x.shape)}))
    for name, x in list(specs.items())[:1]:
        alike = {key: y for key, y in specs.items() if y.shape[:1] == x.shape[:1]}
        for group in ({name: x}, alike) if x.shape else ():
            shapes = {key: (0, *y.shape[1:]) for key, y in group.items()}
            yield Variation("empty batches", reshape(shapes), Trust.LIKELY)


def _unequal_lengths(specs: Mapping[str, TensorSpec]) -> Iterator[Variation]:
    """One axis changes in one tensor, or in those of one shape, while others of its size stay."""
    for name, x in specs.items():
        alike = [key for key in list(specs)[1:] if specs[key].shape == x.shape]
        groups = [[name], alike] if alike[:1] == [name] else [[name]]
        for (axis, n), names in itertools.product(enumerate(x.shape), groups):
            for length in (0, n - 1, 2 * n + 1) if len(specs) > 1 else (0,):
                shapes = dict.fromkeys(names, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
                yield Variation("unequal lengths" if length else "empty tensors", reshape(shapes))


def _strided(name: str, step: int, case: Case) -> Case:
    """Transposed for a step of 1, or else with gaps."""
    x, op = tensors(case).get(name), bind(case).op
    if x is None or len(x.shape) < (2 if step == 1 else 1) or (op and op.sparse):
        return case
    order = range(len(x.shape))
    strides = dense_strides(x.shape, order if step == 1 else order[::-1], step)
    return with_fields(case, [name], strides=strides)


def gradient_variations(case: Case) -> Iterator[Variation]:
    """A backward kernel has a branch for each gradient that isn't wanted."""
    names = [name for name, x in tensors(case).items() if dtypes.is_inexact(x.dtype)][:_MOST_TENSORS]
    for name in names if len(names) > 1 else ():
        yield Variation(f"only {name}", [partial(_with_gradients, [name])], Trust.VALID)
        if len(names) > 2:
            yield Variation(f"all but {name}", [partial(_with_gradients, set(names) - {name})], Trust.VALID)


def _with_gradients(names: Collection[str], case: Case) -> Case:
    floats = {name for name, x in tensors(case).items() if dtypes.is_inexact(x.dtype)}
    case = with_fields(case, floats, stop_gradient=True)
    return with_fields(case, floats.intersection(names), stop_gradient=False)


# Long sums add up one value that no float holds exactly, so that rounding errors don't cancel.


def is_long(case: Case) -> bool:
    return any(x.size >= SHORTEST for x in case.tensors)


def long_axis(n: int, case: Case) -> Case:
    """The axes of this size grow."""
    for length in (_LONG, SHORTEST):
        if _elements(longer := redrawn(editing.resized(case, {n: length}))) <= _MOST_ELEMENTS:
            return _constant(longer)
    raise Unsuitable


def longest_axis(n: int, case: Case) -> Case:
    """As long as float32 needs to drift. To stay quick, the other axes shrink and there is no backward."""
    sizes = dict.fromkeys(sizes_of(case), 1) | {n: _LONGEST}
    if _elements(longer := redrawn(editing.resized(case, sizes))) > 2.5 * _LONGEST:
        raise Unsuitable
    return replace(_with_gradients((), _constant(longer)), upstream=None)


def long_broadcasts(case: Case) -> Iterator[Variation]:
    """Backward sums over the axes that forward repeats an input along."""
    specs = tensors(case)
    if is_elementwise(bind(case)) and len(specs) > 1:
        for name in (name for name, x in specs.items() if dtypes.is_inexact(x.dtype)):
            for own, others in (((1,), (_LONG,)), ((2,), (_LONG, 2))):
                shapes = dict.fromkeys(specs, others) | {name: own}
                yield Variation("long broadcasts", [*reshape(shapes), _constant])
    for name, value in editing.arguments(case).items() if specs else ():
        if re.search("shape|repeat", name) and isinstance(value, int | list | tuple):
            counts = [value] if isinstance(value, int) else value
            for i in range(len(counts)):
                longer = _LONG if isinstance(value, int) else [*counts[:i], _LONG, *counts[i + 1 :]]
                repeat = partial(editing.with_arguments, changed={name: longer})
                yield Variation("long broadcasts", [repeat, partial(replace, upstream=(_TENTH,))])


def _elements(case: Case) -> int:
    return sum(x.size for x in case.tensors)


def _constant(case: Case) -> Case:
    """Each long input gets another multiple, since the difference of two equal ones is nothing to add up."""
    free = {name: x for name, x in tensors(case).items() if name in free_inputs(case)}
    long = [name for name, x in free.items() if x.size >= SHORTEST and dtypes.is_inexact(x.dtype)]
    values = {name: np.array([_TENTH * (1 + 2 * i)]) for i, name in enumerate(long)}
    return replace(with_values(case, values), upstream=(_TENTH,))

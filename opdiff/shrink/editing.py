"""Change a case by the names of its arguments, and adapt the arguments that depend on a shape."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec, walk
from opdiff.cases.case import Case
from opdiff.dtypes import Array, number_text
from opdiff.ops.binding import bind

Shape = tuple[int, ...]

_AXIS = re.compile(r"ax[ie]s|^dims?\d?$|perm|source|destination")
_QUANTITY = re.compile(r"value|min|max$|seed|alpha|beta|scale$|bias|weight|ord|^(x|y|p|q|other)$")


def tensors(case: Case) -> dict[str, TensorSpec]:
    """The tensor arguments by name, from left to right."""
    return {name: tensor.spec for name, tensor in bind(case).inputs.items()}


def with_tensors(case: Case, changed: Mapping[str, Any]) -> Case:
    specs = iter({**tensors(case), **changed}.values())
    return case.map(lambda leaf: next(specs) if isinstance(leaf, TensorSpec) else leaf)


def with_fields(case: Case, names: Collection[str], **fields: Any) -> Case:
    """Set fields of these tensors. `values=None` has the values drawn again."""
    return with_tensors(case, {k: replace(x, **fields) for k, x in tensors(case).items() if k in names})


def with_shapes(case: Case, shapes: Mapping[str, Sequence[int]]) -> Case:
    return with_tensors(case, {k: reshaped(x, shapes[k]) for k, x in tensors(case).items() if k in shapes})


def with_values(case: Case, arrays: Mapping[str, Array]) -> Case:
    specs = tensors(case)
    return with_tensors(case, {name: filled(specs[name], array) for name, array in arrays.items()})


def filled(spec: TensorSpec, array: Array) -> TensorSpec:
    """The tensor with these values, in its own dtype. Values that repeat are written once."""
    return replace(spec, values=period(dtypes.cast(array, spec.dtype).reshape(-1)) if array.size else None)


def as_upstream(values: Array) -> tuple[complex, ...]:
    """Python numbers with no more digits than the dtype needs."""
    kind = complex if np.iscomplexobj(values) else float
    return tuple(kind(number_text(value)) for value in np.ravel(values))


def period(values: Array) -> Array:
    """The shortest start, of up to 16 values, that repeats to give them all."""
    for n in range(1, min(values.size, 17)):
        if values[n : n + 64].tobytes() == values[:-n][:64].tobytes() and (
            values[n:].tobytes() == values[:-n].tobytes() and (n == 1 or values.size >= 2 * n)
        ):
            return values[:n]
    return values


def arguments(case: Case) -> dict[str, Any]:
    """The arguments that the line gives, by name."""
    op = None if (binding := bind(case)).is_respelled else binding.op
    parameters = op.signature.parameters.values() if op else ()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names += [f"arg{i}" for i in range(len(names), len(case.args))]
    return dict(zip(names, case.args, strict=False)) | case.kwargs


def with_arguments(case: Case, changed: Mapping[str, Any]) -> Case:
    """Each argument stays where the line has it; a new one becomes a keyword."""
    items = list({**arguments(case), **changed}.items())
    count = len(case.args)
    return replace(case, args=tuple(value for _, value in items[:count]), kwargs=dict(items[count:]))


def is_axis(parameter: str) -> bool:
    return bool(_AXIS.search(parameter))


def is_count(parameter: str) -> bool:
    """Whether its integers may be sizes or positions, as opposed to axes or terms of a formula."""
    return not is_axis(parameter) and not _QUANTITY.search(parameter)


def integers(case: Case, among: Callable[[str], bool] = is_count) -> list[int]:
    found: list[Any] = []
    walk([v for name, v in arguments(case).items() if among(name)], lambda leaf, _: found.append(leaf))
    return [n for n in found if type(n) is int]


def map_integers(case: Case, change: Callable[[int], int], among: Callable[[str], bool] = is_count) -> Case:
    def visit(leaf: Any, _: object) -> Any:
        return change(leaf) if type(leaf) is int else leaf

    return with_arguments(case, {k: walk(value, visit) for k, value in arguments(case).items() if among(k)})


def reshaped(spec: TensorSpec, shape: Sequence[int]) -> TensorSpec:
    """The same flat values in another shape. The axes keep their order in memory, if their number stays."""
    size = math.prod(shape)
    values = spec.values[:size] if spec.values is not None and size else None
    strides = _strides_like(spec.strides, shape) if spec.strides and len(spec.strides) == len(shape) else None
    return replace(spec, shape=tuple(shape), values=values, strides=strides)


def dense_strides(shape: Sequence[int], order: Sequence[int], step: int = 1) -> Shape:
    """Strides that lay the axes out in this order, innermost first."""
    strides = [0] * len(shape)
    for axis in order:
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def _strides_like(strides: Shape, shape: Sequence[int]) -> Shape:
    order = sorted((axis for axis, step in enumerate(strides) if step), key=lambda axis: strides[axis])
    return dense_strides(shape, order, min(strides[order[0]], 2) if order else 1)


def resized(case: Case, sizes: Mapping[int, int]) -> Case:
    """Give every axis of one size another size. Axes that agreed still do, and so do shape arguments."""
    specs = {name: reshaped(x, [sizes.get(n, n) for n in x.shape]) for name, x in tensors(case).items()}
    return refitted(case, specs)


def refitted(case: Case, changed: Mapping[str, TensorSpec]) -> Case:
    """Replace tensors by others of the same rank, and adapt the arguments that describe their shapes."""
    before = tensors(case)
    pairs = [(before[name].shape, x.shape) for name, x in changed.items() if x.shape != before[name].shape]
    sizes = {n: m for old, new in pairs for n, m in zip(old, new, strict=True) if n != m}
    fitted: dict[str, Any] = {}
    for name, value in arguments(case).items():
        if "shape" in name and type(value) is int:
            fitted[name] = sizes.get(value, value)
        elif pairs and isinstance(value, list | tuple) and value and all(type(n) is int for n in value):
            if "shape" in name:
                fitted[name] = type(value)(_fit_shape(value, sizes, *map(math.prod, pairs[0])))
            elif "sections" in name:
                fitted[name] = type(value)(_fit_sections(value, sizes))
    return with_arguments(with_tensors(case, changed), fitted)


def can_reshape(shape: Sequence[int], size: int) -> bool:
    """Whether `reshape` could give this shape to so many elements."""
    product = abs(math.prod(shape))
    return size % product == 0 if -1 in shape and product else size == product


def _fit_shape(shape: Sequence[int], sizes: Mapping[int, int], old: int, new: int) -> list[int]:
    """A shape that held a tensor's `old` elements is made to hold its `new` ones."""
    fitted = [sizes.get(n, n) if n > 1 else n for n in shape]
    if can_reshape(fitted, new) or not can_reshape(shape, old) or not new:
        return fitted
    *others, widest = sorted(range(len(shape)), key=lambda i: math.inf if shape[i] == -1 else shape[i])
    for i in others:
        fitted[i] = math.gcd(shape[i], new)
        new //= fitted[i]
    fitted[widest] = -1 if shape[widest] == -1 else new
    return fitted


def _fit_sections(sections: Sequence[int], sizes: Mapping[int, int]) -> list[int]:
    """Lengths that added up to an axis still do."""
    total = sum(sections)
    if total not in sizes or min(sections) < 0 or not total:
        return list(sections)
    fitted = [n and max(1, n * sizes[total] // total) for n in sections]
    fitted[fitted.index(max(fitted))] += sizes[total] - sum(fitted)
    return fitted if min(fitted) >= 0 else list(sections)

"""Fit the arrays that a user gives to the tensors of a call, or name the one that doesn't fit."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import replace

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.comparison.measure import is_identical
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs


def with_inputs(case: Case, arrays: Mapping[str, Array], owner: str, hint: str = "") -> Case:
    """The case with these values. An array without a name is for the call's only tensor without values."""
    if not arrays:
        return case
    binding = bind(case)
    specs = {name: tensor.spec for name, tensor in binding.inputs.items()}
    unset = [name for name, spec in specs.items() if spec.values is None and spec.size]
    if "" in arrays and len(unset or specs) != 1:
        raise OpdiffError(f"{owner} has an array without a name; say which of {', '.join(specs)} it is")
    arrays = {name or next(iter(unset or specs)): array for name, array in arrays.items()}
    require_known(arrays, specs, owner, "the call's inputs", hint)
    if missing := [name for name in unset if name not in arrays]:
        raise OpdiffError(f"{owner} lacks the input {missing[0]}, and the call gives no values for it")
    in_line = draw_inputs(binding, 0) if len(unset) < len(specs) else {}
    for name, array in arrays.items():
        array = fitted(array, specs[name].shape, specs[name].dtype, f"the input {name} of {owner}")
        if name in unset:
            specs[name] = replace(specs[name], values=array.reshape(-1))
        elif not is_identical(array, in_line[name]):
            raise OpdiffError(f"the input {name} of {owner} has other values than the call gives it")
    filled = iter(specs.values())
    return case.map(lambda leaf: next(filled) if isinstance(leaf, TensorSpec) else leaf) if unset else case


def with_upstream(case: Case, arrays: Mapping[str, Array]) -> Case:
    if len(arrays) > 1:
        raise OpdiffError(f"a case feeds the same upstream values to all outputs, not {', '.join(arrays)}")
    for array in arrays.values():
        case = case.with_upstream(dtypes.widen(from_bits(array, narrow_dtype(case, array), "the upstream")))
    return case


def narrow_dtype(case: Case, array: Array) -> str | None:
    """The dtype that numpy lacks, if the call has one that this array may stand for."""
    line = case.brief(0)
    if array.dtype.name == "void8":
        return next((name for name in dtypes.CARRIERS if name.startswith("float8") and name in line), None)
    return "bfloat16" if "bfloat16" in line else None


def require_known(
    names: Collection[str], known: Collection[str], owner: str, what: str, hint: str = ""
) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f" Did you mean {close[0]}?" if close else hint
            raise OpdiffError(f"{owner} has an extra array, {name}; {what} are {', '.join(known)}.{hint}")


def fitted(array: Array, shape: tuple[int, ...], dtype: str, what: str) -> Array:
    """The array in this dtype, if that changes no value."""
    require_shape(array, shape, what)
    array = from_bits(array, dtype, what)
    if not is_identical(exact := dtypes.cast(array, dtype), array):
        raise OpdiffError(f"{what} is {array.dtype}, with values that the call's {dtype} can't hold")
    return exact


def require_shape(array: Array, shape: tuple[int, ...], what: str) -> None:
    if array.shape != shape:
        raise OpdiffError(f"{what} has the shape {list(array.shape)}, and the call needs {list(shape)}")


def from_bits(array: Array, dtype: str | None, what: str) -> Array:
    """numpy has no bfloat16 or float8, so files hold their bits as integers or as bytes."""
    if dtype in dtypes.CARRIERS and dtypes.name_of(array.dtype) not in dtypes.FLOATS:
        target = dtypes.numpy_dtype(dtype)
        array = array.view(target) if array.itemsize == target.itemsize else array
    if dtypes.name_of(array.dtype) in ("uint16", "void16"):
        raise OpdiffError(
            f'{what} is {array.dtype.name}, which is how bfloat16 is stored; if it is that, write "bfloat16" in the call'
        )
    if dtypes.name_of(array.dtype) not in dtypes.NAMES:
        raise OpdiffError(f"{what} holds {array.dtype}; arrays must be of {', '.join(dtypes.NAMES)}")
    return array

"""New tensors: constants, ranges, copies, diagonals and triangles."""

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_dtype, as_number
from opdiff.ops.families.common.operands import other_dtype
from opdiff.ops.families.common.positions import as_sizes, small_size
from opdiff.ops.families.common.rows import defined_as, direct, entry, method, plain, row
from opdiff.ops.inputs import Draw, Within
from opdiff.ops.late import Ints, Tensor, torch

_X = 'Tensor([2, 3],"float32")'


def result_type(dtype: Any, placement: dict[str, Any], default: Any = None) -> Any:
    """The dtype to create. Where the result lives, and whether it is a leaf, can't change its values."""
    if unknown := placement.keys() - {"device", "requires_grad", "pin_memory"}:
        raise NoTwin(f"the twin has no argument {min(unknown)}")
    return as_dtype(dtype, default or torch.get_default_dtype())


def from_shape(names: str, **facts: Any) -> None:
    """An operator that takes a shape and a dtype; since Paddle 3.2, also `f(2, 3, dtype=...)`."""
    name = names.split()[0]

    def create(shape: Ints, *more: Any, dtype: Any = None, **placement: Any) -> Tensor:
        if more and isinstance(more[0], int):
            shape = [shape, *more]
        elif more:
            dtype = more[0]
        return getattr(torch, name)(as_sizes(shape), dtype=result_type(dtype, placement))

    row(names, create, f"torch.{name}(shape, dtype=dtype)", shape=small_size, example="list[2,3,]", **facts)


def from_tensor(name: str, **facts: Any) -> None:
    def create(x: Tensor, dtype: Any = None, **placement: Any) -> Tensor:
        return getattr(torch, name)(x, dtype=result_type(dtype, placement, x.dtype))

    row(name, create, f"torch.{name}(x, dtype=dtype)", example=_X, **facts)


def _from_receiver(name: str, **facts: Any) -> None:
    def create(x: Tensor, size: Ints, *more: int, dtype: Any = None, **placement: Any) -> Tensor:
        return getattr(x, name)(as_sizes(size, more), dtype=result_type(dtype, placement, x.dtype))

    source = f"x.{name}(size, dtype=dtype)"
    row(f"Tensor.{name}", create, source, size=small_size, example=f"{_X}, list[4,]", **facts)


for _name in ("zeros", "ones", "empty"):
    from_shape(_name, random=_name == "empty")
    from_tensor(f"{_name}_like", random=_name == "empty")
    _from_receiver(f"new_{_name}", random=_name == "empty")
row("Tensor.zero_", lambda x: x.zero_())


def _fill(value: Any) -> Any:
    return float(value) if isinstance(value, str) else as_number(value)


def _fill_value(draw: Draw) -> Array:
    """Not negative, so that every dtype can hold it."""
    return draw.uniform(1, 9)


@entry(shape=small_size, fill_value=_fill_value, example="list[2,3,], 0.1")
def full(shape: Ints, fill_value: Any, dtype: Any = None, **placement: Any) -> Tensor:
    default = {bool: torch.bool, complex: torch.complex128}.get(type(fill_value))
    return torch.full(as_sizes(shape), _fill(fill_value), dtype=result_type(dtype, placement, default))


@entry(fill_value=_fill_value, example=f"{_X}, 0.1")
def full_like(x: Tensor, fill_value: Any, dtype: Any = None, **placement: Any) -> Tensor:
    return torch.full_like(x, _fill(fill_value), dtype=result_type(dtype, placement, x.dtype))


@method(size=small_size, example=f"{_X}, list[4,], 0.1")
def new_full(x: Tensor, size: Ints, fill_value: Any, *, dtype: Any = None, **placement: Any) -> Tensor:
    return x.new_full(as_sizes(size), _fill(fill_value), dtype=result_type(dtype, placement, x.dtype))


@method(example=f"{_X}, 0.1")
def fill_(x: Tensor, value: float) -> Tensor:
    return x.fill_(value)


@entry(num_rows=small_size, num_columns=small_size, example="3, 4")
def eye(num_rows: Ints, num_columns: Ints = None, dtype: Any = None, **placement: Any) -> Tensor:
    columns = num_rows if num_columns is None else num_columns
    return torch.eye(int(num_rows), int(columns), dtype=result_type(dtype, placement))


# Ranges


def _number(value: Any) -> Any:
    return np.ravel(value)[0].item() if np.size(value) else 0


def _on_range(draw: Draw, low: float, high: float) -> Array:
    """Quarters, so that the length of a range doesn't depend on rounding; whole if the result is."""
    whole = "int" in draw.dtype or "int" in str(draw.specs["dtype"])
    grain = 1 if whole else 4
    return np.round(draw.rng.uniform(low, high, draw.shape) * grain) / grain


def _range_start(draw: Draw) -> Array:
    end, step = draw.specs["end"], draw.specs["step"]
    if not isinstance(end, int | float):
        return _on_range(draw, 3, 9) if end is None else _on_range(draw, -2, 2)
    return end - _on_range(draw, 3, 9) * (-1 if isinstance(step, int | float) and step < 0 else 1)


def _range_end(draw: Draw) -> Array:
    return _number(draw.args["start"]) + _on_range(draw, 3, 9) * np.sign(_number(draw.args["step"]))


def _range_step(draw: Draw) -> Array:
    start, end = draw.specs["start"], draw.specs["end"]
    descends = isinstance(start, int | float) and isinstance(end, int | float) and end < start
    return _on_range(draw, 1, 2) * (-1 if descends else 1)


def _stepped(start: Any, end: Any, step: Any, dtype: Any) -> Array | None:
    given = (0, start, step) if end is None else (start, end, step)
    start, end, step = numbers = np.array([_number(n) for n in given])
    is_exact = numbers.dtype.kind == "i" or np.array_equal(numbers, numbers.astype(np.float32))
    count = (end - start) / step
    if (np.isclose(count, round(count)) and not is_exact) or ("int" in str(dtype) and np.any(numbers % 1)):
        return None  # rounding decides the length, or the values
    return np.arange(start, end, step)


@entry(definition=_stepped, start=_range_start, end=_range_end, step=_range_step, example="0.5, 4, 0.25")
def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, **placement: Any) -> Tensor:
    numbers = [as_number(n) for n in ((0, start, step) if end is None else (start, end, step))]
    default = torch.int64 if all(isinstance(n, int) for n in numbers) else None
    return torch.arange(*numbers, dtype=result_type(dtype, placement, default))


@entry("range", start=_range_start, end=_range_end, step=_range_step, example="0.5, 4, 0.25")
def range_(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, **placement: Any) -> Tensor:
    numbers = (0, start, step) if end is None else (start, end, step)
    return torch.range(*map(as_number, numbers), dtype=result_type(dtype, placement))


def _spaced(start: Any, stop: Any, num: Any, dtype: Any) -> Array | None:
    return None if "int" in str(dtype) else np.linspace(_number(start), _number(stop), int(_number(num)))


@entry(num=Within(3, 9), definition=_spaced, example="-1, 2, 7")
def linspace(start: Any, stop: Any, num: Ints, dtype: Any = None, **placement: Any) -> Tensor:
    return torch.linspace(as_number(start), as_number(stop), int(num), dtype=result_type(dtype, placement))


@entry(num=Within(3, 9), base=Within(2, 4), example="-1, 2, 7")
@defined_as(lambda start, stop, num, base, dtype: _number(base) ** _spaced(start, stop, num, dtype))
def logspace(start: Any, stop: Any, num: Ints, base: Any = 10.0, dtype: Any = None) -> Tensor:
    dtype = result_type(dtype, {})
    return torch.logspace(as_number(start), as_number(stop), int(num), as_number(base), dtype=dtype)


# Copies

row("clone", lambda x: torch.clone(x), elementwise=True, definition=lambda x: x)
row("Tensor.detach", lambda x: x.detach())
row("Tensor.contiguous", lambda x: x.contiguous())


@entry("Tensor.copy_")
def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    if x.shape != src.shape or x.dtype != src.dtype:
        raise NoTwin("torch broadcasts and casts the source, and Paddle doesn't document what it does")
    return x.copy_(src, non_blocking=not blocking)


_DATA = "list[list[0.1,2,],list[3,4,],]"


@entry(example=_DATA)
def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """In both frameworks the result is a new leaf, so no gradient reaches `data` either way."""
    if isinstance(data, list | tuple) and any(map(torch.is_tensor, data)):
        data = _as_tensor(data)
    return torch.tensor(data, dtype=as_dtype(dtype))


@entry(example=_DATA)
def as_tensor(
    data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Tensor:
    return to_tensor(data, dtype, device, not requires_grad)


@entry(example=_DATA)
def asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: Any = None, requires_grad: bool = False
) -> Tensor:
    return to_tensor(obj, dtype, device, not requires_grad)  # `copy` is documented to have no effect


def _as_tensor(data: Any) -> Tensor:
    if isinstance(data, list | tuple) and any(map(torch.is_tensor, data)):
        return torch.stack([_as_tensor(item) for item in data])
    return data if torch.is_tensor(data) else torch.as_tensor(np.array(data, ndmin=1))  # numpy's types


@entry("assign")
def assign(x: Any, output: Tensor = None) -> Tensor:
    result = _as_tensor(x).clone()
    if output is not None:
        output.data = result.detach()  # nothing of `output` is left, not even its shape or dtype
    return result


# Diagonals and triangles

_VECTOR = 'Tensor([3],"float32")'
_MATRIX = 'Tensor([3, 4],"float32")'

direct("diagonal linalg.diagonal", lambda x, offset=0, axis1=0, axis2=1: np.diagonal(x, offset, axis1, axis2))
direct("diagflat", lambda x, offset=0: np.diagflat(x, offset))
direct("tril", lambda x, diagonal=0: np.tril(x, diagonal) if x.ndim > 1 else None)
direct("triu", lambda x, diagonal=0: np.triu(x, diagonal) if x.ndim > 1 else None)
plain("diagonal_scatter", lambda x, y, offset=0, axis1=0, axis2=1: ..., example=f"{_MATRIX}, {_VECTOR}")


def _padded_diagonal(x: Array, offset: int, padding_value: float) -> Array:
    return np.where(np.diag(np.ones(x.shape), offset), np.diag(x, offset), x.dtype.type(padding_value))


@entry(definition=_padded_diagonal, example=f"{_VECTOR}, 1")
def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    if x.ndim != 1 or not padding_value:
        return torch.diag(x, offset)
    size = len(x) + abs(offset)
    return torch.diagonal_scatter(x.new_full((size, size), padding_value), x, offset)


@entry("diag_embed nn.functional.diag_embed")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return torch.diag_embed(torch.as_tensor(input), offset, dim1, dim2)


@method(example=f"{_MATRIX}, {_VECTOR}")
def fill_diagonal_tensor(x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return torch.diagonal_scatter(x, y.squeeze(0) if y.ndim == x.ndim else y, offset, dim1, dim2)


@method(example=f"{_MATRIX}, 0.5")
def fill_diagonal_(x: Tensor, value: float, offset: int = 0, wrap: bool = False) -> Tensor:
    if not offset:
        return x.fill_diagonal_(value, wrap)
    if x.ndim != 2 or x.size(0) > x.size(1):
        raise NoTwin("torch has no offset, and only in a square or wide matrix is its meaning documented")
    x.diagonal(offset).fill_(value)
    return x


@entry(definition=lambda row, col, offset: np.stack(np.tril_indices(row, offset, col)), example="3, 4")
def tril_indices(row: int, col: int | None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    return torch.tril_indices(row, row if col is None else col, offset, dtype=as_dtype(dtype))


@entry(definition=lambda row, col, offset: np.stack(np.triu_indices(row, offset, col)), example="3, 4")
def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    return torch.triu_indices(row, row if col is None else col, offset, dtype=as_dtype(dtype))


@entry(example=_VECTOR, **other_dtype(lambda x, n, increasing: np.vander(x, n, increasing)))
def vander(x: Tensor, n: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1 or (len(x) if n is None else n) < 2:
        return torch.vander(x, n, increasing)
    powers = torch.linalg.vander(x, N=n)  # the backward of torch.vander raises
    return powers if increasing else powers.flip(-1)

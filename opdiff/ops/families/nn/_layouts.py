"""Where the channels lie, Paddle's forms of padding, and one twin for 1, 2 and 3 spatial axes."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdiff.errors import NoTwin
from opdiff.ops.facts import Formula, evaluate, needs
from opdiff.ops.families.common.rows import entry
from opdiff.ops.late import F, Tensor
from opdiff.ops.op import Op
from opdiff.ops.table import Twin

LAYOUTS = {1: "NCL", 2: "NCHW", 3: "NCDHW"}
"""The default `data_format` for each number of spatial axes."""

Pairs = list[tuple[int, int]]
"""The padding before and after each spatial axis."""


def is_channels_last(data_format: str) -> bool:
    return data_format.upper()[1:2] != "C"


def channels_first(x: Tensor, data_format: str) -> Tensor:
    """A tensor or an array, in torch's layout."""
    return x if not is_channels_last(data_format) else _moved(x, -1, 1)


def in_format(x: Tensor, data_format: str) -> Tensor:
    """The inverse of `channels_first`."""
    return x if not is_channels_last(data_format) else _moved(x, 1, -1)


def in_layout(data_format: str, function: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
    """Call a function that wants the channels first."""
    return in_format(function(channels_first(x, data_format), *args), data_format)


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    return np.moveaxis(x, source, target) if isinstance(x, np.ndarray) else x.movedim(source, target)


def spatial_sizes(x: Any, data_format: str) -> Sequence[int]:
    if len(x.shape) != len(data_format):
        raise NoTwin(f"the input does not have the axes {data_format}")
    return x.shape[1:-1] if is_channels_last(data_format) else x.shape[2:]


def numbers(value: Any) -> list[Any]:
    """From a number, a tensor, an array, or a sequence of those. Facts use it, so it can't ask torch."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [n for item in value for n in numbers(item)] if isinstance(value, list | tuple) else [value]


def per_axis(value: Any, axes: int) -> list[int]:
    """One int for each spatial axis."""
    values = [int(n) for n in numbers(value)]
    if len(values) not in (1, axes):
        raise NoTwin(f"{values} does not fit {axes} spatial axes")
    return values * axes if len(values) == 1 else values


def padding_pairs(
    padding: Any, sizes: Sequence[int], kernel: Sequence[int], stride: Sequence[int], data_format: str
) -> Pairs:
    """Read any of Paddle's forms: "SAME", "VALID", an int, or a list with one or two ints for each axis."""
    if isinstance(padding, bool):
        raise NoTwin("the arguments are in torch's order; pass ceil_mode by name")
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID") or 0 in stride:
            raise NoTwin(f"padding={padding!r} is not valid with this stride, or is not SAME or VALID")
        same = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, kernel, stride, strict=False)]
        return [(n // 2, n - n // 2) if padding.upper() == "SAME" else (0, 0) for n in same]
    if isinstance(padding, list | tuple) and padding and isinstance(padding[0], list | tuple):
        spatial = padding[1:-1] if is_channels_last(data_format) else padding[2:]
        if sum(map(any, padding)) != sum(map(any, spatial)):
            raise NoTwin("torch can't pad the batch or the channels")
        padding = [n for pair in spatial for n in pair]
    flat = [int(n) for n in numbers(padding)]
    if len(flat) == 2 * len(sizes):
        return list(zip(flat[::2], flat[1::2], strict=True))
    return [(n, n) for n in per_axis(flat, len(sizes))]


def has_documented_windows(x: Any, padding: Any, *sizes: Any) -> bool:
    """Floats, any padding that `padding_pairs` reads, and for each of `sizes` an int or one for each axis."""

    def is_plain(size: Any) -> bool:
        is_list = isinstance(size, list | tuple) and len(size) == x.ndim - 2
        return size is None or all(type(n) is int and n > 0 for n in (size if is_list else [size]))

    amounts = [] if isinstance(padding, str) else numbers(padding)
    lengths = x.ndim - 2, 2 * x.ndim - 4, 2 * x.ndim
    is_whole = len(amounts) in lengths if isinstance(padding, list | tuple) else not hasattr(padding, "shape")
    is_padding = is_whole and all(type(n) is int and n >= 0 for n in amounts)
    return x.dtype.kind == "f" and x.size > 0 and is_padding and all(map(is_plain, sizes))


def symmetric(pairs: Pairs) -> list[int] | None:
    """The padding as torch takes it, if it is the same on both sides."""
    return [before for before, _ in pairs] if all(before == after for before, after in pairs) else None


def padded(x: Tensor, pairs: Pairs, value: float = 0) -> Tensor:
    """Pad the last axes; negative amounts crop."""
    amounts = [n for pair in reversed(pairs) for n in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x


def variant(names: str, twin: Callable[..., Any], order: str, defaults: dict[str, Any], **data: Any) -> None:
    """Register a twin with other defaults and, if there is an `order`, with only those parameters."""
    own = inspect.signature(twin).parameters
    values = {name: p.default for name, p in own.items()} | defaults
    signature = inspect.Signature([own[name].replace(default=values[name]) for name in order.split() or own])

    def narrowed(formula: Formula) -> Formula:
        def function(*args: Any, **kwargs: Any) -> Any:
            return evaluate(formula, values | signature.bind(*args, **kwargs).arguments)

        vars(function)["__signature__"] = signature
        return function

    for fact in data.keys() & {"definition", "documented"}:
        if not signature.parameters.keys() >= set(needs(data[fact])):
            data[fact] = narrowed(data[fact])
    changed = [f"{name}={value!r}" for name, value in defaults.items() if value != own[name].default]
    source = Op((), twin).source + (f"# This API takes ({', '.join(order.split())})\n" if order else "")
    source += f"# Here, the default is {', '.join(changed)}\n" if changed else ""
    vars(function := narrowed(twin))["__twin_source__"] = source
    entry(names, **data)(function)


def for_ranks(
    names: str, examples: dict[int, str], orders: Any = None, **data: Any
) -> Callable[[Twin], Twin]:
    """Register a twin for each number of spatial axes that has an example. `{0}` in the names is that number.

    `orders` has the parameters of any rank that takes fewer, or takes them in another order.
    """

    def register(twin: Twin) -> Twin:
        for rank, example in examples.items():
            order, layout = (orders or {}).get(rank, ""), {"data_format": LAYOUTS[rank]}
            variant(names.format(rank), twin, order, layout, example=example, **data)
        return twin

    return register

"""The other ways in which Paddle lets a call be written, and the call of the table that each stands for."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

# Since 3.2, Paddle also takes torch's keywords. Each stands for the first of these that the twin has.
_ALIASES = {
    "input": "x arr values", "A": "x", "x1": "x", "obj": "x", "tensors": "x", "elements": "x",
    "other": "y", "B": "y", "x2": "y", "exponent": "y", "mat2": "y", "vec2": "y", "tensor": "y",
    "dim": "axis axes", "dims": "axis repeat_times", "dimension": "axis", "dim1": "axis1", "dim2": "axis2",
    "start_dim": "start_axis", "end_dim": "stop_axis", "diagonal": "offset",
    "size": "shape shape_or_dtype", "sizes": "shape", "dtype": "shape_or_dtype", "n": "num_rows", "m": "num_columns",
    "indices": "num_or_indices", "sections": "num_or_indices", "indices_or_sections": "num_or_indices",
    "output_size": "output_sizes", "kernel_size": "kernel_sizes", "stride": "strides", "padding": "paddings",
    "dilation": "dilations", "return_indices": "return_mask", "target": "label", "eps": "epsilon", "ord": "p",
    "lambd": "threshold lam", "from": "min", "to": "max", "end": "stop", "steps": "num",
    "source": "value", "values": "value", "boundaries": "sorted_sequence", "test_elements": "test_x",
}  # fmt: skip


def parameter_for(keyword: str, parameters: Collection[str]) -> str:
    """The twin's own name for a keyword."""
    candidates = (keyword, *_ALIASES.get(keyword, "").split())
    return next((name for name in candidates if name in parameters), keyword)


class Spelled(NamedTuple):
    api: str
    """Empty for the line's own."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    keep: tuple[int, ...] = ()
    """Which of a kernel's results that call returns, if the kernel also returns its scratch space."""

    def keeping(self, *results: int) -> "Spelled":
        return self._replace(keep=results)


def call(name: str, /, *args: Any, **kwargs: Any) -> Spelled:
    """A call of the entry with this name below `paddle.`."""
    return Spelled(name and f"paddle.{name}", args, kwargs)


Form = Callable[..., Spelled | None]
"""Takes a line's arguments, with only the shape and dtype of each tensor. None leaves the call as it is."""

AnyForm = TypeVar("AnyForm", bound=Form)
forms: dict[str, Form] = {}


def form(names: str) -> Callable[[AnyForm], AnyForm]:
    """Register how to read calls of these APIs below `paddle.`, and of any that share their entries."""

    def register(function: AnyForm) -> AnyForm:
        forms.update({f"paddle.{name}": function for name in names.split()})
        return function

    return register


def other_order(names: str, order: str, when: Callable[[tuple[Any, ...]], bool]) -> None:
    """Where `when` is true of the positional arguments, they are these parameters."""

    @form(names)
    def reordered(*args: Any, **kwargs: Any) -> Spelled | None:
        parameters = order.split()
        if len(args) > len(parameters) or not when(args):
            return None
        return call("", args[0], **dict(zip(parameters[1:], args[1:], strict=False)), **kwargs)

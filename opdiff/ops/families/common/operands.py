"""The dtypes and devices of operands, where torch accepts or mixes fewer than Paddle documents."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.ops.facts import Convention, Formula
from opdiff.ops.late import Tensor, torch


def is_integral(x: Any) -> bool:
    """Whether this is a tensor of integers or bools."""
    return torch.is_tensor(x) and not (x.is_floating_point() or x.is_complex())


def floating(x: Tensor, dtype: Any = None) -> Tensor:
    """For operators that Paddle documents for integers, and torch has for floats only."""
    return x.to(dtype or torch.get_default_dtype()) if is_integral(x) else x


def at_least_float32(x: Tensor) -> Tensor:
    """For the statistics that a norm returns beside its result."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def in_one_dtype(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """For operators that promote in Paddle, and take a single dtype in torch."""
    dtype = torch.promote_types(x.dtype, y.dtype)
    return x.to(dtype), y.to(dtype)


def promoted(x: Tensor, y: Any) -> tuple[Tensor, Any]:
    """Follow Paddle's promotion table where torch would refuse a bool, or compute in complex32."""
    return _promoted(x, y), _promoted(y, x)


def _promoted(x: Any, other: Any) -> Any:
    if not torch.is_tensor(x):
        return int(x) if isinstance(x, bool) and getattr(other, "dtype", None) != torch.bool else x
    if x.dtype == torch.bool:
        return x.to(torch.result_type(x, other))
    return x.float() if x.dtype == torch.float16 and isinstance(other, complex) else x


def _are_unpromotable(x: Any, y: Any) -> bool:
    """Paddle treats 0-d tensors like Python numbers, which mix with every dtype."""
    if not all(isinstance(operand, np.ndarray) for operand in (x, y)) or (x.ndim == 0) != (y.ndim == 0):
        return False
    return x.dtype != y.dtype and "c" not in (x.dtype.kind, y.dtype.kind)


def _are_real_floats(x: Any, y: Any) -> bool:
    return all(isinstance(z, np.ndarray) and dtypes.name_of(z.dtype) in dtypes.FLOATS for z in (x, y))


_PROMOTION = Convention(
    "Paddle promotes between tensors only if both are floating or one is complex; torch promotes all dtypes.",
    ("raises",),
    _are_unpromotable,
)

PROMOTING: dict[str, Any] = {"conventions": (_PROMOTION,), "documented": _are_real_floats}
"""The facts of an operator whose operands Paddle documents to broadcast and to promote."""


def is_plain_float(x: Any) -> bool:
    """What every operator on floats documents: float32 or float64, and not empty."""
    return isinstance(x, np.ndarray) and x.dtype.name in ("float32", "float64") and x.size > 0


def other_dtype(formula: Formula, narrow: str | None = None, kinds: str = "biu") -> dict[str, Any]:
    """The facts where each framework documents its own dtype for the result. That excuses no lost value.

    `formula` is the definition, and takes the input first. Where that is of one of numpy's `kinds`,
    Paddle keeps its dtype, or gives `narrow`.
    """

    @functools.wraps(formula)
    def is_exact(x: Any, *more: Any) -> bool:
        true = np.asarray(formula(x, *more))
        return x.dtype.kind in kinds and np.array_equal(
            dtypes.cast(true, narrow or x.dtype), true, equal_nan=True
        )

    text = "Paddle and torch document different dtypes for this result."
    convention = Convention(text, ("dtype",), is_exact, {"paddle": formula, "torch": formula})
    return {"definition": formula, "conventions": (convention,)}


def on_cpu(operator: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For operators that torch has only on the CPU. The results come back to the device of `x`."""
    if x.device.type == "cpu":
        return operator(x, *args, **kwargs)
    move = torch.utils._pytree.tree_map_only
    args, kwargs = move(torch.Tensor, lambda tensor: tensor.cpu(), ((x, *args), kwargs))
    return move(torch.Tensor, lambda tensor: tensor.to(x.device), operator(*args, **kwargs))

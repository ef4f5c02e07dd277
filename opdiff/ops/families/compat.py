"""What Paddle takes since 3.2 so that torch's code runs: `paddle.compat`, and torch's orders of arguments."""

from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.facts import Equivalence
from opdiff.ops.families.common.lanes import reduced
from opdiff.ops.families.common.rows import ROWS, defined_as, direct, entry, for_each, row, tensors
from opdiff.ops.families.linalg._matrices import ON_SQUARE
from opdiff.ops.families.nn.fused import keys_mask
from opdiff.ops.families.reductions import _ties as ties
from opdiff.ops.families.reductions.sorting import ranked
from opdiff.ops.families.shapes.creation import result_type
from opdiff.ops.inputs import Within, repeating
from opdiff.ops.late import F, Tensor, torch
from opdiff.ops.spellings import Spelled, call, form, other_order

# Orders


def _is_second_an_int(args: tuple[Any, ...]) -> bool:
    return len(args) > 1 and isinstance(args[1], int)


other_order("index_select", "x axis index", _is_second_an_int)
other_order("index_add", "x axis index value", _is_second_an_int)
other_order("prod", "x axis keepdim dtype out name", lambda args: len(args) > 4)
other_order("linalg.norm", "x p axis keepdim out dtype name", lambda args: len(args) > 4)
other_order("nn.functional.normalize", "x p axis epsilon out name", lambda args: len(args) > 4)
other_order(
    "nn.functional.group_norm",
    "x num_groups weight bias epsilon",
    lambda args: len(args) > 2 and not isinstance(args[2], int | float),
)
other_order(
    "nn.functional.interpolate",
    "x size scale_factor mode align_corners recompute_scale_factor antialias",
    lambda args: len(args) > 5 and type(args[5]) is not int,
)
other_order(
    "nn.functional.lp_pool1d nn.functional.lp_pool2d",
    "x norm_type kernel_size stride ceil_mode",
    lambda args: len(args) == 5 and isinstance(args[4], bool),
)


@form("gather")
def _gather(*args: Any, **kwargs: Any) -> Spelled | None:
    return call("", args[0], dim=args[1], **kwargs) if len(args) == 2 and isinstance(args[1], int) else None


@form("scatter")
def _scatter(*args: Any, **kwargs: Any) -> Spelled | None:
    def as_in_torch(
        input: Any, dim: int, index: Any, src: Any = None, reduce: str | None = None, value: Any = None
    ) -> Spelled:
        values = value if src is None else src
        return call("put_along_axis", input, index, values, dim, reduce or "assign", broadcast=False)

    return as_in_torch(*args, **kwargs) if _is_second_an_int(args) or "dim" in kwargs else None


@form("transpose")
def _transpose(*args: Any, **kwargs: Any) -> Spelled | None:
    axes = [kwargs.pop(key) for key in ("dim0", "axis0", "dim1", "axis1") if key in kwargs]
    if not axes:
        return None
    return call("", *args or [kwargs.pop("input", None) or kwargs.pop("x")], *axes, **kwargs)


@form("median")
def _median(*args: Any, **kwargs: Any) -> Spelled | None:
    """With one of torch's keywords comes torch's default."""
    return call("", *args, **{"mode": "min"} | kwargs) if kwargs.keys() & {"input", "dim"} else None


@form("Tensor.to")
def _to(x: Any, *args: Any, **kwargs: Any) -> Spelled:
    """The device, and whether the call blocks or copies, change no value."""
    if unknown := kwargs.keys() - {"device", "dtype", "other", "blocking", "non_blocking", "copy"}:
        raise NoTwin(f"it has no argument {min(unknown)}")
    for value in (*args, *kwargs.values()):
        name = value.dtype if isinstance(value, TensorSpec) else str(getattr(value, "name", value)).lower()
        if name in dtypes.NAMES:
            return call("cast", x, name)
    return call("cast", x, x.dtype)


# paddle.compat

_HEADS = tensors([1, 2, 3, 4], [1, 2, 5, 4], [1, 2, 5, 4])


@for_each("max", "min")
def _extreme(name: str) -> None:
    @form(f"compat.{name}")
    def overloads(input: Any, *args: Any, **kwargs: Any) -> Spelled | None:
        if not (given := [*args, *kwargs.values()]):
            return call(name, input)
        return call(f"{name}imum", input, *given) if isinstance(given[0], TensorSpec) else None

    def of_lanes(x: Array, axis: int, keepdim: bool = False) -> Any:
        return reduced(getattr(np, name), x, axis, keepdim), None

    direct(f"compat.{name}", of_lanes, name, equivalence=ties.SELECTED, example=f"{ROWS}, 1")


form("compat.median")(lambda input, dim=None, keepdim=False: call("median", input, dim, keepdim, "min"))
form("compat.nanmedian")(lambda input, dim=None, keepdim=False: call("nanmedian", input, dim, keepdim, "min"))
form("compat.equal")(lambda input, other: call("equal_all", input, other))


@form("compat.nn.functional.softmax")
def _softmax(
    input: Any, dim: int | None = None, *more: Any, dtype: Any = None, _stacklevel: int = 3
) -> Spelled:
    return call("softmax", input, dim, next((given for given in more if not isinstance(given, int)), dtype))


def _sorted(x: Any, axis: int, stable: bool, outputs: list[Any]) -> list[Any]:
    return outputs if stable else ties.TOP.canonical(x, axis, True, outputs)


def _sorted_upstream(x: Any, axis: int, stable: bool, outputs: list[Any], seeded: list[Any]) -> Any:
    return seeded if stable or not ties.TOP.upstream else ties.TOP.upstream(x, axis, True, outputs, seeded)


_SORTED = Equivalence(ties.PERMUTATION.reason, _sorted, _sorted_upstream)


@entry("compat.sort _C_ops.argsort", equivalence=_SORTED, example=f"{ROWS}, -1, False, False")
@defined_as(lambda x, axis, descending: ranked(x, axis, descending))
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return torch.sort(x, dim=axis, descending=descending, stable=stable)


@entry("compat.split functional.split", example=f"{ROWS}, 3, 1")
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> Any:
    return torch.split(tensor, split_size_or_sections, dim)


@entry("compat.unique", input=repeating)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return torch.unique(input, sorted, return_inverse, return_counts, dim)


@entry("compat.slogdet _C_ops.slogdet_v2", definition=lambda x: tuple(np.linalg.slogdet(x)), **ON_SQUARE)
def slogdet(x: Tensor) -> Any:
    return torch.linalg.slogdet(x)


@entry("compat.nn.functional.pad", pad=Within(0, 1), example=f'{tensors([1, 2, 4])}, list[1,2,], "reflect"')
def pad(input: Tensor, pad: Any, mode: str = "constant", value: float = 0.0) -> Tensor:
    return F.pad(input, as_ints(pad), mode, value if mode == "constant" else None)


@entry("compat.nn.functional.linear", example=tensors([2, 4], [3, 4], [3]))
@defined_as(lambda input, weight, bias: input @ weight.T + (0 if bias is None else bias))
def linear(input: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    return F.linear(input, weight, bias)


@entry("compat.nn.functional.unfold", example=f"{tensors([1, 2, 3, 4])}, 2")
def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    return F.unfold(input, kernel_size, dilation, padding, stride)


@entry("compat.nn.functional.scaled_dot_product_attention", attn_mask=keys_mask, example=_HEADS)
@defined_as(random=lambda dropout_p: bool(dropout_p))
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    return F.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _window(name: str, **defaults: float) -> None:
    def window(
        window_length: int, periodic: bool = True, *args: Any, dtype: Any = None, **rest: Any
    ) -> Tensor:
        settings = [*args, *(rest.pop(key, defaults[key]) for key in list(defaults)[len(args) :])]
        rest.pop("layout", None)
        return getattr(torch, name)(window_length, periodic, *settings, dtype=result_type(dtype, rest))

    row(name, window, f"torch.{name}(window_length, periodic)", example='8, dtype="float64"')


_window("bartlett_window")
_window("blackman_window")
_window("hann_window")
_window("hamming_window", alpha=0.54, beta=0.46)
_window("kaiser_window", beta=12.0)

"""Dropout. Values are compared outside training, and at the rates 0 and 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints, as_number
from opdiff.ops.families.common.operands import is_plain_float
from opdiff.ops.families.common.positions import Ints
from opdiff.ops.families.common.rows import FLOAT32, defined_as, for_each, functional, tensors
from opdiff.ops.families.nn._layouts import LAYOUTS, in_layout
from opdiff.ops.inputs import Within
from opdiff.ops.late import F, Tensor

_Rate = Within(0.1, 0.9)


def _drops(p: Any, training: bool) -> bool:
    return bool(training and np.any((p > 0) & (p < 1)))


def _inferred(x: Array, p: Any, training: bool, mode: str) -> Array | None:
    scales = {"upscale_in_train": 1, "downscale_in_infer": 1 - np.asarray(p).item()}
    return None if training else x * scales[mode]


def _is_documented(x: Array, p: Any, axis: Any, inplace: bool, mode: str) -> bool:
    is_plain = is_plain_float(x) and isinstance(p, float) and axis is None and not inplace
    return is_plain and mode == "downscale_in_infer"


@functional(p=_Rate, random=_drops, documented=_is_documented, example=f"{FLOAT32}, 0.25, training=False")
@defined_as(_inferred)
def dropout(
    x: Tensor,
    p: Any = 0.5,
    axis: Ints = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Tensor:
    if isinstance(inplace, str):
        raise NoTwin("the fifth argument is mode in some releases and inplace in others; write mode=...")
    p = as_number(p)
    if axis is None or not training:
        out = F.dropout(x, p, training, inplace)
    else:  # one draw serves all elements that share their position on these axes
        out = x * F.dropout(x.new_ones([n if a in as_ints(axis) else 1 for a, n in enumerate(x.shape)]), p)
    return out if mode == "upscale_in_train" else out * (1 - p)


@functional(random=_drops, example='Tensor([2, 3, 4],"float32")')
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return F.dropout1d(input, p, training, inplace)


@for_each(2, 3)
def _of_channels(rank: int) -> None:
    @functional(name := f"dropout{rank}d", p=_Rate, random=_drops, example=tensors([2, 3, *[2] * rank]))
    def drop(x: Tensor, p: Any = 0.5, training: bool = True, data_format: str = LAYOUTS[rank]) -> Tensor:
        return in_layout(data_format, getattr(F, name), x, as_number(p), training)


@for_each("alpha_dropout", "feature_alpha_dropout")
def _self_normalising(name: str) -> None:
    @functional(name, random=_drops)
    def drop(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
        return getattr(F, name)(x, p, training)

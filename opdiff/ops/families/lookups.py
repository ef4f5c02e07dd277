"""Operators of `nn.functional` that turn ids and lengths into rows and masks."""

from __future__ import annotations

from opdiff.ops.facts import Convention
from opdiff.ops.inputs import Index
from opdiff.ops.late import F, Tensor
from opdiff.ops.table import twin

_PADDING_ROW = Convention(
    "Paddle documents zeros for the row at padding_idx, and torch the stored row; neither gives it a gradient.",
    ("masked-output",),
    lambda x, weight, padding_idx: padding_idx is not None and (x == padding_idx % len(weight))[..., None],
)


@twin(
    "paddle.nn.functional.embedding",
    x=Index(
        lambda weight: len(weight), lambda weight, padding_idx: padding_idx and padding_idx % len(weight)
    ),
    conventions=(_PADDING_ROW,),
    example='Tensor([2, 3],"int64"), Tensor([5, 4],"float32")',
)
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    return F.embedding(x, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)

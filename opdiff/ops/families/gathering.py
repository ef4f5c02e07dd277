"""Reading elements by index."""

from __future__ import annotations

from opdiff.ops.inputs import Index
from opdiff.ops.late import Tensor, torch
from opdiff.ops.table import twin


@twin(
    "paddle.gather",
    index=Index(lambda x, axis: x.shape[axis or 0]),
    example='Tensor([3, 4],"float32"), Tensor([5],"int64"), 1',
)
def gather(x: Tensor, index: Tensor, axis: int | None = None) -> Tensor:
    return torch.index_select(x, int(axis or 0), index.reshape(-1))

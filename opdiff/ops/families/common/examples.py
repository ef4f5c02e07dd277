"""Arguments for examples, as a line spells them."""

from __future__ import annotations


def tensors(*shapes: list[int], dtype: str = "float32") -> str:
    return ", ".join(f'Tensor({shape},"{dtype}")' for shape in shapes)


# For operators to which the shape means nothing
FLOAT32 = tensors([2, 4])
FLOAT64 = tensors([2, 4], dtype="float64")
COMPLEX64 = tensors([2, 4], dtype="complex64")
INT32 = tensors([2, 4], dtype="int32")
BOOL = tensors([2, 4], dtype="bool")
INTEGER_PAIR = f"{INT32}, {INT32}"

"""Read the files that only a framework can read. These functions run in its worker."""

from __future__ import annotations

from typing import Any


def torch_file(path: str) -> Any:
    import torch

    def tensors(value: Any) -> Any:
        """Text and dtypes beside them are left out."""
        if isinstance(value, dict):
            return {key: tensors(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [tensors(item) for item in value]
        return None if isinstance(value, str | bytes | torch.dtype | torch.device) else value

    return tensors(torch.load(path, map_location="cpu", weights_only=True))


def paddle_binary_file(path: str) -> Any:
    """Only for a file that is known not to be a pickle."""
    import numpy as np
    import paddle

    return np.array(paddle.load(path))

"""For the few operators that torch has only on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opdiff.ops.late import Tensor, torch


def on_cpu(operator: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Call it on copies in the CPU's memory, and bring the results to the device of `x`."""
    if x.device.type == "cpu":
        return operator(x, *args, **kwargs)
    move = torch.utils._pytree.tree_map_only
    args, kwargs = move(torch.Tensor, lambda tensor: tensor.cpu(), ((x, *args), kwargs))
    return move(torch.Tensor, lambda tensor: tensor.to(x.device), operator(*args, **kwargs))

"""Libraries that the table names freely, but that are only imported by whoever runs an entry."""

import importlib
from typing import Annotated, Any, TypeAlias


class _Late:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that inspect us must not trigger the import
            raise AttributeError(name)
        return getattr(importlib.import_module(self._module), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Late, (self._module,)


torch: Any = _Late("torch")
F: Any = _Late("torch.nn.functional")
mp: Any = _Late("mpmath")

# A parameter's annotation says which arguments its entry was written for.
Tensor: TypeAlias = Annotated[Any, "a tensor"]
Ints: TypeAlias = Annotated[Any, "an int, a tensor, or a sequence of either"]

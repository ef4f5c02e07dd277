"""Whether a twin answers a call with torch's own operator or with a composition. It is observed, not listed."""

from __future__ import annotations

import contextlib
import pickle
from dataclasses import dataclass
from typing import Any

from opdiff.cases.arguments import walk
from opdiff.ops.late import torch
from opdiff.ops.table import find

# They only move elements, or ask for the backward of what came before.
_UNCOUNTED = {"clone", "contiguous", "flatten", "reshape", "grad"}


@dataclass(frozen=True)
class Steps:
    """Stands in for a twin in a torch worker, and returns how many of its torch calls compute.

    Views and copies don't, and nor does work on indices and masks beside floating inputs.
    """

    api: str
    shipped: bytes | None = None
    """A user's twin."""

    def __call__(self, *args: Any, **kwargs: Any) -> int:
        op, steps = find(self.api), []
        twin = pickle.loads(self.shipped) if self.shipped else op and op.twin
        assert twin
        has_floats = any(map(_is_inexact, _tensors((args, list(kwargs.values())))))

        class Counting(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                steps.append(func)  # a call that raises counts
                result = func(*args, **(kwargs or {}))
                made = [
                    x for x in _tensors(result) if _is_new(x, args) and (_is_inexact(x) or not has_floats)
                ]
                if not made or getattr(func, "__name__", "") in _UNCOUNTED:
                    steps.pop()
                return result

        with contextlib.suppress(Exception), Counting():
            twin(*args, **kwargs)
        return len(steps)


def _tensors(value: Any) -> list[Any]:
    leaves: list[Any] = []
    walk(value, lambda leaf, _: leaves.append(leaf))
    return [leaf for leaf in leaves if torch.is_tensor(leaf)]


def _is_inexact(x: Any) -> bool:
    return x.is_floating_point() or x.is_complex()


def _is_new(x: Any, args: Any) -> bool:
    return not any(torch._C._is_alias_of(x, given) for given in _tensors(args))

"""Pack a user's function for a worker, which can't import the user's notebook or script."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from opdiff.errors import SideError
from opdiff.sides.calls import Build


def import_path() -> tuple[str, ...]:
    """A worker searches these after its own, so that its framework and its numpy stay those of the side."""
    return tuple(os.path.abspath(entry) for entry in sys.path)


def ship(function: Callable[..., Any], build: Build) -> bytes:
    ours = "{}.{}".format(*sys.version_info)
    if not build.python.startswith(f"{ours}."):
        raise SideError(
            f"{build.name} runs Python {build.python}, and a function can only be sent to "
            f"the Python {ours} that it was defined in; make that environment with Python {ours}"
        )
    return packed(function, build.name)


def packed(function: Callable[..., Any], destination: str) -> bytes:
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    by_value = module is not None and _is_users(module)
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(function)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise SideError(f"{function!r} can't be sent to {destination}: {error}") from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)


def _is_users(module: Any) -> bool:
    package = module.__name__.partition(".")[0]
    if package in ("opdiff", "paddle", "torch", *sys.stdlib_module_names):
        return False
    return "-packages" not in (getattr(module, "__file__", None) or "")

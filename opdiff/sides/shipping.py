"""Pack a user's function, or a patch of them, for a worker, which can't import the user's notebook or script."""

from __future__ import annotations

import dis
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import cloudpickle

from opdiff.errors import SideError
from opdiff.sides.calls import Build
from opdiff.sides.side import Patch

PREFIX = "patched "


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
    own = sys.modules.get(getattr(function, "__module__", None) or "")
    modules = {module for module in (own, *_test_modules()) if module is not None and _is_users(module)}
    with ExitStack() as undo:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        # cloudpickle overlooks the globals that a class's body reads.
        internals = vars(cloudpickle.cloudpickle)
        undo.callback(internals.update, internals.copy())
        internals["GLOBAL_OPS"] += (dis.opmap["LOAD_NAME"],)
        internals["_extract_code_globals_cache"] = {}
        try:
            return cloudpickle.dumps(function)
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise SideError(f"{function!r} can't be sent to {destination}: {error}") from None


def _test_modules() -> list[Any]:
    """Those that pytest has loaded, perhaps from outside `sys.path`."""
    hook = getattr(sys.modules.get("_pytest.assertion.rewrite"), "AssertionRewritingHook", None)
    modules = [(name, m) for name, m in list(sys.modules.items()) if type(m) is ModuleType] if hook else []
    return [m for name, m in modules if type(vars(m).get("__loader__")) is hook and m.__name__ == name]


def _is_users(module: Any) -> bool:
    is_ours = module.__name__.partition(".")[0] in ("opdiff", "paddle", "torch", *sys.stdlib_module_names)
    return not is_ours and "-packages" not in (getattr(module, "__file__", None) or "")


class Patched(str):
    """A side's name that carries a patch, so it can go wherever a name does: into a sweep's workers too."""

    built: str
    """The side under the patch."""
    patch: Patch

    @classmethod
    def of(cls, side: str, patch: Patch) -> Patched:
        name = cls(PREFIX + side)
        name.built, name.patch = side, patch
        return name

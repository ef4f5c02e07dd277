"""Find out why a PaddlePaddle and a PyTorch operator differ, and which one is right.

Names are imported on first use, because workers load this package with numpy alone.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from opdiff.version import __version__ as __version__

if TYPE_CHECKING:
    from opdiff.api.catalogue import catalogue as catalogue
    from opdiff.api.check import check as check
    from opdiff.api.compare import compare as compare
    from opdiff.api.load import load as load
    from opdiff.api.magic import load_ipython_extension as load_ipython_extension
    from opdiff.api.narrate import claim as claim
    from opdiff.api.narrate import curves as curves
    from opdiff.api.narrate import overview as overview
    from opdiff.api.publish import publish as publish
    from opdiff.api.result import Result as Result
    from opdiff.api.search import accuracy_map as accuracy_map
    from opdiff.api.search import history as history
    from opdiff.api.search import probe as probe
    from opdiff.api.sweep import sweep as sweep
    from opdiff.cases.case import Case as Case
    from opdiff.errors import NoTwin as NoTwin
    from opdiff.errors import OpdiffError as OpdiffError
    from opdiff.ops.inputs import Between as Between
    from opdiff.ops.inputs import Index as Index
    from opdiff.ops.inputs import Within as Within
    from opdiff.ops.table import twin as twin

_HOMES = {
    "Between": "ops.inputs",
    "Case": "cases.case",
    "Index": "ops.inputs",
    "NoTwin": "errors",
    "OpdiffError": "errors",
    "Result": "api.result",
    "Within": "ops.inputs",
    "accuracy_map": "api.search",
    "catalogue": "api.catalogue",
    "check": "api.check",
    "claim": "api.narrate",
    "compare": "api.compare",
    "curves": "api.narrate",
    "history": "api.search",
    "load": "api.load",
    "load_ipython_extension": "api.magic",
    "overview": "api.narrate",
    "probe": "api.search",
    "publish": "api.publish",
    "sweep": "api.sweep",
    "twin": "ops.table",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opdiff' has no attribute {name!r}")
    return getattr(importlib.import_module(f"opdiff.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Put a patch's functions in the place of the framework's own, for the life of this process."""

import functools
import pickle
import sys
from dataclasses import replace
from typing import Any

from opdiff.errors import SideError
from opdiff.sides.side import Patch
from opdiff.sides.worker.adapter import Adapter, Function


def install(adapter: Adapter, patch: Patch) -> None:
    functions = _load(patch, adapter.side.framework)
    places = {api: _places(adapter, api) for api in functions}
    for api, function in functions.items():
        if not callable(function):
            raise SideError(f"the patch for {api} is a {type(function).__name__}, not a function")
        running: list[bool] = []
        for owner, name in places[api]:
            setattr(owner, name, _replacement(function, getattr(owner, name), running))
    described = {"apis": list(functions), "digest": patch.digest, "source": patch.source}
    adapter.build = replace(adapter.build, patch=described)


def _load(patch: Patch, framework: str) -> dict[str, Any]:
    if patch.functions and patch.python != sys.version_info[:2]:
        ours, theirs = (".".join(map(str, version)) for version in (sys.version_info[:2], patch.python))
        advice = "give the patch as a file"
        raise SideError(f"it runs Python {ours}, and the patch was made in {theirs}; {advice}")
    scope: dict[str, Any] = {"__name__": "patch"}
    try:
        if patch.functions:
            return {api: pickle.loads(packed) for api, packed in patch.functions.items()}
        exec(compile(patch.source, "the patch", "exec"), scope)  # the user's own file, named to be run
    except (Exception, SystemExit) as error:
        raise SideError(f"the patch did not load: {type(error).__name__}: {error}") from None
    dicts = [value for value in scope.values() if isinstance(value, dict) and value]
    tables = [x for x in dicts if all(str(key).startswith(f"{framework}.") for key in x)]
    if not tables:
        example = f'PATCH = {{"{framework}.logit": my_logit}}'
        raise SideError(f"the patch names no API; end its file with {example}")
    return {api: function for table in tables for api, function in table.items()}


def _places(adapter: Adapter, api: str) -> list[tuple[Any, str]]:
    """Every name for the function in the framework, which imports it in many modules, and its method form."""
    framework, (home, _, name) = adapter.side.framework, api.rpartition(".")
    if not (api.startswith(f"{framework}.") and callable(adapter.resolve(api))):
        raise SideError(f"{framework} {adapter.build.version} has no function {api} to patch")
    homes = (framework, f"{framework}.Tensor") if home in (framework, f"{framework}.Tensor") else (home,)
    places = {(adapter.resolve(home), name) for home in homes if callable(adapter.resolve(f"{home}.{name}"))}
    originals = {id(getattr(*place)) for place in places}
    modules = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] == framework]
    for owner in (adapter.framework.Tensor, *filter(None, modules)):
        places |= {(owner, name) for name, value in vars(owner).items() if id(value) in originals}
    return list(places)


def _replacement(function: Any, original: Function, running: list[bool]) -> Function:
    """Within the patch, the API is still the framework's own. A PyLayer or an autograd Function is applied."""
    function = function.apply if isinstance(function, type) and hasattr(function, "apply") else function

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        if running:
            return original(*args, **kwargs)
        running.append(True)
        try:
            return function(*args, **kwargs)
        finally:
            running.clear()

    return replacement

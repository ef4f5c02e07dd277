"""Try a fix without building it."""

import contextlib
import os
import sys
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from opdiff.errors import OpdiffError, SideError
from opdiff.fix.reproduce.pairs import defined, name_of
from opdiff.sides.named import resolve
from opdiff.sides.shipping import Patch, Patched, packed

Functions = Mapping[str, Callable[..., Any]]


def patched(side: str, functions: Functions | str | os.PathLike[str]) -> str:
    """A side on which Python functions replace some APIs: `patched("paddle", {"paddle.hypot": my_hypot})`.

    Each function, or `PyLayer`, gets the API's arguments, and also replaces its method form. Inside it, the API
    is still the built one. In place of the dict, you can name a Python file that defines one.
    """
    if not isinstance(side, str) or isinstance(side, Patched):
        raise SideError(f"patched takes the name of a built side, such as 'paddle@3.0.0', not {side!r}")
    framework = resolve(side).framework
    is_file = isinstance(functions, str | os.PathLike)
    return Patched.of(side, _from_file(functions) if is_file else _from_functions(functions, framework))  # type: ignore[arg-type]


def _from_file(path: str | os.PathLike[str]) -> Patch:
    """Only the side runs it, so it may import the framework, under any version of Python."""
    try:
        with tokenize.open(Path(path).expanduser()) as file:
            return Patch(file.read())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise SideError(f"can't read the patch {path}: {getattr(error, 'strerror', None) or error}") from None


def _from_functions(functions: Functions, framework: str) -> Patch:
    if not (isinstance(functions, Mapping) and functions):
        raise SideError(f'give the functions by API, as in {{"{framework}.logit": my_logit}}')
    for api, function in functions.items():
        if not (isinstance(api, str) and api.startswith(f"{framework}.")):
            raise SideError(f"{api!r} is not the name of one of {framework}'s APIs")
        if not callable(function):
            raise SideError(f"the patch for {api} is a {type(function).__name__}, not a function")
    lines, seen = [], {"np", framework}
    for function in functions.values():
        with contextlib.suppress(OpdiffError):  # the patch runs even if it can't be shown
            lines += list(defined(name_of(function), function, seen))
    pickles = {api: packed(function, "the patched side") for api, function in functions.items()}
    return Patch("\n".join(lines).strip("\n"), pickles, sys.version_info[:2])

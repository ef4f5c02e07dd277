"""Read a side: `FRAMEWORK[@BUILD][:DEVICE]`, or a name from `configs/sides.yaml`."""

import difflib
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.configs import SIDES_FILES, as_mapping, check_names, project_root, read_config
from opdiff.errors import OpdiffError, SideError
from opdiff.sides.devices import allows_tf32
from opdiff.sides.environments import Environment
from opdiff.sides.shipping import PREFIX, Patched
from opdiff.sides.side import MODES, NUMERIC, Side

_SPELLING = re.compile(r"(paddle|torch)(?:@(.+?))?(?::([a-z][a-z_]*(?::\d+)?))?")
_KEYS = ("side", "mode", "flags", "env", "tf32")


def resolve(side: str | Side) -> Side:
    if isinstance(side, Side):
        return side
    if not isinstance(side, str):
        raise SideError(f"a side is text such as 'paddle@3.0.0' or 'torch:cuda', not {side!r}")
    if isinstance(side, Patched):
        return replace(resolve(side.built), name=str(side), patch=side.patch)
    if side.startswith(PREFIX):
        raise SideError(f"{side!r} is only a name, without its patch; give the patch again")
    if spelling := _SPELLING.fullmatch(side):
        return _parsed(spelling, Path.cwd())
    path, entries = named_sides()
    if side in entries:
        try:
            return _named(side, entries[side], path)
        except OpdiffError as error:
            raise SideError(f"{os.path.relpath(path)}: {error}") from None
    if side in NUMERIC:
        return Side(side, framework=side)
    close = difflib.get_close_matches(side.lower(), [*MODES, *NUMERIC, *entries], 1)
    names = f", or one of these names: {', '.join(entries)}" if entries else ""
    raise SideError(
        f"{side!r} is not a side{f' (did you mean {close[0]}?)' if close else ''}; "
        f"write paddle or torch, then @BUILD and :DEVICE if needed{names}"
    )


def named_sides() -> tuple[Path, dict[str, Any]]:
    """The project's file of sides, and its entries as written."""
    paths = [project_root() / "configs" / name for name in SIDES_FILES]
    path = next(filter(Path.exists, paths), paths[0])
    entries = read_config(path) if path.exists() else {}
    for name in entries:
        if _SPELLING.fullmatch(name):
            raise SideError(f"{path}: {name} already means a side; name yours otherwise, such as my-{name}")
    return path, entries


def _named(name: str, entry: Any, path: Path) -> Side:
    entry = {"side": entry} if isinstance(entry, str) else as_mapping(entry, name)
    check_names(entry, _KEYS, name)
    if not (spelling := _SPELLING.fullmatch(str(entry.get("side")))):
        raise SideError(f"{name} needs `side: FRAMEWORK[@BUILD][:DEVICE]`, such as `side: paddle@3.0.0`")
    side = _parsed(spelling, path.parents[1])
    check_names([mode := entry.get("mode", "eager")], MODES[side.framework], name, f"{side.framework} mode")
    flags, env = (_settings(entry.get(key), f"{name}: {key}") for key in ("flags", "env"))
    allowing = [key for key, value in (*flags, *env) if allows_tf32(key, value)]
    if not isinstance(tf32 := entry.get("tf32", bool(allowing)), bool):
        raise SideError(f"{name}: tf32 must be true or false, not {tf32!r}")
    if allowing and not tf32:
        raise SideError(f"{name}: tf32 is false, but {allowing[0]} turns it on; remove one of them")
    texts = tuple((key, str(int(value) if isinstance(value, bool) else value)) for key, value in env)
    return replace(side, name=name, mode=mode, flags=flags, env=texts, tf32=tf32)


def _settings(given: Any, place: str) -> tuple[tuple[str, Any], ...]:
    settings = as_mapping(given, place)
    for key, value in settings.items():
        if not re.fullmatch(r"[A-Za-z][\w.]*", key):
            raise SideError(f"{place}: {key!r} is not a name; write `NAME: value`")
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise SideError(f"{place}: {key} must be text, a number, true or false, not {value!r}")
    return tuple(settings.items())


def _parsed(spelling: re.Match[str], folder: Path) -> Side:
    framework, build, device = spelling.groups()
    return Side(without_home(spelling[0]), framework, _interpreter(framework, build, folder), device or "cpu")


def without_home(side: str) -> str:
    """The same side, without the user's home folder."""
    return side.replace(f"@{os.path.expanduser('~')}/", "@~/")


def _interpreter(framework: str, build: str | None, folder: Path) -> str:
    if build is None:
        return sys.executable
    if os.sep not in build and not build.startswith("."):
        if not (environment := Environment(name := f"{framework}@{build}")).is_ready:
            package = "" if build[0].isdigit() else " --package NAME_OR_WHEEL"
            raise SideError(f"{name} is not installed; run: opdiff env add {name}{package}")
        return str(environment.python)
    # Not resolved, since a venv's python is a link out of it. A notebook's folder isn't the project's.
    paths = [start / os.path.expanduser(build) for start in (folder, project_root(folder))]
    for path in paths:
        python = path / "bin/python" if os.path.isdir(path) else path
        if os.path.isfile(python) and os.access(python, os.X_OK):
            return str(python)
    raise SideError(f"there is no Python interpreter at {paths[0]}")

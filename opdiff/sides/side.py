"""Read `FRAMEWORK[@BUILD][:DEVICE]`, or a name from `configs/sides.yaml`."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opdiff.errors import SideError

_SPELLING = re.compile(r"(paddle|torch)(?:@(.+?))?(?::([a-z_]+(?::\d+)?))?")


@dataclass(frozen=True)
class Side:
    name: str
    framework: str
    python: str = sys.executable
    device: str = "cpu"
    mode: str = "eager"
    """`eager`, `to_static`, `compile`, or `autocast:DTYPE`."""
    flags: tuple[tuple[str, Any], ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    tf32: bool = False

    def on_cpu(self) -> Side:
        return replace(self, device="cpu")


def environments_home() -> Path:
    """Where `opdiff env add` keeps its environments."""
    if home := os.environ.get("OPDIFF_HOME"):
        return Path(home).absolute() / "envs"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "opdiff/envs"


def parse_side(text: str) -> Side:
    if not (match := _SPELLING.fullmatch(text)):
        raise SideError(f"{text!r} is not a side; write paddle or torch, then @BUILD and :DEVICE if needed")
    framework, build, device = match.groups()
    return Side(text, framework, _interpreter(framework, build), device or "cpu")


def _interpreter(framework: str, build: str | None) -> str:
    if build is None:
        return sys.executable
    if os.sep not in build:
        python = environments_home() / f"{framework}@{build}" / "bin/python"
        if not python.exists():
            raise SideError(f"{framework}@{build} is not installed; run: opdiff env add {framework}@{build}")
        return str(python)
    python = Path(build).expanduser().absolute()  # not resolved: a venv's python is a link out of it
    python = python / "bin/python" if python.is_dir() else python
    if not os.access(python, os.X_OK):
        raise SideError(f"there is no Python interpreter at {python}")
    return str(python)

"""Virtual environments that each hold one build of a framework."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from opdiff.durable import write_whole
from opdiff.errors import SideError
from opdiff.sides.side import PACKAGES

_NAME = re.compile(r"(paddle|torch)@(\w[\w.+-]{0,99})", re.ASCII)
_DISTRIBUTION = re.compile(r"(paddlepaddle(?:_\w+)?|torch)-(\d[^-]*)\.dist-info")
# A venv can't be moved, so it is built in place, and this file marks it until it is whole.
_UNFINISHED = ".unfinished"
_RECORD = "opdiff.json"


def environments_home() -> Path:
    if home := os.environ.get("OPDIFF_HOME"):
        return Path(home).expanduser().absolute() / "envs"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "opdiff/envs"


def environments() -> list[Environment]:
    """By framework, then oldest release first."""
    names = [path.name for path in environments_home().glob("*@*") if _NAME.fullmatch(path.name)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))
    return [Environment(name) for name in names]


def _public(options: Sequence[str]) -> list[str]:
    """Without the password that an index's address may hold."""
    return [re.sub(r"://[^/]*@", "://", option).rstrip("/") for option in options]


@dataclass(frozen=True)
class Environment:
    name: str
    """`paddle@3.0.0`"""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            advice = "write paddle@VERSION or torch@VERSION, or a word of your own after the @, and no device"
            raise SideError(f"{self.name!r} can't name an environment; {advice}")

    @property
    def folder(self) -> Path:
        return environments_home() / self.name

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def is_ready(self) -> bool:
        return self.python.exists() and not (self.folder / _UNFINISHED).exists() and bool(self.holds)

    @property
    def holds(self) -> str:
        """The framework's package and version, read without starting Python."""
        folders = self.folder.glob(f"lib/python*/site-packages/{self.name.partition('@')[0]}*.dist-info")
        found = (_DISTRIBUTION.fullmatch(folder.name) for folder in folders)
        return ", ".join(f"{match[1].replace('_', '-')} {match[2]}" for match in found if match)

    def add(self, packages: Sequence[str] = (), python: str = "", options: Sequence[str] = ()) -> bool:
        """Whether it had to be made. `options` go to pip."""
        if not self.is_ready:
            framework, _, build = self.name.partition("@")
            if not (packages or build[0].isdigit()):
                raise SideError(f"{build} is not a version, so say what to install: --package NAME_OR_WHEEL")
            packages = packages or [f"{PACKAGES[framework]}=={build}"]
            with self._locked() as lock:
                if not self.is_ready:  # whoever held the lock may have made it
                    self._make(packages, python or sys.executable, options, lock)
                    return True
        if packages or options:
            self._require_made_from(packages, options)
        return False

    def remove(self) -> None:
        if not os.path.lexists(self.folder):
            names = ", ".join(environment.name for environment in environments()) or "none"
            raise SideError(f"there is no environment {self.name}; these exist: {names}")
        with self._locked():
            self._delete()

    def _require_made_from(self, packages: Sequence[str], options: Sequence[str]) -> None:
        record = {"packages": [self.holds.replace(" ", "==")], "options": []}
        with suppress(OSError, ValueError, TypeError):
            record |= json.loads((self.folder / _RECORD).read_bytes())
        made = [*record["packages"], *record["options"]]
        asked = [*(packages or record["packages"]), *_public(options)]
        made_at = self.folder.stat().st_mtime
        if sorted(made) != sorted(asked):
            reason = f"it was made from {' '.join(made)}, not {' '.join(asked)}"
        elif rebuilt := [x for x in packages if os.path.isfile(x) and os.path.getmtime(x) > made_at]:
            reason = f"{rebuilt[0]} has changed since it was made"
        else:
            return
        raise SideError(
            f"the environment {self.name} differs: {reason}. To replace it, run `opdiff env remove {self.name}` "
            "and then this command again; or choose another name"
        )

    def _make(self, packages: Sequence[str], python: str, options: Sequence[str], lock: int) -> None:
        self._delete()
        self.folder.mkdir()
        (self.folder / _UNFINISHED).touch()
        try:
            self._run([python, "-m", "venv", str(self.folder)], lock, f"{python} could not make a venv")
            if (settings := Path(sys.prefix, "pip.conf")).is_file():  # pip finds the user's others itself
                shutil.copy(settings, self.folder)
            pip = [str(self.python), "-I", "-m", "pip", "install", "--no-user", "--disable-pip-version-check"]
            # Paddle imports setuptools, and torch numpy, without asking for them.
            install = [*pip, *options, "--", *packages, "numpy", "setuptools"]
            self._run(install, lock, f"pip could not install {' '.join(packages)}; its reason is above")
            if not self.holds:
                framework = self.name.partition("@")[0]
                raise SideError(f"{self.name} was not made: {' '.join(packages)} holds no {framework}")
            record = {"format": 1, "packages": list(packages), "options": _public(options)}
            write_whole(self.folder / _RECORD, json.dumps(record))
            (self.folder / _UNFINISHED).unlink()
        except BaseException:
            self._delete()
            raise

    def _run(self, command: list[str], lock: int, otherwise: str) -> None:
        try:  # the child holds the lock too, in case it outlives us
            subprocess.run(command, stdout=2, pass_fds=[lock], check=True)
        except (OSError, subprocess.CalledProcessError):
            raise SideError(f"{self.name} was not made: {otherwise}") from None

    def _delete(self) -> None:
        if self.folder.is_symlink():
            self.folder.unlink()
        elif self.folder.exists():
            self.python.unlink(missing_ok=True)  # first, so that half an environment never looks ready
            shutil.rmtree(self.folder)

    @contextmanager
    def _locked(self) -> Iterator[int]:
        environments_home().mkdir(parents=True, exist_ok=True)
        with open(environments_home() / f".{self.name}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another opdiff that is working on {self.name}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock.fileno()

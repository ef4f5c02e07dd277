"""Start a side's forkserver: the process that imports the framework once, and from then on only forks.

Importing takes seconds, so the children of a process that is `sharing` import each side once
between them. Each still gets a forkserver and workers of its own, forked from that first import.
"""

import contextlib
import ctypes.util
import hashlib
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO

import cloudpickle
import lazy_loader

from opdiff.errors import SideError
from opdiff.sides import devices, messages
from opdiff.sides.environments import environments_home
from opdiff.sides.side import Side

Forkserver = subprocess.Popen[bytes]

_BOOT = Path(__file__).parent / "worker/boot.py"
_SHARED = "OPDIFF_SHARED_SIDES"
_LIFELINE = "lifeline"
# These differ between kernels, shells and tests, and mean nothing to a framework.
_IGNORED_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "JPY_", "PYTEST_")
_LAST_CHANGED = """
import sys; del sys.path[0]
import importlib.util, pathlib, time
files = pathlib.Path(importlib.util.find_spec(sys.argv[1]).origin).parent.rglob("*")
print(time.strftime("%F %T", time.gmtime(max(x.lstat().st_mtime for x in files if x.suffix in (".py", ".so")))))
"""


def start(side: Side, phase: IO[bytes], log: IO[bytes]) -> tuple[socket.socket, Forkserver | None]:
    """A socket to a new forkserver, which ends when the socket closes; and its process, if it is our child."""
    env, forkserver = _environment(side), None
    control = _join(side, env, log) if side.device == "cpu" else None
    if control is None:
        control, theirs = socket.socketpair()
        with theirs:
            forkserver = _spawn(side, env, log, theirs.fileno())
    with contextlib.suppress(OSError):  # if it has died already, the first request for a worker says why
        socket.send_fds(control, [b"k"], [phase.fileno(), log.fileno()])
        messages.send(control, os.getcwd())
    return control, forkserver


def last_changed(side: Side) -> str:
    """When the framework's code was last written, in UTC. A rebuild may keep its version and its commit."""
    command = [side.python, "-c", _LAST_CHANGED, side.framework]
    return subprocess.run(command, env=_environment(side), capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def sharing() -> Iterator[dict[str, str]]:
    """The environment variables that make children share their imports until this block ends."""
    if os.path.isdir(inherited := os.environ.get(_SHARED, "")):
        yield {_SHARED: inherited}
        return
    with socket_folder() as folder:
        os.mkfifo(folder / _LIFELINE)
        with open(folder / _LIFELINE, "r+b", buffering=0):  # however we end, its readers then see it close
            yield {_SHARED: str(folder)}


@contextlib.contextmanager
def socket_folder() -> Iterator[Path]:
    """Only this user can enter it. A socket's path holds about 100 bytes, which a long TMPDIR uses up."""
    parent = None if len(tempfile.gettempdir()) < 60 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="opdiff-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _join(side: Side, env: dict[str, str], log: IO[bytes]) -> socket.socket | None:
    """Connect to the shared import of this side. Whoever binds its address first starts it."""
    if not (folder := env.get(_SHARED)):
        return None
    settings = sorted(item for item in env.items() if not item[0].startswith(_IGNORED_VARIABLES))
    digest = hashlib.sha256(repr((side, side.patch, settings)).encode()).hexdigest()
    address = os.path.join(folder, digest[:16])
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(128)
        with open(os.open(Path(folder, _LIFELINE), os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as lifeline:
            if lifeline.read(1) is None:  # nothing to read, and not at its end: the owner lives
                shared = _spawn(side, env, log, listener.fileno(), lifeline.fileno())
                shared.returncode = 0  # it is meant to outlive us, which Popen would warn about
    control = socket.socket(socket.AF_UNIX)
    try:
        control.connect(address)
    except OSError:
        control.close()
        return None
    return control


def _spawn(side: Side, env: dict[str, str], log: IO[bytes], *descriptors: int) -> Forkserver:
    arguments = [_BOOT, os.pathsep.join([*cloudpickle.__path__, *lazy_loader.__path__]), *descriptors]
    try:
        with tempfile.TemporaryFile() as file:
            os.pwrite(file.fileno(), pickle.dumps(side, 5), 0)
            return subprocess.Popen(
                [side.python, *map(str, arguments)],
                env=env,
                stdin=file,
                stdout=log,  # kernels print to it, so the protocol stays off it
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C reaches only the caller, who decides what stops
            )
    except OSError as error:
        raise SideError(f"{side.name} did not start: {side.python}: {error.strerror}") from None


def _environment(side: Side) -> dict[str, str]:
    env = dict(os.environ)
    if Path(side.python).is_relative_to(environments_home()) and "PYTHONPATH" in env:
        # A source build on the path would stand in for the release that was asked for.
        entries = env["PYTHONPATH"].split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(x for x in entries if not Path(x, side.framework).is_dir())
    # One thread: a forked torch deadlocks with more, and results then don't depend on the core count.
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")
    env |= dict.fromkeys(threads, "1")
    if side.device == "cpu" and _has_malloc_check():
        # A kernel that corrupts the heap then dies itself, not some innocent call later.
        env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} libc_malloc_debug.so.0".strip()
        env["MALLOC_CHECK_"] = "3"
    for name in devices.TF32_OVERRIDES + devices.SILENCERS:
        env.pop(name, None)
    env |= devices.HIDDEN if side.device == "cpu" else devices.tf32_variables(side.tf32)
    flags = {name: str(value) for name, value in side.flags if name.startswith("FLAGS_")}
    return env | flags | dict(side.env)


@cache
def _has_malloc_check() -> bool:
    return sys.platform == "linux" and ctypes.util.find_library("c_malloc_debug") is not None

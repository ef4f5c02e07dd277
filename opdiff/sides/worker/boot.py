"""Start a forkserver under any interpreter: `python boot.py PACKAGE_FOLDERS SOCKET_FD [LIFELINE_FD] < PICKLED_SIDE`.

opdiff and the pure-Python packages that it needs are loaded by path. Adding their parent folder
to `sys.path` would also expose the caller's Paddle, in place of the build under test.
"""

import importlib.util
import os
import sys
from pathlib import Path


def load(folder: Path) -> None:
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[folder.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"a side needs Python 3.10 or later, and this is {sys.version.split()[0]}")
    if not importlib.util.find_spec("numpy"):
        sys.exit(f"a side needs numpy and its framework, and {sys.executable} has no numpy")
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != here]
    for folder in sys.argv[1].split(os.pathsep):
        load(Path(folder))
    load(here.parents[1])

    from opdiff.sides.worker.forkserver import main

    main(*map(int, sys.argv[2:]))

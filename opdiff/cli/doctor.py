"""`opdiff doctor`"""

import argparse
import contextlib
import platform
from collections.abc import Iterator

from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError, SideError
from opdiff.sides import pool
from opdiff.sides.environments import environments, environments_home
from opdiff.sides.named import named_sides, resolve
from opdiff.sides.side import PACKAGES
from opdiff.version import __version__

_AT_ONCE = 4
_LINE = 'paddle.multiply(Tensor([4],"float32"), Tensor([4],"float32"), )'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sides", nargs="*", metavar="SIDE", help="default: all installed and named sides")


def run(args: argparse.Namespace) -> int:
    system = f"{platform.system()} {platform.machine()}"
    print(f"opdiff {__version__}, Python {platform.python_version()}, {system}")
    print(f"environments in {environments_home()}")
    names, problems = args.sides or [*PACKAGES, *(environment.name for environment in environments())], 0
    try:
        names += [] if args.sides else list(named_sides()[1])
    except OpdiffError as error:
        print(f"\nproblem: {error}")
        problems += 1
    for start in range(0, len(names), _AT_ONCE):
        batch = names[start : start + _AT_ONCE]
        for name in batch:
            with contextlib.suppress(OpdiffError):  # reported below, in its place
                pool.launch(resolve(name))
        for name in batch:
            try:
                lines = list(_described(name))
            except OpdiffError as error:
                lines, problems = [("problem", str(error))], problems + 1
            print(f"\n{name}", *(f"  {label:<8} {text}" for label, text in lines), sep="\n", flush=True)
    print(f"\nProblems: {problems}" if problems else "\nEvery side works.")
    return 2 if problems else 0


def _described(name: str) -> Iterator[tuple[str, str]]:
    side = resolve(name)
    [build] = pool.builds(side)
    checked = examine(_LINE, Settings(side, side))
    if checked.verdict != "match" or not all(checked.runs[0].array(f"grad:{x}") is not None for x in "xy"):
        raise SideError(f"{name} fails a check against itself, of {_LINE}: {checked.summary}")
    yield "version", f"{build.framework} {build.version}, commit {build.commit[:10] or 'unknown'}"
    yield "python", f"{build.python}, {side.python}"
    tf32 = "" if build.device == "cpu" else f", TF32 {'on' if build.tf32 else 'off'}"
    yield "runs on", f"{build.device} ({build.hardware}), {build.mode}{tf32}"
    hidden = "; a CPU side is shown no GPU" if build.devices == ("cpu",) else ""
    yield "devices", ", ".join(build.devices) + hidden
    yield "flags", " ".join(f"{key}={value}" for key, value in build.flags.items()) or "default"
    yield "check", f"{', '.join(checked.checked)} of a product, against itself"
    if build.env:
        yield "env", " ".join(f"{key}={value}" for key, value in build.env.items())

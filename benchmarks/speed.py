"""Measure each speed target as a ratio within one run: `python benchmarks/speed.py CALLS.txt [--rows ...]`.

Run it on an idle machine. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import opdiff
from opdiff.cases.files import calls_of
from opdiff.ops.table import entries

BARE_LOOP = Path(__file__).with_name("bare_loop.py")
SMALL = 'paddle.tanh(Tensor([8, {n}],"float32"), )'
DIFFERING = 'paddle.reciprocal(Tensor([{n}],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'
LARGE = 10**8
COMPARE_ONLY = "--no-diagnosis", "--no-report"
_ALONE = """
import numpy, {0}
x = numpy.random.default_rng(0).random({2}, numpy.float32)
x = {1}
y = {0}.tanh(x)
y.backward({0}.full_like(y, 0.5))
import time; time.sleep(0.3)
"""


@dataclass
class Figure:
    work: str
    value: float
    target: float
    detail: str
    at_least: bool = False

    @property
    def holds(self) -> bool:
        return self.value >= self.target if self.at_least else self.value <= self.target

    def __str__(self) -> str:
        target = f"{'≥' if self.at_least else '≤'} {self.target:g}"
        return (
            f"| {self.work} | {self.value:.2f} | {target} | {'yes' if self.holds else 'NO'} | {self.detail} |"
        )


@dataclass
class Cost:
    seconds: float
    peak: float = 0
    """MB, of the process and all that it started."""
    own_peak: float = 0


def cost(*arguments: object, memory: str = "") -> Cost:
    """Run Python. `memory` is `rss`, or `pss`, which counts shared pages once but is slow to read."""
    start, result = time.perf_counter(), Cost(0)
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        while memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                sizes = [
                    (p.memory_info().rss if memory == "rss" else p.memory_full_info().pss) for p in family
                ]
                result.peak, result.own_peak = (
                    max(result.peak, sum(sizes) / 1e6),
                    max(result.own_peak, sizes[0] / 1e6),
                )
            time.sleep(0.25 if memory == "rss" else 0.01)
        if process.wait() not in ((0, 1) if "sweep" in arguments else (0,)):
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read().decode()[-2000:]}")
    result.seconds = time.perf_counter() - start
    return result


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Bench:
    """Each row of the table is a method."""

    def __init__(self, calls: Path | None, scratch: Path, timeout: float) -> None:
        self.scratch, self.timeout = scratch, timeout
        examples = (
            f"{op.example_line(api)} upstream=[1,{n}]" for api, op in entries().items() for n in range(20)
        )
        self.calls = calls or self._list("examples", list(examples))

    def sweep(self) -> Iterator[Figure]:
        ours = self._comparing_pass.seconds
        rows = list(opdiff.load(self.scratch / "comparing"))
        fatal = ("crash", "timeout", "too-large", "invalid", "no-twin")
        survivors = self._list("survivors", [row["case"] for row in rows if row["verdict"] not in fatal])
        output = subprocess.run([sys.executable, BARE_LOOP, survivors], check=True, capture_output=True)
        bare = json.loads(output.stdout.splitlines()[-1])
        detail = f"{ours:.1f} s ({len(rows) / ours:.0f} lines/s) against {bare['seconds']:.1f} s for {bare['lines']:,} lines"
        yield Figure("Comparing pass / bare loop", ours / bare["seconds"], 1.5, detail)

    def diagnosis(self) -> Iterator[Figure]:
        comparing, whole = self._comparing_pass.seconds, self._sweep(self.calls, "whole").seconds
        detail = f"{whole:.1f} s, for {len(opdiff.load(self.scratch / 'whole').findings)} findings"
        yield Figure("Whole sweep, with its report / comparing pass", whole / comparing, 3.5, detail)

    def scaling(self) -> Iterator[Figure]:
        """Both lists have the same mix of calls, or else the largest single call would decide the peak."""
        sample = list(
            dict.fromkeys(call.partition(" upstream=")[0] for _, call in calls_of(str(self.calls)))
        )[::20]
        small, large = (
            self._sweep(
                self._list(f"x{n}", [f"{call} upstream=[1,{i}]" for i in range(n) for call in sample]),
                f"x{n}",
                *COMPARE_ONLY,
                memory="rss",
            )
            for n in (1, 10)
        )
        detail = f"{large.seconds:.1f} s against {small.seconds:.1f} s"
        yield Figure("Ten times the lines: time", large.seconds / small.seconds, 11, detail)
        detail = (
            f"{large.peak:.0f} MB against {small.peak:.0f} MB; "
            f"the first process, {large.own_peak:.0f} against {small.own_peak:.0f}"
        )
        yield Figure("Ten times the lines: peak memory", large.peak / small.peak, 1.2, detail)

    def compare(self) -> Iterator[Figure]:
        import tracemalloc

        import torch

        def theirs() -> None:
            with contextlib.suppress(AssertionError):
                torch.testing.assert_close(torch.from_numpy(a), torch.from_numpy(b))

        rng = np.random.default_rng(0)
        a = rng.random(5 * 10**7, np.float32)
        b, extra = a.copy(), 0
        for name, target in (("identical", 30), ("1% differing", 8)):
            ours, slow = (
                min(timed(f) for _ in range(3)) for f in (lambda: str(opdiff.compare(a, b)), theirs)
            )
            detail = f"{ours * 1e3:.0f} ms against {slow * 1e3:.0f} ms"
            yield Figure(
                f"`assert_close` / `str(compare)`, {name}", slow / ours, target, detail, at_least=True
            )
            tracemalloc.start()
            str(opdiff.compare(a, b))
            extra = max(extra, tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
            b[rng.integers(a.size, size=a.size // 100)] += 0.01
        yield Figure("`compare`: extra MB", extra / 1e6, 32, "5e7 float32 elements")

    def memory(self) -> Iterator[Figure]:
        tensors = {
            "paddle": "paddle.to_tensor(x, stop_gradient=False)",
            "torch": "torch.tensor(x, requires_grad=True)",
        }
        alone = sum(cost("-c", _ALONE.format(*side, LARGE), memory="pss").peak for side in tensors.items())
        line = f'paddle.tanh(Tensor([{LARGE}],"float32"), )'
        ours = cost(
            "-c", f"import opdiff; assert opdiff.check({line!r}).verdict == 'match'", memory="pss"
        ).peak
        detail = f"{ours:.0f} MB against {alone:.0f} MB"
        yield Figure("`check` of 1e8 elements: peak memory / the frameworks alone", ours / alone, 1.5, detail)

    def warm(self) -> Iterator[Figure]:
        def median(line: str, verdict: str, count: int) -> float:
            assert opdiff.check(line.format(n=2)).verdict == verdict
            lines = [line.format(n=n) for n in range(3, 3 + count)]
            return statistics.median(timed(lambda x=x: opdiff.check(x)) for x in lines)  # type: ignore[misc]

        yield Figure("Warm `check`, a match: ms", median(SMALL, "match", 100) * 1e3, 5, "median of 100")
        yield Figure("Warm `check`, a diagnosis: s", median(DIFFERING, "differs", 10), 0.5, "median of 10")

    def first(self) -> Iterator[Figure]:
        scripts = f"import opdiff; opdiff.check({SMALL.format(n=2)!r})", "import paddle, torch"
        ours, imports = (min(cost("-c", script).seconds for _ in range(3)) for script in scripts)
        detail = f"{ours:.1f} s against {imports:.1f} s"
        yield Figure("First `check` / importing both frameworks", ours / imports, 1.5, detail)

    @cached_property
    def _comparing_pass(self) -> Cost:
        return self._sweep(self.calls, "comparing", *COMPARE_ONLY)

    def _sweep(self, calls: Path, name: str, *options: Any, memory: str = "") -> Cost:
        options = (
            "--out",
            self.scratch / name,
            "--workers",
            2,
            "--timeout",
            self.timeout,
            *options,
        )
        return cost("-m", "opdiff", "sweep", calls, *options, memory=memory)

    def _list(self, name: str, lines: list[str]) -> Path:
        path = self.scratch / f"{name}.txt"
        path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return path


def main() -> int:
    rows = [name for name in vars(Bench) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="?", type=Path, help="a call list; by default, the table's examples")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--timeout", type=float, default=10, help="of the sweeps")
    args = parser.parse_args()

    print("| Work | Measured | Target | Holds | |\n|:--|--:|--:|:--|:--|")
    holds = True
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.calls, Path(scratch), args.timeout)
        for row in args.rows:
            for figure in getattr(bench, row)():
                print(figure, flush=True)
                holds &= figure.holds
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())

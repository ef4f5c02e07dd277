"""Kill a sweep at random moments, and check that it resumes to the results of an uninterrupted one.

`python benchmarks/resume.py CALLS.txt`. Other options go to `opdiff sweep`.
"""

from __future__ import annotations

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import opdiff
from opdiff.sweeps.rows import is_unstable


def size(folder: Path) -> int:
    results = folder / "results.jsonl"
    return results.stat().st_size if results.exists() else 0


def outcome(row: dict[str, Any]) -> tuple[Any, ...]:
    return row["verdict"], [(d["where"], d["cause"]) for d in row["differences"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--kill-seed", type=int, default=0)
    args, options = parser.parse_known_args()
    rng = random.Random(args.kill_seed)

    def start(folder: Path) -> subprocess.Popen[bytes]:
        command = [
            sys.executable,
            "-m",
            "opdiff",
            "sweep",
            args.calls,
            "--out",
            folder,
            "--no-report",
            *options,
        ]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as scratch:
        whole, resumed = Path(scratch, "whole"), Path(scratch, "resumed")
        start(whole).wait()
        # A moment is a share of the results, so that the kills are spread out on any machine.
        for share in sorted(rng.random() for _ in range(args.kills)):
            process, goal = start(resumed), max(share * size(whole), size(resumed) + 1)
            while size(resumed) < goal and process.poll() is None:
                time.sleep(0.02)
            time.sleep(rng.random() / 10)
            process.send_signal(stop := rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
            print(
                f"{stop.name} at {size(resumed) / size(whole):.0%}: exit status {process.wait()}", flush=True
            )
        start(resumed).wait()
        pairs = list(zip(opdiff.load(whole), opdiff.load(resumed), strict=True))

    assert all((a["line"], a["case"]) == (b["line"], b["case"]) for a, b in pairs), (
        "lines were lost or doubled"
    )
    steady = [
        pair for pair in pairs if not any(row["verdict"] == "timeout" or is_unstable(row) for row in pair)
    ]
    unequal = [(a, b) for a, b in steady if outcome(a) != outcome(b)]
    for a, b in unequal:
        print(f"{a['case']}\n    {outcome(a)}\n    {outcome(b)}")
    print(
        f"{len(pairs):,} lines: {len(pairs) - len(steady)} timed out or are unstable, {len(unequal)} others are unequal"
    )
    return 1 if unequal else 0


if __name__ == "__main__":
    sys.exit(main())

"""Feed damaged lines and files to the parsers: `python benchmarks/fuzz_parsers.py [FILE...] --seconds 600`.

Anything but a result or an `OpdiffError` is a fault, and so is taking long or much memory. The files are
more material to damage. Each round has its own seed, and `--seed N --rounds 1` repeats round N.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import itertools
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from opdiff.cases.arguments import write
from opdiff.cases.case import Case
from opdiff.cases.files import read_lines
from opdiff.cases.logs import numbered_calls
from opdiff.errors import LineError, OpdiffError
from opdiff.ops.table import entries

CPU_SECONDS, BYTES = 3, 2 << 30
CALLS = [
    'paddle.clip(Tensor([2, 2],"float32",values=[nan,-inf,-0.0,1e-45]), min=-math.inf, ) upstream=[1,2j]',
    'paddle.Tensor.__getitem__(Tensor([16//4, 0],"bool"), tuple(slice(0,1,None),Ellipsis,list[1,],), )',
    'paddle.cast(Tensor(paddle.Size([2]),"int8",place=Place(gpu:0),is_contiguous=False,strides=[3]), Dtype(int64), )',
    'paddle.full([], complex(1.0,.5), type(numpy.int32), name="a, \\"b\\" (\\u00e9)", )',
]
FORMS = [
    *("{}", "'{}',", "- `{}`  # note", '"{}"', "2025-06-09 23:16:06 GPU 6 12 test begin: {}"),
    *(
        "[accuracy error] backward  {} ",
        ">>> CASE 1 | GPU 0\n{}\n<<< CASE 1 | FAIL",
        "[paddle_accuracy] a | b | {}",
    ),
]
PIECES = [
    *"()[],=\"'\\-+.:*#`j09eE \t\r\n\0\x1b\ufeff\ud800é٣",
    *(
        "Tensor(",
        "list[",
        "tuple(",
        "slice(",
        "complex(",
        "type(",
        "values=[",
        "strides=[",
        "upstream=[",
        "//",
    ),
    *(
        "nan",
        "1e999",
        "9" * 39,
        "-1",
        "None",
        "True",
        '"bfloat16"',
        '"uint8"',
        '"complex64"',
        "paddle.a(",
        '""',
    ),
    *(
        "test begin:",
        ">>> CASE ",
        "[Pass] ",
        " | paddle.",
        "\\U0010ffff",
        "\\ud800",
        "python ",
        "--api_config=",
    ),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gbk"]


def damaged(text: str, material: list[str], rng: random.Random) -> str:
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 8])):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice([0, 0, 1, 1, 4, 20, len(text)]))
        piece = rng.choice(
            ["", rng.choice(PIECES), rng.choice(PIECES), text[start:end] * 2, rng.choice(material)]
        )
        if rng.random() < 0.01:  # long runs find recursion and quadratic patterns
            piece = piece[:20] * rng.choice([40, 3000, 30_000])
        text = (text[:start] + piece + text[end:])[:300_000]
    return text


def read_line(line: str) -> str:
    try:
        case = Case.parse(line)
    except LineError as error:
        assert 1 <= error.column <= len(line) + 1 and len(str(error)) < 1000
        return "lines refused"
    assert Case.parse(write(case.api, case.args, case.kwargs, case.upstream)) == case, "it doesn't read back"
    return "lines read"


def one_round(material: list[str], rng: random.Random) -> list[str]:
    calls = [
        damaged(rng.choice(rng.choice([CALLS, material])), material, rng) for _ in range(rng.randint(1, 4))
    ]
    lines = [damaged(rng.choice(FORMS).replace("{}", call), material, rng) for call in calls]
    data = bytearray(rng.choice(["\n", "\r\n", "\r"]).join(lines).encode(rng.choice(ENCODINGS), "replace"))
    for _ in range(rng.choice([0, 0, 0, 1, 5])):
        at = rng.randint(0, len(data))
        data[at : at + 1] = rng.randbytes(rng.randint(0, 3))
    outcome = "files refused"
    with contextlib.suppress(OpdiffError):
        found = [call for _, call in numbered_calls(read_lines(io.BytesIO(data), "the file"))]
        assert all(call.encode() for call in found)
        calls, outcome = calls + found, "files read"
    return [outcome, *map(read_line, calls)]


def too_slow(*_: object) -> None:
    raise TimeoutError(f"more than {CPU_SECONDS} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--rounds", type=int)
    args = parser.parse_args()

    material = [op.example_line(api) for api, op in sorted(entries().items())]
    material += [line for path in args.files for line in path.read_text("utf-8", "replace").splitlines()]
    warnings.simplefilter("error")
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    counts = Counter(rounds=0, faults=0)
    deadline = time.monotonic() + args.seconds
    for seed in itertools.islice(itertools.count(args.seed), args.rounds):
        if time.monotonic() > deadline or counts["faults"] >= 20:
            break
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            counts.update(["rounds", *one_round(material, random.Random(seed))])
        except Exception:
            counts["faults"] += 1
            print(f"round {seed}: {traceback.format_exc(-3)[-1500:]}")
    signal.setitimer(signal.ITIMER_PROF, 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(", ".join(f"{count:,} {name}" for name, count in counts.items()), f"- peak {peak:.0f} MB")
    return 1 if counts["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())

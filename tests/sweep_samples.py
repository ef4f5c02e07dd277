"""Calls with known outcomes, and helpers, for the tests of sweeps."""

import json
import time

MATCH = 'paddle.add(Tensor([{n}],"float32"), Tensor([{n}],"float32"), )'.format
NO_LABEL_GRADIENT = (
    'paddle.nn.functional.binary_cross_entropy(Tensor([{n}],"float32"), Tensor([{n}],"float32"), )'.format
)
OVERFLOW = 'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'
OLD_LOGIT = 'paddle.Tensor.logit(Tensor([3],"float32",values=[-0.5,0.3,1.5]), )'
NO_KERNEL = 'paddle.reciprocal(Tensor([2],"float16"), )'
HUGE = 'paddle.abs(Tensor([4294967295],"float64"), )'
CUT_OFF = 'paddle.abs(Tensor([2],"flo'
QUIET = {"report": False, "progress": False}

# A twin that misbehaves on request, in a real worker: the length of its input says how.
TWINS = """
import os, signal, time
import opdiff

def values(draw):
    if draw.size == 6:  # recipes run in opdiff's own process
        os.kill(os.getpid(), signal.SIGKILL)
    return draw.uniform(-2, 2)

@opdiff.twin("paddle.neg", x=values)
def neg(x):
    if len(x) == 2:
        os.abort()
    while len(x) == 3 and not os.path.exists({gate!r}):
        time.sleep(0.02)
    if len(x) == 4:
        return -x + os.getpid()
    return x if len(x) == 5 and x[0] > 0 else -x
"""
CRASH, HANG, UNSTABLE, SOMETIMES, FATAL = (f'paddle.neg(Tensor([{n}],"float32"), )' for n in range(2, 7))


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def write_twins(folder):
    """The call that hangs goes on once the file `gate` exists."""
    return write(folder / "twins.py", [TWINS.format(gate=str(folder / "gate"))])


def rows(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def rows_so_far(folder):
    results = folder / "results.jsonl"
    return results.read_bytes().count(b"\n") if results.exists() else 0


def wait_until(condition):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)

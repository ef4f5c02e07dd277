"""Whatever a call does to its worker, the caller lives and the next check works."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import opdiff
from opdiff.checks.settings import Settings
from opdiff.sides import forkservers, pool
from opdiff.sides.named import resolve

X = np.float32([1, 2, 3])
LINE = 'paddle.logit(Tensor([3],"float32",values=[0.25,0.5,0.75]), )'


def double(x):
    return x * 2


def segfault(x):
    return ctypes.string_at(0)


def segfault_in_backward(x):
    (y := x * 2).register_hook(segfault)
    return y


def hanging(folder):
    def hang(x):
        os.mkdir(folder / str(os.getpid()))
        time.sleep(600)

    return hang


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("functions", "expected"),
    [
        ((segfault, double), ("subject", "forward", "SIGSEGV")),
        ((double, segfault_in_backward), ("reference", "backward", "SIGSEGV")),
        ((lambda x: os._exit(3), double), ("subject", "forward", "exit status 3")),
    ],
)
def test_a_crash_names_the_side_the_phase_and_the_signal(functions, expected):
    result = opdiff.check(opdiff.Case.pair(*functions, X))
    failure = result.to_dict()["failure"]
    assert (result.verdict, failure["side"], failure["phase"], failure["signal"]) == ("crash", *expected)
    assert opdiff.check(LINE).verdict == "match"


def test_a_hang_is_a_timeout(tmp_path):
    result = opdiff.check(opdiff.Case.pair(hanging(tmp_path), double, X), timeout=1)
    assert (result.verdict, result.to_dict()["failure"]["side"]) == ("timeout", "subject")
    assert all(has_ended(int(mark.name)) for mark in tmp_path.iterdir())
    assert opdiff.check(LINE).verdict == "match"


def test_an_interrupt_stops_the_running_call(tmp_path):
    def interrupt():
        wait_for(lambda: list(tmp_path.iterdir()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        opdiff.check(opdiff.Case.pair(hanging(tmp_path), double, X))
    signal.signal(signal.SIGINT, before)
    assert [has_ended(int(mark.name)) for mark in tmp_path.iterdir()] == [True]
    assert opdiff.check(LINE).verdict == "match"


def test_what_a_kernel_prints_does_not_disturb_the_answer():
    def noisy(x):
        os.write(1, b"\x00\xff" * 100_000)
        return x * 2

    assert opdiff.check(opdiff.Case.pair(noisy, noisy, X)).verdict == "match"


HANGS = """
import os, sys, time, numpy, opdiff

def hang(x):
    os.mkdir(f"{folder}/{os.getpid()}")
    time.sleep(600)

folder = sys.argv[1]
opdiff.check(opdiff.Case.pair(hang, hang, numpy.ones(1)), "paddle", "paddle", timeout=600)
"""


def start_hanging(folder, env):
    """The caller, and its worker once that is inside the call."""
    folder.mkdir()
    caller = subprocess.Popen([sys.executable, "-c", HANGS, folder], env=env)
    [mark] = wait_for(lambda: list(folder.iterdir()))
    return caller, psutil.Process(int(mark.name))


def kill_and_outlive(caller, worker):
    family = [worker.pid, worker.ppid()]
    caller.kill()
    caller.wait()
    return wait_for(lambda: all(map(has_ended, family)))


@pytest.fixture
def unshared(monkeypatch):
    monkeypatch.delenv("OPDIFF_SHARED_SIDES", raising=False)


def test_no_worker_outlives_a_killed_caller(tmp_path, unshared):
    assert kill_and_outlive(*start_hanging(tmp_path / "a", os.environ))


def test_children_share_an_import_but_no_worker(tmp_path, unshared):
    with forkservers.sharing() as env:
        first, second = (start_hanging(tmp_path / name, os.environ | env) for name in "ab")
        [importer] = {worker.parent().ppid() for _, worker in (first, second)}
        assert kill_and_outlive(*first)
        assert not has_ended(second[1].pid) and not has_ended(importer)
        assert kill_and_outlive(*second)
    wait_for(lambda: has_ended(importer))


def test_the_caller_imports_no_framework():
    code = (
        "import sys, opdiff; [getattr(opdiff, name) for name in opdiff.__all__]; "
        "opdiff.ops.table.entries(); sys.exit(bool({'paddle', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("side", ["paddle", "torch"])
def test_a_working_device_is_sound(side):
    assert pool.answer(resolve(side), "is_sound") is True


def test_a_corrupted_heap_is_never_mistaken_for_a_hang():
    """Whether and where this call dies depends on the heap, but glibc's own deadlock isn't Paddle's."""
    labels = 'Tensor([12],"int64",values=[1,-100])'
    line = f'paddle.nn.functional.nll_loss(Tensor([12, 9],"float64"), {labels}, reduction="sum")'
    verdicts = {opdiff.check(line, timeout=30).verdict for _ in range(4)}
    pool.refresh(*Settings.of().sides)
    assert verdicts <= {"crash", "match", "differs"}

"""Sweeps whose processes are killed: the sweep itself, one that runs its jobs, and a Dask worker."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import sweep_samples as calls
from sweep_samples import MATCH, NO_LABEL_GRADIENT, QUIET, rows, rows_so_far, wait_until, write

import opdiff
from opdiff.cli import load_twins
from opdiff.sweeps.executor.local import LocalExecutor
from opdiff.sweeps.executor.placement import Placement
from opdiff.sweeps.jobs import COMPARE
from opdiff.sweeps.options import Options

ONE_SIDE = {"subject": "torch", **QUIET}  # a process then starts one framework, not two


@pytest.fixture
def twins(tmp_path):
    load_twins([path := calls.write_twins(tmp_path)])
    return path


@pytest.fixture
def unshared(monkeypatch):
    """Imports that the whole test session shares would rightly outlive a killed sweep."""
    monkeypatch.delenv("OPDIFF_SHARED_SIDES", raising=False)


def are_gone(processes):
    def is_gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


def test_a_killed_sweep_leaves_no_process_and_resumes(twins, unshared, tmp_path):
    lines = [calls.OVERFLOW, MATCH(n=1), calls.OVERFLOW, calls.HANG, NO_LABEL_GRADIENT(n=3), MATCH(n=2)]
    listed, out = write(tmp_path / "calls.txt", lines), tmp_path / "out"
    command = [sys.executable, "-m", "opdiff", "sweep", listed, "--out", out, "--twins", twins]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as running:
        try:
            wait_until(lambda: rows_so_far(out) == 3 or running.poll() is not None)
            with pytest.raises(opdiff.OpdiffError, match="another sweep is running"):
                opdiff.sweep(listed, out=out)
            family = psutil.Process(running.pid).children(recursive=True)
        finally:
            running.kill()
    assert family
    wait_until(lambda: are_gone(family))
    (tmp_path / "gate").touch()
    resumed, whole = (
        opdiff.sweep(listed, out=folder, workers=0, **QUIET) for folder in (out, tmp_path / "whole")
    )
    assert list(resumed) == list(whole) and len(whole) == len(lines)


def test_a_call_that_kills_its_process_is_an_error_of_ours(twins, tmp_path):
    lines = [MATCH(n=1), calls.FATAL, *(MATCH(n=n) for n in range(2, 8))]
    found = list(opdiff.sweep(write(tmp_path / "calls.txt", lines), out=tmp_path / "out", **ONE_SIDE))
    assert [row["verdict"] for row in found] == ["match", "error", *["match"] * 6]
    assert "SIGKILL" in found[1]["summary"]


def test_a_cluster_that_loses_a_worker_gives_the_local_results(twins, unshared, tmp_path):
    distributed = pytest.importorskip("distributed")
    lines = [*(MATCH(n=n) for n in range(1, 40)), calls.HANG, calls.CRASH, calls.OVERFLOW, calls.CUT_OFF]
    listed, out = write(tmp_path / "calls.txt", lines), tmp_path / "out"
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with (
        ThreadPoolExecutor(1) as background,
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **loopback,
        ) as cluster,
    ):
        future = background.submit(
            opdiff.sweep, listed, out=out, scheduler=cluster.scheduler_address, **QUIET
        )

        def stuck():
            busy = [worker.name for worker in list(cluster.scheduler.workers.values()) if worker.processing]
            return busy if rows_so_far(out) >= 35 and len(busy) == 1 else None

        wait_until(lambda: future.done() or stuck())
        assert not future.done(), future.result()
        victim = psutil.Process(cluster.workers[stuck()[0]].pid)
        family = victim.children(recursive=True)
        victim.kill()
        wait_until(lambda: are_gone(family))
        (tmp_path / "gate").touch()
        future.result()
    assert rows(out) == list(opdiff.sweep(listed, out=tmp_path / "local", workers=0, **QUIET))


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="the system doesn't place processes")
def test_processes_that_fill_the_machine_each_keep_to_a_core():
    cores = sorted(os.sched_getaffinity(0))
    assert Placement(workers=len(cores) + 1).environments(Options(), 100) == [{}] * (len(cores) + 1)
    environments = Placement(workers=len(cores)).environments(Options(), 100)
    executor = LocalExecutor(Options(), Options().pack(), environments[-1:])
    with executor.resources:
        executor.start()
        assert len(list(executor.map(COMPARE, [{"case": 'paddle.sin(Tensor([2],"float32"))'}], 1))) == 1
        assert os.sched_getaffinity(executor.processes[0].pid) == {cores[-1]}
    assert sorted(os.sched_getaffinity(0)) == cores

"""With no option set, `check_model` and `record` hide no fault, lose no values and leave nothing changed."""

import contextlib
import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
import torch
from ports import PF, TF, blamed, check, normal, ours, pnn, theirs, tnn

import opdiff
from opdiff.cli import main
from opdiff.models.trace import Edge

X = normal(3, 4)


def two_linears():
    normal(1)  # seeds both frameworks
    return [nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)) for nn in (pnn, tnn)]


@pytest.mark.parametrize(
    ("convert", "wrong"),
    [
        (lambda w: [w[0].T, w[1].T], []),
        (lambda w: [w[0].T, w[1]], ["1"]),
        (lambda w: [w[0], w[1]], ["0", "1"]),
        (lambda w: [w[1].T, w[0].T], ["0", "1"]),
        (lambda w: [w[0].T], ["1"]),
        (lambda w: [x.T.astype("float16").astype("float32") for x in w], ["0", "1"]),
    ],
    ids=["right", "one transposed", "both transposed", "swapped", "one forgotten", "rounded"],
)
def test_converted_weights_are_checked_as_they_are(convert, wrong):
    a, b = two_linears()
    for layer in b:
        tnn.init.zeros_(layer.bias)
    for layer, weight in zip(a, convert([x.weight.detach().numpy() for x in b]), strict=False):
        layer.weight.set_value(weight.copy())
    findings = check(a, b, X)
    assert blamed(findings) == wrong and "checked as they are" in " ".join(repr(findings).split())


@pytest.mark.parametrize(
    ("table", "verdict"),
    [(np.arange(4), "match"), (np.arange(4)[::-1], "differs"), (np.ones(4), "no-twin")],
)
def test_unrelated_weights_are_copied_but_a_wrong_buffer_is_no_match(table, verdict):
    def forward(self, x):
        return self.norm(self.layers(x) + self.table)

    a, b = two_linears()
    a, b = ours(forward, layers=a, norm=pnn.LayerNorm(4)), theirs(forward, layers=b, norm=tnn.LayerNorm(4))
    a.register_buffer("table", paddle.to_tensor(table.astype("float32")))
    b.register_buffer("table", torch.arange(4.0))
    findings = check(a, b, X)
    assert findings.verdict == verdict and "unrelated" in " ".join(repr(findings).split())
    assert check(a, b, X, weights="copy").verdict == "match"


def tf32_state():
    backends, core = torch.backends, paddle.base.core
    state = [x.fp32_precision for x in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)]
    with contextlib.suppress(RuntimeError):
        state += [torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32]
    return *state, core.get_cublas_switch(), core.get_cudnn_switch()


@pytest.mark.parametrize("precision", ["highest", "high", "medium", "tf32"])
def test_tf32_is_off_during_a_check_and_back_after_it(precision):
    seen = set()
    try:
        if precision == "tf32":
            torch.backends.cuda.matmul.fp32_precision = precision
        else:
            torch.set_float32_matmul_precision(precision)
        before = tf32_state()
        check(pnn.Identity(), theirs(lambda self, x: seen.add(tf32_state()) or x), X)
        assert tf32_state() == before
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen and {value for state in seen for value in state} <= {"ieee", "highest", False}


def test_checks_in_two_threads_leave_dropout_on():
    first_runs, second_runs, first_ended = (threading.Event() for _ in range(3))

    def held(runs, until, seconds):
        def forward(self, x):
            if not runs.is_set():
                runs.set()
                until.wait(seconds)
            return x

        return check(pnn.Identity(), theirs(forward), X).verdict

    before = PF.dropout, TF.dropout
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(held, first_runs, second_runs, 0.5)
        first_runs.wait(60)
        second = pool.submit(held, second_runs, first_ended, 60)
        assert first.result() == "match"
        first_ended.set()
    assert second.result() == "match" and before == (PF.dropout, TF.dropout)


def test_a_check_leaves_no_array_for_the_garbage_collector():
    """A cache that the model returns holds its graph, and so the hooks on it."""

    def forward(self, x):
        return (y := self.layers(x)), SimpleNamespace(keys=y)

    def count():
        return sum(type(x) is Edge for x in gc.get_objects())

    a, b = two_linears()
    gc.collect(), gc.disable()
    try:
        before = count()
        assert check(ours(forward, layers=a), theirs(forward, layers=b), X).verdict == "match"
        assert count() == before
    finally:
        gc.enable()


def reciprocal(size):
    """torch's gradient overflows in the last element."""
    x, upstream = np.linspace(1, 2, size, dtype="float32"), np.ones(size, "float32")
    x[-1], upstream[-1] = 1e-20, 1e-5
    paddle.reciprocal(paddle.to_tensor(x, stop_gradient=False)).backward(paddle.to_tensor(upstream))


@pytest.mark.parametrize(
    ("error", "verdict"), [(FloatingPointError, "differs"), (KeyboardInterrupt, "no-twin")]
)
def test_a_recording_whose_block_raised_is_no_match(error, verdict):
    with pytest.raises(error), opdiff.record(results=True) as calls:
        reciprocal(2)
        raise error
    assert calls.check("recorded", progress=False).verdict == verdict


def test_a_sweep_finds_the_fault_in_large_saved_tensors(tmp_path):
    def sweep(path, out):
        return opdiff.sweep(path, out=tmp_path / out, workers=1, diagnose=False, report=False, progress=False)

    with opdiff.record() as calls:
        reciprocal(5000)
    source, moved = tmp_path / "a/calls.txt", tmp_path / "b/calls.txt"
    source.parent.mkdir(), moved.parent.mkdir()
    assert len(calls.save(source).read_text()) < 200
    assert (first := sweep(source, "first")).counts == {"differs": 1}
    main(["triage", str(tmp_path / "first"), "--verdict=differs", f"--from={source}", f"--to={moved}"])
    shutil.rmtree(source.parent)
    assert first.retest(1, workers=1, progress=False).counts == {"always": 1}

    (tmp_path / "b/opdiff-values").rename(tmp_path / "away")
    with pytest.raises(opdiff.OpdiffError, match="neither beside the list"):
        sweep(moved, "second")
    (tmp_path / "away").rename(tmp_path / "b/opdiff-values")
    assert sweep(moved, "second").counts == {"differs": 1}
    (tmp_path / "second/results.jsonl").write_text("{")
    assert sweep(moved, "second").counts == {"differs": 1}

    assert main(["check", str(moved)]) == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "int64", "bool", "complex64"])
def test_stored_values_read_back_exactly_or_not_at_all(dtype, tmp_path, monkeypatch):
    x = paddle.to_tensor([0.1, 0, -3]).astype(dtype)
    with opdiff.record() as calls:
        paddle.concat([x, x])
    monkeypatch.chdir(tmp_path)
    line = calls.save("calls.txt", values=2).read_text()
    assert opdiff.Case.parse(line) == calls[0].case
    (file,) = tmp_path.glob("opdiff-values/*")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(opdiff.OpdiffError, match="is damaged"):
        opdiff.Case.parse(line)


def test_a_recording_of_torch_matches_torch():
    with opdiff.record() as calls:
        tnn.Linear(4, 4)(torch.tensor(X)).sum().backward()
    assert len(calls) == 2 and calls.check("torch", "torch", progress=False).verdict == "match"

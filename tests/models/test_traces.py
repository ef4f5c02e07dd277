"""A trace stands for the original in another process, and is a stored format."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from ports import blamed, check, normal, pnn, theirs, tnn

import opdiff

X = normal(3, 4)
ORIGINAL = """
import torch
torch.manual_seed(0)
original = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4), torch.nn.GELU())
"""
PORT = """
import paddle
port = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.LayerNorm(4, 1e-3), paddle.nn.GELU(True))
"""


def without(framework, code, folder):
    start = f"import sys; sys.modules[{framework!r}] = None; import json, numpy, opdiff\n"
    done = subprocess.run([sys.executable, "-c", start + code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_framework_may_be_in_a_process_of_its_own(tmp_path):
    np.save(tmp_path / "x.npy", X)
    without("paddle", ORIGINAL + "opdiff.trace(original, numpy.load('x.npy')).save('a.trace')", tmp_path)
    code = "print(json.dumps(opdiff.check_model(port, opdiff.load('a.trace'), progress=False).to_dict()))"
    apart, names = json.loads(without("torch", PORT + code, tmp_path)), {}
    exec(ORIGINAL + PORT, names)
    together = check(names["port"], names["original"], X)
    assert blamed(together) == ["1", "2"] and apart == together.to_dict()


@pytest.fixture
def saved(tmp_path):
    return opdiff.trace(tnn.Sequential(tnn.Linear(4, 4), tnn.GELU()), X).save(tmp_path / "a.trace")


def port():
    return pnn.Sequential(pnn.Linear(4, 4), pnn.GELU())


def test_a_trace_keeps_its_keywords_its_loss_and_the_weights_of_its_time(tmp_path):
    def forward(self, x, shift, names):
        return self.fc(x) * len(names) + shift["by"]

    a, b = (theirs(forward, fc=tnn.Linear(4, 4)).bfloat16() for _ in range(2))
    trace = opdiff.trace(b, X, kwargs={"shift": {"by": X}, "names": ("a", None)}, loss=lambda y: y.sum())
    tnn.init.zeros_(b.fc.weight)
    trace = opdiff.load(trace.save(tmp_path / "a"))
    assert "in float32 and bfloat16" in repr(trace)
    check(a, trace).assert_match()
    assert [x.to_dict()["in_loss"] for x in check(a, trace, loss=lambda y: y.mean())] == [True]


def test_a_trace_that_was_saved_by_the_first_release_opens():
    trace = opdiff.load(Path(__file__).with_name("format1.trace"))
    assert blamed(check(pnn.Sequential(pnn.Linear(4, 4), pnn.GELU(True)), trace)) == ["1"]


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [([X], {}, "its own inputs"), ([], {"loss": sum}, "has no loss"), ([], {"optimizers": ()}, "its trace")],
)
def test_what_a_trace_can_not_do_is_refused(saved, args, options, message):
    with pytest.raises(opdiff.OpdiffError, match=message):
        check(port(), opdiff.load(saved), *args, **options)


def test_a_trace_that_was_cut_short_is_refused(saved):
    saved.write_bytes(saved.read_bytes()[:-200])
    with pytest.raises(opdiff.OpdiffError, match="damaged or incomplete"):
        opdiff.load(saved)


def test_arrays_are_read_when_they_are_needed_and_a_changed_bit_is_noticed(saved):
    content = bytearray(saved.read_bytes())
    content[content.index(X.tobytes())] ^= 1
    saved.write_bytes(content)
    trace = opdiff.load(saved)
    with pytest.raises(opdiff.OpdiffError, match=r"^the trace .* is damaged"):
        check(port(), trace)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"format": 1', b'"format": 2', "has format 2"), (b'"Build"', b'"eval"', "damaged")],
)
def test_another_format_or_an_unknown_class_is_refused(saved, old, new, message):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))
    with pytest.raises(opdiff.OpdiffError, match=message):
        opdiff.load(saved)


def test_a_save_that_fails_leaves_the_old_file(saved):
    before, trace = saved.read_bytes(), opdiff.trace(theirs(lambda self, x, f: f(x)), X, torch.sin)
    with pytest.raises(opdiff.OpdiffError, match="can't store a builtin"):
        trace.save(saved)
    assert saved.read_bytes() == before and [*saved.parent.iterdir()] == [saved]

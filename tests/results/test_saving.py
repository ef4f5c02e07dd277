"""Saved results: whole, safe to open, and able to run again."""

import io
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from sample_results import NAMES, OLD, result

import opdiff
from opdiff import OpdiffError


@pytest.fixture
def saved(tmp_path):
    return result("logit").save(tmp_path / "logit.opdiff")


def edit(path, change, **members):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(contents["result.json"])
    change(index)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (contents | {"result.json": json.dumps(index)} | members).items():
            archive.writestr(name, data)


def bits(arrays):
    return {k: (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x for k, x in arrays.items()}


@pytest.mark.parametrize("name", NAMES)
def test_every_verdict_comes_back_whole(name, tmp_path):
    found = result(name)
    loaded = opdiff.load(found.save(tmp_path / "a"))
    assert (loaded.to_dict(), loaded._repr_html_()) == (found.to_dict(), found._repr_html_())
    assert loaded.to_markdown("zh") == found.to_markdown("zh")
    assert bits(loaded.inputs) == bits(found.inputs) and bits(loaded.upstream) == bits(found.upstream)
    assert [bits(run.values) for run in loaded.runs] == [bits(run.values) for run in found.runs]


def test_it_opens_without_any_side(saved, tmp_path):
    code = """if True:
        import subprocess, sys, opdiff
        sys.modules["paddle"] = sys.modules["torch"] = subprocess.Popen.__init__ = None
        loaded = opdiff.load(sys.argv[1])
        print(loaded.to_markdown(), loaded.to_test(), loaded.to_frame())"""
    shown = subprocess.check_output([sys.executable, "-c", code, saved], text=True)
    assert result("logit").to_markdown() in shown


def test_it_runs_again_on_its_own_sides_or_on_others(saved):
    loaded = opdiff.load(saved)
    assert loaded.rerun().to_dict() == loaded.to_dict()
    assert loaded.rerun(subject="paddle").verdict == "match"
    assert loaded.shrink().inputs["x"].size == 1


def test_a_rerun_has_the_saved_inputs_even_if_the_seed_has_changed_its_meaning(tmp_path):
    other = np.full((2, 3, 4), -7, np.float32)
    path = replace(result("identical"), inputs={"x": other}, generator=0).save(tmp_path / "a")
    assert (opdiff.load(path).rerun().values("out")[0] == 7).all()


def test_a_case_with_many_values_of_its_own_keeps_them(tmp_path):
    case = opdiff.Case.of("paddle.abs", np.arange(200_000.0)).with_upstream([1, 2])
    assert opdiff.load(opdiff.check(case).save(tmp_path / "a")).case == case


def test_inputs_that_a_signature_named_keep_their_names(tmp_path):
    found = opdiff.check('torch.nn.functional.relu(Tensor([2],"float32"))', "torch", "torch")
    loaded = opdiff.load(found.save(tmp_path / "a"))
    assert loaded.checked == loaded.rerun().checked == ["out", "grad:input"]
    assert loaded.to_script() == found.to_script()


def test_the_file_chooses_no_interpreter_and_no_environment(saved, tmp_path):
    program = tmp_path / "python"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    changes = {"name": f"paddle@{program}", "env": {"dict": {"A": "1"}}}
    edit(saved, lambda index: index["subject"]["Build"].update(changes))
    loaded = opdiff.load(saved)
    for action in (loaded.rerun, loaded.shrink):
        with pytest.raises(OpdiffError, match="name the side to use"):
            action()
    assert loaded.rerun(subject=OLD).subject.env == {}
    assert not (tmp_path / "ran").exists()


def test_the_text_of_a_pair_or_an_unknown_name_is_never_run(saved, tmp_path):
    edit(saved, lambda index: index["case"]["dict"].update(api="paddle.load"))
    for path in (saved, result("crash").save(tmp_path / "pair")):
        with pytest.raises(OpdiffError, match="only the text"):
            opdiff.load(path).rerun()


def pickled(path):
    np.save(path.with_suffix(".npy"), np.array([print], object))
    edit(path, lambda index: None, **{"arrays/0.npy": path.with_suffix(".npy").read_bytes()})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "can't open"),
        (lambda path: path.write_text("{}"), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "is damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:80] + bytes(9) + path.read_bytes()[89:]),
            "is damaged",
        ),
        (lambda path: edit(path, lambda index: index.pop("runs")), "is damaged"),
        (lambda path: edit(path, lambda index: index.update(differences=[3])), "is damaged"),
        (lambda path: edit(path, lambda index: index.update(inputs=3)), "is damaged"),
        (lambda path: edit(path, lambda index: index.update(format=2)), "upgrade opdiff"),
        (pickled, "is damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_error(saved, damage, message):
    damage(saved)
    with pytest.raises(OpdiffError, match=message):
        opdiff.load(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OpdiffError, match="No space left"):
        result("tie").save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def zeros(size):
    np.save(file := io.BytesIO(), np.zeros(size, np.float32))
    return file.getvalue()


def first_array(part):
    return re.search(r"arrays/\d+\.npy", json.dumps(part))[0]


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("inputs", lambda: zeros(4), "its inputs contradict its case"),
        ("differences", lambda: zeros(3), "doesn't hold bool"),
        ("runs", lambda: zeros(1000), "its results contradict"),
        ("runs", lambda: zeros(10**6)[:200], "doesn't hold what its header says"),
        ("runs", lambda: zeros(10**7), "the limit is 256 times its size"),
    ],
)
def test_arrays_are_checked_before_any_is_read(tmp_path, monkeypatch, part, content, message):
    with zipfile.ZipFile(result("tie").save(tmp_path / "a")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["result.json"])
    members[
        first_array(
            index[part] if part != "runs" else index[part]["tuple"][0]["Run"]["values"]["dict"]["grad:x"]
        )
    ] = content()
    with zipfile.ZipFile(tmp_path / "a", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(OpdiffError, match=message):
        opdiff.load(tmp_path / "a")


def test_a_result_of_nothing_but_zeros_is_within_the_limit(tmp_path):
    found = opdiff.check('paddle.zeros(list[4000000,], "int64")')
    assert opdiff.load(found.save(tmp_path / "a")).values("out")[0].size == 4_000_000

"""Sweeps on the sides that this process keeps warm."""

import csv
import io
import itertools
import json
import os
import resource
import shutil
import sys
from xml.etree import ElementTree

import pytest
import sweep_samples as calls
from sweep_samples import MATCH, NO_LABEL_GRADIENT, QUIET, rows, write

import opdiff
from opdiff.cli import load_twins, main
from opdiff.sweeps.executor.placement import Placement
from opdiff.sweeps.options import Options
from opdiff.sweeps.rows import symptoms_of

HOSTILE = "=cmd|<b>&\x07]]> @someone #12"
LINES = [
    "# a comment",
    NO_LABEL_GRADIENT(n=9),
    MATCH(n=3),
    "",
    calls.CUT_OFF,
    NO_LABEL_GRADIENT(n=4),
    calls.OVERFLOW,
    NO_LABEL_GRADIENT(n=9),
    calls.NO_KERNEL,
    calls.HUGE,
    HOSTILE,
]


def sweep(paths, out, **options):
    return opdiff.sweep(paths, out=out, workers=0, **QUIET | options)


def cli(*args):
    return main(["sweep", *map(str, args), "--workers", "0", "--no-report"])


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sweep") / "calls.txt", LINES)


@pytest.fixture(scope="module")
def swept(listed):
    return sweep(listed, listed.parent / "out")


@pytest.fixture
def copied(swept, tmp_path):
    return shutil.copytree(swept.folder, tmp_path / "out")


@pytest.fixture
def twins(tmp_path):
    return calls.write_twins(tmp_path)


def test_every_call_has_a_row_with_its_place(swept, listed):
    found = rows(swept.folder)
    assert [(row["file"], row["line"], row["case"]) for row in found] == [
        (".../calls.txt", number, line) for number, line in enumerate(LINES, 1) if line and line[0] != "#"
    ]
    assert swept.counts == {"differs": 4, "invalid": 2, "match": 1, "no-kernel": 1, "too-large": 1}
    alone = opdiff.check(calls.OVERFLOW).to_dict()
    for difference in alone["differences"]:  # a sweep looks for a mechanism once for each group
        difference.update(mechanism=None, mechanism_kind=None, constant=None)
    assert found[4] == alone | {"file": ".../calls.txt", "line": 7}


def test_failures_are_grouped_with_a_shrunk_example(swept):
    label, overflow = opdiff.load(swept.folder).findings
    assert (label.where, label.cause, label.count, label.line) == ("grad:label", "missing-gradient", 3, 6)
    assert (overflow.operator, overflow.cause, overflow.right) == (
        "paddle.reciprocal",
        "inf-propagation",
        "subject",
    )
    assert [tensor.size for tensor in opdiff.Case.parse(label.example).tensors] == [1, 1]
    assert [d.cause for d in opdiff.check(label.example).differences] == ["missing-gradient"]
    assert json.loads((swept.folder / "findings.json").read_text())["findings"][0]["example"] == label.example


def test_lists_and_methods_do_not_split_a_finding():
    def places(api, *differences):
        listed = [{"where": where, "cause": "dtype", "follows": follows} for where, follows in differences]
        return [
            key[:2]
            for key in symptoms_of(
                {"case": f"{api}()", "verdict": "differs", "summary": "", "notes": [], "differences": listed}
            )
        ]

    assert places("paddle.concat", ("grad:x[0]", None), ("grad:x[1]", None)) == [("paddle.concat", "grad:x")]
    assert places("paddle.split", ("out[0]", None), ("out[1]", None)) == [("paddle.split", "out")]
    assert places("paddle.Tensor.topk", ("out[1]", None), ("grad:x", "out[1]")) == [("paddle.topk", "out[1]")]


@pytest.mark.parametrize("kept", [0.3, 0.8])
def test_a_file_cut_anywhere_resumes_to_the_same_bytes(swept, listed, copied, kept):
    whole = (swept.folder / "results.jsonl").read_bytes()
    (copied / "results.jsonl").write_bytes(whole[: int(kept * len(whole))])
    sweep(os.path.relpath(listed), copied)
    assert (copied / "results.jsonl").read_bytes() == whole


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path):
    listed = write(tmp_path / "calls.txt", [MATCH(n=n) for n in range(1, 30)])
    sweep(listed, tmp_path / "whole")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, limits[1]))
    try:
        with pytest.raises(opdiff.OpdiffError, match="same command resumes"):
            sweep(listed, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    partial = opdiff.load(tmp_path / "out")
    assert 0 < len(partial) < 29 and "unfinished" in repr(partial)
    assert list(sweep(listed, tmp_path / "out")) == rows(tmp_path / "whole")


def test_rows_follow_an_edited_list_and_other_lists_are_kept(tmp_path):
    first = write(tmp_path / "a.txt", [MATCH(n=1), MATCH(n=2)])
    write(tmp_path / "b.txt", [MATCH(n=3)])
    sweep(tmp_path / "*.txt", tmp_path / "out")
    write(first, [MATCH(n=4), "", MATCH(n=1)])
    assert [(row["file"], row["line"], row["case"]) for row in sweep(first, tmp_path / "out")] == [
        (".../a.txt", 1, MATCH(n=4)),
        (".../a.txt", 3, MATCH(n=1)),
        (".../b.txt", 1, MATCH(n=3)),
    ]


@pytest.mark.parametrize("other", [{"seed": 1}, {"bitwise": True}, {"subject": "torch"}])
def test_other_settings_or_builds_are_not_mixed_in(swept, listed, copied, other):
    with pytest.raises(opdiff.OpdiffError, match=f"other builds or settings: {next(iter(other))} was"):
        sweep(listed, copied, **other)
    assert rows(copied) == rows(swept.folder)


def test_filters(listed, tmp_path):
    assert [row["line"] for row in sweep(listed, tmp_path / "a", api="add, *.reciprocal")] == [3, 7, 9]
    assert [row["line"] for row in sweep(listed, tmp_path / "b", dtype=["float16", "float64"])] == [9, 10]


def test_a_large_call_can_be_scaled_down(tmp_path):
    (row,) = sweep(write(tmp_path / "big.txt", [calls.HUGE]), tmp_path / "out", scale_down=True)
    assert (row["case"], row["verdict"]) == (calls.HUGE, "match")
    assert opdiff.Case.parse(row["scaled"]).tensors[0].size < 2**24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dtype", "fp32"], "'fp32' is not a dtype"),
        (["--api", "nothing"], "no calls in"),
        (["--memory", "0"], "positive number of GB"),
        (["--gpus", "0"], "only one of"),
        (["--baseline", "nowhere"], "not the folder of a sweep"),
    ],
)
def test_wrong_usage_is_named(listed, tmp_path, capsys, options, message):
    assert cli(listed, "--out", tmp_path, *options) == 2
    assert message in capsys.readouterr().err


def test_a_file_that_is_not_ours_is_never_overwritten(swept, listed, tmp_path):
    write(tmp_path / "results.jsonl", ["precious"])
    with pytest.raises(opdiff.OpdiffError, match="not the folder of a sweep"):
        sweep(listed, tmp_path)
    with pytest.raises(opdiff.OpdiffError, match="would be overwritten"):
        swept.to_csv(listed)


def test_standard_input_and_the_exit_status(tmp_path, monkeypatch, capsys):
    for name, line, status in [("a", MATCH(n=2), 0), ("b", calls.OVERFLOW, 1), ("c", calls.CUT_OFF, 2)]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(line.encode("utf-16"))))
        assert cli("-", "--out", tmp_path / name) == status
    printed = capsys.readouterr()
    assert "inf-propagation" in printed.out and "comparing" in printed.err


def test_exports_keep_text_as_text(swept, tmp_path):
    frame = swept.to_frame()
    assert frame.groupby("cause").size()["missing-gradient"] == 3 and frame.case.iloc[-1] == HOSTILE
    swept.to_csv(tmp_path / "a.csv")
    with open(tmp_path / "a.csv", newline="", encoding="utf-8") as file:
        assert [row["case"] for row in csv.DictReader(file)] == [*frame.case[:-1], f"'{HOSTILE}"]
    swept.to_junit(tmp_path / "a.xml")
    suite = ElementTree.parse(tmp_path / "a.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["9", "4", "4"]
    assert len(suite.findall("testcase/failure")) == 4 and "<b>&\\x07]]>" in suite[-1].get("name")


def test_the_report_has_findings_first_then_gaps_then_shares(swept):
    page = swept.report().read_text("utf-8")
    places = [page.index(text) for text in ("missing-gradient", "has no kernel", "<th>bit-identical</th>")]
    assert places == sorted(places)
    assert [(api.api, api.share) for api in swept.agreement][-1] == ("paddle.add", 1)


def test_a_baseline_tells_fixed_from_new_and_fails_only_on_new(tmp_path, capsys):
    listed = write(tmp_path / "calls.txt", [calls.OLD_LOGIT, NO_LABEL_GRADIENT(n=2), calls.OVERFLOW])
    old = sweep(listed, tmp_path / "old", subject="paddle@3.0.0")
    write(listed, [NO_LABEL_GRADIENT(n=2), calls.OLD_LOGIT])
    assert cli(listed, "--out", tmp_path / "new", "--baseline", old.folder) == 0
    assert "1 fixed, 0 new, 1 remain" in capsys.readouterr().out
    changes = opdiff.load(tmp_path / "new").since(old)
    assert [(f.operator, f.cause) for f in changes.fixed] == [("paddle.logit", "nan-fill")]
    assert [(f.operator, f.cause) for f in changes.unchecked] == [("paddle.reciprocal", "absent")]
    assert cli("--out", old.folder, "--baseline", tmp_path / "new") == 1
    assert [row["fails"] for row in old.retest(1, subject="paddle", workers=0)] == [
        "no longer",
        "always",
        "always",
    ]


def test_a_crash_a_hang_and_an_unstable_line_cost_only_themselves(twins, tmp_path):
    listed = write(tmp_path / "calls.txt", [calls.CRASH, MATCH(n=1), calls.HANG, MATCH(n=2), calls.UNSTABLE])
    assert cli(listed, "--out", tmp_path / "out", "--twins", twins, "--timeout", 2) == 1
    assert [row["verdict"] for row in rows(tmp_path / "out")] == [
        "crash",
        "match",
        "timeout",
        "match",
        "differs",
    ]
    assert {(f.where, f.cause) for f in opdiff.load(tmp_path / "out").findings} == {
        ("reference forward", "crash"),
        ("reference forward", "timeout"),
        ("any", "unstable"),
    }


def test_a_retest_names_the_seeds_that_fail(twins, tmp_path, capsys):
    load_twins([twins])
    fails = (opdiff.check(calls.SOMETIMES, seed=seed).verdict == "differs" for seed in itertools.count())
    seed = next(seed for seed, pair in enumerate(itertools.pairwise(fails)) if pair == (True, False))
    listed = write(tmp_path / "calls.txt", [MATCH(n=1), calls.SOMETIMES, calls.SOMETIMES])
    assert cli(listed, "--out", tmp_path, "--seed", seed, "--no-diagnosis", "--retest", "--seeds", 2) == 1
    (row,) = map(json.loads, (tmp_path / "retest.jsonl").read_text().splitlines())
    assert (row["fails"], row["failing_seeds"], row["line"]) == ("sometimes", [seed], 2)
    assert "1 sometimes" in capsys.readouterr().out


def test_each_gpu_gets_a_process(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    environments = Placement(gpus="0,2-3").environments(Options("paddle:gpu", "torch:cuda"), 100)
    assert environments == [{"CUDA_VISIBLE_DEVICES": number} for number in "467"]
    with pytest.raises(opdiff.OpdiffError, match="needs a side on a device"):
        Placement(gpus="0").environments(Options(), 100)

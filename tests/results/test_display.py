"""A result in a terminal, in a notebook, as a frame, and on the command line."""

import io
import json

import numpy as np
import pytest
from sample_results import LINES, NAMES, OLD, result

import opdiff
from opdiff.cli import main
from opdiff.comparison.tables import share


@pytest.mark.parametrize("name", NAMES)
def test_every_verdict_leads_with_itself_and_says_why(name):
    found = result(name)
    why = (found.differences or [found])[0].summary.partition("\n")[0]
    assert str(found).startswith(found.verdict)
    assert why[:25] in str(found)
    assert f">{found.verdict}</span>" in found._repr_html_()
    assert "\x1b" not in str(found) and "<script" not in found._repr_html_()


def test_the_differing_elements_stand_beside_their_inputs():
    lines = str(result("logit")).splitlines()
    assert lines[0] == "differs · grad:x · nan-fill · torch is right"
    start = next(i for i, line in enumerate(lines) if line.split()[:1] == ["index"])
    assert [line.split()[:6] for line in lines[start : start + 4]] == [
        ["index", "x", "out", "upstream", OLD, "torch"],
        ["[0]", "-0.5", "nan", "1", "0", "nan"],
        ["[2]", "1.5", "nan", "1", "0", "nan"],
        [],
    ]
    assert "out (100%), grad:x (33.3%)" in lines[-1]


def test_a_notebook_also_gets_the_classes_and_the_twin():
    page = result("logit")._repr_html_()
    assert "by class" in page and "torch.logit" in page


def test_an_invalid_line_is_pointed_at():
    *_, line, caret = str(result("invalid")).splitlines()
    assert caret.index("^") - line.index("paddle") + 1 == result("invalid").to_dict()["column"]


def test_a_share_is_100_only_if_all_are_identical():
    shares = [share(part, 10**6) for part in (0, 1, 500_000, 10**6 - 1, 10**6)]
    assert shares == ["0%", "< 0.1%", "50.0%", "> 99.9%", "100%"]


def test_values_gives_both_sides():
    ours, theirs = result("label").values("grad:label")
    assert ours is None and theirs.shape == (2,)
    assert result("logit").values()[0][0] == 0
    with pytest.raises(opdiff.OpdiffError, match="Did you mean grad:x"):
        result("logit").values("grad:y")
    with pytest.raises(opdiff.OpdiffError, match="verdict is rejected"):
        result("rejected").values()


def test_a_frame_has_a_row_for_each_element():
    frame = result("embedding").to_frame()
    assert frame.index.names == ["i0", "i1", "i2"] and len(frame) == 30
    assert (frame.differs == (frame.x == 1)).all()
    assert (frame["abs"] == (frame[OLD] - frame.torch).abs()).all()
    assert [len(result(name).to_frame()) for name in ("scalar", "empty", "bfloat16")] == [1, 0, 1200]
    with pytest.raises(opdiff.OpdiffError, match="don't pair up"):
        result("shape").to_frame()


def test_a_comparison_reads_well():
    comparison = opdiff.compare(np.array([1.0, 0.0, 2.5]), np.array([1.0, np.nan, 2.0]))
    rows = [line.split() for line in repr(comparison).splitlines()]
    assert repr(comparison).startswith("2 of 3 elements differ.")
    assert ["[2]", "2.5", "2", "0.5", "0.25"] in [row[:5] for row in rows]
    assert "<td" in comparison._repr_html_()


def test_check_prints_one_json_object_for_each_line(capsys):
    assert main(["check", "--json", LINES["identical"]]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "match"
    assert main(["check", "--json", "--subject", OLD, LINES["logit"], LINES["invalid"]]) == 1
    assert [json.loads(x)["verdict"] for x in capsys.readouterr().out.splitlines()] == ["differs", "invalid"]
    assert main(["check", LINES["invalid"]]) == 2


def test_check_reads_a_log_from_stdin(capsys, monkeypatch):
    log = f"2025-01-02 03:04:05.6 test begin: {LINES['scalar']}\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(log.encode())))
    assert main(["check", "--details", "-"]) == 0
    assert "Measurements:" in capsys.readouterr().out


def test_check_goes_from_a_huge_call_to_the_files_of_a_pull_request(capsys, tmp_path):
    line = 'paddle.Tensor.logit(x=Tensor([143165577, 3, 2, 5],"float32"), )'
    files = [f"--{kind}={tmp_path / kind}" for kind in ("script", "test", "save")]
    assert main(["check", line, "--subject", OLD, "--scale-down", "--shrink", "--template", *files]) == 1
    assert capsys.readouterr().out.startswith("### PR Category")
    small = opdiff.load(tmp_path / "save")
    assert (small.inputs["x"].size, small.differences[0].cause) == (1, "nan-fill")
    assert (tmp_path / "script").read_text() == small.to_script()
    assert (tmp_path / "test").read_text() == small.to_test()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([LINES["logit"], "--script=a.py"], "for one call"),
        (["--script=a.py", "--test=a.py"], "a file of their own"),
        (["--save=nowhere/a"], "a folder that exists"),
        (["--json", "--template"], "doesn't go with"),
    ],
)
def test_check_refuses_options_that_would_lose_something(options, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(["check", LINES["logit"], *options]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

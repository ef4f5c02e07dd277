"""A sweep's folder loses nothing silently, and can be shared."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from sweep_samples import MATCH, OVERFLOW, QUIET, rows, write

import opdiff
from opdiff.cli import main


def sweep(paths, out, **options):
    return opdiff.sweep(paths, out=out, workers=0, **QUIET | options)


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    listed = write(
        tmp_path_factory.mktemp("folder") / "calls.txt", [MATCH(n=1), MATCH(n=2), OVERFLOW, MATCH(n=3)]
    )
    sweep(listed, listed.parent / "out")
    return listed


@pytest.fixture
def results(listed, tmp_path):
    return shutil.copytree(listed.parent / "out", tmp_path / "out") / "results.jsonl"


def third(change):
    return lambda lines: [*lines[:2], json.dumps(change(json.loads(lines[2]))).encode() + b"\n", lines[3]]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda lines: [*lines[:2], lines[2][:99]], "line 3 is cut off"),
        (
            lambda lines: [lines[0], bytes(50) + lines[1][50:], *lines[2:]],
            "line 2 is cut off, or is not JSON",
        ),
        (lambda lines: lines[:2], "it has 2 rows, and the sweep wrote 4"),
        (lambda lines: lines + lines[:1], "it has 5 rows"),
        (lambda lines: [], "it has 0 rows"),
        (
            third(lambda row: {k: v for k, v in row.items() if k != "agreement"}),
            "line 3 lacks a valid 'agreement'",
        ),
        (third(lambda row: row | {"differences": [{"where": "out"}]}), "line 3 lacks a valid 'cause'"),
        (third(lambda row: row | {"notes": None}), "line 3 lacks a valid 'notes'"),
    ],
)
def test_damage_is_reported_with_a_repair_that_works(listed, results, capsys, damage, problem):
    whole, table = results.read_bytes(), results.with_name("a.csv")
    results.write_bytes(b"".join(damage(whole.splitlines(keepends=True))))
    for use in (
        ["--out", results.parent, "--csv", table],
        [listed, "--out", table, "--baseline", results.parent],
    ):
        assert main(["sweep", *map(str, use)]) == 2
        message = capsys.readouterr().err
        assert problem in message and "run the sweep's command again" in message and not table.exists()
    sweep(listed, results.parent)
    assert results.read_bytes() == whole


def test_what_an_editor_does_is_no_damage(results):
    whole = rows(results.parent)
    results.write_bytes(b"\xef\xbb\xbf" + results.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert list(opdiff.load(results.parent)) == whole


def test_sweeping_another_list_does_not_hide_the_damage(results, tmp_path):
    results.write_bytes(results.read_bytes()[:-99])
    with pytest.raises(opdiff.OpdiffError, match=r"with all its inputs \(.*calls\.txt"):
        sweep(write(tmp_path / "other.txt", [MATCH(n=1)]), results.parent)


def test_no_file_names_a_path_of_this_machine(tmp_path, monkeypatch):
    for name in ("a", "b", "work"):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "calls.txt", [OVERFLOW])
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(home := Path(sys.executable).parents[2]))
    for name in ("IPYTHONDIR", "MPLCONFIGDIR"):  # Keep their caches out of that home, which is the checkout.
        monkeypatch.setenv(name, str(tmp_path / name))
    found = sweep(
        tmp_path / "*/calls.txt", tmp_path / "out", reference=f"torch@{sys.executable}", report=True
    )
    assert found.retest(1, workers=0, progress=False).counts == {"always": 1}
    assert [row["file"] for row in found] == [".../calls.txt", ".../b/calls.txt", "calls.txt"]
    files = {path.name: path.read_bytes() for path in found.folder.rglob("*") if path.is_file()}
    assert b"inf-propagation" in files["report.html"]
    paths = [f"{path}/".encode() for path in (tmp_path, home, Path(opdiff.__file__).parent)]
    assert [name for name, content in files.items() if any(path in content for path in paths)] == []


def test_the_memory_limit_holds_for_results_too(tmp_path):
    lines = [
        "paddle.ones(list[75000000,], )",
        'paddle.outer(Tensor([8660],"float32"), Tensor([8660],"float32"))',
    ]
    found = sweep(write(tmp_path / "calls.txt", [*lines, MATCH(n=100_000)]), tmp_path / "out", memory=0.1)
    assert [row["verdict"] for row in found] == ["too-large", "too-large", "match"]


def test_an_empty_tensor_with_impossible_sizes_is_no_error_of_ours():
    lines = [f'paddle.abs(Tensor([0,4294967296,{n}],"float32"))' for n in (4294967296, 4)]
    assert [opdiff.check(line).verdict for line in lines] == ["too-large", "match"]

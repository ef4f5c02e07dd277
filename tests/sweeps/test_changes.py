"""What is no longer checked never counts as fixed. The rows are edited, so no side runs."""

import json
import shutil
from pathlib import Path

import pytest

import opdiff
from opdiff.cli import main
from opdiff.sweeps.retest import _outcome

pytestmark = pytest.mark.quick
STORED = Path(__file__).parents[1] / "released/f3b5df4/sweep"


def edited(folder, verdict, changes):
    """A copy of the stored sweep, with these changes to each row that has this verdict."""
    results = shutil.copytree(STORED, folder) / "results.jsonl"
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    assert verdict in [row["verdict"] for row in rows]
    results.write_text(
        "".join(json.dumps(r | changes if r["verdict"] == verdict else r) + "\n" for r in rows)
    )
    return folder


def test_a_difference_that_a_crash_now_hides_is_not_fixed(tmp_path):
    now = edited(tmp_path / "now", "differs", {"verdict": "crash", "checked": [], "differences": []})
    changes = opdiff.load(now).since(STORED)
    assert changes.fixed == [] and {finding.cause for finding in changes.new} == {"crash"}


def test_only_more_errors_than_the_baseline_has_fail_the_run(tmp_path):
    first, second = (str(edited(tmp_path / name, "match", {"verdict": "error"})) for name in "ab")
    assert main(["sweep", "--out", first, "--baseline", str(STORED)]) == 2
    assert main(["sweep", "--out", first, "--baseline", second]) == 0


def test_a_call_that_a_retest_could_not_run_has_not_stopped_failing():
    assert _outcome({0: "match", 1: "no-kernel"})["fails"] == "not compared"
    assert _outcome({0: "match", 1: "random"})["fails"] == "no longer"


def test_a_failure_is_not_new_because_one_sweep_had_no_diagnosis(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "quick")
    results, manifest = folder / "results.jsonl", json.loads((folder / "sweep.json").read_text())
    results.write_text(results.read_text().replace('"missing-gradient"', '"unexplained"'))
    assert opdiff.load(folder).since(STORED).new
    manifest["signature"]["diagnose"] = False
    (folder / "sweep.json").write_text(json.dumps(manifest))
    assert not opdiff.load(folder).since(STORED).new and not opdiff.load(STORED).since(folder).new

"""Real differences between Paddle and torch. Their causes and right sides are model-labelled."""

import json
import re
from pathlib import Path

import pytest

import opdiff

pytestmark = pytest.mark.usefixtures("without_mechanisms")

ROWS = [
    json.loads(line)
    for line in Path(__file__).parents[1].joinpath("known_answers.jsonl").read_text().splitlines()
]
PORTABLE = [row for row in ROWS if "SIMD" not in row.get("note", "")]


@pytest.mark.parametrize("side", ["paddle@3.0.0", "paddle"])
@pytest.mark.parametrize("row", PORTABLE, ids=lambda row: row["id"])
def test_known_answer(row, side):
    result = opdiff.check(row["line"], side, audit=True)
    measured_here = result.subject.version in ("3.0.0", "3.3.1") and result.subject.hardware == "x86_64"
    if not (measured_here or row["id"].startswith("core-")):
        pytest.skip("the answer was measured on the x86-64 wheels of 3.0.0 and 3.3.1")
    here = re.compile(re.escape(row["where"]) + r"($|[\[:])")
    found = [d for d in result.differences if here.match(d.where) and d.cause != "shared-error"]

    assert result.verdict in ("match", "differs", "no-kernel"), result.summary
    assert bool(found) == (("3.0.0" if "@" in side else "3.3.1") in row["differs_on"])
    for difference in found:
        assert difference.cause in row["causes"]
        assert difference.right in (row["right"], row.get("also_right"))
    if row.get("right") == "neither" and not found:
        assert any(note.kind == "shared-error" and here.match(note.where) for note in result.notes)


@pytest.mark.parametrize(
    ("name", "side", "rule"),
    [
        ("core-reciprocal", "paddle", "|x| < 5.4e-20"),
        ("core-logit", "paddle@3.0.0", "x < 0 or x > 1"),
        ("core-embedding", "paddle", "x = 1"),
        ("relu-nan", "paddle@3.0.0", "x is NaN"),
        ("maximum-tie-grad", "paddle@3.0.0", "x = y"),
    ],
)
def test_the_differing_elements_are_described_by_a_rule(name, side, rule):
    line = next(row["line"] for row in ROWS if row["id"] == name)
    assert opdiff.check(line, side).differences[0].rule == rule

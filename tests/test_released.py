"""What was released keeps working: the files that it wrote, and its names, arguments and flags."""

import csv
import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import interface
import pytest
from sweep_samples import QUIET, rows, write

import opdiff
from opdiff.cli import main
from opdiff.notebook.reports.config import load_config
from opdiff.sides.named import resolve
from opdiff.text.phrases import Phrase, catalogue

RELEASES = Path(__file__).parent / "released"
RELEASE = RELEASES / "9bceb58"
CHANGED_DEFAULTS = {"weights='copy'": "weights='auto'"}  # each has its upgrade step in CHANGELOG.md
SAVED = {
    "9bceb58/crash": "crash",
    "9bceb58/elementwise_gradient": "differs",
    "9bceb58/pair": "differs",
    "f3b5df4/layer": "differs",
    "f3b5df4/patched": "differs",
    "f3b5df4/recorded": "differs",
    "f3b5df4/second_order": "differs",
}


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(copy := shutil.copytree(RELEASE, tmp_path / "released"))
    return copy


def pinned(commands):
    files = RELEASES.glob("*/interface.jsonl")
    text = "".join(file.read_text() for file in files)
    for before, now in CHANGED_DEFAULTS.items():
        text = text.replace(before, now)
    entries = map(json.loads, text.splitlines())
    return [entry for entry in entries if entry[0].startswith("opdiff ") == commands]


def accepts(now, before):
    """Positional parameters keep their places. A parameter may gain a default, and a new one needs one."""

    def same(a, b):
        return b.removeprefix("keyword ") in (a.removeprefix("keyword "), a.partition("=")[0])

    positional = [p for p in before if not p.startswith(("keyword ", "**"))]
    return (
        all(same(a, b) and not a.startswith("keyword ") for a, b in zip(now, positional, strict=False))
        and all(any(same(a, b) for a in now) for b in before)
        and all(a in before or "=" in a or "*" in a for a in now)
    )


def test_every_name_takes_its_arguments(tmp_path):
    things = {"opdiff": opdiff} | interface.objects(tmp_path)
    members = {kind: interface.members(thing) for kind, thing in things.items()}
    assert [
        (kind, name)
        for kind, name, before in pinned(commands=False)
        if name not in members[kind] or (before is not None and not accepts(members[kind][name], before))
    ] == []


def test_every_flag_keeps_its_default_and_its_choices():
    now = interface.flags()
    assert [
        (command, flag)
        for command, flag, before in pinned(commands=True)
        if now[command].get(flag, [])[: len(before)] != before
    ] == []


def test_the_commands_run_with_their_flags(released, capsys):
    write(released / "twins.py", [])
    run = "--reference torch --seed 1 --timeout 30 --twins twins.py"
    line, plain = shlex.quote(interface.LINE), shlex.quote('paddle.abs(Tensor([2],"float32"))')
    folder = "--out new --workers 0 --no-report"
    for command, status, printed in [
        (f"check {line} {run} --subject paddle --audit --scale-down --details", 1, "grad:x"),
        (f"check {line} --shrink --budget 0.2 --json --script a.py --test b.py --save c", 1, '"format": 1'),
        (f"check {line} --bitwise --markdown --template --lang zh", 1, "PR Category"),
        (f"history {plain} paddle {run} --rtol 0.1 --atol 0.1 --audit --json", 0, '"changes": []'),
        (f"history {plain} paddle --bitwise --markdown --lang zh", 0, "paddle.abs"),
        (f"probe {plain} {run} --subject torch --budget 0.1 --json", 0, '"complete"'),
        (f"sweep calls.txt {folder} {run} --subject paddle --api reciprocal --dtype float32 --memory 1"
         " --scale-down --rtol 0.1 --atol 0.1 --audit --no-diagnosis --csv a.csv --junit a.xml", 1, "1 of 1"),
        (f"sweep {folder} --retest --seeds 1", 1, "1 always"),
        (f"sweep {folder} --baseline sweep --lang zh", 0, "遗留 1 项"),
        ("triage sweep --from calls.txt --to b.txt --cause missing-gradient --verdict differs"
         " --api nextafter --copy --dry-run", 0, "paddle.nextafter"),
        (f"new {plain} --name own --subject paddle --reference torch --seed 1", 0, "own.yaml"),
        ("doctor torch", 0, "version"),
    ]:  # fmt: skip
        assert (main(shlex.split(command)), command) == (status, command)
        assert printed in capsys.readouterr().out, command
    assert all((released / name).stat().st_size for name in ("a.py", "b.py", "c", "a.csv", "a.xml"))


@pytest.mark.quick
@pytest.mark.parametrize(("name", "verdict"), SAVED.items())
def test_a_saved_result_opens_exports_and_is_saved_again(name, verdict, tmp_path):
    result = opdiff.load(RELEASES / f"{name}.opdiff")
    assert result.verdict == verdict and str(result.summary) in " ".join(repr(result).split())
    assert verdict in result._repr_html_() and result.to_markdown("zh") != result.to_markdown()
    if name != "f3b5df4/layer":  # a model's layer has no reproducer
        compile(result.to_script(), name, "exec")
    if verdict == "differs":
        assert result.to_frame()["differs"].sum() == result.differences[0].count
        assert result.plot().axes
    assert opdiff.load(result.save(tmp_path / "again")).to_dict() == result.to_dict()


@pytest.mark.quick
@pytest.mark.parametrize("name", SAVED)
def test_every_saved_sentence_has_its_chinese(name):
    def templates(value):
        if isinstance(value, Phrase):
            yield value.template
            for part in value.values.values():
                yield from templates(part)

    result = opdiff.load(RELEASES / f"{name}.opdiff")
    sentences = [result.summary, *(note.summary for note in result.notes)]
    sentences += [text for found in result.differences for text in (found.summary, *found.evidence)]
    used = {template for sentence in sentences for template in templates(sentence)}
    assert used and used - catalogue("zh").keys() == set()


def test_a_dump_is_judged():
    result = opdiff.check(RELEASES / "f3b5df4/dump.npz")
    assert [(d.where, d.cause, d.right) for d in result.differences] == [
        ("grad:x", "singular-gradient", "reference")
    ]


def test_a_saved_result_runs_again_on_its_inputs():
    saved = opdiff.load(RELEASE / "elementwise_gradient.opdiff")
    again = saved.rerun()
    assert [x.tolist() for x in again.values("grad:x")] == [x.tolist() for x in saved.values("grad:x")]


@pytest.mark.quick
@pytest.mark.parametrize("release", ["9bceb58", "f3b5df4"])
def test_a_sweep_opens_whole_and_exports(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASES / release, tmp_path / release))
    sweep = opdiff.load("sweep")
    assert list(sweep) == rows(sweep.folder) and sweep.finished
    assert sweep.counts == json.loads((sweep.folder / "findings.json").read_text())["counts"]
    assert any(found.example.endswith("values=[1e-20]), ) upstream=[1e-05]") for found in sweep.findings)
    assert sweep.to_markdown("zh") != sweep.to_markdown()
    assert main(["sweep", "--out", "sweep", "--csv", "a.csv", "--junit", "a.xml"]) == 1
    with open("a.csv", newline="") as file:
        assert [row["verdict"] for row in csv.DictReader(file)] == list(sweep.to_frame().verdict)
    assert ElementTree.parse("a.xml").find("testsuite").get("failures") == "3"


def test_an_export_does_not_replace_the_list_of_a_sweep(released):
    with pytest.raises(opdiff.OpdiffError, match="would be overwritten"):
        opdiff.load("sweep").to_csv("calls.txt")


def test_rows_that_a_sweep_has_lost_are_missed(released):
    write(released / "sweep/results.jsonl", map(json.dumps, rows(released / "sweep")[:2]))
    with pytest.raises(opdiff.OpdiffError, match=r"it has 2 rows, and the sweep wrote 12.*opdiff 0\.1\.0"):
        opdiff.load("sweep")


def test_a_sweep_is_a_baseline_even_where_a_cause_was_corrected(released):
    now = opdiff.sweep("calls.txt", "now", api="abs,reciprocal,nextafter", workers=0, **QUIET)
    results, manifest = released / "sweep/results.jsonl", released / "sweep/sweep.json"
    results.write_text(results.read_text().replace("inf-propagation", "hidden-constant"))
    manifest.write_text(manifest.read_text().replace("3.3.1", "3.3.0"))
    changes = now.since("sweep")
    assert (changes.new, changes.fixed) == ([], [])
    assert sorted((group.operator, group.where) for group in changes.remaining) == [
        ("paddle.nextafter", "grad:x"),
        ("paddle.nextafter", "grad:y"),
        ("paddle.reciprocal", "grad:x"),
    ]

    earlier = rows(released / "sweep")
    del earlier[4]["differences"][0]  # nextafter's grad:x agreed in that build
    write(results, map(json.dumps, earlier))
    assert [(group.operator, group.where) for group in now.since("sweep").new] == [
        ("paddle.nextafter", "grad:x")
    ]


def test_configs_keep_their_meaning(released):
    shutil.copytree(Path(__file__).parents[1] / "notebooks", released / "notebooks")
    config = load_config(released / "configs/logit.yaml")
    assert config.parameters == {"subject": "paddle@3.0.0", "fixed": "paddle", "reference": "torch"}
    assert resolve("paddle-compatible").flags == (("FLAGS_use_accuracy_compatible_kernel", True),)
    assert resolve("torch-autocast").mode == "autocast:bfloat16"

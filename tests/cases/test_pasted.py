"""Arguments, stdin, files and cells give the same calls, and say which of them failed on a GPU."""

import io
import json
import sys

import pytest

import opdiff
from opdiff.cli import main
from opdiff.notebook import magic

RECIPROCAL = 'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'
ABS = 'paddle.abs(Tensor([2],"float32"), )'
NEG = 'paddle.neg(Tensor([2],"float32"), )'
MIXED = f"- {RECIPROCAL}\n[accuracy error] {ABS}\n"
LOG = f"""10:00 GPU 0 7 test begin: {ABS}
[Pass] {ABS}
10:01 GPU 0 7 test begin: {NEG}
[Pass] {NEG}
10:02 GPU 1 8 test begin: {ABS}
[accuracy error] backward  {ABS}
"""


def warns(row):
    return [note["kind"] for note in row["notes"]] == ["failed-on-gpu"]


@pytest.mark.parametrize("way", ["argument", "stdin", "file"])
def test_a_log_line_makes_no_other_call_vanish(way, tmp_path, monkeypatch, capsys):
    (path := tmp_path / "calls.txt").write_text(MIXED, "utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert main(["check", "--json", {"argument": MIXED, "stdin": "-", "file": str(path)}[way]]) == 1
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(row["case"], row["verdict"]) for row in rows] == [(RECIPROCAL, "differs"), (ABS, "match")]


def test_a_match_on_the_cpu_says_that_the_call_failed_on_a_gpu(shell):
    assert not opdiff.check(f"[accuracy error] {ABS}").notes
    result = opdiff.check(f"[cuda error] {ABS}")
    assert result.verdict == "match" and "failed on a GPU (cuda error)" in result.to_markdown()
    assert "GPU 上失败" in result.to_markdown("zh")
    assert [warns(result.to_dict()) for result in shell.run_cell_magic("opdiff", "", LOG)] == [True, False]


def test_a_sweep_says_so_at_that_place_also_after_resuming(tmp_path):
    for name, text in (("a.log", LOG), ("b.txt", ABS)):
        (tmp_path / name).write_text(text)
        sweep = opdiff.sweep(tmp_path / name, out=tmp_path / "out", workers=0, report=False)
    rows = map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines())
    assert list(map(warns, rows)) == [False, False, True, False]
    assert "did not on a GPU in their log: 1." in sweep.to_markdown()


def test_triage_moves_a_wrapped_call_whole(tmp_path):
    wrapped = ABS.replace("(", "(\r\n    ", 1) + "\r\n"
    (source := tmp_path / "a.txt").write_bytes(f"\ufeff- [ ] {NEG}\r\n{wrapped}# end".encode("utf-16-be"))
    opdiff.sweep(source, out=tmp_path / "out", workers=0, report=False)
    files = ["--from", str(source), "--to", str(tmp_path / "b.txt")]
    assert main(["triage", str(tmp_path / "out"), "--api", "abs", *files]) == 0
    assert source.read_bytes().decode("utf-16-be") == f"\ufeff- [ ] {NEG}\r\n# end"
    assert (tmp_path / "b.txt").read_bytes().decode("utf-16-be") == f"\ufeff{wrapped}"


def test_an_interrupted_cell_keeps_what_it_found(shell, monkeypatch, capsys):
    def check(call, **options):
        if call == NEG:
            raise KeyboardInterrupt
        return opdiff.check(call, **options)

    monkeypatch.setattr(magic, "check", check)
    results = shell.run_cell_magic("opdiff", "found", f"{ABS}\n{NEG}\n{RECIPROCAL}")
    assert results is shell.user_ns["found"] and [result.verdict for result in results] == ["match"]
    assert "2 of 3 were not checked" in repr(results)
    assert capsys.readouterr().err.count("Interrupted") == 1

import os

import pytest
from sweep_samples import CUT_OFF, MATCH, NO_LABEL_GRADIENT, OVERFLOW, QUIET, write

import opdiff
from opdiff.cli import main

LABEL, OTHER = NO_LABEL_GRADIENT(n=2), NO_LABEL_GRADIENT(n=3)
CAUSE = "--cause", "missing-gradient"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("triage")
    listed = write(home / "calls.txt", [LABEL, OTHER, MATCH(n=2), OVERFLOW, CUT_OFF])
    return opdiff.sweep(listed, out=home / "out", workers=0, **QUIET).folder


@pytest.fixture
def a(tmp_path):
    return write(tmp_path / "a.txt", [LABEL, MATCH(n=2), OVERFLOW, LABEL, CUT_OFF, OTHER])


@pytest.fixture
def b(tmp_path):
    return tmp_path / "b.txt"


@pytest.fixture
def triage(folder, a, b):
    return lambda *options: main(["triage", str(folder), "--from", str(a), "--to", str(b), *options])


def lines(path):
    return path.read_text().splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_every_other_byte_stays_and_twice_is_once(triage, a, b, encoding):
    rest = f"# 注释\r\n\r\n {MATCH(n=2)} \n# {LABEL}\r\n{NO_LABEL_GRADIENT(n=7)}\r\n"
    a.write_bytes(f"'{LABEL}'  # known\r\n{rest}{OTHER}".encode(encoding))
    a.chmod(0o640)
    b.write_bytes(b"# kept\n\xff")
    for _ in range(2):
        assert triage(*CAUSE) == 0
        assert a.read_bytes() == rest.encode(encoding) and a.stat().st_mode & 0o777 == 0o640
        assert b.read_bytes() == b"# kept\n\xff" + f"\n'{LABEL}'  # known\n{OTHER}\n".encode()


def test_a_copy_keeps_duplicates_and_is_not_made_twice(triage, a, b):
    before = a.read_bytes()
    assert triage(*CAUSE, "--copy") == triage(*CAUSE, "--copy") == 0
    assert a.read_bytes() == before and lines(b) == [LABEL, LABEL, OTHER]


@pytest.mark.parametrize(
    ("criteria", "taken"),
    [
        (["--verdict", "match,invalid"], [MATCH(n=2), CUT_OFF]),
        (["--verdict", "differs", "--api", "paddle.recip*", "--api", "add"], [OVERFLOW]),
    ],
)
def test_a_dry_run_prints_the_lines_and_changes_nothing(triage, a, b, capsys, criteria, taken):
    before = a.read_bytes()
    assert triage(*criteria, "--dry-run") == 0
    assert capsys.readouterr().out.splitlines() == taken
    assert a.read_bytes() == before and not b.exists()


@pytest.mark.parametrize("step", range(4))
def test_an_interruption_loses_no_line_and_the_next_run_finishes(triage, a, b, monkeypatch, step):
    before, steps, sync = lines(a), iter(range(9)), os.fsync

    def interrupted(descriptor):  # each file is synced once before it is replaced, and once after
        if next(steps) == step:
            raise KeyboardInterrupt
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", interrupted)
    assert triage(*CAUSE) == 130
    assert lines(a) == before or lines(b) == [LABEL, LABEL, OTHER]
    assert triage(*CAUSE) == 0
    assert (lines(a), lines(b)) == ([MATCH(n=2), OVERFLOW, CUT_OFF], [LABEL, LABEL, OTHER])


def test_mistakes_are_refused_before_anything_changes(triage, a, b, capsys):
    before = a.read_bytes()
    assert triage() == triage("--cause", "missing") == 2
    write(b, [f"2025-01-01 test begin: {LABEL}"])
    assert triage(*CAUSE) == 2
    b.unlink()
    b.symlink_to(a)
    assert triage(*CAUSE) == 2
    errors = capsys.readouterr().err
    assert all(text in errors for text in ("say which lines", "not a cause", "is a log", "the same file"))
    assert a.read_bytes() == before

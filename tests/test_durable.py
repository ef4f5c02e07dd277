"""Every file is written in one way, which never loses the old one."""

import os
import re
import resource
from pathlib import Path

import pytest
from sweep_samples import OVERFLOW

import opdiff
from opdiff.cli import main
from opdiff.durable import replacing, write_whole


def test_a_failed_writer_leaves_nothing_in_the_file_of_another(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(KeyError), replacing(path) as slow:
        write_whole(path, "whole")
        slow.write(b"part of a failure")
        slow.flush()
        raise KeyError
    assert path.read_text() == "whole" and list(tmp_path.iterdir()) == [path]


def test_the_last_writer_to_end_wins(tmp_path):
    with replacing(path := tmp_path / ("a" * 250)) as slow:
        slow.write(b"la")
        write_whole(path, "the first to end")
        slow.write(b"st")
    assert path.read_text() == "last"


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(path, "r+b", buffering=0) as reader:
        write_whole(path, "text")
        assert path.is_fifo() and reader.read(9) == b"text"


@pytest.mark.parametrize("flag", ["--script", "--test", "--save"])
def test_a_full_disk_keeps_the_old_file(tmp_path, capsys, flag):
    (path := tmp_path / "old").write_text("precious")
    opdiff.check(OVERFLOW)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        main(["check", OVERFLOW, flag, str(path)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in capsys.readouterr().err
    assert path.read_text() == "precious" and list(tmp_path.iterdir()) == [path]


def test_no_module_writes_a_file_in_place():
    files = Path(opdiff.__file__).parent.rglob("*.py")
    assert [path.name for path in files if re.search(r"\.write_(text|bytes)\(", path.read_text())] == []

import io
import json

import pytest

from opdiff.cases import logs
from opdiff.cases.logs import calls_in, numbered_calls, read_lines
from opdiff.errors import OpdiffError

A = 'paddle.logit(Tensor([2, 3],"float32"), )'
B = 'paddle.einsum("a(#)//", Tensor([4],"float64"), name="", ) upstream=[1,2]'


def read(data):
    return list(numbered_calls(read_lines(io.BytesIO(data), "calls.txt")))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"]
)
def test_a_list_reads_the_same_however_it_was_saved(encoding, newline):
    text = newline.join(["# 精度", A, "", f"  {B}\t", A])
    assert read(text.encode(encoding)) == [(2, A), (4, B), (5, A)]


@pytest.mark.parametrize("call", [A, B])
@pytest.mark.parametrize(
    "dress",
    [
        "'{}'".format,
        '"{}"'.format,
        "- `{}`".format,
        "12. {}".format,
        "{}  # fails (on 3.0)".format,
        "'{}',  # it's old".format,
        "\ufeff{}\u200b\xa0;".format,
        "python engine.py --api_config='{}' --accuracy=True".format,
        lambda call: json.dumps(call) + ",",
        lambda call: '"' + call.replace('"', '""') + '"',
        lambda call: call.replace('"', "“", 1).replace('"', "”"),
    ],
)
def test_what_surrounds_a_call_is_dropped(dress, call):
    assert list(calls_in(dress(call))) == [call]


def test_damaged_lines_of_a_list_are_kept_to_be_reported():
    damaged = [A[:20], A + A, "hello", f"{A} and more"]
    assert list(calls_in("\n".join(damaged))) == damaged


def test_a_log_of_2025_gives_each_call_once():
    log = f"""Namespace(accuracy=True)
2025-06-01 10:00:00.1 GPU 0 11 test begin: {A}W0601 10:00:00 a warning (glued on)
2025-06-01 10:00:00.2 test begin: {B}
[accuracy error] backward  {A}
 Not equal to tolerance
paddle.logit() got an unexpected argument
    paddle.logit(x)
[not compare] None
\x1b[32m[Pass]\x1b[0m {B}
2025-06-01 10:00:01 test begin: {A}2025-06-01 10:00:01 test begin: {B[:30]}
"""
    assert read(log.encode()) == [(2, A), (3, B), (10, A), (10, B[:30])]


def test_a_log_of_2026_gives_each_call_once():
    log = f""">>> CASE 1f | 10:00:00 | Paddle 3.3.1 | GPU 0 | PID 7 | Slot 0
{A}
[paddle_accuracy] backward | tensor 1/1 | paddle.allclose(a, b) failed | {A}
<<< CASE 1f | FAIL | 3 ms
>>> CASE 20 | 10:00:01 | Paddle 3.3.1 | GPU 0 | PID 7 | Slot 0
{B}
<<< CASE 20 | PASS | 3 ms
"""
    assert read(log.encode()) == [(2, A), (6, B)]


def test_outcome_lines_alone_are_enough():
    excerpt = f"[paddle error] {A}\n[paddle_accuracy] forward | tensor 1/2 | off | {B}\n"
    assert list(calls_in(excerpt)) == [A, B]


def test_an_endless_line_costs_only_itself(monkeypatch):
    monkeypatch.setattr(logs, "MAX_LINE", 100)
    assert read(f"{'x' * 1000}\n{A}".encode()) == [(1, "x" * 100), (2, A)]


@pytest.mark.parametrize(("data", "cause"), [(b"\x1f\x8b\x08", "archive"), (bytes(range(256)), "not a text")])
def test_other_files_are_refused_by_name(data, cause):
    with pytest.raises(OpdiffError, match=f"calls.txt is.* {cause}"):
        read(data)

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opdiff
from opdiff.cases.case import Case
from opdiff.cases.files import read_lines
from opdiff.cases.logs import calls_in, gpu_failure, numbered_calls
from opdiff.cases.reading import MAX_LINE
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


@pytest.mark.parametrize(
    "text",
    [
        'paddle.abs（Tensor([2],"float32")）',
        'paddle.abs(Tensor([2],"float32"))\u3000upstream=[1]',
        'paddle.einsum("i，i", Tensor([2],"float32"), Tensor([2],"float32"))',
    ],
)
def test_full_width_punctuation_in_gbk_is_refused_for_its_encoding(text):
    ((_, call),) = read(text.encode("gbk"))
    with pytest.raises(ValueError, match="GBK"):
        Case.parse(call)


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
    damaged = [
        A[:20],
        A + A,
        "hello",
        f"{A}.sum()",
        f"{A} upsteam=[1]",
        f"{A}, axis=0, )",
        f"{A} upstream=[1,",
    ]
    assert list(calls_in("\n".join(damaged))) == damaged


def test_a_log_of_2025_gives_each_call_once():
    log = f"""Namespace(accuracy=True)
2025-06-01 10:00:00.1 GPU 0 11 test begin: {A}W0601 10:00:00 a warning (glued on)
2025-06-01 10:00:00.2 test begin: {B}
[accuracy error] backward  {A}
 Not equal to tolerance
ACTUAL: (shape=torch.Size([2]), dtype=torch.float16)
tensor([[-0.5850, 0.9492],
        [ 0.7563, 0.7061]], dtype=torch.float16)
Tensor(shape=[1], dtype=float32, place=Place(gpu:0), stop_gradient=True, [1.])
array([1., 2.], dtype=float32)
paddle.logit() got an unexpected argument
    paddle.logit(x)
[not compare] None
\x1b[32m[Pass]\x1b[0m {B}
2025-06-01 10:00:01 test begin: {A}2025-06-01 10:00:01 test begin: {B[:30]}
"""
    assert read(log.encode()) == [(2, A), (3, B), (15, A), (15, B[:30])]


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


def test_an_endless_line_costs_only_itself_and_names_the_limit():
    endless = A.replace('"float32"', '"float32",values=[' + "1," * MAX_LINE + "]")
    [(_, cut), after] = read(f"{endless}\n{A}".encode())
    assert after == (2, A) and len(cut) < 1000
    for result in map(opdiff.check, (cut, endless)):
        assert result.verdict == "invalid" and "16,777,216 characters" in result.summary


def test_a_log_with_holes_and_stray_bytes_is_read():
    data = bytes(5001) + f"test begin: {A}\n".encode() + b"\xff\x80\n" + f"[oom] {B}".encode()
    assert read(data) == read(data[4700:]) == [(1, A), (3, B)]


def wrapped(call):
    return (
        call.replace("(", "(\n    ", 1).replace("), ", "),  # an argument\n    ", 1).replace(") up", ")\nup")
    )


def hard_wrapped(call):
    at = call.index("float") + 2
    return f"{call[:at]}\n{call[at:]}"


FORMS = [
    *(
        form.format
        for form in [
            "{}", "    {}", "\t{};", "- {}", "- [ ] {}", "* [x] `{}`", "> 3) {}", "`{}`", "```{}```",
            "```python\n{}\n```", "```python {} ```", "**{}**", "| 7 | `{}` | fails |", "{}\tFAIL",
            "On 3.0 (CPU), {} fails.", "失败：{}。", "{} <- since #12", "1.{}", "print({})",
            "[accuracy error] {}", "[accuracy error] backward  {} ", "[oom] {}", "[timeout] {}", "[Pass] {}",
            "[both_error] {}", "2025-06-01 10:00:00 [paddle error] {}", "log_7.log:12:[cuda error] {}",
            "- [ ] `[paddle_bitwise] {}`", "[paddle_cuda] forward | paddle.allclose(a, b) failed | {}",
            "2025-06-01 10:00:00.1 GPU 0 11 test begin: {0}\n[Pass] {0}",
            ">>> CASE 1f | 10:00 | GPU 0 | PID 7\n{0}\n[pass] {0}\n<<< CASE 1f | PASS | 3 ms",
            "[1/2 50.0%] PADDLE_CRASH | exit -11 | {}", "[case] RETRY | {}",
        ]
    ),
    wrapped,
    hard_wrapped,
    lambda call: "[oom] " + hard_wrapped(call),
    lambda call: "\n".join(f"> {line}" for line in wrapped(call).splitlines()),
    lambda call: call.translate(str.maketrans("(),=", "（），＝")),
    lambda call: call.replace("paddle.nn.functional.", "F."),
    lambda call: call.replace('Tensor([2],"', 'Tensor(shape=[2], dtype="'),
    lambda call: json.dumps({"case": call}),
]  # fmt: skip
CALLS = [
    'paddle.nn.functional.softmax(Tensor([2],"float32"), {}, )',
    'paddle.Tensor.scale(Tensor([2],"float32",values=[1e-20,0.5]), {}) upstream=[1e-05,1]',
    'paddle.full([2], {}, "float32")',
]
NOISE = [
    "",
    "",
    "# a note",
    "--- RUNNING",
    "Not equal (to tolerance",
    "1) see below",
    'paddle.abs(Tensor([2],"flo',
]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.tuples(*map(st.sampled_from, (FORMS, CALLS, NOISE))), min_size=1, max_size=8))
def test_every_call_is_found_in_any_mix_of_forms(entries):
    calls = [call.format(i) for i, (_, call, _) in enumerate(entries)]
    text = "\n".join(f"{form(call)}\n{noise}" for call, (form, _, noise) in zip(calls, entries, strict=True))
    found = [call for call in calls_in(text) if call not in NOISE]
    assert list(map(opdiff.Case.parse, found)) == list(map(opdiff.Case.parse, calls))
    assert text.count(NOISE[-1] + "\n") + text.endswith(NOISE[-1]) == list(calls_in(text)).count(NOISE[-1])


@pytest.mark.parametrize("form", FORMS)
def test_a_case_is_read_from_any_pasted_form(form):
    assert opdiff.Case.parse(form(call := CALLS[0].format(0))) == opdiff.Case.parse(call)


def test_no_call_is_lost_with_a_line_end():
    calls = [CALLS[2].format(i) for i in range(4)]
    text = "{} 10:00 test begin: {}[oom] {}\n>>> CASE 1f | GPU 0 {}".format(*calls)
    assert list(calls_in(text)) == calls


def test_each_call_on_a_line_counts_but_not_one_in_a_comment():
    assert list(calls_in(f"Both `{A}` and `{B}` fail  \n{A}  # not {B}\n# {B}")) == [A, B, A]


def test_a_log_keeps_damaged_calls_and_own_operators_but_no_traceback():
    own = 'mine.swish(Tensor([2],"float32"), )'
    log = f"""Namespace(api_config='{A}')
test begin: {A}
  File "run.py", line 3, in main
    paddle.zeros([2, 3])
  {A[:20]}
[timeout] {own}
"""
    assert read(log.encode()) == [(2, A), (5, A[:20]), (6, own)]


@pytest.mark.parametrize(
    ("log", "failures"),
    [
        (f"1 GPU 0 7 test begin: {A}\n1 GPU 1 8 test begin: {B}\n[accuracy error] {A}\n[Pass] {B}", ["accuracy error", None]),
        (f"1 GPU 0 7 test begin: {A}\n[not compare] None", ["not compare"]),
        (f"1 GPU 0 7 test begin: {A}\n1 test begin: {B}", ["no outcome", None]),
        (f"1 GPU 0 7 test begin: {A}\n[numpy error] {A}", [None]),
        (f"Namespace(test_cpu=True)\n1 GPU 0 7 test begin: {A}\n[paddle error] {A}", [None]),
        (f"[accuracy error] {A}\n[cuda error] {B}", [None, "cuda error"]),
        (f">>> CASE 1f | GPU 0\n{A}\n<<< CASE 1f | TIMEOUT\n>>> CASE 20 | CPU\n{B}\n[oom] {B}", ["TIMEOUT", None]),
        (f">>> CASE 1f | GPU 0\n{A}\n[config_parse] {A}\n<<< CASE 1f | FAIL", [None]),
        (
            f">>> TEST RUN | 10:00\nCompute: 8 GPUs | 8 workers\n[1/2 50.0%] PADDLE_CRASH | exit -11 | {A}\n"
            f"[1/2 50.0%] Forecast | 2.0 case/s\n[2/2 100.0%] PASS | {B}\n--- RESULT",
            ["PADDLE_CRASH", None],
        ),
    ],
)  # fmt: skip
def test_a_log_tells_which_calls_failed_on_a_gpu(log, failures):
    assert list(map(gpu_failure, calls_in(log))) == failures


@pytest.mark.parametrize(("data", "cause"), [(b"\x1f\x8b\x08", "archive"), (bytes(range(256)), "not a text")])
def test_other_files_are_refused_by_name(data, cause):
    with pytest.raises(OpdiffError, match=f"calls.txt is.* {cause}"):
        read(data)


@pytest.mark.parametrize("zeros", [4, 100_000])
def test_a_rotated_log_that_begins_with_zeros_is_still_utf_8(zeros):
    assert read(bytes(zeros) + f"test begin: {A}\n".encode()) == [(1, A)]

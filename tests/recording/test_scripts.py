import json

import pytest

import opdiff
from opdiff.cli import main

RAISES = """\
import sys
from paddle import to_tensor, zeros
print("given", sys.argv[1:], __name__)
x = to_tensor([1.0, 2, 3])
x[zeros([0], "int64")] = to_tensor([5.0])
"""
CRASHES = """\
import os, torch
torch.ldexp(torch.ones(1, requires_grad=True), torch.tensor([-1], dtype=torch.int32))
os.abort()
"""


def run(source, folder, capfd, *arguments):
    (path := folder / "report.py").write_text(source)
    status = main(["run", "--json", str(path), *arguments])
    out, err = capfd.readouterr()
    return status, json.loads(out), err


def test_the_call_that_ends_a_script_is_its_finding(tmp_path, capfd):
    status, found, err = run(RAISES, tmp_path, capfd, "--json", "--t", "2")
    (finding,) = found["findings"]
    assert (status, finding["api"], finding["called_at"]) == (1, "paddle.Tensor.__setitem__", "report.py:5")
    assert "given ['--json', '--t', '2'] __main__" in err and "p_index" in err and "recorder.py" not in err


def test_the_calls_before_a_crash_are_checked(tmp_path, capfd):
    _, found, _ = run(CRASHES, tmp_path, capfd)
    assert [x["api"] for x in found["findings"]] == ["torch.ldexp"]
    assert "ended abruptly" in found["not_compared"][0]["reason"]


def test_a_missing_script_is_named(capsys):
    assert main(["run", "nothing.py"]) == 2 and "nothing.py" in capsys.readouterr().err


def test_a_cell_may_hold_python(shell):
    import paddle  # noqa: F401

    findings = shell.run_cell_magic("opdiff", "found", RAISES)
    assert shell.user_ns["found"] is findings and shell.user_ns["x"].shape == [3]
    assert findings[0].line == "cell:5" and findings[0].code.startswith("x[zeros")


@pytest.mark.quick
@pytest.mark.parametrize("source", [RAISES, CRASHES, "torch.sin(torch.randn(3))"])
def test_check_never_runs_python(source, tmp_path, capsys):
    result = opdiff.check(source)
    assert result.verdict == "invalid" and "opdiff run" in result.summary
    (path := tmp_path / "report.py").write_text(source)
    assert main(["check", str(path)]) == 2 and "opdiff run" in capsys.readouterr().out


def test_a_static_layer_is_compared_with_its_eager_self():
    import paddle

    class Net(paddle.nn.Linear):
        @paddle.jit.to_static(full_graph=True)
        def forward(self, x):
            return paddle.matmul(x, self.weight) if x.sum() > 0 else x

    net, x = Net(2, 2), paddle.ones([2])
    with opdiff.record() as calls:
        net(x).sum().backward()
    assert calls[0].api == "paddle.jit.to_static" and list(calls[0].case.kwargs) == ["weight", "bias"]
    calls.check(progress=False).assert_match()

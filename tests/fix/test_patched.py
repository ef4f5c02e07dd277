"""From a patch in Python to the pull request."""

import re
from functools import cache

import pytest
from sample_results import LINES, OLD, floats, result

import opdiff
from opdiff.cli import main

FILE = """\
import paddle


class Logit(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, eps=None, name=None):
        ctx.save_for_backward(x)
        ctx.eps = eps
        return paddle.logit(x, eps)

    @staticmethod
    def backward(ctx, dout):
        (x,) = ctx.saved_tensor()
        low, fill = (ctx.eps, 0.0) if ctx.eps else (0.0, float("nan"))
        return paddle.where((x < low) | (x > 1 - low), paddle.full_like(x, fill), dout / (x * (1 - x)))


PATCH = {"paddle.logit": Logit}
"""
CLAMPED = f"paddle.logit(x={floats(-0.5, 0.3)}, eps=0.1)"


def nan_outside(x):
    import paddle

    return paddle.where((x < 0) | (x > 1), x * float("nan"), x)


def hasty(x, eps=None, name=None):
    """It forgets that eps clamps."""
    import paddle

    return paddle.logit(nan_outside(x.detach()) / x.detach() * x, eps)


@cache
def hasty_side():
    return opdiff.patched(OLD, {"paddle.logit": hasty})


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("patch") / "fix.py").write_text(FILE, "utf-8-sig", newline="\r\n")
    return path


@pytest.fixture(scope="module")
def fix(file):
    return opdiff.patched(OLD, file)


@pytest.fixture(scope="module")
def changes(fix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeps")
    (folder / "calls.txt").write_text("\n".join([LINES["logit"], CLAMPED, f"paddle.logit({floats(2)})"]))
    before, after = (
        opdiff.sweep(folder / "calls.txt", folder / name, side, workers=workers, report=False, progress=False)
        for name, side, workers in (("before", OLD, 0), ("after", fix, 1))
    )
    return after.since(before)


@pytest.mark.parametrize("line", [LINES["logit"], CLAMPED, f"paddle.logit({floats(2)})"])
def test_a_patch_stands_in_for_the_function_and_the_method(line, fix):
    assert opdiff.check(line, fix).verdict == "match"


def test_the_built_side_stays_as_it_was(fix):
    assert [r.verdict for r in opdiff.history(LINES["logit"], [fix, OLD])] == ["match", "differs"]
    assert opdiff.check(LINES["logit"], fix, OLD).verdict == "differs"


def test_every_result_says_that_it_is_from_a_patch(fix, changes, tmp_path):
    found = result("logit").rerun(fix)
    loaded = opdiff.load(found.save(tmp_path / "saved"))
    for text in (repr(found), found.to_markdown(), found._repr_html_(), repr(loaded)):
        assert "is a patch in Python, and not a built kernel" in text
    assert found.to_dict()["subject"]["patch"]["apis"] == ["paddle.logit"]
    assert "patched" in opdiff.history(LINES["logit"], ["paddle", fix]).summary
    assert "paddle.logit patched in Python" in repr(changes)
    with pytest.raises(opdiff.OpdiffError, match="give the patch again"):
        loaded.rerun()


def test_a_sweep_refuses_to_resume_with_another_patch(fix, tmp_path):
    (tmp_path / "calls.txt").write_text(CLAMPED)
    options = {"workers": 0, "report": False, "progress": False}
    opdiff.sweep(tmp_path / "calls.txt", tmp_path / "out", hasty_side(), **options)
    with pytest.raises(opdiff.OpdiffError, match="other builds"):
        opdiff.sweep(tmp_path / "calls.txt", tmp_path / "out", fix, **options)


def test_a_probe_catches_a_patch_that_is_wrong_elsewhere():
    assert result("logit").rerun(hasty_side()).verdict == "match"
    probe = opdiff.probe(LINES["logit"], hasty_side(), progress=False)
    assert [r for r in probe if r.differences and re.search(r"eps=\d", str(r.case))]
    text = result("logit").to_pull_request(hasty_side(), [probe])
    assert re.search(r"New with this change: .*eps=\d", text) and "def nan_outside" in text
    same = opdiff.check(CLAMPED, hasty_side()).to_pull_request(checked=[probe])
    assert "Differed before the change too" in same and "New with this change" not in same


def test_torch_can_be_patched_under_a_twin():
    side = opdiff.patched(
        "torch", {"torch.reciprocal": lambda x: x.pow(-1) + 1, "torch.Tensor.neg": lambda x: x}
    )
    assert opdiff.check(f"torch.Tensor.neg({floats(2)})", side, "torch").values("out")[0] == 2
    assert opdiff.check(f"paddle.reciprocal({floats(2)})", reference=side).values("out")[1] == 1.5


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({}, "by API"),
        ({"logit": hasty}, "not the name"),
        ({"paddle.logit": 1}, "not a function"),
        ("nowhere.py", "can't read"),
    ],
)
def test_a_wrong_patch_is_refused(functions, message):
    with pytest.raises(opdiff.OpdiffError, match=message):
        opdiff.patched(OLD, functions)


def test_a_misspelt_api_is_refused():
    with pytest.raises(opdiff.OpdiffError, match=r"has no function paddle\.logitt"):
        opdiff.check(CLAMPED, opdiff.patched(OLD, {"paddle.logitt": hasty}))


def test_the_pull_request_has_its_parts_in_plain_words(fix, changes):
    text = result("logit").to_pull_request(fix, [changes])
    assert text.title.startswith("Fix the gradient for x in `paddle.Tensor.logit`: a constant is returned")
    problem, cause, change, checks = re.split(r"^#### .*", text.body, flags=re.MULTILINE)[1:5]
    assert "x < 0 or x > 1" in problem
    assert "| before | after | torch |" in problem and "| [0] | -0.5 | nan | 1 | 0 | nan | nan |" in problem
    assert "struct LogitGradFunctor" in cause and "logit_backward(grad, self, eps)" in cause
    assert "TODO" in change and "class Logit" in change and "comes from a rebuilt kernel" in change
    assert "all 2 failing lines now match, and none is new" in checks
    assert not re.search("nan-fill|grad:x| · ", text.partition("<summary>Test")[0])


def test_a_real_build_serves_as_after_and_chinese_as_language():
    text = result("logit").to_pull_request("paddle", lang="zh", template=True)
    assert text.title.startswith("修复") and text.body.startswith("### PR Category") and text.endswith("是\n")
    assert "所有结果都与 torch 一致" in text and "补丁" not in text
    assert "torch 的结果是正确的" in text


@pytest.mark.parametrize(
    "name", ["reciprocal", "embedding", "label", "shape", "dtype", "raises", "crash", "hostile"]
)
def test_a_pull_request_never_claims_a_fix_that_did_not_work(name):
    text = result(name).to_pull_request(result(name))
    assert "still does not agree" in text and "<script" not in re.sub(r"(`+).*?\1", "", text, flags=re.DOTALL)


def test_a_crash_in_backward_is_not_laid_on_the_forward_kernel():
    text = opdiff.check('paddle.Tensor.chunk(Tensor([2, 2, 0],"float32"), 2, axis=1)', OLD).to_pull_request()
    assert "The last kernel to start was `concat`." in text and "SplitWithNumKernel" not in text


def test_the_text_names_a_gradient_in_words_and_says_who_is_right():
    text = result("label").to_pull_request().partition("<details>")[0]
    assert "gradient for label" in text and "torch is the right one" in text and "grad:" not in text


def test_aligning_with_a_worse_result_is_called_that():
    text = result("reciprocal").to_pull_request()
    assert text.title.startswith("Align") and "costs accuracy" in text


def test_a_loaded_result_has_the_source_too(tmp_path):
    assert "struct LogitGradFunctor" in opdiff.load(result("logit").save(tmp_path / "x")).to_pull_request()


def test_a_pull_request_needs_a_finding_and_the_same_call():
    with pytest.raises(opdiff.OpdiffError, match="something to fix"):
        result("identical").to_pull_request()
    with pytest.raises(opdiff.OpdiffError, match="same call"):
        result("logit").to_pull_request(result("identical"))
    with pytest.raises(opdiff.OpdiffError, match="same inputs"):
        result("embedding").to_pull_request(opdiff.check(LINES["embedding"], seed=1))


def test_the_commands_take_a_patch(file, capsys):
    patch = ["--subject", OLD, "--patch", str(file)]
    assert main(["check", LINES["logit"], *patch]) == 0
    assert main(["check", LINES["logit"], *patch, "--pull-request"]) == 1
    assert "every result of this call agrees" in capsys.readouterr().out
    assert main(["history", LINES["logit"], OLD, *patch[2:]]) == 1
    assert f"matches on patched {OLD}" in capsys.readouterr().out

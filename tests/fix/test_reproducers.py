"""Generated scripts and tests, run by a Python that can't import opdiff."""

import copy
import functools
import signal
import subprocess
import sys
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pytest
from reproducing import outcomes
from sample_results import OLD, floats, result

import opdiff
from opdiff.comparison.measure import same_bits
from opdiff.fix.reproduce.arrays import carrier
from opdiff.fix.reproduce.pairs import defined
from opdiff.sides.named import resolve

pytestmark = pytest.mark.usefixtures("without_mechanisms")

SCALE = 3.0


def scaled(x: Any, by=SCALE):
    return x * by


CASES = {
    "edges planted": 'paddle.logit(Tensor([300, 40],"float32"))',
    "divisors": 'paddle.divide(Tensor([50, 40],"float64"), Tensor([50, 40],"float64"))',
    "indices": 'paddle.nn.functional.embedding(Tensor([900],"int64"), Tensor([50, 8],"float32"), padding_idx=1)',
    "packed": 'paddle.linalg.cholesky(Tensor([30, 30],"float64"))',
    "bfloat16": 'paddle.transpose(Tensor([400, 30],"bfloat16"), list[1,0])',
    "complex": 'paddle.conj(Tensor([40, 30],"complex64"))',
    "repeating": f"paddle.sqrt({floats('nan', '-0.0', 'inf', 2, shape=[1000, 3])}) upstream=[1,2]",
    "strided": 'paddle.sum(Tensor([3, 4],"float32",is_contiguous=False,strides=[1,5]), 0, Dtype(float64))',
    "in place": 'paddle.Tensor.__setitem__(Tensor([4, 3],"float32"), tuple(slice(1,None,2),-1), Tensor([2],"float32"))',
    "lists": 'paddle.concat(list[Tensor([2],"float32"),Tensor([3],"float32")])',
    "several outputs": 'paddle.topk(Tensor([3, 5],"float32"), 2)',
    "composed": 'paddle.nn.functional.normalize(Tensor([3, 5],"float32"), axis=0)',
    "seeded": 'paddle.nn.functional.dropout(Tensor([40, 10],"float32"), 0.3)',
    "storage": 'paddle.Tensor.set_(Tensor([2],"float32"), Tensor([2],"float32"))',
    "refused": f"paddle.nn.functional.binary_cross_entropy({floats(0.2, 0.7)}, {floats(0, 1)}, {floats(1, 2)})",
    "pair": opdiff.Case.pair(lambda x: scaled(x).sin(), lambda x: scaled(x).cos(), np.arange(3.0)),
}
ONE = floats(1)
FORMS = {
    "after": f"paddle.nn.functional.batch_norm({floats(0, 2, 1, 5, shape=[4, 1])}, {ONE}, {ONE}, {ONE}, {ONE}, training=True)",
    "after pair": opdiff.Case.pair(lambda x: x.scale_(2.0) * 0, lambda x: x * 0, np.ones(2, np.float32)),
    "unset": f"paddle.scatter({floats(1, shape=[3, 2])}, {floats(1, dtype='int64')}, {floats(7, shape=[2, 2])})",
}
STAYS_STATIC = """
    def test_static(self):
        self.doCleanups()
        assert not paddle.in_dynamic_mode()

    setUpClass = staticmethod(paddle.enable_static)
    tearDownClass = staticmethod(paddle.disable_static)


if __name__"""
FIXED = ["logit", "gather", "tie", "shape", "dtype", "raises"]  # since Paddle 3.0.0

# One process runs many files, because importing the frameworks is what takes the time.


@cache
def checked(name):
    return opdiff.check((CASES | FORMS)[name])


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    files = {name: checked(name).to_script() for name in CASES | FORMS}
    files |= {f"test {name}": checked(name).to_test("subject") for name in FORMS}
    files |= {"test static": result("logit").to_test().replace("\n\nif __name__", STAYS_STATIC)}
    files |= {"hostile": result("hostile").to_script()}
    files |= {"one framework": opdiff.check(CASES["lists"], OLD, "paddle").to_script()}
    files |= {f"test {name}": result(name).to_test() for name in [*FIXED, "label", "reciprocal", "rounding"]}
    return outcomes(sys.executable, tmp_path_factory.mktemp("current"), files)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    files = {f"test {name}": result(name).to_test() for name in FIXED} | {
        "logit": result("logit").to_script()
    }
    return outcomes(resolve(OLD).python, tmp_path_factory.mktemp("old"), files)


@pytest.mark.parametrize("name", CASES)
def test_a_script_gives_the_bits_that_were_checked(name, current):
    found = checked(name)
    assert found.checked or found.verdict == "random"
    for run, function in zip(found.runs, ("run_paddle", "run_torch"), strict=True):
        assert current[name][function].keys() == {w for w in run.values if run.array(w) is not None}
        for where, value in current[name][function].items():
            assert value.shape == run.array(where).shape
            assert same_bits(value, carrier(run.array(where))).all()
    assert "opdiff" not in found.to_script()
    assert name == "packed" or len(found.to_script()) < 3000


@pytest.mark.parametrize(("name", "where"), [("after", "after:running_var"), ("after pair", "after:x")])
def test_a_script_and_a_test_show_a_changed_input(name, where, current):
    shown = [current[name][side][where] for side in ("run_paddle", "run_torch")]
    assert np.array_equal(shown, checked(name).values(where)) and not np.array_equal(*shown)
    assert current[f"test {name}"] == "fails"


def test_unset_memory_can_not_pass_for_zeros(current):
    assert "1.3323083e+07" in current["unset"]["printed"]
    assert current["test unset"] == "fails"


def test_a_test_survives_static_mode_and_leaves_it_on(current):
    assert "test_static" in result("logit").to_test().replace("\n\nif __name__", STAYS_STATIC)
    assert current["test static"] == "passes"


def test_a_compiled_forward_takes_only_the_inputs_at_second_order():
    found = copy.copy(opdiff.check(f"paddle.tanh({ONE})", order=2))
    found.to_script()  # it keeps the statements of the eager sides
    found.subject = replace(found.subject, mode="compiled")
    assert "    out = forward(x)\n" in found.to_script()


def test_a_twin_becomes_plain_torch_calls():
    assert "    out = torch.reciprocal(x)\n" in result("reciprocal").to_script()


def test_a_twin_that_overwrites_a_tensor_keeps_its_order():
    assert "    t1 = x.clone()\n    t1[1::2, -1] = value\n    out = t1\n" in checked("in place").to_script()


def test_a_script_shows_the_side_that_is_installed(old):
    assert "grad:x float32 (3,) [0.        4.7619047 0.       ]" in old["logit"]["printed"]


def test_a_script_shows_a_refusal_and_keeps_users_text_as_text(current):
    assert "run_torch_grad_weight\n  RuntimeError" in current["refused"]["printed"]
    assert "ValueError <script>alert(1)</script>" in current["hostile"]["printed"]


def test_two_builds_of_one_framework_share_a_function(current):
    assert current["one framework"].keys() == {"printed", "run_paddle"}


def test_the_script_of_a_crash_shows_the_other_side_first_and_then_crashes(tmp_path):
    ran = subprocess.run(
        [sys.executable, "-c", result("crash").to_script()], cwd=tmp_path, capture_output=True
    )
    assert ran.returncode == -signal.SIGABRT
    assert b"out float32 (3,) [2. 2. 2.]" in ran.stdout


@pytest.mark.parametrize("name", FIXED)
def test_a_test_fails_before_the_fix_and_passes_after_it(name, old, current):
    assert "ValueError" in old[f"test {name}"] if name == "raises" else old[f"test {name}"] == "fails"
    assert current[f"test {name}"] == "passes"


def test_a_test_is_for_the_wrong_side_and_asks_for_the_gradient(current):
    assert "import paddle" not in result("reciprocal").to_test()
    assert "label = paddle.to_tensor(LABEL, stop_gradient=False)" in result("label").to_test()
    assert [current[f"test {name}"] for name in ("reciprocal", "label", "rounding")] == [
        "fails",
        "fails",
        "passes",
    ]


def test_a_test_of_a_convention_says_that_it_only_aligns():
    assert "not shown to be a fault" in result("embedding").to_test()
    assert "import torch" in result("embedding").to_test("reference")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: result("invalid").to_script(), "did not run"),
        (lambda: result("random").to_test(), "no right values"),
        (lambda: result("logit").to_test("reference"), "torch is right"),
        (lambda: result("logit").to_test("left"), "subject"),
    ],
)
def test_what_cannot_be_written_says_why(make, message):
    with pytest.raises(opdiff.OpdiffError, match=message):
        make()


def test_a_function_that_wraps_the_frameworks_shows_its_own_source():
    import torch

    @functools.wraps(torch.nn.functional.softmin)
    def softmin(x):
        return (-x).softmax(-1)

    source = "\n".join(defined("softmin", softmin, {"torch"}))
    assert "return (-x).softmax(-1)" in source and "_stacklevel" not in source


def test_a_default_keeps_the_value_that_it_was_given_in_a_loop():
    functions = [lambda x, k=k, *, by=k: x * k + by for k in (2, 3)]
    exec("\n".join(defined("first", functions[0], set())), scope := {})
    assert scope["first"](10) == 22


def test_what_a_framework_only_imports_is_not_taken_from_it():
    import paddle
    import torch

    assert list(defined("Any", Any, set())) == ["from typing import Any"]
    for function, name in [
        (torch.nn.functional.gelu, "torch.nn.functional.gelu"),
        (paddle.sin, "paddle.sin"),
    ]:
        assert list(defined("f", function, set())) == [f"f = {name}"]

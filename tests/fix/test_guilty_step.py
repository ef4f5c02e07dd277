"""The place in a composite at which a difference arises."""

from dataclasses import replace

import numpy as np
import pytest
from sample_results import floats

import opdiff

F = "paddle.nn.functional."
IGNORED = f'{F}cross_entropy(Tensor([2,2],"float64",values=[1,2,3,1]), Tensor([2],"int64",values=[0,-100]))'


def marked(quote):
    return [line.strip() for line in quote.excerpt.split("\n") if line.endswith("<-- here")]


def test_the_python_is_blamed_when_every_call_matches():
    result = opdiff.check(IGNORED)
    (quote,) = (source := result.source()).guilty
    assert marked(quote) == ["return _C_ops.mean_all(out)  # <-- here"]
    assert quote.url.endswith(f"nn/functional/loss.py#L{quote.line}") and "reduction='sum'" in quote.reason
    assert "NotEqualFunctor" not in source._repr_html_().partition("<details")[0]
    body = result.to_pull_request().body
    assert "mean_all(out)  # <-- here" in body and "NotEqualFunctor" not in body


def test_a_call_that_differs_is_followed_to_its_kernel():
    line = f"{F}margin_ranking_loss({floats(1)}, {floats('nan')}, {floats(1)})"
    python, kernel = opdiff.check(line).source().guilty
    assert "_C_ops.relu(" in marked(python)[0] and kernel.symbol == "ReluCPUFunctor"


def test_a_gradient_is_followed_through_nested_composites():
    line = 'paddle.cdist(Tensor([1,1],"float32",values=[1e-10]), Tensor([1,1],"float32",values=[1e-09]))'
    guilty = opdiff.check(line).source().to_dict()["guilty"]
    assert guilty[0]["symbol"] == "cdist" and "differs on its own" in guilty[0]["reason"]
    assert "_C_ops.p_norm(input, porder, axis, 1e-12" in guilty[1]["excerpt"]
    assert guilty[2]["symbol"] == "PNormGradKernel"


def test_argument_checks_are_left_out_and_no_line_is_marked_without_evidence():
    (quote,) = opdiff.check(f"paddle.sinc({floats('nan', 0.5)})").source().guilty
    assert len(quote.excerpt.split("\n")) == 5 and "isnan" in quote.excerpt and not marked(quote)


def test_a_step_of_a_users_function_is_found():
    def ours(x):
        import paddle

        return paddle.nn.functional.relu(x * 2) + 1

    case = opdiff.Case.pair(ours, lambda x: (x * 2).relu() + 1, np.array([np.nan, 1], "float32"))
    quote = opdiff.check(case).source().guilty[0]
    assert "relu" in quote.reason and (quote.symbol, quote.excerpt) == ("Your function", None)


@pytest.mark.parametrize(
    ("line", "constant", "file"),
    [
        (f"paddle.equal({floats(1e-37)}, {floats(-1e-24)})", 1e-15, "compare_functors.h"),
        ('paddle.linalg.det(Tensor([1,1],"float32",values=[1e-10]))', 1e-5, "determinant_grad_kernel_impl.h"),
        (f"paddle.linalg.norm({floats(-1e-9)})", 1e-12, "linalg.py"),
    ],
)
def test_the_line_with_the_mechanisms_constant_is_marked(line, constant, file):
    result = opdiff.check(line)
    result.differences[0] = replace(result.differences[0], constant=constant, mechanism_kind="threshold")
    quote = next(quote for quote in result.source().guilty if quote.file.endswith(file))
    assert f"{constant:g}".replace("e-0", "e-") in marked(quote)[0]


def test_a_match_has_no_guilty_place():
    assert "guilty" not in opdiff.check(f"paddle.sinc({floats(0.5)})").source().to_dict()

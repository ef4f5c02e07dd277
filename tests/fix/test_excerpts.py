"""What a pull request quotes has the line that is to change, and little else."""

import pytest

import opdiff

OLD = "paddle@3.0.0"
F = "paddle.nn.functional"


def why(line, subject="paddle", **options):
    text = opdiff.check(line, subject, **options).to_markdown()
    return text[text.index("#### Why it happens") : text.index("#### The change")]


@pytest.mark.parametrize(
    ("line", "subject", "quoted", "left_out"),
    [
        (
            f'{F}.cross_entropy(Tensor([2,2],"float32"), Tensor([2],"int64",values=[0,-100]))',
            "paddle",
            "if ignore_index >= 0:",
            "def cross_entropy",
        ),
        (
            f'{F}.avg_pool2d(Tensor([1,1,1,1],"float32"), 2, 1, 1, divisor_override=1)',
            "paddle",
            "/ divisor_override",
            "convert_to_list",
        ),
        (
            f'{F}.softplus(Tensor([2],"float32",values=[-18,-15]))',
            "paddle",
            "x_beta.exp()).log()",
            "AttrPair",
        ),
        (f'{F}.log_softmax(Tensor([2],"float32",values=[0,-100]))', "paddle", "`LogSoftmaxKernel`", "_C_ops"),
        (
            'paddle.expand(Tensor([1,2],"bfloat16"), [300,2]) upstream=[1]',
            OLD,
            "`ExpandBackward`",
            "PADDLE_ENFORCE",
        ),
        ('paddle.prod(Tensor([3],"float32",values=[2,0,5]))', "paddle", "x->inverse()", "numel()"),
        ('paddle.max(Tensor([3],"float32",values=[4,1,4]))', OLD, "equals.select(ones, zeros)", "_C_ops"),
    ],
)
def test_the_faulty_line_is_quoted(line, subject, quoted, left_out):
    text = why(line, subject)
    assert quoted in text and left_out not in text


def test_a_second_derivative_is_quoted_from_its_own_kernel():
    text = why('paddle.square(Tensor([1],"complex128",values=[1+2j]))', order=2)
    assert "dx.device(*d) = ddx * static_cast<T>(2) * dout;" in text and "`SquareGradFunctor`" not in text


def test_the_advice_follows_the_mechanism():
    line = 'paddle.heaviside(Tensor([3],"float32",values=[-1,0,2]), Tensor([2,3],"float32"))'
    assert "Put the two back in their order." in opdiff.check(line, OLD).to_markdown()

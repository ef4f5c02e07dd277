"""Faults of Paddle 3.3.1 and torch 2.13. Each constant was checked against the kernel's values or source."""

import pytest

import opdiff

F = "paddle.nn.functional"
ENTROPY = f'{F}.cross_entropy(Tensor([4,3],"float32"), Tensor([4],"int64",values=[0,-100,1,2]), )'
TINY = 'Tensor([2],"float32",values=[3e-10,4e-10])'
# fmt: off
FAULTS = [
    (ENTROPY, "3/4 times the true result: it divides by the number of elements of label (4), and not by the number of elements of label that are not ignore_index (3)", None),
    (f'{F}.cross_entropy(Tensor([2,2],"float64"), Tensor([2],"int64",values=[0,-100]), )', "not ignore_index (1)", None),
    (f'{F}.lp_pool1d(Tensor([1,1,2],"float32",values=[0]), 2, 2, )', "NaN wherever x == 0.", None),
    (f'{F}.batch_norm(Tensor([4,2],"float32"), Tensor([2],"float32"), Tensor([2],"float32"), training=True, )', "not by x.shape[0] minus 1 (3)", None),
    (f'{F}.gumbel_softmax(Tensor([1,3],"float32"), temperature=0.5, )', "fails to divide by temperature", None),
    (f"paddle.linalg.vector_norm({TINY}, )", "paddle adds 1e-12 outside any square root", 1e-12),
    (f'{F}.log_softmax(Tensor([3],"float32",values=[0,-100,-1]), -1, )', "at least -64 after its maximum", -64),
    ('paddle.equal(Tensor([1],"float32",values=[1e-37]), Tensor([1],"float32",values=[-1e-24]), )', "|x - y| < 1e-15", 1e-15),
    ('paddle.linalg.det(Tensor([2,2],"float32",values=[1e-3,0,0,1e-10]), )', "0 wherever |out| < 1e-05", 1e-5),
    ('paddle.linalg.det(Tensor([2,2],"float64",values=[1e-3,0,0,1e-10]), )', "0 wherever |out| < 1e-12", 1e-12),
    ('paddle.unfold(Tensor([3],"float32"), 0, 2, 1, )', "overwrites where it should add", None),
    ('paddle.prod(Tensor([3],"complex64"), )', "x conjugated", None),
    ('paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]', "in float32, and out * out overflows", None),
    ('paddle.linalg.cov(Tensor([2],"float32",values=[8700,8689.04]), )', "E[x²] - E[x]²", None),
    (f'{F}.embedding(Tensor([4],"int64",values=[0,1,2,1]), Tensor([3,2],"float32"), padding_idx=1, )', "0 wherever x == padding_idx (1)", None),
    (f'{F}.kl_div(Tensor([1,2],"float64"), Tensor([1,2],"float64"), )', "paddle treats label as a constant", None),
]
# fmt: on


@pytest.mark.parametrize(("line", "words", "constant"), FAULTS, ids=[x[0].split("(")[0] for x in FAULTS])
def test_a_real_fault_gets_its_mechanism(line, words, constant):
    found = opdiff.check(line).differences[0]
    assert words in found.mechanism
    assert found.constant == constant


def test_the_truth_stays_the_reference_when_an_argument_is_changed():
    line = f'{F}.log_softmax(Tensor([3],"float32",values=[0,-100,-1]), -1, )'
    assert opdiff.check(line, reference="truth").differences[0].constant == -64


def test_a_mechanism_leads_the_finding_and_is_saved(tmp_path):
    result = opdiff.check(ENTROPY)
    found = result.differences[0]
    assert repr(result).index("3/4") < repr(result).index(found.summary[:20])
    assert result.to_dict()["differences"][0]["mechanism"] == found.mechanism
    assert "真实结果的 3/4 倍" in opdiff.load(result.save(tmp_path / "saved")).to_markdown("zh")

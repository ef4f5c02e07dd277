from opdiff.checks.examine import examine
from opdiff.checks.explain import explained
from opdiff.checks.settings import Settings


def test_a_missing_gradient_has_its_mechanism():
    line = 'paddle.nn.functional.kl_div(Tensor([1,2],"float64"), Tensor([1,2],"float64"), )'
    (difference,) = explained(examine(line, Settings.of())).differences
    assert "paddle treats label as a constant" in difference.mechanism

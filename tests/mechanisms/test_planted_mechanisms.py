import numpy as np
import pytest

import opdiff
from opdiff.mechanisms.wording import SENTENCES
from opdiff.text.phrases import catalogue

X = np.random.default_rng(0).uniform(-2, 2, (5, 4)).astype("float32")


def mechanism(faulty, right, *arguments):
    result = opdiff.check(opdiff.Case.pair(faulty, right, *arguments), "torch", "torch")
    return result.differences[0].mechanism


def dumped(line, x, out):
    return opdiff.check(line, opdiff.Recorded({"out": out}), inputs={"x": x}).differences[0].mechanism


def test_another_value_of_an_argument():
    told = mechanism(lambda x, k: x.roll(-k, 0), lambda x, k: x.roll(k, 0), X, 2)
    assert "for k=-2, but the call has k=2" in told


def test_a_factor_is_not_named_after_a_size_that_it_only_equals():
    assert mechanism(lambda x: 4 * x, lambda x: 1 * x, X) == "subject gives 4 times the result of reference."


def test_a_maximum_of_the_wrong_elements_is_no_narrow_sum():
    assert (
        mechanism(lambda x: x.flatten().unfold(0, 4, 3)[:5].amax(1).detach(), lambda x: x.amax(1).detach(), X)
        is None
    )


def test_a_dump_is_fitted_on_some_elements_and_tested_on_the_others():
    line = 'paddle.exp(Tensor([5,4],"float32"), )'
    assert "for x clamped to at most 0.7" in dumped(line, X, np.exp(np.minimum(X, np.float32(0.7))))
    assert dumped(line, X, np.exp(X) * np.where(X.max() == X, 3, 1).astype("float32")) is None


def test_a_large_half_precision_dump_is_cut_down():
    x = np.random.default_rng(0).uniform(-4, 4, (300, 200)).astype("float16")
    out = np.where(x < -2.5, 0, np.tanh(x.astype("float32"))).astype("float16")
    assert "0 wherever x < -2.5" in dumped('paddle.tanh(Tensor([300,200],"float16"), )', x, out)


@pytest.mark.quick
def test_every_sentence_has_a_translation():
    assert set(SENTENCES.values()) <= catalogue("zh").keys()


def test_a_search_that_fails_loses_no_difference(monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("opdiff.mechanisms.search.Fault", fail)
    assert mechanism(lambda x: 4 * x, lambda x: 1 * x, X) is None

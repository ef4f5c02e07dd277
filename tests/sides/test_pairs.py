"""What a worker makes of the functions of a pair."""

import numpy as np
import pytest

import opdiff

X = np.linspace(0.5, 2, 6, dtype="float32")
INDEX = np.array([2, 0])
SCALE = 2.0
Annotation = np.ndarray


def checked(first, second, *args, **options):
    result = opdiff.check(opdiff.Case.pair(first, second, *args), **options)
    return result.names[1], result.verdict


def test_a_class_inside_a_function_gets_the_globals_that_its_body_reads():
    def scaled(x):
        class Scale:
            by = SCALE

            def apply(self, x: Annotation):
                return x * self.by

        return Scale().apply(x)

    assert checked(lambda x: 2 * x, scaled, X) == ("torch", "match")


def test_a_function_that_converts_only_its_result_is_given_tensors():
    assert checked(lambda x: x.tanh(), lambda x: x.tanh().detach().numpy(), X) == ("numpy", "match")


def test_converting_an_index_does_not_excuse_a_lost_gradient():
    assert checked(lambda x, i: x[i], lambda x, i: x.detach()[i.numpy()], X, INDEX) == ("torch", "differs")


def test_a_result_that_is_no_float_needs_no_finite_differences():
    def shape(x):
        return x.detach().numpy().shape

    assert checked(shape, shape, X) == ("torch", "match")


def test_a_torch_function_that_reads_a_value_stays_torchs():
    def scaled(x):
        return x / float(x.numpy().max())

    assert checked(scaled, scaled, X)[0] == "torch"


@pytest.mark.parametrize(
    ("second", "expected"),
    [(lambda x: np.tanh(x.numpy()), "match"), (lambda x: x.tanh(), "differs")],
    ids=["converts", "needs tensors"],
)
def test_only_a_function_that_converts_tensors_gets_them_as_the_numpy_reference(second, expected):
    assert checked(lambda x: x.tanh(), second, X, reference="numpy") == ("numpy", expected)

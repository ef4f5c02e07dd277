import tracemalloc

import numpy as np
import pytest

import opdiff
from opdiff import dtypes

NAN, INF = np.nan, np.inf


def test_counts_errors_and_classes():
    a = np.array([1, 2, -0.0, NAN, INF, 0, 4], np.float32)
    b = np.array([1, np.nextafter(np.float32(2), 3), 0, -NAN, INF, NAN, 5], np.float32)
    result = opdiff.compare(a, b)
    assert (result.size, result.mismatches, result.identical) == (7, 3, 3)
    assert (result.max_absolute, result.max_relative, result.max_ulp) == (1, 0.2, 2**21)
    assert [element.index for element in result.worst] == [(5,), (6,), (1,)]
    assert result.worst[2].ulp == 1
    assert result.classes == {
        ("finite", "finite"): 3,
        ("+0", "NaN"): 1,
        ("-0", "+0"): 1,
        ("+inf", "+inf"): 1,
        ("NaN", "NaN"): 1,
    }
    assert opdiff.compare(a, b, rtol=1e-6).mismatches == 2


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, *dtypes.COMPLEX])
def test_neighbours_are_one_ulp_apart(dtype):
    tiny = float(dtypes.finfo(dtype).smallest_subnormal)
    a, b = (dtypes.cast(values, dtype) for values in ([1, -tiny], [1 + dtypes.eps(dtype), tiny]))
    assert [element.ulp for element in opdiff.compare(a, b).worst] == [2, 1]


def test_large_integers_are_compared_exactly():
    result = opdiff.compare(np.array([2**62 + 1, -(2**63)]), np.array([2**62, 2**63 - 1]))
    assert [element.absolute for element in result.worst] == [2.0**64, 1]


def test_odd_shapes_and_mixed_dtypes():
    assert opdiff.compare(np.empty((0, 3)), np.empty((0, 3))).identical_share == 1
    assert opdiff.compare(np.float32(1), np.float32(2)).worst[0].index == ()
    assert opdiff.compare([True, False], [True, True]).mismatches == 1
    mixed = opdiff.compare(np.float32([0.1]), np.float64([0.1]))
    assert (mixed.mismatches, mixed.max_ulp) == (1, 0)


def test_the_extra_memory_is_small_even_for_strided_arrays():
    a = np.ones((4000, 2000), np.float32).T
    b = a.copy()
    b[::7, ::13] = 2
    b[1999, 3998] = NAN
    tracemalloc.start()
    result = opdiff.compare(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.mismatches == b[::7, ::13].size + 1
    assert result.worst[0].index == (1999, 3998)
    assert peak < a.nbytes / 4


def test_refusals():
    with pytest.raises(opdiff.OpdiffError, match="shapes"):
        opdiff.compare([1, 2], [1])
    with pytest.raises(opdiff.OpdiffError, match="numbers"):
        opdiff.compare(["a"], ["a"])

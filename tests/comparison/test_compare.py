import tracemalloc
from collections import Counter

import numpy as np
import pytest

import opdiff
from opdiff import dtypes
from opdiff.comparison.measure import CLASSES, classify
from opdiff.text.colours import DIFFERS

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


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, *dtypes.COMPLEX])
def test_classes_are_those_of_each_pair_of_elements(dtype):
    values = dtypes.cast([0.0, -0.0, 1, -2, INF, -INF, NAN, -NAN], dtype)
    a, b = values[np.random.default_rng(0).integers(8, size=(2, 70_000))]
    expected = Counter(zip(*(np.array(CLASSES)[classify(x)] for x in (a, b)), strict=True))
    assert opdiff.compare(a, b).classes == expected


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int64", "bool"])
def test_any_two_arrays_have_every_plot(dtype):
    a = dtypes.cast(np.arange(1, 121).reshape(2, 3, 20), dtype)
    b = a.copy()
    b[1, 2, -4:] = 0
    found = opdiff.compare(a, b, names=("paddle", "torch"))
    assert "paddle and torch differ in 4 of 120 elements" in found.plot().get_suptitle()
    assert found.plot(against={"x": np.arange(20)}).axes[-1].get_xlabel() == "x"
    assert found.plot("ulp")._repr_png_().startswith(b"\x89PNG")
    assert "are equal" in found.plot(index=0).get_suptitle()


def test_a_slice_names_the_axes_of_the_whole():
    found = opdiff.compare(np.zeros((2, 3, 4, 20)), np.ones((2, 3, 4, 20)))
    left, middle, *_ = found.plot("heatmap", index=(1, 2)).axes
    assert (left.get_ylabel(), middle.get_xlabel()) == ("axis 2", "axis 3")
    assert found.plot(index=(1, 2, 3)).axes[-1].get_xlabel() == "index along axis 3"


def test_a_plot_keeps_to_the_tolerance_and_refuses_what_does_not_line_up():
    found = opdiff.compare([1.0, 2, 3], [1.001, 2, 4], rtol=0.01)
    assert "1 of 3 elements" in found.plot().get_suptitle()
    with pytest.raises(opdiff.OpdiffError, match="broadcast"):
        found.plot(against=[1, 2])


def test_two_dicts_show_which_arrays_differ():
    one = np.ones(4, "float32")
    a = {"same": one, "slight": one, "wrong": one, "nan": one, "none": None, "shape": one, "frozen": None}
    b = a | {
        "slight": one + 1e-7,
        "wrong": one * 2,
        "nan": one * NAN,
        "none": one,
        "shape": one[1:],
        "$new$": one,
    }
    found = opdiff.compare(a, b, rtol=1e-5)
    assert found.differing == ["wrong", "nan", "none", "shape", "$new$"]
    assert found["wrong"].mismatches == 4 and "a: None, b: float32 [4]" in repr(found)
    figure = opdiff.compare(a, b).plot()
    assert figure.get_suptitle().startswith("5 of 7 arrays differ beyond their last digits, and 1 only")
    labels = figure.axes[0].get_yticklabels()
    assert [label.get_text() for label in labels if label.get_color() == DIFFERS] == found.differing


def test_an_overview_of_a_large_model_keeps_the_arrays_that_differ():
    a = {f"layer{i}": np.ones(2) for i in range(300)}
    figure = opdiff.compare(a, a | {"layer250": np.zeros(2)}).plot()
    assert "layer250" in [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_an_overview_shows_the_first_array_that_differs_however_little():
    a = {f"layer{i}": np.ones(2) for i in range(60)}
    figure = opdiff.compare(a, {name: x + i + 1 for i, (name, x) in enumerate(a.items())}).plot()
    assert figure.axes[0].get_yticklabels()[0].get_text() == "layer0"


def test_paddles_uint16_is_bfloat16():
    bits = np.array([0x3F80, 0x4000], "uint16")
    assert opdiff.compare(bits, np.float32([1, 2])).mismatches == 0
    assert opdiff.compare({"w": bits}, {"w": np.float16([2, 1])})["w"].max_absolute == 1
    assert "uint16 was compared as integers" in repr(opdiff.compare(bits, bits[::-1]))


def test_arrays_as_people_hold_them(tmp_path):
    one, two = np.ones(1), np.ones(2)
    np.savez(tmp_path / "a.npz", w=one, b=two)
    np.save(tmp_path / "b.npy", two)
    assert opdiff.compare(tmp_path / "a.npz", iter([("w", one), ("b", -two)])).differing == ["b"]
    assert opdiff.compare(str(tmp_path / "b.npy"), -two).mismatches == 2
    assert opdiff.compare({"fc": {"w": one}}, {"fc": {"w": -one}}).differing == ["fc.w"]
    assert opdiff.compare([one, two, None], [one, -two, None]).differing == ["[1]"]


def test_a_heatmap_marks_a_nan_as_nan_in_its_differences_too():
    a = np.ones((20, 20))
    figure = opdiff.compare(np.where(np.eye(20), NAN, a), a).plot()
    assert "+inf" not in [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_plot_takes_a_numpy_index_and_gives_no_warning_at_infinities():
    a = np.array([[INF, 1], [1, 1]], np.complex64)
    figure = opdiff.compare(a, -a).plot(index=np.int64(0))
    assert "2 of 2 elements" in figure.get_suptitle()

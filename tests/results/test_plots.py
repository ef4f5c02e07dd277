"""Plots: which one is chosen, and that nothing that matters is left out of it."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from sample_results import NAMES, OLD, result

import opdiff
from opdiff import dtypes
from opdiff.sides.calls import Run

pytestmark = pytest.mark.filterwarnings("error")


def with_outputs(a, b, x=None):
    """The finding of an elementwise operator, with other arrays in it."""
    found = result("logit")
    difference = replace(found.differences[0], where="out", mask=a != b, truth=None, rule=None)
    inputs = {} if x is None else {"x": x}
    return replace(found, inputs=inputs, runs=(Run({"out": a}), Run({"out": b})), differences=[difference])


@pytest.mark.parametrize("name", NAMES)
def test_every_verdict_has_a_picture_with_a_message(name):
    figure = result(name).plot()
    assert isinstance(figure, Figure) and figure.get_suptitle()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert not plt.get_fignums()  # pyplot would show it a second time


def test_the_plot_fits_the_finding():
    assert "x < 0 or x > 1" in result("logit").plot().get_suptitle()
    assert len(result("embedding").plot().axes[0].images) == 1
    assert "Only torch gives a gradient for label" in result("label").plot().get_suptitle()
    assert "ULP" in result("logit").plot(kind="ulp").axes[0].get_xlabel()


def test_values_that_are_not_finite_are_labelled_marks():
    lanes = result("logit").plot().axes[0]
    assert [label.get_text() for label in lanes.get_yticklabels()] == ["NaN"]
    assert [line.get_xdata().tolist() for line in lanes.lines] == [[0, 2]]


def test_values_over_many_decades_get_a_logarithmic_axis():
    x = np.logspace(-30, 30, 50, dtype=np.float32)
    axes = with_outputs(-x, -x * 2, x).plot().axes[0]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "symlog")


@pytest.mark.parametrize("kind", ["values", "heatmap", "ulp"])
def test_the_ends_of_float64_can_be_drawn(kind):
    a = np.resize([1.7e308, -1.7e308, 5e-324, 0, np.inf, -np.inf, np.nan], (14, 7))
    assert with_outputs(a, a[:, ::-1], a).plot(kind=kind)._repr_png_()


@pytest.fixture(scope="module")
def large():
    """Ten million elements: a crowd of small mismatches, one that stands out, and one NaN."""
    x = np.linspace(0, 1, 10**7, dtype=np.float32).reshape(2500, 4000)
    a = x.copy()
    a[:50] += 0.01
    a[1234, 567], a[2001, 3] = 7, np.nan
    return with_outputs(a, x, x)


def test_a_large_plot_keeps_the_lone_mismatches(large):
    lanes, values, _ = large.plot().axes
    subject = next(line for line in values.lines if line.get_label() == OLD)
    assert 7 in subject.get_ydata() and subject.get_ydata().size < 20_000
    assert lanes.lines[0].get_xdata().tolist() == [large.inputs["x"][2001, 3]]


def test_a_large_heat_map_shows_the_worst_of_each_block(large):
    subject = large.plot(kind="heatmap").axes[0]
    assert subject.images[0].get_array().max() == 7
    assert [line.get_label() for line in subject.lines] == ["NaN"]


def test_a_slice_is_plotted_alone():
    figure = result("embedding").plot(index=-1)
    assert figure.axes[0].images[0].get_array().shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("logit", {"kind": "pie"}, "there are values, heatmap"),
        ("logit", {"against": "y"}, "choose from index, x"),
        ("logit", {"index": (0, 0)}, "no part at"),
        ("shape", {"kind": "ulp"}, "pair up"),
        ("bool", {"kind": "gradients"}, "no floating input"),
        ("invalid", {"kind": "values"}, "verdict is invalid"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(name, options, message):
    with pytest.raises(opdiff.OpdiffError, match=message):
        result(name).plot(**options)


@pytest.mark.parametrize("where", ["after:m", "grad2:x"])
def test_changed_inputs_and_second_derivatives_are_drawn_in_bfloat16(where):
    x = np.linspace(1, 2, 24).reshape(4, 6).astype(dtypes.numpy_dtype("bfloat16"))
    case = opdiff.Case.pair(lambda x, m: (m.detach().zero_(), x**3)[1], lambda x, m: x**3, x, x)
    found = opdiff.check(case, "torch", "torch", order=2)
    for kind in (None, "values", "heatmap", "ulp"):
        assert found.plot(where, kind).get_suptitle().startswith(where)

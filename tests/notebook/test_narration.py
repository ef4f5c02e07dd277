import numpy as np
import pytest
from matplotlib.colors import to_hex

import opdiff
from opdiff import OpdiffError
from opdiff.comparison.plots import style

OVERFLOWS = 'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'
VECTOR = 'Tensor([3],"float32")'


@pytest.mark.parametrize("holds", [True, np.True_, [True, True], np.ones((2, 2), bool)])
def test_a_true_claim_is_just_its_sentence(holds, capsys):
    opdiff.claim(holds, "It overflows.", otherwise="It matches.")
    assert capsys.readouterr().out == "It overflows.\n"


@pytest.mark.parametrize("holds", [False, None, [], [True, False], np.zeros(0, bool)])
def test_a_false_or_empty_claim_is_denied(holds, capsys):
    opdiff.claim(holds, "It overflows.", otherwise="It matches.")
    assert capsys.readouterr().out == 'Not true in this run: "It overflows." It matches.\n'


@pytest.mark.parametrize("holds", ["It overflows.", np.array([0.5, np.nan]), [[True], [True, False]]])
def test_a_claim_takes_only_truth_values(holds):
    with pytest.raises(OpdiffError, match="true or false first"):
        opdiff.claim(holds, "It overflows.")


def test_a_claim_keeps_text_as_text(monkeypatch):
    pages = []
    monkeypatch.setattr(
        "opdiff.notebook.narrate.display", lambda claim, **_: pages.append(claim._repr_html_())
    )
    opdiff.claim(False, "`x < 0` <script>", otherwise="<img>")
    assert "<code>x &lt; 0</code> &lt;script&gt;</s> &lt;img&gt;" in pages[0]


def test_a_false_claim_names_the_call_side_and_place_of_each_result_that_it_is_about(capsys):
    results = {"tiny": opdiff.check(OVERFLOWS), "plain": opdiff.check(f"paddle.abs({VECTOR})")}
    opdiff.claim(False, "Both match.", otherwise=results)
    said = capsys.readouterr().out
    assert f"(tiny) `paddle.reciprocal` on paddle: `grad:x`: {results['tiny'].summary}" in said
    assert f"(plain) `paddle.abs` on paddle: {results['plain'].summary}" in said


def test_an_overview_has_a_row_for_each_difference():
    lines = {
        "tiny": OVERFLOWS,
        "@weighted": f"paddle.nn.functional.binary_cross_entropy({VECTOR}, {VECTOR}, {VECTOR})",
        "plain": f"paddle.abs({VECTOR})",
    }
    table = opdiff.overview({label: opdiff.check(line) for label, line in lines.items()}, "call")
    assert table.to_markdown().splitlines()[2:] == [
        "| tiny | differs | grad:x | inf-propagation | 1 / 2 | paddle is right |",
        "| `@weighted` | differs | grad:label | missing-gradient | silent | torch is right |",
        "|  |  | grad:weight | missing-gradient | refused | paddle is right |",
        "| plain | match |  |  |  | bit-identical |",
    ]


def test_an_overview_says_why_a_call_did_not_run():
    assert "invalid" in repr(opdiff.overview({"cut": opdiff.check("paddle.abs(Tensor([3")}))


@pytest.mark.parametrize("results", [{}, [], {"line": OVERFLOWS}])
def test_an_overview_takes_only_labelled_results(results):
    with pytest.raises(OpdiffError, match="results by label"):
        opdiff.overview(results)


def reciprocal(x, g):
    return opdiff.overview({"f32": opdiff.check(opdiff.Case.of("paddle.reciprocal", x).with_upstream(g))})


def test_a_map_colours_the_cell_in_which_one_side_overflows():
    figure = reciprocal(*np.meshgrid(np.float32([1e-20, 1]), [1e-5, 1e5])).map("x", "upstream", "grad:x")
    (mesh,) = figure.axes[0].collections
    legend = figure.legends[0]
    keys = zip(legend.get_patches(), legend.get_texts(), strict=True)
    meanings = {to_hex(patch.get_facecolor()): text.get_text() for patch, text in keys}
    assert [meanings[to_hex(colour)] for colour in mesh.to_rgba(mesh.get_array().ravel())] == [
        *("only torch is inf or NaN", "at most 8 ULP apart"),
        *("both are inf or NaN", "at most 8 ULP apart"),
    ]


@pytest.mark.parametrize(("y", "problem"), [("upstream", "don't form a grid"), ("g", "choose from x")])
def test_a_map_needs_two_inputs_that_form_a_grid(y, problem):
    with pytest.raises(OpdiffError, match=problem):
        reciprocal(np.float32([1, 2, 3]), [4, 5, 6]).map("x", y, "grad:x")


def test_curves_keep_the_sides_colours_and_mark_what_is_not_finite():
    columns = {"n": [1, 1e3, 1e9], "torch": [1, 2, np.inf], "paddle": [1, np.nan, 3], "exact": [1, 2, 3]}
    lanes, axes = opdiff.curves("Drift", columns, "sum", sides=("paddle", "torch")).axes
    colours = {line.get_label(): line.get_color() for line in axes.lines}
    assert (colours["paddle"], colours["torch"]) == style.SIDE_COLOURS
    labels = [label.get_text() for label in lanes.get_yticklabels()]
    marks = {(line.get_color(), x, labels[int(y)]) for line in lanes.lines for x, y in line.get_xydata()}
    assert marks == {(style.SUBJECT, 1e3, "NaN"), (style.REFERENCE, 1e9, "+inf")}
    assert (axes.get_xlabel(), axes.get_xscale(), axes.get_ylabel()) == ("n", "log", "sum")


@pytest.mark.parametrize("columns", [{"n": [1]}, {"n": [1], "a": [1, 2]}, {"n": [1], "a": ["x"]}, [1, 2]])
def test_curves_take_only_columns_of_numbers(columns):
    with pytest.raises(OpdiffError, match="columns of numbers"):
        opdiff.curves("Drift", columns)

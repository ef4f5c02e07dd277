"""The explorer, `%%opdiff`, and a result in a browser."""

from unittest.mock import Mock

import pytest
from browser import browser, page  # noqa: F401
from sample_results import LINES, OLD, result

import opdiff


@pytest.fixture(autouse=True)
def _with_a_reader(monkeypatch):
    monkeypatch.delenv("OPDIFF_HEADLESS", raising=False)


def test_the_plot_and_the_elements_follow_the_result_and_the_slice():
    explorer = result("embedding").explore()
    explorer.depth.value = 2
    i, j = (slider.value for slider in explorer.sliders.children)
    assert result("embedding").inputs["x"][i, j] == 1  # it starts at a differing element
    assert (
        f"out[{i}, {j}] differs in 2 of 2" in explorer.page.value and f"[{i}, {j}, 1]" in explorer.page.value
    )
    explorer.where.value = "grad:weight"
    assert "grad:weight" in explorer.page.value and not explorer.sliders.children


def test_the_dtype_the_seed_and_the_sides_run_the_call_again():
    explorer = result("logit").explore()
    explorer.dtype.value, explorer.seed.value = "float64", 3
    assert (explorer.result.inputs["x"].dtype, explorer.result.seed) == ("float64", 3)
    explorer.subject.value = "paddle"
    assert explorer.result.verdict == "match" and ">match<" in explorer.page.value
    explorer.dtype.value = "bfloat16"
    assert explorer.result.verdict == "no-kernel"
    explorer.subject.value = "padle"
    assert "is not a side" in explorer.status.value


def test_no_verdict_is_shown_under_controls_that_never_ran():
    explorer = result("scalar").explore()
    explorer.subject.value = "paddle@0.0.1"
    explorer.kind.value = "summary"
    assert "paddle@0.0.1" in explorer.status.value and explorer.page.value == ""
    explorer.subject.value = "torch"
    assert explorer.status.value == "" and ">match<" in explorer.page.value


def test_an_interrupted_run_leaves_no_verdict(monkeypatch):
    explorer = result("scalar").explore()
    monkeypatch.setattr("opdiff.results.result.examine", Mock(side_effect=KeyboardInterrupt))
    explorer.seed.value = 5
    assert "Interrupted" in explorer.status.value and explorer.page.value == ""


def test_a_plot_that_can_not_be_drawn_leaves_the_verdict():
    explorer = result("logit").explore()
    explorer.kind.value, explorer.dtype.value = "heatmap", "bfloat16"
    assert ">no-kernel<" in explorer.page.value and "No plot" in explorer.page.value


def test_the_headline_follows_the_chosen_result():
    explorer = result("embedding").explore()
    assert ">differs</span> out ·" in explorer.page.value
    explorer.where.value = "grad:weight"
    assert ">match</span> grad:weight" in explorer.page.value and ">differs<" not in explorer.page.value
    assert "Other results differ: out." in explorer.page.value


def test_a_result_without_values_can_be_explored():
    assert "column" in result("invalid").explore().page.value


def test_a_headless_run_gets_a_static_view(monkeypatch):
    monkeypatch.setenv("OPDIFF_HEADLESS", "1")
    view = result("logit").explore()._repr_html_()
    assert "data:image/png" in view and "-0.5" in view


def test_the_magic_takes_a_line_or_a_log(shell):
    found = shell.run_cell_magic("opdiff", f"found --subject {OLD}", LINES["logit"] + "\n")
    assert found is shell.user_ns["found"] and found.verdict == "differs"
    log = "".join(
        f"2025-01-02 03:04:05.6 test begin: {LINES[name]}\n[Pass] {LINES[name]}\n"
        for name in ("scalar", "rejected")
    )
    several = shell.run_cell_magic("opdiff", "", log)
    assert [r.verdict for r in several] == ["match", "rejected"]
    assert "2 calls: 1 match, 1 rejected." in several._repr_html_()


@pytest.mark.parametrize(
    ("line", "cell", "message"), [("--sede 1", "x", "usage: %%opdiff"), ("", "\n ", "no call")]
)
def test_the_magic_says_what_is_wrong(shell, line, cell, message):
    with pytest.raises(opdiff.OpdiffError, match=message):
        shell.run_cell_magic("opdiff", line, cell)


def test_the_button_copies_the_exact_text(page):  # noqa: F811
    text = result("hostile").to_markdown("zh")
    page.set_content(text._repr_html_() + "<textarea id=target></textarea>")
    page.get_by_role("button", name="复制中文").click()
    page.locator("#target").press("ControlOrMeta+v")
    assert page.locator("#target").input_value() == text
    assert page.problems == []


def test_a_result_fits_a_phone(page):  # noqa: F811
    page.set_viewport_size({"width": 360, "height": 700})
    page.set_content(result("logit")._repr_html_().replace("<details>", "<details open>"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

"""The explorer and `%%opdiff`: in this process, and in a real JupyterLab."""

import json
import os
import subprocess
import sys
import time

import nbformat
import pytest
from browser import browser, page  # noqa: F401
from IPython.core.interactiveshell import InteractiveShell
from results import LINES, OLD, result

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


def test_a_result_without_values_can_be_explored():
    assert "column" in result("invalid").explore().page.value


def test_a_headless_run_gets_a_static_view(monkeypatch):
    monkeypatch.setenv("OPDIFF_HEADLESS", "1")
    view = result("logit").explore()._repr_html_()
    assert "data:image/png" in view and "-0.5" in view


@pytest.fixture
def shell(tmp_path):
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path))
    shell.run_line_magic("load_ext", "opdiff")
    yield shell
    InteractiveShell.clear_instance()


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


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook in a JupyterLab of our own."""
    pytest.importorskip("jupyterlab")
    cells = [
        "%load_ext opdiff",
        f"%%opdiff found --subject {OLD}\n{LINES['logit']}",
        "found.plot()",
        "found.to_markdown()",
        "found.explore()",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "a.ipynb")
    homes = "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | dict.fromkeys(homes, str(tmp_path / "home"))
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=env) as server:
        try:
            while not (found := list(tmp_path.glob("home/jpserver-*-open.html"))):
                assert server.poll() is None
                time.sleep(0.1)
            info = json.loads(found[0].with_name(found[0].name.replace("-open.html", ".json")).read_text())
            yield f"{info['url']}lab/tree/a.ipynb?token={info['token']}"
        finally:
            server.terminate()


def test_in_jupyterlab_a_plot_shows_once_the_text_is_copied_and_the_explorer_responds(lab, page):  # noqa: F811
    page.set_default_timeout(120_000)
    page.set_viewport_size({"width": 1200, "height": 3200})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(lab)
    page.get_by_text("| Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator("[data-command='runmenu:run-all']").click()
    *_, plot, text, explorer = (page.locator(".jp-CodeCell").nth(i) for i in range(5))

    explorer.locator("img[alt*='grad:x differs in 2 of 3']").wait_for()
    assert plot.locator("img").count() == 1
    text.get_by_role("button", name="Copy", exact=True).click()
    assert page.evaluate("navigator.clipboard.readText()") == result("logit").to_markdown()
    explorer.get_by_label("result").select_option(label="out")
    explorer.locator("img[alt*='out is bit-identical']").wait_for()

"""The tour, in a real JupyterLab and a real browser."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from browser import browser, page, pasted  # noqa: F401
from nbformat.v4 import new_code_cell, new_notebook, new_output

from opdiff.text.blocks import Code, Headline
from opdiff.text.markdown import as_markdown
from opdiff.text.phrases import say

TOUR = Path(__file__).parents[2] / "notebooks/tour.ipynb"
PATIENCE = 600  # seconds; only a failure takes this long

FOLDERS = (
    "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR JUPYTERLAB_SETTINGS_DIR JUPYTERLAB_WORKSPACES_DIR IPYTHONDIR"
).split()
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


@pytest.fixture
def tour_url(browser, tmp_path):  # noqa: F811
    """A server with settings of its own, and a copy of the tour. Without a browser, none is started."""
    pytest.importorskip("jupyterlab")
    shutil.copy(TOUR, tmp_path)
    token, port = secrets.token_hex(), free_port()
    env = os.environ | {name: str(tmp_path / name) for name in FOLDERS} | {"JUPYTER_TOKEN": token}
    env.pop("OPDIFF_HEADLESS", None)
    render_every_cell(Path(env["JUPYTERLAB_SETTINGS_DIR"]))
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    command += ["--ip=127.0.0.1", f"--port={port}", "--port-retries=0", *OFFLINE]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL) as server:
        try:
            wait_until_listening(server, port)
            yield f"http://127.0.0.1:{port}/lab/tree/tour.ipynb?token={token}"
        finally:
            server.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def render_every_cell(settings):
    """By default, cells that are out of view are not in the page."""
    path = settings / "@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"windowingMode": "none"}))


def wait_until_listening(server, port):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


def test_the_tour_runs_the_explorer_responds_and_a_probe_can_be_interrupted(tour_url, page, tmp_path):  # noqa: F811
    page.set_default_timeout(PATIENCE * 1000)
    page.goto(tour_url)
    page.wait_for_function(
        "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")

    copy, errors = page.locator(".opdiff button"), page.locator("[data-mime-type$='jupyter.stderr']")
    copy.or_(page.locator(".ansi-red-fg")).first.wait_for()
    assert errors.all_inner_texts() == []
    outputs = "\n".join(page.locator(".jp-OutputArea").all_inner_texts())
    assert "2 calls: 1 match, 1 differs" in outputs
    assert "Not true in this run" not in outputs
    assert "divisor_override" in page.locator(".opdiff textarea").first.input_value()

    explorer = page.locator(".widget-vbox")

    def wait_for_plot(title):
        explorer.locator(f"img[alt^='{title}']").wait_for()

    wait_for_plot("out differs in 168 of 384")
    explorer.get_by_label("result").select_option("grad:x")
    wait_for_plot("grad:x differs")
    explorer.get_by_label("slice").select_option(index=2)
    wait_for_plot("grad:x[")

    explorer.get_by_label("subject").fill("torch")
    explorer.get_by_label("subject").press("Enter")
    explorer.get_by_text("match", exact=True).wait_for()
    assert "of the elements are equal" in explorer.locator("img").get_attribute("alt")

    explorer.get_by_label("subject").fill("paddle@0.0.1")
    explorer.get_by_label("subject").press("Enter")
    explorer.get_by_text("Nothing ran").wait_for()
    explorer.get_by_label("plot").select_option("summary")

    # The kernel takes its messages in order, so this cell starts after the explorer has answered.
    cell = run_in_a_new_cell(page, 'opdiff.probe("paddle.nn.functional.softplus", budget=500)')
    cell.get_by_text(re.compile(r"\d+ calls")).wait_for()
    assert cell.locator(".jupyter-widgets").count() == 0  # a widget would be dead after a reload
    assert "Nothing ran" in explorer.inner_text() and explorer.locator(".od-verdict").count() == 0

    cell.get_by_text(re.compile(r"[1-9]\d*\sfound")).wait_for()
    page.evaluate("void jupyterapp.commands.execute('notebook:interrupt-kernel')")
    cell.locator(".opdiff").wait_for()
    assert errors.all_inner_texts() == []
    assert "Interrupted" in cell.inner_text() and "differs" in cell.inner_text()

    copy_from_a_colleagues_notebook(page, tmp_path)


def copy_from_a_colleagues_notebook(tab, folder):
    """It isn't trusted, so JupyterLab removes its scripts."""
    text = as_markdown([Headline(say("differs")), Code("a < b")])
    shown = new_output("display_data", {"text/html": text._repr_html_()})
    nbformat.write(new_notebook(cells=[new_code_cell("text", outputs=[shown])]), folder / "sent.ipynb")
    tab.evaluate(
        "jupyterapp.commands.execute('docmanager:open', {path: 'sent.ipynb', kernelPreference: {shouldStart: false}}).then(() => 0)"
    )
    output = tab.locator(".jp-OutputArea:visible", has_text="a < b")
    output.get_by_text("To copy 中文").click()
    assert output.locator("button:visible").count() == 0
    output.locator("textarea:visible").click()
    tab.keyboard.press("ControlOrMeta+a")
    tab.keyboard.press("ControlOrMeta+c")
    assert pasted(tab) == text.versions()["zh"]


def run_in_a_new_cell(tab, source):
    tab.evaluate(
        """(source) => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.model.sharedModel.addCell({cell_type: "code", source});
            notebook.activeCellIndex = notebook.widgets.length - 1;
            jupyterapp.commands.execute("notebook:run-cell");
        }""",
        source,
    )
    return tab.locator(".jp-CodeCell").last.locator(".jp-OutputArea")

"""How executed cells appear on a report's page. No kernel runs."""

from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from opdiff.notebook.reports.config import Config
from opdiff.notebook.reports.pages import Report, Stop, report_page

pytestmark = pytest.mark.quick
SIDE = {"name": "paddle", "framework": "paddle", "version": "3", "device": "cpu"}
RESULT = {"verdict": "match", "case": "", "differences": [], "seed": 0, "subject": SIDE, "reference": SIDE}


def page(*cells, stop=None):
    notebook = new_notebook(cells=[new_markdown_cell("# Why?\nThe question."), *cells])
    report = Report("a", "Why?", "today", [RESULT], failure=stop and stop.reason)
    return report_page(notebook, report, Config("a", Path("a.ipynb")), stop, indexed=False)


def claim(holds):
    metadata = {"opdiff-claim": {"holds": holds, "text": "It overflows."}}
    return new_output("display_data", {"text/plain": "It overflows."}, metadata=metadata)


def test_the_banner_counts_the_false_claims():
    html = page(new_code_cell("opdiff.claim(x)", outputs=[claim(False), claim(True), claim(False)]))
    assert "2 of this notebook's claims" in html and 'class="code quiet"' in html
    assert "of this notebook's claims" not in page(new_code_cell("x", outputs=[claim(True)]))


def test_the_title_is_shown_once_and_output_stays_text():
    printed = new_output("stream", name="stdout", text="overwritten\r<b>kept</b>\n")
    html = page(new_code_cell("x", outputs=[printed]))
    assert html.count("<h1") == 1 and "The question." in html
    assert "&lt;b&gt;kept" in html and "overwritten" not in html


def test_only_the_failing_cell_is_unfolded():
    html = page(*map(new_code_cell, ["first", "second", "never_run"]), stop=Stop(2, "It failed."))
    assert html.count(" open>") == 1 and "second" in html.partition(" open>")[2] and "never_run" not in html

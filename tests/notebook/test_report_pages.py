"""One run of `opdiff report`, looked at as files and in a browser."""

import os
import re
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
from browser import browser, copied, page  # noqa: F401
from notebook_files import write_report

from opdiff.notebook.reports.render import render_notebook

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)> @name"
LOGIT = f'paddle.logit(Tensor([3],"float32",values=[-0.5,0.5,1.5]), name="{MARKUP}", )'

WIDE = 'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'
CUT_TABLES = "[...document.querySelectorAll('table')].filter((t) => t.scrollWidth > t.parentElement.clientWidth + 1).length"


def opdiff(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "opdiff", *arguments], cwd=cwd, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def run(root):
    write_report(
        root,
        "logit",
        "# Why is `logit`'s gradient 0?\nThe question.",
        "import os, sys\nprint(sys.executable, os.environ['OPDIFF_HEADLESS'], repr(eps))",
        f"import opdiff\nresult = opdiff.check({LOGIT!r}, subject)\nresult",
        "result.plot()",
        f"display(opdiff.check({WIDE!r}))",
        "print('bfloat16 was not tried, nor paddle@2.6.2')",
        "opdiff.claim(result.verdict == 'differs', 'It differs.')",
        "opdiff.publish(result)",
        parameters="subject = 'paddle'\neps = 0.1",
        config="parameters: {subject: old, eps: 1e-5}",
    )
    (root / "configs/sides.yaml").write_text("old: {side: paddle@3.0.0, flags: {FLAGS_call_stack_level: 0}}")
    write_report(root, "exits", "# Exits", "print('before')", "raise SystemExit(0)", "print('never')")
    write_report(root, "dies", "import os\nos._exit(1)")
    assert opdiff("new", LOGIT, "--name", "markup", "--subject", "old", cwd=root).returncode == 0
    with open(root / "configs/markup.yaml", "a") as config:
        config.write(f"  probe_seconds: 1\n  other_builds: [paddle@3.0.0]\ntitle: {MARKUP}\n")
    return opdiff("report", cwd=root / "notebooks")


@pytest.fixture
def reports(root, run):
    return root / "reports"


def test_failed_notebooks_fail_the_run_but_not_the_others(run):
    assert run.returncode == 1, run.stderr
    assert run.stdout == "../reports/index.html\n"
    assert "logit: differs (nan-fill)" in run.stderr
    assert "markup: differs (nan-fill)" in run.stderr
    assert "dies: failed (The kernel died.)" in run.stderr


def test_a_failed_page_ends_at_the_failing_cell(reports):
    html = (reports / "exits.html").read_text()
    assert "before" in html and "SystemExit" in html and "never" not in html
    assert not (reports / "exits.md").exists()


def test_the_kernel_is_this_interpreter_and_gets_the_parameters(reports):
    assert f"{sys.executable} 1 1e-05" in (reports / "logit.html").read_text()


def test_the_text_comes_with_its_figures(reports):
    text = (reports / "logit.md").read_text()
    assert "nan-fill" in text and "data:" not in text
    [figure] = re.findall(r"!\[.*?\]\((.*?)\)", text)
    assert (reports / figure).read_bytes().startswith(b"\x89PNG")


def test_a_mention_is_only_ever_in_code(reports):
    text = (reports / "logit.md").read_text()
    prose = re.sub(r"(`+).+?\1", "", text, flags=re.DOTALL)
    assert "@name" in text and "@name" not in prose and "<script" not in prose


@pytest.mark.parametrize("name", ["index", "logit", "markup", "exits"])
def test_pages_load_nothing_and_fit_a_phone(reports, page, name):  # noqa: F811
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(url := (reports / f"{name}.html").as_uri())
    assert [request for request in page.requests if not request.startswith("data:")] == [url]
    assert page.problems == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    if name != "exits":
        assert MARKUP in page.inner_text("body")


def test_the_finding_comes_first_and_code_is_folded(reports, page):  # noqa: F811
    page.goto((reports / "logit.html").as_uri())
    assert page.title() == "Why is logit's gradient 0?"
    assert "grad:x · nan-fill · torch" in page.inner_text(".banner")
    footer = page.inner_text("footer")
    for fact in ("paddle 3.0.0", "cpu", "FLAGS_call_stack_level=0", "opdiff report configs/logit.yaml"):
        assert fact in footer
    assert page.locator(".highlight:visible").count() == 0
    page.check("#all-code")
    assert page.locator(".highlight:visible").count() == 8
    assert "opdiff.claim" not in page.inner_text("main")
    page.click("text=How this is checked")
    assert "opdiff.claim" in page.inner_text("main")


@pytest.mark.parametrize(("button", "file"), [("Copy English", "logit.md"), ("复制中文", "logit.zh.md")])
def test_each_language_has_its_button_and_its_file(reports, page, button, file):  # noqa: F811
    page.goto((reports / "logit.html").as_uri())
    text = copied(page, page.get_by_role("button", name=button))
    assert "nan-fill" in text and (reports / file).read_text().startswith(text)
    assert ("不一致" in text) == ("zh" in file) and page.is_visible(f"text={button} ✓")


def test_on_a_phone_a_plot_keeps_its_text_large(reports, page):  # noqa: F811
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto((reports / "logit.html").as_uri())
    assert page.locator(".figure").evaluate("(image) => image.width / image.naturalWidth") > 0.7


def test_the_index_filters(reports, page):  # noqa: F811
    def shown():
        return [card.get_attribute("href") for card in page.locator(".card:visible").all()]

    page.goto((reports / "index.html").as_uri())
    assert len(shown()) == 4 and page.locator(".card img").count() == 2
    page.select_option("#verdict", "failed")
    assert shown() == ["dies.html", "exits.html"]
    page.select_option("#verdict", "")
    page.select_option("#cause", "nan-fill")
    assert shown() == ["logit.html", "markup.html"]
    page.fill("#words", "WHY logit's")
    assert shown() == ["logit.html"]


@pytest.mark.parametrize("words", ["paddle.reciprocal", "inf-propagation", "paddle@3.0.0 reciprocal"])
def test_the_index_finds_all_that_a_report_holds_and_says_when_nothing_fits(reports, page, words):  # noqa: F811
    page.goto((reports / "index.html").as_uri())
    page.fill("#words", words)
    assert page.locator(".card:visible").get_attribute("href") == "logit.html"
    assert not page.is_visible("text=No report fits")
    page.fill("#words", "conv3d")
    assert page.is_visible("text=No report fits")


def test_the_index_finds_a_report_only_by_what_is_true_of_its_findings(reports, page):  # noqa: F811
    page.goto((reports / "index.html").as_uri())
    counts = {"torch is right": 2, "paddle@3.0.0": 2, "float32": 2}
    for words, count in (
        counts | dict.fromkeys(["paddle is right", "bfloat16", "paddle@2.6.2", "SIGSEGV"], 0)
    ).items():
        page.fill("#words", words)
        assert page.locator(".card:visible").count() == count, words


def test_on_a_phone_a_wide_table_wraps_and_cuts_no_number(reports, page):  # noqa: F811
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto((reports / "logit.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach((fold) => fold.open = true)")
    page.wait_for_function(f"() => {CUT_TABLES} === 0")  # the page's policy forbids polling an expression
    number = page.locator(".wrapped td[data-heading=paddle]", has_text="e+35").first.bounding_box()
    assert number["x"] + number["width"] <= 390
    page.set_viewport_size({"width": 1200, "height": 700})
    page.locator(".wrapped").first.wait_for(state="detached")


def test_a_cell_is_stopped_at_the_timeout_and_the_index_keeps_older_reports(tmp_path, caplog):
    caplog.set_level("INFO")  # as importing Paddle does
    write_report(tmp_path, "slow", "import time\ntime.sleep(600)", config="timeout: 1")
    write_report(tmp_path, "quick", "# Quick", "print(size + 1)", parameters="size = 1")
    report = render_notebook(
        tmp_path / "notebooks/quick.ipynb", {"size": 41}, tmp_path / "reports", "earlier"
    )
    assert (report.title, report.failure) == ("Quick", None)
    assert not caplog.records
    assert "42\n" in (tmp_path / "reports/earlier.html").read_text()
    assert "took more than 1 s" in opdiff("report", "slow", cwd=tmp_path).stderr
    assert re.findall(r'href="(\w+)\.html', (tmp_path / "reports/index.html").read_text()) == [
        "earlier",
        "slow",
    ]


def test_an_interrupt_ends_the_kernels_and_keeps_the_last_report(tmp_path):
    write_report(tmp_path, "slow", "import os, time\nos.mkdir(f'pid-{os.getpid()}')\ntime.sleep(600)")
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/slow.html").write_text("the last good run")
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with subprocess.Popen(
        [sys.executable, "-m", "opdiff", "report"], cwd=tmp_path, preexec_fn=heed
    ) as runner:
        while not (marks := list(tmp_path.glob("notebooks/pid-*"))) and runner.poll() is None:
            time.sleep(0.05)
        os.kill(runner.pid, signal.SIGINT)
    assert runner.returncode == 130
    assert not psutil.pid_exists(int(marks[0].name[4:]))
    assert (tmp_path / "reports/slow.html").read_text() == "the last good run"

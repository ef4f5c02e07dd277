"""A sweep's findings in a browser."""

import json

import pytest
from browser import browser, copied, page  # noqa: F401
from sweep_samples import MATCH, QUIET, rows, write

import opdiff

PADDLE_IS_RIGHT = 'paddle.linalg.pinv(Tensor([2,3],"float64",values=[2,0,0,0,0.5,0]), rcond=0.5, )'
TORCH_IS_RIGHT = 'paddle.linalg.pinv(Tensor([2,2],"float64",values=[1,0,0,0]), )'


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    """The crash is written in, since a real one depends on the build."""
    folder = tmp_path_factory.mktemp("page")
    calls = write(folder / "calls.txt", [PADDLE_IS_RIGHT, TORCH_IS_RIGHT, PADDLE_IS_RIGHT, MATCH(n=1)])
    out = opdiff.sweep(calls, folder / "out", workers=0, **QUIET).folder
    crash = {"verdict": "crash", "differences": [], "summary": "paddle died in forward (SIGSEGV).", "line": 4}
    crash["case"] = 'paddle.tril(Tensor([0],"bfloat16"), name="<b>")'
    write(out / "results.jsonl", map(json.dumps, [*rows(out)[:3], rows(out)[3] | crash]))
    return opdiff.load(out)._repr_html_()


def test_the_crash_leads_and_a_search_finds_exactly_what_it_describes(html, page):  # noqa: F811
    page.set_content(html)
    entries = page.locator(".od-entry:visible")
    assert entries.count() == 3 and "SIGSEGV" in entries.first.inner_text()
    found = {"sigsegv": 1, "bfloat16": 1, "float16": 0, "pinv": 2, "paddle is right": 1, "torch is right": 1}
    for words, count in found.items():
        page.fill(".od-search", words)
        assert entries.count() == count, words
    assert page.problems == []


def test_a_finding_has_its_lines_and_its_own_text(html, page):  # noqa: F811
    page.set_viewport_size({"width": 390, "height": 700})
    page.set_content(html.replace("<details", "<details open"))
    crash, pinv = page.locator(".od-entry").all()[:2]
    places = pinv.locator("p > b").all_inner_texts()
    assert [place.rpartition("/")[2] for place in places] == ["calls.txt:1", "calls.txt:3"]
    assert "rcond=0.5" in copied(page, pinv.get_by_role("button", name="Copy English"))
    assert "不一致" in copied(page, pinv.get_by_role("button", name="复制中文"))
    assert 'name="<b>"' in copied(page, crash.get_by_role("button", name="Copy English"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

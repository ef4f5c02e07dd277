"""Catalogues, and the project's own list of known differences."""

from pathlib import Path

import nbformat
import pytest
from browser import browser, page  # noqa: F401

import opdiff
from opdiff.cases.logs import calls_in
from opdiff.notebook.reports.config import Config
from opdiff.notebook.reports.pages import Report, index_page, report_page
from opdiff.ops.binding import bind

BUILDS = ["paddle@3.0.0", "paddle"]
PAIR = 'Tensor([2],"float32"), Tensor([2],"float32")'
FIXED = 'paddle.logit(Tensor([2],"float32",values=[-0.5,0.3]), )'
AGREEING = 'paddle.abs(Tensor([2],"float32"), )'
CALLS = [
    FIXED,
    FIXED,
    AGREEING,
    f'paddle.nn.functional.binary_cross_entropy({PAIR}, name="<b>", )',
    f'paddle.nn.functional.binary_cross_entropy({PAIR}, Tensor([2],"float32"), )',
]


def listed(folder, *lines):
    (path := folder / "calls.txt").write_text("\n".join(["# a comment", *lines]))
    return path


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return opdiff.catalogue(listed(tmp_path_factory.mktemp("known"), *CALLS), BUILDS, progress=False)


def test_each_finding_is_listed_once_with_the_builds_that_have_it(known):
    assert known.to_frame()[["where", "cause", "right", *BUILDS]].values.tolist() == [
        ["grad:label", "missing-gradient", "reference", True, True],
        ["grad:weight", "missing-gradient", "subject", True, True],
        ["grad:x", "nan-fill", "reference", True, False],
    ]
    assert known.without_findings == [AGREEING]


def test_a_result_comes_from_the_newest_build_that_is_affected(known):
    assert [result.subject.name for result in known] == ["paddle", "paddle", "paddle@3.0.0"]


def test_the_views(known):
    html = known._repr_html_()
    assert html.count('class="od-entry"') == 3
    assert "&#34;&lt;b&gt;&#34;" in html and '"<b>"' not in html
    assert "| paddle.logit | grad:x | torch is right | 3.0.0 |" in known.to_markdown()
    assert sum(bar.get_width() for bar in known.plot().axes[0].patches) == 3


def test_it_leads_with_the_total_and_a_search_that_says_what_it_found(known, page):  # noqa: F811
    page.set_content(known._repr_html_())
    assert page.inner_text("body").startswith("Findings: 3. Operators: 2.")
    assert page.locator(".od-headline + .od-search").count() == 1
    for words, answer, entries in [
        ("LOGIT 3.0.0", "1 found.", 1),
        ("paddle is right", "1 found.", 1),
        ("torch  is right", "2 found.", 2),
        ("paddle@3.0.0", "3 found.", 3),
        ("paddle@3.3.1", "2 found.", 2),
        ("loat32", "No finding has these words.", 0),
        ("logit( [", "1 found.", 1),
        ("conv3d", "No finding has these words.", 0),
    ]:
        page.fill(".od-search", words)
        assert (page.get_by_role("status").inner_text(), page.locator(".od-entry:visible").count()) == (
            answer,
            entries,
        )


def test_a_report_of_many_findings_leads_with_their_total_and_is_found_by_a_crash(known, page, tmp_path):  # noqa: F811
    results = [result.to_dict() for result in known] * 5
    results.append(results[-1] | {"verdict": "crash", "differences": [], "summary": "It died (SIGSEGV)."})
    report, notebook = Report("many", "Many", "today", results), nbformat.v4.new_notebook()
    report.store_in(notebook)
    nbformat.write(notebook, tmp_path / "many.ipynb")
    (tmp_path / "many.html").write_text(report_page(notebook, report, Config("many", tmp_path), None, True))
    page.goto((tmp_path / "many.html").as_uri())
    assert " ".join(page.inner_text(".banner").split()) == "16 findings in 2 operators differs 15 crash 1"
    page.set_content(index_page(tmp_path))
    page.fill("#words", "crash SIGSEGV paddle is right")
    page.select_option("#cause", "crash")
    assert "16 findings" in page.locator(".card:visible").inner_text()


def test_a_list_without_findings_can_be_shown(tmp_path):
    quiet = opdiff.catalogue(listed(tmp_path, AGREEING, "paddle.abs(Tensor(["), progress=False)
    assert len(quiet) == 0 and quiet.to_frame().empty and not quiet.plot().axes[0].patches
    assert "Calls without a finding: 2" in quiet._repr_html_()


@pytest.mark.parametrize(
    ("lines", "sides", "message"), [([], BUILDS, "no call"), ([FIXED], "paddle", "list")]
)
def test_bad_input_is_refused(tmp_path, lines, sides, message):
    with pytest.raises(opdiff.OpdiffError, match=message):
        opdiff.catalogue(listed(tmp_path, *lines), sides)


def test_the_known_differences_are_distinct_calls_that_have_twins():
    text = (Path(__file__).parents[2] / "configs" / "known_differences.txt").read_text()
    cases = [opdiff.Case.parse(call) for call in calls_in(text)]
    assert len({str(case) for case in cases}) == len(cases) > 100
    assert [str(case) for case in cases if bind(case).twin_call is None] == []

"""Catalogues, and the project's own list of known differences."""

from pathlib import Path

import pytest

import opdiff
from opdiff.cases.logs import calls_in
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
    page = known._repr_html_()
    assert page.count('class="od-entry"') == 3
    assert "&quot;&lt;b&gt;&quot;" in page and '"<b>"' not in page
    assert "| paddle.logit | grad:x | torch is right | 3.0.0 |" in known.to_markdown()
    assert sum(bar.get_width() for bar in known.plot().axes[0].patches) == 3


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
    text = (Path(__file__).parents[1] / "configs" / "known_differences.txt").read_text()
    cases = [opdiff.Case.parse(call) for call in calls_in(text)]
    assert len({str(case) for case in cases}) == len(cases) > 100
    assert [str(case) for case in cases if bind(case).twin_call is None] == []

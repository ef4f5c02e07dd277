"""The text for a pull request, in both languages."""

import ast
import re
import string
from dataclasses import replace
from pathlib import Path
from typing import get_args

import mistune
import numpy as np
import pytest
from sample_results import HOSTILE, NAMES, result

import opdiff
from opdiff.fix.write_up import wording
from opdiff.judge.findings import Verdict
from opdiff.text.blocks import Bullets, Code, Fold, Headline, Table, Text
from opdiff.text.markdown import Markdown, as_markdown
from opdiff.text.phrases import catalogue

render = mistune.create_markdown(escape=False, plugins=["table"])


def outside_code(markdown):
    return re.sub(r"<code.*?</code>", "", render(markdown), flags=re.DOTALL)


def test_it_has_the_verdict_the_evidence_the_reproducer_and_the_versions():
    found = result("logit")
    text = found.to_markdown()
    assert (
        text.startswith("#### Fix the gradient")
        and "#### differs · grad:x · nan-fill · torch is right" in text
    )
    assert "| [0] | -0.5 | nan | 1 | 0 | nan |" in text
    assert all(part in text for part in (str(found.case), found.to_script(), found.subject.commit[:12]))
    assert "<td" in render(text) and "@" not in outside_code(text)


@pytest.mark.parametrize("name", NAMES)
def test_every_verdict_has_a_text_in_chinese(name):
    text = result(name).to_markdown("zh")
    assert f"#### {catalogue('zh')[result(name).verdict]}" in text
    assert not re.search(
        r"<script|@|#\d|<a (?!href=.https://github.com/(PaddlePaddle|pytorch)/)", outside_code(text)
    )


@pytest.mark.parametrize(
    "text", [HOSTILE, "# a", "> b", "1. c", "- d", "*e* _f_ `g", "GH-1 www.a.org &lt; \\"]
)
def test_users_text_stays_text_in_every_block(text):
    blocks = [Headline("match", [text]), Text(text), Bullets([text]), Code(text), Table([text], [[text]])]
    page = render(as_markdown([Fold(text, blocks)]))
    allowed = {
        "details",
        "summary",
        "h4",
        "p",
        "ul",
        "li",
        "pre",
        "code",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert set(re.findall(r"<(\w+)", page)) == allowed
    assert [page.count(tag) for tag in ("<li>", "<td", "<pre>", "<h4>")] == [1, 1, 1, 1]
    assert not re.search(r"@|#\d", outside_code(as_markdown([Fold(text, blocks)])))


def test_it_fits_a_pull_request_whatever_the_size():
    x = np.random.default_rng(0).uniform(-1, 2, 30_000).astype(np.float32)
    text = opdiff.check(opdiff.Case.of("paddle.logit", x), "paddle@3.0.0").to_markdown()
    assert len(text) < 8_000 and "no short reproducer" in text

    wordy = replace(result("logit").differences[0], evidence=("@a " * 5000,) * 9)
    text = replace(result("logit"), differences=[wordy] * 500).to_markdown(template=True)
    assert len(text.encode()) < 65_536 and "left out" in text
    assert text.count("<details>") == text.count("</details>")


def test_the_template_has_paddles_headings_and_answers_its_question():
    text = result("logit").to_markdown("zh", template=True)
    assert re.findall(r"^### (.*)", text, re.MULTILINE) == [
        "PR Category",
        "PR Types",
        "Description",
        "是否引起精度变化",
    ]
    assert text.endswith("是\n") and result("raises").to_markdown(template=True).endswith("否\n")


def test_markdown_that_a_user_wrote_is_previewed_with_its_folds():
    page = Markdown(f"**Mine** <script>\n\n{result('logit').to_markdown()}")._repr_html_()
    assert "<strong>Mine</strong>" in page and "<summary>Reproducer</summary>" in page
    assert "<script>" not in page


def test_an_unknown_language_is_refused():
    with pytest.raises(opdiff.OpdiffError, match="en or zh"):
        result("logit").to_markdown("fr")


def templates():
    """Every literal that the source passes to `say`, the verdicts, and the words for each cause."""
    yield from get_args(Verdict)
    yield from wording()["results"].values()
    yield from (
        x
        for part in ("verdicts", "right", "mechanisms", "causes")
        for entry in wording()[part].values()
        for x in entry.values()
    )
    for path in Path(opdiff.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "say":
                first = node.args[0]
                for choice in (first.body, first.orelse) if isinstance(first, ast.IfExp) else [first]:
                    if isinstance(choice, ast.Constant):
                        yield choice.value


def test_every_template_has_a_translation():
    assert set(templates()) - catalogue("zh").keys() == set()


def test_a_translation_has_the_fields_of_its_template():
    def fields(template):
        return {field for _, field, _, _ in string.Formatter().parse(template) if field}

    assert [
        english for english, chinese in catalogue("zh").items() if fields(english) != fields(chinese)
    ] == ["{en}"]

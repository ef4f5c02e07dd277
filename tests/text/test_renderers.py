import pytest

from opdiff.text.blocks import Code, Fold, Heading, Headline, Table, Text
from opdiff.text.colours import AGREES, DIFFERS
from opdiff.text.html import as_html
from opdiff.text.markdown import LIMIT, as_markdown
from opdiff.text.phrases import say, translated
from opdiff.text.terminal import as_text

pytestmark = pytest.mark.quick


def test_chinese_columns_line_up_in_a_terminal():
    table = Table((say("type"), say("max abs")), [("float32", "1")], words=(0,))
    assert as_text([Heading(say("result")), table], "zh").split("\n") == [
        "结果",
        "----",
        "",
        "    类型      最大绝对误差",
        "    float32              1",
    ]


def test_folded_details_are_translated_too():
    fold = Fold(say("result"), [Text(say("type"))])
    assert (as_text([fold], "zh"), as_text([fold], "zh", unfold=True)) == ("", "结果:\n类型")


@pytest.mark.parametrize(("verdict", "colour"), [(say("match"), AGREES), (say("crash"), DIFFERS)])
def test_a_verdict_keeps_its_colour_in_chinese(verdict, colour):
    assert f"background:{colour}" in as_html(translated([Headline(verdict)], "zh"))


def test_users_text_stays_text():
    assert as_text([Text("a\x1b[2Jb")]) == r"a\x1b[2Jb"
    assert as_markdown([Text("ask @you"), Code("```")]) == "ask `@you`\n\n````text\n```\n````\n"
    assert "<b>" not in as_html([Code("<b>"), Table(["<b>"], [["<b>"]])])


def test_markdown_fits_githubs_limit_in_bytes():
    text = as_markdown([Code("差" * (LIMIT // 2)), Text("kept")])
    assert text == "kept\n\nSome details were left out to fit GitHub's limit.\n"

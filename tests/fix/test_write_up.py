"""The text tells a kernel engineer, on one screen, which lines to change and how."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sample_results import OLD, floats, result

import opdiff
from opdiff.notebook import publish
from opdiff.text.blocks import Text
from opdiff.text.markdown import as_markdown
from opdiff.text.phrases import say

dtype = "float32"


def unfolded(text):
    return re.sub(r"<details>.*?</details>", "", text, flags=re.DOTALL)


@pytest.mark.parametrize(
    ("call", "culprit"),
    [
        (f"angle({floats('nan', -1)})", "? M_PI : 0;"),
        (f"gammaln({floats(-0.5, 2)})", "if (x <= T{0.0}) {"),
        (f"outer({floats(16777217, dtype='int64')}, {floats(1, dtype='int64')})", "DataType::FLOAT32);"),
    ],
)
def test_the_line_to_change_stands_above_the_folds(call, culprit):
    text = opdiff.check(f"paddle.{call}", OLD).to_markdown()
    shown = unfolded(text)
    assert culprit in shown and "PADDLE_ENFORCE" not in shown and "import unittest" in text
    assert len([line for line in shown.split("\n") if line]) < 50
    assert not re.search(r"twin|grad:| · |TODO|@", shown) and "site-packages" not in text


def test_it_has_no_twin_and_no_path_of_a_side():
    found = result("embedding")
    assert found.twin not in found.to_markdown()
    text = replace(found, subject=replace(found.subject, name="/home/me/env/bin/python")).to_markdown()
    assert "/home/me" not in text and "paddle build 1" in text


def test_a_call_that_raises_is_not_shown_as_none():
    text = unfolded(result("raises").to_pull_request(result("raises")))
    assert (
        "| raises an error | raises an error |" in text and "None" not in text and "reduce_function.h" in text
    )


@pytest.mark.quick
def test_the_names_of_kernels_are_all_code():
    sentence = say("Forward runs {kernels}.", kernels="add, _scale, bce_loss")
    assert "`add`, `_scale`, `bce_loss`" in as_markdown([Text(sentence)], "zh")


def test_an_infinite_input_is_no_overflow_and_may_give_nan():
    found = opdiff.check(f"paddle.sinc({floats('nan', 'inf', 0.5)})")
    assert "overflows" not in found.to_markdown()
    assert "np.where(np.isnan(actual), expected, actual)" in found.to_test()


@pytest.fixture
def notebook(monkeypatch):
    """A shell for claims, and the texts that it has published."""
    shell = SimpleNamespace(execution_count=0, history_manager=SimpleNamespace(input_hist_raw=[]))
    shown = []
    monkeypatch.setattr(publish, "get_ipython", lambda: shell)
    monkeypatch.setattr(publish, "display", lambda text, metadata: shown.append(text))
    monkeypatch.setattr(publish, "_held", {})
    return shell, shown


def test_claims_with_a_section_replace_the_general_advice_in_both_languages(notebook):
    shell, shown = notebook
    shell.history_manager.input_hist_raw.append("cell")
    publish.conclude("It does neither.", True)
    publish.conclude("`eps` is never read.", True, "cause", "从未读取 `eps`。")
    publish.conclude("Select `NAN` for {x} @all.", True, "change")
    publish.conclude("Remove the kernel.", False, "change")
    publish.publish(result("logit"))
    english, chinese = shown[0].versions().values()
    cause, change = english.split("#### The change")
    assert "`eps` is never read." in cause and change.startswith(
        "\n\nSelect `NAN` for {x} `@all`.\n\n<details>"
    )
    assert "It does neither" not in english and "Remove the kernel" not in english
    assert "从未读取 `eps`。" in chinese and "never read" not in chinese and "Select `NAN`" in chinese


def test_a_claim_with_an_unknown_section_is_refused():
    with pytest.raises(opdiff.OpdiffError, match="cause, change, extent"):
        opdiff.claim(True, "Text.", section="fix")


def test_a_notebooks_claims_go_into_its_text_until_their_cell_runs_again(notebook):
    shell, shown = notebook
    for cell, claim, holds in [
        ("a", "Old.", True),
        ("b", "Later.", True),
        ("a", "`eps` is 0.", True),
        ("c", "No.", False),
    ]:
        shell.execution_count += 1
        shell.history_manager.input_hist_raw.append(cell)
        publish.conclude(claim, holds)
    publish.publish(result("logit"))
    publish.publish(result("logit"), result("logit").to_pull_request())
    for text in (version for each in shown for version in each.versions().values()):
        assert "- `eps` is 0." in text and not re.search(r"- (Old|Later|No)\.", text)


def test_a_patch_is_shown_without_the_globals_that_its_attributes_are_named_like():
    def cast(x):
        return x.astype(x.dtype)

    source = opdiff.patched(OLD, {"paddle.abs": cast}).patch.source
    assert source.startswith("def cast") and dtype not in source


def test_a_saved_crash_still_names_its_last_kernel(tmp_path):
    found = opdiff.check('paddle.Tensor.chunk(Tensor([2, 2, 0],"float32"), 2, axis=1)', OLD)
    assert "The last kernel to start was `concat`." in opdiff.load(found.save(tmp_path / "a")).to_markdown()

from unittest.mock import Mock

import pytest

import opdiff
from opdiff.text.progress import until_interrupted


def test_an_interrupt_ends_the_block_with_one_line_and_keeps_what_was_found(capsys):
    found = []
    with until_interrupted() as ending:
        found.append("first")
        raise KeyboardInterrupt
    assert ending.interrupted and found == ["first"]
    assert capsys.readouterr() == ("", "Interrupted; this is what was found so far.\n")


@pytest.mark.quick
@pytest.mark.parametrize(("name", "typo"), [("check", "subjct"), ("probe", "subjct"), ("sweep", "Subject")])
def test_a_mistyped_keyword_gets_a_suggestion_in_one_line(name, typo):
    with pytest.raises(TypeError) as raised:
        getattr(opdiff, name)("paddle.abs", **{typo: "torch"})
    [line] = raised.value._render_traceback_()
    assert line.endswith(f"{name} has no keyword '{typo}'; did you mean subject?")


def test_work_that_is_not_interrupted_says_nothing(capsys):
    with until_interrupted() as ending:
        pass
    assert not ending.interrupted and capsys.readouterr() == ("", "")


def test_an_interrupted_check_stops_its_caller_but_gives_ipython_one_line(monkeypatch):
    monkeypatch.setattr("opdiff.results.check.examine", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt) as raised:
        opdiff.check('paddle.abs(Tensor([1],"float32"), )')
    assert raised.value._render_traceback_() == ["Interrupted."]

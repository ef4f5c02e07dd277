"""What a twin does besides calling torch's operator is told, and never called torch's."""

import pytest

import opdiff

F = "paddle.nn.functional."
UNIQUE = 'paddle.unique(Tensor([2, 2],"int64",values=[3,1,3,2]), return_inverse=True)'
POOL = F + 'max_pool1d(Tensor([1, 1, 4],"float32"), 2, 2, 0, True)'


def notes(result, kind):
    return {note.where: note.summary for note in result.notes if note.kind == kind}


@pytest.mark.parametrize(
    ("line", "where", "own", "converted"),
    [
        (UNIQUE, "out[1]", "int64 [2, 2]", "int64 [4]"),
        (POOL, "out[1]", "int64 [1, 1, 2]", "int32 [1, 1, 2]"),
        (F + 'one_hot(Tensor([2],"int64"), 3)', "out", "int64 [2, 3]", "float32 [2, 3]"),
        ('paddle.frexp(Tensor([2],"float64",stop_gradient=True))', "out[1]", "int32 [2]", "float64 [2]"),
        ('paddle.vander(Tensor([2],"int64"))', "out", "int64 [2, 2]", "order"),
    ],
)
def test_a_conversion_is_told_with_the_form_that_torch_gives(line, where, own, converted):
    result = opdiff.check(line)
    assert (result.verdict, result.agreement) == ("match", "converted")
    ((place, text),) = notes(result, "converted").items()
    assert place == where and f"returns {own}." in text and converted in text
    assert "bit-identical" not in result.summary and "combines" not in result.summary


def test_an_offset_in_a_users_twin_is_told(monkeypatch):
    from opdiff.ops import table

    monkeypatch.setattr(table, "_entries", dict(table.entries()))

    @opdiff.twin("paddle.argmax")
    def argmax(x):
        return x.argmin() + 1

    result = opdiff.check('paddle.argmax(Tensor([2],"float32",values=[1,2]))')
    assert result.agreement == "converted" and "adds 1" in notes(result, "converted")["out"]


@pytest.mark.parametrize(
    "line",
    [
        'paddle.cast(Tensor([3],"int32"), "int64")',
        'paddle.transpose(Tensor([2, 3],"float32"), [1, 0])',
        'paddle.argmax(Tensor([3],"float32"))',
        'paddle.unique(Tensor([4],"int64"), return_inverse=True)',
    ],
)
def test_what_torch_itself_returns_has_no_note(line):
    result = opdiff.check(line)
    assert (result.agreement, result.notes) == ("bit-identical", [])


def test_two_sides_that_both_run_the_twin_have_nothing_converted_between_them():
    assert opdiff.check(UNIQUE, "torch", "torch").agreement == "bit-identical"


def test_indices_that_torch_does_not_return_are_a_composition():
    result = opdiff.check('paddle.unique(Tensor([4],"int64"), return_index=True)')
    assert "The twin combines several" in result.summary


@pytest.mark.parametrize(
    "line",
    [
        'paddle.cummax(Tensor([2, 3],"float32"), Tensor([1],"int64",values=[1]))',
        F + 'fractional_max_pool2d(Tensor([1, 1, 7, 7],"float32"), 3, None, 0.3)',
    ],
)
@pytest.mark.parametrize("sides", [("paddle", "torch"), ("torch", "paddle")])
def test_a_finding_names_the_twin_for_what_torch_did_not_do(line, sides, tmp_path):
    opdiff.check(line, *sides).save(path := tmp_path / "saved.opdiff")
    result = opdiff.load(path)
    finding = str(result).partition("Note on")[0]
    assert result.verdict == "differs" and "the twin" in finding and "torch" not in finding
    assert "the twin" not in result.to_markdown(lang="zh").partition("<details>")[0]


def test_a_finding_about_torchs_own_values_names_torch():
    result = opdiff.check('paddle.cummax(Tensor([],"float64",values=[3]), 0, "int32")')
    assert notes(result, "converted") and "torch is right" in str(result)


def test_lists_of_findings_name_the_twin_too(tmp_path):
    from opdiff.notebook.reports.pages import _templates
    from opdiff.sweeps import views
    from opdiff.sweeps.groups import Grouping
    from opdiff.sweeps.rows import symptoms_of

    line = 'paddle.scale(Tensor([2],"int32",values=[3,5]), 2.5)'
    row = opdiff.check(line).to_dict() | {"file": "calls.txt", "line": 1}
    (grouping := Grouping()).add(row, symptoms_of(row))
    assert "the twin" in views._described(grouping.groups()[0], ("paddle", "torch"))[-1]
    assert _templates().get_template("findings.html").module.right(row, "reference") == "the twin is right"
    (path := tmp_path / "calls.txt").write_text(line)
    assert "the twin is right" in opdiff.catalogue(path, ["paddle"]).to_markdown()

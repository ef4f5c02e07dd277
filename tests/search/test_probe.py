"""Probes, histories and accuracy maps, against the real frameworks."""

import json
from functools import cache
from typing import Literal

import numpy as np
import pytest
from short_probe import short_probe

import opdiff
from opdiff import Between, Case, OpdiffError
from opdiff.cli import main
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.search.accuracy import grid
from opdiff.search.probe.options import Documentation, option_variations
from opdiff.search.probe.values import value_variations

pytestmark = pytest.mark.usefixtures("without_mechanisms")

OLD = "paddle@3.0.0"
LOGIT = 'paddle.logit(Tensor([3],"float32",values=[-0.5,0.3,1.5]), ) upstream=[1]'


@cache
def probed(api, subject):
    if api not in ("paddle.logit", "paddle.reciprocal"):
        return short_probe(api, subject)
    return opdiff.probe(api, subject, budget=3600, timeout=60, progress=False)


def leading(found):
    return [(d.where, d.cause, d.right) for result in found for d in result.differences[:1]]


@pytest.mark.parametrize(
    ("api", "subject", "finding"),
    [
        ("paddle.reciprocal", "paddle", ("grad:x", "inf-propagation", "subject")),
        ("paddle.logit", OLD, ("grad:x", "nan-fill", "reference")),
        ("paddle.nn.functional.embedding", "paddle", ("out", "masked-output", "both")),
        ("paddle.nn.functional.log_softmax", "paddle", ("out", "hidden-constant", "reference")),
        ("paddle.bitwise_not", "paddle", ("after:out", "forward-formula", "reference")),
    ],
)
def test_a_name_is_enough(api, subject, finding):
    found = probed(api, subject)
    assert found.complete and finding in leading(found)
    assert all(x.size <= 4 for x in found[leading(found).index(finding)].inputs.values())


def test_one_fault_is_reported_once_whatever_values_meet_it():
    outputs = [
        finding
        for finding in leading(probed("paddle.nn.functional.embedding", "paddle"))
        if finding[0] == "out"
    ]
    assert outputs == [("out", "masked-output", "both")]


def test_every_finding_is_a_line_that_repeats_it():
    for result in probed("paddle.logit", OLD):
        again = opdiff.check(str(result.case), OLD, seed=5, audit=True)
        assert {d.cause for d in again.differences} == {d.cause for d in result.differences}


def test_an_error_that_both_sides_share_is_reported():
    notes = [(note.where, note.kind) for result in probed("paddle.expm1", "paddle") for note in result.notes]
    assert ("grad:x", "shared-error") in notes


def test_a_seed_decides_everything():
    again = opdiff.probe("paddle.reciprocal", budget=3600, timeout=60, progress=False)
    assert again.to_dict() == probed("paddle.reciprocal", "paddle").to_dict()


def test_it_says_what_it_tried():
    text = repr(probed("paddle.logit", OLD))
    assert all(words in text for words in ("subnormals", "eps=0.1", "empty tensors", "float64"))
    chinese = probed("paddle.logit", OLD).to_markdown("zh")
    assert "nan-fill" in chinese and "，float64" in chinese, chinese


def test_a_spent_budget_is_admitted_and_keeps_what_was_found():
    found = opdiff.probe(LOGIT, OLD, budget=1e-6, progress=False)
    assert not found.complete and "budget ran out" in repr(found)
    assert leading(found) == [("grad:x", "nan-fill", "reference")]


def test_special_values_leave_restricted_inputs_alone():
    case = Case.parse('paddle.gather(Tensor([5, 3],"int64"), Tensor([4],"int64"), )')
    variations = list(value_variations(case, "int64", 0, thorough=True))
    drawn = [draw_inputs(bind(variation.apply(case)), 0) for variation in variations]
    assert max(inputs["x"].max() for inputs in drawn) > 2**62
    assert all(0 <= i < 5 for inputs in drawn for i in inputs["index"])


def test_options_come_from_the_signature():
    @opdiff.twin("mylib.smooth")
    def smooth(x, kind: Literal["soft", "hard"] = "soft", fast: bool = False, width: float | None = None):
        return x

    variations = option_variations(Case.parse('mylib.smooth(Tensor([2],"float32"), )'), Documentation())
    labels = {variation.label for values in variations.values() for variation in values}
    assert labels == {"kind='hard'", "fast=True", "width=0.1", "width=2.7", "width=Tensor"}


def test_probe_on_the_command_line(capsys):
    assert main(["probe", LOGIT, "--subject", OLD, "--json", "--budget", "0.001"]) == 1
    assert json.loads(capsys.readouterr().out)["results"][0]["differences"][0]["cause"] == "nan-fill"
    assert main(["probe", "paddle.logitt"]) == 2
    assert "Did you mean paddle.logit?" in capsys.readouterr().err
    assert main(["probe", "paddle.rand"]) == 0
    assert capsys.readouterr().out.startswith("random")


def test_history_places_a_fix():
    builds = opdiff.history(LOGIT, [OLD, "paddle"])
    now = builds[1].subject.version
    assert [result.verdict for result in builds] == ["differs", "match"]
    assert builds.summary == f"differs on 3.0.0, matches on {now}"
    assert builds.to_dict()["changes"] == [{"from": "3.0.0", "to": now}]
    assert "| -0.5 | nan | 1 | 0 | nan | nan |" in builds.to_markdown()
    assert "The elements of grad:x on each build:" in repr(builds)
    assert builds.summary in builds.plot().get_suptitle()


def test_history_sees_a_change_of_cause(capsys):
    x, y = 'Tensor([3,2],"float64",values=[1,2,3,4,5,6])', 'Tensor([1,2],"float64",values=[7,8])'
    assert main(["history", f'paddle.einsum("ij,ij->j", {x}, {y}, )', OLD, "paddle", "--json"]) == 1
    summary = json.loads(capsys.readouterr().out)["summary"]
    assert summary.startswith("differs (gradient-formula) on 3.0.0, differs (raises) on 3.3.1")


def test_history_needs_a_list_of_builds():
    with pytest.raises(OpdiffError, match="list of builds"):
        opdiff.history(LOGIT, "paddle")


def test_an_accuracy_map_finds_a_tail():
    accuracy = opdiff.accuracy_map("paddle.nn.functional.softplus", samples=200, progress=False)
    errors = accuracy.to_frame()
    assert errors["out", "torch"].max() < 4 and errors["out", "paddle"].loc[-60:-18].min() > 1e6
    assert errors["grad:x", "torch"].loc[-60:60].max() < 8
    assert "| out | paddle |" in accuracy.to_markdown() and len(accuracy.plot().axes) == 2


def test_a_correctly_rounded_result_is_within_half_an_ulp_of_float64():
    line = 'paddle.divide(Tensor([1],"float32",values=[3]), Tensor([1],"float32"), )'
    errors = opdiff.accuracy_map(line, "float64", vary="y", samples=64, progress=False).to_frame()
    assert 0.2 < errors["out", "torch"].max() <= 0.5


def test_a_16_bit_type_is_tried_at_every_value():
    assert grid("float16", 16, Between()).size == 2**16 - 2 * 2**10 - 1  # less NaN, the infinities and -0
    assert np.unique(grid("bfloat16", 16, Between()).astype("float32")).size == 2**16 - 2 * 2**7 - 1


def test_an_accuracy_map_needs_a_formula():
    with pytest.raises(OpdiffError, match="elementwise operator"):
        opdiff.accuracy_map("paddle.sum")


def test_the_logits_of_a_loss_get_special_values():
    case = Case.parse('F.cross_entropy(Tensor([4, 5],"float32"), Tensor([4],"int64",values=[0,1,2,3]))')
    found = (opdiff.check(x.apply(case), OLD) for x in value_variations(case, "float32", 0, thorough=True))
    assert any(
        (d.where, d.cause) == ("out", "hidden-constant") for result in found for d in result.differences
    )


def test_a_restricted_input_is_tried_at_the_ends_of_its_range():
    case = opdiff.Case.parse(
        'paddle.nn.functional.binary_cross_entropy(Tensor([3],"float32"), Tensor([3],"float32"))'
    )
    cases = [variation.apply(case) for variation in value_variations(case, "float32", 0, thorough=True)]
    values = np.concatenate([c.tensors[0].values for c in cases if c.tensors[0].values is not None])
    assert (values.min(), values.max()) == (0, 1)

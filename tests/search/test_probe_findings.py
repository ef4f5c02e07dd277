"""What a probe tries beyond special values, and how it ranks and groups what it finds."""

import contextlib
from functools import cache

import numpy as np
import pytest
from short_probe import short_probe

import opdiff
from opdiff import Case
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.cli import main
from opdiff.search.probe import forms
from opdiff.search.probe.options import Documentation, axis_pairs, key_variations, option_variations
from opdiff.search.probe.search import Search, starting_case
from opdiff.shrink.validity import Unsuitable

pytestmark = pytest.mark.usefixtures("without_mechanisms")


def lines(variations, case):
    return [str(variation.apply(case)) for variation in variations]


def options(api, name):
    case = starting_case(api)
    return lines(option_variations(case, Documentation.of(case, Settings.of()))[name], case)


def test_modes_and_tensor_scalars_come_from_the_docstring():
    assert any('message_op="div"' in line for line in options("paddle.geometric.send_uv", "message_op"))
    scales = map(
        opdiff.check, (line for line in options("paddle.scale", "scale") if line.count("Tensor") == 2)
    )
    assert {(d.where, d.cause) for r in scales for d in r.differences} == {("grad:scale", "missing-gradient")}


def test_a_number_whose_default_is_none_is_tried_as_a_number_and_as_a_tensor():
    tried = " ".join(options("paddle.cumulative_trapezoid", "dx"))
    assert "dx=2.7" in tried and 'dx=Tensor([],"float32"' in tried


@pytest.mark.parametrize(
    ("api", "tensors"),
    [
        ("paddle.linalg.pinv", [((3, 3), "float32")]),
        ("paddle.nn.functional.cross_entropy", [((4, 3), "float32")] * 2),
    ],
)
def test_a_mode_is_offered_square_matrices_and_soft_labels(api, tensors):
    case = starting_case(api)
    assert tensors in [[(x.shape, x.dtype) for x in v.apply(case).tensors] for v in forms.for_modes(case)]


def test_a_docstring_without_a_list_of_dtypes_excludes_none():
    text = "Args:\n    x (Tensor): Of float32 or\n        float64.\n    y (Tensor|int): Any, as int64.\nReturns:\n    int8, int16"
    documentation = Documentation(text)
    assert (documentation.dtypes("x"), documentation.dtypes("y")) == (["float64", "float32"], [])
    case = 'paddle.add(Tensor([1],"{}"), Tensor([1],"int8"), )'
    assert documentation.undocumented(Case.parse(case.format("float32"))) is None
    assert documentation.undocumented(Case.parse(case.format("int8"))) == ("x", "int8")


def test_every_order_of_two_axes_is_tried():
    case = starting_case("paddle.diagonal")
    tried = {(c.kwargs["axis1"], c.kwargs["axis2"]) for c in (v.apply(case) for v in axis_pairs(case))}
    assert tried >= {(a, b) for a in range(3) for b in range(3) if a != b}


def test_none_is_tried_before_an_index():
    case = starting_case("paddle.Tensor.__getitem__")
    assert any(
        "tuple(None,slice(None,None,None),Tensor(" in line for line in lines(key_variations(case), case)
    )


def test_an_empty_batch_keeps_the_other_axes():
    case = Case.parse('paddle.bmm(Tensor([1, 2, 2],"float32"), Tensor([1, 2, 2],"float32"), )')
    shapes = [[x.shape for x in v.apply(case).tensors] for v in forms.shape_variations(case)]
    assert [(0, 2, 2), (0, 2, 2)] in shapes and [(1, 0, 2), (1, 2, 2)] in shapes


def test_a_broadcast_is_made_long_for_each_input():
    case = forms.retyped("bfloat16", starting_case("paddle.multiply"))
    cases = [variation.apply(case) for variation in forms.long_broadcasts(case)]
    assert {tuple(x.size > 10_000 for x in c.tensors) for c in cases} == {(True, False), (False, True)}
    assert all(c.upstream == (0.1,) for c in cases)


def faulty(x, y):
    """A sum with three faults: one where x needs no gradient, one at a NaN, and one beyond 1e19."""
    import torch

    class Add(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            return torch.where(x.isfinite() & (x.abs() > 1e19), 0, x + y)

        @staticmethod
        def backward(ctx, g):
            g = g * torch.nan if x.isnan().any() else g
            return g, g if x.requires_grad else 3 * g

    return Add.apply(x, y)


@cache
def probed():
    case = Case.pair(faulty, lambda x, y: x + y, np.float32([1, 2, 3]), np.float32([4, 5, 6]))
    return short_probe(case, "torch", "torch")


def test_findings_are_ranked_by_the_inputs_that_they_need():
    found = probed().to_dict()["findings"]
    assert list(dict.fromkeys((x["needs"], x["where"]) for x in found)) == [
        ("ordinary", "grad:y"),
        ("special", "grad:x"),
        ("extreme", "out"),
    ]
    assert "stop_gradient=True" in str(probed()[0].case)


def test_one_fault_in_two_results_is_one_finding():
    assert "also shows as: grad:y" in repr(probed())


def test_extreme_magnitudes_are_folded_away():
    assert "Only at magnitudes" in repr(probed()) and "differs · out" not in repr(probed())
    assert "量级" in probed().to_markdown("zh")


def test_after_its_first_call_every_run_of_a_probe_has_a_deadline(monkeypatch):
    deadlines, time_left = [], Settings.time_left

    def watch(doing, found):
        if doing != "starting":
            monkeypatch.setattr(Settings, "time_left", lambda x: deadlines.append(x.deadline) or time_left(x))

    search = Search("paddle.bitwise_not", Settings.of(), 3600)
    search.run(watch)
    assert search.examples.distinct() and deadlines and np.isfinite(deadlines).all()


@pytest.mark.parametrize("calls", [0, 5])
def test_an_interrupt_gives_one_line_and_what_was_found(calls, monkeypatch, capsys):
    run, left = Search.run, iter(range(calls, -1, -1))

    def interrupt(doing, found):
        if not next(left):
            raise KeyboardInterrupt

    monkeypatch.setattr(Search, "run", lambda search, progress: run(search, interrupt))
    assert main(["probe", "paddle.lerp(" + 'Tensor([2],"float32"), ' * 3 + ")"]) == 130
    printed = capsys.readouterr()
    assert printed.err.count("\n") == 1 and "interrupted" in printed.out
    assert ("grad:weight · missing-gradient" in printed.out) == bool(calls)


@pytest.mark.parametrize("api", ["paddle.Tensor.set_", "paddle.nn.functional.linear", "paddle.add"])
def test_any_mix_of_variations_is_a_call_or_unsuitable(api):
    case, made = starting_case(api), []
    accepted = examine(case, Settings.of())

    def attempt(group, variation, varied=None):
        with contextlib.suppress(Unsuitable):
            made.append(variation.apply(varied or case))
            return accepted

    search = Search(case, Settings.of(), 3600)
    search._attempt = attempt
    search.examples.documentation = Documentation.of(case, Settings.of())
    search._vary()
    assert len(set(made)) > 100

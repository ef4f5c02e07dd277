"""One fault is one finding."""

from collections import Counter

import pytest

from opdiff.sweeps.groups import Grouping
from opdiff.sweeps.rows import symptoms_of

pytestmark = pytest.mark.quick

PLAIN = 'paddle.f(Tensor([9],"float32"))'


def row(*differences, case=PLAIN):
    listed = [
        dict(zip(("where", "cause", "right"), f"{text} undecided".split(), strict=False), summary=text)
        for text in differences
    ]
    return {
        "case": case,
        "verdict": "differs",
        "summary": "",
        "differences": listed,
        "notes": [],
        "file": "",
        "line": 1,
    }


def groups(*rows):
    """The order of the lines must not matter."""
    both = Grouping(), Grouping()
    for grouping, ordered in zip(both, (rows, rows[::-1]), strict=True):
        for each in ordered:
            grouping.add(each, symptoms_of(each))
    assert both[0].groups() == both[1].groups()
    return both[0].groups()


def test_a_missing_backward_counts_once():
    inputs = [f"grad:{name} missing-gradient reference" for name in ("x", "weight", "bias", "residual")]
    [group] = groups(row(*inputs, "grad:shift raises"), row(*inputs[:3]), row(inputs[0]))
    assert (group.where, group.count, group.right, len(group.also)) == ("grad:x", 3, "reference", 4)


def test_causes_that_always_come_together_are_one_fault_under_the_most_serious():
    line = row("out nan-fill reference", "out forward-formula reference", "grad:x unexplained")
    [group] = groups(line, line)
    assert (group.cause, group.also) == ("forward-formula", [("out", "nan-fill"), ("grad:x", "unexplained")])


@pytest.mark.parametrize(
    "lines",
    [
        [["grad:label missing-gradient reference", "grad:weight missing-gradient subject"]],
        [["grad:label missing-gradient", "grad:x precision-loss"]],
        [["out precision-loss"], ["out precision-loss", "grad:x gradient-formula"]],
        [["out forward-formula"], ["out forward-formula", "grad:x subgradient"], ["grad:x subgradient"]],
        [["grad:x gradient-formula"], ["grad:y gradient-formula"]],
    ],
)
def test_two_faults_stay_two(lines):
    assert len(groups(*(row(*line) for line in lines))) == 2


def test_an_undecided_symptom_does_not_join_opposite_sides():
    places = "grad:a missing-gradient reference", "grad:b missing-gradient", "grad:c missing-gradient subject"
    assert [(x.where, x.right) for x in groups(row(*places))] == [
        ("grad:a", "reference"),
        ("grad:c", "subject"),
    ]


def test_a_side_is_right_only_on_most_lines_and_opposite_sides_are_two_faults():
    def rights(**counts):
        sides = enumerate(Counter(counts).elements())
        found = groups(*(row(f"out precision-loss {side}", case=f"paddle.f({n})") for n, side in sides))
        return [(group.right, len(group.lines)) for group in found]

    assert rights(reference=1, undecided=7) == [("undecided", 8)]
    assert rights(reference=7, undecided=1) == [("reference", 8)]
    assert rights(reference=7, subject=1, undecided=1) == [("reference", 8), ("subject", 1)]
    assert rights(reference=150) == [("reference", 100)]


def test_the_worst_comes_first_however_rare_it_is():
    worst_first = [
        row(case="paddle.a()") | {"verdict": "crash"},
        row("out forward-formula reference", case="paddle.b()"),
        row("out nan-propagation reference", case='paddle.c(Tensor([1],"float32",values=[nan]))'),
        row("grad:x missing-gradient reference", case="paddle.d()"),
        row("out masked-output both", case="paddle.e()"),
    ]
    found = groups(*(line for n, line in enumerate(worst_first, 1) for _ in range(n)))
    assert [group.operator[-1] for group in found] == list("abcde")


def test_what_needs_extreme_magnitudes_comes_last_and_is_not_the_example():
    huge = 'paddle.{}(Tensor([2],"float32",values=[1e20,1]))'.format
    special = 'paddle.h(Tensor([4],"float32",values=[inf,nan,0,1e-7]))'
    cases = [huge("g"), huge("g"), huge("g"), huge("f"), PLAIN, special]
    found = groups(
        *(row("out inf-propagation", case=case.replace("paddle.", "paddle.nn.functional.")) for case in cases)
    )
    assert [(group.operator[-1], group.extreme) for group in found] == [
        ("f", False),
        ("h", False),
        ("g", True),
    ]
    assert "values" not in found[0].example

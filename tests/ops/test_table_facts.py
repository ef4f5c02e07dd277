"""Twins hide nothing and add nothing, and the facts about them are true."""

import numpy as np
import pytest

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.plan import Plan
from opdiff.checks.settings import Settings
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.facts import evaluate
from opdiff.ops.families.common.rows import tensors
from opdiff.ops.table import entries


def tensor(shape, values, dtype="float32"):
    return f'Tensor({shape},"{dtype}",values={values})'


def ran(call, subject="paddle"):
    """The facts, their arguments, and both runs, with no judge between."""
    plan = Plan(Case.parse(f"paddle.{call}"), Settings.of(subject))
    inputs = draw_inputs(plan.binding, 0)
    arguments = plan.arguments({name: dtypes.widen(x) for name, x in inputs.items()})
    return plan.binding.op.facts, arguments, plan.run(inputs), inputs


@pytest.mark.parametrize(
    ("call", "where", "expected"),
    [
        (f"prod({tensor([2], [100000], 'int32')})", "out", 10**10),
        (f"sum({tensor([2], [100], 'int8')})", "out", 200),
        (f"trace({tensor([2, 2], [2 * 10**9], 'int32')})", "out", 4 * 10**9),
        (f"vander({tensor([1], [100000], 'int32')}, 3)", "out", [[10**10, 10**5, 1]]),
        (f"median({tensor([1], [16777219], 'int64')})", "out", 16777219),
        (f"median({tensor([2], [16777219, 16777220], 'int64')})", "out", 16777219.5),
        (f"copysign({tensor([1], [3], 'uint8')}, -1.0)", "out", [-3.0]),
        (f"pow({tensor([1], [6], 'int64')}, -1.0)", "out", [float(np.float32(1 / 6))]),
        (f"geometric.segment_max({tensor([2], '[1,nan]')}, {tensor([2], [1], 'int64')}) upstream=[1]", "grad:data", [0, 1]),
        (f"sparse.matmul({tensor([1, 2], [0, 2])}, {tensor([2, 1], '[inf,3]')})", "out", [[6]]),
        (f"sparse.nn.functional.subm_conv2d({tensor([1, 1, 2, 1], [0, 2])}, {tensor([1, 3, 1, 1], '[inf,3,inf]')})", "out", [[[[0], [6]]]]),
        (f"nn.functional.smooth_l1_loss({tensor([1], [5])}, {tensor([1], [1], 'float64')}, delta=2.0) upstream=[1]", "grad:input", [2]),
        (f"nn.functional.cross_entropy({tensor([1, 2], [0, 1])}, {tensor([1], [1], 'int64')}, use_softmax=False) upstream=[1]", "grad:input", [[0, -1]]),
    ],
)  # fmt: skip
def test_the_twin_neither_imitates_paddle_nor_adds_an_artefact(call, where, expected):
    assert ran(call, "torch")[2][1].array(where).tolist() == expected


SCORES = tensors([4, 3])
CONVENTIONS = [
    ("paddle", f"logit({tensor([3], [-1, 0.25, 2])}, 0.0)"),
    ("paddle@3.0.0", f"round({tensor([4], [0.5, 1.5, -2.5, 2.4])})"),
    ("paddle@3.0.0", f"round({tensor([3], [0.25, -0.75, 0.33])}, 1)"),
    ("paddle", f"nn.functional.embedding({tensors([5], dtype='int64')}, {SCORES}, -1)"),
    ("paddle", f"nn.functional.cosine_similarity({tensor([1, 2], [3e3, 4e3])}, {tensor([1, 2], [3e-9, 4e-9])})"),
    ("paddle", f"nn.functional.cross_entropy({SCORES}, {tensors([4, 3], [3])}, soft_label=True)"),
    ("paddle", f"nn.functional.cross_entropy({SCORES}, {tensors([4, 3], [3])}, reduction='none', soft_label=True)"),
    ("paddle", f"nn.functional.cross_entropy({SCORES}, {tensors([4], dtype='int64')}, {tensors([3])}, label_smoothing=0.2)"),
    ("paddle", f"nn.functional.batch_norm({tensors([4, 2, 3], [3], [3], [3], [3])}, True, 0.7, data_format='NLC')"),
    ("paddle", f"nn.functional.instance_norm({tensors([2, 3, 4], [3], [3])}, data_format='NCL')"),
    ("paddle@3.0.0", f"nn.functional.multi_margin_loss({SCORES}, {tensors([4], dtype='int64')}, 2, 0.0, {tensors([3])})"),
    *(("paddle", f"{name}({tensors([2, 2], dtype='int32')})") for name in ("prod", "trace", "median")),
    ("paddle", f"sum({tensors([3], dtype='int8')})"),
    ("paddle", f"vander({tensors([3], dtype='int32')})"),
    ("paddle", f"pow({tensors([3], dtype='int32')}, 2.0)"),
    ("paddle", f"histogram_bin_edges({tensors([5], dtype='float64')}, 3)"),
    *(("paddle", f"{name}({tensors([4], [4], dtype='int32')})") for name in ("copysign", "atan2")),
]  # fmt: skip


@pytest.mark.parametrize(("subject", "call"), CONVENTIONS)
def test_each_side_meets_its_own_formula(subject, call):
    facts, arguments, runs, inputs = ran(call, subject)
    (convention,) = [convention for convention in facts.conventions if convention.formulas]
    with np.errstate(all="ignore"):
        assert np.any(evaluate(convention.where, arguments))
        for name, run in zip(("paddle", "torch"), runs, strict=True):
            result = evaluate(convention.formulas[name], arguments)
            for where, expected in result.items() if isinstance(result, dict) else [("out", result)]:
                actual = run.array(where) if where in run.values else inputs[where.removeprefix("after:")]
                assert actual.shape == np.shape(expected)
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_every_convention_about_values_has_formulas_that_are_tested():
    tested = {entries()[f"paddle.{call.partition('(')[0]}"] for _, call in CONVENTIONS}
    for op in entries().values():
        for convention in op.facts.conventions:
            if convention.causes != ("raises",):
                assert op in tested and convention.formulas.keys() == {"paddle", "torch"}, op.names


IMAGE, LABELS = tensors([1, 2, 3, 4]), tensors([4], dtype="int64")
FAR = tensor([1, 2, 2, 2], [-3.7, 0.21, 5.3, 1.9, -0.9, 0.43, -1.2, 0.8])


@pytest.mark.parametrize(
    "call",
    [
        f"multi_margin_loss({SCORES}, {LABELS}, 2, -0.5, {tensors([3])}, 'none')",
        f"multi_label_margin_loss({tensors([2, 3])}, {tensor([2, 3], [1, -1, 2, -1, 0, 0], 'int64')}, 'none')",
        f"gaussian_nll_loss({tensors([3, 3], [3, 3], [3])}, True, 0.9, 'none')",
        f"poisson_nll_loss({tensors([3])}, {tensor([3], [0, 1, 2])}, False, True)",
        f"sigmoid_focal_loss({tensor([2, 2], [-800, 800])}, {tensor([2, 2], [1, 1, 0, 0])}, reduction='none')",
        f"triplet_margin_loss({SCORES}, {SCORES}, {SCORES}, 2.0, 3, 0.1, True)",
        f"ctc_loss({tensors([5, 1, 3])}, {tensor([1, 3], [1, 1, 2], 'int32')}, {tensor([1], [5], 'int64')}, {tensor([1], [3], 'int64')})",
        f"hsigmoid_loss({SCORES}, {tensor([4], [0, 2, 3, 4], 'int64')}, 5, {tensors([4, 3], [4, 1])})",
        f"local_response_norm({IMAGE}, 3, 0.5, 0.6, 2.0, 'NHWC')",
        f"affine_grid({tensors([2, 3, 4])}, [2,1,3,1,4], False)",
        f"grid_sample({IMAGE}, {FAR}, 'bilinear', 'reflection', False)",
        f"grid_sample({IMAGE}, {FAR}, 'nearest', 'zeros')",
        f"pad({IMAGE}, [1,0,0,2], 'circular', data_format='NHWC')",
        f"pad({SCORES}, [1,0,0,2], value=0.5)",
        f"conv2d_transpose({IMAGE}, {tensors([2, 3, 3, 2], [6])}, [2,3], [1,0,2,1], [1,2], [2,1], 2)",
    ],
)  # fmt: skip
def test_definitions_cover_the_rarer_options(call):
    facts, arguments, runs, _ = ran(f"nn.functional.{call}", "torch")
    with np.errstate(all="ignore"):
        expected = evaluate(facts.definition, arguments)
    np.testing.assert_allclose(dtypes.widen(runs[1].array("out")), expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        f"grid_sample({IMAGE}, {tensor([1, 1, 1, 2], [0])}, 'nearest')",
        f"sigmoid_focal_loss({SCORES}, {tensor([4, 3], [0.5])})",
        f"local_response_norm({IMAGE}, 2)",
        f"conv2d_transpose({IMAGE}, {tensors([2, 1, 3, 3])}, padding='SAME')",
    ],
)
def test_definitions_decline_what_the_documentation_leaves_open(call):
    facts, arguments, _, _ = ran(f"nn.functional.{call}", "torch")
    assert evaluate(facts.definition, arguments) is None


@pytest.mark.parametrize(
    ("call", "is_promised"),
    [
        (f"nn.functional.max_pool1d({tensors([1, 1, 4])}, 2, 2, [1,0], True)", True),
        (f"nn.functional.max_pool2d({tensors([1, 4, 4, 1])}, 2, return_mask=True, data_format='NHWC')", False),
        (f"nn.functional.conv2d({tensors([1, 1, 4, 4], [1, 1, 2, 2])}, padding='SAME', dilation=2)", True),
        (f"nn.functional.conv2d({tensors([1, 1, 4, 4], [1, 1, 2, 2])}, padding=[1])", False),
        (f"sum({SCORES}, [0, 1])", True),
        (f"linalg.vector_norm({SCORES}, -1.5, [0, 1])", True),
        (f"linalg.matrix_norm({SCORES}, 'nuc')", True),
        (f"linalg.norm({SCORES}, -math.inf, [1, 0])", True),
        (f"linalg.norm({SCORES}, 'fro', 1)", False),
        (f"linalg.cond({SCORES}, -2)", True),
        (f"linalg.cond({tensor([2, 2], [1])}, 1)", False),
        (f"add({SCORES}, {tensors([3], dtype='float64')})", True),
        (f"add({SCORES}, 1.0)", False),
        (f"einsum('ii->i', {tensors([2, 2])})", False),
    ],
)  # fmt: skip
def test_only_documented_forms_are_promised(call, is_promised):
    facts, arguments, _, _ = ran(call)
    assert evaluate(facts.documented, arguments) == is_promised


@pytest.mark.parametrize(
    ("call", "is_composed"),
    [
        (f"nn.functional.max_pool1d({tensors([1, 1, 4])}, 2, 2, [1,0], True)", True),
        (f"nn.functional.max_pool1d({tensors([1, 1, 4])}, 1, 2, ceil_mode=True)", False),
        (f"scale({tensor([1], [10], 'int64')}, 0.5)", True),
        (f"nn.functional.cross_entropy({SCORES}, {tensors([4, 1], dtype='int32')})", False),
        (f"prod({tensor([3], [2, 0, 5])})", False),
    ],
)
def test_a_finding_says_when_the_twin_is_a_composition(call, is_composed):
    record = examine(f"paddle.{call}", Settings.of(diagnose=False))
    assert record.verdict == "differs"
    assert any(note.kind == "composed" for note in record.notes) == is_composed

"""The translations and recipes of the nn families that are easiest to get wrong."""

import numpy as np
import pytest

from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.families.common.rows import tensors
from opdiff.ops.families.nn.pooling import adaptive_spans, fractional_spans, without_ties
from opdiff.ops.table import find

IMAGE, KERNEL = tensors([1, 2, 6, 7]), tensors([2, 2, 3, 2])
TINY = 'Tensor([1,1],"float64",values=[1e-05])'  # above eps, though its square is below
# Forward only: Paddle's softmax stops at exp(-64), which gives masked keys a tiny gradient.
ATTENDED = tensors([1, 3, 4, 2], [1, 5, 2, 2], [1, 5, 2, 2]).replace('")', '",stop_gradient=True)')


def check(call):
    return examine(f"paddle.nn.functional.{call}", Settings.of("paddle", audit=True))


def inputs(call, seed=0):
    return draw_inputs(bind(Case.parse(f"paddle.nn.functional.{call}")), seed)


def ints(*shapes):
    return tensors(*shapes, dtype="int64")


@pytest.mark.parametrize(
    "call",
    [
        f'conv2d({IMAGE}, {KERNEL}, stride=2, padding="SAME")',
        f'conv2d({tensors([1, 6, 7, 2])}, {KERNEL}, padding=[[0,0],[1,0],[0,2],[0,0]], data_format="NHWC")',
        f"conv2d({IMAGE}, {tensors([4, 1, 2, 2], [4])}, dilation=2, groups=2)",
        f"conv2d_transpose({IMAGE}, {KERNEL}, {tensors([2])}, 2, [1,0,0,1], 1)",
        f"conv2d_transpose({IMAGE}, {KERNEL}, stride=2, output_size={ints([2])})",
        f"conv1d_transpose({tensors([1, 2, 4], [2, 2, 3])}, groups=2)",
        f"unfold({IMAGE}, 2, paddings=[1,0,2,1])",
        f"max_pool2d({IMAGE}, 3, 2, [1,0,0,1], ceil_mode=True)",
        f"max_pool2d({IMAGE}, 3, 2, 2, return_mask=True)",
        f"avg_pool2d({IMAGE}, 3, 2, [1,0,0,1], ceil_mode=True)",
        f"avg_pool1d({tensors([1, 2, 6])}, 3, 2, 1, False)",
        f"fractional_max_pool2d({IMAGE}, [4,5], random_u=0.3)",
        f"max_unpool2d({tensors([1, 2, 2, 3])}, {ints([1, 2, 2, 3])}, 2, output_size=[{ints([], [])}])",
        f'interpolate({IMAGE}, scale_factor=1.6, mode="bilinear", align_mode=1)',
        f'interpolate({IMAGE}, [5,3], mode="bicubic", data_format="NHWC")',
        f"batch_norm({tensors([3, 2, 4], [4], [4], [4], [4])}, data_format='NLC')",
        f"cross_entropy({tensors([4, 3, 2])}, {ints([4, 1, 2])}, ignore_index=2, reduction='none', axis=1)",
        f"ctc_loss({tensors([6, 3, 4])}, {tensors([3, 4], dtype='int32')}, {ints([3], [3])}, blank=2)",
        f"scaled_dot_product_attention({ATTENDED}, is_causal=True)",
    ],
)
def test_both_sides_and_the_definition_agree(call):
    record = check(call)
    assert record.verdict == "match", record.summary
    assert not [note for note in record.notes if note.kind == "shared-error"]


@pytest.mark.parametrize(
    ("call", "cause", "right"),
    [
        (f"max_pool1d({tensors([1, 1, 4])}, 1, 2, ceil_mode=True)", "shape", "reference"),
        (f"avg_pool2d({IMAGE}, 3, 2, 1, divisor_override=4)", "forward-formula", "reference"),
        (f"cross_entropy({tensors([4, 3])}, {ints([4])})", "forward-formula", "reference"),
        (f"cross_entropy({tensors([4, 3], [4, 3], [3])}, soft_label=True)", "forward-formula", "both"),
        (f"cosine_similarity({TINY}, {TINY})", "hidden-constant", "reference"),
    ],
)
def test_facts_say_who_is_right(call, cause, right):
    first = check(call).differences[0]
    assert (first.where, first.cause, first.right) == ("out", cause, right)


def test_fractional_windows_follow_the_documented_formula():
    assert fractional_spans(7, 5, 0.3) == [(0, 1), (1, 3), (3, 4), (4, 6), (6, 7)]
    assert fractional_spans(7, 3, 0.3) == [(0, 3), (3, 5), (5, 7)]


def test_only_indices_of_a_maximum_inside_the_window_are_equivalent():
    x, values = np.array([[[5.0, 5, 1, 5]]]), np.array([[[5.0, 5]]])

    def canonical(*indices):
        return without_ties(x, adaptive_spans([4], 2), [values, np.array([[indices]])])[1].tolist()

    assert canonical(0, 3) == canonical(1, 3)
    for wrong in [(3, 3), (0, 2), (-1, 3), (0, 4)]:
        assert canonical(*wrong) != canonical(0, 3)


@pytest.mark.parametrize("seed", range(5))
def test_labels_include_the_ignored_one(seed):
    labels = inputs(f"nll_loss({tensors([6, 3, 2])}, {ints([6, 2])}, ignore_index=255)", seed)["label"]
    assert 255 in labels
    assert set(labels.flat) <= {0, 1, 2, 255}


def test_soft_labels_sum_to_one_along_the_axis():
    labels = inputs(f"cross_entropy({tensors([2, 3, 4], [2, 3, 4])}, soft_label=True, axis=1)")["label"]
    np.testing.assert_allclose(labels.sum(1), 1, rtol=1e-6)


@pytest.mark.quick
def test_a_twin_that_several_ranks_share_shows_the_order_and_layout_of_its_own():
    op = find("paddle.nn.functional.avg_pool1d")
    assert list(op.signature.parameters)[4:] == ["exclusive", "ceil_mode"]
    assert op.source.startswith("def avg_pool(")
    assert "(x, kernel_size, stride, padding, exclusive, ceil_mode)" in op.source
    assert "data_format='NCL'" in op.source

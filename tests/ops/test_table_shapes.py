"""The trickiest translations and recipes of indexing, reshaping, creation and sampling."""

import re
from dataclasses import replace

import numpy as np
import pytest

from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs

DTYPES = {"f": "float32", "i": "int64", "b": "bool"}


def line(short):
    """`f[2,3]`, `i[2]` and `b[]` stand for tensors of floats, indices and bools."""
    return "paddle." + re.sub(r"\b([fib])(\[[\d,]*\])", lambda m: f'Tensor({m[2]},"{DTYPES[m[1]]}")', short)


def check(short, subject="paddle"):
    return examine(line(short), replace(Settings.of(subject), confirm=False))


def drawn(short, seed):
    return draw_inputs(bind(Case.parse(line(short))), seed)


@pytest.mark.parametrize(
    "call",
    [
        "Tensor.__getitem__(f[6,5], tuple(slice(i[],i[],None),slice(None,None,i[]),))",
        "Tensor.__getitem__(f[6,5], slice(i[],i[],-1))",
        "Tensor.__getitem__(f[6,5,4], tuple(Ellipsis,None,slice(10,-10,-3),))",
        "Tensor.__getitem__(f[6,5,4], tuple(b[6],b[5],))",
        "Tensor.__getitem__(f[6,5,4], tuple(b[6],i[2],))",
        "Tensor.__getitem__(f[6,5,3], list[i[2],i[2],])",
        "Tensor.__getitem__(f[6,5,3], list[list[0,1,],list[4,5,],])",
        "Tensor.__getitem__(f[6,5,4], list[])",
        "Tensor.__setitem__(f[6,5], slice(None,None,-2), f[3,5])",
        "Tensor.__setitem__(f[6,5], b[6], f[2,5])",
        "Tensor.__setitem__(f[6,5], tuple(slice(None,None,None),b[5],), f[6,2])",
        "Tensor.__setitem__(f[6,5], tuple(i[20],i[20],), f[20])",
        "reshape(f[6,4], list[0,i[],-1,])",
        "reshape(f[6,10], i[3])",
        "reshape(f[3,0], list[0,5,])",
        "squeeze(f[1,3,1], list[0,-3,])",
        "unsqueeze(f[3,2], list[i[],i[],])",
        "expand(f[3,1], i[3])",
        "split(f[6,4], list[i[],-1,i[],], i[])",
        "concat(list[f[2,3],f[2,4],], i[])",
        "crop(f[4,5], i[2], i[2])",
        "as_strided(f[4,5], list[2,2,], list[1,1,], 8)",
        "take(f[2,3], i[20], mode='wrap')",
        "scatter(f[3,2], i[5], f[5,2], False)",
        "put_along_axis(f[4,3], i[1,2], 2.5, 1)",
        "put_along_axis(f[4,3], i[4,5], f[4,5], 1, 'mean', False)",
        "arange(f[], f[], f[], 'int32')",
        "signal.frame(f[9,2], 4, 2, 0)",
        "signal.frame(f[9], 4, 2, 0)",
        "signal.overlap_add(f[3,4,2], 2, 0)",
        "to_tensor(f[2], 'float64', stop_gradient=False)",
        "to_tensor(list[f[],f[],])",
        "nn.functional.pad(f[2,3], list[1,2,0,1,])",
        "nn.functional.pad(f[2,3], list[1,2,0,1,], pad_from_left_axis=False)",
        "nn.functional.pad(f[2,4,5,3], list[1,2,0,1,], data_format='NHWC')",
        "nn.functional.dropout(f[2,3], 0.25, training=False, mode='downscale_in_infer')",
        "nn.functional.dropout(f[2,3], 0.0)",
        "geometric.send_ue_recv(f[4,2,3], f[5], i[5], i[5], 'mul', 'mean', 7)",
    ],
)
def test_forms_match(call):
    record = check(call)
    assert record.verdict == "match", record.summary


@pytest.mark.parametrize("key", [slice(None, None, -1), slice(9, -9, -2), slice(1, 3, -1), slice(-9, 0, -1)])
def test_negative_steps_select_what_numpy_selects(key):
    record = check(f"Tensor.__getitem__(f[2,5,3], tuple(None,Ellipsis,{key},list[2,0,],))", "torch")
    assert np.array_equal(record.runs[1].array("out"), record.inputs["x"][None, ..., key, [2, 0]])


@pytest.mark.parametrize(
    "call",
    [
        "nn.functional.dropout(f[2,3], 0.25, axis=1)",
        "empty(i[2])",
        "Tensor.__setitem__(f[3], list[0,0,], f[2])",
        "scatter(f[2,3], i[3], f[3,3])",
    ],
)
def test_undefined_values_are_not_compared(call):
    assert check(call).verdict == "random"


@pytest.mark.parametrize(
    "call", ["gather(f[4,3], i[2], 5)", "split(f[6,4], 4)", "Tensor.__getitem__(f[6], tuple(i[2],i[2],))"]
)
def test_an_invalid_call_reaches_the_frameworks(call):
    assert check(call).verdict == "rejected"


@pytest.mark.parametrize(
    "call",
    ["add_n(list[f[],f[2],])", "increment(f[2])", "nn.functional.max_pool1d(f[1,1,1], 1, padding=1)"],
)
def test_a_composed_twin_invents_no_answer_for_an_undefined_call(call):
    assert check(call).verdict == "no-twin"


@pytest.mark.parametrize("padding_idx", [0, 37, -1])
def test_the_padding_row_is_a_convention(padding_idx):
    record = check(f"nn.functional.embedding(i[3], f[50,2], {padding_idx})")
    assert 0 < np.sum(record.inputs["x"] == padding_idx % 50) < 3
    assert [(d.where, d.cause, d.right) for d in record.differences] == [("out", "masked-output", "both")]


@pytest.mark.parametrize("seed", range(5))
def test_indices_that_overwrite_are_distinct(seed):
    _, *key, _ = drawn("Tensor.__setitem__(f[2,3,4], tuple(i[24],i[24],i[24],), f[24])", seed).values()
    assert len(np.unique(np.arange(24).reshape(2, 3, 4)[tuple(key)])) == 24

    indices = drawn("put_along_axis(f[3,4], i[3,4], f[3,4], 1)", seed)["indices"]
    assert (np.sort(indices) == np.arange(4)).all()

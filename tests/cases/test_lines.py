import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff import Case, OpdiffError, dtypes
from opdiff.cases.arguments import DType, Place, TensorSpec
from opdiff.errors import LineError

seeded = settings(derandomize=True, database=None, max_examples=75, deadline=None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('Tensor([2, 3],"float32")', TensorSpec((2, 3), "float32")),
        ('Tensor([],"bfloat16")', TensorSpec((), "bfloat16")),
        ('Tensor([0, 64//4],"float8_e5m2")', TensorSpec((0, 16), "float8_e5m2")),
        ('Tensor(paddle.Size([2, 3]),"int8",place=Place(cpu))', TensorSpec((2, 3), "int8")),
        ('Tensor([2, 3],"bool",is_contiguous=False,strides=[1,2])', TensorSpec((2, 3), "bool", None, (1, 2))),
        ("list[1,2,]", [1, 2]),
        ("list[]", []),
        ("[[1, 2], [3]]", [[1, 2], [3]]),
        ("tuple(1,)", (1,)),
        ("tuple()", ()),
        ("(1,)", (1,)),
        ("(1)", 1),
        ("slice(0,1,None)", slice(0, 1)),
        ("Ellipsis", ...),
        ("Dtype(float32)", DType("float32")),
        ("VarType(float32)", DType("float32", "VarType")),
        ("type(numpy.int32)", DType("int32", "numpy")),
        ("type(bool)", DType("bool", "builtin")),
        ("Place(gpu:0)", Place("gpu:0")),
        ("complex(1.0,-1.0)", 1 - 1j),
        ("42.5+42.5j", 42.5 + 42.5j),
        ("-math.inf", -math.inf),
        ("3.", 3.0),
        (".5", 0.5),
        ("1e-05", 1e-5),
        ('""', ""),
        ('"a, b] (c"', "a, b] (c"),
    ],
)
def test_argument_forms(text, value):
    for line in (f"paddle.op({text}, )", f"paddle.op({text})"):
        (parsed,) = Case.parse(line).args
        assert parsed == value and type(parsed) is type(value)
        assert str(Case.parse(line)) == line


def test_values_and_upstream():
    case = Case.parse('paddle.exp(x=Tensor([5],"float32",values=[nan,inf,-inf,-0.0]), ) upstream=[1e-05,1]')
    values = case.kwargs["x"].values
    assert values.dtype == np.float32 and np.isnan(values[0]) and np.signbit(values[3])
    assert case.upstream == (1e-5, 1)


@st.composite
def tensors(draw):
    shape = tuple(draw(st.lists(st.integers(0, 3), max_size=3)))
    dtype = dtypes.numpy_dtype(draw(st.sampled_from(dtypes.NAMES)))
    count = draw(st.integers(0, math.prod(shape)))
    bits = draw(st.binary(min_size=count * dtype.itemsize, max_size=count * dtype.itemsize))
    values = np.frombuffer(bits, "uint8") % 2 == 1 if dtype.kind == "b" else np.frombuffer(bits, dtype)
    return TensorSpec(shape, dtype.name, values if count else None)


small = st.none() | st.integers(-5, 5)
leaves = (
    st.sampled_from([None, True, False, ..., DType("int64"), DType("float64", "builtin"), Place("cpu")])
    | st.integers(-(2**64), 2**64)
    | st.floats()
    | st.complex_numbers()
    | st.text(max_size=8)
    | st.builds(slice, small, small, small)
    | tensors()
)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner), max_leaves=5
)
upstreams = st.none() | st.lists(st.floats() | st.complex_numbers(), min_size=1, max_size=3).map(tuple)


@seeded
@given(
    st.lists(values, max_size=3),
    st.dictionaries(st.sampled_from(["x", "nan", "inf", "list"]), values),
    upstreams,
)
def test_a_case_survives_its_line(args, kwargs, upstream):
    case = Case("paddle.nn.functional.op", tuple(args), kwargs, upstream)
    assert Case.parse(str(case)) == case


@seeded
@given(st.text("Tensor([],\"'f32)list=.-+ej1\\ ", max_size=30))
def test_any_text_is_read_or_refused_with_a_column(text):
    line = "paddle.op(" + text
    try:
        assert Case.parse(line).api == "paddle.op"
    except LineError as error:
        assert 1 <= error.column <= len(line) + 1


@pytest.mark.parametrize(
    ("line", "column", "reason"),
    [
        ('__import__("os").system("true")', 1, "not an operator"),
        ('paddle.add(__import__("os"), )', 12, "not a value"),
        ('paddle.load("model.pdparams")', 1, "not an operator"),
        ('paddle.hub.list("owner/repo")', 1, "not an operator"),
        ('paddle.vision.ops.read_file("a")', 1, "not an operator"),
        ('torch.from_file("a")', 1, "not an operator"),
        ("paddle.Tensor.__reduce__(1)", 1, "not an operator"),
        ("paddle.add(" + "[" * 10_000, 43, "nested"),
        ('paddle.add(Tensor([2, 3],"flo', 26, "expected a value"),
        ("paddle.add(1, ", 15, "cut off"),
        ("paddle.add(1, paddle.add(1, )", 15, "glued"),
        ("paddle.add(1, )paddle.add(1, )", 16, "end of the line"),
        ('paddle.abs(Tensor([2],"float33"))', 12, "not a dtype"),
        ('paddle.abs(Tensor([-2],"float32"))', 12, "shape"),
        ('paddle.abs(Tensor([1],"int8",values=[300]))', 12, "not a value of int8"),
        ('paddle.abs(Tensor([1],"int8",values=[1,2]))', 12, "2 values"),
        ("paddle.abs(x=1, x=2)", 17, "twice"),
        ("paddle.abs(1//0)", 12, "zero"),
    ],
)
def test_refusals(line, column, reason):
    with pytest.raises(LineError, match=reason) as caught:
        Case.parse(line)
    assert caught.value.column == column


def test_a_case_from_arrays_keeps_its_own_copy():
    x = np.array([[0.1, 3], [2, 4]], np.float32)
    case = Case.of("paddle.sum", x, axis=np.int64(0), dtype=np.float64)
    x[:] = 0
    assert (
        str(case) == 'paddle.sum(Tensor([2, 2],"float32",values=[0.1,3,2,4]), axis=0, dtype=Dtype(float64), )'
    )


def test_a_case_refuses_what_a_line_could_not_hold():
    with pytest.raises(OpdiffError, match="not an operator"):
        Case.of("paddle.save", np.ones(1), "file")
    with pytest.raises(OpdiffError, match="dict"):
        Case.of("paddle.sum", {})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('-float("inf")', "-math.inf"),
        ("float('-inf')", "-math.inf"),
        ("np.float16", "type(numpy.float16)"),
        ("paddle.CPUPlace()", "Place(cpu)"),
    ],
)
def test_values_as_python_spells_them(typed, meant):
    assert Case.parse(f"paddle.full([1], {typed})") == Case.parse(f"paddle.full([1], {meant})")


def test_a_fraction_is_not_rounded_to_fit_an_integer_tensor():
    with pytest.raises(ValueError, match=r"1\.5 is not a value of int32"):
        Case.parse('paddle.abs(Tensor([1],"int32",values=[1.5]), )')

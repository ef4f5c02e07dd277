"""Kernels, `paddle.compat`, `out=`, and the keywords and orders that Paddle declares."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import opdiff
from opdiff.cases.allowed import is_allowed
from opdiff.ops.binding import bind
from opdiff.ops.spellings import forms, parameter_for
from opdiff.ops.table import entries, find

PADDLE = Path(find_spec("paddle").origin).parent
DTYPES = {"f": "float32", "i": "int64", "b": "bool"}


def line(short):
    """`f[2,3]`, `i[2]` and `b[]` stand for tensors of floats, indices and bools."""
    return "paddle." + re.sub(r"\b([fib])(\[[\d,]*\])", lambda m: f'Tensor({m[2]},"{DTYPES[m[1]]}")', short)


def renames(node):
    """The pairs in code such as `kwargs["x"] = kwargs.pop("input")`."""
    code = ast.unparse(node)
    return re.findall(r"(?:kwargs\['(\w+)'\] = |safe_set_param\('(\w+)', )kwargs\.pop\('(\w+)'\)", code)


def declared_aliases():
    """Each function, parameter and alias in Paddle's decorators, and in its docs for functions in C++."""
    decorators = ast.parse((PADDLE / "utils/decorator_utils.py").read_text()).body
    written_out = {node.name: renames(node) for node in decorators if hasattr(node, "name")}
    homes = {
        "": "tensor/*.py",
        "nn.functional.": "nn/functional/*.py",
        "fft.": "fft.py",
        "sparse.": "sparse/*.py",
    }
    for home, pattern in homes.items():
        for node in (node for path in PADDLE.glob(pattern) for node in ast.parse(path.read_text()).body):
            if not isinstance(node, ast.FunctionDef):
                continue
            pairs = [(a or b, alias) for a, b, alias in renames(node)]
            for decorator in node.decorator_list:
                name = ast.unparse(decorator).partition("(")[0]
                pairs += [(a or b, alias) for a, b, alias in written_out.get(name, ())]
                for argument in getattr(decorator, "args", ())[:2] if "lias" in name else ():
                    value = ast.literal_eval(argument)
                    groups = value.items() if isinstance(value, dict) else [(value[0], value[1:])]
                    pairs += [(parameter, alias) for parameter, aliases in groups for alias in aliases]
            yield from ((home + node.name, *pair) for pair in pairs)
    for name, text in re.findall(r'add_doc_and_signature\(\s*"(\w+)",(.*?)\n\)', docs(), re.DOTALL):
        for alias, parameter in re.findall(r"``(\w+)`` can be used as an alias for ``(\w+)``", text):
            yield name, parameter, alias


def docs():
    return (PADDLE / "_paddle_docs.py").read_text()


def test_every_alias_that_paddle_declares_means_its_parameter():
    declared, missed = set(declared_aliases()), []
    for name, parameter, alias in declared:
        homes = (f"paddle.{home}{name}" for home in ("", "linalg.", "nn.functional.", "Tensor."))
        own = next(filter(None, map(find, homes))).signature.parameters
        if not parameter_for(alias, own) == parameter_for(parameter, own) in own:
            missed.append((name, parameter, alias))
    assert missed == []
    assert len(declared) > 250  # so the declarations were found


def test_every_kernel_in_the_table_is_one_of_paddles():
    stub = (PADDLE / "_typing/libs/libpaddle/eager/ops/__init__.pyi").read_text()
    names = {api.rpartition(".")[2] for api in (*forms, *entries()) if "._C_ops." in api}
    assert {name for name in names if f"def {name}(" not in stub and f" for {name} in " not in stub} == {
        "_run_custom_op"
    }


@pytest.mark.parametrize(
    "call",
    [
        "fft.fft2(input=f[3,4], dim=[0,1])",
        "linalg.norm(f[3,4], ord=1, dim=1)",
        "flatten(f[2,3,4], start_dim=1)",
        "stack(tensors=[f[2],f[2]], dim=1)",
        "zeros(size=[2,3])",
        "pow(f[3], exponent=2)",
        "transpose(f[2,3,4], dim0=0, dim1=2)",
        "Tensor.transpose(f[2,3,4], 0, dim1=2)",
        "swapaxes(input=f[2,3], axis0=0, axis1=1)",
        "index_select(f[3,4], 1, i[5])",
        "Tensor.index_select(f[3,4], 1, index=i[5])",
        "Tensor.index_add_(f[3,4], 1, i[2], f[3,2], alpha=2)",
        "gather(f[3,4], 1, index=i[3,2])",
        "scatter(f[3,4], 1, i[3,2], f[3,2])",
        "Tensor.scatter_(f[3,4], dim=0, index=i[2,4], value=1.5)",
        "median(f[3,4], dim=1)",
        "roll(f[3,4], 1, dims=1)",
        "bmm(input=f[2,3,4], mat2=f[2,4,2])",
        "dot(input=f[3], tensor=f[3])",
        "index_put(input=f[3], indices=(i[2],), values=f[2])",
        "nn.functional.group_norm(f[2,4,3], 2, f[4], f[4], 0.001)",
        "nn.functional.interpolate(f[1,1,4,4], None, 2.0, 'bilinear', False, True)",
        "nn.functional.lp_pool1d(f[1,2,6], 2, 2, 2, True)",
        "special.logsumexp(f[3,4], dim=1)",
        "functional.einsum('ij->j', f[3,4])",
        "matmul(f[2,3], f[3,2], out=f[2,2])",
        "topk(f[2,5], 2, out=(f[2,2],i[2,2]))",
        "prod(f[2,3], 1, False, None, f[2])",
        "ones([2], out=f[2])",
        "Tensor.to(f[3], 'float64')",
        "Tensor.to(f[3], Place(gpu:0), Dtype(int32))",
        "Tensor.to(f[3], device='cpu', non_blocking=True)",
        "Tensor.to(f[3], i[1])",
        "compat.max(f[3,4])",
        "compat.max(f[3,4], dim=1, keepdim=True)",
        "compat.min(f[3,4], other=f[4])",
        "compat.median(f[3,4], 1)",
        "compat.nanmedian(f[3,4])",
        "compat.equal(f[3], f[3])",
        "compat.nn.functional.softmax(f[3,4], 1, 3, 'float64')",
        "_C_ops.add_(f[3], f[3])",
        "_C_ops.scale_(f[3], 0.5, 0.0, True)",
        "_C_ops.concat((f[2,3],f[2,1],), -1, out=None)",
        "_C_ops.full_(f[2], [2], 0.5, Dtype(float32), Place(gpu:0))",
        "_C_ops.argmax(f[3,4], 0, True)",
        "_C_ops.put_along_axis_(f[3,4], i[3,2], f[3,2], 1, 'assign', True)",
        "_C_ops.slice(f[3,4], [0,1], [1,0], [2,3], [1,1], [0])",
        "_C_ops.unique(i[9], False, False, True, [], Dtype(int64))",
        "_C_ops.conv2d(f[1,2,5,5], f[3,2,2,2], [2,1], [1,0], 'EXPLICIT', [1,2], 1, 'NCHW')",
        "_C_ops.pool2d(f[1,4,4,2], [3,3], [2,2], [1,1], False, False, 'NHWC', 'avg', False, False, 'EXPLICIT')",
        "_C_ops.layer_norm(f[2,3,4], f[12], f[12], 1e-05, 1)",
        "_C_ops.fft_c2r(Tensor([3,4],'complex64'), [0,1], 'ortho', True, 7)",
        "_C_ops.matmul_grad(f[4,3], f[2,4], f[3,2], True, True)",
        "_C_ops.swiglu_grad(f[2,8], None, f[2,4])",
        "_C_ops.tile_grad(f[1,4], f[2,4], [Tensor([],'int64',values=[2]),1])",
        "_C_ops.softmax_grad(f[], f[], 0)",
        "_C_ops.qr(f[5,3], 'r')",
        "_C_ops.silu_grad(f[5], f[5], f[5])",
        "_C_ops.max_grad(f[3,4], f[3], f[3], [1], False, False)",
        "_C_ops.topk_grad(f[3,4], i[3,2], f[3,2], 2, -1, True, True)",
        "_C_ops.embedding_grad(i[4], f[5,2], f[4,2], -1, False)",
        "_C_ops.layer_norm_grad(f[3,4], None, f[4], f[3], f[3], f[3,4], 1e-05, 1)",
        "_C_ops.svd_grad(f[2,5], f[2,2], f[5,5], f[2], f[2,2], f[5,5], f[2], True)",
        "_C_ops.lu_solve_grad(f[3,2], f[3,3], Tensor([3],'int32'), f[3,2], f[3,2], 'N')",
        "_C_ops.slogdet_v2_grad(f[2,3,3], f[2], f[2], f[2], f[2])",
        "_C_ops.segment_pool_grad(f[6,3], i[6], f[4,3], None, f[4,3], 'MAX')",
        "_C_ops.std_grad(f[3,4], f[3], f[3], [1], False, True, 1.0)",
        "_C_ops.stft_grad(f[2,16], f[8], Tensor([2,5,5],'complex64'), 8, 2, False, True)",
        "_C_ops.set_value_(f[3,2], [1], [2], [1], [0], [0], [], [2], [1.0,2.0])",
        "_C_ops.interp_antialias(f[1,2,8,8], None, None, None, 'NCHW', -1, 3, 3, [], 'bilinear', False, 0)",
        "_C_ops.transpose_grad(f[2,3,4], [1,2,0])",
        "_C_ops.adam_(f[4], f[4], f[1], f[4], f[4], f[4], f[1], f[1], None, None, 0.9, 0.99, 1e-08, False, 1000, False, False, True)",
    ],
)
def test_a_spelling_is_compared_as_the_call_that_it_stands_for(call):
    result = opdiff.check(line(call))
    assert result.verdict == "match", result.summary


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        ("Tensor.__eq__(f[3], None)", "match"),
        ("Tensor.__ne__(f[3], [1,2,3])", "match"),
        ("topk(f[2,5], 2, largest=None)", "match"),
        ("linalg.cholesky_inverse(f[3,3], upper=1)", "match"),
        ("broadcast_shape(Tensor([2],'int64',values=[2,1]), [3])", "match"),
        ("nn.functional.nll_loss(None, i[4])", "rejected"),
        ("nn.functional.elu(f[3], alpha=Tensor([],'float32',values=[1]))", "no-twin"),
    ],
)
def test_an_operand_of_another_kind_is_not_our_error(call, verdict):
    assert opdiff.check(line(call)).verdict == verdict


def test_a_mask_that_broadcasts_beyond_the_memory_is_refused_or_scaled():
    call = line("Tensor.__ge__(i[1,4194304], i[4194304,1])")
    assert "needs about" in opdiff.check(call).summary
    assert opdiff.check(call.replace("4194304", "131072"), scale_down=True).verdict == "match"


def test_a_side_that_the_system_kills_has_not_crashed():
    def killed(x):
        import os

        os.kill(os.getpid(), 9)

    assert opdiff.check(opdiff.Case.pair(killed, lambda x: x, np.ones(1))).verdict == "too-large"


def test_a_step_compares_the_parameter_and_its_state():
    result = opdiff.check(find("paddle._C_ops.adamw_").example_line())
    assert result.verdict == "match"
    state = ("moment1", "moment2", "beta1_pow", "beta2_pow")
    assert set(result.checked) == {"out", *(f"after:{name}" for name in state)}


def test_a_forward_result_that_does_not_fit_is_not_blamed_on_the_kernel():
    call = 'paddle._C_ops.silu_grad(Tensor([1],"float32",values=[1]), Tensor([1],"float32",values=[5]), Tensor([1],"float32"))'
    assert opdiff.check(call).verdict == "no-twin"
    call = (
        "_C_ops.layer_norm_grad(f[1,4], None, None, Tensor([1],'float32',values=[9]), f[1], f[1,4], 1e-05, 1)"
    )
    assert opdiff.check(line(call)).verdict == "no-twin"


@pytest.mark.parametrize(
    "call",
    [
        "_C_ops.tanh_grad(f[3], f[3])",
        "_C_ops.silu_grad(f[3], f[3], f[3])",
        "_C_ops.layer_norm_grad(f[3,4], f[4], f[4], f[3], f[3], f[3,4], 1e-05, 1)",
        "exp(f[3], out=f[3])",
    ],
)
def test_its_twin_can_be_written_as_plain_torch(call):
    script = opdiff.check(line(call)).to_script()
    assert "def run_torch" in script and "opdiff" not in script.partition("import numpy")[2]


def test_an_out_that_paddle_leaves_unwritten_is_found():
    (difference,) = opdiff.check(line("bitwise_and(i[4], i[4], out=i[4])")).differences
    assert (difference.where, difference.right) == ("after:out", "reference")


def test_the_output_of_assign_is_only_written_to():
    assert opdiff.check(line("assign(0.5, f[])")).verdict == "match"


@pytest.mark.parametrize(
    "call",
    [
        "Tensor.__floordiv__(i[], 2)",
        "scatter_nd_add(f[2,2], i[3,0], f[3,2,2])",
        "linalg.ormqr(f[3,2], f[2], f[3,1], transpose=True)",
        "linalg.lu_solve(Tensor([2,1],'complex64'), Tensor([2,2],'complex64'), Tensor([2],'int32'), 'C')",
        "nn.functional.fold(f[1,4,12], [3,4], 2, paddings=[1,0,0,1])",
        "nn.functional.interpolate(f[1,1,4,4], scale_factor=0.5, mode='area')",
        "nn.functional.dropout(f[2], 0.9, training=False, mode='downscale_in_infer')",
        "nn.functional.cross_entropy(f[2,3], i[2], reduction='none', label_smoothing=0.1)",
    ],
)
def test_the_tables_facts_decide_who_is_right(call):
    differences = opdiff.check(line(call)).differences
    assert [d.right for d in differences if d.where == "out"] == ["reference"]


def test_a_mix_of_dtypes_that_a_kernel_lacks_is_no_difference():
    step = "_C_ops.adamw_(f[4], f[4], Tensor([1],'float64'), f[4], f[4], None, f[1], f[1], None, None, 0.9, 0.999, 1e-08, 1.0, 0.1, True, False, 1000, False, False, False)"
    assert opdiff.check(line(step)).verdict == "no-kernel"
    same_words = 'paddle.sparse.sum(Tensor([2,2],"int32",values=[1,0,2,3]), 1)'
    assert opdiff.check(same_words).verdict == "differs"


def test_a_release_that_lacks_an_alias_is_not_held_to_it():
    assert bind(opdiff.Case.parse(line("sum(f[3], axis=0)"))).op.facts.documented
    assert not bind(opdiff.Case.parse(line("sum(f[3], dim=0)"))).op.facts.documented


@pytest.mark.parametrize(
    "call",
    [
        "_C_ops.gaussian([2,3], 0.0, 0.02, 0, Dtype(float32), Place(gpu:0))",
        "_C_ops.uniform([2,3], Dtype(float32), -1.0, 1.0, 0, Place(gpu:0))",
    ],
)
def test_random_kernels_are_random(call):
    assert opdiff.check(line(call)).verdict == "random"


@pytest.mark.parametrize(
    "call",
    [
        "_C_ops.matmul_grad(1, 2)",
        "_C_ops.pool2d(f[2])",
        "_C_ops.sgd_(f[8], f[1], f[1], None, False)",
        "_C_ops.svd_grad(f[2])",
        "_C_ops.layer_norm_grad(f[2], None, None, f[3], f[3], f[2], 0.1, 1)",
        "_C_ops.segment_pool(f[2], i[2], 'x:paddle.add')",
    ],
)
def test_a_kernel_with_senseless_arguments_is_not_our_error(call):
    assert opdiff.check(line(call)).verdict == "no-twin"


@pytest.mark.parametrize(
    "name", ["_C_ops.read_file", "_C_ops.run_program", "_C_ops._run_python_op", "compat.seed"]
)
def test_what_reaches_beyond_the_call_is_still_refused(name):
    assert not is_allowed(f"paddle.{name}")


@pytest.mark.parametrize("call", ["_C_ops.all_reduce(f[2], 0, 0)", "_C_ops._run_custom_op('mine', f[2])"])
def test_a_kernel_that_is_not_known_to_compute_is_not_run(call):
    assert opdiff.check(line(call), reference="paddle").verdict == "no-twin"


def test_a_custom_operator_is_named_and_takes_a_users_twin():
    call = line("_C_ops._run_custom_op('twice', f[2])")
    assert "paddle._C_ops._run_custom_op.twice" in opdiff.check(call).summary

    opdiff.twin("paddle._C_ops._run_custom_op.twice", module="paddle.utils")(lambda x: [2 * x])
    result = opdiff.check(call)
    assert (result.verdict, "twice" in result.summary) == ("no-kernel", True)  # nothing here has built it
    assert result.runs[1].array("out[0]").tolist() == (2 * result.inputs["x"]).tolist()


@pytest.mark.parametrize(
    "call",
    [
        "nn.BatchNorm2D(3)",
        "optimizer.AdamW(0.1)",
        "vision.models.resnet18()",
        "incubate.nn.FusedLinear(2, 2)",
    ],
)
def test_a_layer_or_an_optimizer_points_to_the_tools_for_models(call):
    result = opdiff.check(line(call))
    assert result.verdict == "invalid"
    assert "opdiff.check_model" in result.summary and "opdiff.record" in result.summary

"""The kernels that a call runs, and their source in the installed builds."""

import json
import subprocess
from functools import cache
from pathlib import Path

import pytest
from sample_results import OLD, floats, result

import opdiff
from opdiff.cli import main
from opdiff.fix.source.checkout import Checkout
from opdiff.fix.source.kernels import Kernel
from opdiff.sides.named import resolve


@cache
def kernels(line, side="subject", subject="paddle", **options):
    return opdiff.check(line, subject, **options).source().to_dict()[side]


def names(found, phase):
    return [kernel["name"] for kernel in found if (kernel["phase"], kernel["kind"]) == (phase, "kernel")]


def named(found, name):
    return next(kernel for kernel in found if kernel["name"] == name)


def test_kernels_are_observed_and_not_taken_from_the_name():
    line = f"paddle.Tensor.__mul__({floats(1, 2)}, 2.5)"
    assert names(kernels(line), "forward") == names(kernels(line), "backward") == ["scale"]
    assert names(kernels(line, "reference"), "forward") == ["mul"]


def test_an_excerpt_is_at_its_line_in_the_build_that_ran():
    found = result("logit")
    kernel = named(found.source().to_dict()["subject"], "logit_grad")
    ask = [resolve(OLD).python, "-c", "import importlib.util as u; print(u.find_spec('paddle').origin)"]
    header = Path(subprocess.check_output(ask, text=True).strip()).parent / "include" / kernel["file"]
    assert "\n".join(header.read_text().split("\n")[kernel["line"] - 1 :]).startswith(kernel["excerpt"])
    assert kernel["symbol"] == "LogitGradFunctor" and "p.constant(static_cast<T>(0))" in kernel["excerpt"]
    assert kernel["url"].endswith(f"/{found.subject.commit}/{kernel['file']}#L{kernel['line']}")
    other = [(x["symbol"], x["device"]) for x in kernel["related"] if x["role"] == "other-device"]
    assert other == [("CudaLogitGradFunctor", "CUDA")]


def test_torchs_derivative_is_quoted_without_its_forward_mode():
    node = named(result("reciprocal").source().to_dict()["reference"], "ReciprocalBackward0")
    assert node["file"] == "tools/autograd/derivatives.yaml" and node["phase"] == "backward"
    assert "(result * result)" in node["excerpt"] and "auto_element_wise" not in node["excerpt"]


@pytest.mark.parametrize(("axis", "entry"), [("", "max"), ("0", "max.dim")])
def test_each_node_finds_the_entry_of_its_overload(axis, entry):
    found = kernels(f'torch.max(Tensor([3, 2],"float32"), {axis})', subject="torch")
    assert [kernel["symbol"] for kernel in found if kernel["kind"] == "derivative"] == [entry]


@pytest.mark.parametrize(("dtype", "is_special"), [("float32", False), ("complex64", True)])
def test_the_specialisation_for_the_dtype_is_quoted(dtype, is_special):
    kernel = named(kernels(f'paddle.reciprocal(Tensor([3],"{dtype}"))'), "reciprocal_grad")
    assert ("ReciprocalGradFunctor<ComplexType<T>>" in kernel["excerpt"]) == is_special


@pytest.mark.parametrize("subject", ["paddle", OLD])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ('paddle.Tensor.__getitem__(Tensor([4],"float32"), slice(1,3,None))', "slice"),  # a view
        ('paddle.sparse.sin(Tensor([3, 2],"float32"))', "sin"),
        ('paddle.add(Tensor([3],"float32"), Tensor([3],"float32"))', "add"),  # it calls BLAS
        (f"paddle.scale({floats(1)}, 2.0)", "scale"),  # ScaleFunctor is a fused kernel's
    ],
)
def test_a_namesake_that_does_not_run_is_not_quoted(line, name, subject):
    assert "excerpt" not in named(kernels(line, subject=subject), name)


def test_a_composite_shows_the_lines_that_ran():
    first = kernels('paddle.nn.functional.normalize(Tensor([3, 5],"float32"))')[0]
    assert (first["kind"], first["file"]) == ("composite", "python/paddle/nn/functional/norm.py")
    assert "_C_ops.p_norm" in first["excerpt"]
    assert "LayerHelper" not in first["excerpt"] and '"""' not in first["excerpt"]


def test_a_kernels_helpers_are_named():
    kernel = named(kernels('paddle.linalg.eigh(Tensor([3, 3],"float64"))'), "eigh_grad")
    assert "paddle/phi/kernels/funcs/diag_functor.h" in [x["file"] for x in kernel["related"]]


def test_a_missing_gradient_shows_the_declaration_that_leaves_it_out():
    declared = [x for x in result("label").source().to_dict()["subject"] if x.get("role") == "declaration"]
    assert [kernel["name"] for kernel in declared] == ["bce_loss_grad"]
    assert declared[0]["excerpt"].endswith("DenseTensor* input_grad);")


def test_the_runners_own_copy_is_no_kernel_of_the_call():
    line = f"paddle.Tensor.tanh_({floats(1, 2)})"
    assert [kernel["name"] for kernel in kernels(line)] == ["tanh", "tanh_grad"]
    assert "CloneBackward0" not in [kernel["name"] for kernel in kernels(line, "reference")]


def test_second_derivatives_have_their_kernels():
    assert "tanh_double_grad" in names(kernels(f"paddle.tanh({floats(1, 2)})", order=2), "backward")


def test_an_error_keeps_its_place():
    found = result("rejected")
    assert "(at paddle/phi/kernels/impl/matmul_kernel_impl.h:" in found.summary
    assert f"{found.subject.commit}/paddle/phi/kernels/impl/matmul_kernel_impl.h#L" in repr(found.source())


def test_a_crash_keeps_the_kernels_before_it():
    def die(x):
        import os

        x.tanh()
        os.abort()

    found = opdiff.check(opdiff.Case.pair(die, lambda x: x.tanh(), *result("logit").inputs.values()))
    assert (found.verdict, names(found.source().to_dict()["subject"], "forward")) == ("crash", ["tanh"])


def test_what_is_not_found_is_said(tmp_path):
    assert "No body for embedding, embedding_grad was found" in repr(result("embedding").source())
    assert "No kernel was seen" in repr(opdiff.check(f"paddle.Tensor.dim({floats(1)})").source())
    with pytest.raises(opdiff.OpdiffError, match="did not run"):
        result("invalid").source()
    with pytest.raises(opdiff.OpdiffError, match="not a checkout"):
        result("logit").source(tmp_path)
    with pytest.raises(opdiff.OpdiffError, match="rerun"):
        opdiff.load(result("logit").save(tmp_path / "saved")).source()


def test_the_command_adds_the_source_to_its_json(capsys):
    assert main(["check", "--source", "--json", f"paddle.tanh({floats(1)})"]) == 0
    assert names(json.loads(capsys.readouterr().out)["source"]["subject"], "backward") == ["tanh_grad"]


def kernel_file(backend):
    return f"""\
namespace phi {{

template <typename T, typename Context>
void EmbeddingKernel(const Context& dev_ctx,
                     DenseTensor* out) {{
  LookUpOn{backend}(out);
}}

}}  // namespace phi

PD_REGISTER_KERNEL(embedding,
                   {backend},
                   ALL_LAYOUT,
                   phi::EmbeddingKernel,
                   float) {{}}
"""


CHECKOUT = {
    "paddle/phi/kernels/cpu/lookup.cc": kernel_file("CPU"),
    "paddle/phi/kernels/gpu/lookup.cu": kernel_file("GPU"),
    "paddle/phi/kernels/xpu/lookup.cc": kernel_file("XPU"),
    "paddle/phi/kernels/cpu/lookup_grad.cc": (
        "DEFINE_SOME_KERNEL(Embedding, AFunctor);\nPD_REGISTER_ACTIVATION_GRAD_KERNEL(embedding_grad, EmbeddingGradKernel)\n"
    ),
    "paddle/phi/ops/yaml/inconsistent/dygraph_backward.yaml": (
        "- backward_op : other_grad\n\n- backward_op : embedding_grad\n  output : Tensor(weight_grad)\n\n"
    ),
    "test/legacy_test/test_lookup.py": "class Test(OpTest):\n    def setUp(self):\n        self.op_type = 'embedding'\n",
}


def test_a_checkout_follows_raw_kernels_and_keeps_sparse_ones_apart(tmp_path):
    whole = kernel_file("CPU").replace("Embedding", "Sum").replace("embedding", "sum")
    files = {
        "sum.cc": whole.replace("LookUpOnCPU", "SumRawKernel<T>"),
        "cpu/sum.cc": whole.replace("Sum", "SumRaw").replace("sum", "sum_raw"),
        "gpu/qr.cu": "PD_REGISTER_KERNEL(qr,  // cuda_only\n  GPU,\n  ALL_LAYOUT,\n  phi::QrKernel, float) {}",
        "gpu/cast.cu": "#define ALL(...) \\\n  PD_REGISTER_KERNEL(cast, \\\n GPU, \\\n ALL_LAYOUT, \\\n CastKernel)",
        "cpu/logical.cc": "REGISTER_LOGICAL_CPU_KERNEL(logical_not, Not)",
        "sparse/cpu/unary.cc": "PD_REGISTER_SPARSE_UNARY_CPU_KERNEL(sin, Sin)",
        "sparse/cpu/unary_grad.cc": "PD_REGISTER_SPARSE_UNARY_CPU_GRAD_KERNEL(sin, Sin)",
    }
    for name, text in files.items():
        (path := tmp_path / "paddle/phi/kernels" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def found(name, layout=""):
        quotes = Checkout(tmp_path).quotes(Kernel(name, "forward", backend="CPU", layout=layout))
        return [quote.file.removeprefix("paddle/phi/kernels/") for quote in quotes]

    assert (found("sum"), found("logical_not"), found("sin")) == (
        ["sum.cc", "cpu/sum.cc"],
        ["cpu/logical.cc"],
        [],
    )
    assert (found("qr"), found("cast")) == (["gpu/qr.cu"], ["gpu/cast.cu"])
    assert found("sin_grad", "SPARSE_COO") == ["sparse/cpu/unary_grad.cc"]


def test_a_checkout_adds_the_kernels_the_backward_entry_and_the_test(tmp_path):
    for name, text in CHECKOUT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    forward, backward = result("embedding").source(tmp_path).to_dict()["subject"]
    assert (forward["line"], "url" in forward) == (3, False) and "LookUpOnCPU" in forward["excerpt"]
    assert [
        (x["role"], Path(x["file"]).name, x["line"]) for x in forward["related"] + backward["related"]
    ] == [
        ("other-device", "lookup.cu", 3),
        ("test", "test_lookup.py", 3),
        ("registration", "lookup_grad.cc", 1),
        ("backward", "dygraph_backward.yaml", 3),
    ]

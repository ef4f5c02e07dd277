"""What can be asked of the table without a framework."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdiff.ops
from opdiff.cases.case import Case
from opdiff.ops.binding import bind, undeclared_argument
from opdiff.ops.drawing import GENERATOR, draw_inputs
from opdiff.ops.facts import evaluate
from opdiff.ops.late import Tensor
from opdiff.ops.table import entries, find
from opdiff.text.phrases import catalogue

pytestmark = pytest.mark.quick
X = 'Tensor([2, 2],"float32")'


@pytest.mark.parametrize(
    ("api", "start"),
    [
        ("kron", "torch.kron(x.contiguous(), y.contiguous())"),
        ("sin", "torch.sin(x)"),
        (
            "addmm",
            "torch.addmm(input, x, y, beta=beta, alpha=alpha)\n# Paddle's defaults: beta=1.0, alpha=1.0",
        ),
        ("argsort", "torch.argsort(x, dim=axis, descending=descending, stable=stable)"),
        ("_C_ops.exp_grad", "out_grad * out.conj()"),
        ("rot90", "torch.rot90(x, k, as_ints(axes))\n# Paddle's defaults: k=1, axes=(0, 1)"),
        ("linalg.pca_lowrank", "torch.pca_lowrank(x, q, center, niter)\n# Paddle's defaults: q=None"),
        ("logit", "def logit(x: Tensor"),
        ("nn.functional.adaptive_max_pool2d", "name = 'adaptive_max_pool2d'\ndef adaptive_max_pool("),
    ],
)
def test_a_twin_is_shown_as_its_call_without_recipes_or_facts(api, start):
    assert find(f"paddle.{api}").source.startswith(start)


def test_every_twin_has_a_source():
    assert [api for api, op in entries().items() if op.source.startswith(("#", "@"))] == []


_LOADING = """
import contextlib, sys
from opdiff.ops import table

written = []

class Watched(dict):
    def __setitem__(self, name, op):
        written.append(name)
        if name == sys.argv[1] and written.count(name) == 1:
            raise KeyboardInterrupt
        super().__setitem__(name, op)

table._entries = Watched()
with contextlib.suppress(KeyboardInterrupt):
    table.entries()
print(*table.entries())
print(*written)
"""


def loaded(interrupted_at=""):
    """In a fresh process: the names in the table, and each name that was registered."""
    output = subprocess.check_output([sys.executable, "-c", _LOADING, interrupted_at], text=True)
    return [line.split() for line in output.splitlines()]


def test_no_name_is_in_the_table_twice():
    names, written = loaded()
    assert written == names


def test_an_interrupted_load_of_the_table_can_be_repeated():
    names, written = loaded(interrupted_at="paddle.erfinv")
    assert written.count("paddle.erf") == 2
    assert set(names) >= {name for name, op in entries().items() if op.is_builtin}


def test_a_row_declares_the_types_of_its_defaults():
    def odd(arguments):
        return undeclared_argument(bind(Case.parse(f"paddle.nn.functional.glu({arguments})")))

    assert odd(f"{X}, 0") is None
    assert "no list for axis" in odd(f"{X}, list[0]")
    assert "no int for x" in odd("1")


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (f'paddle.flip({X}, Tensor([1],"int64"))', None),
        (f"paddle.flip({X}, 0.5)", "float for axis"),
        (f"paddle.logit({X}, 1)", None),
        (f"paddle.logit({X}, {X})", "Tensor for eps"),
        (f"paddle.stack(tuple({X},{X},))", None),
        (f"paddle.stack({X})", "Tensor for x"),
        (f"paddle.pow({X}, None)", "None for y"),
    ],
)
def test_an_annotation_says_which_arguments_the_entry_was_written_for(line, kind):
    assert undeclared_argument(bind(Case.parse(line))) == (kind and f"the table's entry takes no {kind}")


def test_a_numpy_function_gets_the_twins_arguments_and_not_the_result_tensor():
    arguments = {"out": None, "axis": 0, "shifts": 1, "x": np.arange(3)}
    assert evaluate(find("out:paddle.roll").facts.definition, arguments)["after:out"].tolist() == [2, 0, 1]


def test_a_definition_gives_its_parameters_to_its_twin_with_tensors_for_arrays():
    parameters = find("paddle.diff").signature.parameters.values()
    assert [(p.name, p.annotation, p.default) for p in parameters][1:4] == [
        ("n", int, 1),
        ("axis", int, -1),
        ("prepend", Tensor, None),
    ]


def test_a_seed_means_the_same_values_until_the_generator_is_raised():
    inputs = draw_inputs(bind(Case.parse('paddle.index_select(Tensor([5],"int32"), Tensor([4],"int64"))')), 0)
    assert (GENERATOR, inputs["x"].tolist(), inputs["index"].tolist()) == (
        1,
        [-2, -8, 5, -1, -9],
        [4, 0, 4, 3],
    )


def test_conventions_equivalences_and_fixed_reasons_have_their_chinese():
    facts = [op.facts for op in entries().values() if op.is_builtin]
    texts = {convention.text for each in facts for convention in each.conventions}
    texts |= {each.equivalence.reason for each in facts if each.equivalence}
    for path in Path(opdiff.ops.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(ast.Name("NoTwin"), [ast.Constant(reason)]):
                    texts.add(reason)
    assert texts - catalogue("zh").keys() == set()

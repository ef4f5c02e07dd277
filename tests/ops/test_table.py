"""Every entry of the table, on its own example."""

import subprocess
import sys
from dataclasses import replace

import pytest

from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.judge.standard import Standard
from opdiff.ops.table import entries, find, suggestion

pytestmark = pytest.mark.usefixtures("without_mechanisms")


def examined(api):
    settings = Settings(*Settings.of().sides, standard=Standard(audit=True), confirm=False)
    line = entries()[api].example_line(api)
    record = examine(line, settings)
    if record.verdict in ("no-kernel", "crash"):  # Paddle can't run it on this processor; the twin still must
        record = examine(line, Settings.of("torch", "torch", audit=True))
    return record


def faults_of_the_entry(record):
    """Where the twin's outputs are not Paddle's, and where a formula contradicts both on ordinary values."""
    assert record.verdict in ("match", "differs", "random"), record.summary
    assert record.checked, record.summary
    wrong = [d.where for d in record.differences if not d.where.is_gradient and d.cause != "dtype"]
    return [*dict.fromkeys(wrong)] + [note.summary for note in record.notes if note.kind == "shared-error"]


# The examples whose forward is known to differ
DIFFERENT = {
    "erfinv": ["out"],
    "embedding": ["out"],
    "geometric_": ["out"],
    "batch_norm": ["after:running_var"],
    "householder_product": ["after:x"],
    "ormqr": ["after:x"],
}


@pytest.mark.parametrize("api", sorted(entries()))
def test_the_example_is_compared_and_the_facts_hold(api):
    assert faults_of_the_entry(examined(api)) == DIFFERENT.get(api.rpartition(".")[2], [])


@pytest.mark.parametrize(
    "api", ["sin", "matmul", "nn.functional.softmax", "nn.functional.fold", "diag_embed"]
)
def test_a_wrong_twin_is_noticed(api, monkeypatch):
    op = find(api := f"paddle.{api}")

    def wrong(*args, **kwargs):
        return -find(api).twin(*args, **kwargs) + 7  # in the worker, which has the real table

    wrong.__signature__ = op.signature
    monkeypatch.setitem(entries(), api, replace(op, twin=wrong))
    assert faults_of_the_entry(examined(api))


_FACTS_ALONE = """
import sys
from opdiff import Case, dtypes
from opdiff.ops.binding import bind
from opdiff.ops.drawing import Arguments, draw_inputs
from opdiff.ops.facts import evaluate
from opdiff.ops.table import entries

for api, op in entries().items():
    binding = bind(Case.parse(op.example_line(api)))
    inputs = draw_inputs(binding, 0)
    for formula in filter(callable, [op.facts.definition, op.facts.random]):
        try:
            evaluate(formula, Arguments(binding.named, lambda name: dtypes.widen(inputs[name])))
        except ValueError:  # a definition may decline
            pass
    assert "torch" not in sys.modules, api
"""


def test_recipes_and_facts_need_no_torch():
    """They run in the caller's process, which never imports a framework."""
    subprocess.run([sys.executable, "-c", _FACTS_ALONE], check=True)


def test_methods_and_in_place_forms_share_their_functions_entry():
    assert find("paddle.Tensor.logit_") is find("paddle.logit_") is find("paddle.logit")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("paddle.recipricol", "paddle.reciprocal"),
        ("paddle.Tensor.logti", "paddle.Tensor.logit"),
        ("paddle.kl_div", "paddle.nn.functional.kl_div"),
        ("paddle.qqqqqq", None),
    ],
)
def test_suggestions(typed, meant):
    assert suggestion(typed) == meant

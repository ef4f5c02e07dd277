"""Check a ported model against the original."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.recording.report import Findings

Loss = Callable[[Any], Any]
_one_at_a_time = threading.RLock()  # a check changes the frameworks for the whole process


def check_model(
    paddle_model: Any,
    torch_model: Any,
    *inputs: Any,
    loss: Loss | tuple[Loss, Loss] | None = None,
    weights: str = "auto",
    optimizers: tuple[Any, Any] | None = None,
    steps: int = 1,
    pairs: Mapping[str, str] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Findings:
    """Find the layers in which a Paddle model differs from its torch original, and say why. Neither is changed.

    `loss` takes a model's output: one function for both, or Paddle's and torch's. Weights that come from
    torch's are checked as they are, and unrelated ones get torch's values; `weights="keep"` or "copy" forces one
    of the two. `optimizers`, Paddle's and torch's, are compared over `steps` steps. `pairs` maps Paddle's paths to
    torch's, where names and order don't tell.
    """
    if not (_is_a(paddle_model, "paddle.nn", "Layer") and _is_a(torch_model, "torch.nn", "Module")):
        given = " and then ".join(map(_described, (paddle_model, torch_model)))
        is_two_builds = _is_a(paddle_model, "paddle.nn", "Layer") and _is_a(torch_model, "paddle.nn", "Layer")
        hint = ". To compare two builds or devices on one model, use opdiff.record()" if is_two_builds else ""
        raise OpdiffError(
            f"check_model takes a paddle.nn.Layer and then a torch.nn.Module, not {given}{hint}"
        )
    if not inputs:
        raise OpdiffError("check_model needs the models' inputs, as in check_model(ours, theirs, batch)")
    losses = loss if isinstance(loss, list | tuple) else (loss, loss)
    if loss is not None and not (len(losses) == 2 and all(map(callable, losses))):
        raise OpdiffError(
            "loss is a function of the model's output, or a pair of them: Paddle's, then torch's"
        )
    if weights not in ("auto", "copy", "keep"):
        raise OpdiffError(f'weights must be "auto", "copy" or "keep", not {weights!r}')
    if optimizers is not None and not (
        isinstance(optimizers, list | tuple)
        and len(optimizers) == 2
        and _is_a(optimizers[0], "paddle.optimizer", "Optimizer")
        and _is_a(optimizers[1], "torch.optim", "Optimizer")
    ):
        raise OpdiffError("optimizers is a pair: the Paddle model's optimizer, then the torch model's")
    if not (hasattr(steps, "__index__") and steps >= 1):
        raise OpdiffError(f"steps must be a whole number, 1 or more, not {steps!r}")
    seed = Settings.of(seed=seed).seed

    from opdiff.models.comparison import compare  # these import the frameworks
    from opdiff.models.paddle_model import PaddleModel
    from opdiff.models.port import Port
    from opdiff.models.torch_model import TorchModel

    with _one_at_a_time, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # each would come once for every run of every layer
        models = PaddleModel(paddle_model, losses[0]), TorchModel(torch_model, losses[1])
        with models[0].steady(), models[1].steady():
            return compare(Port(models, inputs, pairs or {}, seed), weights, optimizers, int(steps), progress)


def _described(model: Any) -> str:
    bases = [base for base in (("paddle.nn", "Layer"), ("torch.nn", "Module")) if _is_a(model, *base)]
    return f"a {'.'.join(bases[0]) if bases else type(model).__name__}"


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))

"""Check a ported model against the original."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.models.comparison import compare
from opdiff.models.model import Model
from opdiff.models.optimizers import OptimizerCheck
from opdiff.models.port import Port
from opdiff.models.trace import STEP, Trace, Values
from opdiff.models.tracer import traced
from opdiff.recording.report import Findings
from opdiff.text.progress import without_traceback

Loss = Callable[[Any], Any]
_one_at_a_time = threading.RLock()  # a run changes the frameworks for the whole process


@without_traceback()
def check_model(
    paddle_model: Any,
    torch_model: Any,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Loss | tuple[Loss, Loss] | None = None,
    weights: str = "auto",
    optimizers: tuple[Any, Any] | None = None,
    steps: int = 1,
    pairs: dict[str, str] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Findings:
    """Find the layers in which a port differs from its original, and say why. Neither is changed.

    The port comes first. Either may be Paddle's or torch's, and the original may be a trace, which has the inputs.
    `loss` takes a model's output: one function for both, or the port's and the original's. Weights that come from
    the original's are checked as they are, and unrelated ones get its values; `weights="keep"` or "copy" forces one
    of the two. `optimizers` are compared over `steps` steps. `pairs` maps the port's paths to the original's.
    """
    losses = loss if isinstance(loss, list | tuple) else (loss, loss)
    if loss is not None and not (len(losses) == 2 and all(map(callable, losses))):
        raise OpdiffError(
            "loss is a function of the output, or a pair of them: the port's and the original's"
        )
    if weights not in ("auto", "copy", "keep"):
        raise OpdiffError(f'weights must be "auto", "copy" or "keep", not {weights!r}')
    if not (hasattr(steps, "__index__") and steps >= 1):
        raise OpdiffError(f"steps must be a whole number, 1 or more, not {steps!r}")
    seed = Settings.of(seed=seed).seed
    with _running(), (model := _adapter(paddle_model, losses[0])).steady():
        if isinstance(original := torch_model, Trace):
            _require_fit(original, bool(inputs or kwargs), loss, optimizers)
        else:
            live = _adapter(torch_model, losses[1])
            _require_optimizers(optimizers, model, live)
            original = _traced(live, inputs, kwargs, seed)
        port = Port(model, original, pairs or {}, weights, seed)
        stepping = partial(OptimizerCheck, port, live, optimizers, int(steps)) if optimizers else None
        return compare(port, stepping, progress)


@without_traceback()
def trace(
    model: Any, *inputs: Any, kwargs: Mapping[str, Any] | None = None, loss: Loss | None = None, seed: int = 0
) -> Trace:
    """Run a model forward and backward, and keep all that `check_model` needs of an original. It is not changed.

    `trace(...).save(path)` writes a file, which `opdiff.load` opens on a machine that lacks this framework.
    """
    if not (loss is None or callable(loss)):
        raise OpdiffError("loss is a function of the model's output")
    with _running():
        found = _traced(_adapter(model, loss), inputs, kwargs, Settings.of(seed=seed).seed)
    for weight in found.weights.values():  # the model may be trained before the trace is used
        first = found.weights[weight.tie]
        weight.values = Values.of(np.array(weight.values.read())) if weight is first else first.values
    return found


@contextmanager
def _running() -> Iterator[None]:
    with _one_at_a_time, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # each would come once for every run of every layer
        yield


def _adapter(model: Any, loss: Loss | None) -> Model:
    """Only the model's own framework is imported."""
    if _is_a(model, "paddle.nn", "Layer"):
        from opdiff.models.paddle_model import PaddleModel

        return PaddleModel(model, loss)
    if _is_a(model, "torch.nn", "Module"):
        from opdiff.models.torch_model import TorchModel

        return TorchModel(model, loss)
    raise OpdiffError(f"a model must be a paddle.nn.Layer or a torch.nn.Module, not a {type(model).__name__}")


def _traced(model: Model, inputs: Sequence[Any], kwargs: Any, seed: int) -> Trace:
    if not isinstance(kwargs or {}, Mapping):
        raise OpdiffError('kwargs maps names to the model\'s arguments, as in {"attention_mask": mask}')
    if not (inputs or kwargs):
        raise OpdiffError("the model's inputs are missing, as in check_model(port, original, batch)")
    return traced(model, (list(inputs), dict(kwargs or {})), seed)


def _require_fit(original: Trace, has_inputs: bool, loss: Any, optimizers: Any) -> None:
    if has_inputs:
        raise OpdiffError("a trace has its own inputs and kwargs, so give check_model none")
    if optimizers is not None:
        raise OpdiffError("optimizers can only be compared with the original itself, and not with its trace")
    if loss is not None and STEP not in original.layers:
        raise OpdiffError("this trace has no loss; leave loss out, or make it with trace(..., loss=...)")


def _require_optimizers(optimizers: Any, *models: Model) -> None:
    homes = [{"paddle": "paddle.optimizer", "torch": "torch.optim"}[model.side.name] for model in models]
    is_pair = isinstance(optimizers, list | tuple) and len(optimizers) == 2
    if optimizers is not None and not (is_pair and all(map(_is_a, optimizers, homes, ["Optimizer"] * 2))):
        raise OpdiffError("optimizers is a pair: the port's optimizer, then the original's")


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))

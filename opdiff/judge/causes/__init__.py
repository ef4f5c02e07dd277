"""A cause is a predicate over the observations. It needs evidence of its own, and their order doesn't matter."""

from collections.abc import Callable

from opdiff.judge.causes import constants, formulas, kinks, nonfinite, precision, storage
from opdiff.judge.findings import Cause
from opdiff.judge.observations import Evidence, Observations, Support

# Each cause's test, and the more general causes that it implies. It produces their evidence too, so they are left out.
CAUSES: dict[Cause, tuple[Callable[[Observations], Evidence], list[Cause]]] = {
    "unset-memory": (storage.unset_memory, ["nan-propagation", "conversion", "layout", "signed-zero"]),
    "layout": (storage.layout, ["masked-output", "gradient-formula"]),
    "signed-zero": (nonfinite.signed_zero, ["inf-propagation", "hidden-constant", "masked-output"]),
    "nan-propagation": (nonfinite.nan_propagation, ["inf-propagation"]),
    "inf-propagation": (nonfinite.inf_propagation, ["nan-fill", "singular-gradient", "subgradient"]),
    "nan-fill": (nonfinite.nan_fill, ["hidden-constant", "masked-output"]),
    "conversion": (storage.conversion, ["precision-loss", "inf-propagation"]),
    "precision-loss": (precision.precision_loss, ["layout", "hidden-constant"]),
    "dtype-kernel": (formulas.dtype_kernel, ["forward-formula", "gradient-formula"]),
    "singular-gradient": (kinks.singular_gradient, ["precision-loss"]),
    "subgradient": (kinks.subgradient, ["precision-loss"]),
    "hidden-constant": (constants.hidden_constant, ["dtype-kernel"]),
    "masked-output": (constants.masked_output, ["forward-formula"]),
    "forward-formula": (formulas.forward_formula, []),
    "gradient-formula": (formulas.gradient_formula, []),
}


def supported(seen: Observations) -> dict[Cause, Support]:
    """The causes that hold and that no other one implies. If there are several, none is certain."""
    holds: dict[Cause, Evidence] = {}

    def is_settled(cause: Cause) -> bool:
        """Whether this cause holds, or one that implies it. Its own experiments are then skipped."""
        if any(is_settled(other) for other, (_, implied) in CAUSES.items() if cause in implied):
            return True
        if cause not in holds:
            holds[cause] = CAUSES[cause][0](seen)
        return holds[cause] is not None

    for cause in CAUSES:
        is_settled(cause)
    return {cause: seen.support(x) if isinstance(x, str) else x for cause, x in sorted(holds.items()) if x}

"""A cause is a predicate over the observations. It needs evidence of its own, and their order doesn't matter."""

from collections.abc import Callable

from opdiff.judge.causes import constants, formulas, kinks, nonfinite, precision, storage
from opdiff.judge.findings import Cause
from opdiff.judge.observations import Evidence, Observations, Support

PREDICATES: dict[Cause, Callable[[Observations], Evidence]] = {
    "unset-memory": storage.unset_memory,
    "layout": storage.layout,
    "signed-zero": nonfinite.signed_zero,
    "nan-propagation": nonfinite.nan_propagation,
    "inf-propagation": nonfinite.inf_propagation,
    "nan-fill": nonfinite.nan_fill,
    "conversion": storage.conversion,
    "precision-loss": precision.precision_loss,
    "dtype-kernel": formulas.dtype_kernel,
    "singular-gradient": kinks.singular_gradient,
    "subgradient": kinks.subgradient,
    "hidden-constant": constants.hidden_constant,
    "masked-output": constants.masked_output,
    "forward-formula": formulas.forward_formula,
    "gradient-formula": formulas.gradient_formula,
}

# A cause also produces the evidence for the more general ones that it implies, so those are left out.
IMPLIES: dict[Cause, tuple[Cause, ...]] = {
    "unset-memory": ("nan-propagation", "conversion", "layout", "signed-zero"),
    "signed-zero": ("inf-propagation", "hidden-constant", "masked-output"),
    "nan-propagation": ("inf-propagation",),
    "inf-propagation": ("nan-fill", "singular-gradient", "subgradient", "precision-loss"),
    "conversion": ("precision-loss", "inf-propagation"),
    "nan-fill": ("hidden-constant", "masked-output"),
    "singular-gradient": ("precision-loss",),
    "subgradient": ("precision-loss",),
    "precision-loss": ("layout", "hidden-constant"),
    "layout": ("masked-output", "gradient-formula"),
    "dtype-kernel": ("forward-formula", "gradient-formula"),
    "hidden-constant": ("dtype-kernel",),
    "masked-output": ("forward-formula",),
}


def supported(seen: Observations) -> dict[Cause, Support]:
    """The causes that hold and that no other one implies. If there are several, none is certain."""
    holds: dict[Cause, Evidence] = {}

    def is_settled(cause: Cause) -> bool:
        """Whether this cause holds, or one that implies it. Its own experiments are then skipped."""
        if any(is_settled(other) for other, implied in IMPLIES.items() if cause in implied):
            return True
        if cause not in holds:
            holds[cause] = PREDICATES[cause](seen)
        return holds[cause] is not None

    for cause in PREDICATES:
        is_settled(cause)
    return {cause: Support(x) if isinstance(x, str) else x for cause in sorted(holds) if (x := holds[cause])}

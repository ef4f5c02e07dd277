"""What the table knows of a call under torch's name.

The entry of Paddle's operator of that name lends its recipes. Its facts hold only if its twin gives
the results of the call, which a check finds out by running both.
"""

import inspect
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from opdiff.ops.facts import Facts, Formula
from opdiff.ops.inputs import Between, Positive, Recipe
from opdiff.ops.late import mp
from opdiff.ops.op import Op
from opdiff.ops.spellings import parameter_for
from opdiff.ops.table import find

# Paddle's words for torch's, among operators and parameters.
_PADDLES = {
    "absolute": "abs", "sub": "subtract", "mul": "multiply", "div": "divide", "true_divide": "divide",
    "clamp": "clip", "expit": "sigmoid", "psi": "digamma", "fix": "trunc", "cat": "concat",
    "eq": "equal", "ne": "not_equal", "lt": "less_than", "le": "less_equal", "gt": "greater_than",
    "ge": "greater_equal", "gather": "take_along_axis", "permute": "transpose",
    "index": "indices", "indices": "index", "src": "value",
}  # fmt: skip
RANDOM = re.compile(
    r"rand|dropout|empty|bernoulli|multinomial|poisson|gumbel|rrelu|fractional|lowrank|"
    r"(normal|uniform|cauchy|exponential|geometric|binomial)_?$"
)
# By design, a gradient is not the derivative of the result; or a default, a limit or a scalar follows the dtype.
SURROGATE = re.compile(r"detach|embedding|ctc_loss|fake_quantize|svd$")
BY_DTYPE = re.compile(r"rms_norm|nan_to_num|matrix_rank|pinv|lstsq|\.view$|\._*(eq|ne|[lg][te])_*$")

# The elementwise functions that only torch has: the formula, and the recipe for x if it needs one.
_FORMULAS: dict[str, tuple[Formula, Recipe | None]] = {
    "exp2": (lambda x: mp.power(2, x), None),
    "erfc": (lambda x: mp.erfc(x), None),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), None),
    "ndtr": (lambda x: mp.ncdf(x), None),
    "log_ndtr": (lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)), None),
    "ndtri": (lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1) if 1e-20 < x < 1 else None, Between(0, 1)),
    "entr": (lambda x: -x * mp.log(x) if x > 0 else None, Positive),
    "xlogy": (lambda x, y: x * mp.log(y) if y > 0 else None, None),
    "xlog1py": (lambda x, y: x * mp.log1p(y) if y > -1 else None, None),
    "logaddexp2": (lambda x, y: max(x, y) + mp.log1p(mp.power(2, -abs(x - y))) / mp.ln2, None),
    "float_power": (lambda x, y: mp.power(x, y) if x > 0 else None, Positive),
}


@cache
def entry_for(api: str) -> Op | None:
    """The entry that may describe a function or a method of torch."""
    if not api.startswith("torch."):
        return None
    home, _, name = api.removeprefix("torch").rpartition(".")
    name = name if name.startswith("__") else re.sub(r"^arc(?=[sct])|_$", "", name)
    if name in _FORMULAS:
        exact, recipe = _FORMULAS[name]  # the formula stands in for the twin, which is never run
        return Op((api,), exact, {"x": recipe} if recipe else {}, Facts(True, exact))
    name = _PADDLES.get(name, name)
    found = (find(f"paddle{place}.{name}") for place in (home, "", ".nn.functional", ".linalg"))
    return next((op for op in found if op and op.is_builtin), None)


def translated(op: Op, named: Mapping[str, Any]) -> tuple[dict[str, str], inspect.BoundArguments | None]:
    """The twin's name for each of torch's parameters, and the arguments as it takes them, if it does."""
    own = list(op.signature.parameters)
    names = {key: parameter_for(key if key in own else _PADDLES.get(key, key), own) for key in named}
    if names and own and names[first := next(iter(named))] not in own:
        names[first] = own[0]
    given = {
        names[key]: value
        for key, value in named.items()
        if names[key] in own or not (value is None or (key == "inplace" and value is False))
    }
    try:
        return names, op.signature.bind(**given)
    except TypeError:
        return names, None

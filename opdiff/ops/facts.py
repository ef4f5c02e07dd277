"""What a table entry can tell the judge, which knows no operator by name.

Every function here is a *formula*: it names the parameters of the twin that it needs, and gets
just those, with numpy arrays for tensors and defaults filled in. One that needs many can name `call`,
which has them all as attributes.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

Formula = Callable[..., Any]


@dataclass(frozen=True)
class Convention:
    """A difference that both frameworks document, so that both are right.

    It excuses a difference of one of the `causes`, and only if `where` is true at every differing
    element. `where` returns a bool, or a mask that broadcasts to the result.

    A side must also meet its own formula, which is like a `definition`, or a dict of such results by
    name: `{"after:running_var": ...}`. Without formulas, a convention excuses no values, only a refusal.
    """

    text: str
    causes: tuple[str, ...]
    where: Formula | None = None
    formulas: Mapping[str, Formula] = field(default_factory=dict, hash=False)
    """What each framework documents, by its name."""


@dataclass(frozen=True)
class Equivalence:
    """What defines a result that is not unique. `reason` says what may vary: "signs of the vectors".

    `canonical` also gets `outputs`, the list of one side's results. It returns an array for each
    output that is the same for all valid answers, and only for them.

    `upstream` also gets `outputs` and `seeded`, the usual gradient for each output (None for
    integers). It returns gradients with which backward has one answer whichever outputs were chosen.
    """

    reason: str
    canonical: Formula
    upstream: Formula | None = None


@dataclass(frozen=True)
class Facts:
    elementwise: bool = False
    """Each output element depends only on the inputs at its own, broadcast, position."""
    exact: Formula | None = None
    """For elementwise operators: the true value at one element, in mpmath numbers."""
    definition: Formula | None = None
    """The whole result in numpy, from the mathematical definition. Floats arrive as float64."""
    drops_nan: bool = False
    """The operator is documented to ignore or replace NaN, as `fmax` is."""
    conventions: tuple[Convention, ...] = ()
    equivalence: Equivalence | None = None
    random: bool | Formula = False
    """Whether values are random or left unset, so that the sides can't be compared element by element."""
    distribution: Formula | None = None
    """One draw of a random result from its definition. It also gets `rng`, a numpy generator, and the result's `size`."""
    same_distribution: bool | Formula = True
    """False if valid random results may be distributed differently, as when their signs are free."""
    documented: bool | Formula = False
    """Whether the subject's documentation promises that a call in this form works, so that refusing it is wrong."""


@cache
def needs(formula: Formula) -> tuple[str, ...]:
    """The parameters that a formula names, apart from last ones that a `partial` has fixed."""
    fixed = getattr(formula, "keywords", {})
    return tuple(name for name in inspect.signature(formula).parameters if name not in fixed)


def evaluate(formula: Formula, arguments: Mapping[str, Any], **extra: Any) -> Any:
    """Call a formula with the arguments that it names."""
    if "call" in needs(formula) and "call" not in arguments:
        extra["call"] = SimpleNamespace(**arguments)
    return formula(*(extra[name] if name in extra else arguments[name] for name in needs(formula)))

"""What the judge concludes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.sides.calls import Run

Verdict = Literal[
    "match", "differs", "random", "ill-conditioned", "rejected", "no-kernel", "no-twin",
    "crash", "timeout", "too-large", "invalid", "error", "non-finite",
]  # fmt: skip

# The most serious first.
Cause = Literal[
    "unset-memory", "forward-formula", "gradient-formula", "dtype-kernel", "layout", "shape",
    "missing-gradient", "singular-gradient", "conversion", "hidden-constant", "masked-output", "inf-propagation", "nan-fill", "nan-propagation",
    "precision-loss", "raises", "subgradient", "signed-zero", "dtype", "unexplained", "rounding", "shared-error",
    "setting", "weights",  # of a model's layer
]  # fmt: skip

Right = Literal["subject", "reference", "both", "neither", "undecided"]
Agreement = Literal["bit-identical", "signed-zero", "converted", "rounding", "equivalent", "tolerance"]

SIDES: tuple[Right, Right] = ("subject", "reference")


def who_is_right(good: Sequence[bool], if_none: Right = "undecided") -> Right:
    return "both" if all(good) else SIDES[list(good).index(True)] if any(good) else if_none


@dataclass(frozen=True)
class Difference:
    """One way in which one result differs. A result can differ in several ways, on different elements."""

    where: Key
    cause: Cause
    right: Right
    summary: str
    evidence: tuple[str, ...] = ()
    """What each experiment showed, one sentence each."""
    rule: str | None = None
    """A condition on the inputs that holds at exactly the differing elements: `x < 0 or x > 1`."""
    count: int = 0
    """How many elements differ; 0 if the results can't be compared element by element."""
    follows: str | None = None
    """The output whose difference this gradient merely inherits."""
    refused: bool = False
    """For a missing gradient: the side declined with an error, as opposed to silently giving none."""
    mechanism: str | None = None
    """What the wrong side computes: a guess that gives its values, on these inputs and on new ones."""
    mechanism_kind: str | None = None
    """The kind of that guess, such as `factor` or `clamp`. `docs/mechanisms.md` lists them."""
    constant: float | None = None
    """The number in that guess, if the call didn't ask for it: an epsilon, a bound or a factor."""
    mask: Array | None = field(default=None, repr=False, compare=False)
    """True at the differing elements."""
    truth: Array | None = field(default=None, repr=False, compare=False)
    """The independently established values, as a masked array; masked where they aren't known."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "where", Key(self.where))


@dataclass(frozen=True)
class Note:
    """Something worth knowing that is not a difference."""

    where: str
    kind: str
    summary: str


@dataclass(eq=False, repr=False)
class Conclusion:
    """What a judgement and a record have in common."""

    verdict: Verdict
    summary: str
    agreement: Agreement | None = None
    """For a match: the loosest sense in which any result agrees."""
    checked: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


@dataclass
class Judgement(Conclusion):
    runs: tuple[Run, Run] | None = None
    """The runs that the verdict is about, if their gradients are not those that the judge was given."""

"""Each side's arithmetic for one result, and how the two differ."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.arithmetic.elementwise import explain_elementwise
from opdiff.arithmetic.experiments import Experiments, Explanation
from opdiff.arithmetic.formulas import WIDER
from opdiff.arithmetic.guesses import KERNELS
from opdiff.arithmetic.sums import explain_sum
from opdiff.checks.examine import plan_for
from opdiff.checks.finding import choose, shown_names
from opdiff.checks.record import Record
from opdiff.comparison.measure import is_identical
from opdiff.errors import OpdiffError
from opdiff.text.blocks import Block, Bullets, Code, Text
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

_FEWEST_VALUES = 32  # distinct ones, for a dump to tell formulas apart
_SWITCHES: dict[str, dict[str, Any]] = {  # Paddle ignores a variable for a flag that its build lacks
    "torch": {"flags": (("use_deterministic_algorithms", True),)},
    "paddle": {"env": (("FLAGS_cudnn_deterministic", "1"), ("FLAGS_embedding_deterministic", "1"))},
}


class Arithmetic(Viewable):
    """How each side computes one result, down to the last bit."""

    @np.errstate(all="ignore")
    def __init__(self, record: Record, where: str | None) -> None:
        self.where, self._names, sides, found = choose(record, where), shown_names(record), [], []
        plan = plan_for(record.case, record.settings) if record.case and record.settings.is_resolved else None
        solved: list[Any] = []
        for index in (0, 1):
            try:
                sides.append(Experiments(record, plan, index, self.where))
                found.append(_explain(sides[-1], solved))
            except OpdiffError as error:
                found.append(Explanation(say("It gave no result to examine: {message}", message=str(error))))
        self.subject, self.reference = a, b = found
        formulas = [a.formula or "", b.formula or ""]
        self.differences = list(_differences(sides, self._names, formulas)) if all(formulas) else []

    def to_dict(self) -> dict[str, Any]:
        sides = {"subject": self.subject, "reference": self.reference}
        return {role: {"formula": x.formula, "summary": str(x.summary)} for role, x in sides.items()}

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for name, (summary, formula) in zip(self._names, (self.subject, self.reference), strict=True):
            facts = {"side": name, "where": self.where}
            if formula and len(formula) < 300:
                blocks += [Text(say("{side} computes {where} as:", **facts)), Code(formula, "python")]
            else:
                blocks.append(Text(say("The arithmetic of {where} in {side}: {text}", **facts, text=summary)))
        return blocks + ([Bullets(self.differences)] if self.differences else [])


def _explain(side: Experiments, solved: list[Any]) -> Explanation:
    y, is_plain = side.result, side.where.kind != "grad2" and not side.record.is_random
    if (side.side.cannot_start and side.call) or not (is_plain and y.size and y.dtype.name in WIDER):
        return Explanation(say("Formulas are found for a kernel's real outputs and first gradients only."))
    if side.is_live and not _is_repeatable(side):
        ((field, switch),) = _SWITCHES[side.side.framework].items()
        side.side = replace(side.side, **{field: getattr(side.side, field) + switch})
        flags = ", ".join(f"{name}={value}" for name, value in switch)
        if _is_repeatable(side):
            return Explanation(say("Its bits change from run to run. With {flags} they do not.", flags=flags))
        return Explanation(say("Its bits change from run to run, even with {flags}.", flags=flags))
    if not side.is_live and len(np.unique(dtypes.widen(y))) < _FEWEST_VALUES:
        return Explanation(say("It can't be run again, and has too few values to tell formulas apart."))
    return explain_sum(side) or explain_elementwise(side, solved) or Explanation(say("No formula was found."))


def _is_repeatable(side: Experiments) -> bool:
    count = 12 if side.size < 2**18 else 2
    (_, first), *others = side.run([(side.record.inputs, side.record.upstream)] * count)
    return all(first.shape == y.shape and is_identical(first, y) for _, y in others)


def _differences(sides: list[Experiments], names: tuple[str, str], formulas: list[str]) -> Iterator[str]:
    own, words = sides[0].result.dtype.name, [set(re.findall(r"[a-z]\w*|\(1 / |/", x)) for x in formulas]
    for side, mine, theirs in zip(names, words, words[::-1], strict=True):
        if "fma" in (only := mine - theirs):
            yield say("Only {side} fuses a multiplication with an addition (FMA).", side=side)
        if WIDER[own] in only - {own}:
            yield say("Only {side} keeps intermediates in {dtype}.", side=side, dtype=WIDER[own])
        if only & {"(1 / ", "rsqrt"} or mine ^ theirs == theirs - mine == {"/"}:
            yield say("{side} multiplies by a reciprocal in place of a division.", side=side)
        if used := ", ".join(sorted(only & {"out", *KERNELS})):
            yield say("Only {side} uses {names}.", side=side, names=used)
    if formulas[0] == formulas[1]:
        yield say("The formulas are the same.")
    elif words[0] == words[1]:
        yield say("The order of operations differs.")
    if "out" in words[0] & words[1] and not is_identical(*(side.known["out"] for side in sides)):
        yield say("Each side starts from its own out, and those already differ.")
    x = dtypes.cast(sides[0].rng.uniform(0, 3, 1024), own)
    for name in sorted(words[0] & words[1] & KERNELS.keys()) if all(side.is_live for side in sides) else ():
        if not is_identical(*(side.kernel(name, *[x] * (1 + KERNELS[name].count("|"))) for side in sides)):
            yield say("The two libraries' {name} functions round differently.", name=name)

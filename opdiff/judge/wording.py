"""Say in one sentence what differs."""

from __future__ import annotations

import numpy as np

from opdiff.comparison.measure import pick, same_bits
from opdiff.dtypes import number_text
from opdiff.judge.diagnosis import Diagnosis
from opdiff.judge.pair import ResultPair
from opdiff.judge.rules import Rule
from opdiff.judge.sampling import Extent
from opdiff.text.phrases import say


def summarise(pair: ResultPair, found: Diagnosis, extent: Extent, rule: Rule | None) -> str:
    a, b = (pick(result, pair.at[found.rows]) for result in pair.results)
    worst = int(np.argmax(pair.gap[found.rows]))
    facts = {
        "a": pair.trial.names[0],
        "b": pair.trial.names[1],
        "a_value": number_text(a[worst]).replace("nan", "NaN"),
        "b_value": number_text(b[worst]).replace("nan", "NaN"),
        "extent": _extent(extent, rule),
    }
    if same_bits(a, a[:1]).all() and same_bits(b, b[:1]).all():
        summary = say("{a} gives {a_value} where {b} gives {b_value}, in {extent}.", **facts)
    else:
        summary = say(
            "{a} and {b} differ in {extent}. At worst {a} gives {a_value} where {b} gives {b_value}.", **facts
        )
    if found.follows:
        return say(
            "{summary} This follows from the difference in {where}.", summary=summary, where=found.follows
        )
    return summary


def _extent(extent: Extent, rule: Rule | None) -> str:
    size = extent.mask.size
    if extent.count == size:
        few = {1: say("the only element"), 2: say("both elements")}
        return few.get(size) or say("all {size} elements", size=f"{size:,}")
    if not extent.is_exact:
        return say(
            "about {count} of {size} elements", count=f"{float(f'{extent.count:.2g}'):,.0f}", size=f"{size:,}"
        )
    text = say("{count} of {size} elements", count=f"{extent.count:,}", size=f"{size:,}")
    if rule is None:
        return text
    if rule.is_exact:
        return say("{extent}: exactly where {rule}", extent=text, rule=rule.text)
    return say("{extent}, all of them where {rule}", extent=text, rule=rule.text)

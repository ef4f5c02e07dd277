"""Which symptoms belong to one fault. Sweeps, probes and catalogues all group their findings by this rule."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opdiff.keys import Key
from opdiff.shrink.symptom import KINDS

FAMILIES = {"missing-gradient": "no result", "raises": "no result", "dtype": "form", "shape": "form"}
"""All other causes are of one family too: wrong values."""


class SymptomKey(NamedTuple):
    """One way in which an operator fails. A fault can have several."""

    operator: str
    where: str
    cause: str

    @property
    def seriousness(self) -> int:
        """0 is the most serious."""
        return KINDS.index(self.cause) if self.cause in KINDS else 0


Call = Mapping[SymptomKey, str]
"""The symptoms that one call shows, each with who is right."""


def faults(calls: Sequence[Call], counts: Mapping[SymptomKey, int] | None = None) -> list[list[SymptomKey]]:
    """The symptoms, sorted into faults, the most common first. Give `counts` if a call stands for several."""
    seen = counts or Counter(symptom for call in calls for symptom in call)
    found: list[list[SymptomKey]] = []
    for symptom in sorted(seen, key=lambda x: (-seen[x], x.seriousness, not Key(x.where).is_output, x)):
        if fault := next((fault for fault in found if belongs_to(symptom, fault, calls)), None):
            fault.append(symptom)
        else:
            found.append([symptom])
    return found


def belongs_to(symptom: SymptomKey, fault: Sequence[SymptomKey], calls: Iterable[Call]) -> bool:
    """Whether it occurs with a symptom of the fault, and no call has different sides right on them.

    If their causes differ, it must also be of the other's family, no more serious, and never seen without it.
    """
    own = [call for call in calls if symptom in call]
    if any(len({call[x] for x in (symptom, *fault) if x in call} - {"undecided"}) > 1 for call in own):
        return False

    def goes_with(other: SymptomKey) -> bool:
        together = [other in call for call in own]
        if symptom.cause == other.cause:
            return any(together)
        is_related = FAMILIES.get(symptom.cause) == FAMILIES.get(other.cause)
        return is_related and symptom.seriousness >= other.seriousness and all(together)

    return any(map(goes_with, fault))

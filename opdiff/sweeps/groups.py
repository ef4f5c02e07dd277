"""Sum up a sweep's rows: failing lines by their fault, which gives the findings, and the rest by API."""

import math
import re
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from opdiff.cases.case import Case
from opdiff.errors import LineError
from opdiff.ops.composition import twin_side
from opdiff.shrink.faults import FAMILIES, Call, SymptomKey, faults
from opdiff.shrink.symptom import input_class
from opdiff.sweeps.rows import FAILING, PASSING, Row, api_of, gpu_warning_of, is_unstable, symptoms_of

_SHAPE = re.compile(r"Tensor\((?:paddle\.Size\()?\[([\d, ]*)\]")
_MINOR = "subgradient", "signed-zero", "rounding"
_MOST_LINES = 100


@dataclass
class Group:
    """The lines that show one fault of one operator. `where` and `cause` are its main symptom."""

    operator: str
    where: str
    cause: str
    count: int
    rights: dict[str, int]
    """How many lines each side is right on."""
    call: str
    """The smallest of its typical lines, which is at `file` and `line`."""
    file: str
    line: int
    example: str
    """That line, shrunk."""
    summary: str
    """What happens on the example."""
    also: list[tuple[str, str]]
    """The place and the cause of each further symptom."""
    extreme: bool
    """It is seen only with extreme magnitudes, and is no crash or hang."""
    twin: str | None = None
    """The side whose results, in the example, are the twin's own work and not a torch operator's."""
    mechanism: str | None = None
    """What the wrong side computes on the example."""
    lines: list[tuple[str, int, str]] = field(default_factory=list)
    """The file, the number and the call of its first hundred lines."""
    texts: dict[str, str] | None = field(default=None, repr=False)
    """The example's bug report in each language, if it was shrunk."""

    @property
    def severity(self) -> int:
        """Crashes are 0. Then come wrong values on ordinary and on special inputs, errors, conventions and extremes."""
        if self.cause in FAILING:
            return 0
        if self.extreme or self.right == "both":
            return 5 if self.extreme else 4
        if self.cause in FAMILIES:
            return 3
        return 1 if _inputs(self.call) == "ordinary" and self.cause not in _MINOR else 2

    @property
    def key(self) -> SymptomKey:
        return SymptomKey(self.operator, self.where, self.cause)

    @property
    def right(self) -> str:
        """Who is right on most lines; else `undecided`."""
        return next((side for side, count in self.rights.items() if 2 * count > self.count), "undecided")


@dataclass
class _Lines:
    """Lines with the same symptoms and the same sides right. Only the smallest is kept whole."""

    rights: Call
    extreme: bool
    row: Row
    symptoms: Mapping[SymptomKey, Row]
    count: int = 0
    first: list[tuple[str, int, str]] = field(default_factory=list)

    def right(self, fault: list[SymptomKey]) -> str:
        rights = (self.rights.get(symptom, "undecided") for symptom in fault)
        return next((right for right in rights if right != "undecided"), "undecided")


class Grouping:
    """Its size depends on the kinds of failure, not on the number of lines."""

    def __init__(self) -> None:
        self._operators: defaultdict[str, dict[object, _Lines]] = defaultdict(dict)

    def add(self, row: Row, symptoms: Mapping[SymptomKey, Row]) -> None:
        if not symptoms:
            return
        rights = {symptom: difference["right"] for symptom, difference in symptoms.items()}
        kinds, extreme = self._operators[next(iter(symptoms)).operator], _inputs(row["case"]) == "extreme"
        lines = kinds.setdefault((frozenset(rights.items()), extreme), _Lines(rights, extreme, row, symptoms))
        lines.count += 1
        insort(lines.first, (row["file"], row["line"], row["case"]))
        del lines.first[_MOST_LINES:]
        if _size(row["case"]) < _size(lines.row["case"]):
            lines.row, lines.symptoms = row, symptoms

    def groups(self, examples: Mapping[tuple[SymptomKey, str], Row] | None = None) -> list[Group]:
        """The most severe first, then by cause, and among equals the most common."""
        groups = [group for kinds in self._operators.values() for group in _groups(list(kinds.values()))]
        for group in groups:
            if examples and (shrunk := examples.get((group.key, group.call))):
                vars(group).update(shrunk)
                group.extreme &= _inputs(group.example) == "extreme"
        return sorted(groups, key=lambda x: (x.severity, x.key.seriousness, -x.count, x.key, x.call))


def _groups(kinds: list[_Lines]) -> list[Group]:
    """Those of one operator."""
    counts = sum((Counter(dict.fromkeys(x.rights, x.count)) for x in kinds), Counter[SymptomKey]())
    found = faults([lines.rights for lines in kinds], counts)
    return [_group(fault, own) for fault in found for own in _by_side(fault, kinds)]


def _by_side(fault: list[SymptomKey], kinds: list[_Lines]) -> list[list[_Lines]]:
    """The lines with these symptoms, by who is right. Undecided lines join the largest part."""
    parts: defaultdict[str, list[_Lines]] = defaultdict(list)
    for lines in kinds:
        if not lines.rights.keys().isdisjoint(fault):
            parts[lines.right(fault)].append(lines)
    if decided := sorted(parts.keys() - {"undecided"}):
        parts[max(decided, key=lambda side: sum(x.count for x in parts[side]))] += parts.pop("undecided", [])
    return list(parts.values())


def _group(symptoms: list[SymptomKey], own: list[_Lines]) -> Group:
    fault = [symptom for symptom in symptoms if any(symptom in lines.rights for lines in own)]
    main = fault[0]
    rights: Counter[str] = Counter()
    for lines in own:
        rights[lines.right(fault)] += lines.count
    typical = min(
        (lines for lines in own if main in lines.rights),
        key=lambda x: (x.extreme, x.right(fault) == "undecided", _size(x.row["case"])),
    )
    row = typical.row
    return Group(
        *main,
        count=rights.total(),
        rights=dict(rights),
        call=row["case"],
        file=row["file"],
        line=row["line"],
        example=row.get("scaled") or row["case"],
        summary=typical.symptoms[main]["summary"],
        also=[(symptom.where, symptom.cause) for symptom in fault[1:]],
        extreme=main.cause not in FAILING and all(lines.extreme for lines in own),
        twin=twin_side(row),
        lines=sorted(line for lines in own for line in lines.first)[:_MOST_LINES],
    )


@lru_cache(maxsize=1024)
def _size(call: str) -> tuple[int, int, str]:
    """A sort key without ties, so that the example doesn't depend on the order of the input."""
    sizes = (math.prod(map(int, re.findall(r"\d+", shape))) for shape in _SHAPE.findall(call))
    return sum(sizes), len(call), call


def _inputs(call: str) -> str:
    """The class of the values that the line gives. Generated values are ordinary."""
    try:
        tensors = Case.parse(call).tensors if "values" in call else ()
    except LineError:
        return "ordinary"
    return input_class([x.values for x in tensors if x.values is not None])


@dataclass
class NotCompared:
    """The lines of one API that could not be compared, with the reason and the place of the first."""

    verdict: str
    api: str
    reason: str
    file: str
    line: int
    count: int = 0


@dataclass
class Agreement:
    """How many lines of one API are bit-identical, match in another way, and differ."""

    api: str
    identical: int = 0
    close: int = 0
    differs: int = 0

    @property
    def compared(self) -> int:
        return self.identical + self.close + self.differs

    @property
    def share(self) -> float:
        return self.identical / self.compared


class Tally:
    """Its size depends on the number of APIs, not of rows."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.verdicts: Counter[str] = Counter()
        self.unstable = 0
        self.failed_on_gpu = 0
        """Lines that pass here on a CPU, and did not on a GPU in their log."""
        self.failures = Grouping()
        self.gaps: dict[tuple[str, str], NotCompared] = {}
        self.agreements: dict[str, Agreement] = {}
        for row in rows:
            verdict = row["verdict"]
            api = "" if verdict == "invalid" else api_of(row["case"])
            self.verdicts[verdict] += 1
            self.unstable += is_unstable(row)
            self.failed_on_gpu += verdict in PASSING and bool(gpu_warning_of(row))
            if verdict in ("match", "differs"):
                counts = self.agreements.setdefault(api, Agreement(api))
                if verdict == "differs":
                    counts.differs += 1
                elif row["agreement"] == "bit-identical":
                    counts.identical += 1
                else:
                    counts.close += 1
            if verdict not in FAILING + PASSING:
                gap = NotCompared(verdict, api, row["summary"], row["file"], row["line"])
                self.gaps.setdefault((verdict, api), gap).count += 1
            self.failures.add(row, symptoms_of(row))

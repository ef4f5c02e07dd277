"""Sum up a sweep's rows in one pass: failures by root cause, and the rest by API."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from opdiff import keys
from opdiff.batch.sweep.inputs import api_of
from opdiff.ops.table import find

FAILING = ("differs", "crash", "timeout")
PASSING = ("match", "random")
UNSTABLE = "unstable"

Row = dict[str, Any]
"""A row of `results.jsonl`."""

_SHAPE = re.compile(r"Tensor\((?:paddle\.Size\()?\[([\d, ]*)\]")


class Symptom(NamedTuple):
    operator: str
    where: str
    """A result such as `grad:x`; for a crash or a timeout, the side and the phase."""
    cause: str


class Shrunk(NamedTuple):
    """What became of shrinking a finding's smallest call. `shrunk` is empty if it didn't fail again."""

    key: Symptom
    call: str
    shrunk: str = ""
    summary: str = ""


def symptoms_of(row: Row) -> dict[Symptom, Row]:
    """The findings that a row belongs to, each with the difference that puts it there."""
    if row["verdict"] not in FAILING:
        return {}
    operator = operator_of(api_of(row["case"]))
    if row["verdict"] != "differs":
        failure = row.get("failure", {})
        where = f"{failure.get('side', '')} {failure.get('phase', '')}".strip()
        return {Symptom(operator, where, row["verdict"]): {"summary": row["summary"], "right": "undecided"}}
    own = [d for d in row["differences"] if not d.get("follows")] or row["differences"]
    if is_unstable(row):  # leftover memory looks like another cause each time
        return {Symptom(operator, "any", UNSTABLE): own[0] | {"right": "undecided"}}
    keys: dict[Symptom, Row] = {}
    for difference in own:
        keys.setdefault(Symptom(operator, _place(difference, own), difference["cause"]), difference)
    return keys


def _place(difference: Row, differences: list[Row]) -> str:
    """The tensors of one list are one place. So are several outputs that differ alike, as split's would."""
    whole = keys.Key(difference["where"]).whole
    alike = {
        d["where"]
        for d in differences
        if d["cause"] == difference["cause"] and keys.Key(d["where"]).is_output
    }
    return difference["where"] if whole == "out" and len(alike) == 1 else whole


def is_unstable(row: Row) -> bool:
    return any(note["kind"] == UNSTABLE for note in row["notes"])


@lru_cache(maxsize=4096)
def operator_of(api: str) -> str:
    """A method is the same operator as its function."""
    op = find(api)
    functions = (api.replace("paddle.Tensor.", home) for home in ("paddle.", "paddle.linalg."))
    return next((function for function in functions if op and function in op.names), api)


@dataclass
class Group:
    """The lines on which one operator fails in one place for one cause."""

    operator: str
    where: str
    cause: str
    count: int = 0
    rights: dict[str, int] = field(default_factory=dict)
    """How many lines each side is right on."""
    call: str = ""
    """The smallest of its lines, which is at `file` and `line`."""
    file: str = ""
    line: int = 0
    example: str = ""
    """That line, shrunk."""
    summary: str = ""
    """What happens on the example."""

    @property
    def key(self) -> Symptom:
        return Symptom(self.operator, self.where, self.cause)

    @property
    def right(self) -> str:
        """Who is right: `undecided` unless all the lines that settle it agree."""
        settled = set(self.rights) - {"undecided"}
        return settled.pop() if len(settled) == 1 else "undecided"

    def add(self, row: Row, difference: Row) -> None:
        self.count += 1
        self.rights[difference["right"]] = self.rights.get(difference["right"], 0) + 1
        if not self.call or _bulk(row["case"]) < _bulk(self.call):
            self.call, self.file, self.line = row["case"], row["file"], row["line"]
            self.example, self.summary = row.get("scaled") or self.call, difference["summary"]


@lru_cache(maxsize=1024)
def _bulk(call: str) -> tuple[int, int, str]:
    """Orders calls by size, and totally, so that the order of the input doesn't choose the example."""
    sizes = (math.prod(map(int, re.findall(r"\d+", shape))) for shape in _SHAPE.findall(call))
    return sum(sizes), len(call), call


@dataclass
class Gap:
    """The lines of one API that could not be compared, with the reason and the place of the first."""

    verdict: str
    api: str
    reason: str
    file: str
    line: int
    count: int = 0


@dataclass
class Agreement:
    """How many lines of one API agree to the bit, match with other bits, and differ."""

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

    def add(self, row: Row) -> None:
        if row["verdict"] == "differs":
            self.differs += 1
        elif row["agreement"] == "bit-identical":
            self.identical += 1
        else:
            self.close += 1


class Tally:
    """Its size depends on the number of APIs, not of rows."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.verdicts: Counter[str] = Counter()
        self.unstable = 0
        self.findings: dict[Symptom, Group] = {}
        self.gaps: dict[tuple[str, str], Gap] = {}
        self.agreements: dict[str, Agreement] = {}
        for row in rows:
            self._add(row)

    def _add(self, row: Row) -> None:
        verdict = row["verdict"]
        api = "" if verdict == "invalid" else api_of(row["case"])
        self.verdicts[verdict] += 1
        self.unstable += is_unstable(row)
        if verdict in ("match", "differs"):
            self.agreements.setdefault(api, Agreement(api)).add(row)
        if verdict not in FAILING + PASSING:
            gap = Gap(verdict, api, row["summary"], row["file"], row["line"])
            self.gaps.setdefault((verdict, api), gap).count += 1
        for key, difference in symptoms_of(row).items():
            self.findings.setdefault(key, Group(*key)).add(row, difference)

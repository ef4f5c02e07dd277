"""Sum up a sweep's rows in one pass: failures by their fault, and the rest by API."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from opdiff.sweeps.groups import Grouping
from opdiff.sweeps.inputs import api_of
from opdiff.sweeps.rows import FAILING, PASSING, Row, gpu_warning_of, is_unstable, symptoms_of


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
        self.failed_on_gpu = 0
        """Lines that pass here on a CPU, and did not on a GPU in their log."""
        self.failures = Grouping()
        self.gaps: dict[tuple[str, str], NotCompared] = {}
        self.agreements: dict[str, Agreement] = {}
        for row in rows:
            self._add(row)

    def _add(self, row: Row) -> None:
        verdict = row["verdict"]
        api = "" if verdict == "invalid" else api_of(row["case"])
        self.verdicts[verdict] += 1
        self.unstable += is_unstable(row)
        self.failed_on_gpu += verdict in PASSING and bool(gpu_warning_of(row))
        if verdict in ("match", "differs"):
            self.agreements.setdefault(api, Agreement(api)).add(row)
        if verdict not in FAILING + PASSING:
            gap = NotCompared(verdict, api, row["summary"], row["file"], row["line"])
            self.gaps.setdefault((verdict, api), gap).count += 1
        self.failures.add(row, symptoms_of(row))

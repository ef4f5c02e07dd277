"""A list of calls as a catalogue of findings, with the builds that each affects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opdiff.checks.settings import TIMEOUT, Settings
from opdiff.errors import OpdiffError
from opdiff.results.result import Results
from opdiff.search.catalogue.entries import Row, entries, without_findings
from opdiff.search.catalogue.view import catalogue_blocks, catalogue_html, plot_catalogue
from opdiff.search.history.builds import across
from opdiff.sweeps.inputs import Paths, calls_of, expand
from opdiff.text.blocks import Block
from opdiff.text.progress import progress_bar, without_traceback

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Catalogue(Results):
    """A Result for each finding, from the newest build that has it. The most serious cause comes first."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows, self._entries = rows, entries(rows)
        super().__init__([entry.record for entry in self._entries])

    @property
    def without_findings(self) -> list[str]:
        """The calls on which no build differs, crashes or hangs."""
        return [row[0].to_dict()["case"] for row in without_findings(self._rows)]

    def to_frame(self) -> pd.DataFrame:
        """A row for each finding. Each side has a column, which says whether that build is affected."""
        import pandas as pd

        sides = [record.settings.subject.name for record in self._rows[0]]
        body = [
            (e.api, ", ".join(e.places), e.kind, e.right, *e.affected, str(e.record.case))
            for e in self._entries
        ]
        return pd.DataFrame(body, columns=["api", "where", "cause", "right", *sides, "case"])

    def plot(self) -> Figure:
        return plot_catalogue(self._rows, self._entries)

    def _blocks(self) -> list[Block]:
        return catalogue_blocks(self._rows, self._entries)

    def _repr_html_(self) -> str:
        return catalogue_html(self._rows, self._entries)


@without_traceback()
def catalogue(
    paths: Paths,
    sides: Sequence[str] = ("paddle",),
    reference: str = "torch",
    seed: int = 0,
    *,
    timeout: float = TIMEOUT,
    progress: bool = True,
) -> Catalogue:
    """Run a list of small, known cases on these builds, oldest first, and sort the findings by cause.

    Unlike `check` and `sweep`, it doesn't repeat each difference in fresh workers.
    """
    if isinstance(sides, str) or not (sides := list(dict.fromkeys(sides))):
        raise OpdiffError('give a list of builds, as in ["paddle@3.0.0", "paddle"]')
    builds = [replace(Settings.of(side, reference, seed, timeout=timeout), confirm=False) for side in sides]
    files = expand(paths)
    if not (calls := list(dict.fromkeys(call for file in files for _, call in calls_of(file)))):
        raise OpdiffError(f"there is no call in {', '.join(files) or 'an empty list of files'}")
    with progress_bar(progress, iterable=calls, unit=" calls") as each:
        return Catalogue([across(call, builds) for call in each])

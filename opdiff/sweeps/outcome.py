"""A sweep's results, read from its folder, and exported row by row as a table or as test results."""

from __future__ import annotations

import codecs
import csv
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from opdiff.durable import replacing
from opdiff.errors import OpdiffError
from opdiff.sweeps import changes, files, groups, views
from opdiff.sweeps.executor.placement import Gpus, Placement
from opdiff.sweeps.retest import SEEDS, Retest, retest
from opdiff.sweeps.rows import FAILING, PASSING, Row, api_of, is_unstable
from opdiff.text.blocks import Block, printable
from opdiff.text.html import as_html, framed, unframed
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]
COLUMNS = "file line api verdict agreement where cause right unstable summary case".split()


def load_sweep(folder: PathLike) -> Sweep:
    """The sweep in this folder, even one that is unfinished or still running."""
    path = Path(folder).expanduser()
    return Sweep(path.parent if path.name in (files.RESULTS, files.MANIFEST) else path)


class Sweep(Viewable):
    """What `sweep` found. Iterating gives each line's `to_dict()`, with its `file` and `line`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._manifest = files.Manifest.read(folder)
        self._tally = groups.Tally(self)

    def __iter__(self) -> Iterator[Row]:
        return files.read_rows(self.folder)

    def __len__(self) -> int:
        return self._tally.verdicts.total()

    @property
    def finished(self) -> bool:
        return self._manifest.finished

    @property
    def counts(self) -> dict[str, int]:
        """The number of lines with each verdict."""
        return dict(self._tally.verdicts.most_common())

    @property
    def findings(self) -> list[groups.Group]:
        """A group of lines for each fault: crashes first, then wrong values on ordinary inputs, and so on."""
        findings = self._tally.failures.groups(files.read_examples(self.folder))
        return views.Listing(findings, lambda: framed(views.findings(findings, self._manifest)))

    @property
    def not_compared(self) -> list[groups.NotCompared]:
        """The lines that neither passed nor failed, by verdict and API, the most common first."""
        gaps = sorted(self._tally.gaps.values(), key=lambda gap: (-gap.count, gap.verdict, gap.api))
        return views.Listing(gaps, lambda: as_html(views.gaps(gaps)))

    @property
    def agreement(self) -> list[groups.Agreement]:
        """How closely each API's compared lines agree, the lowest bit-identical share first."""
        apis = sorted(self._tally.agreements.values(), key=lambda api: (api.share, -api.compared, api.api))
        return views.Listing(apis, lambda: as_html(views.agreement(apis)))

    def plot(self) -> Figure:
        """The bit-identical share of the APIs that have the most lines to align."""
        return views.agreement_plot(self.agreement)

    def to_dict(self) -> dict[str, Any]:
        """The summary, as in `findings.json`."""
        return {
            "format": files.FORMAT,
            "settings": self._manifest.signature,
            "counts": self.counts,
            "findings": [asdict(finding) | {"right": finding.right} for finding in self.findings],
        }

    def to_frame(self) -> pd.DataFrame:
        """One row for each line."""
        import pandas as pd

        return pd.DataFrame(map(_flat, self), columns=COLUMNS)

    def to_csv(self, path: PathLike) -> None:
        with replacing(self._destination(path)) as file:
            writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
            writer.writerow(COLUMNS)
            writer.writerows(map(_escaped, _flat(row).values()) for row in self)

    def to_junit(self, path: PathLike) -> None:
        loader = jinja2.PackageLoader(__package__, "")
        templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        # XML can't hold control characters, even escaped, so the template passes text through `printable`.
        templates.filters |= {"api": api_of, "outcome": _outcome, "printable": printable}
        outcomes = Counter(map(_outcome, self._tally.verdicts.elements()))
        with replacing(self._destination(path)) as file:
            templates.get_template("junit.xml.jinja").stream(rows=self, outcomes=outcomes).dump(file, "utf-8")

    def report(self) -> Path:
        """Write `report.html` into the folder, by running the sweep notebook."""
        from opdiff.notebook.reports.render import render_notebook

        notebook = Path(__file__).with_name("report.ipynb")
        if failure := render_notebook(notebook, {}, self.folder, "report", cwd=self.folder).failure:
            raise OpdiffError(f"the results are in {self.folder}, but their report failed: {failure}")
        return self.folder / "report.html"

    def since(self, baseline: Sweep | PathLike) -> changes.Changes:
        """What was fixed, what is new and what remains, compared with an earlier sweep."""
        before = baseline.folder if isinstance(baseline, Sweep) else load_sweep(baseline).folder
        return changes.compare_sweeps(before, self.folder)

    def retest(
        self,
        seeds: int = SEEDS,
        *,
        subject: str | None = None,
        reference: str | None = None,
        workers: int | None = None,
        gpus: Gpus = None,
        scheduler: str | None = None,
        progress: bool = True,
    ) -> Retest:
        """Run each failing call with several seeds, in fresh workers, on the same sides or on others."""
        old = self._manifest.options
        options = replace(old, subject=subject or old.subject, reference=reference or old.reference)
        return retest(self.folder, options, seeds, Placement(workers, gpus, scheduler), progress)

    def _destination(self, path: PathLike) -> Path:
        path = Path(path).expanduser()
        own = [files.path_digest(self.folder / name) for name in (files.RESULTS, files.MANIFEST)]
        if path.is_file() and files.path_digest(path) in (*own, *self._manifest.files.values()):
            raise OpdiffError(f"{path} belongs to the sweep and would be overwritten; choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _blocks(self) -> list[Block]:
        found = self.findings
        return views.totals(self._manifest, self._tally, found) + views.table(found, self._manifest.names)

    def _repr_html_(self) -> str:
        totals = views.totals(self._manifest, self._tally, found := self.findings)
        return framed(unframed(totals) + views.findings(found, self._manifest))


def _flat(row: Row) -> dict[str, Any]:
    """Where a line has several differences, `where`, `cause` and `right` list them in the same order."""
    differences = {key: ", ".join(d[key] for d in row["differences"]) for key in ("where", "cause", "right")}
    whole = row | differences | {"api": api_of(row["case"]), "unstable": is_unstable(row)}
    return {column: whole[column] for column in COLUMNS}


def _escaped(cell: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r"
    return f"'{cell}" if is_formula else cell


def _outcome(verdict: str) -> str | None:
    if verdict in PASSING:
        return None
    return "failure" if verdict in FAILING else "error" if verdict == "error" else "skipped"

"""A sweep's rows as a table, and as test results for a CI server. Both are written row by row."""

from __future__ import annotations

import codecs
import csv
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from opdiff.durable import replacing
from opdiff.sweeps.inputs import api_of
from opdiff.sweeps.rows import FAILING, PASSING, Row, is_unstable
from opdiff.text.blocks import printable

COLUMNS = "file line api verdict agreement where cause right unstable summary case".split()


def flat(row: Row) -> dict[str, Any]:
    """Where a line has several differences, `where`, `cause` and `right` list them in the same order."""
    differences = {key: ", ".join(d[key] for d in row["differences"]) for key in ("where", "cause", "right")}
    whole = row | differences | {"api": api_of(row["case"]), "unstable": is_unstable(row)}
    return {column: whole[column] for column in COLUMNS}


def write_csv(rows: Iterable[Row], path: Path) -> None:
    with replacing(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow(COLUMNS)
        writer.writerows(map(_escaped, flat(row).values()) for row in rows)


def _escaped(cell: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r"
    return f"'{cell}" if is_formula else cell


def write_junit(rows: Iterable[Row], verdicts: Counter[str], path: Path) -> None:
    """XML can't hold control characters, even escaped, so the template passes text through `printable`."""
    loader = jinja2.PackageLoader(__package__, "")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters |= {"api": api_of, "outcome": _outcome, "printable": printable}
    outcomes = Counter(map(_outcome, verdicts.elements()))
    with replacing(path) as file:
        templates.get_template("junit.xml.jinja").stream(rows=rows, outcomes=outcomes).dump(file, "utf-8")


def _outcome(verdict: str) -> str | None:
    if verdict in PASSING:
        return None
    return "failure" if verdict in FAILING else "error" if verdict == "error" else "skipped"

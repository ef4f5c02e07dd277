"""The HTML of a report and of the index. Neither loads anything, not even a file beside it."""

from __future__ import annotations

import base64
import io
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import nbformat
from markupsafe import Markup
from nbconvert.filters import ansi2html
from nbconvert.filters.markdown_mistune import InvalidNotebook, IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from PIL import Image
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from opdiff.notebook.reports.config import Config
from opdiff.notebook.reports.kernel import Stop
from opdiff.notebook.reports.notebook import tagged, take_title
from opdiff.notebook.reports.report import Report
from opdiff.ops.composition import twin_side
from opdiff.version import __version__

_THUMBNAIL = (640, 400)
_PICTURES = ("image/png", "image/jpeg", "image/svg+xml")


@dataclass(frozen=True)
class _Cell:
    outputs: list[Markup]
    code: str | None = None
    label: str = "Code"
    is_open: bool = False
    is_quiet: bool = False
    """It shows nothing but sentences, so even its fold stays out of the way until all code is asked for."""


def report_page(
    notebook: NotebookNode, report: Report, config: Config, stop: Stop | None, indexed: bool
) -> str:
    _, titled, untitled = take_title(notebook)
    cells = []
    for index, cell in enumerate(notebook.cells[: stop.cell + 1 if stop else None]):
        if cell.cell_type == "markdown":
            source = untitled if index == titled else cell.source
            cells.append(_Cell([_markdown(source, config.notebook.parent, cell.get("attachments"))]))
        elif cell.cell_type == "code" and cell.source.strip():
            is_open = tagged(cell, "show-code") or (
                stop is not None and stop.is_failure and index == stop.cell
            )
            is_quiet = not is_open and len(_claims(cell)) == len(cell.outputs)
            cells.append(
                _Cell(list(map(_output, cell.outputs)), cell.source, _label(cell), is_open, is_quiet)
            )
    stale = sum(not claim["holds"] for cell in notebook.cells for claim in _claims(cell))
    page = _templates().get_template("report.html")
    return page.render(report=report, cells=cells, stale=stale, indexed=indexed)


def index_page(folder: Path) -> str:
    """Lists every report in the folder, so that running one config again loses none of the others."""
    kept = [Report.kept_in(path) for path in sorted(folder.glob("*.ipynb"))]
    reports = [report for report in kept if report and (folder / f"{report.name}.html").exists()]
    thumbnails = {
        report.name: _thumbnail(folder / report.thumbnail) for report in reports if report.thumbnail
    }
    words = {report.name: _words(report, folder / f"{report.name}.ipynb") for report in reports}
    return _templates().get_template("index.html").render(reports=reports, thumbnails=thumbnails, words=words)


def _words(report: Report, executed: Path) -> str:
    """What a search finds a report by: its results, the text of its outputs, and the operators in its code."""
    texts = [*report.operators, *report.verdicts, *report.causes]
    texts += [f"{b['name']} {b['framework']}@{b['version']} {b['device']}" for b in report.builds]
    for cell in nbformat.read(executed, 4).cells:
        if cell.cell_type == "code":
            texts += re.findall(r"\bpaddle\.[\w.]+", cell.source)
            texts += [output.get("data", {}).get("text/plain", "") for output in cell.outputs]
    return " ".join(sorted(set(re.findall(r"[a-z][\w.@:-]*|\b\d+\.\d+\.\d+", " ".join(texts).lower()))))


def _claims(cell: NotebookNode) -> list[dict[str, Any]]:
    metadata = [output.get("metadata", {}) for output in cell.get("outputs", ())]
    return [data["opdiff-claim"] for data in metadata if "opdiff-claim" in data]


def _label(cell: NotebookNode) -> str:
    if tagged(cell, "injected-parameters"):
        return "Parameters of this run"
    return "Default parameters" if tagged(cell, "parameters") else "Code"


def _output(output: NotebookNode) -> Markup:
    if output.output_type == "error":
        return _text("\n".join(output.traceback), "error")
    if output.output_type == "stream":
        return _text(re.sub(r"[^\r\n]*\r(?!\n)", "", output.text), output.name)  # as a terminal would show it
    data = output.data
    if "text/html" in data:
        return Markup(data["text/html"])
    if "text/markdown" in data:
        return _markdown(data["text/markdown"])
    for kind in _PICTURES:
        if kind in data:
            encoded = base64.b64encode(data[kind].encode()).decode() if "svg" in kind else data[kind]
            width = output.metadata.get(kind, {}).get("width")
            size = Markup(' width="{}"').format(width) if width else ""
            return Markup('<img class="figure" alt="Figure" src="data:{};base64,{}"{}>').format(
                kind, encoded, size
            )
    return _text(data.get("text/plain", ""), "stdout")


def _text(text: str, kind: str) -> Markup:
    return (
        Markup('<pre class="{}">{}</pre>').format(kind, Markup(ansi2html(text))) if text.strip() else Markup()
    )


def _markdown(source: str, folder: Path | None = None, attachments: Any = None) -> Markup:
    renderer = IPythonRenderer(
        escape=False,
        allow_harmful_protocols=False,
        embed_images=folder is not None,
        exclude_anchor_links=True,
        path=str(folder),
        attachments=attachments,
    )
    try:
        return Markup(MarkdownWithMath(renderer).render(source))
    except InvalidNotebook:  # a picture that the cell no longer has is no reason to lose the report
        return _text(source, "stderr")


def _inline(title: str) -> Markup:
    """A title may hold code spans; the rest of it is text."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(Markup.escape(title))))


def _thumbnail(path: Path) -> str | None:
    try:
        with Image.open(path) as image:
            image.thumbnail(_THUMBNAIL)
            image.save(small := io.BytesIO(), "png")
    except OSError:
        return None
    return base64.b64encode(small.getvalue()).decode()


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.globals |= {"version": __version__, "twin_side": twin_side}
    templates.filters["inline"] = _inline
    templates.filters["python"] = lambda code: Markup(highlight(code, PythonLexer(), HtmlFormatter()))
    return templates

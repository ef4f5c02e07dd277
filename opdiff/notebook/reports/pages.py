"""The HTML of a report and of the index. Neither loads anything, not even a file beside it."""

from __future__ import annotations

import base64
import io
import re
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
from opdiff.notebook.reports.notebook import split_title, tagged
from opdiff.notebook.reports.report import Report
from opdiff.ops.composition import twin_side
from opdiff.text.html import inline
from opdiff.version import __version__

_THUMBNAIL = (640, 400)
_FACETS = re.compile(r"b?float\d+|complex\d+|u?int\d+|@[\w.:]+|SIG[A-Z]+")


def report_page(
    notebook: NotebookNode, report: Report, config: Config, stop: Stop | None, indexed: bool
) -> str:
    cells = split_title(notebook)[1][: stop.cell + 1 if stop else None]
    page = _templates().get_template("report.html")
    return page.render(report=report, cells=cells, folder=config.notebook.parent, indexed=indexed)


def index_page(folder: Path) -> str:
    """Lists every report in the folder, including those from earlier runs."""
    found = [Report.read(path) for path in sorted(folder.glob("*.ipynb"))]
    reports = [report for report in found if report and (folder / f"{report.name}.html").exists()]
    thumbnails = {
        report.name: _thumbnail(folder / report.thumbnail) for report in reports if report.thumbnail
    }
    words = {report.name: _words(report, folder / f"{report.name}.ipynb") for report in reports}
    return _templates().get_template("index.html").render(reports=reports, thumbnails=thumbnails, words=words)


def _words(report: Report, executed: Path) -> str:
    """The search terms of a report: its findings, the text of its outputs, and the operators in its code.

    Only its findings give dtypes, builds and signals, since outputs also name those that are not affected.
    """
    texts = []
    for cell in nbformat.read(executed, 4).cells:
        if cell.cell_type == "code":
            texts += re.findall(r"\bpaddle\.[\w.]+", cell.source)
            texts += [output.get("data", {}).get("text/plain", "") for output in cell.outputs]
    texts = [_FACETS.sub(" ", text) for text in texts]
    texts += [f"{x['case']} {x['verdict']} {x['summary']}" for x in report.results]
    texts += [f"{b['name']} {b['framework']}@{b['version']} {b['device']}" for b in report.builds]
    return " ".join(sorted(set(re.findall(r"[a-z][\w.@:-]*", " ".join([*texts, *report.causes]).lower()))))


def _claims(cell: NotebookNode) -> list[dict[str, Any]]:
    metadata = [output.get("metadata", {}) for output in cell.get("outputs", ())]
    return [data["opdiff-claim"] for data in metadata if "opdiff-claim" in data]


def _ansi(text: str) -> Markup:
    """As a terminal shows it: in colour, and without what a carriage return has overwritten."""
    return Markup(ansi2html(re.sub(r"[^\r\n]*\r(?!\n)", "", text)))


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
    except InvalidNotebook:  # a missing picture must not stop the report
        return Markup('<pre class="stderr">{}</pre>').format(source)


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
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (__package__, "opdiff.text")])
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.globals |= {"version": __version__, "twin_side": twin_side}
    templates.tests["tagged"] = tagged
    templates.filters |= {"ansi": _ansi, "claims": _claims, "inline": inline, "markdown": _markdown}
    templates.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    templates.filters["python"] = lambda code: Markup(highlight(code, PythonLexer(), HtmlFormatter()))
    return templates

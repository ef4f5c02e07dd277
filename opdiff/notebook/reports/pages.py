"""Write a report's files and the index. The HTML loads nothing, not even a file beside it."""

from __future__ import annotations

import base64
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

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

from opdiff.durable import write_whole
from opdiff.notebook.reports.config import Config, split_title, tagged
from opdiff.ops.composition import twin_side
from opdiff.text.html import inline
from opdiff.version import __version__

FORMAT = 1
KEY = "opdiff"
"""In the metadata of the output of `opdiff.publish`, and of an executed notebook."""
_THUMBNAIL = (640, 400)
_EMBEDDED = re.compile(r"<img\b[^<>]*\bsrc=[\"']data:image/png;base64,([\w+/=\s]+)")
_FACETS = re.compile(r"b?float\d+|complex\d+|u?int\d+|@[\w.:]+|SIG[A-Z]+")


class Stop(NamedTuple):
    """Where and why a notebook ended early."""

    cell: int
    reason: str
    is_failure: bool = True
    """False if `opdiff.require` ended it."""


@dataclass
class Report:
    """It is stored in the executed notebook, where the index reads it."""

    name: str
    title: str
    """In Markdown."""
    created: str
    results: list[dict[str, Any]] = field(default_factory=list)
    """As `Result.to_dict` gives them, the main one first."""
    failure: str | None = None
    """Why the notebook ended early, if it did."""
    thumbnail: str | None = None
    """The path of a figure, from the report's folder."""
    has_text: bool = False
    command: str | None = None

    @property
    def verdict(self) -> str:
        if self.failure:
            return "failed"
        return self.results[0]["verdict"] if self.results else "no finding"

    @property
    def causes(self) -> list[str]:
        """A crash or a hang counts as one, as in a catalogue."""
        causes = [d["cause"] for result in self.results for d in result["differences"]]
        return list(dict.fromkeys([*causes, *(v for v in self.verdicts if v in ("crash", "timeout"))]))

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(result["verdict"] for result in self.results)

    @property
    def operators(self) -> set[str]:
        return {result["case"].partition("(")[0] for result in self.results if result["case"]}

    @property
    def builds(self) -> list[dict[str, Any]]:
        every = [result[side] for result in self.results for side in ("subject", "reference")]
        return list({json.dumps(build): build for build in every if build["version"]}.values())

    def store_in(self, notebook: NotebookNode) -> None:
        notebook.metadata[KEY] = {"format": FORMAT, **asdict(self)}

    @classmethod
    def read(cls, path: Path) -> Report | None:
        """None for a notebook that is not one of our reports."""
        try:
            data = json.loads(path.read_bytes())["metadata"][KEY]
            return cls(**data) if data.pop("format") == FORMAT and data["name"] == path.stem else None
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None


def write_report(
    notebook: NotebookNode, config: Config, stop: Stop | None, out: Path, indexed: bool
) -> Report:
    """The executed notebook, its figures, the text that it published, and its page."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    findings = [output.metadata[KEY] for output in outputs if KEY in output.get("metadata", ())]
    figures, thumbnail = _write_figures(notebook, out, config.name)
    report = Report(
        config.name,
        config.title or split_title(notebook)[0] or config.name,
        created=datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        results=[result for finding in findings for result in finding["results"]],
        failure=stop.reason if stop and stop.is_failure else None,
        thumbnail=thumbnail,
        has_text=bool(findings),
        command=config.command,
    )
    report.store_in(notebook)
    write_whole(out / f"{config.name}.ipynb", nbformat.writes(notebook))
    images = [f"![Figure {n}]({quote(figure)})" for n, figure in enumerate(figures, 1)]
    for key, suffix in (("text", "md"), ("zh", "zh.md")):
        path = out / f"{config.name}.{suffix}"
        if texts := [finding[key].strip() for finding in findings if finding.get(key)]:
            write_whole(path, "\n\n".join([*texts, *images]) + "\n")
        else:
            path.unlink(missing_ok=True)  # it would be mistaken for this run's text
    write_whole(out / f"{config.name}.html", report_page(notebook, report, config, stop, indexed))
    return report


def _write_figures(notebook: NotebookNode, out: Path, name: str) -> tuple[list[str], str | None]:
    """The paths of the distinct figures from `out`, and that of the thumbnail."""
    folder = out / f"{name}_files"
    for stale in folder.glob("figure-*.png"):
        stale.unlink()
    paths: dict[str, str] = {}
    chosen = []
    for cell in notebook.cells:
        for picture in _pictures(cell):
            path = paths.setdefault(picture, f"{folder.name}/figure-{len(paths) + 1}.png")
            folder.mkdir(exist_ok=True)
            write_whole(out / path, base64.b64decode(picture))
            chosen += [path] if tagged(cell, "thumbnail") else []
    return list(paths.values()), next(iter([*chosen, *paths.values()]), None)


def _pictures(cell: NotebookNode) -> Iterator[str]:
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        page = data.get("text/html", "")
        yield from [data["image/png"]] if "image/png" in data else _EMBEDDED.findall(page)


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
    thumbnails = {x.name: _thumbnail(folder / x.thumbnail) for x in reports if x.thumbnail}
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

"""Run notebooks, and write each one's page, executed copy, text and figures."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from nbformat import NotebookNode

from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.notebook.reports.config import Config, split_title, tagged
from opdiff.notebook.reports.kernel import NotebookKernel
from opdiff.notebook.reports.pages import KEY, Report, report_page
from opdiff.sides.forkservers import sharing

_EMBEDDED = re.compile(r"<img\b[^<>]*\bsrc=[\"']data:image/png;base64,([\w+/=\s]+)")


def render_notebook(
    notebook: Path, parameters: dict[str, Any], out_dir: Path, name: str, cwd: Path | None = None
) -> Report:
    """Run a notebook in `cwd` or its own folder, and write `NAME.html`, `NAME.ipynb` and `NAME.md` into `out_dir`.

    A cell that fails raises nothing: the page ends there, and the report's `failure` says why.
    """
    config = Config(name, notebook, parameters, cwd=cwd)
    (report,) = render_all([config], out_dir, 1, lambda: None, indexed=False)
    return report


def render_all(
    configs: Sequence[Config], out_dir: Path, jobs: int, on_cell: Callable[[], object], indexed: bool = True
) -> Iterator[Report]:
    """Each report as it is finished. Threads suffice, since the work is done in the kernels."""
    for config in configs:
        if (copy := out_dir / f"{config.name}.ipynb").exists() and not Report.read(copy):
            raise OpdiffError(f"{copy} is not a report, and would be overwritten; choose another folder")
    out_dir.mkdir(parents=True, exist_ok=True)
    with sharing() as env, ThreadPoolExecutor(jobs) as threads:
        kernels = {NotebookKernel(on_cell, env): config for config in configs}
        futures = [threads.submit(_render, x, out_dir, kernel, indexed) for kernel, x in kernels.items()]
        try:
            yield from (future.result() for future in as_completed(futures))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for kernel in kernels:
                kernel.kill()


def _render(config: Config, out_dir: Path, kernel: NotebookKernel, indexed: bool) -> Report:
    notebook, stop = kernel.run(config)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    findings = [output.metadata[KEY] for output in outputs if KEY in output.get("metadata", ())]
    figures, thumbnail = _write_figures(notebook, out_dir, config.name)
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
    write_whole(out_dir / f"{config.name}.ipynb", nbformat.writes(notebook))
    images = [f"![Figure {n}]({quote(figure)})" for n, figure in enumerate(figures, 1)]
    for key, suffix in (("text", "md"), ("zh", "zh.md")):
        path = out_dir / f"{config.name}.{suffix}"
        if texts := [finding[key].strip() for finding in findings if finding.get(key)]:
            write_whole(path, "\n\n".join([*texts, *images]) + "\n")
        else:
            path.unlink(missing_ok=True)  # it would be mistaken for this run's text
    write_whole(out_dir / f"{config.name}.html", report_page(notebook, report, config, stop, indexed))
    return report


def _write_figures(notebook: NotebookNode, out_dir: Path, name: str) -> tuple[list[str], str | None]:
    """The paths of the distinct figures from `out_dir`, and that of the thumbnail."""
    folder = out_dir / f"{name}_files"
    for stale in folder.glob("figure-*.png"):
        stale.unlink()
    paths: dict[str, str] = {}
    chosen = []
    for cell in notebook.cells:
        for picture in _pictures(cell):
            path = paths.setdefault(picture, f"{folder.name}/figure-{len(paths) + 1}.png")
            folder.mkdir(exist_ok=True)
            write_whole(out_dir / path, base64.b64decode(picture))
            chosen += [path] if tagged(cell, "thumbnail") else []
    return list(paths.values()), next(iter([*chosen, *paths.values()]), None)


def _pictures(cell: NotebookNode) -> Iterator[str]:
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        page = data.get("text/html", "")
        yield from [data["image/png"]] if "image/png" in data else _EMBEDDED.findall(page)

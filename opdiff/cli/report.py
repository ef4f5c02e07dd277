"""`opdiff report`"""

import argparse
import os
import sys
from pathlib import Path

import psutil
from tqdm import tqdm

from opdiff.cli import common
from opdiff.configs import project_root
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.notebook.reports.config import load_configs, read_notebook
from opdiff.notebook.reports.pages import index_page
from opdiff.notebook.reports.render import render_all
from opdiff.sweeps.executor.placement import processes_for
from opdiff.text.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("configs", nargs="*", metavar="CONFIG", help="a config, its name or a notebook; default: all configs")
    add("--out", type=Path, metavar="DIR", help="default: reports/")
    add("--jobs", type=int, metavar="N", help="notebooks at a time; default: one for each core")
    common.add_options(parser, "lang")


def run(args: argparse.Namespace) -> int:
    if args.jobs is not None and args.jobs < 1:
        raise OpdiffError(f"--jobs must be 1 or more, not {args.jobs}")
    configs = load_configs(args.configs)
    out = args.out or Path(os.path.relpath(project_root() / "reports"))
    cells = sum(len(read_notebook(config.notebook).cells) + bool(config.parameters) for config in configs)
    failed, jobs = 0, args.jobs or processes_for(psutil.virtual_memory().available, len(configs))
    with tqdm(total=cells, unit="cell", leave=False, disable=None) as bar:
        for done, report in enumerate(render_all(configs, out, jobs, bar.update), 1):
            finding = report.failure or ", ".join(report.causes)
            line = f"[{done}/{len(configs)}] {report.name}: {common.in_language(say(report.verdict), args)}"
            bar.write(f"{line} ({finding[:300]})" if finding else line, sys.stderr)
            write_whole(out / "index.html", index_page(out))
            failed += report.failure is not None
    print(out / "index.html")
    if failed:
        counts = {"failed": failed, "total": len(configs)}
        text = say("opdiff: {failed} of {total} notebooks failed; each page shows where", **counts)
        common.tell(text, args)
    return 1 if failed else 0
